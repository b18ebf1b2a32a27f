#include "exec/gpu/proxy/proxy.h"

#include <sys/param.h>

#include "diagnosis/stall.h"
#include "transfer/channel.h"

#define MOST_STREAMS (2 * WEFT_P2P_NET_FIFOS)

/** A message between the time that its slot is ready and the time that the kernel hears of it. */
struct message {
    struct weft_transfer transfer;
    struct message *next;
    const struct weft_net_operand *operand;
    const struct weft_fifo *fifo;
    uint64_t step;
};

/** Goes through its operands' messages by wave, operand, slice and piece, as all other ends do. */
struct stream {
    const struct weft_net_operand *first, *end;
    const struct weft_net_operand *at; /* NULL once all have been taken */
    uint32_t wave;
    uint64_t slice, done;
    struct message *oldest, **newest;
};

struct running {
    struct weft_gpu_job *job; /* or NULL */
    WEFT_ARRAY(struct stream) streams;
};

struct weft_proxy {
    struct weft_comm *comm;
    struct weft_fifos *fifos;
    struct weft_gpu_jobs *jobs;
    struct running running[WEFT_GPU_TRAFFICS];
    uint32_t first_fifo;
    struct message messages[][WEFT_FIFO_MAX_SLOTS]; /* by FIFO, from that one */
};

struct weft_proxy *weft_proxy_new(struct weft_comm *comm, struct weft_fifos *fifos,
                                  struct weft_gpu_jobs *jobs)
{
    uint32_t first = fifos->pools[0][0].first;
    struct weft_proxy *proxy =
        calloc(1, sizeof(*proxy) + (fifos->count - first) * sizeof(proxy->messages[0]));

    if (proxy)
        *proxy = (struct weft_proxy){ comm, fifos, jobs, .first_fifo = first };
    return proxy;
}

static uint64_t wave_slices(const struct weft_net_order *order,
                            const struct weft_net_operand *operand)
{
    return (uint64_t)order->slices_per_wave * operand->instruction.blocks;
}

/* Move on to the first slice from here that exists. */
static void seek(const struct weft_net_order *order, struct stream *stream)
{
    while (stream->slice >= MIN(weft_slices_of(&stream->at->instruction),
                                (stream->wave + 1) * wave_slices(order, stream->at))) {
        if (++stream->at == stream->end) {
            stream->at = ++stream->wave < order->waves ? stream->first : NULL;
            if (!stream->at)
                return;
        }
        stream->slice = stream->wave * wave_slices(order, stream->at);
    }
}

static weft_status start(struct running *running, struct weft_gpu_job *job)
{
    const struct weft_kept_program *program = job->program;
    struct stream *stream = NULL;

    running->streams.count = 0;
    if (!WEFT_RESERVE(running->streams, MIN(program->net_count, MOST_STREAMS)))
        return weft_fail_memory();
    for (const struct weft_net_operand *each = program->net;
         each < program->net + program->net_count; each++) {
        if (!stream || each->stream != stream->first->stream) {
            stream = &running->streams.items[running->streams.count++];
            *stream = (struct stream){ .first = each, .at = each, .newest = &stream->oldest };
        }
        stream->end = each + 1;
    }
    running->job = job;
    return WEFT_OK;
}

/* Whether the kernel has filled the next slot; if so, *address is that of its header. */
static bool has_sent(const struct weft_fifo *fifo, uintptr_t *address)
{
    const uint64_t *header = fifo->headers + 2 * (fifo->step % fifo->nslots);
    uint64_t tag_word = __atomic_load_n(&header[0], __ATOMIC_ACQUIRE);
    uint64_t address_word = __atomic_load_n(&header[1], __ATOMIC_ACQUIRE);

    *address = address_word >> WEFT_HEADER_FLAG_BITS;
    return WEFT_HEADER_IS_OF(fifo->step, tag_word, address_word);
}

/* Whether the next slot is free; if so, *address is where the data goes, unless into the slot. */
static bool can_receive(const struct weft_fifo *fifo, const struct weft_call *call,
                        const struct stream *stream, uintptr_t *address)
{
    const struct weft_net_operand *operand = stream->at;
    const void *base = operand->place == WEFT_IN_SEND ? call->send : call->recv;

    *address = 0;
    if (operand->place != WEFT_IN_SLOT)
        *address =
            (operand->place == WEFT_AT_ADDRESS ? 0 : (uintptr_t)base) + operand->offset +
            (stream->slice * operand->instruction.slice + stream->done) * operand->instruction.size;
    return fifo->step - __atomic_load_n(fifo->head, __ATOMIC_ACQUIRE) < fifo->nslots;
}

/* WEFT_IN_PROGRESS if the kernel is not ready for the stream's next message. */
static weft_status take_next(struct weft_proxy *proxy, const struct weft_gpu_job *job,
                             struct stream *stream)
{
    const struct weft_net_operand *operand = stream->at;
    const struct weft_instruction *instruction = &operand->instruction;
    uint32_t index =
        operand->fifo + instruction->first_block + (uint32_t)(stream->slice % instruction->blocks);
    struct weft_fifo *fifo = &proxy->fifos->ends[index];
    uintptr_t address;

    if (!(operand->sends ? has_sent(fifo, &address)
                         : can_receive(fifo, &job->task.call, stream, &address)))
        return WEFT_IN_PROGRESS;
    struct weft_link *link =
        weft_link_to(proxy->comm, operand->peer, weft_traffic_of(&job->task), operand->sends);
    if (!link)
        return weft_fail_memory();

