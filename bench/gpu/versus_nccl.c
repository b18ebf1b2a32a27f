/*
 * Times Weft and NCCL in turn through the NCCL interface, with 8 ranks on one GPU, each replaying a
 * graph of calls on a stream of its own. Inputs are rewritten before each trial and results checked
 * after it; a figure is the median of the trials. JSON goes to stdout, and a table to stderr.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

#include "gpu/client.h"
#include "nccl/nccl.h"

#define RANKS 8
#define TRIALS 5
#define REPLAYS 4
#define MAX_BYTES ((size_t)32 << 20)

#define CALLS(X)                                                                                   \
    X(CommInitAll)                                                                                 \
    X(CommDestroy) X(CommWindowRegister) X(GroupStart) X(GroupEnd) X(AllReduce) X(AlltoAll)
#define MEMBER(name) __typeof__(nccl##name) *name; /* NOLINT(bugprone-macro-parentheses) */
#define FIND(name) need((self->name = dlsym(library, "nccl" #name)) != NULL, "nccl" #name);

static struct contender {
    const char *name;
    bool stages, has_windows;
    CALLS(MEMBER)
    ncclComm_t comms[RANKS];
    void *graphs[RANKS];
    double us[TRIALS];
} contenders[] = {
    { .name = "direct" },
    { .name = "staged", .stages = true },
    { .name = "window", .stages = true, .has_windows = true },
    { .name = "nccl" },
};

static struct {
    void *stream;
    float *send, *recv;
} ranks[RANKS];

static float *mirror;
static size_t wrong;

static void need(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "versus-nccl: %s has failed\n", what);
    _Exit(EXIT_FAILURE);
}

static double now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

static void enter(struct contender *self, const char *path)
{
    static const int devices[RANKS];
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    ncclWindow_t windows[RANKS];

    need(library != NULL, path);
    CALLS(FIND)
    setenv("WEFT_COLL_DDA_ALWAYS_STAGE", self->stages ? "true" : "false", 1);
    need(self->CommInitAll(self->comms, RANKS, devices) == ncclSuccess, "creation");
    self->GroupStart();
    for (int rank = 0; self->has_windows && rank < RANKS; rank++)
        self->CommWindowRegister(self->comms[rank], ranks[rank].send, MAX_BYTES, &windows[rank],
                                 NCCL_WIN_COLL_SYMMETRIC);
    need(self->GroupEnd() == ncclSuccess, "registration");
}

static void call(const struct contender *self, bool reduces, size_t count)
{
    self->GroupStart();
    for (int rank = 0; rank < RANKS; rank++)
        if (reduces)
            self->AllReduce(ranks[rank].send, ranks[rank].recv, count, ncclFloat, ncclSum,
                            self->comms[rank], ranks[rank].stream);
        else
            self->AlltoAll(ranks[rank].send, ranks[rank].recv, count / RANKS, ncclFloat,
                           self->comms[rank], ranks[rank].stream);
    need(self->GroupEnd() == ncclSuccess, "a call");
}

static void finish(void)
{
    for (int rank = 0; rank < RANKS; rank++)
        need(client_synchronize(ranks[rank].stream), "a stream");
}

static void capture(struct contender *self, bool reduces, size_t count, int calls)
{
    call(self, reduces, count); /* connections are made on first use */
    finish();
    for (int rank = 0; rank < RANKS; rank++)
        need(client_begin_capture(ranks[rank].stream), "a capture");
    for (int i = 0; i < calls; i++)
        call(self, reduces, count);
    for (int rank = 0; rank < RANKS; rank++)
        need(client_end_capture(ranks[rank].stream, &self->graphs[rank]), "a capture");
}

static double replay(const struct contender *self, int times)
{
    double start = now_us();

    for (int i = 0; i < times * RANKS; i++)
        need(client_replay(self->graphs[i % RANKS], ranks[i % RANKS].stream), "a replay");
    finish();
    return (now_us() - start) / times;
}

static float value(size_t rank, size_t index, size_t version)
{
    return (float)(int)((index + version) % 4096 + 37 * rank);
}

static void fill(size_t count, size_t version)
{
    for (size_t rank = 0; rank < RANKS; rank++) {
        for (size_t i = 0; i < count; i++)
            mirror[i] = value(rank, i, version);
        need(client_copy(ranks[rank].send, mirror, count * sizeof(float), ranks[rank].stream),
             "a copy");
        finish();
    }
}

