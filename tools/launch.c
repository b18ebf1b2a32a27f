#include "launch.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "commands.h"
#include "launchers/launchers.h"

#define DEFAULT_RANKS 2
#define GRACE_MS 3000
#define POLL_MS 10

/* Ranks started here */

static bool launched_here;

static void stop_all(const pid_t *children, int count)
{
    for (int i = 0; i < count; i++)
        if (children[i] > 0)
            kill(children[i], SIGKILL);
}

/* After a death, the other ranks get time to notice it, say so and record it. */
static int await_all(pid_t *children, int count, bool stopping)
{
    int result = stopping ? EXIT_FAILURE : EXIT_SUCCESS;
    int grace_ms = 0;
    int status;

    for (pid_t child; (child = waitpid(-1, &status, grace_ms > 0 ? WNOHANG : 0)) >= 0;) {
        int rank = 0;
        if (child == 0) {
            usleep(POLL_MS * 1000);
            if ((grace_ms -= POLL_MS) <= 0)
                stop_all(children, count);
            continue;
        }
        while (rank < count && children[rank] != child)
            rank++;
        if (rank == count)
            continue;
        children[rank] = 0;
        if (WIFSIGNALED(status) && !stopping) {
            stopping = true;
            if (WTERMSIG(status) == SIGPIPE) {
                stop_all(children, count);
            } else {
                fprintf(stderr, "weft: rank %d died: %s\n", rank, strsignal(WTERMSIG(status)));
                grace_ms = GRACE_MS;
            }
        }
        if (status != 0 && result == EXIT_SUCCESS)
            result = WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
    }
    return result;
}

/*
 * Left alone, the kernel starts several ranks on one core and takes milliseconds to part them.
 * Every nth CPU keeps the two threads of a core with one rank.
 */
static void take_own_cpus(int rank, int nranks)
{
    cpu_set_t cpus;

    if (sched_getaffinity(0, sizeof(cpus), &cpus) != 0 || CPU_COUNT(&cpus) < nranks)
        return;
    for (size_t cpu = 0, seen = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &cpus) && seen++ % (size_t)nranks != (size_t)rank)
            CPU_CLR(cpu, &cpus);
    sched_setaffinity(0, sizeof(cpus), &cpus);
}

/* The id is made after the last fork, so that no child starts as the copy of a threaded process. */
static int launch_local(int nranks, rank_main *run, const void *argument)
{
    struct launched self = { .nranks = nranks };
    int ids[2];

    launched_here = true;
    pid_t *children = calloc((size_t)nranks, sizeof(pid_t));
    bool failed = !children || pipe(ids) != 0;
    if (failed) {
        perror("weft: cannot start ranks");
        free(children);
        return EXIT_FAILURE;
    }
    for (; self.rank < nranks && !failed; self.rank++) {
        children[self.rank] = fork();
        failed = children[self.rank] < 0;
        if (children[self.rank] != 0)
            continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        take_own_cpus(self.rank, nranks);
        free(children);
        close(ids[1]);
        bool has_id = read(ids[0], &self.id, sizeof(self.id)) == sizeof(self.id);
        close(ids[0]);
        return has_id ? run(&self, argument) : EXIT_FAILURE;
    }
    if (failed)
        perror("weft: cannot start a rank; check ulimit -u");
    failed = failed || weft_get_unique_id(&self.id) != WEFT_OK;
    for (int rank = 0; rank < nranks && !failed; rank++)
        failed = write(ids[1], &self.id, sizeof(self.id)) != sizeof(self.id);
    close(ids[0]);
    close(ids[1]);
    if (failed)
        stop_all(children, nranks);

    int result = await_all(children, nranks, failed);
    free(children);
    return result;
}

/* Ranks of a launcher */

static const struct launcher {
    const char *name, *rank, *nranks;
    const char *job[3]; /* variables that tell its jobs apart */
    bool may_have_pmix; /* of its own: the others may inherit that of an outer launcher */
} launchers[] = {
    /* Inner ones first: torchrun and mpirun often run inside a Slurm job. */
    { "torchrun",
      "RANK",
      "WORLD_SIZE",
      { "TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT" },
      false },
    { "mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", { "PMIX_NAMESPACE" }, true },
    { "srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", { "SLURM_JOB_ID", "SLURM_STEP_ID" }, true },
    { "mpiexec", "PMI_RANK", "PMI_SIZE", { NULL }, false },
    { 0 },
};

static const char *variable(const char *name)
{
    const char *value = name ? getenv(name) : NULL;
    return value ? value : "";
}

static long number_in(const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);
    return end == text || *end || number < 0 || number > INT_MAX ? -1 : number;
}

