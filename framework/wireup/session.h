/*
 * The connections between two processes, which all their communicators share. A session keeps no
 * message: when it changes connections, each communicator sends again what may have been lost.
 *
 * It also gathers the evidence on whether the other process has ended. A firewall can drop, reset
 * and refuse, but it does not close a connection in good order, and Weft does so only after a frame
 * that says that it hangs up. So a close without that frame comes from the kernel of a process that
 * has ended. A kernel sends a reset instead if data lay unread, which is why some sessions have a
 * lifeline: a second connection, on which nothing is sent.
 *
 * Every call needs the hub's lock. Only the hub's thread reads, closes and frees connections.
 */
#ifndef WEFT_WIREUP_SESSION_H
#define WEFT_WIREUP_SESSION_H

#include "base/error.h"
#include "wireup/protocol.h"
#include "wireup/wire.h"

/* Shares of wait.host_timeout: for one connection to fall silent, and for the whole host. */
#define WEFT_CONNECTION_SILENCE (1.0 / 6)
#define WEFT_HOST_SILENCE 0.9

struct weft_connection {
    struct weft_connection *next;
    struct weft_wire wire;
    bool is_dialed, is_lifeline;
    bool is_greeted; /* the other end has said which process it is */
    bool has_hung_up, peer_has_hung_up;
    double made_at;
    size_t polled_at; /* among the polled descriptors, from 1; 0 if it is not there */
    bool is_quiet;    /* the last poll found nothing */
};

struct weft_session {
    uint64_t own_process;
    uint64_t process; /* 0 for a visitor, such as the rendezvous, and until a dialer has spoken */
    double silence_limit;
    struct weft_connection *connections; /* the newest first */
    struct weft_connection *carrier;     /* the one to send on, or NULL */
    uint64_t epoch;                      /* counts the changes of carrier */

    /* Its users. */
    struct weft_contact *contacts;
    size_t held_frames;    /* that wait in a mailbox */
    uint64_t synced_epoch; /* in which every contact has been brought up to date */
    bool wants_lifeline;

    struct weft_dialer *dialer;
    double dial_at; /* when the current dial began, or the next will */
    double pause, stepped_at;
    double answered_at; /* when the host was last heard, while no connection carries mail */

    /* The evidence. */
    bool was_closed;      /* in good order, with no word of hanging up */
    bool lost_a_lifeline; /* otherwise than by such a close */
    bool has_failed_dial; /* the rest is about that dial */
    bool was_refused, has_ended;
    char dial_error[WEFT_MESSAGE_BYTES / 2];
};

/** Takes @p fd, which a listener has accepted. NULL if memory is short. */
struct weft_connection *weft_session_accept(struct weft_session *session, int fd);

/** Move the only connection of @p newcomer, whose dialer has named itself, to its own session. */
void weft_session_take_over(struct weft_session *session, struct weft_session *newcomer,
                            bool is_lifeline);

/** Connections give up after a silence that suits the least patient of the session's users. */
void weft_session_limit_silence(struct weft_session *session, double host_timeout);

/** Whether mail can still come. A connection that is being hung up counts. */
bool weft_session_is_open(const struct weft_session *session);

bool weft_session_has_lifeline(const struct weft_session *session);

/** Whether a dial is called for, if anybody needs the other process. */
bool weft_session_lacks_connection(const struct weft_session *session);

/** Move the dial along. An error is this process's own, such as a lack of descriptors. */
weft_status weft_session_dial(struct weft_session *session, const struct weft_address *address);

/** Nobody needs the other process for now. */
void weft_session_stop_dialing(struct weft_session *session);

/** Send nothing more on @p connection, but read on until the other end has hung up too. */
void weft_session_hang_up(struct weft_session *session, struct weft_connection *connection);
void weft_session_hang_up_all(struct weft_session *session);

/** Close and free @p connection. @p has_broken says that reading it has met its end. */
void weft_session_drop(struct weft_session *session, struct weft_connection *connection,
                       bool has_broken);

void weft_session_free(struct weft_session *session);

#endif
