#include "exec_gpu/host_fed/worker.h"

#include "base/system.h"
#include "base/waiter.h"
#include "diagnosis/failure.h"
#include "diagnosis/sign.h"
#include "exec_gpu/host_fed/staging.h"
#include "exec_gpu/monitor.h"

#define REPLAY_POLL_SECONDS 1e-3 /* nothing tells of a graph's launch */

struct job {
    struct job *next;
    uint64_t number;
    bool captured;
    struct weft_batch batch; /* only its tasks */
};

struct weft_host_fed {
    struct weft_comm *comm;
    const struct weft_accel_ops *accel;
    void *context;
    struct weft_staging *staging;
    pthread_t thread;
    pthread_mutex_t checking;
    bool has_thread; /* under that lock; false from when it is told to stop */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct job *queued, **queued_end; /* in the order they will run */
    struct job *captured;
    uint64_t launched;
    bool stopping;

    struct weft_monitor monitor; /* the thread's own */
};

static void free_jobs(struct job *job)
{
    for (struct job *next; job; job = next) {
        next = job->next;
        weft_batch_clear(&job->batch);
        free(job);
    }
}

static struct job *take_job(struct weft_host_fed *worker, uint64_t number)
{
    pthread_mutex_lock(&worker->lock);
    struct job **at = &worker->queued;
    while (*at && (*at)->number != number)
        at = &(*at)->next;
    struct job *job = *at;
    if (job) {
        *at = job->next;
        job->next = NULL;
        worker->queued_end = *at ? worker->queued_end : at;
    } else {
        for (job = worker->captured; job && job->number != number;)
            job = job->next;
    }
    pthread_mutex_unlock(&worker->lock);
    return job;
}

static void run_job(struct weft_host_fed *worker, uint64_t number)
{
    struct job *job = take_job(worker, number);

    if (job)
        weft_run_tasks(job->batch.tasks.items, job->batch.tasks.count);
    if (weft_comm_has_failed(worker->comm))
        worker->accel->abort(worker->context);
    worker->accel->dismiss_worker(worker->context);
    if (job && !job->captured)
        free_jobs(job);
}

/* False once it is time to stop. */
static bool rest(struct weft_host_fed *worker, struct weft_waiter *waiter)
{
    pthread_mutex_lock(&worker->lock);
    bool expects = worker->queued || worker->captured;
    bool stopping = worker->stopping;
    if (!expects && !stopping && waiter->seconds > waiter->spin_seconds) {
        struct timespec until = weft_timespec(weft_now() + WEFT_MONITOR_SECONDS);
        pthread_cond_clockwait(&worker->changed, &worker->lock, CLOCK_MONOTONIC, &until);
        *waiter =
            worker->queued ? (struct weft_waiter){ .spin_seconds = waiter->spin_seconds } : *waiter;
    }
    pthread_mutex_unlock(&worker->lock);
    if (expects && waiter->seconds > 16 * REPLAY_POLL_SECONDS)
        weft_sleep(REPLAY_POLL_SECONDS);
    else if (expects || waiter->seconds <= waiter->spin_seconds)
        weft_waiter_rest(waiter);
    return !stopping;
}

static void *serve(void *argument)
{
    struct weft_host_fed *worker = argument;
    const struct weft_waiter fresh = { .spin_seconds = weft_comm_spin_seconds(worker->comm) };
    struct weft_waiter waiter = fresh;

    do {
        for (uint64_t number; (number = worker->accel->worker_job(worker->context)); waiter = fresh)
            run_job(worker, number);
        double now = weft_now();
        /* Stopping raises the kernels' flag too, which is then no failure. */
        pthread_mutex_lock(&worker->checking);
        if (now - worker->monitor.checked_at >= WEFT_MONITOR_SECONDS && worker->has_thread)
            weft_monitor_check(&worker->monitor, now);
        pthread_mutex_unlock(&worker->checking);
    } while (rest(worker, &waiter));
    return NULL;
}

