#include "exec/gpu/proxy/jobs.h"

#include "base/list.h"
#include "exec/gpu/executor.h"
#include "memory/memory.h"

void weft_wakeup_signal(struct weft_wakeup *wakeup, long launches)
{
    pthread_mutex_lock(&wakeup->lock);
    wakeup->expected += launches;
    pthread_cond_signal(&wakeup->changed);
    pthread_mutex_unlock(&wakeup->lock);
}

static void free_job(struct weft_gpu_job *job)
{
    job->jobs->count--;
    weft_program_release(job->program);
    free(job);
}

static void release_captured(struct weft_holding *holding)
{
    struct weft_gpu_job *job = WEFT_CONTAINER(holding, struct weft_gpu_job, holding);
    struct weft_gpu_job **latest = &job->jobs->latest_captured[weft_traffic_of(&job->task)];

    pthread_mutex_lock(&job->jobs->lock);
    if (*latest == job)
        *latest = NULL;
    pthread_mutex_unlock(&job->jobs->lock);
    if (job->program->net_count)
        job->jobs->captured_net_jobs--;
    free_job(job);
}

/* The caller holds the lock. */
static void add_waiting(struct weft_gpu_jobs *jobs, struct weft_gpu_job *job)
{
    struct weft_job_queue *queue = &jobs->waiting[weft_traffic_of(&job->task)];

    job->begins_with = jobs->captured_net_jobs ? job->number : queue->latest_number;
    job->half = !queue->latest_half;
    queue->latest_number = job->number;
    queue->latest_half = job->half;
    if (queue->first)
        queue->last->next_waiting = job;
    else
        queue->first = job;
    queue->last = job;
}

/* Returns the job's doorbell. */
static uint64_t *add_captured(struct weft_gpu_jobs *jobs, struct weft_gpu_job *job)
{
    enum weft_traffic traffic = weft_traffic_of(&job->task);

    pthread_mutex_lock(&jobs->lock);
    struct weft_gpu_job *before = jobs->latest_captured[traffic];
    job->is_successor = before && before->graph == job->graph;
    if (job->is_successor) {
        before->successor = job;
        job->half = !before->half;
    }
    jobs->latest_captured[traffic] = job;
    pthread_mutex_unlock(&jobs->lock);
    jobs->captured_net_jobs++;
    return job->is_successor ? &jobs->doorbells->succeeded[traffic]
                             : &jobs->doorbells->captured[traffic];
}

static void use_half(struct weft_program_launch *launch, const struct weft_gpu_job *job)
{
    const struct weft_fifos *fifos = job->task.comm->gpu->fifos;
    enum weft_traffic traffic = weft_traffic_of(&job->task);
    size_t index = weft_news_index(traffic, job->half);

    if (job->is_successor)
        launch->spent_copy = &fifos->news_copies[weft_news_index(traffic, !job->half)];
    launch->half = weft_pool_half(fifos, traffic, job->half);
    launch->news = fifos->has_net ? &fifos->news[index] : NULL;
    launch->news_copy = &fifos->news_copies[index];
}

weft_status weft_jobs_add(struct weft_gpu_jobs *jobs, const struct weft_task *task,
                          struct weft_kept_program *program, struct weft_graph *graph,
                          struct weft_program_launch *launch)
{
    enum weft_traffic traffic = weft_traffic_of(task);
    bool uses_net = program->net_count > 0;
    struct weft_gpu_job *job = malloc(sizeof(*job));

    if (!job)
        return weft_fail_memory();
    *job = (struct weft_gpu_job){ .jobs = jobs,
                                  .program = program,
                                  .task = *task,
                                  .is_captured = graph != NULL,
                                  .graph = graph,
                                  .holding.release = release_captured,
                                  .number = ++jobs->launched };
    program->references++;
    jobs->count++;
    launch->doorbell_value = weft_job_name(job);
    if (graph) {
        launch->doorbell = uses_net ? add_captured(jobs, job) : NULL;
        use_half(launch, job);
        weft_graph_hold(&task->comm->memory->graphs, graph, &job->holding);
    } else {
        launch->doorbell = &jobs->doorbells->started[traffic];
        pthread_mutex_lock(&jobs->lock);
        job->next_kept = jobs->eager;
        jobs->eager = job;
        if (uses_net)
            add_waiting(jobs, job);
        use_half(launch, job);
        pthread_mutex_unlock(&jobs->lock);
    }
    if (uses_net)
        weft_wakeup_signal(&jobs->wakeup, graph ? 0 : 1);
    return WEFT_OK;
}

