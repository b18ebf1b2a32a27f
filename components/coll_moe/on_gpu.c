#include <sys/param.h>

#include "coll_moe/kernels/launch.h"
#include "coll_moe/moe.h"

extern const struct weft_kernel_image moe_kernels[];

#define BYTES_WORTH_A_PUT (256U << 10)

weft_status moe_prepare_gpu(struct moe *moe)
{
    static const char *const names[2][2] = {
        { "weft_moe_dispatches", "weft_moe_combines" },
        { "weft_moe_dispatches_across", "weft_moe_combines_across" },
    };
    const struct weft_accel *accel = moe->comm->accel;
    weft_status status = WEFT_OK;
    void *fault = NULL;

    if (moe->fault)
        return WEFT_OK;
    for (int crosses = 0; crosses < 2; crosses++)
        for (int combines = 0; combines < 2 && status == WEFT_OK; combines++)
            status = accel->gpu->load_kernel(accel->context, moe_kernels, names[crosses][combines],
                                             &moe->kernels[crosses][combines]);
    if (status == WEFT_OK)
        status = moe->comm->add_reports(moe->comm, 1, NULL, &moe->report);
    if (status == WEFT_OK)
        status = accel->memory->reserve(accel->context, WEFT_SPACE_PINNED, sizeof(struct moe_fault),
                                        &fault);
    moe->fault = fault;
    return status;
}

static struct moe_numbering numbering_of(uint32_t keys, uint32_t top_k)
{
    uint32_t rows = MIN(MOE_CHUNK_ROWS, MOE_CHUNK_PAIRS / top_k);

    rows = MIN(rows, MOE_MASK_WORDS / MAX(keys, 1) * 32);
    return (struct moe_numbering){ .keys = keys, .rows = rows, .words = howmany(rows, 32) };
}

/*
 * Each piece costs a put, and the first and the last overlap with nothing, so the best count grows
 * as the root of a box's size. A combine must agree with its dispatch, whatever the format.
 */
static uint32_t tokens_of_piece(const struct moe_shape *shape, uint32_t count)
{
    uint64_t bytes = (uint64_t)count * moe_row_bytes(shape, WEFT_MOE_PLAIN) /
                     howmany(shape->other_islands, shape->top_k);
    uint64_t pieces = 1;

    while (pieces < MOE_MOST_PIECES && (pieces + 1) * (pieces + 1) * BYTES_WORTH_A_PUT <= bytes)
        pieces++;
    return MAX((uint32_t)howmany(count, pieces), 1);
}

static struct moe_crossing crossing_of(const struct moe *moe, const struct moe_exchange *exchange,
                                       uint32_t count)
{
    uint32_t tokens = tokens_of_piece(&exchange->shape, count);

    return (struct moe_crossing){
        .channel = moe->channel->for_kernels,
        .staging = moe->channel->staging,
        .signals = moe->channel->signals,
        .window = exchange->boxes->number,
        .first_signal = exchange->index * MOE_SIGNALS_OF_EXCHANGE,
        .poster = exchange->has_poster ? exchange->shape.blocks : 0,
        .puts_in_flight = exchange->stages_boxes ? MOE_STAGES : MOE_MOST_PUTS,
        .turns_between_landings = exchange->lands_boxes ? 2 : 64,
        .pieces = MAX(howmany(count, tokens), 1),
        .tokens_of_piece = tokens,
    };
}

weft_status moe_enqueue(void *context, int algorithm, const struct weft_call *const *calls,
                        size_t count, weft_stream stream)
{
    const struct moe *moe = context;
    const struct weft_accel *accel = moe->comm->accel;
    const struct moe_exchange *exchange = calls[0]->moe->exchange;
    const struct moe_shape *shape = &exchange->shape;
    struct moe_call call = moe_call_of(calls[0]->moe, calls[0]->op_class == WEFT_CLASS_COMBINE);
    struct moe_launch launch = {
        .call = call,
        .own = moe_own_source(&call),
        .handle = moe_handle_of(&call),
        .entries = moe_region(shape, call.own_buffer, 0),
        .row_bytes = moe_row_bytes(shape, call.format),
        .by_top_k = moe_divisor_of(shape->top_k),
        .by_blocks = moe_divisor_of(shape->blocks),
        .by_max_tokens = moe_divisor_of(shape->max_tokens),
        .targets = numbering_of(shape->members + shape->other_islands, shape->top_k),
        .experts = numbering_of(shape->local_experts, shape->top_k),
        .op_class = (uint8_t)calls[0]->op_class,
        .watchdog = { accel->properties.abort_flag, accel->properties.spin_limit },
        .report = moe->report,
        .fault = moe->fault,
        .faults = exchange->faults,
    };

    (void)algorithm, (void)count;
    if (exchange->boxes)
        launch.crossing = crossing_of(moe, exchange, call.count);
    return accel->gpu->launch_kernel(accel->context,
                                     moe->kernels[exchange->boxes != NULL][call.combines],
                                     (int)shape->blocks + exchange->has_poster, &launch, stream);
}

weft_status moe_kernel_error(void *context)
{
    const struct moe *moe = context;
    const struct moe_fault *fault = moe->fault;

    return fault && __atomic_load_n(&fault->kind, __ATOMIC_ACQUIRE) ? moe_fail(moe, fault)
                                                                    : WEFT_OK;
}
