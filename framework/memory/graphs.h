/* The graphs that hold a communicator's kernels, and what the host keeps until each is gone. */
#ifndef WEFT_MEMORY_GRAPHS_H
#define WEFT_MEMORY_GRAPHS_H

#include <pthread.h>
#include <weft/accel.h>

/** Its item holds it. */
struct weft_holding {
    struct weft_holding *next;
    void (*release)(struct weft_holding *holding);
};

struct weft_graph;

/** All zero is ready for use. */
struct weft_graphs {
    pthread_mutex_t lock;
    struct weft_graph *first; /* the latest */
    _Atomic bool has_had_any;
};

/** The graph that @p stream is being captured into, or NULL. It lasts at least as long as the
 * capture. */
weft_status weft_graph_of(struct weft_graphs *graphs, const struct weft_accel *accel,
                          weft_stream stream, struct weft_graph **graph);

void weft_graph_hold(struct weft_graphs *graphs, struct weft_graph *graph,
                     struct weft_holding *holding);

/** Whether one of them can still be launched. */
bool weft_graphs_are_alive(struct weft_graphs *graphs);

/** Release the holdings of the graphs that are gone, or with @p all of every one. */
void weft_graphs_sweep(struct weft_graphs *graphs, bool all);

#endif
