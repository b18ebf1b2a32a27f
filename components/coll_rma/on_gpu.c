#include <sys/param.h>

#include "coll_rma/kernels/launch.h"
#include "coll_rma/rma.h"

/* Above it, more blocks are worth a second launch for the signal. */
#define ONE_BLOCK_BYTES 131072
#define BLOCK_BYTES 65536

extern const struct weft_kernel_image rma_kernels[];

/* A rank's window has the counters of each peer, and then whether it uses the channel for each. */
static size_t counters_bytes(const struct rma *rma)
{
    return rma_index(rma->layout->nranks, 0) * sizeof(struct rma_counter);
}

weft_status rma_attach_on_gpu(struct rma *rma, struct weft_comm_services *comm)
{
    size_t bytes = counters_bytes(rma) + (size_t)rma->layout->nranks * sizeof(uint64_t);

    rma->accel = comm->accel;
    weft_status status = rma->accel->gpu->load_kernel(rma->accel->context, rma_kernels,
                                                      "weft_one_sided", &rma->kernel);
    if (status == WEFT_OK)
        status = comm->add_reports(comm, 1, NULL, &rma->report);
    if (status == WEFT_OK)
        status = comm->open_channel(comm, (size_t)RMA_STAGES * RMA_STAGE_BYTES, WEFT_SIGNALS,
                                    &rma->channel);
    return status == WEFT_OK ? comm->reserve_window(comm, bytes, 0, &rma->counters) : status;
}

static struct rma_launch arguments_for(const struct rma *rma, const struct weft_call *call)
{
    const struct weft_window_peer *peer = &rma->counters->peers[call->peer];
    struct rma_counter *theirs = (struct rma_counter *)peer->here;
    char *own = rma->counters->buffer;
    int signal = call->one_sided.signal;

    return (struct rma_launch){
        .op_class = (uint8_t)call->op_class,
        .put = rma_descriptor_of(call),
        .counter = (struct rma_counter *)own + rma_index(call->peer, signal),
        .flag = theirs ? &theirs[rma_index(rma->layout->rank, signal)].stored : NULL,
        .uses_channel = (uint64_t *)(own + counters_bytes(rma)) + call->peer,
        .signals = call->one_sided.signals,
        .delivered = &rma->channel->signals[rma_index(call->peer, signal)],
        .expects_store = peer->there != 0,
        .channel = rma->channel->for_kernels,
        .staging = rma->channel->staging,
        .report = rma->report,
        .watchdog = { rma->accel->properties.abort_flag, rma->accel->properties.spin_limit },
    };
}

static weft_status launch(const struct rma *rma, struct rma_launch *arguments,
                          enum rma_action action, size_t blocks, weft_stream stream)
{
    arguments->action = action;
    arguments->blocks = (uint32_t)blocks;
    return rma->accel->gpu->launch_kernel(rma->accel->context, rma->kernel, (int)blocks, arguments,
                                          stream);
}

weft_status rma_enqueue(void *context, int algorithm, const struct weft_call *const *calls,
                        size_t count, weft_stream stream)
{
    const struct rma *rma = context;
    const struct weft_call *call = calls[0];
    struct rma_launch arguments = arguments_for(rma, call);
    struct weft_descriptor *put = &arguments.put;

    (void)algorithm, (void)count;
    if (call->op_class == WEFT_CLASS_WAIT_SIGNAL)
        return launch(rma, &arguments, RMA_WAIT, 1, stream);
    if (!put->bytes)
        return launch(rma, &arguments, RMA_COPY_AND_SIGNAL, 1, stream);

    char *target = call->one_sided.window->peers[call->peer].here;
    if (!target) {
        put->on_device =
            rma->channel->reaches(rma->channel, call->peer, put->data, put->bytes, true);
        return launch(rma, &arguments, RMA_PUT_BY_CHANNEL, 1, stream);
    }
    arguments.to = target + put->offset;
    if (put->bytes > ONE_BLOCK_BYTES) {
        size_t blocks = MIN(put->bytes / BLOCK_BYTES, (size_t)rma->accel->properties.max_blocks);
        weft_status status = launch(rma, &arguments, RMA_COPY, blocks, stream);
        if (status != WEFT_OK)
            return status;
        put->bytes = 0;
    }
    return launch(rma, &arguments, RMA_COPY_AND_SIGNAL, 1, stream);
}
