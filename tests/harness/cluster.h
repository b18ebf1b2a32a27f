/*
 * Hosts node0, node1, ... in network namespaces. Each has the interfaces eth0, eth1, ..., and each
 * such rail has a switch. Host H has the address 10.77.R.(H+1) on rail R. They vanish with the
 * test.
 */
#ifndef WEFT_TESTS_CLUSTER_H
#define WEFT_TESTS_CLUSTER_H

#include "harness/job.h"

#define CLUSTER_MAX_HOSTS 8

enum port_state {
    PORT_WORKS,
    PORT_CUT,        /* the host has no carrier */
    PORT_BLACK_HOLE, /* it has one, but the switch drops everything */
};

/** Leaves this process in the switches' namespace. */
void cluster_create(int hosts, int rails);

/** Become a process of @p host, under its name, free to use all its interfaces. */
void cluster_enter(int host);

/** For job.prepare: rank R is on host R modulo their number. */
void cluster_place_rank(struct rank *self);

/* Any process of the test may call the rest, and stays where it is. */

void cluster_set_port(int host, int rail, enum port_state state);

enum firewall {
    FIREWALL_OFF,
    FIREWALL_RESET,          /* every TCP packet that comes in is answered with a reset */
    FIREWALL_PORT_ICMP,      /* with "port unreachable" */
    FIREWALL_ADMIN_ICMP,     /* with "administratively prohibited" */
    FIREWALL_RESET_NEW,      /* connections that exist go on */
    FIREWALL_RESET_OUT,      /* what the host sends is rejected before it leaves */
    FIREWALL_RESET_LOOPBACK, /* as FIREWALL_RESET, and between the host's own processes too */
    FIREWALLS
};

/** Skips the test if the kernel or a missing `nft` does not allow it. */
void cluster_set_firewall(int host, enum firewall firewall);

/** Limit both directions of a host's port. */
void cluster_shape(int host, int rail, int mbit);

/** A shell command on one host, which must succeed. Returns its output. */
const char *cluster_shell(int host, const char *command);

/** A shell command on each of the first @p hosts at once, as torchrun would start it. */
struct command_result cluster_run(int hosts, const char *command);

long cluster_bytes_sent(int host, int rail);

#endif
