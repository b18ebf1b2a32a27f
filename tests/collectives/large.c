/* Large messages: the memory that they take, and sizes beyond 32 bits. */
#include <sys/mman.h>

#include "harness/job.h"

#define MIB (1UL << 20)

static const char *const paths[] = {
    NULL,
    "{'coll': {'dda': {'single_copy_min': 'unlimited'}}}",
    "{'coll': {'select': 'plan'}}",
    "{'coll': {'select': 'plan'}, 'net': {'select': 'tcp'}}",
};

static size_t kibibytes(const char *field)
{
    const char *line = strstr(test_read("/proc/self/status"), field);
    return line ? strtoul(line + strlen(field), NULL, 10) : 0;
}

/* The resident set counts the peers' shared pages too, so this errs on the high side. */
static void measure_overhead(struct rank *self)
{
    const size_t bytes = 48 * MIB;
    char *buffers = mmap(NULL, 2 * bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    REQUIRE(buffers != MAP_FAILED);
    size_t before = kibibytes("VmRSS:");

    REQUIRE_OK(job_create(self, self->argument));
    for (enum trial_kind kind = 0; kind < TRIAL_KINDS; kind++) {
        bool splits = trial_shapes[kind].sends_blocks || trial_shapes[kind].receives_blocks;
        for (size_t total = bytes / 1024; total <= bytes; total *= 32) {
            struct trial trial = { .kind = kind,
                                   .type = WEFT_FLOAT16,
                                   .count = total / 2 / (splits ? 8 : 1),
                                   .in_place = kind == TRIAL_ALL_TO_ALL,
                                   .comm = self->comm,
                                   .rank = self->rank,
                                   .nranks = 8 };
            trial_place(&trial, buffers, buffers + bytes);
            trial_fill(&trial);
            REQUIRE_OK(trial_call(&trial, NULL));
            CHECK(trial_count_wrong(&trial) == 0);
        }
    }
    size_t overhead = kibibytes("VmHWM:") - before;
    CHECKF(overhead < 32 * 1024, "rank %d took %zu KiB", self->rank, overhead);
    if (self->rank == 0)
        printf("     rank 0 took %.1f MiB with %s\n", (double)overhead / 1024,
               self->argument ? (const char *)self->argument : "the defaults");
}

TEST(large, eight_ranks_need_under_32_mib_each)
{
#ifdef __SANITIZE_ADDRESS__
    test_skip("the sanitizer's own memory would be counted");
#endif
    for (size_t i = 0; i < LENGTH(paths); i++)
        job_run((struct job){
            .nranks = 8, .run = measure_overhead, .argument = paths[i], .creates_itself = true });
}

static void pass_four_gibibytes(struct rank *self)
{
    const size_t count = 4096 * MIB + 4099;
    char *buffer = mmap(NULL, count, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    REQUIRE(buffer != MAP_FAILED);
    madvise(buffer, count, MADV_HUGEPAGE);
    for (size_t i = 0; i < 2; i++) {
        struct trial trial = { .type = WEFT_UINT8,
                               .count = count,
                               .in_place = true,
                               .seed = i,
                               .rank = self->rank,
                               .nranks = 2 };
        weft_config config = WEFT_CONFIG_INITIALIZER;
        weft_unique_id id;

        config.settings = i ? paths[3] : paths[0];
        if (self->rank == 0)
            REQUIRE_OK(weft_get_unique_id(&id));
        REQUIRE_OK(weft_broadcast(&id, &id, sizeof(id), WEFT_UINT8, 0, self->comm, NULL));
        REQUIRE_OK(weft_comm_init_rank_config(&trial.comm, 2, id, self->rank, &config));
        trial_place(&trial, buffer, buffer);
        trial_fill(&trial);
        REQUIRE_OK(trial_call(&trial, NULL));
        CHECK(trial_count_wrong(&trial) == 0);
        weft_comm_destroy(trial.comm);
    }
}

TEST(large, an_all_reduce_of_over_four_gibibytes_is_right)
{
    const char *available = strstr(test_read("/proc/meminfo"), "MemAvailable:");

    if (!available || strtoul(strchr(available, ':') + 1, NULL, 10) < 12 * MIB)
        test_skip("it needs 12 GiB of free memory");
    job_run((struct job){ .nranks = 2, .run = pass_four_gibibytes });
}