/* Kernels of one traffic run in turn, so all before this one have ended. */
static uint64_t latest_started(const struct weft_gpu_jobs *jobs, enum weft_traffic traffic)
{
    return __atomic_load_n(&jobs->doorbells->started[traffic], __ATOMIC_ACQUIRE);
}

/* Of a graph's successor, it holds only until the next one starts. */
bool weft_job_has_started(const struct weft_gpu_job *job)
{
    enum weft_traffic traffic = weft_traffic_of(&job->task);

    if (!job->is_captured)
        return latest_started(job->jobs, traffic) >= job->number;
    return !job->is_successor || __atomic_load_n(&job->jobs->doorbells->succeeded[traffic],
                                                 __ATOMIC_ACQUIRE) == (uintptr_t)job;
}

static struct weft_gpu_job *begin_replay(struct weft_gpu_jobs *jobs, struct weft_gpu_job *job)
{
    jobs->replaying[weft_traffic_of(&job->task)] = job->successor ? job : NULL;
    return job;
}

/* Its half of the pool is free once the kernel before it has started. */
static struct weft_gpu_job *take_successor(struct weft_gpu_jobs *jobs,
                                           const struct weft_gpu_job *job)
{
    bool may_begin = weft_job_has_started(job) || weft_job_has_started(job->successor);

    return may_begin ? begin_replay(jobs, job->successor) : NULL;
}

/*
 * A replayed kernel cannot end without the proxy. So its doorbell is cleared before the next rings
 * it, and an eager job that may begin comes before it.
 */
struct weft_gpu_job *weft_jobs_take(struct weft_gpu_jobs *jobs, enum weft_traffic traffic)
{
    uint64_t *doorbell = &jobs->doorbells->captured[traffic];
    uintptr_t replayed = __atomic_load_n(doorbell, __ATOMIC_ACQUIRE);
    struct weft_gpu_job *eager = jobs->waiting[traffic].first;

    if (jobs->replaying[traffic])
        return take_successor(jobs, jobs->replaying[traffic]);
    if (eager && latest_started(jobs, traffic) >= eager->begins_with) {
        pthread_mutex_lock(&jobs->lock);
        jobs->waiting[traffic].first = eager->next_waiting;
        pthread_mutex_unlock(&jobs->lock);
        return eager;
    }
    if (!replayed)
        return NULL;
    __atomic_store_n(&jobs->doorbells->succeeded[traffic], 0, __ATOMIC_SEQ_CST);
    __atomic_store_n(doorbell, 0, __ATOMIC_SEQ_CST);
    return begin_replay(jobs,
                        (struct weft_gpu_job *)replayed); /* NOLINT(performance-no-int-to-ptr) */
}

void weft_job_finish(struct weft_gpu_job *job)
{
    if (job->is_captured)
        return;
    job->is_served = true;
    job->jobs->wakeup.expected--;
}

static void drop_first(struct weft_gpu_job **list)
{
    struct weft_gpu_job *job = *list;

    *list = job->next_kept;
    free_job(job);
}

static bool is_needed(const struct weft_gpu_job *job)
{
    bool may_be_running = latest_started(job->jobs, weft_traffic_of(&job->task)) <= job->number;

    return (job->program->net_count && !job->is_served) ||
           (job->program->pinned_code && may_be_running);
}

void weft_jobs_sweep(struct weft_gpu_jobs *jobs)
{
    pthread_mutex_lock(&jobs->lock);
    for (struct weft_gpu_job **at = &jobs->eager; *at;) {
        if (is_needed(*at))
            at = &(*at)->next_kept;
        else
            drop_first(at);
    }
    pthread_mutex_unlock(&jobs->lock);
}

void weft_jobs_close(struct weft_gpu_jobs *jobs)
{
    while (jobs->eager)
        drop_first(&jobs->eager);
}
