/* Dispatch and combine on a GPU: one kernel for a call, or for each of its halves. */
#include "boxes.h"
#include "experts.h"
#include "source.h"

/* It gives the sources time to finish with the buffer, or the experts' ranks. */
WEFT_INLINE bool make_empty_call(arguments *launch, uint64_t epoch)
{
    const struct moe_shape *shape = &launch->call.shape;

    if (shape->other_islands && !put_boxes(epoch, MOE_EMPTY_CALL, NULL))
        return false;
    raise_flags(shape, epoch, MOE_EMPTY_CALL, true);
    return await_boxes(shape, epoch, MOE_EMPTY_CALL) && await_flags(launch, epoch, MOE_EMPTY_CALL);
}

/* AMD's GPUs have too few scalar registers for all of it, so there it is always read from the copy.
 */
WEFT_INLINE arguments *share(arguments *launch)
{
#ifdef __AMDGCN__
    if (IS_FIRST_THREAD)
        BLOCK->launch = *launch;
    weft_rejoin_block();
    return &BLOCK->launch;
#else
    if (IS_FIRST_THREAD && launch->call.shape.other_islands)
        BLOCK->launch = *launch;
    return launch;
#endif
}

/** Returns the call's epoch, or 0 if it has failed. */
WEFT_INLINE uint64_t begin(arguments *launch, bool combines)
{
    const struct moe_call *call = &launch->call;
    const struct moe_shape *shape = &call->shape;
    uint64_t *kept = moe_table(shape, call->own_buffer, MOE_EPOCHS) + weft_block_index();
    bool reads_handle = combines || (call->sends && call->count && !call->dispatch.ids);

    weft_await_stream();
    uint64_t epoch = *kept;
    uint32_t stamp = reads_handle ? *moe_handle_of(call).stamp : call->stamp;
    WEFT_EACH_IN_BLOCK(member, shape->members)
        BLOCK->buffers[member] = shape->member_buffers[member] + call->buffer * shape->buffer_bytes;
    if (IS_FIRST_THREAD)
        BLOCK->has_failed = 0;
    weft_rejoin_block();

    bool is_same_kind = moe_is_combine(epoch) == combines;
    if (stamp != call->stamp) {
        refuse_handle(launch);
        return 0;
    }
    if (!call->sends && (!is_same_kind || !epoch)) {
        refuse(launch, MOE_NOTHING_SENT, 0, 0, 0);
        return 0;
    }
    if (!call->sends)
        return epoch;
    if (is_same_kind && !make_empty_call(launch, ++epoch))
        return 0;
    weft_rejoin_block();
    if (IS_FIRST_THREAD)
        *kept = epoch + 1;
    return epoch + 1;
}

WEFT_INLINE bool scatter_relayed(uint64_t epoch)
{
    arguments *launch = &BLOCK->launch;
    const struct moe_call *call = &launch->call;

    for (uint32_t i = 0; i < call->shape.relayed_sources; i++) {
        uint32_t link = call->shape.other_islands + i;
        if (!await_box(link, epoch, call->signature))
            return false;
        struct moe_source source =
            moe_relayed_source(call, link, (uint32_t)moe_box(call, link)->count);
        if (IS_FIRST_THREAD && weft_block_index() == 0)
            moe_handle_of(call).relayed_counts[i] = source.count;
        if (!scatter(launch, &source))
            return false;
    }
    return true;
}

WEFT_EARLY_KERNEL(weft_moe_dispatches, struct moe_launch, given)
{
    arguments *launch = share(given);
    const struct moe_call *call = &launch->call;
    const struct moe_shape *shape = &call->shape;
    struct moe_source own = moe_own_source(call);

    uint64_t epoch = begin(launch, false);
    if (!epoch || (call->sends && !scatter(launch, &own)))
        return;
    if (call->sends && shape->other_islands &&
        !put_boxes(epoch, call->signature, &BLOCK->next_slots[shape->members]))
        return;
    if (call->receives && shape->other_islands && !scatter_relayed(epoch))
        return;
    if (shape->other_islands ? call->receives : call->sends)
        raise_flags(shape, epoch, call->signature, true);
    if (!call->receives || !await_flags(launch, epoch, call->signature))
        return;
    weft_release_stream();
    deliver(launch);
}

WEFT_INLINE bool sum_relayed(uint64_t epoch)
{
    arguments *launch = &BLOCK->launch;
    const struct moe_call *call = &launch->call;
    const uint32_t *counts = moe_handle_of(call).relayed_counts;

    for (uint32_t i = 0; i < call->shape.relayed_sources; i++) {
        struct moe_source source =
            moe_relayed_source(call, call->shape.other_islands + i, counts[i]);
        if (source.count > call->shape.max_tokens) {
            refuse_handle(launch);
            return false;
        }
        if (!sum_results(launch, &source, false))
            return false;
    }
    return put_boxes(epoch, call->signature, counts) &&
           await_boxes(&call->shape, epoch, call->signature);
}

WEFT_INLINE void list_own_results(arguments *launch)
{
    struct moe_source own = moe_own_source(&launch->call);

    list_results(launch, &own, chunk_at(&launch->call.shape, &own, 0));
}

WEFT_EARLY_KERNEL(weft_moe_combines, struct moe_launch, given)
{
    arguments *launch = share(given);
    const struct moe_call *call = &launch->call;
    const struct moe_shape *shape = &call->shape;
    bool collects = !call->is_in_place || call->combine.returns_weights;

    uint64_t epoch = begin(launch, true);
    if (!epoch || (call->sends && collects && !collect(launch)))
        return;
    if (call->sends)
        raise_flags(shape, epoch, call->signature, collects);
    if (!call->receives)
        return;
    if (!shape->other_islands)
        list_own_results(launch); /* while the flags travel */
    if (!await_flags(launch, epoch, call->signature) ||
        (shape->other_islands && !sum_relayed(epoch)))
        return;
    weft_release_stream();
    struct moe_source own = moe_own_source(call);
    if (!sum_results(launch, &own, !shape->other_islands))
        return;
    WEFT_EACH_IN_BLOCK(member, shape->members)
        weft_store_relaxed(moe_table(shape, BLOCK->buffers[member], MOE_RECEIPTS) +
                               shape->member * shape->blocks + weft_block_index(),
                           epoch);
}
