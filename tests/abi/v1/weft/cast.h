/*
 * Looks into, and steers, the scheduler of a sending link of net_ibcast. The table comes from
 * extension(WEFT_CAST_EXTENSION) in its struct weft_net_ops. Call it from the thread that drives
 * the link. A NULL argument or a receiving link gives WEFT_INVALID_ARGUMENT.
 */
#ifndef WEFT_CAST_H
#define WEFT_CAST_H

#include <weft/net.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_CAST_EXTENSION "cast"
#define WEFT_CAST_MAX_QPS 128

struct weft_cast_parameters {
    bool enable;
    bool round_robin; /* weighted, for messages that go whole */
    bool split;
    uint64_t split_min; /* bytes per queue pair */
};

struct weft_cast_qp {
    int tokens, active_tokens; /* a round's, and what is left of this round's */
    double weight;             /* its share of a split message */
    uint64_t bytes;            /* delivered */
    uint64_t rtt_ns, min_rtt_ns;
    bool usable; /* false while its rail is down */
};

struct weft_cast_state {
    size_t size; /* set by the caller */
    struct weft_cast_parameters parameters;
    bool armed; /* it has tokens and weights, measured or set */
    int nqps, cursor;
    int tokens, active_tokens; /* the totals */
    struct weft_cast_qp qps[WEFT_CAST_MAX_QPS];
};

struct weft_cast_ops {
    size_t size;
    weft_status (*get_state)(void *link, struct weft_cast_state *state);

    /** Sets the weights too, rewinds the cursor and arms. The next update overwrites them. */
    weft_status (*set_tokens)(void *link, const int tokens[], int nqps);

    /** Holds from the next send. */
    weft_status (*set_parameters)(void *link, const struct weft_cast_parameters *parameters);
};

/** Only the build that Weft's own tests use has this table. */
#define WEFT_CAST_FAULT_EXTENSION "cast_faults"

struct weft_cast_fault_ops {
    size_t size;
    weft_status (*delay)(void *link, int qp, uint64_t microseconds); /* counts as RTT */
    weft_status (*refuse)(void *link, int qp);   /* the next use of it fails the link */
    weft_status (*break_qp)(void *link, int qp); /* as a dead rail would; on either end */
    int (*fatal_count)(void *link);
    void (*clear)(void *link);
};

#ifdef __cplusplus
}
#endif

#endif
