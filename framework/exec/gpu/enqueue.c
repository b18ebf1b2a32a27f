#include "exec/gpu/enqueue.h"

#include "diagnosis/failure.h"
#include "diagnosis/sign.h"
#include "exec/gpu/enqueue_merge.h"
#include "exec/gpu/executor.h"
#include "exec/gpu/launch.h"

/** A communicator's share of a group, while it is being launched. */
struct member {
    struct weft_comm *comm;
    struct weft_task *first, *end; /* other communicators' tasks may lie between them */
    struct sequence *sequence;
    weft_stream stream;       /* its first call's, on which all of them run */
    struct weft_graph *graph; /* that it is captured into, or NULL */
    size_t ordered_left;      /* its calls other than sends and receives */
    bool has_p2p, has_begun, has_forked, has_ended;
};

/**
 * Communicators whose kernels may wait behind each other, on one stream or in one GPU's queues.
 * Their calls are launched in the order of their issue, so that it does not matter how another rank
 * groups the same calls.
 */
struct sequence {
    struct weft_task *next;
    size_t members_left;
    bool has_launched;
};

struct group_launch {
    struct weft_batch *batch;
    struct member *members;     /* by queue */
    struct sequence *sequences; /* likewise; not all are used */
    size_t count;
    weft_status status; /* the first error */
};

/* A graph's own allocation has no mapping until it runs, so a captured call is never refused. */
static weft_status check_reach(struct weft_task *task, struct weft_graph *graph,
                               struct weft_known_allocations *known)
{
    weft_status status = weft_examine_buffers(task, known);
    if (graph && status == WEFT_OK)
        weft_lend_to_graph(task, graph);
    return graph ? WEFT_OK : status;
}

/* A rank that has begun to launch and cannot go on would leave the others waiting. */
static weft_status fail_if(struct weft_comm *comm, weft_status status)
{
    if (status == WEFT_OK)
        return WEFT_OK;
    weft_comm_fail(comm, status);
    return weft_comm_raise(comm);
}

static weft_status find_graph(const struct weft_task *task, struct weft_graph **graph)
{
    return weft_graph_of(&task->comm->memory->graphs, &task->comm->accel, task->stream, graph);
}

static weft_status sign_and_launch(struct weft_task *const *tasks, size_t count, weft_stream stream,
                                   struct weft_graph *graph)
{
    for (size_t i = 0; i < count; i++)
        if (weft_call_is_collective(&tasks[i]->call))
            weft_task_sign(tasks[i]);
    return tasks[0]->choice ? weft_launch_calls(tasks, count, stream, graph) : WEFT_OK;
}

weft_status weft_enqueue_task(struct weft_task *task)
{
    const struct weft_accel *accel = &task->comm->accel;
    struct weft_graph *graph;

    if (weft_call_is_p2p(&task->call) || !task->choice)
        return weft_launch_as_batch(task, weft_enqueue_batch);
    weft_status status = find_graph(task, &graph);
    if (status == WEFT_OK)
        status = check_reach(task, graph, &(struct weft_known_allocations){ 0 });
    if (status != WEFT_OK)
        return status;
    status = accel->gpu->begin(accel->context, task->stream);
    if (status == WEFT_OK)
        status = sign_and_launch(&task, 1, task->stream, graph);
    if (status == WEFT_OK)
        status = accel->gpu->end(accel->context, task->stream);
    return fail_if(task->comm, status);
}

/* Checks, before anything is launched */

static weft_status examine_member(struct member *member)
{
    struct weft_known_allocations known = { .is_for_many = member->end - member->first > 2 };
    weft_stream previous = member->stream;

    weft_status status = find_graph(member->first, &member->graph);
    for (struct weft_task *task = member->first; task < member->end && status == WEFT_OK; task++) {
        struct weft_graph *graph = member->graph;
        if (task->comm != member->comm)
            continue;
        if (task->stream != previous)
            status = find_graph(task, &graph);
        if (status == WEFT_OK && graph != member->graph)
            return weft_fail(
                WEFT_INVALID_USAGE, 0,
                "a communicator's streams in a group must all be in one capture, or in none");
        if (status == WEFT_OK)
            status = check_reach(task, graph, &known);
        if (!weft_call_is_p2p(&task->call))
            member->ordered_left++;
        previous = task->stream;
    }
    return status;
}

