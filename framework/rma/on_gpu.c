#include "rma/on_gpu.h"

#include <sys/param.h>

/* Above it, more blocks are worth a second launch for the signal. */
#define ONE_BLOCK_BYTES 131072
#define BLOCK_BYTES 65536

extern const struct weft_kernel_image weft_rma_kernels[];

bool weft_rma_has_kernel(const struct weft_comm *comm)
{
    for (const struct weft_kernel_image *each = weft_rma_kernels; each->arch; each++)
        if (strncmp(each->arch, comm->layout.arch, strlen("gfx")) == 0)
            return true;
    return false;
}

static weft_status map_peers(struct weft_rma *rma, size_t bytes)
{
    struct weft_comm *comm = rma->comm;

    rma->counters_of = calloc((size_t)comm->layout.nranks, sizeof(*rma->counters_of));
    if (!rma->counters_of)
        return weft_fail_memory();
    weft_status status =
        weft_share_with_peers(&comm->team, &comm->accel, rma->counters, bytes, rma->counters_of);
    for (int rank = 0; rank < comm->layout.nranks && status == WEFT_OK; rank++) {
        void *at = rank == comm->layout.rank ? rma->counters : NULL;
        /* If it fails, puts to that peer are staged. */
        if (!at && weft_may_map_window(comm, rank))
            weft_map_peer(&comm->accel, rma->counters_of, rank, &at);
        rma->peers[rank].counters = at;
    }
    return status;
}

weft_status weft_rma_open_on_gpu(struct weft_rma *rma)
{
    struct weft_comm *comm = rma->comm;
    const struct weft_accel *accel = &comm->accel;
    size_t bytes = (size_t)comm->layout.nranks * WEFT_SIGNALS * sizeof(*rma->counters);
    struct weft_accel_properties before = { .size = sizeof(before) };
    struct weft_accel_properties after = before;

    comm->accel_module->ops.accel.properties(comm->accel.context, &before);
    weft_status status = accel->memory->reserve(comm->accel.context, WEFT_SPACE_EXCHANGE, bytes,
                                                (void **)&rma->counters);
    comm->accel_module->ops.accel.properties(comm->accel.context, &after);
    rma->device_bytes = after.reserved_bytes - before.reserved_bytes;
    if (status == WEFT_OK)
        status = accel->memory->reserve(comm->accel.context, WEFT_SPACE_PINNED, sizeof(*rma->rings),
                                        (void **)&rma->rings);
    if (status == WEFT_OK)
        status = accel->gpu->load_kernel(comm->accel.context, weft_rma_kernels, "weft_one_sided",
                                         &rma->kernel);
    return status == WEFT_OK ? map_peers(rma, bytes) : status;
}

void weft_rma_close_on_gpu(struct weft_rma *rma)
{
    const struct weft_accel *accel = &rma->comm->accel;

    weft_unmap_peers(&rma->comm->accel, rma->counters_of, rma->comm->layout.nranks);
    free(rma->counters_of);
    accel->memory->release(accel->context, WEFT_SPACE_EXCHANGE, rma->counters);
    accel->memory->release(accel->context, WEFT_SPACE_PINNED, rma->rings);
}

static weft_status launch(const struct weft_rma *rma, struct weft_rma_launch *arguments,
                          enum weft_rma_action action, size_t blocks, weft_stream stream)
{
    const struct weft_accel *accel = &rma->comm->accel;

    arguments->action = action;
    arguments->blocks = (uint32_t)blocks;
    return accel->gpu->launch_kernel(accel->context, rma->kernel, (int)blocks, arguments, stream);
}

weft_status weft_rma_enqueue(void *context, int kind, const struct weft_call *const *calls,
                             size_t count, weft_stream stream)
{
    const struct weft_rma *rma = context;
    const struct weft_accel_properties *gpu = &rma->comm->accel.properties;
    struct weft_rma_call call = weft_rma_unpack(kind, calls[count - 1]);
    const struct weft_window *window = weft_rma_window(rma, call.window);
    struct weft_rma_counter *theirs = rma->peers[call.peer].counters;
    struct weft_rma_launch arguments = {
        .header = { call.offset, NULL, call.window, 0, call.signal, call.peer },
        .from = call.from,
        .count = call.count,
        .flag =
            theirs ? &weft_rma_counter(theirs, rma->comm->layout.rank, call.signal)->stored : NULL,
        .counters = rma->counters,
        .rings = rma->rings,
        .watchdog = { gpu->abort_flag, gpu->spin_limit },
    };

    if (call.kind == WEFT_RMA_WAIT_SIGNAL)
        return launch(rma, &arguments, WEFT_RMA_WAIT, 1, stream);
    if (call.count && !window)
        return weft_fail(WEFT_INVALID_USAGE, 0, "a window was deregistered before a put to it ran");
    if (!theirs)
        return launch(rma, &arguments, WEFT_RMA_STAGE, 1, stream);
    if (call.count)
        arguments.header.to = weft_window_at_peer(window, call.peer) + call.offset;
    if (call.count > ONE_BLOCK_BYTES) {
        weft_status status = launch(rma, &arguments, WEFT_RMA_COPY,
                                    MIN(call.count / BLOCK_BYTES, (size_t)gpu->max_blocks), stream);
        if (status != WEFT_OK)
            return status;
        arguments.count = 0;
    }
    return launch(rma, &arguments, WEFT_RMA_COPY_AND_SIGNAL, 1, stream);
}
