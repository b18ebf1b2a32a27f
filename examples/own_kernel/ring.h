/* What the host hands to the kernel. It is compiled for both. */
#ifndef RING_H
#define RING_H

#include <weft/own_kernels.h>

/** Each rank's window. */
struct mailbox {
    int32_t own, from_left, sum_in_reach;
};

struct ring_arguments {
    struct weft_device_comm comm;
    struct weft_device_window window;
};

#endif
