/*
 * Times one libnccl.so.2 across pretended hosts, whose ranks are threads on GPU 0. A figure is the
 * slowest rank's time a call, of several in a row after the first, and the median of the trials.
 * Inputs are rewritten before the last trial, and every rank's result is checked after it.
 */
#include <pthread.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "cluster/hosts.h"
#include "cluster/nics.h"
#include "gpu/client.h"
#include "gpu/lists.h"
#include "gpu/patterns.h"
#include "gpu/timing.h"

#define MOST_TRIALS 15
#define SETTLING_US 100000
#define FEWEST_CALLS 4
#define BYTES_IN_A_ROW (128 << 20) /* a trial has about so many, in calls up to the most */

#define USAGE                                                                                      \
    "usage: cluster-bench [OPTION...] NAME LAYOUT LIBRARY...\n"                                    \
    "NAME goes into each row. NCCL needs a copy of its library for each host, and Weft one.\n"     \
    "  -p PATTERN,...  such as all_reduce or reduce_scatter_bf16\n"                                \
    "  -s SIZE,...     of a rank's larger buffer\n"                                                \
    "  -g CHANNELS     give NCCL rings and trees with so many channels\n"                          \
    "  -b BLOCKS       of each NIC (2)\n"                                                          \
    "  -r GB/S         of each NIC (50)\n"                                                         \
    "  -c CALLS        the most in a row (24)\n"                                                   \
    "  -n PIECES       an all-reduce is a group of so many calls (1)\n"                            \
    "  -t TRIALS       (5)\n"                                                                      \
    "  -w SECONDS      after which a trial has failed (3)\n"

static const struct {
    enum weft_collective collective;
    enum pattern pattern;
} patterns[] = {
    { WEFT_ALL_REDUCE, ALL_REDUCE }, { WEFT_REDUCE_SCATTER, REDUCE_SCATTER },
    { WEFT_ALL_GATHER, ALL_GATHER }, { WEFT_BROADCAST, BROADCAST },
    { WEFT_REDUCE, REDUCE },         { WEFT_ALL_TO_ALL, ALL_TO_ALL },
    { WEFT_SEND_RECV, SEND_NEXT },
};

static struct {
    const char *name, *layout, *patterns, *sizes;
    int channels, nic_blocks, nic_rate, calls, trials, patience, pieces;
} options = {
    .sizes = "1K,4K,16K,64K,256K,1M,4M,16M,64M,256M",
    .nic_blocks = 2,
    .nic_rate = 50,
    .calls = 24,
    .trials = 5,
    .patience = 3,
};

struct cell {
    const struct call_kind *kind;
    struct workload workload;
    int calls;
};

static struct layout layout;
static struct sizes sizes;
static struct library libraries[MAX_RANKS]; /* by host */
static ncclUniqueId id;
static pthread_barrier_t all_ranks;
static _Atomic size_t wrong_ranks;
static size_t wrong_cells;

/* True on one rank. */
static bool meet(int rank)
{
    pthread_barrier_wait(&all_ranks);
    return rank == 0;
}

static void call(const struct cell *cell, int rank)
{
    const struct library *library = &libraries[host_of(rank)];

    library->GroupStart();
    pattern_call_rank(library, cell->workload, rank);
    need(library->GroupEnd() == ncclSuccess, "a call");
}

/* A call that is captured and thrown away makes its connections, and needs no NIC. */
static void connect_cell(const struct cell *cell, int rank)
{
    void *graph;

    meet(rank);
    need(client_begin_capture(stream_of(rank)), "a capture");
    call(cell, rank);
    need(client_end_capture(stream_of(rank), &graph) && client_destroy_graph(graph), "a capture");
}

/* Only rank 0 gets the time. */
static double run_trial(const struct cell *cell, int rank)
{
    nics_add_gate(stream_of(rank));
    call(cell, rank);
    nics_add_stamp(stream_of(rank), rank, STAMP_FIRST);
    for (int i = 0; i < cell->calls; i++)
        call(cell, rank);
    nics_add_stamp(stream_of(rank), rank, STAMP_LAST);
    double time = meet(rank) ? nics_run() / cell->calls : 0;
    meet(rank);
    return time;
}

/* Beside the time: the share of the NICs' rate that the bytes which had to cross have reached. */
static void print_row(const struct cell *cell, double time, const struct traffic *before)
{
    double bytes = (double)cell->workload.bytes;
    double least = least_nic_share(layout, cell->kind->collective) * bytes;
    double calls = options.trials * (cell->calls + 1);
    struct traffic all = { 0 };
    uint64_t busiest = 0;

    for (int nic = 0; nic < layout.nranks; nic++) {
        struct traffic now = plugin_traffic(nic);
        all.messages += now.messages - before[nic].messages;
        all.bytes += now.bytes - before[nic].bytes;
        busiest = MAX(busiest, now.bytes - before[nic].bytes);
    }
    printf("%-7s %-19s %10zu %-12s %9.1f %5d %6.3f %8.1f %7.2f %s\n", options.layout,
           cell->kind->name, cell->workload.bytes, options.name, time, cell->calls,
           least / options.nic_rate / 1000 / time,
           (double)all.bytes / 1024 / (double)MAX(all.messages, 1), (double)busiest / calls / least,
           wrong_ranks ? "WRONG" : "right");
    fflush(stdout);
    if (wrong_ranks)
        wrong_cells++;
    wrong_ranks = 0;
}

