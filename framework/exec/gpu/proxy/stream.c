#include "exec/gpu/proxy/stream.h"

#include <sys/param.h>

#include "diagnosis/stall.h"
#include "diagnosis/status_page.h"

static uint32_t width_of(const struct weft_net_stream *stream)
{
    return stream->job->program->program.width;
}

/* The order of the messages */

/* The first slice of the stream's operand that belongs to @p wave. */
static uint64_t first_slice_of(const struct weft_net_stream *stream, uint64_t wave)
{
    return wave * stream->job->program->net_order.slices_per_wave *
           stream->operand->instruction.blocks;
}

/* Move on to the first slice from here that exists. */
static void seek(struct weft_net_stream *stream)
{
    while (stream->slice >= weft_slices_of(&stream->operand->instruction) ||
           stream->slice >= first_slice_of(stream, stream->wave + 1)) {
        stream->operand++;
        if (stream->operand == stream->end) {
            stream->operand = stream->first;
            stream->wave++;
        }
        if (stream->wave == stream->job->program->net_order.waves) {
            stream->operand = NULL;
            return;
        }
        stream->slice = first_slice_of(stream, stream->wave);
    }
}

/* Returns the elements of the stream's next message, and moves on to the one after it. */
static uint64_t advance(struct weft_net_stream *stream)
{
    const struct weft_instruction *instruction = &stream->operand->instruction;
    uint64_t width = width_of(stream);
    uint64_t begin = stream->slice * instruction->slice;
    uint64_t left = MIN(width * instruction->slice, instruction->count - begin) - stream->done;

    if (left > width * instruction->piece) {
        stream->done += instruction->piece;
        return instruction->piece;
    }
    stream->done = 0;
    stream->slice += width;
    seek(stream);
    return left;
}

/* Taking a message up */

/* Where the kernel has put its next message, or 0 if some block of the @p run has yet to. */
static uintptr_t address_to_send(const struct weft_proxy_end *run, uint32_t width)
{
    uintptr_t address = 0;

    for (const struct weft_proxy_end *end = run; end < run + width; end++) {
        const uint64_t *header = end->fifo->headers + 2 * (end->taken % WEFT_FIFO_MAX_SLOTS);
        uint64_t tag_word = __atomic_load_n(&header[0], __ATOMIC_ACQUIRE);
        uint64_t address_word = __atomic_load_n(&header[1], __ATOMIC_ACQUIRE);

        if (!WEFT_HEADER_IS_OF(end->taken, tag_word, address_word))
            return 0;
        if (end == run)
            address = address_word >> WEFT_HEADER_FLAG_BITS;
    }
    return address;
}

/* Whether the block is done with the message that last had the slot of its next one. */
static bool has_free_slot(const struct weft_proxy_end *end, uint32_t nslots)
{
    uint64_t last = end->taken - nslots;

    return end->taken - end->before_job < nslots ||
           __atomic_load_n(&end->fifo->head[last % WEFT_FIFO_MAX_SLOTS], __ATOMIC_ACQUIRE) >=
               last + WEFT_FIFO_MAX_SLOTS;
}

/* Where the stream's next message is to go, or 0 if the kernel has no room for it yet. */
static uintptr_t address_to_receive(const struct weft_net_stream *stream,
                                    const struct weft_proxy_end *run)
{
    const struct weft_net_operand *operand = stream->operand;
    const struct weft_instruction *instruction = &operand->instruction;
    uint32_t nslots = operand->fifo.nslots;

    for (const struct weft_proxy_end *end = run; end < run + width_of(stream); end++)
        if (!has_free_slot(end, nslots))
            return 0;
    if (operand->place == WEFT_IN_SLOT) {
        uint64_t runs_before = stream->slice % instruction->blocks / width_of(stream);
        uint64_t slot = runs_before * nslots + (run->taken - run->before_job) % nslots;
        return operand->fifo.slots + stream->half.slot_offset + slot * operand->fifo.stride;
    }

    /* The caller's buffer belongs to earlier kernels until the job's own has started. */
    if (!weft_job_has_started(stream->job))
        return 0;
    return weft_net_address(operand, &stream->job->task.call) +
           (stream->slice * instruction->slice + stream->done) * instruction->size;
}

