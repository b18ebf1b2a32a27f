/* What the host and the one-sided kernel both know. It is compiled for both. */
#ifndef WEFT_RMA_SHARED_H
#define WEFT_RMA_SHARED_H

#include <weft/kernel.h>
#include <weft/one_sided.h>

#define WEFT_RMA_SLOT_BYTES 65536U
#define WEFT_RMA_SLOTS 16
#define WEFT_RMA_NO_SIGNAL (-1)

/** A piece of a put, as it also goes over a link: the header, and then as much data as it has. */
struct weft_rma_slot {
    struct weft_rma_header {
        uint64_t offset;
        char *to; /* in the target, once that has found the window */
        uint32_t window, bytes;
        int32_t signal; /* of the last piece */
        int32_t peer;   /* the other end */
    } header;
    char data[WEFT_RMA_SLOT_BYTES];
};

/*
 * One producer and one consumer. Piece n is in slot n % WEFT_RMA_SLOTS. The release of `filled`
 * hands a slot to the consumer, and the release of `emptied` hands it back.
 */
struct weft_rma_ring {
    _Alignas(128) uint64_t filled;
    _Alignas(128) uint64_t emptied;
    _Alignas(128) struct weft_rma_slot slots[WEFT_RMA_SLOTS];
};

/** Pinned, on a GPU. */
struct weft_rma_rings {
    struct weft_rma_ring out;
    struct weft_rma_ring in;       /* only on a GPU, where a waiting kernel copies from it */
    _Alignas(128) uint64_t report; /* of a long wait: its number times 2^32, and its peer plus 1 */
};

/** Of one signal and one peer. They stay on the GPU, so that graphs replay. Each has one writer. */
struct weft_rma_counter {
    uint64_t stored;    /* by the peer's kernel, with a release */
    uint64_t delivered; /* through the rings */
    uint64_t taken;     /* by waits */
    uint64_t sent;      /* what this rank last stored at the peer */
};

enum weft_rma_action {
    WEFT_RMA_COPY,
    WEFT_RMA_COPY_AND_SIGNAL, /* on one block, as are the next two */
    WEFT_RMA_STAGE,
    WEFT_RMA_WAIT,
};

struct weft_rma_launch {
    enum weft_rma_action action;
    uint32_t blocks;
    struct weft_rma_header header;
    const char *from;
    uint64_t count; /* bytes, or signals to wait for */
    uint64_t *flag; /* the peer's `stored`; NULL if signals to and from it go through the rings */
    struct weft_rma_counter *counters; /* by peer and signal */
    struct weft_rma_rings *rings;
    struct weft_watchdog watchdog;
};

#endif
