#include "memory/graphs.h"

#include <stdlib.h>

#include "base/error.h"

struct weft_graph {
    struct weft_graph *next;
    uint64_t capture;
    struct weft_holding *holdings;
    _Atomic int references; /* the communicator has one, and the driver has one */
};

static void release_graph(void *argument)
{
    struct weft_graph *graph = argument;

    if (--graph->references == 0)
        free(graph);
}

static weft_status add(struct weft_graphs *graphs, const struct weft_accel *accel,
                       weft_stream stream, uint64_t capture, struct weft_graph **added)
{
    struct weft_graph *graph = malloc(sizeof(*graph));

    if (!graph)
        return weft_fail_memory();
    *graph = (struct weft_graph){ .capture = capture, .references = 2 };
    weft_status status = accel->gpu->on_graph_end(accel->context, stream, release_graph, graph);
    if (status != WEFT_OK) {
        free(graph);
        return status;
    }
    pthread_mutex_lock(&graphs->lock);
    graph->next = graphs->first;
    graphs->first = graph;
    graphs->has_had_any = true;
    pthread_mutex_unlock(&graphs->lock);
    *added = graph;
    return WEFT_OK;
}

weft_status weft_graph_of(struct weft_graphs *graphs, const struct weft_accel *accel,
                          weft_stream stream, struct weft_graph **graph)
{
    uint64_t capture = 0;

    *graph = NULL;
    weft_status status = accel->gpu->capture_of(accel->context, stream, &capture);
    if (status != WEFT_OK || !capture)
        return status;
    pthread_mutex_lock(&graphs->lock);
    for (*graph = graphs->first; *graph && (*graph)->capture != capture;)
        *graph = (*graph)->next;
    pthread_mutex_unlock(&graphs->lock);
    return *graph ? WEFT_OK : add(graphs, accel, stream, capture, graph);
}

void weft_graph_hold(struct weft_graphs *graphs, struct weft_graph *graph,
                     struct weft_holding *holding)
{
    pthread_mutex_lock(&graphs->lock);
    holding->next = graph->holdings;
    graph->holdings = holding;
    pthread_mutex_unlock(&graphs->lock);
}

bool weft_graphs_are_alive(struct weft_graphs *graphs)
{
    pthread_mutex_lock(&graphs->lock);
    const struct weft_graph *graph = graphs->first;
    while (graph && graph->references == 1)
        graph = graph->next;
    pthread_mutex_unlock(&graphs->lock);
    return graph != NULL;
}

void weft_graphs_sweep(struct weft_graphs *graphs, bool all)
{
    pthread_mutex_lock(&graphs->lock);
    for (struct weft_graph **at = &graphs->first; *at;) {
        struct weft_graph *graph = *at;
        if (!all && graph->references > 1) {
            at = &graph->next;
            continue;
        }
        *at = graph->next;
        while (graph->holdings) {
            struct weft_holding *holding = graph->holdings;
            graph->holdings = holding->next;
            holding->release(holding);
        }
        release_graph(graph);
    }
    pthread_mutex_unlock(&graphs->lock);
}
