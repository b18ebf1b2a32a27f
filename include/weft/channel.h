/*
 * A channel gives a component the communicator's links to every rank, with their striping,
 * failover, GPUDirect and counters. The component posts descriptors: from the host with the calls
 * below, or from a kernel with those of weft/device/channel.h.
 *
 * Sends and receives of one peer match in order, and must agree on length and signature. A put
 * needs no call from its target. Of a rank's puts to one place the last stays, and a put's signal
 * is counted once its data and that of all earlier ones is in the window.
 */
#ifndef WEFT_CHANNEL_H
#define WEFT_CHANNEL_H

#include <weft/kernel.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A descriptor cannot be posted until the one so far back is done. */
#define WEFT_CHANNEL_DEPTH 64
#define WEFT_LANDING_DEPTH 16
#define WEFT_NO_SIGNAL (-1)

enum weft_descriptor_kind {
    WEFT_DESCRIPTOR_SEND = 1,
    WEFT_DESCRIPTOR_RECV,
    WEFT_DESCRIPTOR_PUT, /* with no bytes, it is only a signal */
};

struct weft_descriptor {
    void *data; /* host memory, or with on_device a range for which reaches() is true */
    uint64_t bytes;
    int32_t peer; /* another rank */
    uint8_t kind;
    bool on_device;

    /* Of a send or a receive: those of the call that it belongs to. */
    uint32_t signature, sequence;

    /* Of a put. */
    uint32_t window; /* its number */
    int32_t signal;  /* or WEFT_NO_SIGNAL */
    uint64_t offset;
};

/*
 * Descriptors have tickets, counted from 1, and ticket t uses entry t % WEFT_CHANNEL_DEPTH. The
 * release of `posted` = t hands the descriptor to the core. The release of `done` = t hands the
 * entry and the data back.
 */
struct weft_descriptor_ring {
    struct {
        struct weft_descriptor descriptor;
        uint64_t posted;
    } entries[WEFT_CHANNEL_DEPTH];
    uint64_t done[WEFT_CHANNEL_DEPTH];
};

/*
 * Pinned. Pieces of puts that a NIC could not write to the GPU wait here for a kernel to copy them.
 * Piece n is entry n % WEFT_LANDING_DEPTH. The core releases `filled`, and the kernel that holds
 * the lock releases `emptied`.
 */
struct weft_landing_ring {
    uint64_t filled, padding[15];
    uint64_t emptied;
    struct weft_landing_piece {
        char *pointers[2]; /* from, and to */
        uint64_t bytes;
    } pieces[WEFT_LANDING_DEPTH];
};

struct weft_landing {
    struct weft_landing_ring *ring;
    uint64_t *lock; /* on the GPU */
    uint32_t *abort_flag;
};

/** What a kernel needs of a channel. Pass it in the kernel's argument. */
struct weft_kernel_channel {
    struct weft_descriptor_ring *ring;
    uint64_t *tickets; /* on the GPU: how many have been taken */
    struct weft_landing landing;
};

struct weft_progress;

struct weft_channel {
    size_t size;
    char *staging; /* host memory that the nets have registered; on a GPU it is pinned */

    /** Of the signals that have come, at [peer * signals + signal]. Acquire them. Pinned likewise.
     */
    const uint64_t *signals;

    struct weft_kernel_channel for_kernels;

    /** On a GPU: whether the NICs for @p peer can use the range where it lies. It must be
     * registered. */
    bool (*reaches)(struct weft_channel *self, int peer, const void *data, size_t bytes,
                    bool sends);

    /* On the host, from a component's start() and progress(). */

    /** WEFT_IN_PROGRESS if the ring is full. */
    weft_status (*post)(struct weft_channel *self, const struct weft_descriptor *descriptor,
                        uint64_t *ticket);

    /** Move all descriptors along, and take the puts that have come. Return its error as it is. */
    weft_status (*poll)(struct weft_channel *self, struct weft_progress *progress);
};

static inline bool weft_channel_is_done(const struct weft_channel *channel, uint64_t ticket)
{
    return channel->for_kernels.ring->done[ticket % WEFT_CHANNEL_DEPTH] >= ticket;
}

#ifdef __cplusplus
}
#endif

#endif
