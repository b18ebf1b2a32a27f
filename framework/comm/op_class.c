#include "comm/op_class.h"

#include <inttypes.h>
#include <stdio.h>
#include <weft/one_sided.h>

#include "base/error.h"

#define INVALID(...) weft_fail(WEFT_INVALID_ARGUMENT, 0, __VA_ARGS__)
#define DESCRIBE(...) weft_append(text, WEFT_CALL_TEXT_BYTES, __VA_ARGS__)

static weft_status check_rank(const char *role, int rank, const struct weft_layout *layout)
{
    if (rank >= 0 && rank < layout->nranks)
        return WEFT_OK;
    return INVALID("%s %d is not a rank from 0 to %d", role, rank, layout->nranks - 1);
}

static weft_status check_buffers(const struct weft_call *call, const struct weft_layout *layout)
{
    struct weft_blocks blocks = weft_call_blocks(call, layout);
    uintptr_t send = (uintptr_t)call->send;
    uintptr_t recv = (uintptr_t)call->recv;
    ptrdiff_t all_bytes;

    if (!call->count)
        return WEFT_OK;
    if (__builtin_mul_overflow(call->count, weft_type_size(call->type) * (size_t)layout->nranks,
                               &all_bytes))
        return INVALID("count %zu is more than memory can hold; it is in elements", call->count);
    if ((blocks.send && !send) || (blocks.recv && !recv))
        return INVALID("the %s buffer is NULL", blocks.send && !send ? "send" : "receive");

    size_t block = call->count * weft_type_size(call->type);
    if (!blocks.send || !blocks.recv || send + blocks.send * block <= recv ||
        recv + blocks.recv * block <= send)
        return WEFT_OK;
    size_t own = (size_t)layout->rank * block;
    if (send + (blocks.send > blocks.recv ? own : 0) ==
        recv + (blocks.recv > blocks.send ? own : 0))
        return WEFT_OK;
    return INVALID("the buffers overlap; keep them apart, or work in place, with %s",
                   blocks.send > blocks.recv   ? "recv == send + rank * count"
                   : blocks.send < blocks.recv ? "send == recv + rank * count"
                                               : "send == recv");
}

static weft_status check_side(const char *side, const void *buffer, const size_t *counts,
                              const size_t *displs, int nranks)
{
    size_t most = PTRDIFF_MAX / sizeof(double);

    if (!counts || !displs)
        return INVALID("the %s counts or displacements are NULL", side);
    for (int rank = 0; rank < nranks; rank++) {
        if (counts[rank] > most || (counts[rank] && displs[rank] > most - counts[rank]))
            return INVALID("the %s count or displacement for rank %d is more than memory can hold",
                           side, rank);
        if (counts[rank] && !buffer)
            return INVALID("the %s buffer is NULL", side);
    }
    return WEFT_OK;
}

/* The smaller buffer of a v-collective must miss every block of the larger, or be this rank's. */
static weft_status check_own_block(const struct weft_call *call, const struct weft_layout *layout)
{
    bool gathers = call->collective == WEFT_ALL_GATHERV || call->collective == WEFT_GATHERV;
    uintptr_t own = (uintptr_t)(gathers ? call->send : call->recv);
    size_t own_bytes = weft_call_span(call, layout, !gathers, layout->rank).bytes;

    for (int rank = 0; own_bytes && rank < layout->nranks; rank++) {
        struct weft_span span = weft_call_span(call, layout, !gathers, rank);
        uintptr_t block = (uintptr_t)span.data;
        if (span.bytes && own < block + span.bytes && block < own + own_bytes &&
            (own != block || rank != layout->rank))
            return INVALID("the buffers overlap; keep them apart, or work in place, with %s",
                           gathers ? "send == recv + displs[rank]" : "recv == send + displs[rank]");
    }
    return WEFT_OK;
}

static weft_status check_uneven(const struct weft_call *call, const struct weft_layout *layout)
{
    int rank = layout->rank;

    weft_status status =
        check_side("send", call->send, call->send_counts, call->send_displs, layout->nranks);
    if (status == WEFT_OK)
        status =
            check_side("receive", call->recv, call->recv_counts, call->recv_displs, layout->nranks);
    if (status != WEFT_OK)
        return status;
    if (call->send_counts[rank] != call->recv_counts[rank])
        return INVALID("rank %d sends itself %zu elements but receives %zu", rank,
                       call->send_counts[rank], call->recv_counts[rank]);
    return call->collective == WEFT_ALL_TO_ALLV ? WEFT_OK : check_own_block(call, layout);
}

