/* A communicator fails while a rank is in a call that makes or frees GPU memory. */
#include <pthread.h>
#include <weft/one_sided.h>
#include <weft/resources.h>

#include "base/clock.h"
#include "gpu/ranks.h"

static pthread_barrier_t both_ranks;

static void run_on_two_threads(void (*run)(struct rank *self))
{
    equip("cuda");
    pthread_barrier_init(&both_ranks, NULL, 2);
    job_run((struct job){
        .nranks = 2, .run = run, .settings = "{'wait': {'timeout': 10}}", .as_threads = true });
}

static void suspend_after_a_failed_resumption(struct rank *self)
{
    REQUIRE(client_bind(0));
    REQUIRE_OK(weft_comm_suspend(self->comm));
    if (self->rank == 1) {
        pthread_barrier_wait(&both_ranks);
        weft_comm_abort(self->comm);
        self->comm = NULL;
        return;
    }
    weft_group_start();
    REQUIRE_OK(weft_comm_resume(self->comm));
    REQUIRE_OK(weft_comm_suspend(self->comm));
    REQUIRE_OK(weft_comm_resume(self->comm));
    pthread_barrier_wait(&both_ranks);
    CHECK_FAILS(weft_group_end(), WEFT_REMOTE_ERROR, "has aborted");
}

TEST(gpu_faults, a_groups_later_suspension_gets_the_error_of_a_failed_resumption)
{
    run_on_two_threads(suspend_after_a_failed_resumption);
}

/* The driver frees only once rank 1's kernel has ended, and that waits for rank 0. */
static void fail_a_registration_beside_a_kernel(struct rank *self)
{
    const struct gpu_rank *rank = &own[self->rank];
    weft_window *window;
    weft_comm *failing;

    REQUIRE(client_bind(0));
    REQUIRE_OK(weft_comm_split(self->comm, 0, self->rank, &failing, NULL));
    if (self->rank == 0) {
        pthread_barrier_wait(&both_ranks);
        CHECK(weft_comm_window_register(failing, rank->buffer, 4096, &window, 0) != WEFT_OK);
    }
    REQUIRE_OK(weft_barrier(self->comm, rank->stream));
    if (self->rank == 1) {
        pthread_barrier_wait(&both_ranks);
        weft_sleep(0.3);
        REQUIRE_OK(weft_comm_revoke(failing));
    }
    CHECK_STATUS(outcome(self), WEFT_OK);
    weft_comm_abort(failing);
}

/* On a real GPU that kernel also holds up the start of the registration, before it can fail. */
TEST(double_gpu, a_registration_that_fails_waits_for_no_kernel_of_another_communicator)
{
    run_on_two_threads(fail_a_registration_beside_a_kernel);
}
