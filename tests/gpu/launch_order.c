/* A program ends however its ranks group their calls. */
#include <weft/resources.h>

#include "gpu/ranks.h"

#define LONG_BYTES (RANK_BYTES / 2) /* more than any FIFO holds */

enum action {
    END,
    OPEN,
    CLOSE,
    A_BARRIER,
    B_BARRIER,
    A_SEND,
    A_RECV,
    B_SEND,
    B_RECV,
    A_SUSPEND,
};

struct program {
    const char *name;
    enum action by_rank[2][8];
};

static weft_status act(enum action action, const struct rank *self, weft_comm *b)
{
    const struct gpu_rank *rank = &own[self->rank];
    weft_comm *comm = action == B_BARRIER || action == B_SEND || action == B_RECV ? b : self->comm;

    if (action == OPEN || action == CLOSE)
        return action == OPEN ? weft_group_start() : weft_group_end();
    if (action == A_SUSPEND)
        return weft_comm_suspend(comm);
    if (action == A_SEND || action == B_SEND)
        return weft_send(rank->buffer, LONG_BYTES, WEFT_INT8, !self->rank, comm, rank->stream);
    if (action == A_RECV || action == B_RECV)
        return weft_recv(rank->buffer + LONG_BYTES, LONG_BYTES, WEFT_INT8, !self->rank, comm,
                         rank->stream);
    return weft_barrier(comm, rank->stream);
}

static void follow_program(struct rank *self)
{
    const struct program *program = self->argument;
    weft_comm *b;

    REQUIRE(client_bind(0));
    REQUIRE_OK(weft_comm_split(self->comm, 0, self->rank, &b, NULL));
    for (const enum action *action = program->by_rank[self->rank]; *action != END; action++)
        REQUIRE_OK(act(*action, self, b));
    weft_status status = outcome(self);
    CHECKF(status == WEFT_OK, "%s: %s", program->name, weft_get_last_error(NULL));
    weft_comm_destroy(b);
}

static void run_programs(const struct program *programs, size_t count)
{
    equip("cuda");
    for (size_t i = 0; i < count; i++)
        job_run((struct job){ .nranks = 2,
                              .run = follow_program,
                              .argument = &programs[i],
                              .settings = "{'wait': {'timeout': 10}}",
                              .as_threads = true });
}

TEST(gpu_launch_order, two_communicators_on_one_stream_keep_the_order_of_their_calls)
{
    static const struct program programs[] = {
        { "A, A, B",
          { { OPEN, A_BARRIER, A_BARRIER, B_BARRIER, CLOSE },
            { OPEN, A_BARRIER, A_BARRIER, CLOSE, B_BARRIER } } },
        { "A, B, B, A",
          { { OPEN, A_BARRIER, B_BARRIER, B_BARRIER, A_BARRIER, CLOSE },
            { A_BARRIER, B_BARRIER, B_BARRIER, A_BARRIER } } },
    };

    run_programs(programs, sizeof(programs) / sizeof(*programs));
}

TEST(gpu_launch_order, a_groups_sends_wait_for_nothing_else_in_it_though_ranks_share_a_gpu)
{
    static const struct program programs[] = {
        { "receive, then collective",
          { { OPEN, A_BARRIER, A_SEND, CLOSE }, { A_RECV, A_BARRIER } } },
        { "collective, then receive",
          { { OPEN, A_SEND, A_BARRIER, CLOSE }, { A_BARRIER, A_RECV } } },
        { "another's collective", { { OPEN, A_SEND, B_BARRIER, CLOSE }, { B_BARRIER, A_RECV } } },
        { "another's send", { { OPEN, A_SEND, B_SEND, CLOSE }, { B_RECV, A_RECV } } },
    };

    run_programs(programs, sizeof(programs) / sizeof(*programs));
}

TEST(gpu_launch_order, a_suspension_does_not_wait_for_a_later_call_of_its_group)
{
    static const struct program program = {
        "suspend A, then B", { { OPEN, A_SUSPEND, B_BARRIER, CLOSE }, { A_SUSPEND, B_BARRIER } }
    };

    run_programs(&program, 1);
}