static weft_status check_collective(const struct weft_call *call, const struct weft_layout *layout)
{
    if (check_rank("root", call->root, layout) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    if (WEFT_BIT_OPS >> call->op & 1 && weft_type_is_float(call->type))
        return INVALID("%s takes integers, not %s", weft_op_name(call->op),
                       weft_type_name(call->type));
    return weft_call_is_uneven(call) ? check_uneven(call, layout) : check_buffers(call, layout);
}

static weft_status check_p2p(const struct weft_call *call, const struct weft_layout *layout)
{
    bool from_any = call->p2p.is_tagged && !weft_call_sends(call) && call->peer == WEFT_ANY_PEER;

    if (!from_any && check_rank("peer", call->peer, layout) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    if (call->p2p.is_tagged && !layout->host_memory)
        return INVALID("tags need a communicator on the host");
    if (call->p2p.is_tagged && (call->peer == layout->rank || layout->nranks == 1))
        return INVALID("rank %d cannot exchange a tagged message with itself", layout->rank);
    return check_buffers(call, layout);
}

static weft_status check_one_sided(const struct weft_call *call, const struct weft_layout *layout)
{
    const struct weft_one_sided_arguments *arguments = &call->one_sided;

    if (arguments->signal < 0 || arguments->signal >= WEFT_SIGNALS)
        return INVALID("signal %d is not from 0 to %d", arguments->signal, WEFT_SIGNALS - 1);
    if (check_rank("peer", call->peer, layout) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    if (arguments->signals > INT32_MAX)
        return INVALID("count %zu is above the limit of %d", arguments->signals, INT32_MAX);
    return check_buffers(call, layout);
}

static void describe_collective(const struct weft_call *call, char text[WEFT_CALL_TEXT_BYTES])
{
    struct weft_record record = weft_record_of(call);

    weft_record_text(&record, text);
}

static void describe_p2p(const struct weft_call *call, char text[WEFT_CALL_TEXT_BYTES])
{
    DESCRIBE("(count %zu, %s, ", call->count, weft_type_name(call->type));
    if (call->peer == WEFT_ANY_PEER)
        DESCRIBE("any peer");
    else
        DESCRIBE("peer %d", call->peer);
    if (call->p2p.is_tagged)
        DESCRIBE(", tag %" PRIu64, call->p2p.tag);
    DESCRIBE(")");
}

static void describe_one_sided(const struct weft_call *call, char text[WEFT_CALL_TEXT_BYTES])
{
    DESCRIBE("(peer %d)", call->peer);
}

static void describe_moe(const struct weft_call *call, char text[WEFT_CALL_TEXT_BYTES])
{
    if (call->count)
        DESCRIBE("(%zu tokens)", call->count);
}

#define MOE .offered_as = WEFT_CLASS_DISPATCH, .describe = describe_moe
#define P2P .offered_as = WEFT_CLASS_SEND, .check = check_p2p, .describe = describe_p2p
#define ONE_SIDED                                                                                  \
    .offered_as = WEFT_CLASS_PUT, .check = check_one_sided, .describe = describe_one_sided

const struct weft_op_class_info weft_op_classes[WEFT_NUM_CLASSES] = {
    [WEFT_CLASS_COLLECTIVE] = { .name = "collective",
                                .reads = true,
                                .writes = true,
                                .offered_as = WEFT_CLASS_COLLECTIVE,
                                .check = check_collective,
                                .describe = describe_collective },
    [WEFT_CLASS_SEND] = { .name = "send", .reads = true, P2P },
    [WEFT_CLASS_RECV] = { .name = "recv", .writes = true, P2P },
    [WEFT_CLASS_PUT] = { .name = "put_signal", .reads = true, ONE_SIDED },
    [WEFT_CLASS_SIGNAL] = { .name = "signal", ONE_SIDED },
    [WEFT_CLASS_WAIT_SIGNAL] = { .name = "wait_signal", ONE_SIDED },
    [WEFT_CLASS_DISPATCH] = { .name = "moe_dispatch", MOE },
    [WEFT_CLASS_COMBINE] = { .name = "moe_combine", MOE },
};

const char *weft_call_name(const struct weft_call *call)
{
    return weft_call_is_collective(call) ? weft_collective_name(call->collective)
                                         : weft_op_classes[call->op_class].name;
}

void weft_call_text(const struct weft_call *call, char text[WEFT_CALL_TEXT_BYTES])
{
    snprintf(text, WEFT_CALL_TEXT_BYTES, "%s", weft_call_name(call));
    weft_op_classes[call->op_class].describe(call, text);
}

struct weft_span weft_call_span(const struct weft_call *call, const struct weft_layout *layout,
                                bool is_input, int index)
{
    const char *buffer = is_input ? call->send : call->recv;
    size_t size = weft_type_size(call->type);

    if (!weft_call_is_uneven(call)) {
        struct weft_blocks blocks = weft_call_blocks(call, layout);
        return (struct weft_span){ buffer,
                                   (is_input ? blocks.send : blocks.recv) * call->count * size };
    }
    size_t count = (is_input ? call->send_counts : call->recv_counts)[index];
    size_t start = (is_input ? call->send_displs : call->recv_displs)[index];
    return (struct weft_span){ count ? buffer + start * size : NULL, count * size };
}
