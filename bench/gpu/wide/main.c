/*
 * Times one library on many kinds of call under graph replay, with all ranks on one GPU. NCCL reads
 * its variables once, so bench/gpu/wide.py runs this for each setting. A line has a case and its
 * microseconds, which are the median of the trials.
 */
#include <dlfcn.h>
#include <sys/param.h>
#include <unistd.h>

#include "gpu/client.h"
#include "gpu/lists.h"
#include "gpu/timing.h"
#include "gpu/wide/calls.h"
#include "gpu/wide/product.h"

#define TRIALS 5
#define CALLS_PER_GRAPH 32
#define REPLAYS_OF_SHORT 4
#define CASE_SECONDS 20
#define CALLS_BESIDE_PRODUCT 10

#define USAGE                                                                                      \
    "usage: gpu-wide [-n RANKS,...] [-s SET,...] [-r SEED] [-w] [-u] cuda|hip LIBRARY\n"           \
    "  sets: grid, types, offsets, groups, drawn, product\n"                                       \
    "  -w puts the buffers in windows; -u leaves the results unchecked\n"

static struct {
    const char *ranks, *sets;
    uint64_t seed;
    bool has_windows, is_unchecked;
} options = { .ranks = "2,3,4,6,8" };

static size_t wrong;

#define FIND(name) need((nccl.name = dlsym(library, "nccl" #name)) != NULL, "nccl" #name);

static void open_library(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);

    need(library != NULL, library ? path : dlerror());
    NCCL_CALLS(FIND)
    nccl.AlltoAllv = dlsym(library, "ncclAlltoAllv");
}

static char *allocate(void)
{
    void *buffer;

    need(options.has_windows ? nccl.MemAlloc(&buffer, BUFFER_BYTES) == ncclSuccess
                             : client_alloc(CLIENT_DEVICE, BUFFER_BYTES, &buffer),
         "an allocation");
    return buffer;
}

static void print_case(const struct bench_case *self, double us)
{
    printf("%s %d %s %zu %s %s +%zu x%d %s %.2f\n", self->set, self->nranks,
           pattern_names[self->pattern], self->bytes, type_names[self->type], op_names[self->op],
           self->offset, self->calls, self->in_place ? "in" : "out", us);
}

static struct bench_case plain_all_reduce(const char *set, int nranks, size_t bytes)
{
    return (struct bench_case){
        .set = set, .type = WEFT_FLOAT32, .nranks = nranks, .bytes = bytes, .calls = 1
    };
}

/* It is timed up to the end of the first call, since NCCL connects only then. */
static void create(int nranks)
{
    static const int devices[MOST_RANKS];
    struct bench_case first = plain_all_reduce("creation", nranks, 1024);
    ncclComm_t comms[MOST_RANKS];
    double start = now_us();

    need(nccl.CommInitAll(comms, nranks, devices) == ncclSuccess, "creation");
    for (int rank = 0; rank < nranks; rank++)
        ranks[rank].comm = comms[rank];
    make_calls(&first);
    synchronize_ranks(nranks);
    print_case(&first, now_us() - start);
}

static void register_windows(int nranks, ncclWindow_t windows[][2])
{
    for (int i = 0; i < 2; i++) {
        nccl.GroupStart();
        for (int rank = 0; rank < nranks; rank++)
            nccl.CommWindowRegister(ranks[rank].comm, i ? ranks[rank].recv : ranks[rank].send,
                                    BUFFER_BYTES, &windows[rank][i], NCCL_WIN_COLL_SYMMETRIC);
        need(nccl.GroupEnd() == ncclSuccess, "registration");
    }
}

static void capture(const struct bench_case *self, int groups)
{
    for (int rank = 0; rank < self->nranks; rank++)
        need(client_begin_capture(ranks[rank].stream), "a capture");
    for (int i = 0; i < groups; i++)
        make_calls(self);
    for (int rank = 0; rank < self->nranks; rank++)
        need(client_end_capture(ranks[rank].stream, &ranks[rank].graph), "a capture");
}

static void replay(int nranks, int times)
{
    for (int i = 0; i < times * nranks; i++)
        need(client_replay(ranks[i % nranks].graph, ranks[i % nranks].stream), "a replay");
}

