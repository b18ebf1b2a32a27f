/* A trial's view of its arena. */
#ifndef WEFT_MOE_ARENA_H
#define WEFT_MOE_ARENA_H

#include "moe/trial.h"

#define MOE_UNTOUCHED 0xa5 /* fills what nothing has written */

/** The host's copy of what lies at @p pointer. */
static inline void *moe_mirror_of(const struct moe_trial *trial, const void *pointer)
{
    if (trial->is_in_place && pointer == trial->dispatch.rows)
        return trial->own_rows;
    return trial->arena->mirror + ((const char *)pointer - trial->arena->base);
}

/** Copy the arena from @p first up to @p end to the GPU, or back, and wait for its stream. */
bool moe_mirror(struct moe_trial *trial, size_t first, size_t end, bool to_gpu);

/** Likewise the exchange's own rows, if the trial is in place. */
bool moe_mirror_own_rows(struct moe_trial *trial, bool to_gpu);

/** Set the trial's error, and give false. */
bool moe_trial_fail(struct moe_trial *trial, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
