/* What the host hands to the kernels. It is compiled for both. */
#ifndef WEFT_MOE_LAUNCH_H
#define WEFT_MOE_LAUNCH_H

#include <weft/channel.h>

#include "coll_moe/wire.h"

#define MOE_MAX_GPU_MEMBERS 64 /* the ranks of a larger host are an island each */

/* A box that the NICs cannot read goes through pinned memory, a stage at a time. */
#define MOE_STAGE_BYTES (256U << 10)
#define MOE_STAGES 8U
#define MOE_STAGING_BYTES ((size_t)MOE_STAGES * MOE_STAGE_BYTES)

struct moe_launch {
    struct moe_call call;
    uint8_t op_class;
    struct weft_watchdog watchdog;
    struct weft_kernel_report *report;
    struct moe_fault *fault;

    /* With more than one island. */
    struct weft_kernel_channel channel;
    char *staging;
    const uint64_t *signals;
    uint64_t *arrivals;
    uint32_t window, first_signal;
};

#endif