weft_status weft_host_fed_open(struct weft_comm *comm, struct weft_host_fed **self)
{
    struct weft_host_fed *made = *self = malloc(sizeof(*made));
    if (!made)
        return weft_fail_memory();
    *made = (struct weft_host_fed){ .comm = comm,
                                    .accel = &comm->accel->ops.accel,
                                    .context = comm->accel->context,
                                    .checking = PTHREAD_MUTEX_INITIALIZER,
                                    .lock = PTHREAD_MUTEX_INITIALIZER,
                                    .changed = PTHREAD_COND_INITIALIZER,
                                    .queued_end = &made->queued,
                                    .monitor.comm = comm };
    weft_status status = weft_staging_open(comm, &made->staging);
    pthread_mutex_lock(&made->checking);
    if (status == WEFT_OK)
        status = weft_thread_start(&made->thread, "weft-worker", serve, made);
    made->has_thread = status == WEFT_OK;
    pthread_mutex_unlock(&made->checking);
    return status;
}

/* Takes the tasks of @p job. A captured one is kept, for its replays, until the end. */
static weft_status launch_job(struct weft_host_fed *worker, struct weft_batch *job,
                              weft_stream stream, bool captured)
{
    struct job *kept = malloc(sizeof(*kept));
    if (!kept)
        return weft_fail_memory();
    uint64_t number = ++worker->launched;
    *kept = (struct job){ .number = number, .captured = captured, .batch = *job };
    memset(job, 0, sizeof(*job));

    pthread_mutex_lock(&worker->lock);
    if (captured) {
        kept->next = worker->captured;
        worker->captured = kept;
    } else {
        *worker->queued_end = kept;
        worker->queued_end = &kept->next;
    }
    pthread_cond_signal(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
    return worker->accel->launch_worker(worker->context, stream, number);
}

weft_status weft_host_fed_launch_next(struct weft_host_fed *self, struct weft_comm_queue *queue)
{
    struct weft_task *first = queue->next;
    size_t plans = 0;

    for (; queue->next < queue->end; queue->next++) {
        struct weft_task *task = queue->next;
        if (task->comm != queue->comm || task->kind != WEFT_TASK_COLLECTIVE)
            continue;
        bool has_kernel = task->choice && !task->choice->module->ops.coll.plan;
        if (has_kernel && plans)
            break;
        weft_task_sign(task);
        if (has_kernel)
            return task->choice->module->ops.coll.enqueue(task->choice->module->context,
                                                          task->choice->offer.algorithm,
                                                          &queue->next++->call, queue->stream);
        plans += task->choice != NULL;
    }
    queue->finished = queue->next == queue->end;
    bool has_p2p = queue->finished && queue->has_p2p;
    if (!plans && !has_p2p)
        return WEFT_OK;

    struct weft_batch job = { 0 };
    weft_status status = WEFT_OK;
    for (const struct weft_task *task = queue->first; task < queue->next && status == WEFT_OK;
         task++)
        if (task->comm == queue->comm &&
            (task->kind == WEFT_TASK_COLLECTIVE ? task >= first && task->choice : has_p2p))
            status = weft_batch_keep(&job, task);
    if (status == WEFT_OK)
        status = launch_job(self, &job, queue->stream, queue->capture != 0);
    weft_batch_clear(&job);
    return status;
}

void weft_host_fed_stop(struct weft_host_fed *self)
{
    if (!self || !self->has_thread)
        return;
    pthread_mutex_lock(&self->checking);
    self->has_thread = false;
    pthread_mutex_unlock(&self->checking);
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
    self->accel->abort(self->context); /* frees the thread if the GPU has died under a job */
    pthread_join(self->thread, NULL);
}

void weft_host_fed_close(struct weft_host_fed *self)
{
    if (!self)
        return;
    weft_staging_close(self->comm, self->staging);
    free_jobs(self->queued);
    free_jobs(self->captured);
    free(self);
}
