/*
 * Times Weft and NCCL in turn through the NCCL interface, with all ranks on one GPU and a stream
 * each. Inputs are rewritten before each trial and results are checked after the last; a figure is
 * the median of the trials. JSON goes to stdout, and a table to stderr.
 */
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "gpu/client.h"
#include "lists.h"
#include "patterns.h"
#include "timing.h"

#define TRIALS 5
#define QUIET_TRIALS 9
#define REPLAYS 3
#define LEAST_BYTES 1024
#define MAX_BYTES ((size_t)128 << 20)
#define MOST_RANKS 8

#define USAGE                                                                                      \
    "usage: versus-nccl [-n RANKS,...] [-p PATTERN,...] [-f FACTOR] [-b] [-r] cuda|hip "           \
    "WEFT_DROP_IN OTHER_LIBRARY\n  -b uses bf16; -r times graph replay only\n"

static struct contender {
    const char *name, *colls, *stages;
    struct library library;
    void *graphs[MOST_RANKS];
    double replayed[TRIALS], eager[TRIALS], host[TRIALS], quiet[QUIET_TRIALS];
} contenders[] = {
    { .name = "default", .colls = "", .stages = "false" },
    { .name = "staged", .colls = "", .stages = "true" },
    { .name = "plan", .colls = "^dda", .stages = "false" },
    { .name = "plan_staged", .colls = "^dda", .stages = "true" },
    { .name = "nccl", .colls = "", .stages = "false" },
};

#define CONTENDERS (sizeof(contenders) / sizeof(contenders[0]))
#define PEER (&contenders[CONTENDERS - 1])

static struct {
    const char *ranks, *patterns;
    size_t factor;
    bool bf16, replay_only;
} options = { .ranks = "2,4,8", .factor = 2 };

static size_t wrong;

static void create(struct contender *self, const char *path, int nranks)
{
    static const int devices[MOST_RANKS];

    library_open(&self->library, path);
    setenv("WEFT_COLL", self->colls, 1);
    setenv("WEFT_COLL_DDA_ALWAYS_STAGE", self->stages, 1);
    setenv("WEFT_GPU_ALWAYS_STAGE", self->stages, 1);
    need(self->library.CommInitAll(self->library.comms, nranks, devices) == ncclSuccess,
         "creation");
}

static void capture(struct contender *self, struct workload workload, int calls)
{
    pattern_call(&self->library, workload); /* connections are made on first use */
    synchronize_ranks(workload.nranks);
    for (int rank = 0; rank < workload.nranks; rank++)
        need(client_begin_capture(stream_of(rank)), "a capture");
    for (int i = 0; i < calls; i++)
        pattern_call(&self->library, workload);
    for (int rank = 0; rank < workload.nranks; rank++)
        need(client_end_capture(stream_of(rank), &self->graphs[rank]), "a capture");
}

static void destroy_graphs(const struct contender *self, int nranks)
{
    for (int rank = 0; rank < nranks; rank++)
        client_destroy_graph(self->graphs[rank]);
}

static double replay(const struct contender *self, int nranks, int times)
{
    double start = now_us();

    for (int i = 0; i < times * nranks; i++)
        need(client_replay(self->graphs[i % nranks], stream_of(i % nranks)), "a replay");
    synchronize_ranks(nranks);
    return (now_us() - start) / times;
}

static void check(const struct contender *self, struct workload workload)
{
    if (pattern_is_right(workload))
        return;
    fprintf(stderr, "%s gives a wrong %s of %zu bytes\n", self->name,
            pattern_names[workload.pattern], workload.bytes);
    wrong++;
}

static void run_trial(struct contender *self, struct workload workload, int calls, size_t trial)
{
    if (!options.replay_only) {
        double start = now_us();
        for (int i = 0; i < calls; i++)
            pattern_call(&self->library, workload);
        self->host[trial] = (now_us() - start) / calls / workload.nranks;
        synchronize_ranks(workload.nranks);
        self->eager[trial] = (now_us() - start) / calls;
    }
    if (trial == 0)
        replay(self, workload.nranks, 1);
    pattern_fill(workload);
    self->replayed[trial] = replay(self, workload.nranks, REPLAYS) / calls;
    if (trial == TRIALS - 1)
        check(self, workload);
}