static void measure_cell(const struct cell *cell, int rank)
{
    struct traffic before[MAX_NICS];
    double times[MOST_TRIALS];

    for (int nic = 0; nic < layout.nranks; nic++)
        before[nic] = plugin_traffic(nic);
    for (int trial = 0; trial < options.trials; trial++) {
        if (rank == 0 && trial == options.trials - 1)
            pattern_fill(cell->workload);
        meet(rank);
        times[trial] = run_trial(cell, rank);
    }
    if (!pattern_is_right_on(cell->workload, rank))
        wrong_ranks++;
    if (meet(rank))
        print_row(cell, median(times, (size_t)options.trials), before);
}

static void visit_cells(void (*visit)(const struct cell *cell, int rank), int rank)
{
    for (const struct call_kind *kind = call_kinds; kind->name; kind++) {
        size_t row = 0;
        while (row < sizeof(patterns) / sizeof(*patterns) &&
               patterns[row].collective != kind->collective)
            row++;
        if (row == sizeof(patterns) / sizeof(*patterns) || !is_listed(options.patterns, kind->name))
            continue;
        for (size_t i = 0; i < sizes.count; i++) {
            int calls = (int)MAX(FEWEST_CALLS, BYTES_IN_A_ROW / sizes.bytes[i]);
            struct cell cell = {
                .kind = kind,
                .workload = { .pattern = patterns[row].pattern,
                              .type = kind->type == WEFT_FLOAT32 ? ncclFloat : ncclBfloat16,
                              .nranks = layout.nranks,
                              .distance = ranks_on_host(layout, 0),
                              .bytes = sizes.bytes[i],
                              .pieces = options.pieces },
                .calls = MIN(calls, options.calls),
            };
            visit(&cell, rank);
        }
    }
}

/* A first launch loads its kernel, which waits for all others, and may bind a hardware queue. */
static void start_streams(void)
{
    for (int rank = 0; rank < layout.nranks; rank++)
        nics_add_stamp(stream_of(rank), rank, STAMP_FIRST);
    synchronize_ranks(layout.nranks);
}

static void *run_rank(void *argument)
{
    int rank = *(int *)argument;
    struct library *library = &libraries[host_of(rank)];

    become_rank(rank);
    need(client_bind(0), "the GPU");
    if (rank == 0)
        need(library->GetUniqueId(&id) == ncclSuccess, "making an id");
    meet(rank);
    need(library->CommInitRank(&library->comms[rank], layout.nranks, id, rank) == ncclSuccess,
         "creation");
    visit_cells(connect_cell, rank);

    /* If all ranks launch straight after their captures, the driver may never start one's kernel.
     */
    if (meet(rank)) {
        usleep(SETTLING_US);
        start_streams();
    }
    meet(rank);
    visit_cells(measure_cell, rank);
    return NULL;
}

static bool read_options(int argc, char **argv)
{
    static const char letters[] = "gbrctwn";
    int *const numbers[] = { &options.channels, &options.nic_blocks, &options.nic_rate,
                             &options.calls,    &options.trials,     &options.patience,
                             &options.pieces };

    for (int option; (option = getopt(argc, argv, "p:s:g:b:r:c:t:w:n:")) != -1;) {
        const char *letter = strchr(letters, option);
        if (option == 'p')
            options.patterns = optarg;
        else if (option == 's')
            options.sizes = optarg;
        else if (!letter || (*numbers[letter - letters] = (int)strtol(optarg, NULL, 10)) < 1)
            return false;
    }
    if (argc - optind < 3 || options.trials > MOST_TRIALS)
        return false;
    options.name = argv[optind++];
    options.layout = argv[optind++];
    layout = read_layout(options.layout);
    sizes = read_sizes(options.sizes);
    check_kinds(options.patterns);
    if (layout.nranks > MAX_RANKS)
        refuse("a layout of up to 16 ranks", options.layout);
    return argc - optind == 1 || argc - optind >= layout.nhosts;
}

int main(int argc, char **argv)
{
    static int ranks[MAX_RANKS];
    pthread_t threads[MAX_RANKS];
    size_t most_bytes = 0;
    int devices;

    if (!read_options(argc, argv))
        return fputs(USAGE, stderr), 2;
    for (size_t i = 0; i < sizes.count; i++)
        most_bytes = MAX(most_bytes, sizes.bytes[i]);
    hosts_set_environment();
    hosts_open(layout, options.channels);
    for (int host = 0; host < layout.nhosts; host++)
        library_open(&libraries[host], argv[argc - optind == 1 ? optind : optind + host]);
    need(client_open("cuda", &devices) && client_bind(0), "the GPU");
    patterns_open(layout.nranks, most_bytes);
    nics_open(layout.nranks, options.nic_blocks, options.nic_rate, options.patience,
              seat_of_thread);

    start_streams();
    fprintf(stderr, "%s on %s: a NIC takes %.1f us for a short message\n", options.name,
            options.layout, nics_latency());

    pthread_barrier_init(&all_ranks, NULL, (unsigned)layout.nranks);
    for (int rank = 0; rank < layout.nranks; rank++) {
        ranks[rank] = rank;
        need(pthread_create(&threads[rank], NULL, run_rank, &ranks[rank]) == 0, "a thread");
    }
    for (int rank = 0; rank < layout.nranks; rank++)
        pthread_join(threads[rank], NULL);
    _Exit(wrong_cells != 0); /* the libraries' threads are still running */
}
