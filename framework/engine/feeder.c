#include "engine/feeder.h"

#include "base/system.h"
#include "engine/waiter.h"

#define WATCH_SECONDS 0.02
#define REPLAY_POLL_SECONDS 1e-3 /* nothing tells of a graph's launch */
#define EXPLAIN_SECONDS 1.5

struct job {
    struct job *next;
    uint64_t number;
    bool captured;
    struct weft_batch batch; /* only its tasks */
};

struct weft_feeder {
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

static void fail(const struct weft_feeder *feeder, weft_status status)
{
    weft_control_fail(feeder->comm->control, status);
    feeder->accel->abort(feeder->context);
    weft_comm_raise(feeder->comm);
}

static struct job *take_job(struct weft_feeder *feeder, uint64_t number)
{
    pthread_mutex_lock(&feeder->lock);
    struct job **at = &feeder->queued;
    while (*at && (*at)->number != number)
        at = &(*at)->next;
    struct job *job = *at;
    if (job) {
        *at = job->next;
        job->next = NULL;
        feeder->queued_end = *at ? feeder->queued_end : at;
    } else {
        for (job = feeder->captured; job && job->number != number;)
            job = job->next;
    }
    pthread_mutex_unlock(&feeder->lock);
    return job;
}

static void run_job(struct weft_feeder *feeder, uint64_t number)
{
    struct job *job = take_job(feeder, number);

    if (job)
        weft_run_tasks(job->batch.tasks.items, job->batch.tasks.count);
    if (weft_trouble_status(&feeder->comm->health.failure) != WEFT_OK)
        feeder->accel->abort(feeder->context);
    feeder->accel->dismiss_worker(feeder->context);
    if (job && !job->captured)
        free_jobs(job);
}

static weft_status watch_kernel(struct weft_feeder *feeder, const struct weft_module *module,
                                double now)
{
    struct weft_task task = { .comm = feeder->comm };
    struct weft_kernel_wait wait = { .peer = -1 };

    weft_status status = module->ops.coll.watch(module->context, &wait);
    if (status == WEFT_OK) {
        feeder->comm->dashboard->running = 0;
        *feeder->comm->dashboard->waiting = '\0';
        return WEFT_OK;
    }
    weft_history_find_by_low_bits(&feeder->comm->dashboard->history, wait.sequence, &task.record);
    feeder->comm->dashboard->running = task.record.sequence;
    if (status != WEFT_IN_PROGRESS)
        return weft_watch_explain(
            &task, status, &(struct weft_progress){ .mismatch = wait.mismatch, .peer = wait.peer });
    if (wait.sequence != feeder->wait.sequence || wait.step != feeder->wait.step) {
        feeder->wait = wait;
        feeder->waiting_since = now;
        feeder->stall = (struct weft_stall){ 0 };
    }
    double seconds = now - feeder->waiting_since;
    return seconds > WEFT_WATCH_AFTER_SECONDS
               ? weft_watch_stall(&feeder->stall, &task, wait.peer, seconds)
               : WEFT_OK;
}

static bool is_stopping(struct weft_feeder *feeder)
{
    pthread_mutex_lock(&feeder->lock);
    bool stopping = feeder->stopping;
    pthread_mutex_unlock(&feeder->lock);
    return stopping;
}

static void watch(struct weft_feeder *feeder, double now)
{
    const struct weft_module *module;
    weft_status status = WEFT_OK;
    size_t cursor = 0;

    if (weft_trouble_status(&feeder->comm->health.failure) != WEFT_OK) {
        feeder->accel->abort(feeder->context);
        return;
    }
    while (status == WEFT_OK &&
           (module = weft_runtime_next(feeder->comm->runtime, WEFT_KIND_COLL, &cursor)))
        if (module->ops.coll.watch)
            status = watch_kernel(feeder, module, now);
    if (status == WEFT_OK)
        status = feeder->accel->health(feeder->context);
    if (status != WEFT_OK && !is_stopping(feeder)) /* stopping raises the kernels' flag too */
        fail(feeder, status);
}

/* False once it is time to stop. */
static bool rest(struct weft_feeder *feeder, struct weft_waiter *waiter)
{
    pthread_mutex_lock(&feeder->lock);
    bool expects = feeder->queued || feeder->captured;
    bool stopping = feeder->stopping;
    if (!expects && !stopping && waiter->seconds > waiter->spin_seconds) {
        struct timespec until = weft_timespec(weft_now() + WATCH_SECONDS);
        pthread_cond_clockwait(&feeder->changed, &feeder->lock, CLOCK_MONOTONIC, &until);
        *waiter =
            feeder->queued ? (struct weft_waiter){ .spin_seconds = waiter->spin_seconds } : *waiter;
    }
    pthread_mutex_unlock(&feeder->lock);
    if (expects && waiter->seconds > 16 * REPLAY_POLL_SECONDS)
        weft_sleep(REPLAY_POLL_SECONDS);
    else if (expects || waiter->seconds <= waiter->spin_seconds)
        weft_waiter_rest(waiter);
    return !stopping;
}

static void *serve(void *argument)
{
    struct weft_feeder *feeder = argument;
    const struct weft_waiter fresh = { .spin_seconds = weft_comm_spin_seconds(feeder->comm) };
    struct weft_waiter waiter = fresh;
    double watched_at = 0;

    do {
        for (uint64_t number; (number = feeder->accel->worker_job(feeder->context)); waiter = fresh)
            run_job(feeder, number);
        double now = weft_now();
        if (now - watched_at >= WATCH_SECONDS) {
            watched_at = now;
            watch(feeder, now);
        }
    } while (rest(feeder, &waiter));
    return NULL;
}

weft_status weft_feeder_start(struct weft_comm *comm, struct weft_feeder **feeder)
{
    struct weft_feeder *made = malloc(sizeof(*made));
    if (!made)
        return weft_fail_memory();
    *made = (struct weft_feeder){ .comm = comm,
                                  .accel = &comm->accel->ops.accel,
                                  .context = comm->accel->context,
                                  .lock = PTHREAD_MUTEX_INITIALIZER,
                                  .changed = PTHREAD_COND_INITIALIZER,
                                  .queued_end = &made->queued };
    weft_status status = weft_thread_start(&made->thread, "weft-feeder", serve, made);
    if (status == WEFT_OK)
        *feeder = made;
    else
        free(made);
    return status;
}

weft_status weft_feeder_launch(struct weft_feeder *feeder, struct weft_batch *job,
                               weft_stream stream, bool captured)
{
    struct job *kept = malloc(sizeof(*kept));
    if (!kept)
        return weft_fail_memory();
    uint64_t number = ++feeder->launched;
    *kept = (struct job){ .number = number, .captured = captured, .batch = *job };
    memset(job, 0, sizeof(*job));

    pthread_mutex_lock(&feeder->lock);
    if (captured) {
        kept->next = feeder->captured;
        feeder->captured = kept;
    } else {
        *feeder->queued_end = kept;
        feeder->queued_end = &kept->next;
    }
    pthread_cond_signal(&feeder->changed);
    pthread_mutex_unlock(&feeder->lock);
    return feeder->accel->launch_worker(feeder->context, stream, number);
}

void weft_feeder_catch_up(struct weft_feeder *feeder)
{
    const struct weft_trouble *failure = &feeder->comm->health.failure;

    if (weft_trouble_status(failure) != WEFT_OK)
        return;
    weft_status status = feeder->accel->query(feeder->context);
    if (status != WEFT_OK && status != WEFT_IN_PROGRESS)
        fail(feeder, status);
    /* A kernel that gave up has raised the flag, and the thread is finding out why. */
    for (double until = weft_now() + EXPLAIN_SECONDS;
         weft_accel_is_aborted(&feeder->comm->accel_properties) &&
         weft_trouble_status(failure) == WEFT_OK && weft_now() < until;)
        weft_sleep(1e-3);
}

void weft_feeder_drain(struct weft_feeder *feeder)
{
    struct weft_waiter waiter = { 0 };

    while (feeder->accel->query(feeder->context) == WEFT_IN_PROGRESS)
        weft_waiter_rest(&waiter);
}

void weft_feeder_stop(struct weft_feeder *feeder)
{
    if (!feeder)
        return;
    weft_feeder_drain(feeder);
    pthread_mutex_lock(&feeder->lock);
    feeder->stopping = true;
    pthread_cond_signal(&feeder->changed);
    pthread_mutex_unlock(&feeder->lock);
    feeder->accel->abort(feeder->context); /* frees the thread if the GPU has died under a job */
    pthread_join(feeder->thread, NULL);
    free_jobs(feeder->queued);
    free_jobs(feeder->captured);
    free(feeder);
}