static void measure(struct workload workload)
{
    int calls = (int)MAX(2, MIN(100, MAX_BYTES / 2 / workload.bytes));

    for (size_t i = 0; i < CONTENDERS; i++)
        capture(&contenders[i], workload, calls);
    for (size_t turn = 0; turn < TRIALS * CONTENDERS; turn++)
        run_trial(&contenders[turn % CONTENDERS], workload, calls, turn / CONTENDERS);
    fprintf(stderr, "%d %-14s %9zu", workload.nranks, pattern_names[workload.pattern],
            workload.bytes);
    for (struct contender *self = contenders; self <= PEER; self++) {
        printf(", \"%s_us\": %.2f", self->name, median(self->replayed, TRIALS));
        if (!options.replay_only)
            printf(", \"%s_eager_us\": %.2f, \"%s_host_us\": %.2f", self->name,
                   median(self->eager, TRIALS), self->name, median(self->host, TRIALS));
        fprintf(stderr, "  %s %8.2f", self->name, median(self->replayed, TRIALS));
        destroy_graphs(self, workload.nranks);
    }
    fprintf(stderr, " us\n");
}

/* One call, replayed after every thread and the GPU have had time to fall asleep. */
static void measure_after_quiet(struct workload workload)
{
    struct contender *pair[] = { contenders, PEER };

    for (size_t i = 0; i < 2; i++) {
        capture(pair[i], workload, 1);
        replay(pair[i], workload.nranks, 1);
    }
    for (size_t turn = 0; turn < 2 * QUIET_TRIALS; turn++) {
        usleep(QUIET_US);
        pair[turn % 2]->quiet[turn / 2] = replay(pair[turn % 2], workload.nranks, 1);
    }
    for (size_t i = 0; i < 2; i++) {
        printf(", \"%s_quiet_us\": %.2f", pair[i]->name, median(pair[i]->quiet, QUIET_TRIALS));
        destroy_graphs(pair[i], workload.nranks);
    }
}

static void sweep(enum pattern pattern, int nranks)
{
    static const char *separator = "[";

    for (size_t bytes = LEAST_BYTES; bytes < MAX_BYTES * options.factor; bytes *= options.factor) {
        struct workload workload = { .pattern = pattern,
                                     .type = options.bf16 ? ncclBfloat16 : ncclFloat,
                                     .nranks = nranks,
                                     .distance = 1,
                                     .bytes = MIN(bytes, MAX_BYTES) };
        printf("%s{\"collective\": \"%s\", \"ranks\": %d, \"bytes\": %zu", separator,
               pattern_names[pattern], nranks, workload.bytes);
        separator = ",\n";
        measure(workload);
        if (bytes == LEAST_BYTES && !options.replay_only)
            measure_after_quiet(workload);
        printf("}");
        fflush(stdout);
    }
}

static bool read_options(int argc, char **argv)
{
    for (int option; (option = getopt(argc, argv, "n:p:f:br")) != -1;) {
        options.ranks = option == 'n' ? optarg : options.ranks;
        options.patterns = option == 'p' ? optarg : options.patterns;
        options.factor = option == 'f' ? strtoul(optarg, NULL, 10) : options.factor;
        options.bf16 |= option == 'b';
        options.replay_only |= option == 'r';
        if (option == '?')
            return false;
    }
    return argc - optind == 3 && options.factor > 1;
}

int main(int argc, char **argv)
{
    int devices;

    if (!read_options(argc, argv))
        return fputs(USAGE, stderr), 2;
    /* All ranks' blocks must fit on the GPU at once, and their streams on queues of their own. */
    setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 0);
    setenv("NCCL_MAX_CTAS", "16", 0);
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    need(client_open(argv[optind], &devices) && client_bind(0), "the GPU");
    patterns_open(MOST_RANKS, MAX_BYTES);

    for (int nranks = 2; nranks <= MOST_RANKS; nranks *= 2) {
        if (!is_listed(options.ranks, (char[]){ (char)('0' + nranks), 0 }))
            continue;
        for (struct contender *self = contenders; self <= PEER; self++)
            create(self, argv[optind + 1 + (self == PEER)], nranks);
        for (enum pattern pattern = 0; pattern < PATTERNS; pattern++)
            if (is_listed(options.patterns, pattern_names[pattern]))
                sweep(pattern, nranks);
        for (struct contender *self = contenders; self <= PEER; self++)
            for (int rank = 0; rank < nranks; rank++)
                self->library.CommDestroy(self->library.comms[rank]);
    }
    printf("\n]\n");
    fprintf(stderr, "%zu wrong results\n", wrong);
    return wrong != 0;
}
