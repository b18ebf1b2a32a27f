#include <stdlib.h>

#include "programs/events.h"

struct call *add_call(struct generator *self, enum call_kind kind, int comm, int member)
{
    struct program *program = self->program;
    struct dice *dice = &self->dice;

    if (program->ncalls == MOST_CALLS)
        abort();
    struct call *call = &program->calls[program->ncalls++];
    *call = (struct call){ .kind = kind,
                           .event = self->event,
                           .comm = comm,
                           .rank = comm == NONE ? member : program->comms[comm].ranks[member],
                           .member = member,
                           .fan_in = NONE,
                           .window = NONE,
                           .home = NONE };
    if (chance(dice, kind == CALL_REGISTER ? 35 : 3))
        call->pause = 1e-4 * (double)pick_size(dice, 6);
    if (!moves_data(call))
        return call;
    call->is_captured = self->capturing >> call->rank & 1;
    call->skew = chance(dice, 25) ? pick(dice, 16) : 0;
    call->memory = chance(dice, 50) ? MEMORY_PLAIN : pick(dice, MEMORY_WINDOW + 1);
    if (call->memory == MEMORY_WINDOW && (call->home = pick_window(self, comm)) == NONE)
        call->memory = MEMORY_PLAIN;
    return call;
}

int pick_window(struct generator *self, int comm)
{
    const struct program *program = self->program;
    bool takes_latest = chance(&self->dice, 60);
    int found = NONE;

    for (int window = 0; window < program->nwindows; window++)
        if (self->is_open[window] && program->windows[window].comm == comm &&
            (takes_latest || found == NONE))
            found = window;
    return found;
}
