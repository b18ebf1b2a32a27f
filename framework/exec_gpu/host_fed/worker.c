#include "exec_gpu/host_fed/worker.h"

#include "base/system.h"
#include "base/waiter.h"

#define WATCH_SECONDS 0.02
#define REPLAY_POLL_SECONDS 1e-3 /* nothing tells of a graph's launch */
#define EXPLAIN_SECONDS 1.5

struct job {
    struct job *next;
    uint64_t number;
    bool captured;
    struct weft_batch batch; /* only its tasks */
};

struct weft_worker {
    struct weft_comm *comm;
    const struct weft_accel_ops *accel;
    void *context;
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct job *queued, **queued_end; /* in the order they will run */
    struct job *captured;
    uint64_t launched;
    bool stopping;

    /* The thread's own. */
    struct weft_kernel_wait wait;
    double waiting_since;
    struct weft_stall stall;
};

static void free_jobs(struct job *job)
{
    for (struct job *next; job; job = next) {
        next = job->next;
        weft_batch_clear(&job->batch);
        free(job);
    }
}

static void fail(const struct weft_worker *worker, weft_status status)
{
    weft_control_fail(worker->comm->control, status);
    worker->accel->abort(worker->context);
    weft_comm_raise(worker->comm);
}

static struct job *take_job(struct weft_worker *worker, uint64_t number)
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

static void run_job(struct weft_worker *worker, uint64_t number)
{
    struct job *job = take_job(worker, number);

    if (job)
        weft_run_tasks(job->batch.tasks.items, job->batch.tasks.count);
    if (weft_error_status(&worker->comm->health.failure) != WEFT_OK)
        worker->accel->abort(worker->context);
    worker->accel->dismiss_worker(worker->context);
    if (job && !job->captured)
        free_jobs(job);
}

static weft_status watch_kernel(struct weft_worker *worker, const struct weft_module *module,
                                double now)
{
    struct weft_task task = { .comm = worker->comm };
    struct weft_kernel_wait wait = { .peer = -1 };

    weft_status status = module->ops.coll.watch(module->context, &wait);
    if (status == WEFT_OK) {
        worker->comm->status_page->running = 0;
        *worker->comm->status_page->waiting = '\0';
        return WEFT_OK;
    }
    weft_history_find_by_low_bits(&worker->comm->status_page->history, wait.sequence, &task.record);
    worker->comm->status_page->running = task.record.sequence;
    if (status != WEFT_IN_PROGRESS)
        return weft_watch_explain(
            &task, status, &(struct weft_progress){ .mismatch = wait.mismatch, .peer = wait.peer });
    if (wait.sequence != worker->wait.sequence || wait.step != worker->wait.step) {
        worker->wait = wait;
        worker->waiting_since = now;
        worker->stall = (struct weft_stall){ 0 };
    }
    double seconds = now - worker->waiting_since;
    return seconds > WEFT_WATCH_AFTER_SECONDS
               ? weft_watch_stall(&worker->stall, &task, wait.peer, seconds)
               : WEFT_OK;
}

static bool is_stopping(struct weft_worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    bool stopping = worker->stopping;
    pthread_mutex_unlock(&worker->lock);
    return stopping;
}

static void watch(struct weft_worker *worker, double now)
{
    const struct weft_module *module;
    weft_status status = WEFT_OK;
    size_t cursor = 0;

    if (weft_error_status(&worker->comm->health.failure) != WEFT_OK) {
        worker->accel->abort(worker->context);
        return;
    }
    while (status == WEFT_OK &&
           (module = weft_runtime_next(worker->comm->runtime, WEFT_KIND_COLL, &cursor)))
        if (module->ops.coll.watch)
            status = watch_kernel(worker, module, now);
    if (status == WEFT_OK)
        status = worker->accel->health(worker->context);
    if (status != WEFT_OK && !is_stopping(worker)) /* stopping raises the kernels' flag too */
        fail(worker, status);
}

/* False once it is time to stop. */
static bool rest(struct weft_worker *worker, struct weft_waiter *waiter)
{
    pthread_mutex_lock(&worker->lock);
    bool expects = worker->queued || worker->captured;
    bool stopping = worker->stopping;
    if (!expects && !stopping && waiter->seconds > waiter->spin_seconds) {
        struct timespec until = weft_timespec(weft_now() + WATCH_SECONDS);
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
    struct weft_worker *worker = argument;
    const struct weft_waiter fresh = { .spin_seconds = weft_comm_spin_seconds(worker->comm) };
    struct weft_waiter waiter = fresh;
    double watched_at = 0;

    do {
        for (uint64_t number; (number = worker->accel->worker_job(worker->context)); waiter = fresh)
            run_job(worker, number);
        double now = weft_now();
        if (now - watched_at >= WATCH_SECONDS) {
            watched_at = now;
            watch(worker, now);
        }
    } while (rest(worker, &waiter));
    return NULL;
}

weft_status weft_worker_start(struct weft_comm *comm, struct weft_worker **worker)
{
    struct weft_worker *made = malloc(sizeof(*made));
    if (!made)
        return weft_fail_memory();
    *made = (struct weft_worker){ .comm = comm,
                                  .accel = &comm->accel->ops.accel,
                                  .context = comm->accel->context,
                                  .lock = PTHREAD_MUTEX_INITIALIZER,
                                  .changed = PTHREAD_COND_INITIALIZER,
                                  .queued_end = &made->queued };
    weft_status status = weft_thread_start(&made->thread, "weft-worker", serve, made);
    if (status == WEFT_OK)
        *worker = made;
    else
        free(made);
    return status;
}

weft_status weft_worker_launch(struct weft_worker *worker, struct weft_batch *job,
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

void weft_worker_catch_up(struct weft_worker *worker)
{
    const struct weft_error_state *failure = &worker->comm->health.failure;

    if (weft_error_status(failure) != WEFT_OK)
        return;
    weft_status status = worker->accel->query(worker->context);
    if (status != WEFT_OK && status != WEFT_IN_PROGRESS)
        fail(worker, status);
    /* A kernel that gave up has raised the flag, and the thread is finding out why. */
    for (double until = weft_now() + EXPLAIN_SECONDS;
         weft_accel_is_aborted(&worker->comm->accel_properties) &&
         weft_error_status(failure) == WEFT_OK && weft_now() < until;)
        weft_sleep(1e-3);
}

void weft_worker_drain(struct weft_worker *worker)
{
    struct weft_waiter waiter = { 0 };

    while (worker->accel->query(worker->context) == WEFT_IN_PROGRESS)
        weft_waiter_rest(&waiter);
}

void weft_worker_stop(struct weft_worker *worker)
{
    if (!worker)
        return;
    weft_worker_drain(worker);
    pthread_mutex_lock(&worker->lock);
    worker->stopping = true;
    pthread_cond_signal(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
    worker->accel->abort(worker->context); /* frees the thread if the GPU has died under a job */
    pthread_join(worker->thread, NULL);
    free_jobs(worker->queued);
    free_jobs(worker->captured);
    free(worker);
}
