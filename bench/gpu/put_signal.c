/*
 * Times a round trip of ncclPutSignal and ncclWaitSignal between two ranks on one GPU, in each
 * library that is named, with a round trip of ncclSend and ncclRecv beside it. Each library has a
 * process of its own, so that one that cannot make these calls does not stop the others.
 */
#include <dlfcn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpu/client.h"
#include "nccl/nccl.h"
#include "timing.h"

#define MOST_BYTES ((size_t)16 << 20)
#define TRIPS 50
#define TRIALS 7
#define SET_UP_SECONDS 120 /* the driver may have to compile the kernels */
#define CELL_SECONDS 4

/* clang-format off */
#define CALLS(EACH) \
    EACH(GetVersion) EACH(GetLastError) EACH(CommInitAll) EACH(MemAlloc) EACH(CommWindowRegister) \
    EACH(GroupStart) EACH(GroupEnd) EACH(PutSignal) EACH(WaitSignal) EACH(Send) EACH(Recv)
/* clang-format on */
#define MEMBER(name) __typeof__(nccl##name) *(name);
#define FIND(name) need((nccl.name = dlsym(library, "nccl" #name)) != NULL, "finding nccl" #name);

static struct {
    CALLS(MEMBER)
} nccl;

/* The window holds what rank 0 sends, and behind that what a rank receives. */
static struct {
    char *buffer;
    ncclWindow_t window;
    void *stream, *graph;
} ranks[2];
static ncclComm_t comms[2];
static char *pattern, *returned;

static void succeed(ncclResult_t result, const char *what)
{
    if (result != ncclSuccess)
        fprintf(stderr, "%s\n", nccl.GetLastError(NULL));
    need(result == ncclSuccess, what);
}

static void give(int rank, size_t bytes, bool one_sided)
{
    const char *from = ranks[rank].buffer + (rank ? MOST_BYTES : 0);

    succeed(one_sided ? nccl.PutSignal(from, bytes, ncclChar, 1 - rank, ranks[rank].window,
                                       MOST_BYTES, 0, 0, 0, comms[rank], ranks[rank].stream)
                      : nccl.Send(from, bytes, ncclChar, 1 - rank, comms[rank], ranks[rank].stream),
            "a put or a send");
}

static void take(int rank, size_t bytes, bool one_sided)
{
    ncclWaitSignalDesc_t wait = { 1, 1 - rank, 0, 0 };

    succeed(one_sided ? nccl.WaitSignal(1, &wait, comms[rank], ranks[rank].stream)
                      : nccl.Recv(ranks[rank].buffer + MOST_BYTES, bytes, ncclChar, 1 - rank,
                                  comms[rank], ranks[rank].stream),
            "a wait or a receive");
}

static void make_trips(size_t bytes, bool one_sided, int trips)
{
    for (int leg = 0; leg < 2 * trips; leg++) {
        nccl.GroupStart();
        give(leg % 2, bytes, one_sided);
        take(1 - leg % 2, bytes, one_sided);
        succeed(nccl.GroupEnd(), "a group");
    }
}

static void synchronize(void)
{
    need(client_synchronize(ranks[0].stream) && client_synchronize(ranks[1].stream), "a stream");
}

/* The data is new in each trial, and must have come back by its end. */
static double time_trips(size_t bytes, bool one_sided, bool replays)
{
    static char serial;
    double times[TRIALS];

    for (int trial = 0; trial < TRIALS; trial++) {
        memset(pattern, ++serial, bytes);
        need(client_copy(ranks[0].buffer, pattern, bytes, ranks[0].stream), "a copy");
        synchronize();
        double start = now_us();
        for (int rank = 0; replays && rank < 2; rank++)
            need(client_replay(ranks[rank].graph, ranks[rank].stream), "a replay");
        if (!replays)
            make_trips(bytes, one_sided, TRIPS);
        synchronize();
        times[trial] = (now_us() - start) / TRIPS;
        need(client_copy(returned, ranks[0].buffer + MOST_BYTES, bytes, ranks[0].stream), "a copy");
        synchronize();
        need(memcmp(pattern, returned, bytes) == 0, "the check of the data");
    }
    return median(times, TRIALS);
}

static void measure(bool one_sided, bool replays)
{
    printf("  %-10s %-7s", one_sided ? "put/wait" : "send/recv", replays ? "replay" : "eager");
    for (size_t bytes = 4; bytes <= MOST_BYTES; bytes *= bytes == 4 ? 1024 : 16) {
        alarm(CELL_SECONDS);
        make_trips(bytes, one_sided, 1);
        synchronize();
        for (int rank = 0; replays && rank < 2; rank++)
            need(client_begin_capture(ranks[rank].stream), "a capture");
        if (replays)
            make_trips(bytes, one_sided, TRIPS);
        for (int rank = 0; replays && rank < 2; rank++)
            need(client_end_capture(ranks[rank].stream, &ranks[rank].graph), "a capture");
        printf(" %9.2f", time_trips(bytes, one_sided, replays));
        for (int rank = 0; replays && rank < 2; rank++)
            client_destroy_graph(ranks[rank].graph);
    }
    putchar('\n');
    alarm(SET_UP_SECONDS);
}

static void run(const char *make, const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    int number;

    alarm(SET_UP_SECONDS);
    need(library != NULL, path);
    CALLS(FIND)
    need(client_open(make, &number) && client_bind(0), "the GPU");
    need(client_alloc(CLIENT_PINNED, MOST_BYTES, (void **)&pattern) &&
             client_alloc(CLIENT_PINNED, MOST_BYTES, (void **)&returned),
         "pinning");
    nccl.GetVersion(&number);
    printf("%s (%d)\n  %-18s %9s %9s %9s %9s %9s\n", path, number, "us per round trip", "4", "4K",
           "64K", "1M", "16M");
    succeed(nccl.CommInitAll(comms, 2, (int[2]){ 0 }), "creation");
    for (int rank = 0; rank < 2; rank++) {
        need(client_stream(&ranks[rank].stream), "a stream");
        succeed(nccl.MemAlloc((void **)&ranks[rank].buffer, 2 * MOST_BYTES), "allocation");
    }
    measure(false, false);
    measure(false, true);
    nccl.GroupStart();
    for (int rank = 0; rank < 2; rank++)
        nccl.CommWindowRegister(comms[rank], ranks[rank].buffer, 2 * MOST_BYTES,
                                &ranks[rank].window, NCCL_WIN_COLL_SYMMETRIC);
    succeed(nccl.GroupEnd(), "registration");
    measure(true, false);
    measure(true, true);
}

int main(int argc, char **argv)
{
    int first_status = 0;

    if (argc < 3)
        return fputs("usage: put-signal cuda|hip WEFT_DROP_IN [OTHER_LIBRARY...]\n", stderr), 2;
    setvbuf(stdout, NULL, _IONBF, 0); /* so that a cell that takes too long shows which it is */
    setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 0);
    setenv("NCCL_MAX_CTAS", "16", 0);
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    for (int i = 2; i < argc; i++) {
        int status;
        pid_t child = fork();
        if (child == 0) {
            run(argv[1], argv[i]);
            _Exit(EXIT_SUCCESS);
        }
        need(child > 0 && waitpid(child, &status, 0) == child, "a process");
        if (status)
            printf("  it did not run the rest (status %#x)\n", status);
        first_status = i == 2 ? status : first_status;
    }
    return first_status != 0;
}
