/* Communicators made from others, and ended in every way. */
#include <pthread.h>
#include <signal.h>
#include <weft/inspect.h>
#include <weft/resources.h>

#include "base/clock.h"
#include "harness/job.h"

static struct rank part_of(weft_comm *comm)
{
    struct rank part = { .comm = comm };

    REQUIRE_OK(weft_comm_count(comm, &part.nranks));
    REQUIRE_OK(weft_comm_user_rank(comm, &part.rank));
    job_try(&part, (struct guarded_trial){ .trial = { .count = 5000 } });
    CHECK_STATUS(weft_comm_destroy(comm), WEFT_OK);
    return part;
}

static void split(struct rank *self)
{
    weft_comm *comm;

    REQUIRE_OK(weft_comm_split(self->comm, self->rank == 6 ? WEFT_SPLIT_NOCOLOR : self->rank % 2,
                               -self->rank / 4, &comm, NULL));
    CHECK(!comm == (self->rank == 6));
    if (comm)
        CHECK(part_of(comm).rank == (self->rank / 2 + 1) % 3);
    CHECK_FAILS(weft_comm_split(self->comm, -2, 0, &comm, NULL), WEFT_INVALID_ARGUMENT, "color -2");
    REQUIRE_OK(weft_barrier(self->comm, NULL));
}

TEST(lifecycle, a_split_orders_by_key_and_then_by_rank)
{
    job_run((struct job){ .nranks = 7, .run = split });
}

static void compare_hashes(struct rank *self)
{
    weft_comm *comms[3] = { self->comm };
    uint64_t own[3];
    uint64_t all[2][3];

    for (int i = 0; i < 3; i++) {
        struct weft_comm_properties properties = { .size = sizeof(properties) };
        if (i)
            REQUIRE_OK(weft_comm_split(self->comm, 0, 0, &comms[i], NULL));
        REQUIRE_OK(weft_comm_get_properties(comms[i], &properties));
        own[i] = properties.hash;
    }
    REQUIRE_OK(weft_all_gather(own, all, 3, WEFT_UINT64, self->comm, NULL));
    CHECK(memcmp(all[0], all[1], sizeof(own)) == 0);
    CHECK(own[0] != own[1] && own[0] != own[2] && own[1] != own[2]);
    for (int i = 1; i < 3; i++)
        CHECK_STATUS(weft_comm_destroy(comms[i]), WEFT_OK);
}

TEST(lifecycle, each_split_has_a_hash_of_its_own)
{
    job_run((struct job){ .nranks = 2, .run = compare_hashes });
}

static void lose_one_and_go_on(struct rank *self)
{
    static char data[100000];
    const int *lost = self->argument;
    weft_status status = WEFT_OK;
    weft_comm *rest;

    for (int i = 0; status == WEFT_OK; i++) {
        if (self->rank == *lost && i == 5)
            raise(SIGKILL);
        status = weft_all_reduce(data, data, sizeof(data), WEFT_INT8, WEFT_SUM, self->comm, NULL);
    }
    CHECK_FAILS(weft_comm_shrink(self->comm, &self->rank, 1, &rest, NULL, 0), WEFT_INVALID_ARGUMENT,
                "only the ranks that stay");
    REQUIRE_OK(weft_comm_shrink(self->comm, lost, 1, &rest, NULL, WEFT_SHRINK_ABORT));
    struct rank part = part_of(rest);
    CHECK(part.nranks == self->nranks - 1 && part.rank == self->rank - (self->rank > *lost));
}

TEST(lifecycle, survivors_shrink_and_carry_on_whichever_rank_was_lost)
{
    for (int lost = 0; lost < 4; lost++)
        job_run((struct job){
            .nranks = 4,
            .run = lose_one_and_go_on,
            .argument = &lost,
            .may_die = 1U << lost,
            .settings =
                lost % 2 ? "{'coll': {'select': 'plan'}, 'net': {'select': 'tcp'}}" : NULL });
}

