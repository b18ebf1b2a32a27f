#ifndef WEFT_COMM_TASK_H
#define WEFT_COMM_TASK_H

#include "comm/comm.h"
#include "comm/record.h"

enum weft_task_kind {
    WEFT_TASK_COLLECTIVE,
    WEFT_TASK_SEND,
    WEFT_TASK_RECV,
};

/** What goes ahead of a tagged message. */
struct weft_envelope {
    uint64_t tag, count, type;
};

/** One data call of the application, with its arguments checked. */
struct weft_task {
    enum weft_task_kind kind;
    struct weft_comm *comm;
    struct weft_call call; /* a send's or receive's peer is its root */
    const struct weft_choice *choice;
    struct weft_record record; /* of a collective, once it is signed */
    weft_stream stream;
    size_t *kept_layout; /* an uneven call's arrays, for a task that outlives its call */

    bool is_tagged;
    struct weft_envelope envelope;
    int *source; /* of a tagged receive, or NULL */

    /* While the host runs it. */
    bool has_ended; /* only one with no completion, which is the executor's own, is told so */
    struct weft_completion *completion;
    struct weft_task *next;
    struct weft_registration *registrations;
};

static inline struct weft_blocks weft_task_blocks(const struct weft_task *task)
{
    const struct weft_layout *layout = &task->comm->layout;

    if (task->kind != WEFT_TASK_COLLECTIVE)
        return (struct weft_blocks){ task->kind == WEFT_TASK_SEND, task->kind == WEFT_TASK_RECV };
    return weft_collective_blocks(task->call.collective, layout->nranks,
                                  layout->rank == task->call.root);
}

/** A list through the tasks' `next`. All zero is empty. */
struct weft_task_queue {
    struct weft_task *first, *last;
};

static inline void weft_task_push(struct weft_task_queue *queue, struct weft_task *task)
{
    task->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = task;
    queue->last = task;
}

/** NULL if it is empty. */
static inline struct weft_task *weft_task_pop(struct weft_task_queue *queue)
{
    struct weft_task *task = queue->first;

    if (task)
        queue->first = task->next;
    return task;
}

/** Enough of a send or a receive to name it in a message. */
static inline struct weft_task weft_p2p_task(struct weft_comm *comm, bool sends, int peer,
                                             size_t count, unsigned type)
{
    return (struct weft_task){ .kind = sends ? WEFT_TASK_SEND : WEFT_TASK_RECV,
                               .comm = comm,
                               .call = { .collective = WEFT_SEND_RECV,
                                         .type = (weft_datatype)type,
                                         .root = peer,
                                         .count = count,
                                         .is_send = sends } };
}

#endif
