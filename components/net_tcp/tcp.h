/*
 * net_tcp's state. Each of its files does one job, and uses only those before it: device, socket,
 * pairing, connection, multipath_send, multipath_recv, failover, rejoin, monitor, link, setup.
 */
#ifndef WEFT_NET_TCP_TCP_H
#define WEFT_NET_TCP_TCP_H

#include <pthread.h>
#include <time.h>
#include <weft/net.h>

#define TCP_MAX_INTERFACES 32
#define TCP_MAX_DEVICES 256
#define TCP_MILLISECOND UINT64_C(1000000)
#define TCP_SECOND (1000 * TCP_MILLISECOND)

struct tcp_config {
    uint64_t buffer_bytes;
    double failover_timeout;
    bool merge_nics, balance, other_routes;
};

struct tcp_interface {
    const struct weft_interface *base;
    int index; /* among the services' */
    int speed; /* Mbit/s */
    char *pci_path;
    bool shares_subnet; /* with another here, so that the routes cannot tell them apart */

    /* Under the lock. */
    struct weft_listener *listener; /* for paths that are tied to it; NULL until one is */
    struct weft_address address;
    bool has_carrier;
    int failed_paths; /* that are down now and have been reported */
};

struct tcp_device {
    char name[16 * WEFT_NET_MAX_MEMBERS];
    int count;
    int members[WEFT_NET_MAX_MEMBERS]; /* interfaces */
    int standbys;                      /* the last so many of them */
    int part_count;
    int parts[WEFT_NET_MAX_MEMBERS]; /* the devices that fuse() made it of */
};

struct tcp {
    const struct weft_services *services;
    const struct tcp_config *config;
    char host[64];
    char detail[128];
    int interface_count;
    struct tcp_interface interfaces[TCP_MAX_INTERFACES];
    _Atomic int device_count;
    struct tcp_device *devices[TCP_MAX_DEVICES];

    /* For all below. It is taken before a connection's lock, and never on the data path. */
    pthread_mutex_t lock;
    int users;                      /* listeners and connections, which keep the sockets below */
    struct weft_listener *listener; /* takes each connection's first socket */
    struct weft_address address;
    struct tcp_listener *listeners;
    struct tcp_arrival *arrivals, *joins; /* sockets that have yet to say what they are for */
    uint32_t last_id;
    bool has_void_handles; /* whose listeners closed before anyone had connected */

    struct tcp_connection *monitored;
    bool has_monitor, is_closing;
    pthread_t monitor;
    pthread_cond_t wake;
};

static inline uint64_t tcp_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * TCP_SECOND + (uint64_t)now.tv_nsec;
}

#endif
