/*
 * The test bed. A parent, which never touches a GPU, forks children that hold one or more ranks
 * each, and sends them steps. For each step a child fills its ranks' buffers, makes the calls, and
 * checks every element, and the bytes around, on every rank. It stops at the first failure.
 */
#ifndef WEFT_TESTS_BED_H
#define WEFT_TESTS_BED_H

#include "harness/gpu.h"

#define BED_MAX_CALLS 100
#define BED_MAX_RANKS 16
#define BED_STREAMS 3

enum bed_memory {
    BED_PLAIN,    /* malloc, or the GPU's own */
    BED_SHARED,   /* weft_mem_alloc; on a GPU, in a window */
    BED_MANAGED,  /* on a GPU */
    BED_EACH_OWN, /* ranks choose between the first two */
};

struct bed_call {
    enum trial_kind kind;
    weft_datatype type;
    weft_red_op op;
    int root;
    size_t count;
    uint64_t seed;
    uint8_t skew, stream;
    bool in_place;
    bool device_scalar;
    enum bed_memory memory;
};

struct bed_step {
    int count;
    bool grouped, graph;
    bool null_stream;   /* for a child of one rank, in place of stream 0 */
    bool ranks_differ;  /* each picks its own skew, streams and the like, from the seeds */
    char algorithm[40]; /* that the last call must have used, unless it is empty */
    struct bed_call calls[BED_MAX_CALLS];
};

struct bed_layout {
    const char *gpu; /* the make, or NULL for the host */
    int children, ranks_per_child;
    int ranks_per_device;
    int hosts; /* that the children are dealt out to; 0 is one */
    bool non_blocking;
    const char *settings;
    size_t arena_bytes; /* on a GPU: enough for any one step of a rank; 0 is 4 MiB */
};

struct bed {
    struct bed_layout layout;
    int nranks;
    const void *argument;
    int pipes[BED_MAX_RANKS][2];
    void (*sweep)(struct bed *bed);
    size_t steps;
};

/** Run @p sweep as the parent. False if the UT_ variables rule the layout out. */
bool bed_run(struct bed_layout layout, void (*sweep)(struct bed *bed), const void *argument);

/** Calls that the UT_ variables rule out are dropped. */
void bed_send(struct bed *bed, struct bed_step *step);

/** The children's side. */
void bed_serve(struct rank *child);

/** RCCL's test variables. */
struct bed_filters {
    long min_gpus, max_gpus, process_mask, max_ranks_per_gpu, timeout_us;
    long pow2_gpus, multithread, verbose, print_values, show_names, show_timing, interactive;
    unsigned types, ops; /* a bit each */
};

const struct bed_filters *bed_filters(void);

#endif
