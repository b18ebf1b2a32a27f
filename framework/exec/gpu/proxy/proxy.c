/*
 * For each traffic, the proxy serves the current job and, if it is known already, the next. That
 * takes two waits out of a row of calls:
 *
 * - The next job's receives are posted before its kernel starts, so that their clear-to-send has
 *   reached the peer by the time that it has the data.
 * - The current kernel may end while its last sends are still in their slots. The next kernel has
 *   the other half of the pool. Until the current job is finished, it is not told that its sends
 *   have left, or if it has none, that its receives have arrived. So it cannot end before that, and
 *   the kernel after it finds this half free.
 *
 * The last kernel of a row has no next, so once that has ended, all messages have left.
 */
#include "exec/gpu/proxy/proxy.h"

#include "exec/gpu/proxy/stream.h"
#include "transfer/channel.h"

struct running_job {
    struct weft_gpu_job *job; /* or NULL */
    bool must_await_sends;    /* its kernel must, since some are read from the caller's buffer */
    bool has_sends;
    WEFT_ARRAY(struct weft_net_stream) streams;
};

struct weft_proxy {
    struct weft_comm *comm;
    const struct weft_fifos *fifos;
    struct weft_gpu_jobs *jobs;
    struct running_job current[WEFT_GPU_TRAFFICS], next[WEFT_GPU_TRAFFICS];
    struct weft_proxy_end ends[]; /* as in the table of FIFOs; only those to the net are used */
};

struct weft_proxy *weft_proxy_new(struct weft_comm *comm, const struct weft_fifos *fifos,
                                  struct weft_gpu_jobs *jobs)
{
    size_t ends = fifos->has_net ? fifos->count : 0;
    struct weft_proxy *proxy = calloc(1, sizeof(*proxy) + ends * sizeof(*proxy->ends));

    if (!proxy)
        return NULL;
    *proxy = (struct weft_proxy){ .comm = comm, .fifos = fifos, .jobs = jobs };
    for (size_t i = 0; i < ends; i++)
        proxy->ends[i].fifo = &fifos->ends[i];
    return proxy;
}

static struct weft_news *news_for(const struct weft_proxy *proxy, const struct weft_gpu_job *job)
{
    return &proxy->fifos->news[weft_news_index(weft_traffic_of(&job->task), job->half)];
}

/* The program lists its operands by stream. */
static weft_status begin_job(struct weft_proxy *proxy, struct running_job *running,
                             enum weft_traffic traffic)
{
    struct weft_gpu_job *job = weft_jobs_take(proxy->jobs, traffic);
    struct weft_net_stream *stream = NULL;

    if (!job)
        return WEFT_OK;
    running->job = job;
    running->must_await_sends = job->is_captured && !job->successor;
    running->has_sends = false;
    running->streams.count = 0;
    for (size_t i = 0; i < job->program->net_count; i++) {
        const struct weft_net_operand *operand = &job->program->net[i];
        if (!stream || operand->stream != stream->first->stream) {
            if (!WEFT_RESERVE(running->streams, 1))
                return weft_fail_memory();
            stream = &running->streams.items[running->streams.count++];
            *stream = (struct weft_net_stream){
                .job = job,
                .ends = proxy->ends,
                .news = news_for(proxy, job),
                .half = weft_pool_half(proxy->fifos, traffic, job->half),
                .first = operand,
                .operand = operand,
            };
        }
        stream->end = operand + 1;
        running->has_sends |= operand->sends;
        if (operand->sends && operand->place != WEFT_IN_SLOT)
            running->must_await_sends = true;

        struct weft_proxy_end *ends = &proxy->ends[operand->fifo.index + stream->half.end_offset];
        for (uint32_t block = 0; block < operand->instruction.blocks; block++)
            ends[block].before_job = ends[block].taken;
    }
    return WEFT_OK;
}

static bool has_more_to_take(const struct running_job *running, bool sends)
{
    for (size_t i = 0; i < running->streams.count; i++)
        if (running->streams.items[i].operand && running->streams.items[i].first->sends == sends)
            return true;
    return false;
}

