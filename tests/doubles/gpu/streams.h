/* What the double's streams, graphs and kernels share. All but the kernels run under one lock. */
#ifndef WEFT_TESTS_GPU_STREAMS_H
#define WEFT_TESTS_GPU_STREAMS_H

#include <pthread.h>
#include <weft/device/platform.h>

#include "doubles/gpu/double.h"

#define MAX_ARGUMENT_BYTES 4096
#define MAX_EDGES 16
#define UNSUPPORTED_IN_CAPTURE 900
#define CAPTURE_INVALIDATED 901
#define CAPTURED_EVENT 907

struct mark {
    struct stream *stream;
    uint64_t count; /* reached when the stream has done so many operations */
};

struct nodes {
    struct node *items[MAX_EDGES];
    size_t count;
};

struct event {
    struct mark mark;
    struct graph *graph; /* that it was last recorded in, after these nodes */
    struct nodes tips;
    struct stream *stream; /* that it was last recorded on, by a call */
};

/** What tests/doubles/ordering needs to know of a launch. */
struct launch_origin {
    int device;
    const void *known_to_host; /* when it was given to the stream */
};

struct operation {
    struct operation *next;
    enum {
        NOTHING,
        RUN,
        COPY,
        FILL,
        WAIT, /* for the event, or without one for the mark */
        RECORD,
        CALL_BACK,
    } kind;
    struct event *event;
    struct mark mark;
    void *to; /* or the kernel, or the function */
    const void *from;
    size_t bytes;    /* or blocks */
    uint64_t ticket; /* in the hardware queue */
    struct launch_origin origin;
    _Alignas(16) char argument[];
};

/** It runs the operations of all its streams one at a time, in the order in which they came. */
struct hardware_queue {
    uint64_t given, done;
    int streams;
};

struct stream {
    struct stream *next;
    struct operation *first, *last;
    pthread_cond_t fed;
    uint64_t given, done;
    bool is_spare;
    int device;
    struct hardware_queue *queue; /* on HIP */
    struct graph *capture;
    struct nodes tips;
    struct stream *branch; /* takes what a graph runs beside this one's work */
};

struct node {
    struct node *next;
    struct operation *operation;
    struct nodes after;
    struct mark mark; /* in the launch in hand */
};

struct graph {
    struct node *first, *last;
    unsigned long long id;
    bool is_invalidated;
    int users; /* the graph, its instances and its launches */
    struct user_object *objects;
};

/** Takes the lock, and gives the stream that NULL stands for. */
struct stream *double_enter(struct stream *stream);
int double_leave(int result);

struct stream *double_new_stream(int device);
void double_end_captures(const struct graph *graph);

/** Queue a copy of @p operation, or in a capture make it a node. */
int double_give(struct stream *stream, const struct operation *operation, const void *argument);
struct node *double_add_node(struct graph *graph, const struct operation *operation,
                             const void *argument, struct node *const *after, size_t count);
void double_join(struct nodes *nodes, struct node *const *more, size_t count);

void double_run_kernel(const struct weft_cpu_kernel *kernel, unsigned blocks, const void *argument,
                       struct launch_origin origin);
const void *double_known_to_host(void);

#endif
