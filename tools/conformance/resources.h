/* What this process holds, to compare before and after. */
#ifndef WEFT_CONFORMANCE_RESOURCES_H
#define WEFT_CONFORMANCE_RESOURCES_H

#include <stddef.h>

struct resources {
    int descriptors, threads;
    int segments;  /* mappings of shared memory */
    char rdma[96]; /* queue pairs, CQs, MRs and PDs; empty on a machine with no RDMA */
};

struct resources resources_held(void);

/** What malloc holds, in bytes. */
struct heap {
    size_t in_use, mapped;
};

struct heap heap_held(void);

#endif