static weft_status serve_current(const struct weft_proxy *proxy, struct running_job *current,
                                 bool *moved)
{
    bool is_finished = true;

    for (size_t i = 0; i < current->streams.count; i++) {
        struct weft_net_stream *stream = &current->streams.items[i];
        weft_status status = weft_stream_take(stream, moved);
        if (status == WEFT_OK)
            status = weft_stream_drive(stream, moved);
        if (status != WEFT_OK)
            return status;
        weft_stream_tell(stream);
        if (!weft_stream_is_finished(stream))
            is_finished = false;
    }
    if (is_finished) {
        /* A captured job has the same name in its next replay. */
        __atomic_store_n(&news_for(proxy, current->job)->words[0], 0, __ATOMIC_RELEASE);
        weft_job_finish(current->job);
        current->job = NULL;
    }
    return WEFT_OK;
}

/* A link's messages keep their order, so the current job's are taken up first. */
static weft_status serve_next(struct running_job *next, const struct running_job *current,
                              bool *moved)
{
    bool must_wait[] = { has_more_to_take(current, false), has_more_to_take(current, true) };
    weft_status status = WEFT_OK;

    for (size_t i = 0; i < next->streams.count && status == WEFT_OK; i++) {
        struct weft_net_stream *stream = &next->streams.items[i];
        if (must_wait[stream->first->sends])
            continue;
        status = weft_stream_take(stream, moved);
        if (status == WEFT_OK)
            status = weft_stream_drive(stream, moved);
        if (status == WEFT_OK && next->has_sends && !stream->first->sends)
            weft_stream_tell(stream);
    }
    return status;
}

static weft_status serve_traffic(struct weft_proxy *proxy, enum weft_traffic traffic, bool *moved)
{
    struct running_job *current = &proxy->current[traffic];
    struct running_job *next = &proxy->next[traffic];

    weft_status status = current->job ? WEFT_OK : begin_job(proxy, current, traffic);
    if (status != WEFT_OK || !current->job)
        return status;
    status = serve_current(proxy, current, moved);
    if (status != WEFT_OK)
        return status;
    if (!current->job) {
        struct running_job finished = *current;
        *current = *next;
        *next = finished;
        return WEFT_OK;
    }

    if (next->job)
        return serve_next(next, current, moved);
    status = begin_job(proxy, next, traffic);
    if (next->job && !current->must_await_sends)
        __atomic_store_n(&news_for(proxy, current->job)->words[0], weft_job_name(current->job),
                         __ATOMIC_RELEASE);
    return status;
}

weft_status weft_proxy_progress(struct weft_proxy *proxy, bool *moved)
{
    weft_status status = serve_traffic(proxy, WEFT_TRAFFIC_COLLECTIVE, moved);

    return status == WEFT_OK ? serve_traffic(proxy, WEFT_TRAFFIC_P2P, moved) : status;
}

bool weft_proxy_is_busy(const struct weft_proxy *proxy)
{
    return proxy->current[WEFT_TRAFFIC_COLLECTIVE].job || proxy->current[WEFT_TRAFFIC_P2P].job;
}

static void cancel_job(struct running_job *running)
{
    for (size_t i = 0; running->job && i < running->streams.count; i++)
        weft_stream_cancel(&running->streams.items[i]);
    running->job = NULL;
}

void weft_proxy_cancel(struct weft_proxy *proxy)
{
    for (int traffic = 0; traffic < WEFT_GPU_TRAFFICS; traffic++) {
        cancel_job(&proxy->current[traffic]);
        cancel_job(&proxy->next[traffic]);
    }
    weft_transfers_close(proxy->comm);
}

void weft_proxy_free(struct weft_proxy *proxy)
{
    for (int traffic = 0; proxy && traffic < WEFT_GPU_TRAFFICS; traffic++) {
        free(proxy->current[traffic].streams.items);
        free(proxy->next[traffic].streams.items);
    }
    free(proxy);
}
