#include "exec/gpu/proxy/jobs.h"

#include "base/list.h"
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

    if (job->program->net_count)
        job->jobs->captured_net_jobs--;
    free_job(job);
}

weft_status weft_jobs_add(struct weft_gpu_jobs *jobs, const struct weft_task *task,
                          struct weft_kept_program *program, struct weft_graph *graph,
                          struct weft_program_launch *launch)
{
    enum weft_traffic traffic = weft_traffic_of(task);
    struct weft_gpu_job *job = malloc(sizeof(*job));

    if (!job)
        return weft_fail_memory();
    *job = (struct weft_gpu_job){ .holding.release = release_captured,
                                  .jobs = jobs,
                                  .program = program,
                                  .task = *task,
                                  .number = ++jobs->launched,
                                  .is_captured = graph != NULL };
    program->references++;
    jobs->count++;
    launch->doorbells[0].at = program->net_count ? &jobs->doorbells->job[traffic] : NULL;
    launch->doorbells[0].value = (uintptr_t)job;
    launch->doorbells[1].at = graph ? NULL : &jobs->doorbells->started[traffic];
    launch->doorbells[1].value = job->number;

    if (graph) {
        if (program->net_count)
            jobs->captured_net_jobs++;
        weft_graph_hold(&task->comm->memory->graphs, graph, &job->holding);
    } else {
        pthread_mutex_lock(&jobs->lock);
        job->next = jobs->eager;
        jobs->eager = job;
        pthread_mutex_unlock(&jobs->lock);
    }
    if (program->net_count)
        weft_wakeup_signal(&jobs->wakeup, graph ? 0 : 1);
    return WEFT_OK;
}

static void drop_first(struct weft_gpu_job **list)
{
    struct weft_gpu_job *job = *list;

    *list = job->next;
    free_job(job);
}

/* Kernels of one traffic run in turn, so one has ended when a later one has started. */
static bool has_run(const struct weft_gpu_jobs *jobs, const struct weft_gpu_job *job)
{
    const uint64_t *started = &jobs->doorbells->started[weft_traffic_of(&job->task)];

    return (job->is_served || !job->program->net_count) &&
           (!job->program->pinned_code || job->number < __atomic_load_n(started, __ATOMIC_ACQUIRE));
}

void weft_jobs_sweep(struct weft_gpu_jobs *jobs)
{
    pthread_mutex_lock(&jobs->lock);
    for (struct weft_gpu_job **at = &jobs->eager; *at;)
        if (has_run(jobs, *at))
            drop_first(at);
        else
            at = &(*at)->next;
    pthread_mutex_unlock(&jobs->lock);
}

void weft_jobs_close(struct weft_gpu_jobs *jobs)
{
    while (jobs->eager)
        drop_first(&jobs->eager);
}
