/* What the host and a kernel both know. It is compiled for both, so it has only plain types. */
#ifndef WEFT_KERNEL_H
#define WEFT_KERNEL_H

#include <stdbool.h>
#include <weft/weft.h>

/** Every block has this many threads. With more, each would have too few registers. */
#define WEFT_BLOCK_THREADS 512

/** The values of a communicator's abort flag. */
enum {
    WEFT_KERNEL_ABORTED = 1,
    WEFT_KERNEL_TIMED_OUT = 2,
};

/** What bounds a kernel's waits. Both come from struct weft_accel_properties. */
struct weft_watchdog {
    uint32_t *abort_flag;
    uint64_t spin_limit;
};

/** A component's kernels, built for one architecture. A table of these ends with a NULL arch. */
struct weft_kernel_image {
    const char *arch; /* "gfx942"; or "sm_80", which serves later ones too */
    const void *data;
};

#endif
