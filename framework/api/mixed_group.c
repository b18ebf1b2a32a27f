#include "api/mixed_group.h"

#include <sys/param.h>

static bool share_stream(const struct weft_task *a, const struct weft_task *b)
{
    return a->stream == b->stream &&
           a->comm->handle->config.device == b->comm->handle->config.device &&
           (a->stream || !a->comm->layout.host_memory);
}

/* A call stays behind the one before it on its stream, unless a job of its own comes first. */
static size_t round_of(const struct weft_async_job *jobs, const struct weft_task *tasks,
                       const size_t *rounds, size_t index)
{
    const struct weft_task *task = &tasks[index];
    size_t jobs_before = 0;

    for (const struct weft_async_job *job = jobs; job; job = job->next) {
        if (job->comm == task->comm && job->calls_before > index)
            return jobs_before;
        if (job->comm == task->comm)
            jobs_before++;
    }
    while (index--)
        if (share_stream(&tasks[index], task))
            return MAX(jobs_before, rounds[index]);
    return jobs_before;
}

static weft_status launch_round(const struct weft_batch *all, const size_t *rounds, size_t round,
                                weft_batch_launcher *launch)
{
    struct weft_batch batch = { 0 };
    weft_status status = WEFT_OK;

    for (size_t i = 0; i < all->tasks.count && status == WEFT_OK; i++)
        if (rounds[i] == round)
            status = weft_batch_add(&batch, &all->tasks.items[i]);
    if (status == WEFT_OK)
        status = weft_batch_check(&batch);
    if (status == WEFT_OK && batch.tasks.count)
        status = launch(&batch);
    weft_batch_clear(&batch);
    return status;
}

/* Moves the first job of each communicator out of *jobs. */
static struct weft_async_job *take_round(struct weft_async_job **jobs)
{
    struct weft_async_job *taken = NULL;

    while (*jobs) {
        struct weft_async_job *job = *jobs;
        struct weft_async_job **end = &taken;
        while (*end && (*end)->comm != job->comm)
            end = &(*end)->next;
        if (*end) {
            jobs = &job->next;
            continue;
        }
        *jobs = job->next;
        job->next = NULL;
        job->blocking = true;
        *end = job;
    }
    return taken;
}

weft_status weft_run_mixed_group(struct weft_async_job *jobs, const struct weft_batch *on_host,
                                 const struct weft_batch *on_gpus, weft_batch_launcher *launch)
{
    size_t *gpu_rounds = calloc(on_gpus->tasks.count + on_host->tasks.count, sizeof(size_t));
    if (!gpu_rounds) {
        weft_async_jobs_drop(jobs);
        return weft_fail_memory();
    }
    size_t *host_rounds = gpu_rounds + on_gpus->tasks.count;
    weft_status status = WEFT_OK;

    for (size_t i = 0; i < on_gpus->tasks.count; i++)
        gpu_rounds[i] = round_of(jobs, on_gpus->tasks.items, gpu_rounds, i);
    for (size_t i = 0; i < on_host->tasks.count; i++)
        host_rounds[i] = round_of(jobs, on_host->tasks.items, host_rounds, i);
    for (size_t round = 0; status == WEFT_OK; round++) {
        status = launch_round(on_gpus, gpu_rounds, round, launch);
        if (status == WEFT_OK)
            status = launch_round(on_host, host_rounds, round, launch);
        if (status != WEFT_OK || !jobs)
            break;
        status = weft_async_jobs_run(take_round(&jobs));
    }
    weft_async_jobs_drop(jobs);
    free(gpu_rounds);
    return status;
}
