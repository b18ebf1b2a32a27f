/*
 * Times calls between two pretended hosts on one GPU, over net_null. Nothing is moved between them,
 * so the figures are what the kernels and the proxy could feed a NIC, and no result is checked.
 */
#include <sys/param.h>
#include <unistd.h>
#include <weft/weft.h>

#include "gpu/client.h"
#include "timing.h"

#define MAX_RANKS 8
#define MAX_BYTES ((size_t)128 << 20)
#define SHORT_BYTES 1024
#define TRIALS 9
#define IDLE_SECONDS 2

#define USAGE "usage: net-ceiling cuda|hip FOLDER_OF_NET_NULL\n"

static struct {
    void *stream, *send, *recv;
} ranks[MAX_RANKS];

struct job {
    int nranks;
    weft_comm *comms[MAX_RANKS];
    void *graphs[MAX_RANKS];
};

enum pattern {
    SEND, /* to the other host, and receive from it */
    ALL_REDUCE,
    PATTERNS
};

static const char *const pattern_names[PATTERNS] = { "send", "all_reduce" };

static struct job create(int nranks, int nhosts, bool registers)
{
    struct job job = { .nranks = nranks };
    char settings[MAX_RANKS][160];
    weft_unique_id id;
    void *handle;

    need(weft_get_unique_id(&id) == WEFT_OK && weft_group_start() == WEFT_OK, "an id");
    for (int rank = 0; rank < nranks; rank++) {
        weft_config config = WEFT_CONFIG_INITIALIZER;
        snprintf(settings[rank], sizeof(settings[rank]),
                 "{\"host_id\": \"host%d\", \"net\": {\"select\": [\"shm\", \"null\"]}}",
                 rank * nhosts / nranks);
        config.settings = settings[rank];
        weft_comm_init_rank_config(&job.comms[rank], nranks, id, rank, &config);
    }
    need(weft_group_end() == WEFT_OK, "creation");
    for (int rank = 0; registers && rank < nranks; rank++)
        need(weft_comm_register(job.comms[rank], ranks[rank].send, MAX_BYTES, &handle) == WEFT_OK &&
                 weft_comm_register(job.comms[rank], ranks[rank].recv, MAX_BYTES, &handle) ==
                     WEFT_OK,
             "a registration");
    return job;
}

static void destroy(const struct job *job)
{
    for (int rank = 0; rank < job->nranks; rank++)
        weft_comm_destroy(job->comms[rank]);
}

static void call(const struct job *job, enum pattern pattern, size_t bytes)
{
    size_t count = bytes / sizeof(float);

    weft_group_start();
    for (int rank = 0; rank < job->nranks; rank++) {
        int peer = (rank + job->nranks / 2) % job->nranks;
        weft_comm *comm = job->comms[rank];
        if (pattern == SEND) {
            weft_send(ranks[rank].send, count, WEFT_FLOAT32, peer, comm, ranks[rank].stream);
            weft_recv(ranks[rank].recv, count, WEFT_FLOAT32, peer, comm, ranks[rank].stream);
        } else {
            weft_all_reduce(ranks[rank].send, ranks[rank].recv, count, WEFT_FLOAT32, WEFT_SUM, comm,
                            ranks[rank].stream);
        }
    }
    need(weft_group_end() == WEFT_OK, "a call");
}

static double replay(const struct job *job)
{
    double start = now_us();

    for (int rank = 0; rank < job->nranks; rank++)
        need(client_replay(job->graphs[rank], ranks[rank].stream), "a replay");
    for (int rank = 0; rank < job->nranks; rank++)
        need(client_synchronize(ranks[rank].stream), "a stream");
    return now_us() - start;
}

static void capture(struct job *job, enum pattern pattern, size_t bytes, int calls)
{
    for (int rank = 0; rank < job->nranks; rank++)
        need(client_begin_capture(ranks[rank].stream), "a capture");
    for (int i = 0; i < calls; i++)
        call(job, pattern, bytes);
    for (int rank = 0; rank < job->nranks; rank++)
        need(client_end_capture(ranks[rank].stream, &job->graphs[rank]), "a capture");
}

