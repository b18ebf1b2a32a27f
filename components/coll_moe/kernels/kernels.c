/*
 * Dispatch and combine on a GPU: one kernel for a call, or for each of its halves. Those for one
 * island are apart, so that they hold none of the code for the others.
 */
#include "experts.h"
#include "poster.h"
#include "relay.h"

/* AMD's GPUs have too few scalar registers for the argument, so there it is read from the copy. */
#ifdef __AMDGCN__
#define ALWAYS_COPIES true
#else
#define ALWAYS_COPIES false
#endif

/** It touches only the block's own memory, and needs a barrier before that is used. */
WEFT_INLINE arguments *prepare_block(arguments *launch, bool crosses)
{
    if (IS_FIRST_THREAD)
        BLOCK->has_failed = BLOCK->must_land = 0;
    if (!crosses && !ALWAYS_COPIES)
        return launch;
    if (IS_FIRST_THREAD)
        BLOCK->launch = *launch;
    weft_rejoin_block();
    return &BLOCK->launch;
}

WEFT_INLINE bool is_poster(arguments *launch)
{
    return weft_block_index() == launch->crossing.poster;
}

/* It gives the sources time to finish with the buffer, or the experts' ranks. */
WEFT_INLINE bool make_empty_call(arguments *launch, uint64_t epoch, bool crosses)
{
    const struct moe_shape *shape = &launch->call.shape;

    if (crosses && is_poster(launch) && !put_boxes(epoch, MOE_EMPTY_CALL))
        return false;
    raise_flags(shape, epoch, MOE_EMPTY_CALL, true);
    if (crosses &&
        !await_pieces(moe_links_of(shape, !moe_is_combine(epoch)), 0, epoch, MOE_EMPTY_CALL, 0))
        return false;
    return await_flags(launch, epoch, MOE_EMPTY_CALL);
}

/** What every call loads first. */
struct start {
    uint64_t *kept_epoch, epoch;
    uint32_t stamp;
    char *buffer; /* of the member with the thread's index */
};

WEFT_INLINE struct start load_start(arguments *launch, bool combines)
{
    const struct moe_call *call = &launch->call;
    const struct moe_shape *shape = &call->shape;
    struct start start = {
        .kept_epoch = moe_table(shape, call->own_buffer, MOE_EPOCHS) + weft_block_index(),
        .stamp = call->stamp,
    };

    start.epoch = *(GLOBAL uint64_t *)start.kept_epoch;
    if (combines || UNLIKELY(call->sends && call->count && !call->dispatch.ids))
        start.stamp = WORD_AT(launch->handle.stamp);
    if (weft_thread_index() < shape->members)
        start.buffer = shape->member_buffers[weft_thread_index()];
    return start;
}

/** Returns the call's epoch, or 0 if it has failed. It has a barrier. */
WEFT_INLINE uint64_t begin(arguments *launch, struct start start, bool combines, bool crosses)
{
    const struct moe_call *call = &launch->call;
    const struct moe_shape *shape = &call->shape;
    uint64_t epoch = start.epoch;
    bool is_same_kind = moe_is_combine(epoch) == combines;

    EACH_IN_BLOCK(member, shape->members)
        BLOCK->buffers[member] = call->buffer * shape->buffer_bytes +
                                 (WEFT_THREADS >= MOE_MAX_GPU_MEMBERS || member < WEFT_THREADS
                                      ? start.buffer
                                      : shape->member_buffers[member]);
    weft_rejoin_block();
    if (UNLIKELY(start.stamp != call->stamp)) {
        refuse_handle(launch);
        return 0;
    }
    if (UNLIKELY(!call->sends)) {
        if (is_same_kind && epoch)
            return epoch;
        refuse(launch, MOE_NOTHING_SENT, 0, 0, 0);
        return 0;
    }
    if (UNLIKELY(is_same_kind) && !make_empty_call(launch, ++epoch, crosses))
        return 0;
    if (IS_FIRST_THREAD)
        *(GLOBAL uint64_t *)start.kept_epoch = epoch + 1;
    return epoch + 1;
}

WEFT_INLINE void receive_tokens(arguments *launch, uint64_t epoch)
{
    begin_delivery(launch);
    if (UNLIKELY(!await_flags(launch, epoch, launch->call.signature)))
        return;
    weft_release_stream();
    deliver(launch);
}

/** Begin a combine, and make its send if it has one. Returns what begin() does. */
WEFT_INLINE uint64_t send_results(arguments *launch, bool crosses)
{
    const struct moe_call *call = &launch->call;
    bool is_by_expert = weft_moe_is_by_expert(call->layout);
    bool collects = !call->is_in_place || call->combine.returns_weights;
    struct start start = load_start(launch, true);
    struct outputs outputs = { .index = 0 };

    if (call->sends && is_by_expert)
        load_first_outputs(launch, &outputs);
    uint64_t epoch = begin(launch, start, true, crosses);
    if (UNLIKELY(!epoch || !call->sends))
        return epoch;
    if (collects &&
        UNLIKELY(!(is_by_expert ? collect_by_expert(launch, &outputs) : collect_by_rank(launch))))
        return 0;
    raise_flags(&call->shape, epoch, call->signature, collects);
    return epoch;
}

WEFT_INLINE void give_receipts(const struct moe_shape *shape, uint64_t epoch)
{
    EACH_IN_BLOCK(member, shape->members)
        weft_store_relaxed(moe_table(shape, BLOCK->buffers[member], MOE_RECEIPTS) +
                               shape->member * shape->blocks + weft_block_index(),
                           epoch);
}

/* One island */

