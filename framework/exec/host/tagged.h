/* Runs the sends and receives that have a tag. tagged_wire.h has the protocol. */
#ifndef WEFT_EXEC_HOST_TAGGED_H
#define WEFT_EXEC_HOST_TAGGED_H

#include "exec/host/open_call.h"

/** All zero is ready for use. */
struct weft_tagged {
    size_t open_calls;
    struct weft_list held; /* calls whose streams have yet to reach them */
    struct weft_flows messages, replies;

    struct weft_outbox **outboxes;    /* by peer; made on first use */
    struct weft_hash_table announced; /* sends, by number and peer */

    struct weft_inbox **inboxes;       /* likewise */
    struct weft_hash_table posted;     /* unmatched receives, by tag and peer */
    struct weft_hash_table unexpected; /* unmatched messages, by tag and peer, and by tag alone */
    struct weft_hash_table awaited;    /* announced messages, by number and peer */
    struct weft_list kept;             /* all the messages that have a record here */
    uint64_t receives;                 /* that have ever been posted */
    size_t from_any;                   /* of the unmatched receives */
    size_t patient;                    /* likewise, those that may wait for ever */
};

weft_status weft_tagged_post(struct weft_tagged *self, struct weft_open_call *call);

/** Never blocks, except briefly to explain the error that it returns. */
weft_status weft_tagged_progress(struct weft_tagged *self, double now, bool *moved);

/** Such a receive holds nobody up, so it can end without its communicator. */
static inline bool weft_call_is_patient_receive(const struct weft_open_call *call)
{
    return weft_call_is_tagged(&call->task->call) && call->tagged.is_unmatched &&
           call->completion->has_timeout && !call->completion->timeout;
}

/** End an unmatched receive with this thread's error. */
void weft_tagged_withdraw(struct weft_tagged *self, struct weft_open_call *call,
                          weft_status status);

/** Give up the transfers, and forget the calls. The links must be closed next. */
void weft_tagged_cancel(struct weft_tagged *self);

/** After the links have closed. */
void weft_tagged_free(struct weft_tagged *self);

/* For the two sides. */

static inline void weft_tagged_end(struct weft_tagged *self, struct weft_open_call *call)
{
    self->open_calls--;
    weft_call_end(call, false);
}

weft_status weft_tagged_send(struct weft_tagged *self, struct weft_open_call *call);
weft_status weft_tagged_receive(struct weft_tagged *self, struct weft_open_call *call);
void weft_tagged_free_kept(struct weft_tagged *self);

#endif