static bool share_gpu(const struct member *a, const struct member *b)
{
    return a->comm->accel.properties.device == b->comm->accel.properties.device;
}

static bool are_peers(const struct member *a, const struct member *b)
{
    return weft_are_peers(a->comm, b->comm);
}

/* Returns whether it could: two ranks of one communicator must take turns instead. */
static bool merge_sequences(struct group_launch *self, struct sequence *into, struct sequence *from)
{
    struct member *end = self->members + self->count;

    for (const struct member *a = self->members; into != from && a < end; a++)
        for (const struct member *b = self->members; a->sequence == into && b < end; b++)
            if (b->sequence == from && are_peers(a, b))
                return false;
    for (struct member *each = self->members; into != from && each < end; each++)
        if (each->sequence == from)
            each->sequence = into;
    return true;
}

static weft_status form_sequences(struct group_launch *self)
{
    struct member *end = self->members + self->count;

    for (struct member *b = self->members; b < end; b++)
        for (struct member *a = self->members; a < b; a++)
            if (share_gpu(a, b) && a->stream == b->stream &&
                !merge_sequences(self, a->sequence, b->sequence) && are_peers(a, b))
                return weft_fail(
                    WEFT_INVALID_USAGE, 0,
                    "ranks %d and %d are on one stream of one GPU, where the first would wait "
                    "for ever; give each its own",
                    a->comm->layout.rank, b->comm->layout.rank);
    for (struct member *b = self->members; b < end; b++)
        for (struct member *a = self->members; a < b; a++)
            if (share_gpu(a, b))
                merge_sequences(self, a->sequence, b->sequence);
    for (struct member *each = self->members; each < end; each++)
        each->sequence->members_left++;
    return WEFT_OK;
}

/* Launches */

/* A member runs on its first stream, after the work of its others and before their next. */
static weft_status tie_streams(const struct member *member, bool before)
{
    const struct weft_accel *accel = &member->comm->accel;
    weft_stream previous = member->stream;
    weft_status status = WEFT_OK;

    for (const struct weft_task *task = member->first; task < member->end && status == WEFT_OK;
         task++) {
        if (task->comm != member->comm || task->stream == member->stream ||
            task->stream == previous)
            continue;
        previous = task->stream;
        status = accel->gpu->order(accel->context, before ? task->stream : member->stream,
                                   before ? member->stream : task->stream);
    }
    return status;
}

static weft_status begin_member(struct member *member)
{
    const struct weft_accel *accel = &member->comm->accel;

    if (member->has_begun)
        return WEFT_OK;
    member->has_begun = true;
    weft_status status = tie_streams(member, true);
    return status == WEFT_OK ? accel->gpu->begin(accel->context, member->stream) : status;
}

static void retire(struct group_launch *self, struct member *member, weft_status status)
{
    member->has_ended = true;
    member->sequence->members_left--;
    status = fail_if(member->comm, status);
    if (self->status == WEFT_OK)
        self->status = status;
}

static void end_member(struct group_launch *self, struct member *member)
{
    const struct weft_accel *accel = &member->comm->accel;

    weft_status status = begin_member(member);
    if (status == WEFT_OK && member->has_forked)
        status = accel->gpu->order(accel->context, accel->properties.side_stream, member->stream);
    else if (status == WEFT_OK && member->has_p2p)
        status = weft_launch_p2p(member->comm, member->first, (size_t)(member->end - member->first),
                                 member->stream, member->graph);
    if (status == WEFT_OK)
        status = accel->gpu->end(accel->context, member->stream);
    if (status == WEFT_OK)
        status = tie_streams(member, false);
    retire(self, member, status);
}

/*
 * A peer may wait for a send before it comes to a collective, or for the collective before it comes
 * to the receive. So sends and receives run on a side stream, beside all else in their sequence.
 */
static weft_status fork_p2p(struct member *member)
{
    const struct weft_accel *accel = &member->comm->accel;
    bool is_alone = !member->ordered_left && member->sequence->members_left == 1;

    if (!member->has_p2p || is_alone || !accel->properties.side_stream)
        return WEFT_OK;
    member->has_forked = true;
    weft_status status = begin_member(member);
    return status == WEFT_OK
               ? accel->gpu->order(accel->context, member->stream, accel->properties.side_stream)
               : status;
}

