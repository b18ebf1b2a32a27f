#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/hash.h"
#include "harness/job.h"

TEST(memory, bad_requests_are_refused_and_nothing_stays_behind)
{
    struct resources before = resources_held();
    void *pointer = &pointer;

    CHECK(weft_mem_alloc(&pointer, 0) == WEFT_OK && pointer == NULL);
    CHECK_STATUS(weft_mem_free(NULL), WEFT_OK);
    CHECK_FAILS(weft_mem_alloc(NULL, 1), WEFT_INVALID_ARGUMENT, "NULL");
    CHECK_FAILS(weft_mem_alloc(&pointer, SIZE_MAX), WEFT_INVALID_ARGUMENT, "more than any machine");
    CHECK_FAILS(weft_mem_alloc(&pointer, 1ULL << 46), WEFT_SYSTEM_ERROR, "more than this machine");

    REQUIRE_OK(weft_mem_alloc(&pointer, 10000));
    CHECK((uintptr_t)pointer % 4096 == 0);
    CHECK_FAILS(weft_mem_free((char *)pointer + 1), WEFT_INVALID_ARGUMENT, "not from");
    CHECK_STATUS(weft_mem_free(pointer), WEFT_OK);
    CHECK_FAILS(weft_mem_free(pointer), WEFT_INVALID_ARGUMENT, "freed already");
    struct resources after = resources_held();
    CHECK(memcmp(&before, &after, sizeof(before)) == 0);
}

TEST(memory, a_forked_child_leaves_its_parents_memory_alone)
{
    char *first;
    char *second;

    REQUIRE_OK(weft_mem_alloc((void **)&first, 4096));
    first[0] = 1;
    if (fork() == 0) {
        REQUIRE_OK(weft_mem_alloc((void **)&second, 4096));
        second[0] = 2;
        CHECK_STATUS(weft_mem_free(first), WEFT_OK);
        _exit(0);
    }
    wait(NULL);
    REQUIRE_OK(weft_mem_alloc((void **)&second, 4096));
    CHECK(first[0] == 1 && second[0] == 0);
}

static void reuse_addresses(struct rank *self)
{
    for (uint64_t round = 0; round < 600; round++)
        job_try(self, (struct guarded_trial){
                          .trial = { .kind = TRIAL_ALL_GATHER, .count = 20000, .seed = round },
                          .mem_alloc = true });
    int segments = resources_held().segments;
    CHECKF(segments > 0 && segments < 10, "%d segments are mapped", segments);
}

TEST(memory, peers_map_each_new_allocation_and_keep_few)
{
    job_run((struct job){ .nranks = 2, .run = reuse_addresses });
}

TEST(memory, what_was_freed_is_used_again_under_a_file_size_limit)
{
    unsigned char *live[16] = { 0 };
    size_t bytes[LENGTH(live)] = { 0 };

    REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 4 << 20, 4 << 20 }) == 0);
    for (uint64_t turn = 0; turn < 3000; turn++) {
        uint64_t bits = weft_hash_mix(weft_hash_mix(turn, 1), 2) >> 8;
        size_t i = bits % LENGTH(live);
        CHECK(!live[i] || (live[i][0] == i + 1 && !memcmp(live[i], live[i] + 1, bytes[i] - 1)));
        REQUIRE_OK(weft_mem_free(live[i]));
        bytes[i] = 1 + bits / LENGTH(live) % (128 << 10);
        REQUIRE_OK(weft_mem_alloc((void **)&live[i], bytes[i]));
        CHECK(!live[i][0] && !live[i][bytes[i] - 1]);
        memset(live[i], (int)i + 1, bytes[i]);
    }
    for (size_t i = 1; i < LENGTH(live); i++)
        REQUIRE_OK(weft_mem_free(live[i]));
    REQUIRE_OK(weft_mem_alloc((void **)&live[1], 1800 << 10)); /* only if the gaps have joined */
}

static void keep_many_buffers(struct rank *self)
{
    enum {
        BUFFERS = 600,
        COUNT = 16384
    };
    static int *buffers[BUFFERS];
    static int gathered[2][COUNT];

    for (int i = 0; i < 2 * BUFFERS; i++) {
        if (i < BUFFERS)
            REQUIRE_OK(weft_mem_alloc((void **)&buffers[i], sizeof(gathered[0])));
        buffers[i % BUFFERS][COUNT - 1] = 2 * i + self->rank;
        REQUIRE_OK(
            weft_all_gather(buffers[i % BUFFERS], gathered, COUNT, WEFT_INT32, self->comm, NULL));
        CHECK(gathered[0][COUNT - 1] == 2 * i && gathered[1][COUNT - 1] == 2 * i + 1);
    }
    CHECKF(resources_held().segments < BUFFERS + 10, "%d are mapped", resources_held().segments);
}

TEST(memory, a_few_mappings_show_all_of_a_peers_live_buffers)
{
    job_run((struct job){ .nranks = 2, .run = keep_many_buffers });
}
