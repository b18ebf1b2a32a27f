#ifndef WEFT_COMM_TASK_H
#define WEFT_COMM_TASK_H

#include "comm/comm.h"
#include "comm/op_class.h"

/** An operation on its way from the application to an executor. */
struct weft_task {
    struct weft_comm *comm;
    struct weft_call call;
    const struct weft_choice *choice; /* NULL if there is nothing to move */
    struct weft_record record;        /* of a collective, once it is signed */
    weft_stream stream;
    size_t queue; /* in its batch: that of its communicator */
    void *kept;   /* what the call points to on its caller's stack, for a task that outlives that */
};

/** Enough of an operation with a peer to name it in a message. */
static inline struct weft_task weft_task_with_peer(struct weft_comm *comm,
                                                   enum weft_op_class op_class, int peer,
                                                   size_t count, unsigned type)
{
    return (struct weft_task){
        .comm = comm,
        .call = { .op_class = op_class, .type = (weft_datatype)type, .count = count, .peer = peer },
    };
}

static inline enum weft_op_class weft_p2p_class(bool sends)
{
    return sends ? WEFT_CLASS_SEND : WEFT_CLASS_RECV;
}

#endif