static weft_status launch_forked(struct member *member)
{
    return member->has_forked
               ? weft_launch_p2p(member->comm, member->first, (size_t)(member->end - member->first),
                                 member->comm->accel.properties.side_stream, member->graph)
               : WEFT_OK;
}

static void for_each_member(struct group_launch *self, const struct sequence *sequence,
                            weft_status (*action)(struct member *member))
{
    for (struct member *each = self->members; each < self->members + self->count; each++) {
        weft_status status =
            each->sequence == sequence && !each->has_ended ? action(each) : WEFT_OK;
        if (status != WEFT_OK)
            retire(self, each, status);
    }
}

/* Move on to the sequence's next ordered call, and return it. NULL if it has none left. */
static struct weft_task *seek_call(const struct group_launch *self, struct sequence *sequence)
{
    const struct weft_task *end = self->batch->tasks.items + self->batch->tasks.count;

    for (; sequence->next < end; sequence->next++) {
        const struct member *member = &self->members[sequence->next->queue];
        if (member->sequence == sequence && !member->has_ended &&
            !weft_call_is_p2p(&sequence->next->call))
            return sequence->next;
    }
    return NULL;
}

/* Returns false if the sequence has no ordered call left. */
static bool launch_next_calls(struct group_launch *self, struct sequence *sequence)
{
    struct weft_merger merger;
    struct weft_task *task;

    merger.count = 0;
    while ((task = seek_call(self, sequence)) && weft_merger_add(&merger, task))
        sequence->next++;
    if (!merger.count)
        return false;

    struct member *member = &self->members[merger.tasks[0]->queue];
    weft_status status = begin_member(member);
    if (status == WEFT_OK)
        status = sign_and_launch(merger.tasks, merger.count, member->stream, member->graph);
    member->ordered_left -= merger.count;
    if (status != WEFT_OK)
        retire(self, member, status);
    else if (!member->ordered_left && !member->has_p2p)
        end_member(self, member);
    return true;
}

/* Sends and receives follow the first collective, which is NCCL's order on a GPU that is full. */
static void take_turn(struct group_launch *self, struct sequence *sequence)
{
    bool is_first = !sequence->has_launched;

    sequence->has_launched = true;
    if (is_first)
        for_each_member(self, sequence, fork_p2p);
    bool has_more = launch_next_calls(self, sequence);
    if (is_first)
        for_each_member(self, sequence, launch_forked);
    for (size_t i = 0; !has_more && i < self->count; i++)
        if (self->members[i].sequence == sequence && !self->members[i].has_ended)
            end_member(self, &self->members[i]);
}

static weft_status launch_group(struct group_launch *self)
{
    struct weft_batch *batch = self->batch;

    for (size_t i = 0; i < self->count; i++) {
        const struct weft_comm_queue *queue = &batch->queues.items[i];
        struct weft_task *first = batch->tasks.items + queue->offset;
        self->sequences[i].next = batch->tasks.items;
        self->members[i] = (struct member){ .comm = queue->comm,
                                            .first = first,
                                            .end = first + queue->count,
                                            .sequence = &self->sequences[i],
                                            .stream = first->stream,
                                            .has_p2p = queue->has_p2p };
        weft_status status = examine_member(&self->members[i]);
        if (status != WEFT_OK)
            return status;
    }
    if (form_sequences(self) != WEFT_OK)
        return WEFT_INVALID_USAGE;
    for (size_t i = 0; i < batch->tasks.count; i++)
        if (weft_call_is_p2p(&batch->tasks.items[i].call))
            weft_task_note_message(&batch->tasks.items[i]);

    /* In turns, since a full launch queue blocks, and only another rank's kernel would empty it. */
    for (bool is_busy = true; is_busy;) {
        is_busy = false;
        for (size_t i = 0; i < self->count; i++) {
            if (!self->sequences[i].members_left)
                continue;
            take_turn(self, &self->sequences[i]);
            is_busy = true;
        }
    }
    return self->status;
}

weft_status weft_enqueue_batch(struct weft_batch *batch)
{
    size_t count = batch->queues.count;
    struct group_launch launch = { .batch = batch,
                                   .members = calloc(count, sizeof(struct member)),
                                   .sequences = calloc(count, sizeof(struct sequence)),
                                   .count = count };

    weft_status status =
        launch.members && launch.sequences ? launch_group(&launch) : weft_fail_memory();
    free(launch.members);
    free(launch.sequences);
    return status;
}
