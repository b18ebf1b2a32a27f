/* One-sided calls that are wrong, or that nobody answers. */
#include <time.h>

#include "rma/rank.h"

static void make_bad_calls(struct rma_rank *self)
{
    int peer = 1 - self->rank;
    void *pointer;

    CHECK_FAILS(
        weft_put_signal(self->outbox, 3, WEFT_INT32, peer, self->window, 4088, 0, self->comm, NULL),
        WEFT_INVALID_ARGUMENT, "do not fit the window");
    CHECK_FAILS(weft_put_signal(self->outbox, SIZE_MAX / 2, WEFT_INT32, peer, self->window, 0, 0,
                                self->comm, NULL),
                WEFT_INVALID_ARGUMENT, "in elements");
    CHECK_FAILS(weft_put_signal(NULL, 1, WEFT_INT32, peer, self->window, 0, 0, self->comm, NULL),
                WEFT_INVALID_ARGUMENT, "is NULL");
    CHECK_FAILS(weft_put_signal(self->outbox, 1, WEFT_INT32, peer, (weft_window *)self, 0, 0,
                                self->comm, NULL),
                WEFT_INVALID_ARGUMENT, "not of this communicator");
    CHECK_FAILS(weft_signal(2, 0, self->comm, NULL), WEFT_INVALID_ARGUMENT, "peer 2");
    CHECK_FAILS(weft_wait_signal(peer, WEFT_SIGNALS, 1, self->comm, NULL), WEFT_INVALID_ARGUMENT,
                "signal");
    CHECK_FAILS(weft_window_pointer(self->window, 4096, peer, &pointer), WEFT_INVALID_ARGUMENT,
                "do not fit");
    rma_check_sum(self);
    REQUIRE_OK(weft_comm_window_deregister(self->comm, self->window));
    CHECK_FAILS(weft_window_pointer(self->window, 0, peer, &pointer), WEFT_INVALID_ARGUMENT,
                "deregistered");
    CHECK_FAILS(weft_comm_window_deregister(self->comm, self->window), WEFT_INVALID_ARGUMENT,
                "deregistered");
}

TEST(one_sided, a_bad_argument_is_refused_and_harms_nothing)
{
    rma_run(&(struct rma_layout){ "", .nranks = 2 }, 4096, make_bad_calls);
}

static void signal_with_no_window(struct rank *self)
{
    CHECK_FAILS(weft_signal(0, 0, self->comm, NULL), WEFT_INVALID_USAGE, "register a window first");
}

static void exchange_signals(struct rank *self)
{
    REQUIRE_OK(weft_signal(1 - self->rank, 0, self->comm, NULL));
    REQUIRE_OK(weft_wait_signal(1 - self->rank, 0, 1, self->comm, NULL));
}

TEST(one_sided, signals_need_a_window_or_the_setting)
{
    job_run((struct job){ .nranks = 1, .run = signal_with_no_window });
    setenv("NCCL_RMA_EAGER_INIT", "1", 1);
    job_run((struct job){ .nranks = 2, .run = exchange_signals });
}

static _Atomic bool *has_given_up;

static void wait_in_vain(struct rma_rank *self)
{
    if (self->rank == 1) {
        while (!*has_given_up)
            nanosleep(&(struct timespec){ 0, 10000000 }, NULL);
        return;
    }
    weft_status status = weft_wait_signal(1, 0, 1, self->comm, self->stream);
    CHECK_STATUS(status == WEFT_OK ? rma_finish(self) : status, WEFT_TIMEOUT);
    CHECK_HAS(weft_get_last_error(self->comm),
              "in wait_signal(peer 1), for rank 1, which is running");
    *has_given_up = true;
}

static void time_out(const char *gpu)
{
    has_given_up = test_shared(sizeof(*has_given_up));
    rma_run(&(struct rma_layout){ "", 2, .gpu = gpu, .settings = "{'wait': {'timeout': 1.5}}" },
            4096, wait_in_vain);
}

TEST(one_sided, a_wait_that_nobody_signals_names_the_peer)
{
    time_out(NULL);
}

TEST(gpu_faults, a_wait_that_nobody_signals_names_the_peer)
{
    time_out("cuda");
}

/* The first signal was sent, and counts although its sender has gone. */
static void outlive_the_sender(struct rma_rank *self)
{
    if (self->rank == 1) {
        REQUIRE_OK(weft_signal(0, 0, self->comm, NULL));
        return;
    }
    nanosleep(&(struct timespec){ 0, 200000000 }, NULL);
    REQUIRE_OK(weft_wait_signal(1, 0, 1, self->comm, NULL));
    CHECK_FAILS(weft_wait_signal(1, 0, 1, self->comm, NULL), WEFT_REMOTE_ERROR, "rank 1");
}

TEST(one_sided, a_peer_that_has_left_fails_only_a_wait_for_more)
{
    rma_run(&(struct rma_layout){ "", 2, .hosts = 2 }, 4096, outlive_the_sender);
}
