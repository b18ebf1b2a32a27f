/*
 * CAST: decides which queue pairs carry each message, by how fast each has lately been. It knows
 * nothing of verbs or clocks; times are nanoseconds from the caller. For TCP, a QP is a socket.
 *
 * A round trip includes the wait behind the queue pair's own earlier chunks, which says how much
 * was put on it and not how fast it is. So the weights go by the part of each round trip during
 * which the chunk was at the head of its queue, per byte.
 */
#ifndef WEFT_CAST_SCHEDULER_H
#define WEFT_CAST_SCHEDULER_H

#include <weft/cast.h>

#include "common/cast/route.h"

#define CAST_TOKENS 100

struct cast_settings {
    struct weft_cast_parameters parameters;
    uint64_t update_ns;
    uint64_t reset_ns;    /* 0 is never */
    double sample_weight; /* the newest sample's share; 0 takes means */
};

struct cast_qp {
    struct weft_cast_qp stats;
    int speed; /* Mbit/s */
    double rtt_sum, rtt_samples;
    double busy_ns, busy_bytes; /* fading sums */
    double ns_per_byte;         /* 0 until there is a sample */
    uint64_t delivered_at;
    uint64_t queued_bytes, queued_chunks;
};

struct cast {
    struct cast_settings settings;
    int count;
    int cursor, fallback_cursor;
    bool armed;
    uint64_t update_at, reset_at; /* 0 until first needed */
    bool usable[WEFT_CAST_MAX_QPS];
    struct cast_qp qps[WEFT_CAST_MAX_QPS];
};

void cast_init(struct cast *cast, const struct cast_settings *settings, int count,
               const int speeds[]);

/** False if the message should wait, as enough is queued. */
bool cast_route(struct cast *cast, uint64_t sequence, size_t bytes, struct route *route);
void cast_queued(struct cast *cast, int qp, size_t bytes);
void cast_posted(struct cast *cast, uint64_t now);
void cast_delivered(struct cast *cast, int qp, size_t bytes, uint64_t queued_at, uint64_t now);
void cast_set_usable(struct cast *cast, int qp, bool usable);

/* For a transport that cuts a stream as it likes, and sees bytes acknowledged one by one. */

/**
 * Route @p bytes so that all QPs will run out of work together, which also makes up for an error in
 * the weights; or evenly if the QPs are about as fast. False if they should wait, as enough is
 * queued or no QP is usable.
 */
bool cast_level(struct cast *cast, size_t bytes, uint64_t now, struct route *route);

/** The usable QP that would deliver @p bytes first, or -1. */
int cast_soonest(const struct cast *cast, size_t bytes);

/** As cast_delivered(). With @p came_sooner, they may have arrived long before @p now. */
void cast_acknowledged(struct cast *cast, int qp, size_t bytes, uint64_t queued_at, uint64_t now,
                       bool came_sooner);

/** The part of a long stream that the QP gets. */
double cast_share(const struct cast *cast, int qp);

/** False, and no change, unless each is from 0 to 2^20 and one is above 0. */
bool cast_set_tokens(struct cast *cast, const int tokens[]);

/** The rate at which the QP has lately delivered, in Mbit/s; 0 until it has. */
double cast_mbit(const struct cast *cast, int qp);

void cast_state(const struct cast *cast, struct weft_cast_state *state);

#endif
