#include "exec/gpu/proxy/proxy.h"

#include <sys/param.h>

#include "diagnosis/stall.h"
#include "exec/gpu/fifo_sizes.h"
#include "transfer/channel.h"

/**
 * A message, from the time that its slot is ready until the kernel hears that it has gone or come.
 * It is one slice of each block in a run of `width`, or a piece of a slice if the width is 1.
 */
struct message {
    struct weft_transfer transfer;
    struct message *next;
    const struct weft_net_operand *operand;
    uint32_t first_end; /* in the table; the run's others follow it */
};

/** Goes through its operands' messages by wave, operand, slice and piece, as all other ends do. */
struct stream {
    const struct weft_net_operand *first, *end;
    const struct weft_net_operand *at; /* NULL once all have been taken */
    uint32_t wave;
    uint64_t slice; /* the first of the next message */
    uint64_t done;  /* elements of that slice */
    struct message *oldest, **newest;
};

struct running {
    struct weft_gpu_job *job; /* or NULL */
    WEFT_ARRAY(struct stream) streams;
};

/** The proxy's end of a FIFO. The step in fifos->ends counts the messages that it has taken up. */
struct end {
    uint64_t finished; /* of those */
    struct message messages[WEFT_FIFO_MAX_SLOTS];
};

struct weft_proxy {
    struct weft_comm *comm;
    struct weft_fifos *fifos;
    struct weft_gpu_jobs *jobs;
    struct running running[WEFT_GPU_TRAFFICS];
    uint32_t first_end;
    struct end ends[]; /* from that one of the table */
};

struct weft_proxy *weft_proxy_new(struct weft_comm *comm, struct weft_fifos *fifos,
                                  struct weft_gpu_jobs *jobs)
{
    uint32_t first = fifos->pools[0][0].first;
    struct weft_proxy *proxy =
        calloc(1, sizeof(*proxy) + (fifos->count - first) * sizeof(proxy->ends[0]));

    if (proxy)
        *proxy =
            (struct weft_proxy){ .comm = comm, .fifos = fifos, .jobs = jobs, .first_end = first };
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
    if (!WEFT_RESERVE(running->streams, MIN(program->net_count, 2 * WEFT_COLLECTIVE_NET_ENDS)))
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

static uint64_t *header_of(const struct weft_fifo *fifo, uint64_t step)
{
    return fifo->headers + 2 * (step % WEFT_FIFO_MAX_SLOTS);
}

/* Where the kernel has put its next message, or 0 if some block of the @p run has yet to. */
static uintptr_t address_to_send(const struct weft_fifo *run, uint32_t width)
{
    uint64_t address_word = 0;

    for (const struct weft_fifo *fifo = run + width; fifo-- > run;) {
        const uint64_t *header = header_of(fifo, fifo->step);
        uint64_t tag_word = __atomic_load_n(&header[0], __ATOMIC_ACQUIRE);

        address_word = __atomic_load_n(&header[1], __ATOMIC_ACQUIRE);
        if (!WEFT_HEADER_IS_OF(fifo->step, tag_word, address_word))
            return 0;
    }
    return address_word >> WEFT_HEADER_FLAG_BITS;
}

/* Where the stream's next message is to go, or 0 if some block of the @p run still has no room. */
static uintptr_t address_to_receive(const struct weft_fifo *run, uint32_t width,
                                    const struct weft_call *call, const struct stream *stream)
{
    const struct weft_net_operand *operand = stream->at;
    const struct weft_instruction *instruction = &operand->instruction;
    uint32_t nslots = operand->fifo.nslots;

    for (const struct weft_fifo *fifo = run; fifo < run + width; fifo++)
        if (fifo->step - __atomic_load_n(fifo->head, __ATOMIC_ACQUIRE) >= nslots)
            return 0;
    if (operand->place == WEFT_IN_SLOT) {
        uint64_t runs_before = stream->slice % instruction->blocks / width;
        return operand->fifo.slots +
               (runs_before * nslots + run->step % nslots) * operand->fifo.stride;
    }
    const void *buffer = operand->place == WEFT_IN_SEND ? call->send : call->recv;
    return (operand->place == WEFT_AT_ADDRESS ? 0 : (uintptr_t)buffer) + operand->offset +
           (stream->slice * instruction->slice + stream->done) * instruction->size;
}

/* Returns the elements of the stream's next message, and moves on to the one after it. */
static uint64_t advance(const struct weft_kept_program *program, struct stream *stream)
{
    const struct weft_instruction *instruction = &stream->at->instruction;
    uint64_t width = program->program.width;
    uint64_t begin = stream->slice * instruction->slice;
    uint64_t left = MIN(width * instruction->slice, instruction->count - begin) - stream->done;

    if (left > width * instruction->piece) {
        stream->done += instruction->piece;
        return instruction->piece;
    }
    stream->done = 0;
    stream->slice += width;
    seek(&program->net_order, stream);
    return left;
}

/* WEFT_IN_PROGRESS if the kernel is not ready for the stream's next message. */
static weft_status take_next(struct weft_proxy *proxy, const struct weft_gpu_job *job,
                             struct stream *stream)
{
    const struct weft_net_operand *operand = stream->at;
    const struct weft_instruction *instruction = &operand->instruction;
    uint32_t width = job->program->program.width;
    uint32_t first_end = operand->fifo.index + (uint32_t)(stream->slice % instruction->blocks);
    struct weft_fifo *run = &proxy->fifos->ends[first_end];

