/* What the CPU and GPUs do alike at a call's start, and when its input is bad. */
#include <inttypes.h>

#include "coll_moe/moe.h"

/* It tells a handle from other memory, and from that of another exchange or shape of call. */
static uint32_t stamp_of(const struct moe_exchange *exchange, const struct moe_call *call)
{
    const uint32_t fields[] = { exchange->buffers->number, call->shape.rank, call->count,
                                call->layout,
                                weft_moe_is_padded(call->layout) ? call->capacity : 0 };
    uint64_t hash = 0;

    for (size_t i = 0; i < sizeof(fields) / sizeof(*fields); i++)
        hash = (hash + fields[i] + 1) * 0x9e3779b97f4a7c15U;
    return (uint32_t)(hash >> 32) | 1;
}

struct moe_call moe_call_of(const struct weft_moe_arguments *arguments, bool combines)
{
    const struct moe_exchange *exchange = arguments->exchange;
    const struct moe_shape *shape = &exchange->shape;
    struct moe_call call = { .shape = *shape,
                             .sends = arguments->sends,
                             .receives = arguments->receives,
                             .combines = combines };

    if (combines) {
        call.combine = arguments->combine;
        call.signature = MOE_COMBINE_CALL + call.combine.returns_weights;
        call.buffer = (uint32_t)call.combine.buffer;
        call.count = (uint32_t)call.combine.count;
        call.layout = call.combine.layout;
        call.capacity = (uint32_t)call.combine.capacity;
        call.handle = (int32_t *)call.combine.handle;
    } else {
        call.dispatch = arguments->dispatch;
        call.signature = (uint8_t)(MOE_DISPATCH_CALL + call.dispatch.format);
        call.buffer = (uint32_t)call.dispatch.buffer;
        call.count = (uint32_t)call.dispatch.count;
        call.layout = call.dispatch.layout;
        call.capacity = (uint32_t)call.dispatch.capacity;
        call.handle = call.dispatch.handle;
        call.format = call.dispatch.format;
        call.by_alignment = moe_divisor_of((uint32_t)call.dispatch.alignment);
    }
    call.groups = weft_moe_is_by_expert(call.layout) ? shape->local_experts : shape->nranks;
    call.rows = weft_moe_is_padded(call.layout) ? call.groups * call.capacity : call.capacity;
    call.stamp = stamp_of(exchange, &call);

    call.own_buffer = (char *)exchange->buffers->buffer + call.buffer * shape->buffer_bytes;
    call.is_in_place =
        (combines ? call.combine.rows : call.dispatch.rows) == call.own_buffer + shape->rows_at &&
        call.layout == WEFT_MOE_BY_RANK_PADDED && call.capacity == shape->max_tokens;
    return call;
}

static const char *name_of(int64_t signature)
{
    static const char *const names[] = {
        [MOE_EMPTY_CALL] = "a second dispatch or combine in a row",
        [MOE_DISPATCH_CALL + WEFT_MOE_PLAIN] = "a plain dispatch",
        [MOE_DISPATCH_CALL + WEFT_MOE_FP8] = "a dispatch of fp8",
        [MOE_DISPATCH_CALL + WEFT_MOE_TO_FP8] = "a dispatch to fp8",
        [MOE_COMBINE_CALL] = "a combine",
        [MOE_COMBINE_CALL + 1] = "a combine that returns weights",
    };

    return signature >= MOE_EMPTY_CALL && signature <= MOE_COMBINE_CALL + 1 ? names[signature]
                                                                            : "another call";
}

weft_status moe_fail(const struct moe *moe, const struct moe_fault *fault)
{
    const struct weft_services *services = moe->services;
    int rank = moe->comm->team->layout->rank;

    switch (fault->kind) {
    case MOE_BAD_ID:
        return services->fail(WEFT_INVALID_ARGUMENT, 0,
                              "token %u of rank %u names expert %" PRId64
                              ", which does not exist; ids count from 0, and -1 is none",
                              fault->token, fault->rank, fault->value);
    case MOE_REPEATED_ID:
        return services->fail(WEFT_INVALID_ARGUMENT, 0,
                              "token %u of rank %u names expert %" PRId64
                              " twice; give -1 for an id that is not used",
                              fault->token, fault->rank, fault->value);
    case MOE_OVER_CAPACITY:
        return services->fail(WEFT_INVALID_ARGUMENT, 0,
                              "rank %d has no row for token %u of rank %u within its capacity of "
                              "%" PRId64 "; raise the capacity",
                              rank, fault->token, fault->rank, fault->value);
    case MOE_NO_ROOM_TO_ALIGN:
        return services->fail(WEFT_INVALID_ARGUMENT, 0,
                              "rank %d needs %" PRId64 " rows to pad its last group to the "
                              "alignment; raise the capacity",
                              rank, fault->value);
    case MOE_BAD_HANDLE:
        return services->fail(WEFT_INVALID_ARGUMENT, 0,
                              "the handle of rank %d is not from a dispatch of this exchange with "
                              "the same count, layout and capacity, or has been overwritten",
                              rank);
    case MOE_OTHER_CALL:
        return services->fail(WEFT_INVALID_USAGE, 0,
                              "rank %d makes %s where rank %u makes %s; all ranks must make the "
                              "same calls",
                              rank, name_of(fault->token), fault->rank, name_of(fault->value));
    default:
        return services->fail(WEFT_INVALID_USAGE, 0,
                              "rank %d receives a dispatch or a combine that it has not sent; "
                              "replay graphs in the order of their capture",
                              rank);
    }
}
