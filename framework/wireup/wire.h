/*
 * Framed messages over one TCP connection, without blocking. Numbers on the wire are in the host's
 * byte order, as payloads are: all ranks of a job share one.
 */
#ifndef WEFT_WIREUP_WIRE_H
#define WEFT_WIREUP_WIRE_H

#include "base/array.h"
#include "base/socket.h"

#define WEFT_MAX_FRAME_BYTES (1U << 30)

struct weft_frame {
    struct weft_frame *next; /* for whoever queues it */
    struct weft_frame_header {
        uint32_t kind;
        int32_t from;
        uint32_t tag;
        uint32_t bytes;
        uint32_t sequence; /* from 1, among one rank's mail and questions to another; or 0 */
        uint32_t unused;
        uint64_t to, reply_to; /* mailboxes */
    } header;
    _Alignas(8) char data[]; /* followed by a NUL, so that text in it always ends */
};

struct weft_wire {
    int fd; /* -1 while dialing */
    struct weft_dialer *dialer;
    WEFT_ARRAY(char) out;
    size_t sent;
    struct weft_frame_header header;
    struct weft_frame *frame; /* once the header is in */
    size_t received;
    int error; /* the errno that ended it, or 0 */
};

void weft_wire_adopt(struct weft_wire *wire, int fd);
weft_status weft_wire_dial(struct weft_wire *wire, const struct weft_address *address);

weft_status weft_wire_queue(struct weft_wire *wire, struct weft_frame_header header,
                            const void *data);

/**
 * Dial, send and receive as far as possible. WEFT_OK gives a frame to free; WEFT_IN_PROGRESS none;
 * WEFT_REMOTE_ERROR means that the peer is unreachable or has closed.
 */
weft_status weft_wire_pump(struct weft_wire *wire, struct weft_frame **frame);

/** Send what the socket takes now, if it is connected. */
void weft_wire_flush(struct weft_wire *wire);

static inline bool weft_wire_is_flushed(const struct weft_wire *wire)
{
    return wire->out.count == 0;
}

/** Fills at most WEFT_DIALER_FDS entries, and returns how many. */
int weft_wire_watch(const struct weft_wire *wire, struct pollfd *fds);

/** End the connection with a reset, now. Reading then reports its end. */
void weft_wire_break(struct weft_wire *wire);

void weft_wire_close(struct weft_wire *wire);

#endif
