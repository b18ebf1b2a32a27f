#include "programs/faults.h"

#include <errno.h>
#include <signal.h>

#include "base/clock.h"
#include "programs/dice.h"

#define POLL_SECONDS 2e-4
#define SHORT_HOLD_SECONDS 3e-4
#define LONG_HOLD_SECONDS 0.05 /* enough for an abort to free all that it may */

const char *const fault_names[FAULT_KINDS] = { "no fault", "a kill", "a stop", "an abort",
                                               "a revocation" };

struct fault choose_fault(const struct program *program)
{
    static const enum fault_kind kinds[] = { FAULT_ABORT, FAULT_REVOKE, FAULT_KILL,
                                             FAULT_KILL,  FAULT_STOP,   FAULT_STOP };
    struct dice dice = dice_for(program->seed, 'F');
    struct fault fault = { .kind =
                               kinds[pick(&dice, program->nprocesses > 1 ? LENGTH(kinds) : 2)] };

    fault.comm = pick(&dice, program->ncomms);
    const struct communicator *comm = &program->comms[fault.comm];
    fault.rank = comm->ranks[pick(&dice, comm->size)];
    fault.step = pick(&dice, program->scripts[program->places[fault.rank].driver].nsteps);
    fault.delay = 1e-6 * (double)pick_size(&dice, 12);
    /* A rank that wakes just after the others have given up finds their buffers reused. */
    if (chance(&dice, 60))
        fault.stop_seconds = STOP_TIMEOUT_SECONDS * (0.8 + 0.002 * pick(&dice, 1000));
    return fault;
}

static void hold_up(int signal)
{
    int error = errno;

    weft_sleep(signal == SIGUSR1 ? SHORT_HOLD_SECONDS : LONG_HOLD_SECONDS);
    errno = error;
}

/* With no SA_RESTART, so that system calls are interrupted too. */
static void interrupt(struct run *run, int driver, int signal)
{
    sigaction(signal, &(struct sigaction){ .sa_handler = hold_up }, NULL);
    pthread_kill(run->drivers[driver], signal);
}

void send_signals(struct run *run)
{
    const struct program *program = run->program;
    struct dice dice = dice_for(program->seed, 'I');

    while (program->has_signals && run->running_drivers) {
        const struct place *place = &program->places[pick(&dice, program->nranks)];
        if (place->process == run->process)
            interrupt(run, place->driver, SIGUSR1);
        weft_sleep(2 * SHORT_HOLD_SECONDS);
    }
}

/* The other threads learn of it from their errors alone, as under a watchdog. */
static void abort_comm(struct run *run)
{
    struct rank *rank = &run->ranks[run->fault.rank];
    struct handle *handle = &rank->handles[run->fault.comm];

    pthread_mutex_lock(&rank->lock);
    handle->is_stopped = true;
    pthread_mutex_unlock(&rank->lock);
    if (run->program->has_signals)
        interrupt(run, run->program->places[run->fault.rank].driver, SIGUSR2);
    weft_comm_abort(handle->comm);
}

static void strike(struct run *run)
{
    const struct fault *fault = &run->fault;
    const struct board *board = run->board;
    int driver = run->program->places[fault->rank].driver;

    while (board->ready_drivers < run->program->ndrivers || board->steps[driver] < fault->step)
        weft_sleep(POLL_SECONDS);
    weft_sleep(fault->delay);
    run->board->has_struck = true;
    if (fault->kind == FAULT_ABORT)
        abort_comm(run);
    else if (fault->kind == FAULT_REVOKE)
        revoke_comm(run, fault->rank, fault->comm);
    else
        raise(fault->kind == FAULT_KILL ? SIGKILL : SIGSTOP);
}

/* Only from the stop on, so that a loaded machine fails no call before it. */
static void set_timeouts(struct run *run)
{
    while (run->board->ready_drivers < run->program->ndrivers ||
           (!run->board->has_struck && run->running_drivers))
        weft_sleep(10 * POLL_SECONDS);
    for (struct rank *rank = run->ranks; rank < run->ranks + run->program->nranks; rank++) {
        pthread_mutex_lock(&rank->lock);
        for (const struct handle *handle = rank->handles; handle < rank->handles + MOST_COMMS;
             handle++)
            if (handle->comm && !handle->is_destroyed)
                weft_comm_set_timeout(handle->comm, STOP_TIMEOUT_SECONDS);
        pthread_mutex_unlock(&rank->lock);
    }
}

void *inject_fault(void *argument)
{
    struct run *run = argument;

    if (run->fault.kind != FAULT_NONE &&
        run->program->places[run->fault.rank].process == run->process)
        strike(run);
    if (run->fault.kind == FAULT_STOP)
        set_timeouts(run);
    return NULL;
}
