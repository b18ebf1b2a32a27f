/* Jobs whose ranks each have a communicator and memory for trials of dispatch and combine. */
#ifndef WEFT_TESTS_MOE_RANK_H
#define WEFT_TESTS_MOE_RANK_H

#include "harness/gpu.h"
#include "moe/arena.h"

struct moe_job {
    const char *name;
    int nranks;
    const char *hosts; /* a digit for each rank; NULL is one host */
    const char *gpu;   /* the double's make, or NULL for the CPU */
    bool as_threads;
    const char *settings;
    unsigned may_die;
};

struct moe_rank {
    const struct moe_job *job;
    struct rank *of_job;
    int rank, nranks;
    weft_comm *comm;
    weft_stream stream;
    struct moe_arena arenas[2];
};

void moe_run(const struct moe_job *job, void (*body)(struct moe_rank *self));

/** Once in a job, before a rank makes it fail: the others may still be making the exchange. */
void moe_meet(const struct moe_rank *self);

weft_moe *moe_create(const struct moe_rank *self, struct weft_moe_config config);

/** Wait for the stream, and return the first of @p status and the communicator's error. */
weft_status moe_finish(const struct moe_rank *self, weft_status status);

/** End the test with the trial's error unless @p is_right. */
void moe_require(const struct moe_trial *trial, bool is_right);

/** Add a test of @p suite for each of @p jobs, by its name. */
#define MOE_TESTS(suite, jobs, body)                                                               \
    static void run_##body(const void *job)                                                        \
    {                                                                                              \
        moe_run(job, body);                                                                        \
    }                                                                                              \
    __attribute__((constructor)) static void add_##body(void)                                      \
    {                                                                                              \
        for (size_t i = 0; i < LENGTH(jobs); i++)                                                  \
            test_add(#suite, test_format(#body "_%s", (jobs)[i].name), run_##body, &(jobs)[i]);    \
    }

#endif