/* The median time of one of the @p calls in a graph. */
static double measure(struct job *job, enum pattern pattern, size_t bytes, int calls,
                      unsigned quiet_us)
{
    double times[TRIALS];

    capture(job, pattern, bytes, calls);
    replay(job);
    for (size_t trial = 0; trial < TRIALS; trial++) {
        usleep(quiet_us);
        times[trial] = replay(job) / calls;
    }
    for (int rank = 0; rank < job->nranks; rank++) {
        weft_status status;
        client_destroy_graph(job->graphs[rank]);
        need(weft_comm_get_async_error(job->comms[rank], &status) == WEFT_OK && status == WEFT_OK,
             "a kernel");
    }
    return median(times, TRIALS);
}

static void sweep(int nranks, bool registers)
{
    struct job job = create(nranks, 2, registers);

    for (enum pattern pattern = 0; pattern < PATTERNS; pattern++) {
        for (size_t bytes = MAX_BYTES >> 15; bytes <= MAX_BYTES; bytes <<= 5) {
            double us = measure(&job, pattern, bytes, (int)MIN(100, 4 * MAX_BYTES / bytes), 0);
            printf("2 hosts of %d  %-10s  %-12s %9zu B  %8.1f us  %6.1f GB/s per rank\n",
                   nranks / 2, pattern_names[pattern], registers ? "registered" : "unregistered",
                   bytes, us, (double)bytes / us / 1e3);
        }
    }
    destroy(&job);
}

/* The worst case: a graph that needs the proxy exists, and might be launched at any time. */
static void measure_idle(struct job *job)
{
    capture(job, SEND, SHORT_BYTES, 1);
    replay(job);
    sleep(1);
    clock_t before = clock();
    sleep(IDLE_SECONDS);
    printf("idle with a graph  %.2f%% of a core per rank\n",
           100.0 * (double)(clock() - before) / CLOCKS_PER_SEC / IDLE_SECONDS / job->nranks);
    for (int rank = 0; rank < job->nranks; rank++)
        client_destroy_graph(job->graphs[rank]);
}

static void compare_after_quiet(void)
{
    struct job local = create(2, 1, false);
    struct job remote = create(2, 2, false);

    for (enum pattern pattern = 0; pattern < PATTERNS; pattern++) {
        /* The longer quiet is past the time for which the proxy stays alert. */
        for (unsigned quiet_us = QUIET_US; quiet_us <= (pattern == SEND ? 5 : 1) * QUIET_US;
             quiet_us *= 5) {
            double local_us = measure(&local, pattern, SHORT_BYTES, 1, quiet_us);
            double remote_us = measure(&remote, pattern, SHORT_BYTES, 1, quiet_us);
            printf("after %3u ms of quiet  %-10s  one host %6.1f us  two hosts %6.1f us\n",
                   quiet_us / 1000, pattern_names[pattern], local_us, remote_us);
        }
    }
    measure_idle(&remote);
    destroy(&local);
    destroy(&remote);
}

int main(int argc, char **argv)
{
    int devices;

    if (argc != 3)
        return fputs(USAGE, stderr), 2;
    setenv("WEFT_ACCEL", argv[1], 1);
    setenv("WEFT_COMPONENT_PATH", argv[2], 1);
    setenv("NCCL_NET_GDR_LEVEL", "SYS", 0);
    setenv("NCCL_NET_GDR_READ", "1", 0);
    setenv("NCCL_MAX_CTAS", "16", 0);
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    need(client_open(argv[1], &devices) && client_bind(0), "the GPU");
    for (int rank = 0; rank < MAX_RANKS; rank++)
        need(client_stream(&ranks[rank].stream) &&
                 client_alloc(CLIENT_DEVICE, MAX_BYTES, &ranks[rank].send) &&
                 client_alloc(CLIENT_DEVICE, MAX_BYTES, &ranks[rank].recv),
             "an allocation");
    compare_after_quiet();
    for (int nranks = 2; nranks <= MAX_RANKS; nranks *= 4) {
        sweep(nranks, false);
        sweep(nranks, true);
    }
    return 0;
}
