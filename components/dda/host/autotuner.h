/*
 * Finds out, from the application's own calls, how this machine moves large blocks fastest. Whether
 * one copy by the kernel beats two through a cache, and from what size stores should pass the
 * caches by, differs twofold between CPUs. The choice never changes a result.
 *
 * Rank 0 times the calls. Its choice for the next call of a kind travels with its flag.
 */
#ifndef WEFT_DDA_HOST_AUTOTUNER_H
#define WEFT_DDA_HOST_AUTOTUNER_H

#include <weft/coll.h>

/** A copy mode is a set of these; none is the one to start from. */
enum {
    DDA_COPY_STAGED = 1 << 0, /* not process_vm_readv */
    DDA_COPY_CACHED = 1 << 1, /* not streaming stores */
    DDA_COPY_MODES = 4,
};

#define DDA_SIZE_BUCKETS 32

struct dda_timings {
    uint32_t calls, probing_since;
    bool puts_off_trials;              /* until the first repeat */
    float ns_per_byte[DDA_COPY_MODES]; /* the least seen lately; 0 if untried */
};

/** One collective and power of two. Both arrays go by whether the inputs are mapped. */
struct dda_size_bucket {
    uint8_t copy_mode[2];
    struct dda_timings timings[2];
};

struct dda_autotuner {
    struct dda_size_bucket buckets[WEFT_NUM_COLLECTIVES][DDA_SIZE_BUCKETS];
};

/**
 * NULL for a call in which no rank's time stands for all: one with uneven blocks, or with a root
 * and more than one other rank.
 */
struct dda_size_bucket *dda_autotuner_bucket(struct dda_autotuner *autotuner,
                                             enum weft_collective collective, int nranks,
                                             size_t block_bytes);

/**
 * Before a bucket's first call that is not mapped. Trials would take most of a few long calls, so
 * they are put off if staging is the only other mode, and has already lost at the next smaller
 * size. It only loses more as blocks grow.
 */
void dda_autotuner_learn_from_smaller(struct dda_size_bucket *bucket, size_t block_bytes,
                                      unsigned open);

/** The mode for the next call, of those that differ only in the bits @p open. */
uint8_t dda_autotuner_choose(const struct dda_timings *timings, unsigned open);

void dda_autotuner_record(struct dda_timings *timings, unsigned mode, double ns_per_byte);

#endif
