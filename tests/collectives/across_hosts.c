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
    { "3_hosts_of_2_gpus", 6, 3, "hip", RADIX(16), 20000 },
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

/* Agents need more hosts for a second level than a real job here can have. */
TEST(across_hosts, plans_are_sound_in_many_levels)
{
    struct command_result result =
        test_run("WEFT_COLL_PLAN_RADIX=2 $weft verify coll/plan --only 1_to_64");

    CHECKF(result.status == 0, "%s%s", result.out, result.err);
}

/* The lab names the devices, as in NCCL_IB_HCA. Its guests are slow. */
static void sweep_on_real_verbs(const void *net)
{
    const char *settings =
        test_format("\"net\": {\"select\": \"%s,shm\"}, \"coll\": {\"plan\": {\"radix\": 2}}",
                    (const char *)net);

    setenv("NCCL_IB_HCA", test_format("%s", getenv("TEST_VERBS")), 1);
    sweep_layout(&(struct layout){ .nranks = 6, .hosts = 3, .settings = settings, .bytes = 70000 });
}

__attribute__((constructor)) static void add_tests(void)
{
    for (size_t i = 0; i < LENGTH(layouts); i++)
        test_add(layouts[i].gpu ? "gpu_across_hosts" : "across_hosts", layouts[i].name,
                 sweep_layout, &layouts[i]);
    if (getenv("TEST_VERBS"))
        test_add("across_hosts", "every_algorithm_on_soft_roce", sweep_on_real_verbs, "ib");
}
