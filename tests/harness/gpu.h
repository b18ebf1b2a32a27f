/* Tests of GPUs run on a double by default, and under `make test-gpu` on the machine's own. */
#ifndef WEFT_TESTS_GPU_H
#define WEFT_TESTS_GPU_H

#include "doubles/gpu/double.h"
#include "gpu/client.h"
#include "harness/job.h"

/** "cuda" or "hip" if TEST_GPU names the real make to use, and else NULL. */
const char *real_gpu(void);

/**
 * Set the environment for the real GPU or, without one, for the double of @p make. It touches no
 * GPU, so the process may still fork. Returns the make that is in effect.
 */
const char *gpu_choose(const char *make);

/** In a process that forks no more: open what was chosen, and return how many devices there are. */
int gpu_open_client(void);

/** The double's counters, or NULL on a real GPU. */
struct gpu_double *gpu_double_state(void);

/** Settings that put a rank on host @p host, before those of @p settings, which may be NULL. */
static inline const char *job_on_host(int host, const char *settings)
{
    return test_format("{'host_id': 'host%d'%s%s", host, settings ? ", " : "}",
                       settings ? settings + 1 : "");
}

#endif
