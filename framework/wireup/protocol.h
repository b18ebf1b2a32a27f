/* What ranks and their rendezvous say to each other. */
#ifndef WEFT_WIREUP_PROTOCOL_H
#define WEFT_WIREUP_PROTOCOL_H

#include <weft/component.h>

#define WEFT_MAX_RANKS (1 << 20)

/* Kinds that a receiver does not know are passed over. */
enum weft_frame_kind {
    WEFT_FRAME_JOIN = 1, /* to the rendezvous, again until the job starts: struct weft_join */
    WEFT_FRAME_WAITING,  /* from it: the missing ranks, as text */
    WEFT_FRAME_FAILED,   /* the job cannot go on; the tag is a status, the data the cause */
    WEFT_FRAME_DEPARTED, /* the rank in the tag; the data is one byte, an enum weft_presence */
    WEFT_FRAME_GOODBYE,  /* the sender is leaving in good order */
    WEFT_FRAME_MAIL,     /* kept until it is asked for by sender and tag */
    WEFT_FRAME_QUESTION, /* answered by the control thread, with mail of the same tag */
    WEFT_FRAME_DISMISS,  /* to the rendezvous: it is needed no more */
    WEFT_FRAME_ACK,      /* the tag is the sequence of the last mail received; also says hello */
    WEFT_FRAME_ABANDON,  /* an exchange has failed: struct weft_abandonment */
    WEFT_FRAME_DECIDED,  /* the tag is an enum weft_decision */
    WEFT_FRAME_THINNED,  /* some rank has left in good order */

    /* From one process to another. */
    WEFT_FRAME_HELLO,      /* reply_to is the process; the tag says whether this is a lifeline */
    WEFT_FRAME_HANG_UP,    /* the sender's last frame on this connection */
    WEFT_FRAME_NO_MAILBOX, /* reply_to has closed; the tag says whether its survivors moved on */
};

/** What is known of a rank. Flight records hold these numbers. */
enum weft_presence {
    WEFT_PRESENT,
    WEFT_REVOKED,
    WEFT_ABSENT, /* it is not there, and nobody has said why yet */
    WEFT_LEFT,   /* in good order, or because of another's failure */
    WEFT_ABORTED,
    WEFT_DEAD,
    WEFT_CUT_OFF,  /* its host is silent */
    WEFT_REFUSING, /* its host refuses connections, or a firewall does */
    WEFT_PRESENCES
};

static inline bool weft_is_gone(enum weft_presence presence)
{
    return presence >= WEFT_ABSENT;
}

static inline bool weft_has_failed(enum weft_presence presence)
{
    return presence >= WEFT_ABORTED;
}

/** It may be alive, on the other side of a split. */
static inline bool weft_is_given_up(enum weft_presence presence)
{
    return presence >= WEFT_CUT_OFF;
}

enum weft_decision {
    WEFT_UNDECIDED,
    WEFT_COMMIT,
    WEFT_ROLL_BACK,
};

/** A peer's failure keeps its status only where that is as true here as there. */
static inline weft_status weft_status_from_peer(uint32_t status)
{
    return status == WEFT_INVALID_USAGE || status == WEFT_TIMEOUT ? (weft_status)status
                                                                  : WEFT_REMOTE_ERROR;
}

enum weft_tag {
    WEFT_TAG_UP,         /* towards rank 0 in the tree */
    WEFT_TAG_DOWN,       /* away from it */
    WEFT_TAG_RECORD,     /* a rank's last calls, for one that waits */
    WEFT_TAG_AUDIT,      /* the same, asked for now and then */
    WEFT_TAG_FAREWELL,   /* the same, as a rank leaves */
    WEFT_TAG_EXCHANGE,   /* struct weft_exchange */
    WEFT_TAG_STATUS,     /* a rank's status page, as JSON */
    WEFT_TAG_REPORT,     /* to the leader of an agreement on who is left */
    WEFT_TAG_RULING,     /* from it */
    WEFT_TAG_VOTE,       /* to the leader of an agreement on whether a creation succeeded */
    WEFT_TAG_VOTE_AGAIN, /* from it */
    WEFT_TAG_PUTS,       /* asks for a link that puts can take */
    WEFT_TAG_WINDOW_KEY, /* by which the net can put into a window; empty if it cannot */
    WEFT_TAG_CONNECT,    /* asks for the other end of a link that a GPU is about to use */
    WEFT_TAG_LINK = 16   /* plus the link's number: a net component's handle */
};

/* The contents of a weft_unique_id. */
struct weft_id {
    uint32_t magic;
    uint16_t release; /* WEFT_VERSION_CODE */
    uint16_t opened_by_rank_0;
    struct weft_address rendezvous; /* its secret is the whole job's */
    uint64_t first_release_mark;    /* of an id that ranks derive; see release.h */
};

#define WEFT_ID_MAGIC 0x74666557U

#define WEFT_HOST_BYTES 68

/** A rank, as the table of a communicator has it. */
struct weft_member {
    struct weft_address address;
    uint64_t process, mailbox; /* the hub that listens there, and the rank's place at it */
    uint64_t label; /* random, and no secret: tells the rank from others in logs and traces */
    int32_t pid;
    char host[WEFT_HOST_BYTES];
};

struct weft_join {
    uint32_t release;
    char host[WEFT_HOST_BYTES];
    int32_t nranks;
    float host_timeout;
    struct weft_member member;
};

/** Seconds between a waiting rank's requests to the rendezvous. A large job must ask less often. */
static inline double weft_join_interval(int nranks)
{
    return 0.25 + nranks / 2000.0;
}

/** A call that waits for other ranks outside the data path: a rank's current or latest one. */
struct weft_exchange {
    uint32_t tag;    /* of its mail: the same where the calls are */
    uint32_t number; /* how many exchanges among all ranks it has begun */
    uint8_t is_running, is_shrink;
    uint8_t has_queued_calls; /* that it made before, and that have yet to be numbered */
    uint8_t excludes_asker;   /* its latest shrink does */
    char call[44];
};

#define WEFT_EVERY_EXCHANGE 0

struct weft_abandonment {
    uint32_t tag; /* of the exchange, or WEFT_EVERY_EXCHANGE */
    uint32_t status;
    char text[1024];
};

#endif
