/* Shows a program as text. */
#include <inttypes.h>

#include "programs/program.h"

static const char *const kinds[] = {
    [CALL_SEND] = "send",
    [CALL_RECV] = "recv",
    [CALL_PUT] = "put",
    [CALL_SIGNAL] = "signal",
    [CALL_WAIT] = "wait_signal",
    [CALL_SUSPEND] = "suspend",
    [CALL_RESUME] = "resume",
    [CALL_REGISTER] = "window_register",
    [CALL_STRAY] = "recv with no send",
    [CALL_DEREGISTER] = "window_deregister",
    [CALL_DESTROY] = "destroy",
    [CALL_MEET] = "meet the other threads",
    [CALL_BEGIN_CAPTURE] = "begin a capture",
    [CALL_END_CAPTURE] = "end the capture",
    [CALL_REPLAY] = "replay the graph",
    [CALL_DROP_GRAPH] = "destroy the graph",
};

static void print_arguments(const struct call *call, FILE *out)
{
    static const char *const memories[] = { "plain", "shared", "registered", "window" };
    const struct trial *trial = &call->trial;

    if (call->kind == CALL_COLLECTIVE)
        fprintf(out, " op=%d root=%d%s", trial->op, trial->root,
                trial->in_place ? " in place" : "");
    else
        fprintf(out, " peer=%d", call->peer);
    if (call->is_tagged)
        fprintf(out, " tag=%" PRIu64, call->tag);
    if (call->room)
        fprintf(out, " up_to=%zu", call->room);
    if (call->kind >= CALL_PUT && call->kind <= CALL_WAIT)
        fprintf(out, " signal=%d", call->signal);
    if (call->kind == CALL_PUT)
        fprintf(out, " offset=%zu", call->offset);
    if (call->kind != CALL_SIGNAL && call->kind != CALL_WAIT)
        fprintf(out, " count=%zu type=%d memory=%s+%zu", trial->count, trial->type,
                memories[call->memory], call->skew);
    if (call->stream < STREAMS)
        fprintf(out, " stream=%d", call->stream);
}

void print_call(const struct program *program, const struct call *call, FILE *out)
{
    fprintf(out, "event %d: ", call->event);
    if (call->comm != NONE)
        fprintf(out, "%c%d%s ", 'A' + call->comm, call->member,
                is_on_gpu(program, call) ? " (GPU)" : "");
    fputs(call->kind == CALL_COLLECTIVE ? trial_shapes[call->trial.kind].name : kinds[call->kind],
          out);
    if (call->window != NONE)
        fprintf(out, " window=%d", call->window);
    if (moves_data(call) || call->kind == CALL_STRAY)
        print_arguments(call, out);
    if (call->pause)
        fprintf(out, " after %g s", call->pause);
    fputc('\n', out);
}

static void print_unit(const struct program *program, const struct script *script, int index,
                       const char *verb, FILE *out)
{
    static const char *const starters[] = { "", ", on a new thread", ", from the last callback" };
    static const char *const manners[] = { "", ", as a request to wait for",
                                           ", as a request to test",
                                           ", as a request to wait for in spells",
                                           ", as a request with a callback" };
    const struct unit *unit = &script->units[index];

    fprintf(out, "  %s unit %d%s%s%s", verb, index, unit->groups ? ", a group" : "",
            starters[unit->starter], manners[unit->manner]);
    if (unit->timeout != NONE)
        fprintf(out, ", with timeout %g", unit->timeout);
    fputc('\n', out);
    for (int i = 0; i < unit->count; i++) {
        fputs("      ", out);
        print_call(program, script->calls[unit->first + i], out);
    }
}

void print_step(const struct program *program, int driver, int step, FILE *out)
{
    const struct script *script = &program->scripts[driver];
    int unit = script->steps[step].unit;

    if (script->steps[step].finishes) {
        print_unit(program, script, unit, "finish", out);
        return;
    }
    do
        print_unit(program, script, unit++, "start", out);
    while (unit < script->nunits && script->units[unit].starter == BY_CALLBACK);
}

static void print_layout(const struct program *program, FILE *out)
{
    fprintf(out, "seed %" PRIu64 ": {%s}%s%s\n", program->seed, program->settings,
            program->is_blocking ? "" : ", not blocking",
            program->has_signals ? ", with signals" : "");
    for (int rank = 0; rank < program->nranks; rank++) {
        const struct place *place = &program->places[rank];
        fprintf(out, "rank %d: driver %d, process %d, host %d", rank, place->driver, place->process,
                place->host);
        if (program->gpu)
            fprintf(out, ", %s device %d", program->gpu, place->device);
        fputc('\n', out);
    }
    for (int i = 0; i < program->ncomms; i++) {
        const struct communicator *comm = &program->comms[i];
        fprintf(out, "communicator %c, on %s%s%s: ranks", 'A' + i,
                comm->on_gpu ? "GPUs" : "the host", comm->is_split ? ", split from A" : "",
                comm->has_hook ? ", with a wait hook" : "");
        for (int member = 0; member < comm->size; member++)
            fprintf(out, " %d", comm->ranks[member]);
        fputc('\n', out);
    }
    for (int i = 0; i < program->nwindows; i++)
        fprintf(out, "window %d: %zu bytes%s%s\n", i, program->windows[i].bytes,
                program->windows[i].is_shared ? ", shared" : "",
                program->windows[i].is_symmetric ? ", symmetric" : "");
}

void print_program(const struct program *program, FILE *out)
{
    print_layout(program, out);
    for (int driver = 0; driver < program->ndrivers; driver++) {
        const struct script *script = &program->scripts[driver];
        fprintf(out, "driver %d\n", driver);
        for (int step = 0; step < script->nsteps; step++) {
            if (script->steps[step].finishes)
                fprintf(out, "  finish unit %d\n", script->steps[step].unit);
            else
                print_step(program, driver, step, out);
        }
    }
}
