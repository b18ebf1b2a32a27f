/*
 * What a process's communicators share: one listener, one thread and a session with each process
 * that they talk to. Each communicator has a mailbox at the hub, which frames are addressed to.
 * Every call here needs the lock.
 */
#ifndef WEFT_WIREUP_HUB_H
#define WEFT_WIREUP_HUB_H

#include <pthread.h>

#include "wireup/session.h"

/** A frame that has come before its communicator was ready for it. */
struct weft_early_frame {
    struct weft_frame *frame;
    struct weft_session *session;
};

struct weft_mailbox {
    struct weft_hub *hub;
    uint64_t key; /* its slot in the low bits. The rest is random, so only its peers can write */
    struct weft_control *control; /* NULL until it is opened */
    WEFT_ARRAY(struct weft_early_frame) early;
};

/** With a key and no mailbox, it remembers a communicator whose survivors have moved on. */
struct weft_slot {
    uint64_t key;
    struct weft_mailbox *mailbox;
};

struct weft_hub {
    struct weft_hub *next; /* these two belong to the list of hubs */
    _Atomic size_t users;

    struct weft_address address;
    uint64_t process; /* random: the number that other hubs know it by */
    struct weft_listener *listener;
    int beacon;
    int doorbell; /* wakes the thread */
    pthread_t thread;
    WEFT_ARRAY(struct pollfd) fds;

    /* The lock covers everything below it, and the state of every communicator. */
    pthread_mutex_t lock;
    pthread_cond_t turned; /* the thread has been round its loop */
    WEFT_ARRAY(struct weft_slot) slots;
    WEFT_ARRAY(struct weft_session *) sessions;
    bool has_news;      /* a rank has failed, or a mailbox with early frames has been opened */
    bool has_more_work; /* the thread has rung for itself */
    bool is_stopping;
    double cannot_accept_since; /* or 0 */
};

/** Have the thread go round its loop. */
void weft_hub_ring(struct weft_hub *hub);

/** The session with @p process, made if need be; always a new one for 0. NULL if memory is short.
 */
struct weft_session *weft_hub_session(struct weft_hub *hub, uint64_t process);

/** Send on the session's carrier, if it has one. */
weft_status weft_hub_transmit(struct weft_hub *hub, struct weft_session *session,
                              struct weft_frame_header header, const void *data);

/** Hang up, if nothing uses @p session any more. */
void weft_hub_release(struct weft_hub *hub, struct weft_session *session);

weft_status weft_hub_add_mailbox(struct weft_hub *hub, struct weft_mailbox *mailbox);
void weft_hub_remove_mailbox(struct weft_mailbox *mailbox, bool has_moved_on);

/** NULL if there is none. */
struct weft_mailbox *weft_hub_find_mailbox(const struct weft_hub *hub, uint64_t key);

/** Tell the sender of @p header that its mailbox is gone. */
void weft_hub_return_to_sender(struct weft_hub *hub, struct weft_session *session,
                               const struct weft_frame_header *header);

#endif
