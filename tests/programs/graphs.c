#include "programs/graphs.h"

#include "gpu/client.h"
#include "programs/buffers.h"

static void *stream_number(const struct graph *graph, int number)
{
    struct run *run = graph->run;

    REQUIRE(run, client_bind(run->program->places[graph->rank].device));
    return run->ranks[graph->rank].streams[true][number % STREAMS].handle;
}

void begin_capture(struct graph *graph, struct run *run, int rank)
{
    *graph = (struct graph){ .run = run, .rank = rank, .round = NONE };
    REQUIRE(run, client_begin_capture(stream_number(graph, 0)));
    for (int other = 1; other < STREAMS; other++)
        REQUIRE(run, client_order(stream_number(graph, 0), stream_number(graph, other)));
}

void add_to_graph(struct graph *graph, struct unit_state *unit)
{
    if (!graph->count)
        graph->calls = unit->calls;
    graph->count += unit->unit->count;
    graph->is_broken |= !capture_unit(unit);
}

void end_capture(struct graph *graph)
{
    for (int other = 1; other < STREAMS; other++)
        REQUIRE(graph->run, client_order(stream_number(graph, other), stream_number(graph, 0)));
    /* On HIP, an abort waits for an event of the stream, and that spoils its capture. */
    graph->is_broken |= !client_end_capture(stream_number(graph, 0), &graph->instance);
    REQUIRE(graph->run, graph->instance || graph->run->board->has_struck);
}

static void check_last_replay(struct graph *graph)
{
    struct run *run = graph->run;

    if (!graph->is_running)
        return;
    graph->is_running = false;
    REQUIRE(run, client_synchronize(stream_number(graph, graph->round)));
    for (int i = 0; i < graph->count; i++) {
        const struct call *call = graph->calls[i];
        if (succeeded(run, call, await_comm(handle_of(run, call))))
            check_buffers(run, call, graph->round);
        else
            run->tally->failed++;
    }
}

/* A graph must not be launched once one of its communicators has been aborted. */
static bool launch_if_whole(struct graph *graph)
{
    struct run *run = graph->run;
    bool is_whole = !graph->is_broken;

    pthread_mutex_lock(&run->ranks[graph->rank].lock);
    for (int i = 0; i < graph->count; i++)
        is_whole &= !handle_of(run, graph->calls[i])->is_stopped;
    if (is_whole)
        REQUIRE(run, client_replay(graph->instance, stream_number(graph, graph->round)));
    pthread_mutex_unlock(&run->ranks[graph->rank].lock);
    return is_whole;
}

void replay_graph(struct graph *graph)
{
    struct run *run = graph->run;

    check_last_replay(graph);
    graph->round++;
    for (int i = 0; i < graph->count; i++)
        fill_block(run->program, graph->calls[i], buffers_of(run, graph->calls[i])->mirror,
                   graph->round);
    graph->is_running = launch_if_whole(graph);
    for (int i = 0; i < graph->count && !graph->is_running; i++)
        revoke_comm(run, graph->rank, graph->calls[i]->comm);
}

void drop_graph(struct graph *graph)
{
    check_last_replay(graph);
    REQUIRE(graph->run, !graph->instance || client_destroy_graph(graph->instance));
    for (int i = 0; i < graph->count; i++)
        release_buffers(graph->run, graph->calls[i]);
}
