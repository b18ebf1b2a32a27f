/* Times a call for the autotuner, and takes the call's copy mode from it. */
#ifndef WEFT_DDA_HOST_TUNING_H
#define WEFT_DDA_HOST_TUNING_H

#include <string.h>
#include <time.h>

#include "dda/host/state.h"

static inline double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static inline bool times_call(const struct dda_host *host)
{
    return host->bucket && own_rank(host) == 0;
}

static inline unsigned copy_mode(const struct dda_host *host, bool mapped)
{
    return host->bucket ? host->bucket->copy_mode[mapped] : 0;
}

/*
 * An uneven call whose blocks are all alike is tuned as its even twin. In an all-to-all other
 * ranks' may differ, which costs only speed: each rank's flag says how it has published.
 */
static inline enum weft_collective tuned_as(const struct dda_host *host)
{
    const struct weft_call *call = host->call;

    for (int rank = 0; call->send_counts && rank < rank_count(host); rank++)
        if (call->send_counts[rank] != call->send_counts[0] ||
            call->recv_counts[rank] != call->send_counts[0])
            return call->collective;
    switch (call->collective) {
    case WEFT_ALL_TO_ALLV:
        return WEFT_ALL_TO_ALL;
    case WEFT_ALL_GATHERV:
        return WEFT_ALL_GATHER;
    case WEFT_REDUCE_SCATTERV:
        return WEFT_REDUCE_SCATTER;
    default:
        return call->collective;
    }
}

static inline void choose_next_modes(struct dda_host *host)
{
    bool may_read = host->peers.single_copy && host->block_bytes >= host->config->single_copy_min;

    host->mode_bits = (may_read ? DDA_COPY_STAGED : 0) | (host->streaming ? DDA_COPY_CACHED : 0);
    host->bucket = host->autotuner && host->mode_bits
                       ? dda_autotuner_bucket(host->autotuner, tuned_as(host), rank_count(host),
                                              host->block_bytes)
                       : NULL;
    if (!host->bucket || !times_call(host))
        return;
    if (!host->bucket->timings[false].calls)
        dda_autotuner_learn_from_smaller(host->bucket, host->block_bytes, host->mode_bits);
    host->busy_ns = -now_ns();
    host->next_mode[false] = dda_autotuner_choose(&host->bucket->timings[false], host->mode_bits);
    host->next_mode[true] =
        dda_autotuner_choose(&host->bucket->timings[true], host->mode_bits & DDA_COPY_CACHED);
}

/* The wait for the last rank to arrive is left out of the time. */
static inline void adopt_next_modes(struct dda_host *host)
{
    if (times_call(host))
        dda_autotuner_record(&host->bucket->timings[host->mapped], copy_mode(host, host->mapped),
                             (host->busy_ns + now_ns()) / (double)host->block_bytes);
    memcpy(host->bucket->copy_mode, host->next_mode, sizeof(host->next_mode));
}

#endif
