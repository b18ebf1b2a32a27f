/*
 * On a GPU, an ncclWindow_t is the address of a record in the GPU's memory, which kernels read. On
 * the host it is Weft's own handle.
 */
#ifndef WEFT_COMPAT_WINDOWS_H
#define WEFT_COMPAT_WINDOWS_H

#include <weft/extension.h>
#include <weft/resources.h>

#include "nccl/device_layouts.h"
#include "nccl/forward.h"

/** Any other pointer is given back as it is, for Weft to refuse. */
weft_window *window_of(ncclWindow_t handle);

/** What kernels are told of a window. */
struct published_window {
    ncclWindow_t handle;
    struct window_record record;
    void *table; /* of all the communicator's */
};

/**
 * From a turn: write the record of a window on the GPU. With @p is_of_device_comm, its buffer is
 * from weft_mem_alloc() and is then freed with the window.
 */
weft_status publish_window(weft_comm *comm, const struct weft_extension_services *services,
                           weft_window *window, bool is_of_device_comm,
                           struct published_window *published);

/** False before its first window on a GPU, and again once it has been freed. */
bool has_windows(const weft_comm *comm);

/** Deregister it, if it is of that kind. */
weft_status withdraw_window(weft_comm *comm, ncclWindow_t handle, bool is_of_device_comm);

#endif
