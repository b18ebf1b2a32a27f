/*
 * Runs one call on host memory. Every collective is the same loop over chunks: show the input, wait
 * for the peers, read theirs. A rank only ever reads other ranks' memory, so one that has failed
 * and moved on can never be written to by a straggler.
 */
#ifndef WEFT_DDA_HOST_CALL_H
#define WEFT_DDA_HOST_CALL_H

#include "dda/host/autotuner.h"
#include "dda/host/peers.h"

enum dda_phase {
    DDA_READ_HEADERS,
    DDA_READ_INPUTS,
    DDA_READ_SHARES,
    DDA_CLOSE,
};

struct dda_host {
    struct dda_peers peers;
    const struct dda_config *config;
    struct weft_operand *operands;
    char *bounce; /* a chunk per peer, for inputs that are reduced but need a system call */
    uint64_t round;
    struct dda_autotuner *autotuner; /* NULL unless it adapts */

    const struct weft_call *call;
    bool per_reader; /* each reader has a block of its own */
    bool two_shot;
    bool reduces;
    bool only_root_sends, only_root_receives;
    bool streaming;
    bool any_staged, any_direct;
    size_t block_bytes; /* the longest of any rank */
    size_t offset, chunk;
    size_t own_copied; /* of the block that this rank sends to itself */

    struct dda_size_bucket *bucket; /* NULL unless the autotuner steers this call */
    unsigned mode_bits;
    bool mapped;
    uint8_t next_mode[2];
    double busy_ns;

    enum dda_phase phase;
    int slot_number; /* that this rank reads in the current round */
    int awaited;     /* peers yet to show the current round */
};

weft_status dda_host_open(struct dda_host *host, struct weft_team *team);
void dda_host_close(struct dda_host *host);

/* As in struct weft_coll_ops. */
void dda_host_start(void *context, int algorithm, const struct weft_call *call);
weft_status dda_host_progress(void *context, struct weft_progress *progress);
void dda_host_cancel(void *context);

#endif
