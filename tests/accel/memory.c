#include <sys/wait.h>
#include <unistd.h>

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
    CHECKF(segments > 10 && segments < 300, "%d segments are mapped", segments);
}

TEST(memory, peers_map_each_new_allocation_and_keep_few)
{
    job_run((struct job){ .nranks = 2, .run = reuse_addresses });
}
