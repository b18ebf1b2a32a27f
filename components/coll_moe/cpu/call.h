/*
 * A call on the CPU is a list of steps. Each does a bounded amount of work, and gives
 * WEFT_IN_PROGRESS until it has ended.
 */
#ifndef WEFT_MOE_CPU_CALL_H
#define WEFT_MOE_CPU_CALL_H

#include "coll_moe/moe.h"

#define MOE_BYTES_AT_ONCE (1U << 20) /* after which a step returns, so that an abort is seen */

struct moe_cpu_call;
typedef weft_status moe_step(struct moe_cpu_call *self);

struct moe_cpu_call {
    struct moe *moe;
    const struct moe_exchange *exchange;
    struct moe_call call;
    struct moe_handle handle;
    struct weft_progress *progress;

    moe_step *steps[20];
    size_t step, step_count;
    uint32_t outer, inner; /* how far the step has come; both start at 0 */
    size_t moved_bytes;    /* in this turn */

    uint64_t epoch;
    uint8_t signature;
    uint32_t rows_needed;   /* by all groups, with their padding */
    uint64_t posted, ended; /* the latest ticket, and the one up to which all are done */

    char *own;                           /* this rank's buffer */
    char *buffers[WEFT_MOE_MAX_RANKS];   /* by member */
    uint32_t next[WEFT_MOE_MAX_EXPERTS]; /* the next slot of each target, or row of each group */
};

/** Count work that has been done. True once it is time to return. */
static inline bool moe_has_done_enough(struct moe_cpu_call *self, size_t bytes)
{
    self->progress->moved = true;
    self->moved_bytes += bytes + 64;
    return self->moved_bytes >= MOE_BYTES_AT_ONCE;
}

static inline weft_status moe_refuse(const struct moe_cpu_call *self, struct moe_fault fault)
{
    return moe_fail(self->moe, &fault);
}

/* At a source, and at a relay. */
moe_step moe_scatter_own, moe_scatter_relayed, moe_sum_own, moe_sum_relayed;

/* At the experts. */
moe_step moe_lay_out_groups, moe_deliver, moe_collect;

#endif
