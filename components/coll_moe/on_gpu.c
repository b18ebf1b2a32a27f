#include "coll_moe/kernels/launch.h"
#include "coll_moe/moe.h"

extern const struct weft_kernel_image moe_kernels[];

weft_status moe_prepare_gpu(struct moe *moe)
{
    const struct weft_accel *accel = moe->comm->accel;
    void *fault = NULL;

    if (moe->fault)
        return WEFT_OK;
    weft_status status = accel->gpu->load_kernel(accel->context, moe_kernels, "weft_moe_dispatches",
                                                 &moe->kernels[false]);
    if (status == WEFT_OK)
        status = accel->gpu->load_kernel(accel->context, moe_kernels, "weft_moe_combines",
                                         &moe->kernels[true]);
    if (status == WEFT_OK)
        status = moe->comm->add_reports(moe->comm, 1, NULL, &moe->report);
    if (status == WEFT_OK)
        status = accel->memory->reserve(accel->context, WEFT_SPACE_PINNED, sizeof(struct moe_fault),
                                        &fault);
    moe->fault = fault;
    return status;
}

weft_status moe_enqueue(void *context, int algorithm, const struct weft_call *const *calls,
                        size_t count, weft_stream stream)
{
    const struct moe *moe = context;
    const struct weft_accel *accel = moe->comm->accel;
    const struct moe_exchange *exchange = calls[0]->moe->exchange;
    bool combines = calls[0]->op_class == WEFT_CLASS_COMBINE;
    struct moe_launch launch = {
        .call = moe_call_of(calls[0]->moe, combines),
        .op_class = (uint8_t)calls[0]->op_class,
        .watchdog = { accel->properties.abort_flag, accel->properties.spin_limit },
        .report = moe->report,
        .fault = moe->fault,
    };

    (void)algorithm, (void)count;
    if (exchange->boxes) {
        launch.channel = moe->channel->for_kernels;
        launch.staging = moe->channel->staging;
        launch.signals = moe->channel->signals;
        launch.arrivals = exchange->arrivals;
        launch.window = exchange->boxes->number;
        launch.first_signal = exchange->index * MOE_SIGNALS_OF_EXCHANGE;
    }
    return accel->gpu->launch_kernel(accel->context, moe->kernels[combines],
                                     (int)exchange->shape.blocks, &launch, stream);
}

weft_status moe_kernel_error(void *context)
{
    const struct moe *moe = context;
    const struct moe_fault *fault = moe->fault;

    return fault && __atomic_load_n(&fault->kind, __ATOMIC_ACQUIRE) ? moe_fail(moe, fault)
                                                                    : WEFT_OK;
}
