/* What the host hands to the kernel. It is compiled for both. */
#ifndef WEFT_RMA_LAUNCH_H
#define WEFT_RMA_LAUNCH_H

#include <weft/channel.h>

#define RMA_STAGE_BYTES (512U << 10)
#define RMA_STAGES 8

/** Of one signal and one peer. They stay on the GPU, so that graphs replay. Each has one writer. */
struct rma_counter {
    uint64_t stored; /* by the peer's kernel, with a release */
    uint64_t sent;   /* what this rank last stored at the peer */
    uint64_t taken;  /* by waits */
};

enum rma_action {
    RMA_COPY,
    RMA_COPY_AND_SIGNAL, /* on one block, as are the next two */
    RMA_PUT_BY_CHANNEL,
    RMA_WAIT,
};

struct rma_launch {
    enum rma_action action;
    uint32_t blocks;
    uint8_t op_class;
    struct weft_descriptor put; /* its data is the source; of a wait only the peer counts */
    char *to;                   /* of a copy */

    struct rma_counter *counter; /* this rank's, for that peer and signal */
    uint64_t *flag;              /* the peer's `stored`, or NULL if it is not mapped */

    /*
     * On the GPU. Once a put to the peer has gone by the channel, all signals to it do, or they
     * could overtake data. A graph that was captured earlier must find that out too.
     */
    uint64_t *uses_channel;

    uint64_t signals;          /* that a wait takes */
    const uint64_t *delivered; /* the channel's count of them */
    bool expects_store;        /* the peer has mapped this rank's counters */

    struct weft_kernel_channel channel;
    char *staging;
    struct weft_kernel_report *report;
    struct weft_watchdog watchdog;
};

#endif
