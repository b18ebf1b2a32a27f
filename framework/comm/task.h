#ifndef WEFT_COMM_TASK_H
#define WEFT_COMM_TASK_H

#include "comm/comm.h"
#include "comm/record.h"

enum weft_task_kind {
    WEFT_TASK_COLLECTIVE,
    WEFT_TASK_SEND,
    WEFT_TASK_RECV,
};

/** One data call of the application, with its arguments checked. */
struct weft_task {
    enum weft_task_kind kind;
    struct weft_comm *comm;
    struct weft_call call; /* a send's or receive's peer is its root */
    const struct weft_choice *choice;
    struct weft_record record; /* of a collective, once it is signed */
    weft_stream stream;
    size_t *kept_layout; /* all-to-allv's arrays, for a task that outlives its call */
};

static inline struct weft_blocks weft_task_blocks(const struct weft_task *task)
{
    const struct weft_layout *layout = &task->comm->layout;

    if (task->kind != WEFT_TASK_COLLECTIVE)
        return (struct weft_blocks){ task->kind == WEFT_TASK_SEND, task->kind == WEFT_TASK_RECV };
    return weft_collective_blocks(task->call.collective, layout->nranks,
                                  layout->rank == task->call.root);
}

/** Enough of a send or a receive to name it in a message. */
static inline struct weft_task weft_p2p_task(struct weft_comm *comm, bool sends, int peer,
                                             size_t count, unsigned type)
{
    return (
        struct weft_task){ .kind = sends ? WEFT_TASK_SEND : WEFT_TASK_RECV,
                           .comm = comm,
                           .call = { .type = (weft_datatype)type, .root = peer, .count = count } };
}

#endif
