/* Bringing a job's ranks together, and the blocking exchanges between them. */
#ifndef WEFT_WIREUP_WIREUP_H
#define WEFT_WIREUP_WIREUP_H

#include "wireup/control.h"

struct weft_wireup {
    struct weft_id id;
    struct weft_control_setup setup;
    double timeout, warning;         /* the wait.* settings; 0 is none */
    _Atomic double call_timeout;     /* which the application may change */
    char *waiting;                   /* where to say what it waits for, or NULL */
    struct weft_wireup *parent;      /* of a communicator that is growing, or NULL */
    const struct weft_health *child; /* of the one that the exchange is making, or NULL */

    struct weft_member own;
    struct weft_mailbox *mailbox;     /* until the control has it */
    const struct weft_health *origin; /* of the communicator that it is a subset of, or NULL */
    struct weft_control *control;     /* the caller's to close */
    bool joined, has_lifelines;
    bool fails_at_once; /* a loss during creation gets no grace */

    /* The current exchange. */
    const char *call; /* the application's; NULL during creation */
    bool has_queued_calls;
    struct weft_exchange exchange;
    const int *members; /* in rising order; NULL for all ranks */
    int member_count, member_index;
    bool despite_failure; /* it is among the survivors of a failure */
    double started, lost_at, warned_at;
};

/** Whether a call that has waited @p seconds is past wait.timeout. */
static inline bool weft_wireup_is_overdue(const struct weft_wireup *wireup, double seconds)
{
    double timeout = wireup->call_timeout;
    return timeout && seconds > timeout;
}

static inline bool weft_wireup_is_cancelled(const struct weft_wireup *wireup)
{
    return wireup->setup.health->cancelled || (wireup->child && wireup->child->cancelled);
}

/** Open the mailbox that other ranks will write to, and describe it in `own`. */
weft_status weft_wireup_listen(struct weft_wireup *wireup, const struct weft_interface *interfaces,
                               int count);

/** Close that mailbox, if no control has been opened since. */
void weft_wireup_clear(struct weft_wireup *wireup);

/** Open the control, and meet the other ranks at the rendezvous. */
weft_status weft_wireup_join(struct weft_wireup *wireup);

/** In place of that, with a table from elsewhere. @p names is as for weft_control_open(). */
weft_status weft_wireup_adopt(struct weft_wireup *wireup, const struct weft_member *table,
                              const int *names);

/** Tell the other ranks, joined or not, that this one failed with its thread's last error. */
void weft_wireup_fail(struct weft_wireup *wireup, weft_status status);

void weft_wireup_dismiss(const struct weft_wireup *wireup);

/** Begin an exchange among all ranks, after creation. It is named by `call`. */
void weft_wireup_resume(struct weft_wireup *wireup, bool despite_failure);

/** Begin one among @p members, whom @p excluded leaves over. They must stay until its end. */
void weft_wireup_resume_among(struct weft_wireup *wireup, const int *members, int count,
                              const bool excluded[]);

/** End it, if one has begun. An error, which is this thread's, ends it on the other ranks too. */
void weft_wireup_end(struct weft_wireup *wireup, weft_status status);

/**
 * The communicator that the last exchange led to has failed with @p status, missing @p suspect, or
 * -1. That may only have given up for a cause that is known here, which then becomes the error.
 */
weft_status weft_wireup_find_cause(struct weft_wireup *wireup, int suspect, weft_status status);

/** An error if the job has failed or the deadline has passed. */
weft_status weft_wireup_check(struct weft_wireup *wireup);

/** As that, but only for an abort or the deadline, and with a warning about @p peer when due. */
weft_status weft_wireup_check_deadline(struct weft_wireup *wireup, int peer);

/** Wait until the death of each rank that this one is to watch would be known. */
weft_status weft_wireup_await_lifelines(struct weft_wireup *wireup);

/** Wait for mail, to free. It must have exactly @p bytes, unless that is SIZE_MAX. */
weft_status weft_wireup_receive(struct weft_wireup *wireup, int peer, uint32_t tag, size_t bytes,
                                struct weft_frame **frame);

/** The latest answer of @p peer to a WEFT_TAG_EXCHANGE question, if one has come. */
bool weft_wireup_take_exchange(struct weft_control *control, int peer,
                               struct weft_exchange *theirs);

/** Takes a number of rounds logarithmic in the number of ranks. */
weft_status weft_wireup_all_gather(struct weft_wireup *wireup, const void *mine, void *all,
                                   size_t bytes);

/** Every rank gets a copy, to free, of rank 0's @p text. */
weft_status weft_wireup_broadcast(struct weft_wireup *wireup, const char *text, char **copy);

#endif
