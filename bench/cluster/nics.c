#include "cluster/nics.h"

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "gpu/client.h"
#include "gpu/timing.h"

#define POLL_US 100
#define PINGS 25

extern const struct weft_kernel_image nic_kernels[];

static struct nic_launch launch;
static void *run_nics, *mark_stream, *own_stream;
static int nnics;

static void add_mark(void *stream, uint64_t *at, uint64_t value)
{
    struct nic_mark mark = { .at = at, .value = value, .lifetime_ns = launch.lifetime_ns };

    need(client_launch(mark_stream, 1, 1, &mark, stream), "a launch");
}

void nics_add_gate(void *stream)
{
    add_mark(stream, &launch.pinned->gate_open, launch.run + 1);
}

void nics_add_stamp(void *stream, int rank, enum stamp which)
{
    add_mark(stream, &launch.pinned->stamps[rank][which], 0);
}

/* Returns the word, once it is at least @p least. */
static uint64_t await(const uint64_t *word, uint64_t least, double deadline, const char *what)
{
    uint64_t value;

    while ((value = __atomic_load_n(word, __ATOMIC_ACQUIRE)) < least) {
        need(now_us() < deadline, what);
        usleep(POLL_US);
    }
    return value;
}

static double start(void)
{
    double deadline = now_us() + (double)launch.lifetime_ns / 1000;

    launch.run++;
    need(client_launch(run_nics, (unsigned)nnics * launch.blocks_per_nic, WEFT_BLOCK_THREADS,
                       &launch, own_stream),
         "a launch");
    for (int nic = 0; nic < nnics; nic++)
        await(&launch.pinned->running[nic], launch.run, deadline, "starting the NICs");
    return deadline;
}

static void stop(void)
{
    __atomic_store_n(&launch.pinned->stop, launch.run, __ATOMIC_RELEASE);
    need(client_synchronize(own_stream), "stopping the NICs");
}

double nics_run(void)
{
    double deadline = start();
    uint64_t slowest = 0;

    __atomic_store_n(&launch.pinned->gate_open, launch.run, __ATOMIC_RELEASE);
    for (int rank = 0; rank < nnics; rank++) {
        uint64_t *stamps = launch.pinned->stamps[rank];
        uint64_t last = await(&stamps[STAMP_LAST], 1, deadline, "waiting for the calls to end");
        slowest = MAX(slowest, last - stamps[STAMP_FIRST]);
        stamps[STAMP_LAST] = 0;
    }
    stop();
    return (double)slowest / 1000;
}

double nics_latency(void)
{
    double times[PINGS];
    void *data;

    need(client_alloc(CLIENT_DEVICE, PLUGIN_PING_BYTES, &data), "an allocation");
    double deadline = start();
    for (int i = 0; i < PINGS; i++)
        times[i] = plugin_ping(data, deadline);
    stop();
    need(client_free(CLIENT_DEVICE, data), "freeing memory");
    return median(times, PINGS);
}

void nics_open(int count, int blocks_per_nic, int bytes_per_ns, double patience_s,
               struct seat (*seat)(void))
{
    size_t state_bytes = MAX_NICS * sizeof(struct nic_state);
    void *zeros = calloc(1, state_bytes);

    nnics = count;
    launch.blocks_per_nic = (uint32_t)blocks_per_nic;
    launch.bytes_per_ns = (uint32_t)bytes_per_ns;
    launch.lifetime_ns = (uint64_t)(patience_s * 1e9);
    need(nic_kernels->arch, "building the NICs' kernel, which needs clang,");
    need(zeros && client_stream(&own_stream) &&
             client_alloc(CLIENT_PINNED, sizeof(*launch.pinned), (void **)&launch.pinned) &&
             client_alloc(CLIENT_DEVICE, state_bytes, (void **)&launch.states) &&
             client_copy(launch.states, zeros, state_bytes, own_stream) &&
             client_synchronize(own_stream) &&
             client_load_kernel(nic_kernels->data, "run_nics", &run_nics) &&
             client_load_kernel(nic_kernels->data, "mark_stream", &mark_stream),
         "setting up the NICs");
    memset(launch.pinned, 0, sizeof(*launch.pinned));
    plugin_open(launch.pinned, bytes_per_ns * 8000, seat);

    free(zeros);
}
