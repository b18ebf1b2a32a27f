/* Writes a program's sequence of events, and the lives of its communicators, windows and graphs. */
#include "programs/events.h"

#include <sys/param.h>

#include "programs/reference.h"

#define LONG_PAUSE_SECONDS 2.6 /* by then, the ranks that wait have asked each other why */
#define CALLS_FOR_THE_END 1024

static void add_for_all_members(struct generator *self, enum call_kind kind, int comm, int window)
{
    self->event++;
    for (int member = 0; member < self->program->comms[comm].size; member++)
        add_call(self, kind, comm, member)->window = window;
}

static void add_for_ranks(struct generator *self, enum call_kind kind, unsigned ranks)
{
    self->event++;
    for (int rank = 0; rank < self->program->nranks; rank++)
        if (ranks >> rank & 1)
            add_call(self, kind, NONE, rank);
}

/* Freeing on the double waits for all kernels of the process, as it does where threads share a GPU.
 */
static bool freeing_holds_up_others(const struct generator *self, int comm)
{
    return self->program->comms[comm].on_gpu && self->program->nprocesses < self->program->ndrivers;
}

static void meet_after_freeing(struct generator *self, int comm)
{
    const struct program *program = self->program;
    unsigned first_ranks = 0;

    for (int rank = 0; rank < program->nranks; rank++)
        if (!rank || program->places[rank].driver != program->places[rank - 1].driver)
            first_ranks |= 1U << rank;
    if (freeing_holds_up_others(self, comm))
        add_for_ranks(self, CALL_MEET, first_ranks);
}

/* Graphs */

static void drop_graph(struct generator *self)
{
    add_for_ranks(self, CALL_DROP_GRAPH, self->with_graph);
    self->with_graph = 0;
}

static bool all_are_running(const struct generator *self)
{
    for (int comm = 0; comm < self->program->ncomms; comm++)
        if (self->states[comm] == SUSPENDED)
            return false;
    return true;
}

static void add_replay(struct generator *self, int comm)
{
    (void)comm;
    if (all_are_running(self))
        add_for_ranks(self, CALL_REPLAY, self->with_graph);
}

/* Ranks need not all capture a graph that runs just once. */
static void add_graph(struct generator *self, int first_comm)
{
    static void (*const contents[])(struct generator *, int) = { add_collective, add_collective,
                                                                 add_message, add_exchange,
                                                                 add_volley };
    const struct program *program = self->program;
    unsigned all = (1U << program->nranks) - 1;
    bool runs_once = chance(&self->dice, 30);

    if (program->ndrivers < program->nranks)
        return;
    drop_graph(self);
    self->with_graph = self->capturing = runs_once ? roll(&self->dice) & all : all;
    self->is_in_graph = true;
    add_for_ranks(self, CALL_BEGIN_CAPTURE, self->capturing);
    for (int left = 1 + pick(&self->dice, 6); left; left--) {
        int comm = pick(&self->dice, program->ncomms);
        bool is_fit = program->comms[comm].on_gpu && self->states[comm] == RUNNING;
        contents[pick(&self->dice, LENGTH(contents))](self, is_fit ? comm : first_comm);
    }
    add_for_ranks(self, CALL_END_CAPTURE, self->capturing);
    self->capturing = 0;
    self->is_in_graph = false;
    add_for_ranks(self, CALL_REPLAY, self->with_graph);
    if (runs_once)
        drop_graph(self);
}

/* Windows */

static void open_window(struct generator *self, int comm)
{
    struct program *program = self->program;

    if (program->nwindows == MOST_WINDOWS)
        return;
    int window = program->nwindows++;
    program->windows[window] = (struct window){ .comm = comm, .bytes = 256 };
    program->windows[window].is_shared = chance(&self->dice, 40);
    program->windows[window].is_symmetric = chance(&self->dice, 40);
    add_for_all_members(self, CALL_REGISTER, comm, window);
    self->is_open[window] = true;
    for (int left = pick(&self->dice, 4); left; left--)
        add_volley(self, comm);
}

static void end_uses_of_windows(struct generator *self, int comm)
{
    if (self->program->comms[comm].on_gpu)
        drop_graph(self);
    while (add_wait(self, comm))
        continue;
}

static void close_window(struct generator *self, int comm)
{
    int window = pick_window(self, comm);

    if (window == NONE)
        return;
    end_uses_of_windows(self, comm);
    add_for_all_members(self, CALL_DEREGISTER, comm, window);
    self->is_open[window] = false;
    meet_after_freeing(self, comm);
}

static void add_a_wait(struct generator *self, int comm)
{
    add_wait(self, comm);
}

/* Communicators */

/* A suspension ends with a meeting of its own, but only of its members. */
static void suspend(struct generator *self, int comm)
{
    if (freeing_holds_up_others(self, comm) &&
        self->program->comms[comm].size < self->program->nranks)
        return;
    if (chance(&self->dice, 40))
        add_volley(self, comm);
    if (chance(&self->dice, 40))
        add_unreceived_message(self, comm);
    add_for_all_members(self, CALL_SUSPEND, comm, NONE);
    self->states[comm] = SUSPENDED;
}

