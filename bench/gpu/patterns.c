#include "patterns.h"

#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h>

#include "gpu/client.h"
#include "timing.h"

/* Inputs repeat after a prime count of elements, so a result that is out of place shows. */
#define PERIOD ((size_t)8191)
#define MIRROR_ELEMENTS (128 * PERIOD)

const char *const pattern_names[PATTERNS] = { "all_to_all",     "all_reduce", "all_gather",
                                              "reduce_scatter", "broadcast",  "reduce",
                                              "send_next",      "send_all" };

static struct {
    void *stream;
    char *send, *recv;
    char *mirror; /* pinned */
} ranks[MAX_RANKS];

static size_t version;
static char *sources[2]; /* on the GPU, by whether they are fp32; inputs are windows of them */

/* Small whole numbers, whose sums are exact in bf16 too. */
static float value(size_t index)
{
    return (float)(index % PERIOD * 0x9e3779b97f4a7c15U >> 60);
}

static size_t shift_of(int rank)
{
    return (version * 61 + (size_t)rank * 997) % PERIOD;
}

static size_t size_of(struct workload workload)
{
    return workload.type == ncclFloat ? 4 : 2;
}

static void put(char *to, size_t size, size_t index, float number)
{
    memcpy(to + index * size, (char *)&number + sizeof(number) - size, size);
}

#define FIND(name) need((library->name = dlsym(handle, "nccl" #name)) != NULL, "nccl" #name);

void library_open(struct library *library, const char *path)
{
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);

    need(handle != NULL, handle ? path : dlerror());
    NCCL_CALLS(FIND)
}

static char *make_source(size_t size, size_t bytes)
{
    char *source;

    need(client_alloc(CLIENT_DEVICE, bytes, (void **)&source), "an allocation");
    for (size_t i = 0; i < MIRROR_ELEMENTS; i++)
        put(ranks->mirror, size, i, value(i));
    for (size_t at = 0; at < bytes; at += MIRROR_ELEMENTS * size)
        need(client_copy(source + at, ranks->mirror, MIN(MIRROR_ELEMENTS * size, bytes - at),
                         ranks->stream),
             "a copy");
    synchronize_ranks(1);
    return source;
}

void patterns_open(int nranks, size_t most_bytes)
{
    for (int rank = 0; rank < nranks; rank++)
        need(client_stream(&ranks[rank].stream) &&
                 client_alloc(CLIENT_DEVICE, most_bytes, (void **)&ranks[rank].send) &&
                 client_alloc(CLIENT_DEVICE, most_bytes, (void **)&ranks[rank].recv) &&
                 client_alloc(CLIENT_PINNED, MIRROR_ELEMENTS * sizeof(float),
                              (void **)&ranks[rank].mirror),
             "an allocation");
    sources[false] = make_source(2, most_bytes + PERIOD * 2);
    sources[true] = make_source(4, most_bytes + PERIOD * 4);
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

static int previous_rank(struct workload workload, int rank)
{
    return (rank + workload.nranks - workload.distance) % workload.nranks;
}

void pattern_call_rank(const struct library *library, struct workload workload, int rank)
{
    ncclDataType_t type = workload.type;
    size_t size = size_of(workload);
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
        for (size_t at = 0, piece = howmany(count, (size_t)MAX(workload.pieces, 1)); at < count;
             at += piece)
            library->AllReduce(send + at * size, recv + at * size, MIN(piece, count - at), type,
                               ncclSum, comm, stream);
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
        library->Send(send, count, type, (rank + workload.distance) % workload.nranks, comm,
                      stream);
        library->Recv(recv, count, type, previous_rank(workload, rank), comm, stream);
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
        pattern_call_rank(library, workload, rank);
    need(library->GroupEnd() == ncclSuccess, "a call");
}

void pattern_fill(struct workload workload)
{
    const char *source = sources[workload.type == ncclFloat];

    version++;
    for (int rank = 0; rank < workload.nranks; rank++)
        need(client_copy(ranks[rank].send, source + shift_of(rank) * size_of(workload),
                         workload.bytes, ranks[rank].stream),
             "a copy");
    synchronize_ranks(workload.nranks);
}

/** Results that are the sum over some ranks of their inputs from `offset` on. */
struct span {
    size_t at, count, offset; /* elements */
    int first_source, nsources;
};

static bool matches(int rank, size_t size, struct span span)
{
    char expected[PERIOD * sizeof(float)];
    char *mirror = ranks[rank].mirror;

    for (size_t i = 0; i < MIN(span.count, PERIOD); i++) {
        float sum = 0;
        for (int source = 0; source < span.nsources; source++)
            sum += value(shift_of(span.first_source + source) + span.offset + i);
        put(expected, size, i, sum);
    }
    for (size_t at = 0; at < span.count; at += PERIOD) {
        if (at % MIRROR_ELEMENTS == 0)
            need(client_copy(mirror, ranks[rank].recv + (span.at + at) * size,
                             MIN(MIRROR_ELEMENTS, span.count - at) * size, ranks[rank].stream) &&
                     client_synchronize(ranks[rank].stream),
                 "a copy");
        if (memcmp(mirror + at % MIRROR_ELEMENTS * size, expected,
                   MIN(PERIOD, span.count - at) * size) != 0)
            return false;
    }
    return true;
}

bool pattern_is_right_on(struct workload workload, int rank)
{
    size_t size = size_of(workload);
    size_t each = workload.bytes / size / (size_t)workload.nranks;
    struct span span = { .count = workload.bytes / size, .nsources = workload.nranks };
    bool right = true;

    switch (workload.pattern) {
    case REDUCE:
        return rank != 0 || matches(rank, size, span);
    case ALL_REDUCE:
        return matches(rank, size, span);
    case REDUCE_SCATTER:
        span.count = each;
        span.offset = (size_t)rank * each;
        return matches(rank, size, span);
    case BROADCAST:
    case SEND_NEXT:
        span.first_source = workload.pattern == BROADCAST ? 0 : previous_rank(workload, rank);
        span.nsources = 1;
        return matches(rank, size, span);
    default:
        for (int peer = 0; peer < workload.nranks; peer++) {
            span =
                (struct span){ .at = (size_t)peer * each,
                               .count = each,
                               .offset = workload.pattern == ALL_GATHER ? 0 : (size_t)rank * each,
                               .first_source = peer,
                               .nsources = 1 };
            right &= matches(rank, size, span);
        }
        return right;
    }
}

bool pattern_is_right(struct workload workload)
{
    bool right = true;

    for (int rank = 0; rank < workload.nranks; rank++)
        right &= pattern_is_right_on(workload, rank);
    return right;
}