    uintptr_t address = operand->sends ? address_to_send(run, width)
                                       : address_to_receive(run, width, &job->task.call, stream);
    if (!address)
        return WEFT_IN_PROGRESS;
    struct weft_link *link =
        weft_link_to(proxy->comm, operand->peer, weft_traffic_of(&job->task), operand->sends);
    if (!link)
        return weft_fail_memory();

    uint64_t count = advance(job->program, stream);
    struct message *message =
        &proxy->ends[first_end - proxy->first_end].messages[run->step % WEFT_FIFO_MAX_SLOTS];
    *message = (struct message){
        .transfer = { .link = link,
                      .ticket = link->next_ticket++,
                      .data = (char *)address, /* NOLINT(performance-no-int-to-ptr) */
                      .bytes = count * instruction->size,
                      .tag = (int)((instruction->tag ^ job->task.call.signature) & INT_MAX),
                      .on_device = count && operand->on_device },
        .operand = operand,
        .first_end = first_end,
    };
    *stream->newest = message;
    stream->newest = &message->next;
    for (uint32_t i = 0; i < width; i++)
        run[i].step++;
    return WEFT_OK;
}

/* Each block of the run gets its slot back, or the address of its part. */
static void tell_kernel(struct weft_proxy *proxy, const struct weft_gpu_job *job,
                        const struct message *message)
{
    const struct weft_instruction *instruction = &message->operand->instruction;
    uintptr_t part = (uintptr_t)message->transfer.data;

    for (uint32_t i = 0; i < job->program->program.width; i++) {
        const struct weft_fifo *fifo = &proxy->fifos->ends[message->first_end + i];
        uint64_t step = proxy->ends[message->first_end + i - proxy->first_end].finished++;
        uint64_t *header = header_of(fifo, step);

        if (fifo->sends) {
            __atomic_store_n(fifo->head, step + 1, __ATOMIC_RELEASE);
            continue;
        }
        __atomic_store_n(&header[1], WEFT_HEADER_ADDRESS_WORD(step, part), __ATOMIC_RELEASE);
        __atomic_store_n(&header[0],
                         WEFT_HEADER_TAG_WORD(step, instruction->tag ^ job->task.call.signature),
                         __ATOMIC_RELEASE);
        part += instruction->slice * instruction->size;
    }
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

/* Testing a request drives its whole connection, so those behind it there can wait their turn. */
static bool needs_driving(const struct weft_transfer *transfer, const struct weft_link *driven)
{
    return transfer->link && (!transfer->request || transfer->link != driven || driven->nrails > 1);
}

static weft_status drive_stream(struct weft_proxy *proxy, const struct weft_gpu_job *job,
                                struct stream *stream, bool *moved)
{
    struct weft_progress progress = { .peer = -1 };
    const struct weft_link *driven = NULL;
    weft_status status = WEFT_OK;

    while (stream->at && (status = take_next(proxy, job, stream)) == WEFT_OK)
        *moved = true;
    if (status != WEFT_OK && status != WEFT_IN_PROGRESS)
        return status;
    for (struct message *each = stream->oldest; each; each = each->next) {
        if (needs_driving(&each->transfer, driven)) {
            status = weft_transfer_drive(proxy->comm, &each->transfer, &progress);
            if (status != WEFT_OK)
                return explain(job, each->operand, status, &progress);
            driven = each->transfer.link;
        }
        if (each != stream->oldest || each->transfer.link)
            continue;
        tell_kernel(proxy, job, each);
        stream->oldest = each->next;
        if (!each->next)
            stream->newest = &stream->oldest;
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
        if (!running->job->is_captured)
            proxy->jobs->wakeup.expected--;
        running->job->is_served = true;
        running->job = NULL;
    }
    return WEFT_OK;
}

/*
 * A kernel rings the doorbell as it starts. It cannot end without the proxy, so the next one cannot
 * ring before the doorbell has been cleared.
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
