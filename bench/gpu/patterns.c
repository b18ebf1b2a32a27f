#include "patterns.h"

#include <stdint.h>
#include <string.h>
#include <sys/param.h>

#include "gpu/client.h"
#include "timing.h"

/* Inputs repeat after a prime count of elements, so a result that is out of place shows. */
#define PERIOD ((size_t)8191)

const char *const pattern_names[PATTERNS] = { "all_to_all",     "all_reduce", "all_gather",
                                              "reduce_scatter", "broadcast",  "reduce",
                                              "send_next",      "send_all" };

static struct {
    void *stream;
    char *send, *recv;
} ranks[MAX_RANKS];

static ncclDataType_t type;
static size_t size, version;
static char *source; /* on the GPU; inputs are windows of it */
static char *mirror;

/* Small whole numbers, whose sums are exact in bf16 too. */
static float value(size_t index)
{
    return (float)(index % PERIOD * 0x9e3779b97f4a7c15U >> 60);
}

static size_t shift_of(int rank)
{
    return (version * 61 + (size_t)rank * 997) % PERIOD;
}

static void put(char *to, size_t index, float number)
{
    memcpy(to + index * size, (char *)&number + sizeof(number) - size, size);
}

void patterns_open(ncclDataType_t given)
{
    size_t bytes = MAX_BYTES + PERIOD * sizeof(float);

    type = given;
    size = type == ncclFloat ? 4 : 2;
    need(client_alloc(CLIENT_PINNED, bytes, (void **)&mirror) &&
             client_alloc(CLIENT_DEVICE, bytes, (void **)&source),
         "an allocation");
    for (int rank = 0; rank < MAX_RANKS; rank++)
        need(client_stream(&ranks[rank].stream) &&
                 client_alloc(CLIENT_DEVICE, MAX_BYTES, (void **)&ranks[rank].send) &&
                 client_alloc(CLIENT_DEVICE, MAX_BYTES, (void **)&ranks[rank].recv),
             "an allocation");
    for (size_t i = 0; i < bytes / size; i++)
        put(mirror, i, value(i));
    need(client_copy(source, mirror, bytes, ranks->stream), "a copy");
    synchronize_ranks(1);
}

void *stream_of(int rank)
{
    return ranks[rank].stream;
}

void synchronize_ranks(int nranks)
{
    for (int rank = 0; rank < nranks; rank++)
        need(client_synchronize(ranks[rank].stream), "a stream");
}

static void call_rank(const struct library *library, struct workload workload, int rank)
{
    size_t count = workload.bytes / size;
    size_t each = count / (size_t)workload.nranks;
    ncclComm_t comm = library->comms[rank];
    void *stream = ranks[rank].stream;
    char *send = ranks[rank].send;
    char *recv = ranks[rank].recv;

    switch (workload.pattern) {
    case ALL_TO_ALL:
        library->AlltoAll(send, recv, each, type, comm, stream);
        break;
    case ALL_REDUCE:
        library->AllReduce(send, recv, count, type, ncclSum, comm, stream);
        break;
    case ALL_GATHER:
        library->AllGather(send, recv, each, type, comm, stream);
        break;
    case REDUCE_SCATTER:
        library->ReduceScatter(send, recv, each, type, ncclSum, comm, stream);
        break;
    case BROADCAST:
        library->Broadcast(send, recv, count, type, 0, comm, stream);
        break;
    case REDUCE:
        library->Reduce(send, recv, count, type, ncclSum, 0, comm, stream);
        break;
    case SEND_NEXT:
        library->Send(send, count, type, (rank + 1) % workload.nranks, comm, stream);
        library->Recv(recv, count, type, (rank + workload.nranks - 1) % workload.nranks, comm,
                      stream);
        break;
    default:
        for (int peer = 0; peer < workload.nranks; peer++) {
            library->Send(send + (size_t)peer * each * size, each, type, peer, comm, stream);
            library->Recv(recv + (size_t)peer * each * size, each, type, peer, comm, stream);
        }
    }
}

void pattern_call(const struct library *library, struct workload workload)
{
    library->GroupStart();
    for (int rank = 0; rank < workload.nranks; rank++)
        call_rank(library, workload, rank);
    need(library->GroupEnd() == ncclSuccess, "a call");
}

void pattern_fill(struct workload workload)
{
    version++;
    for (int rank = 0; rank < workload.nranks; rank++)
        need(client_copy(ranks[rank].send, source + shift_of(rank) * size, workload.bytes,
                         ranks[rank].stream),
             "a copy");
    synchronize_ranks(workload.nranks);
}

/* Whether @p count results are the sum over @p sources ranks of their inputs from @p offset on. */
static bool matches(const char *results, size_t count, int first, int sources, size_t offset)
{
    static char expected[PERIOD * sizeof(float)];

    for (size_t i = 0; i < MIN(count, PERIOD); i++) {
        float sum = 0;
        for (int rank = first; rank < first + sources; rank++)
            sum += value(shift_of(rank) + offset + i);
        put(expected, i, sum);
    }
    for (size_t at = 0; at < count; at += PERIOD)
        if (memcmp(results + at * size, expected, MIN(PERIOD, count - at) * size) != 0)
            return false;
    return true;
}

static bool rank_is_right(struct workload workload, int rank)
{
    int nranks = workload.nranks;
    size_t count = workload.bytes / size;
    size_t each = count / (size_t)nranks;
    bool right = true;

    need(client_copy(mirror, ranks[rank].recv, workload.bytes, ranks->stream), "a copy");
    synchronize_ranks(1);
    if (workload.pattern == ALL_REDUCE || workload.pattern == REDUCE)
        return matches(mirror, count, 0, nranks, 0);
    if (workload.pattern == REDUCE_SCATTER)
        return matches(mirror, each, 0, nranks, (size_t)rank * each);
    if (workload.pattern == BROADCAST || workload.pattern == SEND_NEXT)
        return matches(mirror, count,
                       workload.pattern == BROADCAST ? 0 : (rank + nranks - 1) % nranks, 1, 0);
    for (int peer = 0; peer < nranks; peer++)
        right &= matches(mirror + (size_t)peer * each * size, each, peer, 1,
                         workload.pattern == ALL_GATHER ? 0 : (size_t)rank * each);
    return right;
}

bool pattern_is_right(struct workload workload)
{
    bool right = true;

    for (int rank = 0; rank < (workload.pattern == REDUCE ? 1 : workload.nranks); rank++)
        right &= rank_is_right(workload, rank);
    return right;
}
