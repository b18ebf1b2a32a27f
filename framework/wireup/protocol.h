/* What ranks and their rendezvous say to each other. */
#ifndef WEFT_WIREUP_PROTOCOL_H
#define WEFT_WIREUP_PROTOCOL_H

#include <weft/component.h>

#define WEFT_WIRE_VERSION 1
#define WEFT_MAX_RANKS (1 << 20)

/* Kinds that a receiver does not know are passed over. */
enum weft_frame_kind {
    WEFT_FRAME_JOIN = 1, /* to the rendezvous, again until the job starts: struct weft_join */
    WEFT_FRAME_WAITING,  /* from it: the missing ranks, as text */
    WEFT_FRAME_FAILED,   /* the job cannot go on; the tag is a status, the data the cause */
    WEFT_FRAME_LOST,     /* a rank has died or aborted; the data says which */
    WEFT_FRAME_GOODBYE,  /* the sender is leaving in good order */
    WEFT_FRAME_MAIL,     /* kept until it is asked for by sender and tag */
    WEFT_FRAME_QUESTION, /* answered by the control thread, with mail of the same tag */
    WEFT_FRAME_DISMISS,  /* to the rendezvous: nobody will come */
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
    WEFT_TAG_RECORD,     /* what a rank's call was */
    WEFT_TAG_INVITATION, /* to a new communicator */
    WEFT_TAG_LINK = 16   /* plus the link's number: a net component's handle */
};

/* The contents of a weft_unique_id. */
struct weft_id {
    uint32_t magic;
    uint16_t version;
    uint16_t opened_by_rank_0;
    struct weft_address rendezvous; /* its secret is the whole job's */
};

#define WEFT_ID_MAGIC 0x74666557U

struct weft_join {
    int32_t nranks;
    uint32_t unused;
    struct weft_address address;
};

#endif