static int derive_id(const struct launcher *launcher, struct id_source *source,
                     const char *rendezvous, struct launched *self)
{
    char host[256];
    char job[1024];
    long port;

    if (rendezvous) {
        const char *colon = strrchr(rendezvous, ':');
        bool bracketed = colon && rendezvous[0] == '[' && colon[-1] == ']';
        port = colon ? number_in(colon + 1) : -1;
        if (port < 0)
            return usage_error("--rendezvous takes HOST:PORT, not \"%s\"", rendezvous);
        snprintf(host, sizeof(host), "%.*s", (int)(colon - rendezvous) - 2 * bracketed,
                 rendezvous + bracketed);
    } else if (strcmp(launcher->name, "mpirun") == 0) {
        return share_id_by_open_mpi(source, self);
    } else if (strcmp(launcher->name, "srun") == 0 && *variable("SLURM_STEP_NODELIST")) {
        first_slurm_host(variable("SLURM_STEP_NODELIST"), host, sizeof(host));
        port = 20000 + labs(number_in(variable("SLURM_JOB_ID")) * 31 +
                            number_in(variable("SLURM_STEP_ID"))) %
                           10000;
    } else if (*variable("MASTER_ADDR") && number_in(variable("MASTER_PORT")) > 0) {
        snprintf(host, sizeof(host), "%s", variable("MASTER_ADDR"));
        port = number_in(variable("MASTER_PORT")) + 1; /* torchrun's own store has the port */
    } else {
        return usage_error("%s does not say where rank 0 is; pass --rendezvous HOST:PORT",
                           launcher->name);
    }
    snprintf(job, sizeof(job), "%s/%s/%s", variable(launcher->job[0]), variable(launcher->job[1]),
             variable(launcher->job[2]));
    return source->derive(source, &self->id, host, (int)port, job) ? 0 : EXIT_FAILURE;
}

/* The end of the table if there is none. */
static const struct launcher *find_launcher(void)
{
    const struct launcher *launcher = launchers;

    while (launcher->name && !(*variable(launcher->rank) && *variable(launcher->nranks)))
        launcher++;
    return launcher;
}

int local_rank(int rank)
{
    static const char *const names[] = { "LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK",
                                         "MPI_LOCALRANKID", "SLURM_LOCALID" };

    for (size_t i = 0; !launched_here && i < sizeof(names) / sizeof(names[0]); i++)
        if (number_in(variable(names[i])) >= 0)
            return (int)number_in(variable(names[i]));
    return rank;
}

bool has_launcher(void)
{
    return find_launcher()->name != NULL;
}

int read_launcher_rank(struct launched *self)
{
    const struct launcher *launcher = find_launcher();

    self->rank = (int)number_in(variable(launcher->rank));
    self->nranks = (int)number_in(variable(launcher->nranks));
    if (self->rank < 0 || self->rank >= self->nranks)
        return usage_error("%s and %s do not name a rank of a job", launcher->rank,
                           launcher->nranks);
    return 0;
}

int share_id(struct id_source *source, const char *rendezvous, struct launched *self)
{
    const struct launcher *launcher = find_launcher();

    int status = launcher->may_have_pmix && !rendezvous ? share_id_by_pmix(source, self) : NO_PMIX;
    return status == NO_PMIX ? derive_id(launcher, source, rendezvous, self) : status;
}

static bool make_unique_id(struct id_source *source, weft_unique_id *id)
{
    (void)source;
    return weft_get_unique_id(id) == WEFT_OK;
}

static bool derive_unique_id(struct id_source *source, weft_unique_id *id, const char *host,
                             int port, const char *job)
{
    char secret[1024];

    (void)source;
    snprintf(secret, sizeof(secret), "%s/%s", variable("WEFT_JOB_SECRET"), job);
    return weft_get_unique_id_at(id, host, port, secret) == WEFT_OK;
}

int launch(long ranks, const char *rendezvous, rank_main *run, const void *argument)
{
    const struct launcher *launcher = find_launcher();
    struct id_source source = { .make = make_unique_id, .derive = derive_unique_id };
    struct launched self = { 0 };

    /* A launcher's job of one task is just a shell to start local ranks from. */
    if (!launcher->name || (number_in(variable(launcher->nranks)) == 1 && ranks > 0)) {
        if (rendezvous)
            return usage_error("--rendezvous is for a launcher's ranks; set RANK and WORLD_SIZE");
        return launch_local(ranks ? (int)ranks : DEFAULT_RANKS, run, argument);
    }
    if (read_launcher_rank(&self))
        return EXIT_USAGE;
    if (ranks && ranks != self.nranks)
        return usage_error("-n asks for %ld ranks, but %s has started %d; leave it out (iterations "
                           "are --iters)",
                           ranks, launcher->name, self.nranks);
    int status = share_id(&source, rendezvous, &self);
    return status ? status : run(&self, argument);
}

void run_in_threads(void *(*run)(void *item), void *items, size_t size, int count)
{
    pthread_t *threads = calloc((size_t)count, sizeof(*threads));

    for (int i = count - 1; i > 0; i--)
        if (!threads ||
            pthread_create(&threads[i], NULL, run, (char *)items + (size_t)i * size) != 0)
            exit(usage_error("cannot start %d threads; check ulimit -u", count));
    run(items);
    for (int i = 1; i < count; i++)
        pthread_join(threads[i], NULL);
    free(threads);
}