static void check(bool reduces, size_t count, size_t version)
{
    size_t block = count / RANKS;

    for (size_t rank = 0; rank < RANKS; rank++) {
        need(client_copy(mirror, ranks[rank].recv, count * sizeof(float), ranks[rank].stream),
             "a copy");
        finish();
        for (size_t source = 0; source < RANKS; source++)
            for (size_t i = 0, at = source * block; i < block; i++, at++)
                wrong +=
                    mirror[at] !=
                    (reduces ? (value(0, at, version) + value(RANKS - 1, at, version)) * RANKS / 2
                             : value(source, rank * block + i, version));
    }
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(int entrants, bool reduces, size_t bytes)
{
    static size_t version;
    int calls = (int)MAX(10, MIN(200, 4 * MAX_BYTES / bytes));
    size_t count = bytes / sizeof(float);

    for (int i = 0; i < entrants; i++)
        capture(&contenders[i], reduces, count, calls);
    for (int turn = 0; turn < TRIALS * entrants; turn++) {
        struct contender *self = &contenders[turn % entrants];
        replay(self, 1);
        fill(count, ++version);
        self->us[turn / entrants] = replay(self, REPLAYS) / calls;
        check(reduces, count, version);
    }
    printf(",\n{\"collective\": \"%s\", \"ranks\": %d, \"bytes\": %zu",
           reduces ? "all_reduce" : "all_to_all", RANKS, bytes);
    fprintf(stderr, "%s %9zu", reduces ? "all_reduce" : "all_to_all", bytes);
    for (struct contender *self = contenders; self < contenders + entrants; self++) {
        qsort(self->us, TRIALS, sizeof(double), ascending);
        printf(", \"%s_us\": %.2f", self->name, self->us[TRIALS / 2]);
        fprintf(stderr, "  %s %8.2f", self->name, self->us[TRIALS / 2]);
        for (int rank = 0; rank < RANKS; rank++)
            client_destroy_graph(self->graphs[rank]);
    }
    printf("}");
    fprintf(stderr, " us\n");
}

/* One copy of as many bytes as the largest all-to-all moves. */
static double copy_us(void)
{
    void *ends[2];
    double start = 0;

    for (int i = 0; i < 2; i++)
        need(client_alloc(CLIENT_DEVICE, RANKS * MAX_BYTES, &ends[i]), "an allocation");
    for (int round = 0; round < 2; round++) {
        start = now_us();
        for (int i = 0; i < 50; i++)
            need(client_copy(ends[0], ends[1], RANKS * MAX_BYTES, ranks->stream), "a copy");
        finish();
    }
    return (now_us() - start) / 50;
}

int main(int argc, char **argv)
{
    int devices;

    if (argc != 3 && argc != 4)
        return fputs("usage: versus-nccl cuda|hip WEFT_DROP_IN [OTHER_LIBRARY]\n", stderr), 2;
    /* All ranks' blocks must fit on the GPU at once, and their streams on queues of their own. */
    setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 0);
    setenv("NCCL_MAX_CTAS", "16", 0);
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    setenv("WEFT_SOCKET_IFNAME", "lo", 0);
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    need(client_open(argv[1], &devices) && client_bind(0) &&
             client_alloc(CLIENT_PINNED, MAX_BYTES, (void **)&mirror),
         "the GPU");
    for (int rank = 0; rank < RANKS; rank++)
        need(client_stream(&ranks[rank].stream) &&
                 client_alloc(CLIENT_DEVICE, MAX_BYTES, (void **)&ranks[rank].send) &&
                 client_alloc(CLIENT_DEVICE, MAX_BYTES, (void **)&ranks[rank].recv),
             "an allocation");
    double copy = copy_us();
    printf("[{\"collective\": \"copy\", \"bytes\": %zu, \"copy_us\": %.2f}", RANKS * MAX_BYTES,
           copy);
    fprintf(stderr, "a copy of %zu bytes takes %.2f us\n", RANKS * MAX_BYTES, copy);

    int entrants = argc;
    for (int i = 0; i < entrants; i++)
        enter(&contenders[i], argv[i < 3 ? 2 : 3]);
    for (int reduces = 0; reduces < 2; reduces++)
        for (size_t bytes = 1024; bytes <= MAX_BYTES; bytes *= 2)
            measure(entrants, reduces, bytes);
    printf("\n]\n");
    fprintf(stderr, "%zu wrong values\n", wrong);
    for (int i = 0; i < entrants * RANKS; i++)
        contenders[i / RANKS].CommDestroy(contenders[i / RANKS].comms[i % RANKS]);
    return wrong != 0;
}
