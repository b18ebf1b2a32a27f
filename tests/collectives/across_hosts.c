/* Every algorithm for several hosts, in real jobs. A low radix gives few hosts several levels. */
#include "conformance/coll_jobs.h"
#include "harness/gpu.h"

#define RADIX(radix) "\"wait\": {\"timeout\": 15}, \"coll\": {\"plan\": {\"radix\": " #radix "}}"
#define SHORT_SLICES "\"engine\": {\"message_bytes\": \"2K\"}, "

static const struct layout {
    const char *name;
    int nranks, hosts;
    const char *gpu, *settings;
    uint64_t bytes;
} layouts[] = {
    { "5_hosts_of_1_cpu_in_3_levels", 5, 5, NULL, SHORT_SLICES RADIX(2), 70000 },
    { "4_hosts_of_2_cpus_in_2_levels", 8, 4, NULL, SHORT_SLICES RADIX(2), 70000 },
    { "hosts_of_3_3_and_2_cpus", 8, 3, NULL, RADIX(16), 3000000 },
    { "3_hosts_of_1_gpu_in_2_levels", 3, 3, "cuda", SHORT_SLICES RADIX(2), 70000 },
    { "2_hosts_of_2_gpus", 4, 2, "hip", RADIX(16), 1500000 },
    { "hosts_of_2_2_and_1_gpus", 5, 3, "cuda", SHORT_SLICES RADIX(16), 70000 },
};

static void sweep_layout(const void *argument)
{
    const struct layout *layout = argument;
    struct trial_job job = { .nranks = layout->nranks,
                             .hosts = layout->hosts,
                             .settings = layout->settings };

    if (layout->gpu) {
        /* Pretended hosts do not know that they share a GPU, on which all their blocks must fit. */
        if (real_gpu())
            setenv("NCCL_MAX_CTAS", "16", 1);
        gpu_choose(layout->gpu);
        job.gpu = gpu_for_jobs();
    }
    CHECK(coll_sweep_algorithms(&(struct subject){ .name = "plan" }, job, layout->bytes) > 10);
}

__attribute__((constructor)) static void add_tests(void)
{
    for (size_t i = 0; i < LENGTH(layouts); i++)
        test_add(layouts[i].gpu ? "gpu_across_hosts" : "across_hosts", layouts[i].name,
                 sweep_layout, &layouts[i]);
}
