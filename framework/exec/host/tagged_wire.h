/*
 * The protocol of tagged messages.
 *
 * A header goes ahead of each message. The receiver reads headers while some receive could be for
 * that sender, and matches each as it comes. A message that no receive is waiting for is kept, so
 * that those behind it can be reached. Credits bound what is kept:
 *
 * - The sender has a share of the receiver's memory. While the data that it has sent unasked, less
 *   what the receiver has reported freed, stays within that share, data follows its header at once.
 * - Otherwise the header only announces the message. The data follows once the receiver has matched
 *   it and cleared it to be sent, or once the share has room again.
 * - A sender that has WEFT_MOST_UNMATCHED messages unmatched at a receiver waits.
 *
 * Replies travel on links of their own. A TCP socket that is closed with data unread is reset,
 * which would lose the last messages of a sender that leaves without reading its replies.
 */
#ifndef WEFT_EXEC_HOST_TAGGED_WIRE_H
#define WEFT_EXEC_HOST_TAGGED_WIRE_H

#include <sys/param.h>

#include "comm/comm.h"

#define WEFT_MOST_UNMATCHED 262144
#define WEFT_INLINE_BYTES 992 /* data up to this size travels in its header */
#define WEFT_CLEARED_PER_REPLY 125

enum weft_tagged_kind {
    WEFT_TAGGED_EAGER,     /* a new message, with its data */
    WEFT_TAGGED_ANNOUNCED, /* a new message, without */
    WEFT_TAGGED_CLEARED,   /* the data of one that was announced, and has been asked for */
    WEFT_TAGGED_PUSHED,    /* likewise unasked, so that it counts against the share */
};

/** The tags of the links' own messages. */
enum {
    WEFT_WIRE_HEADER = 1,
    WEFT_WIRE_DATA,
    WEFT_WIRE_REPLY,
};

/** Only as much of `data` is sent as is used. */
struct weft_tagged_header {
    struct weft_envelope {
        uint64_t tag, count;
        uint64_t number; /* among this sender's messages to this receiver */
        uint32_t type, kind;
    } envelope;
    char data[WEFT_INLINE_BYTES];
};

/** The counts are totals since the start. Only as much of `cleared` is sent as is used. */
struct weft_tagged_reply {
    uint64_t matched, freed_bytes;
    uint64_t cleared[WEFT_CLEARED_PER_REPLY]; /* numbers of messages */
};

/** A receiver keeps 64 MiB in all, or more where that would leave each sender under 64 KiB. */
static inline uint64_t weft_tagged_share(const struct weft_comm *comm)
{
    return MAX((64U << 20) / (unsigned)(comm->layout.nranks - 1), 64U << 10);
}

#endif