static void resume(struct generator *self, int comm)
{
    struct call *unreceived = &self->unreceived[comm];

    add_for_all_members(self, CALL_RESUME, comm, NONE);
    self->states[comm] = RUNNING;
    if (!unreceived->trial.count)
        return;
    self->event++;
    struct call *recv = add_call(self, CALL_RECV, comm, unreceived->member);
    recv->peer = unreceived->peer;
    recv->trial = unreceived->trial;
    unreceived->trial.count = 0;
}

static bool has_loose_ends(const struct generator *self, int comm)
{
    const struct program *program = self->program;

    for (int i = 0; i < program->nvolleys; i++)
        if (!self->is_awaited[i] && program->windows[program->volleys[i].window].comm == comm)
            return true;
    return self->unreceived[comm].trial.count;
}

static void destroy(struct generator *self, int comm)
{
    if (self->states[comm] == SUSPENDED && has_loose_ends(self, comm))
        resume(self, comm);
    end_uses_of_windows(self, comm);
    add_for_all_members(self, CALL_DESTROY, comm, NONE);
    self->states[comm] = DESTROYED;
    meet_after_freeing(self, comm);
}

static void destroy_early(struct generator *self, int comm)
{
    if (comm)
        destroy(self, comm);
}

/* The sequence */

static const struct {
    void (*add)(struct generator *self, int comm);
    int weight;
    unsigned features;
} choices[] = {
    { add_collective, 24, 0 },
    { add_message, 12, 0 },
    { add_exchange, 6, 0 },
    { add_tagged_message, 14, 1U << FEATURE_TAGS },
    { add_train, 3, 1U << FEATURE_TAGS },
    { add_fan_in, 6, 1U << FEATURE_TAGS },
    { add_stray, 1, 1U << FEATURE_TAGS | 1U << FEATURE_TIMEOUTS },
    { open_window, 4, 1U << FEATURE_PUTS },
    { close_window, 1, 1U << FEATURE_PUTS },
    { add_volley, 6, 1U << FEATURE_PUTS },
    { add_a_wait, 6, 1U << FEATURE_PUTS },
    { suspend, 4, 1U << FEATURE_SUSPENSION },
    { add_graph, 5, 1U << FEATURE_GRAPHS },
    { add_replay, 8, 1U << FEATURE_GRAPHS },
    { destroy_early, 1, 0 },
};

static unsigned features_of(const struct program *program, const struct communicator *comm)
{
    unsigned features = program->features;

    if (comm->on_gpu || comm->size == 1)
        features &= ~(1U << FEATURE_TAGS);
    if (!comm->on_gpu)
        features &= ~(1U << FEATURE_GRAPHS);
    return features;
}

static void add_events(struct generator *self, const int *weights, int total)
{
    int comm = pick(&self->dice, self->program->ncomms);
    size_t choice = 0;

    for (int point = pick(&self->dice, total); point >= weights[choice]; choice++)
        point -= weights[choice];
    if (self->states[comm] == SUSPENDED)
        resume(self, comm);
    else if (self->states[comm] == RUNNING &&
             !(choices[choice].features & ~features_of(self->program, &self->program->comms[comm])))
        choices[choice].add(self, comm);
}

/* The calls' blocks follow the stretches for puts. On a GPU, freeing would wait for kernels. */
static void place_blocks(struct program *program)
{
    size_t used[MOST_WINDOWS][MOST_RANKS];

    for (int window = 0; window < program->nwindows; window++)
        for (int rank = 0; rank < program->nranks; rank++)
            used[window][rank] = program->windows[window].bytes;
    for (struct call *call = program->calls; call < program->calls + program->ncalls; call++) {
        if (!moves_data(call) || (call->home == NONE && !is_on_gpu(program, call)))
            continue;
        size_t *end =
            call->home == NONE ? &program->gpu_bytes[call->rank] : &used[call->home][call->rank];
        call->place = *end;
        *end += block_bytes(program, call);
        if (call->home != NONE)
            program->windows[call->home].bytes = MAX(program->windows[call->home].bytes, *end);
    }
}

void generate_events(struct program *program)
{
    struct generator self = { .program = program, .dice = dice_for(program->seed, 'E') };
    int weights[LENGTH(choices)];
    int total = 0;

    /* A program that has much of a few things finds what an even mix does not. */
    for (size_t i = 0; i < LENGTH(choices); i++) {
        weights[i] = choices[i].weight * (chance(&self.dice, 20) ? 6 : 1);
        total += weights[i];
    }
    bool pauses = chance(&self.dice, 4) && has_feature(program, FEATURE_LONG_PAUSES);
    for (int left = 10 + pick(&self.dice, program->gpu ? 50 : 100);
         left && self.event < program->most_events &&
         program->ncalls < MOST_CALLS - 2 * CALLS_FOR_THE_END;
         left--)
        add_events(&self, weights, total);
    for (int comm = 0; comm < program->ncomms; comm++)
        if (self.states[comm] != DESTROYED)
            destroy(&self, comm);
    if (pauses)
        program->calls[pick(&self.dice, program->ncalls)].pause = LONG_PAUSE_SECONDS;
    place_blocks(program);
}
