#include "programs/driver.h"

#include <stdlib.h>

#include "base/clock.h"
#include "gpu/client.h"
#include "programs/buffers.h"
#include "programs/graphs.h"

#define LAST_CALLS_SECONDS 20 /* ample on a loaded machine, and less than a run's patience */

static bool is_driven_by(const struct program *program, int rank, int driver)
{
    return program->places[rank].driver == driver;
}

#define FOR_EACH_RANK(rank, program, driver)                                                       \
    for (int(rank) = 0; (rank) < (program)->nranks; (rank)++)                                      \
        if (is_driven_by(program, rank, driver))

static int member_of(const struct communicator *comm, int rank)
{
    for (int member = 0; member < comm->size; member++)
        if (comm->ranks[member] == rank)
            return member;
    return NONE;
}

/* It pretends to have work every other time. */
static int wait_hook(void *argument)
{
    static _Thread_local unsigned calls;

    (void)argument;
    return (int)(calls++ % 2);
}

static weft_status join(struct run *run, int rank, int index)
{
    const struct program *program = run->program;
    const struct communicator *comm = &program->comms[index];
    struct handle *handles = run->ranks[rank].handles;
    int member = member_of(comm, rank);
    weft_config config = WEFT_CONFIG_INITIALIZER;
    char settings[sizeof(program->settings) + 128];

    if (comm->is_split)
        return weft_comm_split(handles->comm, member == NONE ? WEFT_SPLIT_NOCOLOR : 0, member,
                               &handles[index].comm, NULL);
    if (member == NONE)
        return WEFT_OK;
    while (!run->board->has_id[index])
        weft_sleep(1e-3);
    snprintf(settings, sizeof(settings), "{\"host_id\": \"host%d\", %s}",
             program->places[rank].host, program->settings);
    config.settings = settings;
    config.device = comm->on_gpu ? program->places[rank].device : WEFT_DEVICE_HOST;
    config.blocking = program->is_blocking;
    return weft_comm_init_rank_config(&handles[index].comm, comm->size, run->board->ids[index],
                                      member, &config);
}

static void create_communicator(struct run *run, int driver, int index)
{
    const struct program *program = run->program;
    const struct communicator *comm = &program->comms[index];

    if (!comm->is_split && program->places[comm->ranks[0]].driver == driver) {
        succeeded(run, NULL, weft_get_unique_id(&run->board->ids[index]));
        run->board->has_id[index] = true;
    }
    weft_group_start();
    FOR_EACH_RANK(rank, program, driver)
        succeeded(run, NULL, join(run, rank, index));
    weft_status status = weft_group_end();
    succeeded(run, NULL, status == WEFT_IN_PROGRESS ? WEFT_OK : status);
    FOR_EACH_RANK(rank, program, driver) {
        const struct handle *handles = run->ranks[rank].handles;
        succeeded(run, NULL, await_comm(handles));
        if (handles[index].comm)
            succeeded(run, NULL, await_comm(&handles[index]));
        if (handles[index].comm && comm->has_hook)
            succeeded(run, NULL, weft_comm_set_wait_hook(handles[index].comm, wait_hook, NULL));
    }
}

static void equip(struct run *run, int rank)
{
    struct stream(*streams)[STREAMS + 1] = run->ranks[rank].streams;

    for (int i = 0; i < STREAMS; i++) {
        succeeded(run, NULL, weft_stream_create(&streams[false][i].handle));
        if (run->program->gpu)
            REQUIRE(run, client_bind(run->program->places[rank].device) &&
                             client_stream(&streams[true][i].handle));
    }
    if (run->program->gpu)
        allocate_gpu_memory(run, rank);
}

static void unequip(struct run *run, int rank)
{
    struct stream(*streams)[STREAMS + 1] = run->ranks[rank].streams;

    for (int i = 0; i < STREAMS; i++) {
        succeeded(run, NULL, weft_stream_destroy(streams[false][i].handle));
        if (run->program->gpu)
            REQUIRE(run, client_destroy_stream(streams[true][i].handle));
    }
    if (run->program->gpu)
        free_gpu_memory(run, rank);
}

static void deregister(struct run *run, const struct call *call)
{
    succeeded(run, call,
              weft_comm_window_deregister(handle_of(run, call)->comm,
                                          run->ranks[call->rank].windows[call->window]));
    free_window(run, call->rank, call->window);
}

static void destroy(struct run *run, const struct call *call)
{
    const struct program *program = run->program;
    struct handle *handle = handle_of(run, call);

    pthread_mutex_lock(&run->ranks[call->rank].lock);
    handle->is_destroyed = true;
    pthread_mutex_unlock(&run->ranks[call->rank].lock);
    /* A stop may come while it waits for its last calls, when it can be given no timeout any more.
     */
    if (run->fault.kind == FAULT_STOP && !handle->is_stopped)
        weft_comm_set_timeout(handle->comm,
                              run->board->has_struck ? STOP_TIMEOUT_SECONDS : LAST_CALLS_SECONDS);
    succeeded(run, call, weft_comm_destroy(handle->comm));
    for (int window = 0; window < program->nwindows; window++)
        if (program->windows[window].comm == call->comm)
            free_window(run, call->rank, window);
}

static void start(struct unit_state *state, struct graph *graph)
{
    const struct call *call = state->calls[0];
    struct run *run = state->run;

    if (call->kind > CALL_STRAY && call->pause)
        weft_sleep(call->pause);
    switch (call->kind) {
    case CALL_DEREGISTER:
        deregister(run, call);
        break;
    case CALL_DESTROY:
        destroy(run, call);
        break;
    case CALL_MEET:
        pthread_barrier_wait(&run->meeting);
        break;
    case CALL_BEGIN_CAPTURE:
        begin_capture(graph, run, call->rank);
        break;
    case CALL_END_CAPTURE:
        end_capture(graph);
        break;
    case CALL_REPLAY:
        replay_graph(graph);
        break;
    case CALL_DROP_GRAPH:
        drop_graph(graph);
        break;
    default:
        if (call->is_captured)
            add_to_graph(graph, state);
        else
            start_unit(state);
    }
}

static void follow_script(struct run *run, int driver)
{
    const struct script *script = &run->program->scripts[driver];
    struct unit_state *states = calloc((size_t)script->nunits, sizeof(*states));
    struct graph graph = { 0 };

    REQUIRE(run, states);
    for (int i = 0; i < script->nunits; i++) {
        states[i].run = run;
        states[i].unit = &script->units[i];
        states[i].calls = script->calls + script->units[i].first;
        sem_init(&states[i].ended, 0, 0);
        if (script->units[i].starter == BY_CALLBACK)
            states[i - 1].follower = &states[i];
    }
    for (const struct step *step = script->steps; step < script->steps + script->nsteps; step++) {
        if (step->finishes)
            finish_unit(&states[step->unit]);
        else
            start(&states[step->unit], &graph);
        run->board->steps[driver]++;
    }
    free(states);
}

void drive(struct run *run, int driver)
{
    const struct program *program = run->program;

    FOR_EACH_RANK(rank, program, driver)
        equip(run, rank);
    for (int comm = 0; comm < program->ncomms; comm++)
        create_communicator(run, driver, comm);
    for (run->board->ready_drivers++; run->board->ready_drivers < program->ndrivers;)
        weft_sleep(1e-3);
    follow_script(run, driver);
    pthread_barrier_wait(&run->meeting);
    FOR_EACH_RANK(rank, program, driver)
        unequip(run, rank);
}
