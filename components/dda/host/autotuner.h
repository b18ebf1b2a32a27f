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
    float ns_per_byte[DDA_COPY_MODES]; /* the least seen lately; 0 if untried */
};

/** One collective and power of two. Both arrays go by whether the inputs are mapped. */
struct dda_size_bucket {
    uint8_t copy_mode[2];
    struct dda_timings timings[2];
};

struct dda_autotuner {
    struct dda_size_bucket buckets[WEFT_BROADCAST + 1][DDA_SIZE_BUCKETS];
};

/**
 * NULL for a call in which no rank's time stands for all: one with uneven blocks, or with a root,
 * except a broadcast to a single reader.
 */
struct dda_size_bucket *dda_autotuner_bucket(struct dda_autotuner *autotuner,
                                             enum weft_collective collective, int nranks,
                                             size_t block_bytes);

/** The mode for the next call, of those that differ only in the bits @p open. */
uint8_t dda_autotuner_choose(const struct dda_timings *timings, unsigned open);

void dda_autotuner_record(struct dda_timings *timings, unsigned mode, double ns_per_byte);

#endif