    uint64_t in_slice =
        MIN(instruction->slice, instruction->count - stream->slice * instruction->slice);
    uint64_t count = MIN(instruction->piece, in_slice - stream->done);
    size_t slot = fifo->step % fifo->nslots;
    struct message *message = &proxy->messages[index - proxy->first_fifo][slot];
    *message = (struct message){
        .transfer = { .link = link,
                      .ticket = link->next_ticket++,
                      /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
                      .data = address ? (char *)address : fifo->slots + slot * fifo->stride,
                      .bytes = count * instruction->size,
                      .tag = (int)((instruction->tag ^ job->task.call.signature) & INT_MAX),
                      .on_device = count && proxy->fifos->net_memory[operand->sends] },
        .operand = operand,
        .fifo = fifo,
        .step = fifo->step++,
    };
    *stream->newest = message;
    stream->newest = &message->next;

    stream->done = stream->done + count < in_slice ? stream->done + count : 0;
    stream->slice += !stream->done;
    seek(&job->program->net_order, stream);
    return WEFT_OK;
}

static void tell_kernel(const struct weft_gpu_job *job, const struct message *message)
{
    const struct weft_net_operand *operand = message->operand;
    uint64_t *header = message->fifo->headers + 2 * (message->step % message->fifo->nslots);

    if (operand->sends) {
        __atomic_store_n(message->fifo->head, message->step + 1, __ATOMIC_RELEASE);
        return;
    }
    uintptr_t address = operand->place == WEFT_IN_SLOT ? 0 : (uintptr_t)message->transfer.data;
    __atomic_store_n(&header[1], WEFT_HEADER_ADDRESS_WORD(message->step, address),
                     __ATOMIC_RELEASE);
    __atomic_store_n(
        &header[0],
        WEFT_HEADER_TAG_WORD(message->step, operand->instruction.tag ^ job->task.call.signature),
        __ATOMIC_RELEASE);
}

static weft_status explain(const struct weft_gpu_job *job, const struct weft_net_operand *operand,
                           weft_status status, const struct weft_progress *progress)
{
    struct weft_task task = job->task;

    if (weft_call_is_p2p(&task.call))
        task = weft_task_with_peer(task.comm, weft_p2p_class(operand->sends), operand->peer,
                                   operand->instruction.count, operand->instruction.type);
    return weft_explain_failure(&task, status, progress);
}

static weft_status drive_stream(struct weft_proxy *proxy, const struct weft_gpu_job *job,
                                struct stream *stream, bool *moved)
{
    struct weft_progress progress = { .peer = -1 };
    weft_status status = WEFT_OK;

    while (stream->at && (status = take_next(proxy, job, stream)) == WEFT_OK)
        *moved = true;
    if (status != WEFT_OK && status != WEFT_IN_PROGRESS)
        return status;
    for (struct message *each = stream->oldest; each; each = each->next) {
        status = each->transfer.link ? weft_transfer_drive(proxy->comm, &each->transfer, &progress)
                                     : WEFT_OK;
        if (status != WEFT_OK)
            return explain(job, each->operand, status, &progress);
        if (each != stream->oldest || each->transfer.link)
            continue;
        tell_kernel(job, each);
        stream->oldest = each->next;
        stream->newest = each->next ? stream->newest : &stream->oldest;
    }
    *moved |= progress.moved;
    return WEFT_OK;
}

static weft_status drive_job(struct weft_proxy *proxy, struct running *running, bool *moved)
{
    bool is_done = true;

    for (size_t i = 0; i < running->streams.count; i++) {
        struct stream *stream = &running->streams.items[i];
        weft_status status = drive_stream(proxy, running->job, stream, moved);
        if (status != WEFT_OK)
            return status;
        is_done &= !stream->at && !stream->oldest;
    }
    if (is_done) {
        proxy->jobs->wakeup.expected -= !running->job->is_captured;
        running->job->is_served = true;
        running->job = NULL;
    }
    return WEFT_OK;
}

/*
 * A kernel cannot end without the proxy, so none rings before the last one's call has been cleared.
 */
weft_status weft_proxy_progress(struct weft_proxy *proxy, bool *moved)
{
    weft_status status = WEFT_OK;

    for (int traffic = 0; traffic < WEFT_GPU_TRAFFICS && status == WEFT_OK; traffic++) {
        struct running *running = &proxy->running[traffic];
        uint64_t *doorbell = &proxy->jobs->doorbells->job[traffic];
        uintptr_t job = running->job ? 0 : __atomic_load_n(doorbell, __ATOMIC_ACQUIRE);
        if (job) {
            __atomic_store_n(doorbell, 0, __ATOMIC_SEQ_CST);
            status =
                start(running, (struct weft_gpu_job *)job); /* NOLINT(performance-no-int-to-ptr) */
        }
        if (running->job)
            status = drive_job(proxy, running, moved);
    }
    return status;
}

bool weft_proxy_is_busy(const struct weft_proxy *proxy)
{
    return proxy->running[0].job || proxy->running[1].job;
}

void weft_proxy_cancel(struct weft_proxy *proxy)
{
    for (struct running *each = proxy->running; each < proxy->running + WEFT_GPU_TRAFFICS; each++) {
        for (size_t i = 0; each->job && i < each->streams.count; i++)
            for (struct message *message = each->streams.items[i].oldest; message;
                 message = message->next)
                weft_transfer_cancel(&message->transfer);
        each->job = NULL;
    }
    weft_transfers_close(proxy->comm);
}

void weft_proxy_free(struct weft_proxy *proxy)
{
    for (int traffic = 0; proxy && traffic < WEFT_GPU_TRAFFICS; traffic++)
        free(proxy->running[traffic].streams.items);
    free(proxy);
}
