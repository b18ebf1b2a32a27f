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

/**
 * Pinned. A kernel says here why it does not go on, and the host asks the peer and tells the user.
 * The last four members are written before either of the first two, by the kernel or the host.
 */
struct weft_kernel_report {
    uint64_t waiting;  /* a weft_report_word() while it has long been waiting; else 0 */
    uint64_t mismatch; /* likewise once it has met another signature, before it aborts */
    uint64_t count;    /* of a send or a receive */
    int32_t peer;
    uint8_t op_class; /* an enum weft_op_class; 0 is a collective */
    uint8_t type;     /* of a send or a receive */
};

/** @p sequence is the call's, and @p step differs between one wait and the next. Never 0. */
static inline uint64_t weft_report_word(uint32_t sequence, uint32_t step)
{
    return (uint64_t)sequence << 32 | step | 1U << 31;
}

/** A component's kernels, built for one architecture. A table of these ends with a NULL arch. */
struct weft_kernel_image {
    /* "gfx942"; "sm_80" for PTX, which serves later ones too; or "sass_80" for machine code. */
    const char *arch;
    const void *data;
};

#endif
