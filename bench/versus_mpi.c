/*
 * Times Weft and MPI in turn, in the same processes. Before every call the input is rewritten and
 * the ranks meet at a barrier that belongs to neither library. A trial's time is the slowest rank's
 * mean; a figure is the median of the trials.
 */
#include <getopt.h>
#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

#include "workload.h"

#define TRIALS 7
#define BYTES_PER_TRIAL (32U << 20)
#define MAX_CALLS 400U
#define MIN_CALLS 2U

enum contender {
    MPI,
    WEFT_MALLOC,
    WEFT_MAPPED,
    CONTENDERS
};

struct arrival {
    _Alignas(128) _Atomic uint64_t count;
};

struct bench {
    size_t min_bytes, max_bytes, factor, max_calls;
    const char *only;
    bool yields; /* ranks share cores */
    FILE *json;
    struct job jobs[CONTENDERS];
    struct arrival *arrivals;
    unsigned version;
    unsigned long wrong;
    int rows;
};

static void check(weft_status status)
{
    if (status != WEFT_OK)
        MPI_Abort(MPI_COMM_WORLD, 1); /* Weft has logged why */
}

static double now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

static void line_up(const struct bench *bench)
{
    const struct job *job = &bench->jobs[MPI];
    uint64_t count = ++bench->arrivals[job->rank].count;

    for (int rank = 0; rank < job->nranks; rank++)
        while (bench->arrivals[rank].count < count)
            if (bench->yields)
                sched_yield();
}

static double run_trial(struct bench *bench, const struct workload *workload,
                        enum contender contender, size_t calls)
{
    const struct job *job = &bench->jobs[contender];
    size_t warm_up = calls / 8 + 1;
    double total = 0;

    MPI_Barrier(MPI_COMM_WORLD);
    for (size_t call = 0; call < warm_up + calls; call++) {
        workload_fill(workload, job, ++bench->version);
        line_up(bench);
        double start = now_us();
        if (contender == MPI)
            workload->with_mpi(job);
        else
            check(workload->with_weft(job));
        total += call < warm_up ? 0 : now_us() - start;
    }
    double mean = total / (double)calls;
    MPI_Allreduce(MPI_IN_PLACE, &mean, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return mean;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(struct bench *bench, const struct workload *workload, size_t bytes,
                    double medians[CONTENDERS])
{
    size_t calls = MAX(MIN_CALLS, MIN(bench->max_calls, BYTES_PER_TRIAL / bytes));
    double times[CONTENDERS][TRIALS];

    for (int trial = 0; trial < TRIALS; trial++) {
        for (int turn = 0; turn < CONTENDERS; turn++) {
            enum contender contender = (enum contender)((trial + turn) % CONTENDERS);
            struct job *job = &bench->jobs[contender];
            job->total = bytes / sizeof(float);
            job->total -= workload->splits ? job->total % (size_t)job->nranks : 0;
            times[contender][trial] = run_trial(bench, workload, contender, calls);
            if (trial == 0 || trial == TRIALS - 1)
                bench->wrong += workload_count_wrong(workload, job, bench->version);
        }
    }
    for (int contender = 0; contender < CONTENDERS; contender++) {
        qsort(times[contender], TRIALS, sizeof(double), ascending);
        medians[contender] = times[contender][TRIALS / 2];
    }
}

static void sweep(struct bench *bench, const struct workload *workload)
{
    bool speaks = bench->jobs[MPI].rank == 0;
    double log_malloc = 0;
    double log_mapped = 0;
    int sizes = 0;

    if (speaks)
        printf("\n%s, %d ranks, microseconds\n%10s %10s %10s %8s %10s %8s\n", workload->name,
               bench->jobs[MPI].nranks, "bytes", "MPI", "malloc", "speed-up", "mem_alloc",
               "speed-up");
    for (size_t bytes = bench->min_bytes; bytes <= bench->max_bytes; bytes *= bench->factor) {
        double us[CONTENDERS];
        measure(bench, workload, bytes, us);
        log_malloc += log(us[MPI] / us[WEFT_MALLOC]);
        log_mapped += log(us[MPI] / us[WEFT_MAPPED]);
        sizes++;
        if (speaks)
            printf("%10zu %10.2f %10.2f %8.2f %10.2f %8.2f\n", bytes, us[MPI], us[WEFT_MALLOC],
                   us[MPI] / us[WEFT_MALLOC], us[WEFT_MAPPED], us[MPI] / us[WEFT_MAPPED]);
        if (bench->json)
            fprintf(bench->json,
                    "%s\n{\"collective\": \"%s\", \"ranks\": %d, \"bytes\": %zu, \"mpi_us\": %.3f, "
                    "\"malloc_us\": %.3f, \"mem_alloc_us\": %.3f}",
                    bench->rows++ ? "," : "[", workload->name, bench->jobs[MPI].nranks, bytes,
                    us[MPI], us[WEFT_MALLOC], us[WEFT_MAPPED]);
    }
    if (speaks)
        printf("%-32s %8.2f %19.2f\n", "geometric mean", exp(log_malloc / sizes),
               exp(log_mapped / sizes));
}

static bool parse(int argc, char **argv, struct bench *bench)
{
    static const struct option options[] = {
        { "min", required_argument, NULL, 'b' },    { "max", required_argument, NULL, 'e' },
        { "factor", required_argument, NULL, 'f' }, { "calls", required_argument, NULL, 'c' },
        { "only", required_argument, NULL, 'o' },   { "json", required_argument, NULL, 'j' },
        { "yield", no_argument, NULL, 'y' },        { 0 },
    };

    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == '?')
            return false;
        if (option == 'y')
            bench->yields = true;
        else if (option == 'o')
            bench->only = optarg;
        else if (option == 'j' && bench->jobs[MPI].rank == 0 && !(bench->json = fopen(optarg, "w")))
            return false;
        else if (option != 'j')
            *(option == 'b'   ? &bench->min_bytes
              : option == 'e' ? &bench->max_bytes
              : option == 'c' ? &bench->max_calls
                              : &bench->factor) = strtoul(optarg, NULL, 10);
    }
    return bench->factor > 1 && bench->min_bytes >= sizeof(float) &&
           bench->min_bytes <= bench->max_bytes && bench->max_bytes <= 1U << 30;
}

