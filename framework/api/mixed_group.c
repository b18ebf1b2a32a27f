#include "api/mixed_group.h"

/** The same job of each rank that the group has of one communicator. */
struct meeting {
    struct weft_async_job *jobs;
};

/** The calls in one kind of memory. */
struct side {
    const struct weft_batch *batch;
    size_t *turns; /* by task: the number of meetings that come before it */
};

struct schedule {
    WEFT_ARRAY(struct meeting) meetings;
    struct side sides[2]; /* by whether they are on the host */
};

static struct weft_async_job *job_of(const struct meeting *meeting, const struct weft_comm *comm)
{
    struct weft_async_job *job = meeting->jobs;

    while (job && job->comm != comm)
        job = job->next;
    return job;
}

static void append(struct weft_async_job **list, struct weft_async_job *jobs)
{
    while (*list)
        list = &(*list)->next;
    *list = jobs;
}

/* Takes the jobs that it has room for. */
static weft_status form_meetings(struct schedule *self, struct weft_async_job **jobs)
{
    while (*jobs) {
        struct weft_async_job *job = *jobs;
        if (!WEFT_RESERVE(self->meetings, 1))
            return weft_fail_memory();
        struct meeting *meeting = self->meetings.items;
        struct meeting *end = meeting + self->meetings.count;
        while (meeting < end &&
               (!weft_are_peers(meeting->jobs->comm, job->comm) || job_of(meeting, job->comm)))
            meeting++;
        if (meeting == end)
            self->meetings.items[self->meetings.count++].jobs = NULL;
        *jobs = job->next;
        job->next = NULL;
        job->blocking = true;
        append(&meeting->jobs, job);
    }
    return WEFT_OK;
}

/* A group's first rank of one communicator is taken to be its first of another, and so on. */
static const struct weft_async_job *job_beside(const struct meeting *meeting,
                                               const struct weft_batch *batch,
                                               const struct weft_task *task)
{
    const struct weft_async_job *job = meeting->jobs;

    for (size_t queue = 0; queue < task->queue && job->next; queue++)
        if (weft_are_peers(batch->queues.items[queue].comm, task->comm))
            job = job->next;
    return job;
}

static size_t turn_of(const struct schedule *self, bool on_host, size_t index)
{
    const struct weft_batch *batch = self->sides[on_host].batch;
    const struct weft_task *task = &batch->tasks.items[index];
    size_t turn = 0;

    for (size_t i = 0; i < self->meetings.count; i++) {
        const struct weft_async_job *own = job_of(&self->meetings.items[i], task->comm);
        const struct weft_async_job *job =
            own ? own : job_beside(&self->meetings.items[i], batch, task);
        if (job->calls_before[on_host] <= index)
            turn = i + 1;
        else if (own)
            break;
    }
    return turn;
}

static weft_status assign_turns(struct schedule *self, bool on_host)
{
    struct side *side = &self->sides[on_host];
    size_t count = side->batch->tasks.count;

    if (count && !(side->turns = calloc(count, sizeof(size_t))))
        return weft_fail_memory();
    for (size_t i = 0; i < count; i++)
        side->turns[i] = turn_of(self, on_host, i);
    return WEFT_OK;
}

/* Meetings that no call comes between wait in *due, and then run together. */
static weft_status take_turn(const struct side *side, size_t turn, struct weft_async_job **due,
                             weft_batch_launcher *launch)
{
    struct weft_batch batch = { 0 };
    weft_status status = WEFT_OK;

    for (size_t i = 0; i < side->batch->tasks.count && status == WEFT_OK; i++)
        if (side->turns[i] == turn)
            status = weft_batch_add(&batch, &side->batch->tasks.items[i]);
    if (status == WEFT_OK)
        status = weft_batch_check(&batch);
    if (status == WEFT_OK && batch.tasks.count) {
        status = weft_async_jobs_run(*due);
        *due = NULL;
    }
    if (status == WEFT_OK && batch.tasks.count)
        status = launch(&batch);
    weft_batch_clear(&batch);
    return status;
}

weft_status weft_run_mixed_group(struct weft_async_job *jobs, const struct weft_batch *on_host,
                                 const struct weft_batch *on_gpus, weft_batch_launcher *launch)
{
    struct schedule self = { .sides = { { .batch = on_gpus }, { .batch = on_host } } };
    struct weft_async_job *due = NULL;

    weft_status status = form_meetings(&self, &jobs);
    for (int side = 0; side < 2 && status == WEFT_OK; side++)
        status = assign_turns(&self, side);
    for (size_t turn = 0; turn <= self.meetings.count; turn++) {
        for (int side = 0; side < 2 && status == WEFT_OK; side++)
            status = take_turn(&self.sides[side], turn, &due, launch);
        if (turn < self.meetings.count)
            append(&due, self.meetings.items[turn].jobs);
    }
    if (status == WEFT_OK)
        status = weft_async_jobs_run(due);
    else
        weft_async_jobs_drop(due);
    weft_async_jobs_drop(jobs);
    free(self.meetings.items);
    free(self.sides[false].turns);
    free(self.sides[true].turns);
    return status;
}
