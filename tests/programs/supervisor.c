#include "programs/supervisor.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "programs/process.h"

#define POLL_SECONDS 5e-3

struct supervisor {
    struct run *run;
    pid_t children[MOST_RANKS]; /* 0 once they have ended */
    int living;
    int victim; /* the process that is killed or stopped, or NONE */
    double stopped_at;
    long steps;
    double moved_at;
};

void *share_memory(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        abort();
    return memory;
}

static void start_processes(struct supervisor *self)
{
    struct run *run = self->run;

    for (; self->living < run->program->nprocesses; self->living++) {
        pid_t child = fork();
        REQUIRE(run, child >= 0);
        self->children[self->living] = child;
        if (child)
            continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        run->process = self->living;
        be_process(run);
        exit(EXIT_SUCCESS);
    }
}

/** False if the process has ended badly. */
static bool look_at(struct supervisor *self, int process)
{
    const struct run *run = self->run;
    int status;

    if (!self->children[process] ||
        waitpid(self->children[process], &status, WNOHANG | WUNTRACED) <= 0)
        return true;
    self->moved_at = weft_now();
    if (WIFSTOPPED(status)) {
        self->stopped_at = self->moved_at;
        return true;
    }
    self->children[process] = 0;
    self->living--;
    if (!WIFSIGNALED(status))
        return WEXITSTATUS(status) == EXIT_SUCCESS;
    if (process == self->victim && run->fault.kind == FAULT_KILL && WTERMSIG(status) == SIGKILL)
        return true;
    fprintf(stderr, "FAILED in process %d: %s\n", process, strsignal(WTERMSIG(status)));
    return false;
}

static void end_the_stop(struct supervisor *self)
{
    double seconds = self->run->fault.stop_seconds;

    if (!self->stopped_at || self->victim == NONE || !self->children[self->victim])
        return;
    if (self->living == 1 || (seconds && weft_now() > self->stopped_at + seconds)) {
        kill(self->children[self->victim], SIGCONT);
        self->stopped_at = 0;
    }
}

static bool hangs(struct supervisor *self, double patience)
{
    const struct board *board = self->run->board;
    long steps = board->ready_drivers;

    for (int driver = 0; driver < self->run->program->ndrivers; driver++)
        steps += board->steps[driver];
    if (steps != self->steps)
        self->moved_at = weft_now();
    self->steps = steps;
    if (weft_now() - self->moved_at < patience)
        return false;
    fprintf(stderr, "FAILED: it hangs\n");
    return true;
}

static void show_drivers(const struct run *run)
{
    const struct program *program = run->program;

    for (int driver = 0; driver < program->ndrivers; driver++) {
        int step = run->board->steps[driver];
        fprintf(stderr, "driver %d is at step %d of %d\n", driver, step,
                program->scripts[driver].nsteps);
        if (step < program->scripts[driver].nsteps)
            print_step(program, driver, step, stderr);
    }
}

bool supervise(struct run *run, double patience)
{
    bool is_signal = run->fault.kind == FAULT_KILL || run->fault.kind == FAULT_STOP;
    struct supervisor self = { .run = run,
                               .victim =
                                   is_signal ? run->program->places[run->fault.rank].process : NONE,
                               .moved_at = weft_now() };
    bool is_well = true;

    run->board = share_memory(sizeof(*run->board));
    start_processes(&self);
    while (self.living && is_well) {
        weft_sleep(POLL_SECONDS);
        for (int process = 0; process < run->program->nprocesses; process++)
            is_well &= look_at(&self, process);
        end_the_stop(&self);
        is_well = is_well && !hangs(&self, patience);
    }
    if (!is_well)
        show_drivers(run);
    for (int process = 0; process < run->program->nprocesses; process++)
        if (self.children[process] && kill(self.children[process], SIGKILL) == 0)
            waitpid(self.children[process], NULL, 0);
    return is_well;
}
