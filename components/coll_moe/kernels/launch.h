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

#define MOE_MOST_PUTS 32U /* in flight: so few that posting never waits for the channel's ring */

#define MOE_CHUNK_ROWS 128U
#define MOE_CHUNK_PAIRS 1024U /* of a row and one of its ids */
#define MOE_MASK_WORDS WEFT_MOE_MAX_EXPERTS

/** How a chunk's rows are numbered by their keys, which are targets or experts. */
struct moe_numbering {
    uint32_t keys;
    uint32_t rows, words; /* of a chunk, and of a key's mask */
};

struct moe_crossing {
    struct weft_kernel_channel channel;
    char *staging;
    const uint64_t *signals;
    uint32_t window, first_signal;
    uint32_t poster; /* the block that puts the boxes: the one after all others, or the only one */
    uint32_t puts_in_flight;
    uint32_t turns_between_landings;  /* of a wait; a power of two */
    uint32_t pieces, tokens_of_piece; /* of this rank's own tokens */
};

struct moe_launch {
    struct moe_call call;

    /* These follow from the call. A short kernel would notice working them out. */
    struct moe_source own;
    struct moe_handle handle;
    struct moe_entries entries; /* of all regions of its own buffer */
    uint32_t row_bytes;         /* as rows travel */
    struct moe_divisor by_top_k, by_blocks, by_max_tokens;
    struct moe_numbering targets, experts;

    uint8_t op_class;
    struct weft_watchdog watchdog;
    struct weft_kernel_report *report;
    struct moe_fault *fault;
    uint64_t *faults;

    struct moe_crossing crossing; /* with more than one island */
};

#endif
