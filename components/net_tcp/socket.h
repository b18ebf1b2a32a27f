/* One connected socket: its reads, its options, and what the kernel knows of its health. */
#ifndef WEFT_NET_TCP_SOCKET_H
#define WEFT_NET_TCP_SOCKET_H

#include <netinet/in.h>
#include <sys/types.h>

#include "net_tcp/tcp.h"

#define TCP_READ_AHEAD_BYTES 20480 /* holds 16 KiB with its headers */

struct tcp_socket {
    int fd;                 /* -1 if there is none */
    uint64_t suspect_since; /* when the peer was first seen not to answer, or 0 */
    size_t ahead_start, ahead_end;
    char *ahead; /* so that a header and a small payload cost one system call */
};

struct tcp_health {
    bool is_established;
    uint64_t silent_ns; /* for which the peer's kernel has left this end's packets unanswered */
    uint64_t quiet_ns;  /* since it last acknowledged anything */
    uint64_t retransmits, bytes[2]; /* received and sent */
    uint32_t segment_bytes;
    double mbit;
};

/** As recv(2). */
ssize_t tcp_socket_read(struct tcp_socket *socket, void *to, size_t bytes);

/** Fill @p message, of which *got bytes have come. WEFT_IN_PROGRESS, or WEFT_REMOTE_ERROR. */
weft_status tcp_socket_read_whole(int fd, void *message, size_t bytes, size_t *got);

/** For the first message on a socket, which always has room for it. */
bool tcp_socket_write_whole(int fd, const void *message, size_t bytes);

/** An idle socket of a connection with several paths is probed every second. */
void tcp_socket_configure(int fd, const struct tcp *tcp, bool is_one_of_several);

/** For a peer on this host. Nothing can be congested there, and BBR's timers cost a third. */
void tcp_socket_stop_pacing(int fd);

void tcp_socket_tie(int fd, const char *interface);

/** Any thread may ask this of an open socket. It leaves silent_ns 0. */
struct tcp_health tcp_socket_figures(int fd);

/** Silence shows from the second call that finds it. */
struct tcp_health tcp_socket_health(struct tcp_socket *socket, uint64_t now);

/** The bytes written that the peer's kernel has not acknowledged. */
size_t tcp_socket_unacknowledged(int fd);

/** This end's address, and the peer's. */
void tcp_socket_addresses(int fd, uint8_t ips[2][16]);

/** The interface that the routes choose for the peer of @p fd; "?" if that cannot be told. */
void tcp_socket_routed_device(int fd, char name[16]);

bool tcp_has_carrier(int any_socket, const char *interface);

const char *tcp_ip_text(const uint8_t ip[16], char text[INET6_ADDRSTRLEN]);

/** Ends the connection even if a forked child holds the descriptor. Accepts -1. */
void tcp_socket_close(int fd);

#endif
