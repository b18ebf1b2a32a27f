/* The application's callbacks and hooks may do anything, and the library goes on. */
#include <semaphore.h>

#include "engine/requests.h"

struct chain {
    weft_comm *comm;
    long left;
    sem_t done;
};

/* With one rank each request has ended before it is handed over. Every other one is NULL. */
static void submit_next(void *argument, weft_status status)
{
    struct chain *chain = argument;
    weft_request *request = NULL;

    REQUIRE_OK(status);
    if (!chain->left--) {
        sem_post(&chain->done);
        return;
    }
    if (chain->left % 2)
        START(&request, weft_barrier(chain->comm, NULL));
    REQUIRE_OK(weft_request_notify(&request, submit_next, chain));
}

static void run_a_long_chain(struct rank *self)
{
    struct chain chain = { .comm = self->comm, .left = 1000000 };

    sem_init(&chain.done, 0, 0);
    submit_next(&chain, WEFT_OK);
    sem_wait(&chain.done);
    CHECK(chain.left == -1);
}

TEST(callbacks, a_chain_may_have_any_length)
{
    job_run((struct job){ .nranks = 1, .run = run_a_long_chain });
}

struct detour {
    weft_comm *other;
    _Atomic int *stage;
    _Atomic bool has_returned;
};

static int block_on_the_other(void *argument)
{
    struct detour *detour = argument;

    if (detour->has_returned)
        return 0;
    *detour->stage = 2;
    CHECK_STATUS(weft_barrier(detour->other, NULL), WEFT_OK);
    detour->has_returned = true;
    return 0;
}

static void call_back_and_block(void *argument, weft_status status)
{
    CHECK_STATUS(status, WEFT_OK);
    block_on_the_other(argument);
}

static bool uses_hook;

/* Rank 1 comes to the other communicator only once a long send of rank 0 has been received. */
static void block_in_user_code(struct rank *self)
{
    static char message[32 << 20];
    struct detour detour = { .stage = (_Atomic int *)self->argument };
    weft_request *send;
    weft_request *trigger;
    char data = 0;

    REQUIRE_OK(weft_comm_split(self->comm, 0, self->rank, &detour.other, NULL));
    REQUIRE_OK(weft_comm_set_timeout(detour.other, 20));
    if (self->rank) {
        AWAIT(*detour.stage >= 1 + uses_hook);
        REQUIRE_OK(weft_send(&data, 1, WEFT_INT8, 0, self->comm, NULL));
        AWAIT(*detour.stage == 2);
        REQUIRE_OK(weft_recv(message, sizeof(message), WEFT_INT8, 0, self->comm, NULL));
        REQUIRE_OK(weft_barrier(detour.other, NULL));
    } else {
        START(&send, weft_send(message, sizeof(message), WEFT_INT8, 1, self->comm, NULL));
        START(&trigger, weft_recv(&data, 1, WEFT_INT8, 1, self->comm, NULL));
        if (uses_hook)
            REQUIRE_OK(weft_comm_set_wait_hook(self->comm, block_on_the_other, &detour));
        else
            REQUIRE_OK(weft_request_notify(&trigger, call_back_and_block, &detour));
        *detour.stage = 1;
        REQUIRE_OK(weft_request_wait(&trigger));
        AWAIT(detour.has_returned);
        CHECK_STATUS(weft_request_wait(&send), WEFT_OK);
    }
    CHECK_STATUS(weft_comm_destroy(detour.other), WEFT_OK);
}

TEST(callbacks, requests_move_while_a_callback_blocks_on_another_communicator)
{
    on_each_net(2, block_in_user_code);
}

TEST(callbacks, requests_move_while_a_wait_hook_blocks_on_another_communicator)
{
    uses_hook = true;
    on_each_net(2, block_in_user_code);
}
