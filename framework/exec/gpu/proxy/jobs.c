#include "exec/gpu/proxy/jobs.h"

/* The communicator and the driver each have a reference. */
struct weft_graph {
    struct weft_graph *next;
    uint64_t capture;
    struct weft_gpu_job *jobs;
    bool uses_net;
    _Atomic int references;
};

void weft_wakeup_signal(struct weft_wakeup *wakeup, long launches)
{
    pthread_mutex_lock(&wakeup->lock);
    wakeup->expected += launches;
    pthread_cond_signal(&wakeup->changed);
    pthread_mutex_unlock(&wakeup->lock);
}

static void release_graph(void *argument)
{
    struct weft_graph *graph = argument;

    if (--graph->references == 0)
        free(graph);
}

void weft_jobs_open(struct weft_gpu_jobs *jobs, struct weft_doorbells *doorbells)
{
    jobs->doorbells = doorbells;
    jobs->wakeup = (struct weft_wakeup){ .lock = PTHREAD_MUTEX_INITIALIZER,
                                         .changed = PTHREAD_COND_INITIALIZER };
}

/* The graph cannot end while it is being captured, so it stays valid without the lock. */
static weft_status find_graph(struct weft_gpu_jobs *jobs, const struct weft_accel *accel,
                              weft_stream stream, uint64_t capture, struct weft_graph **found)
{
    pthread_mutex_lock(&jobs->lock);
    struct weft_graph *graph = jobs->graphs;
    while (graph && graph->capture != capture)
        graph = graph->next;
    pthread_mutex_unlock(&jobs->lock);
    *found = graph;
    if (graph)
        return WEFT_OK;

    graph = malloc(sizeof(*graph));
    if (!graph)
        return weft_fail_memory();
    *graph = (struct weft_graph){ .capture = capture, .references = 2 };
    weft_status status = accel->gpu->on_graph_end(accel->context, stream, release_graph, graph);
    if (status != WEFT_OK) {
        free(graph);
        return status;
    }
    pthread_mutex_lock(&jobs->lock);
    graph->next = jobs->graphs;
    *found = jobs->graphs = graph;
    pthread_mutex_unlock(&jobs->lock);
    return WEFT_OK;
}

weft_status weft_jobs_add(struct weft_gpu_jobs *jobs, const struct weft_task *task,
                          struct weft_kept_program *program, weft_stream stream, uint64_t capture,
                          struct weft_program_launch *launch)
{
    const struct weft_accel *accel = &task->comm->accel;
    enum weft_traffic traffic = weft_traffic_of(task);
    struct weft_graph *graph = NULL;

    weft_status status = capture ? find_graph(jobs, accel, stream, capture, &graph) : WEFT_OK;
    if (graph && program->net_count && !graph->uses_net) {
        graph->uses_net = true;
        jobs->net_graphs++;
        weft_wakeup_signal(&jobs->wakeup, 0);
    }
    struct weft_gpu_job *job = status == WEFT_OK ? malloc(sizeof(*job)) : NULL;
    if (!job)
        return status == WEFT_OK ? weft_fail_memory() : status;

    *job = (struct weft_gpu_job){
        .program = program, .task = *task, .number = ++jobs->launched, .is_captured = graph
    };
    program->references++;
    jobs->count++;
    launch->doorbells[0].at = program->net_count ? &jobs->doorbells->job[traffic] : NULL;
    launch->doorbells[0].value = (uintptr_t)job;
    launch->doorbells[1].at = graph ? NULL : &jobs->doorbells->started[traffic];
    launch->doorbells[1].value = job->number;

    pthread_mutex_lock(&jobs->lock);
    struct weft_gpu_job **list = graph ? &graph->jobs : &jobs->eager;
    job->next = *list;
    *list = job;
    pthread_mutex_unlock(&jobs->lock);
    if (!graph && program->net_count)
        weft_wakeup_signal(&jobs->wakeup, 1);
    return WEFT_OK;
}

static void drop_first(struct weft_gpu_jobs *jobs, struct weft_gpu_job **list)
{
    struct weft_gpu_job *job = *list;

    *list = job->next;
    weft_program_release(job->program);
    free(job);
    jobs->count--;
}

static void drop_first_graph(struct weft_gpu_jobs *jobs, struct weft_graph **list)
{
    struct weft_graph *graph = *list;

    *list = graph->next;
    while (graph->jobs)
        drop_first(jobs, &graph->jobs);
    jobs->net_graphs -= graph->uses_net;
    release_graph(graph);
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
            drop_first(jobs, at);
        else
            at = &(*at)->next;
    for (struct weft_graph **at = &jobs->graphs; *at;)
        if ((*at)->references == 1)
            drop_first_graph(jobs, at);
        else
            at = &(*at)->next;
    pthread_mutex_unlock(&jobs->lock);
}

void weft_jobs_close(struct weft_gpu_jobs *jobs)
{
    while (jobs->eager)
        drop_first(jobs, &jobs->eager);
    while (jobs->graphs)
        drop_first_graph(jobs, &jobs->graphs);
}
