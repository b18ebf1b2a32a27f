/*
 * Keeps a communicator's kernels in the order of its calls on whatever streams they
 * are. One event follows the latest launch. A graph waits for it first and records it last, with
 * nodes of its own, so replays and eager calls take turns.
 */
#include <string.h>

#include "accel_gpu/gpu.h"

#define CAPTURES(gpu) (sizeof((gpu)->captures) / sizeof((gpu)->captures[0]))

struct position {
    unsigned long long id; /* 0 unless the stream is being captured */
    void *graph;
    void *const *tips;
    size_t count;
};

/* That stream is a different one on each thread. */
static bool is_per_thread(weft_stream stream)
{
    return (uintptr_t)stream == 2;
}

static int position_of(weft_stream stream, struct position *at)
{
    int status = 0;

    *at = (struct position){ 0 };
    int error =
        gpu_driver.capture_info(stream, &status, &at->id, &at->graph, &at->tips, &at->count);
    at->id = status ? at->id + 1 : 0;
    return error;
}

weft_status gpu_capture_of(void *context, weft_stream stream, uint64_t *capture)
{
    struct gpu_scope scope = gpu_enter(context);
    struct position at = { 0 };

    int error = scope.error ? scope.error : position_of(stream, &at);
    gpu_leave(scope);
    *capture = at.id;
    return gpu_check(context, error, "use the stream");
}

weft_status gpu_order(void *context, weft_stream first, weft_stream second)
{
    const struct gpu *gpu = context;
    struct gpu_scope scope = gpu_enter(gpu);

    int error = scope.error ? scope.error : gpu_driver.record(gpu->tie_event, first);
    error = error ? error : gpu_driver.wait(second, gpu->tie_event, 0);
    gpu_leave(scope);
    return gpu_check(gpu, error, "order a group's streams");
}

/* The latest comes first. A capture that has dropped out starts over, which only adds nodes. */
static struct gpu_capture *recall(struct gpu *gpu, unsigned long long id)
{
    size_t index = 0;

    while (index + 1 < CAPTURES(gpu) && gpu->captures[index].id != id)
        index++;
    struct gpu_capture found =
        gpu->captures[index].id == id ? gpu->captures[index] : (struct gpu_capture){ .id = id };
    memmove(gpu->captures + 1, gpu->captures, index * sizeof(found));
    gpu->captures[0] = found;
    return gpu->captures;
}

static int begin_captured(struct gpu *gpu, weft_stream stream, const struct position *at)
{
    struct gpu_capture *capture = recall(gpu, at->id);
    void *after = capture->tip;
    int error = 0;

    gpu->has_graphs |= gpu->config->graph_mixing;
    if (!after && gpu->config->graph_mixing && gpu_vendor.wants_straight_graphs) {
        error = gpu_driver.add_wait_node(&after, at->graph, at->tips, at->count, gpu->last_event);
        return error ? error : gpu_driver.add_tips(stream, &after, 1, GPU_REPLACE_TIPS);
    }
    if (!after && gpu->config->graph_mixing)
        error = gpu_driver.add_wait_node(&after, at->graph, NULL, 0, gpu->last_event);
    else if (stream == capture->stream && !is_per_thread(stream))
        return 0;
    for (size_t i = 0; i < at->count; i++)
        after = at->tips[i] == after ? NULL : after;
    return error || !after ? error : gpu_driver.add_tips(stream, &after, 1, 0);
}

weft_status gpu_begin(void *context, weft_stream stream)
{
    struct gpu *gpu = context;
    struct gpu_scope scope = gpu_enter(gpu);
    struct position at;

    int error = scope.error ? scope.error : position_of(stream, &at);
    if (!error && at.id)
        error = begin_captured(gpu, stream, &at);
    else if (!error && (gpu->has_graphs || (gpu->has_launched &&
                                            (stream != gpu->last_stream || is_per_thread(stream)))))
        error = gpu_driver.wait(stream, gpu->last_event, 0);
    gpu_leave(scope);
    return gpu_check(gpu, error, "order a call after the last");
}

/*
 * Where a branch is cheap, the node hangs off the launch, so that it delays nothing in the graph.
 */
static int end_captured(struct gpu *gpu, weft_stream stream, const struct position *at)
{
    struct gpu_capture *capture = recall(gpu, at->id);

    if (!at->count || (at->count == 1 && at->tips[0] == capture->tip))
        return 0; /* nothing was launched */
    capture->stream = stream;
    if (gpu->config->graph_mixing && gpu_vendor.wants_straight_graphs) {
        int error = gpu_driver.add_record_node(&capture->tip, at->graph, at->tips, at->count,
                                               gpu->last_event);
        return error ? error : gpu_driver.add_tips(stream, &capture->tip, 1, GPU_REPLACE_TIPS);
    }
    void *previous = capture->tip;
    capture->tip = at->tips[0];
    int error = at->count > 1
                    ? gpu_driver.add_empty_node(&capture->tip, at->graph, at->tips, at->count)
                    : 0;
    if (error || !gpu->config->graph_mixing)
        return error;
    if (!capture->record_node)
        return gpu_driver.add_record_node(&capture->record_node, at->graph, &capture->tip, 1,
                                          gpu->last_event);
    /* A graph that allocates keeps its edges, and the spare one does no harm. */
    if (gpu_driver.remove_edges(at->graph, &previous, &capture->record_node, 1) != 0)
        gpu_vendor.forget_error();
    return gpu_driver.add_edges(at->graph, &capture->tip, &capture->record_node, 1);
}

weft_status gpu_end(void *context, weft_stream stream)
{
    struct gpu *gpu = context;
    struct gpu_scope scope = gpu_enter(gpu);
    struct position at;

    int error = scope.error ? scope.error : position_of(stream, &at);
    if (!error && at.id) {
        error = end_captured(gpu, stream, &at);
    } else if (!error) {
        error = gpu_driver.record(gpu->last_event, stream);
        gpu->last_stream = stream;
        gpu->has_launched = true;
    }
    gpu_leave(scope);
    return gpu_check(gpu, error, "mark the end of a call");
}

weft_status gpu_query(void *context)
{
    const struct gpu *gpu = context;
    struct gpu_scope scope = gpu_enter(gpu);

    int error = scope.error ? scope.error : gpu_driver.query(gpu->last_event);
    gpu_leave(scope);
    return error == GPU_NOT_READY
               ? WEFT_IN_PROGRESS
               : gpu_check(gpu, error, "finish a kernel, of Weft or of the application,");
}

/* After a failure the call is never made, since nothing releases the object. */
weft_status gpu_on_graph_end(void *context, weft_stream stream, void (*call)(void *),
                             void *argument)
{
    struct gpu_scope scope = gpu_enter(context);
    struct position at;
    void *object;

    int error = scope.error ? scope.error : position_of(stream, &at);
    error =
        error ? error
              : gpu_driver.create_object(&object, argument, call, 1, GPU_OBJECT_NO_DESTRUCTOR_SYNC);
    error = error ? error : gpu_driver.give_object(at.graph, object, 1, GPU_OBJECT_MOVE);
    gpu_leave(scope);
    return gpu_check(context, error, "tie memory to a graph");
}
