/*
 * The state of a communicator's control, and its contacts: the ranks that it talks to. Every call
 * here needs the hub's lock.
 */
#ifndef WEFT_WIREUP_CONTACTS_H
#define WEFT_WIREUP_CONTACTS_H

#include "wireup/control.h"
#include "wireup/hub.h"

#define WEFT_NO_RANK (-1) /* a visitor, such as the rendezvous */
#define WEFT_KEPT_ABANDONMENTS 8

struct weft_contact {
    struct weft_control *control;
    struct weft_session *session;
    struct weft_contact *next, **link; /* among the session's */
    int rank;
    uint64_t mailbox;
    uint64_t epoch;         /* the session's, when it was last brought up to date */
    double first_missed_at; /* when it first lacked a connection, or 0 */
    bool must_deliver;      /* closing waits for it even while it dials */
    bool wants_lifeline;

    uint32_t sent, received;           /* sequences of mail */
    uint32_t owed_bytes;               /* received since the last acknowledgement */
    struct weft_frame *unacknowledged; /* the oldest first */
    struct weft_frame **unacknowledged_end;
};

struct weft_peer {
    uint8_t presence;
    bool was_connected, is_excluded;
    bool is_in_doubt; /* if it is gone and not known to be dead, it may be going on elsewhere */
    struct weft_contact *contact;
    double absent_since;
    char *dial_error;
};

struct weft_control {
    struct weft_control_setup setup;
    struct weft_hub *hub;
    struct weft_mailbox *mailbox;
    struct weft_member *_Atomic table;
    _Atomic uint64_t events;

    pthread_cond_t changed;
    int *names;
    bool is_created, is_retired, is_closing, has_dismissed_rendezvous;
    bool has_given_up_ranks; /* its survivors have moved on without some that may be alive */
    WEFT_ARRAY(struct weft_contact *) contacts;
    struct weft_peer *peers;
    struct weft_frame *mail, **mail_end;

    /* The owner's functions, which run without the lock. */
    int running_handlers;
    int ticked_failures; /* failed_count at the last tick */

    int first_failed, failed_count;
    bool someone_has_left;
    uint32_t told_status; /* and text: the failure as it was spread */
    char told_text[WEFT_MESSAGE_BYTES];
    struct weft_exchange exchange;
    struct weft_abandonment *abandoned[WEFT_KEPT_ABANDONMENTS];
    size_t abandoned_count;
    enum weft_decision decision;
};

static inline void weft_control_lock(const struct weft_control *control)
{
    pthread_mutex_lock(&control->hub->lock);
}

static inline void weft_control_unlock(const struct weft_control *control)
{
    pthread_mutex_unlock(&control->hub->lock);
}

/** Wake the threads that wait for mail or a notice. */
static inline void weft_control_signal(struct weft_control *control)
{
    control->events++;
    pthread_cond_broadcast(&control->changed);
}

/** Whether what is sent to it now leaves now. Otherwise weft_contact_sync() will make up for it. */
static inline bool weft_contact_is_synced(const struct weft_contact *contact)
{
    return contact->session->carrier && contact->epoch == contact->session->epoch;
}

/** NULL if memory is short. */
struct weft_contact *weft_contact_add(struct weft_control *control, struct weft_session *session,
                                      int rank, uint64_t mailbox);

/** That of @p rank, made if need be. NULL if memory is short, or there is no table yet. */
struct weft_contact *weft_contact_to(struct weft_control *control, int rank);

void weft_contact_remove(struct weft_contact *contact);

void weft_contact_notify(struct weft_contact *contact, enum weft_frame_kind kind, uint32_t tag,
                         const void *data, size_t bytes);

void weft_contacts_notify(struct weft_control *control, enum weft_frame_kind kind, uint32_t tag,
                          const void *data, size_t bytes);

/** Send mail or a question, and keep it until the peer has acknowledged it. */
weft_status weft_contact_post(struct weft_contact *contact, enum weft_frame_kind kind, uint32_t tag,
                              const void *data, size_t bytes);

/** Send again the mail that may have been lost. */
weft_status weft_contact_resend(struct weft_contact *contact);

/** False for a frame that has come before. */
bool weft_contact_accept_mail(struct weft_contact *contact, const struct weft_frame *frame);

void weft_contact_acknowledge(struct weft_contact *contact, uint32_t sequence);

void weft_frames_free(struct weft_frame *frame);

#endif
