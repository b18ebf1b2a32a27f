/* A graph is its nodes and their edges. Nodes that no path joins run side by side. */
#pragma GCC diagnostic ignored "-Wunused-parameter" /* the signatures are not ours to choose */
#include <stdlib.h>

#include "accel_gpu/driver.h"
#include "doubles/gpu/streams.h"

struct user_object {
    struct user_object *next;
    void (*destroy)(void *argument);
    void *argument;
};

static void release(void *argument);

CALL(cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode, (int *mode))
{
    return 0;
}

CALL(cuStreamBeginCapture_v2, hipStreamBeginCapture, (struct stream * stream, int mode))
{
    static unsigned long long captures;

    stream = double_enter(stream);
    stream->capture = calloc(1, sizeof(struct graph));
    if (stream->capture)
        *stream->capture = (struct graph){ .id = captures++, .users = 1 };
    return double_leave(0);
}

CALL(cuStreamEndCapture, hipStreamEndCapture, (struct stream * stream, struct graph **graph))
{
    *graph = double_enter(stream)->capture;
    double_end_captures(*graph);
    if (!(*graph)->is_invalidated)
        return double_leave(0);
    release(*graph);
    *graph = NULL;
    return double_leave(CAPTURE_INVALIDATED);
}

CALL(cuStreamGetCaptureInfo_v2, hipStreamGetCaptureInfo_v2,
     (struct stream * stream, int *status, unsigned long long *id, struct graph **graph,
      struct node ***tips, size_t *count))
{
    stream = double_enter(stream);
    *status = stream->capture != NULL;
    *id = stream->capture ? stream->capture->id : 0;
    *graph = stream->capture;
    *tips = stream->tips.items;
    *count = stream->tips.count;
    return double_leave(0);
}

CALL(cuStreamUpdateCaptureDependencies, hipStreamUpdateCaptureDependencies,
     (struct stream * stream, struct node **nodes, size_t count, unsigned flags))
{
    stream = double_enter(stream);
    stream->tips.count = flags == GPU_REPLACE_TIPS ? 0 : stream->tips.count;
    double_join(&stream->tips, nodes, count);
    return double_leave(0);
}

#define NODE_PARAMETERS struct node **node, struct graph *graph, struct node **after, size_t count
#define ADD_NODE(...)                                                                              \
    (*node = double_add_node(graph, &(struct operation){ __VA_ARGS__ }, NULL, after, count), 0)

CALL(cuGraphAddEventWaitNode, hipGraphAddEventWaitNode, (NODE_PARAMETERS, struct event *event))
{
    return ADD_NODE(.kind = WAIT, .event = event);
}

CALL(cuGraphAddEventRecordNode, hipGraphAddEventRecordNode, (NODE_PARAMETERS, struct event *event))
{
    return ADD_NODE(.kind = RECORD, .event = event);
}

CALL(cuGraphAddEmptyNode, hipGraphAddEmptyNode, (NODE_PARAMETERS))
{
    return ADD_NODE(.kind = NOTHING);
}

CALL(cuGraphRemoveDependencies, hipGraphRemoveDependencies,
     (struct graph * graph, struct node **from, struct node **to))
{
    struct nodes *after = &(*to)->after;

    for (size_t i = 0; i < after->count; i++) {
        if (after->items[i] == *from) {
            after->items[i] = after->items[--after->count];
            return 0;
        }
    }
    return DOUBLE_INVALID;
}

CALL(cuGraphAddDependencies, hipGraphAddDependencies,
     (struct graph * graph, struct node **from, struct node **to))
{
    double_join(&(*to)->after, from, 1);
    return 0;
}

CALL(cuUserObjectCreate, hipUserObjectCreate,
     (struct user_object * *object, void *argument, void (*destroy)(void *), unsigned count,
      unsigned flags))
{
    *object =
        count == 1 && flags == GPU_OBJECT_NO_DESTRUCTOR_SYNC ? malloc(sizeof(**object)) : NULL;
    if (*object)
        **object = (struct user_object){ NULL, destroy, argument };
    return *object ? 0 : DOUBLE_INVALID;
}

CALL(cuGraphRetainUserObject, hipGraphRetainUserObject,
     (struct graph * graph, struct user_object *object))
{
    object->next = graph->objects;
    graph->objects = object;
    return 0;
}

CALL(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags,
     (struct graph * *instance, struct graph *graph))
{
    bool is_straight = !graph->first || !graph->first->after.count;

    for (const struct node *each = graph->first; each && each->next; each = each->next)
        is_straight &= each->next->after.count == 1 && each->next->after.items[0] == each;
    gpu_double.branched_graphs += !is_straight;
    __atomic_add_fetch(&graph->users, 1, __ATOMIC_ACQ_REL);
    *instance = graph;
    return 0;
}

static void release(void *argument)
{
    struct graph *graph = argument;

    if (__atomic_sub_fetch(&graph->users, 1, __ATOMIC_ACQ_REL))
        return;
    for (struct node *each = graph->first, *next; each; each = next) {
        next = each->next;
        free(each->operation);
        free(each);
    }
    for (struct user_object *each = graph->objects, *next; each; each = next) {
        next = each->next;
        each->destroy(each->argument);
        free(each);
    }
    free(graph);
}

static void wait_for(struct stream *stream, struct mark mark)
{
    if (mark.stream != stream)
        double_give(stream, &(struct operation){ .kind = WAIT, .mark = mark }, NULL);
}

struct launch {
    struct mark start;
    struct stream *last; /* of the branches in use */
};

/* A node follows one that it depends on if nothing else has, and else takes a branch of its own. */
static void place(struct launch *launch, struct node *node)
{
    struct stream *stream = NULL;

    if (node->mark.stream)
        return;
    for (size_t i = 0; i < node->after.count; i++)
        place(launch, node->after.items[i]);
    for (size_t i = 0; i < node->after.count; i++)
        if (node->after.items[i]->mark.count == node->after.items[i]->mark.stream->given)
            stream = node->after.items[i]->mark.stream;
    if (!stream) {
        if (!launch->last->branch)
            launch->last->branch = double_new_stream(launch->last->device);
        stream = launch->last = launch->last->branch;
        wait_for(stream, launch->start);
    }
    for (size_t i = 0; i < node->after.count; i++)
        wait_for(stream, node->after.items[i]->mark);
    double_give(stream, node->operation, node->operation->argument);
    node->mark = (struct mark){ stream, stream->given };
}

CALL(cuGraphLaunch, hipGraphLaunch, (struct graph * graph, struct stream *stream))
{
    stream = double_enter(stream);
    struct launch launch = { { stream, stream->given }, stream };

    __atomic_add_fetch(&graph->users, 1, __ATOMIC_ACQ_REL);
    for (struct node *each = graph->first; each; each = each->next)
        each->mark.stream = NULL;
    for (struct node *each = graph->first; each; each = each->next)
        place(&launch, each);
    for (struct stream *each = stream; each != launch.last; each = each->branch)
        wait_for(stream, (struct mark){ each->branch, each->branch->given });
    return double_leave(double_give(
        stream, &(struct operation){ .kind = CALL_BACK, .to = (void *)release, .from = graph },
        NULL));
}

CALL(cuGraphDestroy, hipGraphDestroy, (struct graph * graph))
{
    release(graph);
    return 0;
}

CALL(cuGraphExecDestroy, hipGraphExecDestroy, (struct graph * graph))
{
    return cuGraphDestroy(graph);
}
