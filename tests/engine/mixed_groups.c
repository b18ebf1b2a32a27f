/* Groups that hold calls which move data, and calls such as a suspension. */
#include <weft/resources.h>

#include "harness/job.h"

static void register_before_a_barrier(struct rank *self)
{
    static char buffer[64];
    weft_window *window;
    weft_comm *other;

    REQUIRE_OK(weft_comm_split(self->comm, 0, self->rank, &other, NULL));
    if (self->rank == 0)
        weft_group_start();
    REQUIRE_OK(weft_comm_window_register(self->comm, buffer, sizeof(buffer), &window, 0));
    REQUIRE_OK(weft_barrier(other, NULL));
    if (self->rank == 0)
        REQUIRE_OK(weft_group_end());
    CHECK_STATUS(weft_comm_destroy(other), WEFT_OK);
}

TEST(mixed_groups, a_call_stays_behind_another_communicators_registration)
{
    job_run((struct job){
        .nranks = 2, .run = register_before_a_barrier, .settings = "{'wait': {'timeout': 10}}" });
}

static void pause_one_between_barriers(struct rank *self)
{
    weft_comm *other;

    REQUIRE_OK(weft_comm_split(self->comm, 0, self->rank, &other, NULL));
    if (self->rank == 0)
        weft_group_start();
    REQUIRE_OK(weft_comm_suspend(self->comm));
    REQUIRE_OK(weft_comm_resume(self->comm));
    REQUIRE_OK(weft_barrier(self->comm, NULL));
    REQUIRE_OK(weft_barrier(other, NULL));
    if (self->rank == 0)
        REQUIRE_OK(weft_group_end());
    CHECK_STATUS(weft_comm_destroy(other), WEFT_OK);
}

TEST(mixed_groups, a_call_stays_behind_one_that_waits_for_a_resumption)
{
    job_run((struct job){
        .nranks = 2, .run = pause_one_between_barriers, .settings = "{'wait': {'timeout': 10}}" });
}

TEST(mixed_groups, one_thread_may_list_two_communicators_rank_by_rank)
{
    int devices[2] = { WEFT_DEVICE_HOST, WEFT_DEVICE_HOST };
    int values[2] = { 1, 2 };
    weft_comm *pausing[2], *running[2];

    REQUIRE_OK(weft_comm_init_all(pausing, 2, devices));
    REQUIRE_OK(weft_comm_init_all(running, 2, devices));
    weft_group_start();
    for (int rank = 0; rank < 2; rank++) {
        int *value = &values[rank];
        REQUIRE_OK(weft_comm_set_timeout(running[rank], 10));
        REQUIRE_OK(weft_all_reduce(value, value, 1, WEFT_INT32, WEFT_SUM, running[rank], NULL));
        REQUIRE_OK(weft_comm_suspend(pausing[rank]));
        REQUIRE_OK(weft_all_reduce(value, value, 1, WEFT_INT32, WEFT_SUM, running[rank], NULL));
        REQUIRE_OK(weft_comm_resume(pausing[rank]));
        REQUIRE_OK(weft_all_reduce(value, value, 1, WEFT_INT32, WEFT_SUM, pausing[rank], NULL));
    }
    CHECK(weft_group_end() == WEFT_OK && values[0] == 12 && values[1] == 12);
    for (int rank = 0; rank < 2; rank++)
        CHECK(weft_comm_destroy(pausing[rank]) == WEFT_OK &&
              weft_comm_destroy(running[rank]) == WEFT_OK);
}
