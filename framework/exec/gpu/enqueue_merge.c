#include "exec/gpu/enqueue_merge.h"

static bool can_merge(const struct weft_task *task)
{
    return task->choice && task->choice->module->ops.coll.merges_collectives &&
           weft_call_is_collective(&task->call) && !weft_call_is_uneven(&task->call) &&
           task->call.collective != WEFT_BARRIER;
}

static struct weft_footprint footprint_of(const struct weft_task *task)
{
    const struct weft_call *call = &task->call;

    return (struct weft_footprint){
        .input = weft_call_span(call, &task->comm->layout, true, 0),
        .scalar = { call->scalar_at, call->scalar_at ? weft_type_size(call->type) : 0 },
        .output = weft_call_span(call, &task->comm->layout, false, 0),
    };
}

static bool overlap(struct weft_span a, struct weft_span b)
{
    return a.bytes && b.bytes && (uintptr_t)a.data < (uintptr_t)b.data + b.bytes &&
           (uintptr_t)b.data < (uintptr_t)a.data + a.bytes;
}

static bool writes_into(const struct weft_footprint *writer, const struct weft_footprint *other)
{
    return overlap(writer->output, other->input) || overlap(writer->output, other->scalar) ||
           overlap(writer->output, other->output);
}

bool weft_merger_add(struct weft_merger *merger, struct weft_task *task)
{
    const struct weft_task *first = merger->count ? merger->tasks[0] : NULL;

    if (first &&
        (merger->count == WEFT_MAX_MERGED_CALLS || task->comm != first->comm || !can_merge(first) ||
         !can_merge(task) || task->choice->module != first->choice->module))
        return false;
    struct weft_footprint *own = &merger->footprints[merger->count];
    if (can_merge(task))
        *own = footprint_of(task);
    for (const struct weft_footprint *earlier = merger->footprints; earlier < own; earlier++)
        if (writes_into(earlier, own) || writes_into(own, earlier))
            return false;
    merger->tasks[merger->count++] = task;
    return true;
}