WEFT_EARLY_KERNEL(weft_moe_dispatches, struct moe_launch, given)
{
    arguments *launch = prepare_block(given, false);
    const struct moe_call *call = &launch->call;
    struct work own = own_work(launch, false);
    struct range tokens = { 0, call->sends ? call->count : 0 };
    struct ahead ahead = { .note_word = 0 };

    begin_scatter(launch);
    weft_await_stream();
    struct start start = load_start(launch, false);
    load_ahead(launch, &own, tokens, &ahead);
    uint64_t epoch = begin(launch, start, false, false);
    if (UNLIKELY(!epoch))
        return;
    if (LIKELY(call->sends)) {
        if (UNLIKELY(!scatter(launch, &own, tokens, &ahead)))
            return;
        raise_flags(&call->shape, epoch, call->signature, true);
    }
    if (LIKELY(call->receives))
        receive_tokens(launch, epoch);
}

WEFT_EARLY_KERNEL(weft_moe_combines, struct moe_launch, given)
{
    arguments *launch = prepare_block(given, false);
    const struct moe_call *call = &launch->call;
    struct range tokens = { 0, call->count };
    struct words places = { { 0 } };

    weft_await_stream();
    uint64_t epoch = send_results(launch, false);
    if (UNLIKELY(!epoch || !call->receives))
        return;
    struct work own = own_work(launch, false);
    load_places(launch, &own, tokens, own.first, &places); /* while the flags travel */
    if (UNLIKELY(!await_flags(launch, epoch, call->signature)))
        return;
    weft_release_stream();
    if (LIKELY(sum_results(launch, &own, tokens, &places)))
        give_receipts(&call->shape, epoch);
}

/* Several islands */

/* All that a poster does which is no other block's work. A dispatch puts in its send. */
WEFT_INLINE void only_post(arguments *launch, bool combines)
{
    const struct moe_call *call = &launch->call;
    uint64_t *kept = moe_table(&call->shape, call->own_buffer, MOE_POSTER_EPOCH);
    uint64_t epoch = *kept;

    weft_rejoin_block();
    if (call->sends && moe_is_combine(epoch) == combines && !put_boxes(++epoch, MOE_EMPTY_CALL))
        return;
    if (call->sends)
        epoch++;
    if (IS_FIRST_THREAD)
        *kept = epoch;
    if (epoch && moe_is_combine(epoch) == combines && (combines ? call->receives : call->sends))
        put_boxes(epoch, call->signature);
}

WEFT_INLINE bool fill_boxes(arguments *launch, uint64_t epoch)
{
    struct work own = own_work(launch, true);

    tell_step(launch, MOE_PROGRESS, epoch, HAS_BEGUN);
    WEFT_NOT_UNROLLED
    for (uint32_t piece = 0; piece < launch->crossing.pieces; piece++) {
        struct ahead ahead = { .note_word = 0 };

        load_ahead(launch, &own, tokens_of_piece(launch, piece), &ahead);
        if (!scatter(launch, &own, tokens_of_piece(launch, piece), &ahead))
            return false;
        tell_step(launch, MOE_PROGRESS, epoch, has_filled(0, piece));
    }
    return !is_poster(launch) || put_boxes(epoch, launch->call.signature);
}

WEFT_EARLY_KERNEL(weft_moe_dispatches_across, struct moe_launch, given)
{
    arguments *launch = prepare_block(given, true);
    const struct moe_call *call = &launch->call;

    weft_await_stream();
    if (weft_block_index() == call->shape.blocks) {
        only_post(launch, false);
        return;
    }
    uint64_t epoch = begin(launch, load_start(launch, false), false, true);
    if (!epoch)
        return;
    if (call->sends) {
        begin_scatter(launch);
        weft_rejoin_block();
        if (!fill_boxes(launch, epoch))
            return;
    }
    if (!call->receives || !scatter_relayed(epoch))
        return;
    raise_flags(&call->shape, epoch, call->signature, true);
    receive_tokens(launch, epoch);
}

WEFT_INLINE bool sum_own_by_pieces(arguments *launch, uint64_t epoch)
{
    const struct moe_call *call = &launch->call;
    struct moe_links relays = moe_links_of(&call->shape, false);
    struct work own = own_work(launch, true);

    WEFT_NOT_UNROLLED
    for (uint32_t piece = 0; piece < launch->crossing.pieces; piece++) {
        struct range tokens = tokens_of_piece(launch, piece);
        struct words places = { { 0 } };

        load_places(launch, &own, tokens, own.first, &places);
        if (!await_pieces(relays, piece, epoch, call->signature, 0))
            return false;
        EACH_IN_BLOCK(link, piece ? 0 : relays.end) /* another if the relay has another handle */
            if (moe_box(call, link)->pieces.count != launch->crossing.pieces)
                refuse_handle(launch);
        if (piece + 1 == launch->crossing.pieces)
            weft_release_stream();
        if (!sum_results(launch, &own, tokens, &places))
            return false;
    }
    return true;
}

WEFT_EARLY_KERNEL(weft_moe_combines_across, struct moe_launch, given)
{
    arguments *launch = prepare_block(given, true);
    const struct moe_call *call = &launch->call;

    weft_await_stream();
    if (weft_block_index() == call->shape.blocks) {
        only_post(launch, true);
        return;
    }
    uint64_t epoch = send_results(launch, true);
    if (!epoch || !call->receives || !await_flags(launch, epoch, call->signature) ||
        !sum_relayed(epoch) || (is_poster(launch) && !put_boxes(epoch, call->signature)))
        return;
    if (sum_own_by_pieces(launch, epoch))
        give_receipts(&call->shape, epoch);
}