static void allocate(struct bench *bench, MPI_Win *window)
{
    struct job *jobs = bench->jobs;
    size_t bytes = sizeof(struct arrival) * ((size_t)jobs->nranks + 1);
    void *send = NULL;
    void *recv = NULL;
    char *shared;
    MPI_Aint size;
    int unit;

    MPI_Win_allocate_shared(jobs->rank ? 0 : (MPI_Aint)bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                            &shared, window);
    MPI_Win_shared_query(*window, 0, &size, &unit, &shared);
    bench->arrivals = (struct arrival *)(shared + -(uintptr_t)shared % sizeof(struct arrival));
    bench->arrivals[jobs->rank].count = 0;

    check(weft_comm_init_mpi(&jobs->comm, MPI_COMM_WORLD, NULL));
    jobs->send = calloc(1, bench->max_bytes);
    jobs->recv = calloc(1, bench->max_bytes);
    check(jobs->send && jobs->recv ? WEFT_OK : WEFT_SYSTEM_ERROR);
    jobs[WEFT_MALLOC] = jobs[WEFT_MAPPED] = jobs[MPI];
    check(weft_mem_alloc(&send, bench->max_bytes));
    check(weft_mem_alloc(&recv, bench->max_bytes));
    jobs[WEFT_MAPPED].send = send;
    jobs[WEFT_MAPPED].recv = recv;
}

int main(int argc, char **argv)
{
    struct bench bench = {
        .min_bytes = 64, .max_bytes = 64U << 20, .factor = 2, .max_calls = MAX_CALLS
    };
    struct job *jobs = bench.jobs;
    MPI_Win window;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &jobs->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &jobs->nranks);
    if (!parse(argc, argv, &bench)) {
        fprintf(stderr, "usage: versus-mpi [--min BYTES] [--max BYTES, to 1 GiB] [--factor N] "
                        "[--calls MOST] [--only COLLECTIVE,...] [--json FILE] [--yield]\n");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    allocate(&bench, &window);
    for (const struct workload *workload = workloads; workload->name; workload++)
        if (!bench.only || strstr(bench.only, workload->name))
            sweep(&bench, workload);

    MPI_Allreduce(MPI_IN_PLACE, &bench.wrong, 1, MPI_UNSIGNED_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (jobs->rank == 0)
        printf("\n%lu wrong values\n", bench.wrong);
    if (bench.json) {
        fprintf(bench.json, "%s\n]\n", bench.rows ? "" : "[");
        fclose(bench.json);
    }
    weft_mem_free(jobs[WEFT_MAPPED].send);
    weft_mem_free(jobs[WEFT_MAPPED].recv);
    free(jobs->send);
    free(jobs->recv);
    weft_comm_destroy(jobs->comm);
    MPI_Win_free(&window);
    MPI_Finalize();
    return bench.wrong != 0;
}
