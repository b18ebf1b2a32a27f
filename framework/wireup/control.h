/*
 * A rank's control thread: small messages to any rank over connections made on demand, and notices
 * of failure, which every rank passes on over all the connections it has. Calls are thread-safe.
 */
#ifndef WEFT_WIREUP_CONTROL_H
#define WEFT_WIREUP_CONTROL_H

#include <stdatomic.h>

#include "base/log.h"
#include "wireup/channel.h"
#include "wireup/protocol.h"

#define WEFT_ANSWER_BYTES 512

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
};

/** Runs on the control thread. Returns the length of the answer. */
typedef size_t weft_answerer(void *owner, const void *question, size_t bytes,
                             char answer[WEFT_ANSWER_BYTES]);

struct weft_control;

struct weft_control_setup {
    int rank, nranks;
    struct weft_address *address; /* to listen at; gets its port */
    struct weft_health *health;
    weft_answerer *answer;
    void *owner;
};

weft_status weft_control_open(const struct weft_control_setup *setup,
                              struct weft_control **control);

/** Takes @p table, which has every rank's address. Nothing can be sent before this. */
void weft_control_set_table(struct weft_control *control, struct weft_address *table);

/** Queue mail or a question. Messages to one peer stay in order. */
weft_status weft_control_send(struct weft_control *control, int peer, enum weft_frame_kind kind,
                              uint32_t tag, const void *data, size_t bytes);

/** The oldest mail from @p peer with @p tag, to free; NULL if none comes within @p seconds. */
struct weft_frame *weft_control_receive(struct weft_control *control, int peer, uint32_t tag,
                                        double seconds);

/** Whether @p peer has said goodbye or no longer listens; if so, @p how says which. */
bool weft_control_has_left(struct weft_control *control, int peer, char how[WEFT_MESSAGE_BYTES]);

/** Fail every rank with this thread's last error, unless this one has failed already. */
void weft_control_fail(struct weft_control *control, weft_status status);

/** Fail this rank only; the others learn that it is lost. @p how is "aborted" or "revoked". */
void weft_control_abort(struct weft_control *control, const char *how);

/** Say goodbye, allowing a moment for queued messages to leave. Accepts NULL. */
void weft_control_close(struct weft_control *control);

#endif
