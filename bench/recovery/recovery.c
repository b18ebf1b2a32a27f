/*
 * usage: bench-recovery [RANKS...]
 * Ranks all-reduce in a loop until one is killed. The others shrink to the survivors, and
 * all-reduce again. Each time is from the kill until the slowest survivor has come that far.
 */
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <weft/elastic.h>

#define MAX_RANKS 1024
#define RUNS 7
#define WARM_CALLS 10
#define COUNT 256

enum stage {
    NOTICED,
    SHRUNK,
    REDUCED,
    STAGES
};

struct run {
    _Atomic bool has_id;
    weft_unique_id id;
    _Atomic int warm;
    double reached_at[MAX_RANKS][STAGES];
};

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static weft_status count_ranks(weft_comm *comm, float sums[COUNT])
{
    for (int i = 0; i < COUNT; i++)
        sums[i] = 1;
    return weft_all_reduce(sums, sums, COUNT, WEFT_FLOAT32, WEFT_SUM, comm, NULL);
}

static bool be_rank(struct run *run, int rank, int nranks, const char *settings)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;
    float sums[COUNT];
    weft_comm *comm;
    weft_comm *rest;

    config.device = WEFT_DEVICE_HOST;
    config.settings = settings;
    if (rank == 0) {
        weft_get_unique_id(&run->id); /* without one, every rank's creation fails */
        run->has_id = true;
    }
    while (!run->has_id)
        usleep(1000);
    if (weft_comm_init_rank_config(&comm, nranks, run->id, rank, &config) != WEFT_OK)
        return false;
    for (int call = 0; count_ranks(comm, sums) == WEFT_OK; call++)
        run->warm += call == WARM_CALLS;
    run->reached_at[rank][NOTICED] = now();
    if (weft_comm_shrink_to_survivors(comm, &rest, NULL, NULL) != WEFT_OK)
        return false;
    weft_comm_abort(comm);
    run->reached_at[rank][SHRUNK] = now();
    bool is_right = count_ranks(rest, sums) == WEFT_OK && sums[COUNT - 1] == (float)(nranks - 1);
    run->reached_at[rank][REDUCED] = now();
    /* Exits would take the cores from the ranks that are still being timed. */
    is_right = is_right && weft_barrier(rest, NULL) == WEFT_OK;
    return weft_comm_destroy(rest) == WEFT_OK && is_right;
}

static bool time_one(int nranks, int victim, const char *settings, double seconds[STAGES])
{
    struct run *run =
        mmap(NULL, sizeof(*run), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t doomed = 0;
    int survivors = 0;
    int status;

    if (run == MAP_FAILED)
        return false;
    for (int rank = 0; rank < nranks; rank++) {
        pid_t pid = fork();
        if (pid == 0)
            _exit(!be_rank(run, rank, nranks, settings));
        doomed = rank == victim ? pid : doomed;
    }
    while (run->warm < nranks && waitpid(-1, NULL, WNOHANG) == 0)
        usleep(1000);
    double killed_at = now();
    if (doomed > 0)
        kill(doomed, SIGKILL);
    while (wait(&status) > 0)
        survivors += status == 0;
    for (int stage = 0; stage < STAGES; stage++) {
        seconds[stage] = 0;
        for (int rank = 0; rank < nranks; rank++)
            if (run->reached_at[rank][stage] - killed_at > seconds[stage])
                seconds[stage] = run->reached_at[rank][stage] - killed_at;
    }
    munmap(run, sizeof(*run));
    return survivors == nranks - 1;
}

static int by_total(const void *left, const void *right)
{
    double a = ((const double *)left)[REDUCED];
    double b = ((const double *)right)[REDUCED];
    return (a > b) - (a < b);
}

/* The first run kills rank 0, and the last the highest rank. */
static bool time_row(int nranks, const char *net, const char *settings)
{
    double seconds[RUNS][STAGES];

    for (int i = 0; i < RUNS; i++)
        if (!time_one(nranks, i * (nranks - 1) / (RUNS - 1), settings, seconds[i]))
            return false;
    qsort(seconds, RUNS, sizeof(*seconds), by_total);
    const double *median = seconds[RUNS / 2];
    printf("%5d  %-4s %9.0f %9.0f %9.0f %9.0f\n", nranks, net, median[NOTICED] * 1e3,
           median[SHRUNK] * 1e3, median[REDUCED] * 1e3, seconds[RUNS - 1][REDUCED] * 1e3);
    return fflush(stdout) == 0;
}

int main(int argc, char **argv)
{
    static char *const usual[] = { "8", "64", NULL };

    setenv("WEFT_SOCKET_IFNAME", "lo", 0);
    setenv("WEFT_LOG_LEVEL", "none", 0);
    printf("Milliseconds from the kill: the median of %d runs, and the worst.\n", RUNS);
    printf("%5s  %-4s %9s %9s %9s %9s\n", "ranks", "net", "noticed", "shrunk", "reduced", "worst");
    fflush(stdout);
    for (char *const *each = argc > 1 ? argv + 1 : usual; *each; each++) {
        long nranks = strtol(*each, NULL, 10);
        if (nranks < 2 || nranks > MAX_RANKS) {
            fprintf(stderr, "bench-recovery: %s is not from 2 to %d ranks\n", *each, MAX_RANKS);
            return 2;
        }
        if (!time_row((int)nranks, "shm", NULL) ||
            !time_row((int)nranks, "tcp",
                      "{\"coll\": {\"select\": \"plan\"}, \"net\": {\"select\": \"tcp\"}}")) {
            fprintf(stderr, "bench-recovery: a survivor failed; WEFT_LOG_LEVEL=warn shows why\n");
            return EXIT_FAILURE;
        }
    }
    return EXIT_SUCCESS;
}
