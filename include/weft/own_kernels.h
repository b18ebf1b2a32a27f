/*
 * For applications whose own kernels, written in C, reach the other ranks. The host gets the two
 * structures below and passes them in a kernel's argument; weft/device/peers.h has the kernel's
 * calls. This header is compiled for both.
 */
#ifndef WEFT_OWN_KERNELS_H
#define WEFT_OWN_KERNELS_H

#include <weft/channel.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_DEVICE_SIGNALS 256 /* for each peer; they are not those of weft/one_sided.h */
#define WEFT_DEVICE_BARRIERS 256

/* The rest of the numbers, and the members after `nranks`, are Weft's own. */
#define WEFT_DEVICE_COUNTERS (WEFT_DEVICE_SIGNALS + WEFT_DEVICE_BARRIERS)
#define WEFT_DEVICE_REPORTS 32
#define WEFT_DEVICE_CLASS_PUT 3 /* in a report; weft/op.h is not for kernels */
#define WEFT_DEVICE_CLASS_WAIT 5
#define WEFT_DEVICE_STAGES 8 /* each has two halves */
#define WEFT_DEVICE_HALF_STAGE_BYTES (256U << 10)

struct weft_device_counter {
    uint64_t stored; /* by the peer's kernel, with a release */
    uint64_t sent;   /* what this rank last stored at the peer */
    uint64_t taken;  /* by waits */
};

struct weft_device_peer {
    char *here; /* NULL if it is not mapped */
    uint64_t bytes;
    bool has_mapped_ours;
    bool nics_read_ours;
};

struct weft_device_window {
    void *buffer; /* this rank's */
    uint64_t bytes;
    const struct weft_device_peer *peers;
    uint32_t number;
};

struct weft_device_comm {
    int32_t rank, nranks;
    bool maps_all;
    struct weft_device_window counters; /* at [peer * WEFT_DEVICE_COUNTERS + signal] */
    uint64_t *stage_locks;
    char *stages;
    const uint64_t *delivered; /* the signals that have come by the channel, indexed likewise */
    struct weft_kernel_channel channel;
    struct weft_kernel_report *reports;
    struct weft_watchdog watchdog;
};

/**
 * Describe a communicator on GPUs to kernels. All ranks call. Every call gives the same, which
 * lasts as long as the communicator. In a group, *device_comm is filled at the group's end.
 */
WEFT_EXPORT weft_status weft_comm_for_kernels(weft_comm *comm,
                                              struct weft_device_comm *device_comm);

/** Describe a window to kernels, after weft_comm_for_kernels(). It lasts as long as the window. */
WEFT_EXPORT weft_status weft_window_for_kernels(weft_window *window,
                                                struct weft_device_window *device_window);

/**
 * Find the kernel @p name for the communicator's GPU, among @p images, which kernels.mk builds.
 * Loading may wait for the whole GPU, so do it before any rank's kernel waits for this one.
 */
WEFT_EXPORT weft_status weft_comm_load_kernel(weft_comm *comm,
                                              const struct weft_kernel_image *images,
                                              const char *name, void **kernel);

/**
 * Launch it on @p stream, in order with the communicator's calls, and outside any group. Each block
 * has WEFT_BLOCK_THREADS threads. @p argument points to the kernel's one argument.
 */
WEFT_EXPORT weft_status weft_comm_launch_kernel(weft_comm *comm, void *kernel, int blocks,
                                                const void *argument, weft_stream stream);

/** Wait for the communicator's calls and kernels, and then copy from its GPU to the host. */
WEFT_EXPORT weft_status weft_comm_download(weft_comm *comm, void *to, const void *from,
                                           size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
