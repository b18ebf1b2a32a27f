#include "api/async_job.h"

#include <stdio.h>

#include "base/system.h"

static void release_arguments(const struct weft_async_job *job)
{
    if (job->turn)
        job->turn(job->turn_argument, NULL);
    free(job->excluded);
}

struct weft_async_job *weft_async_job_new(const struct weft_async_job *wanted,
                                          const weft_config *config)
{
    struct weft_async_job *job = malloc(sizeof(*job));
    struct weft_comm *made = job && config ? weft_handle_new(config) : NULL;
    struct weft_comm *both[] = { wanted->comm, made };

    if (!job || (config && !made)) {
        release_arguments(wanted);
        free(job);
        return NULL;
    }
    *job = *wanted;
    job->made = made;
    job->blocking = job->comm ? job->comm->handle->config.blocking : config && config->blocking;
    for (size_t i = 0; i < WEFT_LENGTH(both); i++) {
        if (!both[i])
            continue;
        weft_comm_hold(both[i]);
        both[i]->handle->jobs++;
    }
    if (job->result)
        *job->result = job->made;
    return job;
}

/* In the background, an error can only be left on the communicator for the application to find. */
static void leave_error(struct weft_comm *comm, const struct weft_async_job *job)
{
    struct weft_error_state *failure = &comm->health.failure;

    comm->failure_logged = true;
    if (comm->control) {
        weft_error_adopt(job->status, job->error);
        weft_control_fail(comm->control, job->status);
    } else {
        memcpy(failure->text, job->error, sizeof(failure->text));
        failure->status = job->status;
    }
}

static void end(struct weft_async_job *job, bool keeps_handle)
{
    struct weft_comm *both[] = { job->made, job->comm };

    if (job->status != WEFT_OK && keeps_handle)
        leave_error(job->made ? job->made : job->comm, job);
    for (size_t i = 0; i < WEFT_LENGTH(both); i++) {
        if (!both[i])
            continue;
        both[i]->handle->jobs--;
        weft_comm_release(both[i]);
    }
    if (job->status != WEFT_OK && !keeps_handle && job->made) {
        *job->result = NULL;
        weft_comm_release(job->made);
    }
    release_arguments(job);
    free(job);
}

static void note_result(struct weft_async_job *job, weft_status status)
{
    job->status = weft_report(status);
    if (status != WEFT_OK)
        snprintf(job->error, sizeof(job->error), "%s", weft_error_text());
}

static weft_status run(struct weft_async_job *job)
{
    if (!job->comm || !job->comm->handle->is_made)
        return job->run(job);
    struct weft_wireup *wireup = &job->comm->wireup;
    wireup->call = job->call;
    wireup->child = job->made ? &job->made->health : NULL;
    wireup->has_queued_calls = job->comm->host->open_calls != 0;
    weft_status status = job->run(job);
    weft_wireup_end(wireup, status);
    wireup->child = NULL;
    return status;
}

static void *work(void *argument)
{
    struct weft_async_job *job = argument;

    note_result(job, run(job));
    if (!job->blocking)
        end(job, true);
    return NULL;
}

/* Jobs of one communicator follow each other on one thread, in the order that all ranks keep. */
static void *work_in_turn(void *argument)
{
    for (struct weft_async_job *job = argument, *next; job; job = next) {
        next = job->follower;
        work(job);
    }
    return NULL;
}

static void chain_by_communicator(struct weft_async_job *jobs)
{
    for (struct weft_async_job *each = jobs; each; each = each->next) {
        struct weft_async_job *later = each->comm ? each->next : NULL;
        while (later && later->comm != each->comm)
            later = later->next;
        each->follower = later;
        if (later)
            later->follows = true;
    }
}

static void start(struct weft_async_job *job)
{
    bool blocking = job->blocking;
    pthread_t thread;

    weft_status status = weft_thread_start(&thread, "weft-job", work_in_turn, job);
    if (status == WEFT_OK && !blocking) {
        pthread_detach(thread);
    } else if (status == WEFT_OK) {
        job->thread = thread;
        job->has_thread = true;
    }
    for (struct weft_async_job *next; status != WEFT_OK && job; job = next) {
        next = job->follower;
        note_result(job, status);
        if (!blocking)
            end(job, true);
    }
}

weft_status weft_async_jobs_run(struct weft_async_job *jobs)
{
    struct weft_async_job *lists[2] = { NULL }; /* the heads in the background; all that block */
    struct weft_async_job **ends[2] = { &lists[0], &lists[1] };
    weft_status status = WEFT_OK;

    chain_by_communicator(jobs);
    for (struct weft_async_job *next; jobs; jobs = next) {
        next = jobs->next;
        jobs->next = NULL;
        if (jobs->blocking || !jobs->follows) {
            *ends[jobs->blocking] = jobs;
            ends[jobs->blocking] = &jobs->next;
        }
    }
    for (struct weft_async_job *each = lists[0], *next; each; each = next) {
        next = each->next;
        start(each);
        status = WEFT_IN_PROGRESS;
    }
    for (struct weft_async_job *each = lists[1]; each; each = each->next)
        if (!lists[1]->next)
            work(each);
        else if (!each->follows)
            start(each);
    for (struct weft_async_job *each = lists[1], *next; each; each = next) {
        next = each->next;
        if (each->has_thread)
            pthread_join(each->thread, NULL);
        /* A remote error is most often the echo of another rank's, which says more. */
        if (each->status != WEFT_OK &&
            (status == WEFT_OK || status == WEFT_IN_PROGRESS || status == WEFT_REMOTE_ERROR))
            status = weft_error_adopt(each->status, each->error);
        end(each, false);
    }
    return status;
}

void weft_async_jobs_drop(struct weft_async_job *jobs)
{
    for (struct weft_async_job *next; jobs; jobs = next) {
        next = jobs->next;
        jobs->status = WEFT_INVALID_USAGE;
        end(jobs, false);
    }
}
