/* Which of the dialer's interfaces have a path to which of the acceptor's. */
#ifndef WEFT_NET_TCP_PAIRING_H
#define WEFT_NET_TCP_PAIRING_H

#include "net_tcp/wire.h"

#define TCP_MAX_PAIRS WEFT_NET_MAX_MEMBERS

struct tcp_pairing {
    int count;
    int first; /* the pair that the first socket serves, or -1 */
    struct tcp_pair {
        int members[2];    /* the dialer's and the acceptor's */
        bool is_routed;    /* they share no subnet, so there may be no way between them */
        bool stands_by[2]; /* for what each end sends */
    } pairs[TCP_MAX_PAIRS];
};

struct tcp_pairing tcp_pair_members(const struct tcp_hello *dialer,
                                    const struct tcp_hello *acceptor);

/** Whether more sockets are to follow the first. */
static inline bool tcp_is_multipath(const struct tcp_pairing *pairing)
{
    return pairing->count > (pairing->first >= 0);
}

#endif
