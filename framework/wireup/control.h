/*
 * A rank's control: small messages to any rank, and notices of failure, which every rank passes on
 * to all its contacts. They travel over connections that are made on demand and that the process's
 * communicators share (hub.h). One that ends is made again, over any interface, and loses no mail.
 * verdict.h says when a rank is dead and when it is cut off. Calls are thread-safe.
 */
#ifndef WEFT_WIREUP_CONTROL_H
#define WEFT_WIREUP_CONTROL_H

#include <stdatomic.h>

#include "base/log.h"
#include "wireup/mailbox.h"
#include "wireup/wire.h"

/* The status is stored last, with release: whoever acquires it may read the text, for good. */
struct weft_error_state {
    _Atomic weft_status status;
    char text[WEFT_MESSAGE_BYTES];
};

static inline weft_status weft_error_status(const struct weft_error_state *state)
{
    return atomic_load_explicit(&state->status, memory_order_acquire);
}

struct weft_health {
    struct weft_error_state failure; /* no call can succeed any more */
    struct weft_error_state
        loss;               /* a rank is gone; calls that need nothing more of it can finish */
    _Atomic bool cancelled; /* by the application, perhaps during creation */
    _Atomic bool revoked;   /* likewise, but it may still split or shrink */
    _Atomic bool someone_is_gone; /* some rank is known to have failed or left */
};

struct weft_control;

/**
 * The two functions may call the others here. They run on the thread that serves every communicator
 * of the process, and so must not block.
 */
struct weft_control_setup {
    int rank, nranks;
    double host_timeout;
    struct weft_health *health;
    const struct weft_health *origin; /* of the communicator that it is a subset of, or NULL */

    /** Returns an answer to free, and its length in *bytes; or NULL. */
    void *(*answer)(void *owner, const struct weft_frame *question, size_t *bytes);

    /** Called once a second after creation, and when a rank has failed. */
    void (*tick)(void *owner);
    void *owner;
};

/**
 * Takes @p mailbox. With no @p table, which is copied, nothing can be sent yet. Until creation
 * ends, messages give rank r as @p names[r], unless that is NULL.
 */
weft_status weft_control_open(const struct weft_control_setup *setup, struct weft_mailbox *mailbox,
                              const struct weft_member *table, const int *names,
                              struct weft_control **control);

weft_status weft_control_set_table(struct weft_control *control, const struct weft_member *table);

/** A rank whose death this one could not yet prove, though it is to watch it; or -1. */
int weft_control_missing_lifeline(struct weft_control *control);

/** Every rank's address and host. It does not change once it is set. */
const struct weft_member *weft_control_table(const struct weft_control *control);

/** Tell the rendezvous, if it is connected to this rank, that every rank has the table. */
void weft_control_dismiss_rendezvous(struct weft_control *control);

void weft_control_end_creation(struct weft_control *control);

/** The number that messages give for @p rank. */
int weft_control_name(struct weft_control *control, int rank);

/** Queue mail or a question. Messages to one peer stay in order. */
weft_status weft_control_send(struct weft_control *control, int peer, enum weft_frame_kind kind,
                              uint32_t tag, const void *data, size_t bytes);

/** The oldest mail from @p peer with @p tag, to free; NULL if none comes within @p seconds. */
struct weft_frame *weft_control_receive(struct weft_control *control, int peer, uint32_t tag,
                                        double seconds);

/** Take that mail, which must be of @p bytes, into @p data. WEFT_IN_PROGRESS if there is none. */
weft_status weft_control_take(struct weft_control *control, int peer, uint32_t tag, void *data,
                              size_t bytes);

/** Copy that mail and leave it there. False if there is none, or it is not of @p bytes. */
bool weft_control_peek(struct weft_control *control, int peer, uint32_t tag, void *data,
                       size_t bytes);

/** The rank that the oldest mail with @p tag is from, or -1. */
int weft_control_sender_of(struct weft_control *control, uint32_t tag);

/** A number that grows with every mail and notice. */
uint64_t weft_control_events(struct weft_control *control);

/** Sleep until that number is past @p seen, for at most @p seconds. */
void weft_control_wait(struct weft_control *control, uint64_t seen, double seconds);

/** Make it grow, and so end such a sleep. */
void weft_control_wake(struct weft_control *control);

/** Keep a connection to @p peer, so that this rank finds out for itself if it goes. */
void weft_control_watch(struct weft_control *control, int peer);

bool weft_control_is_connected(struct weft_control *control, int peer);

/** Whether the host of @p peer, not just the process, has yet to take what was sent to it. */
bool weft_control_is_out_of_reach(struct weft_control *control, int peer);

enum weft_presence weft_control_presence(struct weft_control *control, int peer);

/** Whether @p peer is gone from here but may be going on elsewhere. */
bool weft_control_is_in_doubt(struct weft_control *control, int peer);

/** It shall be so when it goes, unless it is then known to be dead. */
void weft_control_doubt(struct weft_control *control, int peer);

/** Tell all of the ranks that only this one has in doubt, and stop waiting for word of them. */
void weft_control_give_up_doubted(struct weft_control *control);

/** The first rank that was found to have failed, or -1. */
int weft_control_first_failed(struct weft_control *control);

/** What has become of @p peer. The sentence is the same on every rank, however that learnt it. */
void weft_control_describe(struct weft_control *control, int peer, char text[WEFT_MESSAGE_BYTES]);

/** Show this rank's exchange to those who ask. @p excluded is by rank, or NULL for no change. */
void weft_control_set_exchange(struct weft_control *control, const struct weft_exchange *exchange,
                               const bool excluded[]);
void weft_control_get_exchange(struct weft_control *control, struct weft_exchange *exchange);

/** Fail the exchange with @p tag on every rank, with this thread's last error. */
void weft_control_abandon(struct weft_control *control, uint32_t tag, weft_status status);

/** An error, which becomes this thread's, if some rank has abandoned that exchange. */
weft_status weft_control_check_exchange(struct weft_control *control, uint32_t tag);

/** Spread @p decision, unless one is known or it is WEFT_UNDECIDED. Returns the one that stands. */
enum weft_decision weft_control_decide(struct weft_control *control, enum weft_decision decision);

/** Fail every rank with this thread's last error, unless this one has failed already. */
void weft_control_fail(struct weft_control *control, weft_status status);

/** Fail this rank, and tell the others that it is WEFT_ABORTED, WEFT_REVOKED or WEFT_LEFT. */
void weft_control_withdraw(struct weft_control *control, enum weft_presence how);

/** The survivors have moved to another communicator, so departures are no news any more. */
void weft_control_retire(struct weft_control *control);

/** Say goodbye, allowing a moment for queued messages to leave. Accepts NULL. */
void weft_control_close(struct weft_control *control);

#endif
