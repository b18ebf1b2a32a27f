#include "exec/gpu/enqueue_merge.h"

#include <sys/param.h>

static bool can_merge(const struct weft_task *task)
{
    if (!task->choice || !weft_call_is_collective(&task->call) ||
        task->call.collective == WEFT_BARRIER)
        return false;
    return weft_task_is_plan(task) ||
           (task->choice->module->ops.coll.merges_collectives && !weft_call_is_uneven(&task->call));
}

/* Of an uneven call, the blocks and the gaps between them. */
static struct weft_span whole_span(const struct weft_task *task, bool is_input)
{
    const struct weft_layout *layout = &task->comm->layout;
    struct weft_span whole = weft_call_span(&task->call, layout, is_input, 0);

    for (int rank = 1; weft_call_is_uneven(&task->call) && rank < layout->nranks; rank++) {
        struct weft_span block = weft_call_span(&task->call, layout, is_input, rank);
        if (!block.bytes || !whole.bytes) {
            whole = block.bytes ? block : whole;
            continue;
        }
        const char *begin = MIN((const char *)whole.data, (const char *)block.data);
        const char *end =
            MAX((const char *)whole.data + whole.bytes, (const char *)block.data + block.bytes);
        whole = (struct weft_span){ begin, (size_t)(end - begin) };
    }
    return whole;
}

static struct weft_footprint footprint_of(const struct weft_task *task)
{
    const struct weft_call *call = &task->call;

    return (struct weft_footprint){
        .input = whole_span(task, true),
        .scalar = { call->scalar_at, call->scalar_at ? weft_type_size(call->type) : 0 },
        .output = whole_span(task, false),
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
