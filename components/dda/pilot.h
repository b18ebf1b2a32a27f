/*
 * Finds out, from the application's own calls, how this machine moves large blocks fastest. Whether
 * one copy by the kernel beats two through a cache, and from what size stores should pass the
 * caches by, differs twofold between CPUs. The choice never changes a result.
 *
 * Rank 0 times the calls. Its advice for the next call of a kind travels with its flag.
 */
#ifndef WEFT_DDA_PILOT_H
#define WEFT_DDA_PILOT_H

#include <weft/coll.h>

/** A way is a set of these; none is the one to start from. */
enum {
    DDA_WAY_STAGED = 1 << 0, /* not process_vm_readv */
    DDA_WAY_CACHED = 1 << 1, /* not streaming stores */
    DDA_WAYS = 4,
};

#define DDA_SIZE_CLASSES 32

struct dda_timings {
    uint32_t calls, probing_since;
    float ns_per_byte[DDA_WAYS]; /* the least seen lately; 0 if untried */
};

/** One collective and power of two. Both arrays go by whether the inputs are mapped. */
struct dda_course {
    uint8_t way[2];
    struct dda_timings timings[2];
};

struct dda_pilot {
    struct dda_course courses[WEFT_ALL_TO_ALL + 1][DDA_SIZE_CLASSES];
};

/** NULL for a call with a root, in which no rank's time stands for all, or with uneven blocks. */
struct dda_course *dda_pilot_course(struct dda_pilot *pilot, enum weft_collective collective,
                                    size_t block_bytes);

/** The way for the next call, of those that differ only in the bits @p open. */
uint8_t dda_pilot_advise(const struct dda_timings *timings, unsigned open);

void dda_pilot_record(struct dda_timings *timings, unsigned way, double ns_per_byte);

#endif
