#ifndef WEFT_TESTS_DEVICE_API_ARGUMENTS_H
#define WEFT_TESTS_DEVICE_API_ARGUMENTS_H

#include <weft/own_kernels.h>

/** A window is this, and then an outbox and an inbox for each block. */
struct verdicts {
    uint64_t wrong[4], ended_early[4], accepted_bad[4];
};

struct rounds_arguments {
    struct weft_device_comm comm;
    struct weft_device_window window;
    uint64_t box_bytes;
    uint32_t rounds;
};

#endif
