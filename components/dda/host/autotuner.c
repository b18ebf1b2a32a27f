#include "dda/host/autotuner.h"

#include <sys/param.h>

#define CALLS_PER_PROBE 2 /* the first call after a change of mode finds the caches cold */
#define FIRST_REPEAT 32
#define LONGEST_REPEAT 2048
#define AGEING 1.1F /* lets a mode lose the lead that it won on a quieter machine */

static int bucket_number(size_t block_bytes)
{
    return MIN(63 - __builtin_clzl(block_bytes | 1), DDA_SIZE_BUCKETS - 1);
}

struct dda_size_bucket *dda_autotuner_bucket(struct dda_autotuner *autotuner,
                                             enum weft_collective collective, int nranks,
                                             size_t block_bytes)
{
    if (weft_collective_is_uneven(collective) ||
        (weft_collective_has_root(collective) && nranks != 2))
        return NULL;
    return &autotuner->buckets[collective][bucket_number(block_bytes)];
}

void dda_autotuner_learn_from_smaller(struct dda_size_bucket *bucket, size_t block_bytes,
                                      unsigned open)
{
    const struct dda_size_bucket *smallest = bucket - bucket_number(block_bytes);

    for (const struct dda_size_bucket *above = bucket; above > smallest; above--) {
        const struct dda_timings *timings = &above[-1].timings[false];
        const float *costs = timings->ns_per_byte;
        if (!timings->calls)
            continue;
        bool is_untried = timings->puts_off_trials && !costs[DDA_COPY_STAGED];
        bucket->timings[false].puts_off_trials =
            open == DDA_COPY_STAGED && (is_untried || costs[0] < costs[DDA_COPY_STAGED]);
        return;
    }
}

uint8_t dda_autotuner_choose(const struct dda_timings *timings, unsigned open)
{
    if (timings->puts_off_trials && !timings->probing_since)
        return 0;
    uint32_t probe = (timings->calls - timings->probing_since + 1) / CALLS_PER_PROBE;
    uint8_t best = 0;

    for (uint8_t mode = 0; mode < (uint8_t)DDA_COPY_MODES; mode++) {
        float cost = timings->ns_per_byte[mode];
        if (mode & ~open)
            continue;
        if (probe-- == 0)
            return mode;
        if (cost && (cost < timings->ns_per_byte[best] || !timings->ns_per_byte[best]))
            best = mode;
    }
    return best;
}

void dda_autotuner_record(struct dda_timings *timings, unsigned mode, double ns_per_byte)
{
    float *cost = &timings->ns_per_byte[mode];
    uint64_t pause = MIN(MAX(3 * (uint64_t)timings->probing_since, FIRST_REPEAT), LONGEST_REPEAT);
    uint32_t age = ++timings->calls - timings->probing_since;

    /* The leader has had many more calls in which to be lucky, so only its first ones count. */
    if (age <= 2 * DDA_COPY_MODES * CALLS_PER_PROBE && (!*cost || ns_per_byte < *cost))
        *cost = (float)ns_per_byte;
    if (age < pause)
        return;
    timings->probing_since = timings->calls;
    for (int each = 0; each < DDA_COPY_MODES; each++)
        timings->ns_per_byte[each] *= AGEING;
}