static void destroy_graphs(int nranks)
{
    for (int rank = 0; rank < nranks; rank++)
        client_destroy_graph(ranks[rank].graph);
}

static void measure(const struct bench_case *self)
{
    size_t bytes = self->bytes * (size_t)self->calls;
    int groups = (int)MAX(2, MIN(MOST_BYTES / 2 / bytes, CALLS_PER_GRAPH));
    int replays = bytes < MOST_BYTES / 16 ? REPLAYS_OF_SHORT : 1;
    double times[TRIALS];

    alarm(CASE_SECONDS);
    fill_inputs(self);
    make_calls(self);
    synchronize_ranks(self->nranks);
    if (!options.is_unchecked && !results_are_right(self)) {
        printf("wrong: ");
        wrong++;
    }
    capture(self, groups);
    replay(self->nranks, 1);
    for (int trial = 0; trial < TRIALS; trial++) {
        fill_inputs(self);
        double start = now_us();
        replay(self->nranks, replays);
        synchronize_ranks(self->nranks);
        times[trial] = (now_us() - start) / replays / groups;
    }
    destroy_graphs(self->nranks);
    print_case(self, median(times, TRIALS));
}

/* What the calls add to the time of the products, which outlast them. */
static void measure_product(int nranks)
{
    struct bench_case beside = plain_all_reduce("product", nranks, MOST_BYTES);
    double times[2][TRIALS];

    make_calls(&beside);
    capture(&beside, CALLS_BESIDE_PRODUCT);
    for (int turn = -2; turn < 2 * TRIALS; turn++) {
        bool has_calls = turn % 2;
        double start = now_us();
        replay(nranks, has_calls);
        product_start();
        product_wait();
        synchronize_ranks(nranks);
        times[has_calls][MAX(turn, 0) / 2] = now_us() - start;
    }
    destroy_graphs(nranks);
    print_case(&beside, median(times[true], TRIALS) - median(times[false], TRIALS));
}

static void run_ranks(int nranks)
{
    static struct cases cases;
    ncclWindow_t windows[MOST_RANKS][2];

    alarm(3 * CASE_SECONDS);
    create(nranks);
    if (options.has_windows)
        register_windows(nranks, windows);
    list_cases(&cases, options.sets, nranks, options.seed);
    for (size_t i = 0; i < cases.count; i++)
        measure(&cases.items[i]);
    if (nranks == 2 && is_listed(options.sets, "product") && product_open())
        measure_product(nranks);
    for (int i = 0; options.has_windows && i < 2 * nranks; i++)
        nccl.CommWindowDeregister(ranks[i / 2].comm, windows[i / 2][i % 2]);
    for (int rank = 0; rank < nranks; rank++)
        nccl.CommDestroy(ranks[rank].comm);
}

static bool read_options(int argc, char **argv)
{
    for (int option; (option = getopt(argc, argv, "n:s:r:wu")) != -1;) {
        options.ranks = option == 'n' ? optarg : options.ranks;
        options.sets = option == 's' ? optarg : options.sets;
        options.seed = option == 'r' ? strtoull(optarg, NULL, 10) : options.seed;
        options.has_windows |= option == 'w';
        options.is_unchecked |= option == 'u';
        if (option == '?')
            return false;
    }
    return argc - optind == 2;
}

int main(int argc, char **argv)
{
    int devices;

    if (!read_options(argc, argv))
        return fputs(USAGE, stderr), 2;
    setvbuf(stdout, NULL, _IOLBF, 0);
    need(client_open(argv[optind], &devices) && client_bind(0), "the GPU");
    open_library(argv[optind + 1]);
    for (int nranks = 2, ready = 0; nranks <= MOST_RANKS; nranks++) {
        if (!is_listed(options.ranks, (char[]){ (char)('0' + nranks), 0 }))
            continue;
        for (; ready < nranks; ready++) {
            need(client_stream(&ranks[ready].stream), "a stream");
            ranks[ready].send = allocate();
            ranks[ready].recv = allocate();
        }
        run_ranks(nranks);
    }
    return wrong != 0;
}