static void revoke_and_split(struct rank *self)
{
    weft_stream stream;
    weft_comm *comm;
    int value;

    weft_sleep(self->rank == 2 ? 0.2 : 0); /* until the others have revoked */
    REQUIRE_OK(weft_stream_create(&stream));
    REQUIRE_OK(
        weft_recv(&value, 1, WEFT_INT32, (self->rank + 1) % self->nranks, self->comm, stream));
    REQUIRE_OK(weft_comm_revoke(self->comm));
    CHECK(weft_stream_destroy(stream) != WEFT_OK);
    CHECK(weft_barrier(self->comm, NULL) != WEFT_OK);
    REQUIRE_OK(weft_comm_split(self->comm, 0, 0, &comm, NULL));
    CHECK(part_of(comm).rank == self->rank);
}

TEST(lifecycle, a_revoked_communicator_can_still_be_split)
{
    job_run((struct job){ .nranks = 3, .run = revoke_and_split });
}

TEST(lifecycle, f4_a_creation_that_waits_for_a_rank_can_be_aborted)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;
    weft_unique_id id;
    weft_comm *comm;
    weft_status status;

    config.blocking = 0;
    REQUIRE_OK(weft_get_unique_id(&id));
    CHECK_STATUS(weft_comm_init_rank_config(&comm, 2, id, 0, &config), WEFT_IN_PROGRESS);
    weft_sleep(0.2);
    CHECK(weft_comm_get_async_error(comm, &status) == WEFT_OK && status == WEFT_IN_PROGRESS);
    CHECK_FAILS(weft_barrier(comm, NULL), WEFT_INVALID_ARGUMENT, "not ready");
    double start = weft_now();
    CHECK_STATUS(weft_comm_abort(comm), WEFT_OK);
    CHECK(weft_now() - start < 10);
    CHECK_FAILS(weft_comm_init_rank(&comm, 2, id, 1), WEFT_INVALID_USAGE, "has been aborted");
}

static void use_one_of_three_ids(void)
{
    weft_unique_id ids[3];
    weft_comm *comms[2];

    for (size_t i = 0; i < LENGTH(ids); i++)
        REQUIRE_OK(weft_get_unique_id(&ids[i]));
    weft_group_start();
    for (int rank = 0; rank < 2; rank++)
        weft_comm_init_rank_scalable(&comms[rank], 2, rank, LENGTH(ids), ids, NULL);
    REQUIRE_OK(weft_group_end());
    for (int rank = 0; rank < 2; rank++) {
        REQUIRE_OK(weft_comm_finalize(comms[rank]));
        CHECK_FAILS(weft_comm_finalize(comms[rank]), WEFT_INVALID_ARGUMENT, "finalized");
        REQUIRE_OK(weft_comm_destroy(comms[rank]));
    }
}

TEST(lifecycle, spare_ids_are_closed_and_finalizing_twice_is_refused)
{
    use_one_of_three_ids(); /* ThreadSanitizer starts a thread of its own with the first */
    struct resources before = resources_held();
    use_one_of_three_ids();
    job_expect_resources(before, 10);
}

static void *call_until_refused(void *comm)
{
    int value = 1;
    weft_status status = WEFT_OK;

    while (status != WEFT_INVALID_ARGUMENT) {
        weft_group_start();
        weft_all_reduce(&value, &value, 1, WEFT_INT32, WEFT_MAX, comm, NULL);
        status = weft_group_end();
    }
    CHECK_HAS(weft_get_last_error(NULL), "has been destroyed");
    return NULL;
}

/* With more threads than cores, the abort finds some of them just inside a call. */
TEST(lifecycle, an_abort_may_come_at_any_instant_of_another_threads_call)
{
    pthread_t callers[8];
    weft_comm *comm;

    for (int round = 0; round < 400; round++) {
        REQUIRE_OK(weft_comm_init_all(&comm, 1, (int[]){ WEFT_DEVICE_HOST }));
        for (size_t i = 0; i < LENGTH(callers); i++)
            REQUIRE(pthread_create(&callers[i], NULL, call_until_refused, comm) == 0);
        usleep(1000);
        REQUIRE_OK(weft_comm_abort(comm));
        for (size_t i = 0; i < LENGTH(callers); i++)
            pthread_join(callers[i], NULL);
    }
}
