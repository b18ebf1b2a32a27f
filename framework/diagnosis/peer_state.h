/* What this rank has lately found out about a peer, which all the calls that wait for it share. */
#ifndef WEFT_DIAGNOSIS_PEER_STATE_H
#define WEFT_DIAGNOSIS_PEER_STATE_H

#include "comm/comm.h"

#define WEFT_AWAITED_BYTES 48

/** All times are those of weft_now(), and 0 for never. */
struct weft_peer_state {
    _Atomic uint64_t tagged[2]; /* receives that have matched its messages, and sends to it */

    double refreshed_at;
    enum weft_presence presence;
    double absent_since; /* when it was first seen not to be present */

    double asked_at, unanswered_since;
    double answered_for; /* the time of the question that it last answered */
    uint64_t latest, posted[2];
    uint32_t blocked_in; /* these and the next are as in struct weft_summary */
    char awaited[WEFT_AWAITED_BYTES];
    struct weft_exchange exchange;

    double charged_until; /* to which waits for it have been counted */
    double warnings_since;
    int warnings;
};

#endif
