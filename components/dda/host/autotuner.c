#include "dda/host/autotuner.h"

#include <sys/param.h>

#define CALLS_PER_PROBE 2 /* the first call after a change of mode finds the caches cold */
#define FIRST_REPEAT 32
#define LONGEST_REPEAT 2048
#define AGEING 1.1F /* lets a mode lose the lead that it won on a quieter machine */

struct dda_size_bucket *dda_autotuner_bucket(struct dda_autotuner *autotuner,
                                             enum weft_collective collective, int nranks,
                                             size_t block_bytes)
{
    if (collective > WEFT_ALL_TO_ALL && (collective != WEFT_BROADCAST || nranks != 2))
        return NULL;
    int bucket = 63 - __builtin_clzl(block_bytes | 1);
    return &autotuner->buckets[collective][MIN(bucket, DDA_SIZE_BUCKETS - 1)];
}

uint8_t dda_autotuner_choose(const struct dda_timings *timings, unsigned open)
{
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
