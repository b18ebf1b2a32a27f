/* The control thread's state, and its connections. Every call here needs the lock. */
#ifndef WEFT_WIREUP_CONNECTIONS_H
#define WEFT_WIREUP_CONNECTIONS_H

#include <pthread.h>

#include "wireup/control.h"

#define WEFT_NO_RANK (-1) /* a visitor, such as the rendezvous, or a peer that has yet to speak */
#define WEFT_KEPT_ABANDONMENTS 8

struct weft_connection {
    struct weft_channel channel; /* closed between two dials */
    int peer;
    bool is_established;
    bool carries_mail;  /* one to each peer does, which keeps the mail in order */
    bool must_deliver;  /* closing waits for it even while it dials */
    double dial_at;     /* when the current dial began, or the next will */
    double answered_at; /* when the peer's host was last heard, while it dials */
    double stepped_at;
    size_t polled_at;
    bool is_quiet; /* the last poll found nothing */
};

struct weft_peer {
    uint8_t presence;
    bool was_connected, fell_silent, is_excluded;
    uint32_t sent, received;           /* sequences of mail */
    uint32_t owed_bytes;               /* received since the last acknowledgement */
    struct weft_frame *unacknowledged; /* the oldest first */
    double absent_since;
    char *dial_error;
};

struct weft_control {
    struct weft_control_setup setup;
    pthread_t thread;
    int doorbell; /* wakes the thread */
    struct weft_listener *listener;
    bool cannot_accept;
    WEFT_ARRAY(struct pollfd) fds;
    struct weft_member *_Atomic table;

    /* The lock covers everything below it. Only the thread reads and closes sockets. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t events;
    int *names;
    bool is_created, is_retired;
    double closing_since; /* 0 while open */
    WEFT_ARRAY(struct weft_connection *) connections;
    struct weft_peer *peers;
    struct weft_frame *mail, **mail_end;

    int first_failed, failed_count, cut_off_count;
    uint32_t told_status; /* and text: the failure as it was spread */
    char told_text[WEFT_MESSAGE_BYTES];
    struct weft_exchange exchange;
    struct weft_abandonment *abandoned[WEFT_KEPT_ABANDONMENTS];
    size_t abandoned_count;
    enum weft_decision decision;
};

/** Wake the threads that wait for mail or a notice. */
static inline void weft_control_signal(struct weft_control *control)
{
    control->events++;
    pthread_cond_broadcast(&control->changed);
}

void weft_control_ring(const struct weft_control *control);

/** NULL if memory is short. With no @p fd, which it takes, the thread will dial. */
struct weft_connection *weft_connection_add(struct weft_control *control, int peer, int fd);

/** Any one to @p peer but @p other, even one that is dialing; NULL if there is none. */
struct weft_connection *weft_connection_find(const struct weft_control *control, int peer,
                                             const struct weft_connection *other);

/** The one that carries mail to @p peer, made if need be. NULL if memory is short. */
struct weft_connection *weft_connection_to(struct weft_control *control, int peer);

/** A notice that cannot be queued is made up for when the connection ends. */
void weft_connection_notify(const struct weft_control *control, struct weft_connection *connection,
                            enum weft_frame_kind kind, uint32_t tag, const void *data,
                            size_t bytes);

void weft_connections_notify(struct weft_control *control, enum weft_frame_kind kind, uint32_t tag,
                             const void *data, size_t bytes);

/** Send mail or a question, and keep it until the peer has acknowledged it. */
weft_status weft_connection_post(struct weft_control *control, int peer, enum weft_frame_kind kind,
                                 uint32_t tag, const void *data, size_t bytes);

/** Make @p connection the one for mail, and send again what may have been lost. */
weft_status weft_connection_take_mail(struct weft_control *control,
                                      struct weft_connection *connection);

/** False for a frame that has come before. */
bool weft_connection_accept_mail(struct weft_control *control, struct weft_connection *connection,
                                 const struct weft_frame *frame);

void weft_peer_acknowledge(struct weft_peer *peer, uint32_t sequence);

void weft_frames_free(struct weft_frame *frame);

#endif