/* WEFT_IN_PROGRESS if the kernel is not ready for the stream's next message. */
static weft_status take_next(struct weft_net_stream *stream)
{
    const struct weft_task *task = &stream->job->task;
    const struct weft_net_operand *operand = stream->operand;
    uint32_t first_block = (uint32_t)(stream->slice % operand->instruction.blocks);
    uint32_t first_end = operand->fifo.index + stream->half.end_offset + first_block;
    struct weft_proxy_end *run = &stream->ends[first_end];

    uintptr_t address =
        operand->sends ? address_to_send(run, width_of(stream)) : address_to_receive(stream, run);
    if (!address)
        return WEFT_IN_PROGRESS;
    struct weft_link *link =
        weft_link_to(task->comm, operand->peer, weft_traffic_of(task), operand->sends);
    if (!link)
        return weft_fail_memory();

    uint64_t count = advance(stream);
    struct weft_net_message *message = &run->messages[run->taken % WEFT_FIFO_MAX_SLOTS];
    *message = (struct weft_net_message){
        .transfer = { .link = link,
                      .ticket = link->next_ticket++,
                      .data = (char *)address, /* NOLINT(performance-no-int-to-ptr) */
                      .bytes = count * operand->instruction.size,
                      .tag = (int)((operand->instruction.tag ^ task->call.signature) & INT_MAX),
                      .on_device = count && operand->on_device },
        .operand = operand,
        .first_end = first_end,
    };
    if (stream->oldest)
        stream->newest->next = message;
    else
        stream->oldest = message;
    stream->newest = message;
    for (uint32_t i = 0; i < width_of(stream); i++)
        run[i].taken++;
    return WEFT_OK;
}

weft_status weft_stream_take(struct weft_net_stream *stream, bool *moved)
{
    while (stream->operand) {
        weft_status status = take_next(stream);
        if (status != WEFT_OK)
            return status == WEFT_IN_PROGRESS ? WEFT_OK : status;
        *moved = true;
    }
    return WEFT_OK;
}

/* On the net */

static weft_status explain(const struct weft_gpu_job *job, const struct weft_net_operand *operand,
                           weft_status status, const struct weft_progress *progress)
{
    struct weft_task task = job->task;

    if (weft_call_is_p2p(&task.call))
        task = weft_task_with_peer(task.comm, weft_p2p_class(operand->sends), operand->peer,
                                   operand->instruction.count, operand->instruction.type);
    else if (operand->calls_before)
        weft_history_find_by_low_bits(&task.comm->status_page->history,
                                      task.call.sequence + operand->calls_before, &task.record);
    return weft_explain_failure(&task, status, progress);
}

/* Testing a request drives its whole connection, so those behind it there can wait their turn. */
static bool needs_driving(const struct weft_transfer *transfer, const struct weft_link *driven)
{
    return transfer->link && (!transfer->request || transfer->link != driven || driven->nrails > 1);
}

weft_status weft_stream_drive(struct weft_net_stream *stream, bool *moved)
{
    struct weft_progress progress = { .peer = -1 };
    const struct weft_link *driven = NULL;

    for (struct weft_net_message *each = stream->oldest; each; each = each->next) {
        if (!needs_driving(&each->transfer, driven))
            continue;
        weft_status status =
            weft_transfer_drive(stream->job->task.comm, &each->transfer, &progress);
        if (status != WEFT_OK)
            return explain(stream->job, each->operand, status, &progress);
        driven = each->transfer.link;
    }
    *moved |= progress.moved;
    return WEFT_OK;
}

void weft_stream_cancel(struct weft_net_stream *stream)
{
    for (struct weft_net_message *each = stream->oldest; each; each = each->next)
        weft_transfer_cancel(&each->transfer);
}

void weft_stream_tell(struct weft_net_stream *stream)
{
    while (stream->oldest && !stream->oldest->transfer.link) {
        struct weft_proxy_end *run = &stream->ends[stream->oldest->first_end];

        for (struct weft_proxy_end *end = run; end < run + width_of(stream); end++)
            __atomic_store_n((uint8_t *)stream->news->words + end->fifo->count_at,
                             (uint8_t)++end->finished, __ATOMIC_RELEASE);
        stream->oldest = stream->oldest->next;
    }
}
