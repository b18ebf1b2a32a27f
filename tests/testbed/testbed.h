/*
 * The testbed. A parent, which never touches a GPU, forks children that hold one or more ranks
 * each, and sends them steps. For each step a child fills its ranks' buffers, makes the calls, and
 * checks every element, and the bytes around, on every rank. It stops at the first failure.
 */
#ifndef WEFT_TESTS_TESTBED_H
#define WEFT_TESTS_TESTBED_H

#include "harness/gpu.h"

#define TESTBED_MAX_CALLS 100
#define TESTBED_MAX_RANKS 16
#define TESTBED_STREAMS 3

enum testbed_memory {
    TESTBED_PLAIN,    /* malloc, or the GPU's own */
    TESTBED_SHARED,   /* weft_mem_alloc; on a GPU, in a window */
    TESTBED_MANAGED,  /* on a GPU */
    TESTBED_EACH_OWN, /* ranks choose between the first two */
};

struct testbed_call {
    enum trial_kind kind;
    weft_datatype type;
    weft_red_op op;
    int root;
    size_t count;
    uint64_t seed;
    uint8_t skew, stream;
    bool in_place;
    bool device_scalar;
    enum testbed_memory memory;
};

struct testbed_step {
    int count;
    bool grouped, graph;
    bool null_stream;   /* for a child of one rank, in place of stream 0 */
    bool ranks_differ;  /* each picks its own skew, streams and the like, from the seeds */
    char algorithm[40]; /* that the last call must have used, unless it is empty */
    struct testbed_call calls[TESTBED_MAX_CALLS];
};

struct testbed_layout {
    const char *gpu; /* the make, or NULL for the host */
    int children, ranks_per_child;
    int more_per_child; /* ranks that each child has beyond those of the one before */
    int ranks_per_device;
    int hosts;        /* that the ranks are dealt out to; 0 is one */
    const char *path; /* that the first rank must have to the last, on a GPU; or NULL */
    bool non_blocking;
    const char *settings;
    size_t arena_bytes; /* on a GPU: enough for any one step of a rank; 0 is 4 MiB */
};

struct testbed {
    struct testbed_layout layout;
    int nranks;
    const void *argument;
    int pipes[TESTBED_MAX_RANKS][2];
    void (*sweep)(struct testbed *testbed);
    size_t steps;
};

static inline int testbed_first_rank(const struct testbed_layout *layout, int child)
{
    return child * layout->ranks_per_child + child * (child - 1) / 2 * layout->more_per_child;
}

/** Run @p sweep as the parent. False if the UT_ variables rule the layout out. */
bool testbed_run(struct testbed_layout layout, void (*sweep)(struct testbed *testbed),
                 const void *argument);

/** Calls that the UT_ variables rule out are dropped. */
void testbed_send(struct testbed *testbed, struct testbed_step *step);

/** The children's side. */
void testbed_serve(struct rank *child);

/** RCCL's test variables. */
struct testbed_filters {
    long min_gpus, max_gpus, process_mask, max_ranks_per_gpu, timeout_us;
    long pow2_gpus, multithread, verbose, print_values, show_names, show_timing, interactive;
    unsigned types, ops; /* a bit each */
};

const struct testbed_filters *testbed_filters(void);

#endif
