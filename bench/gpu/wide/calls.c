#include "gpu/wide/calls.h"

#include <string.h>
#include <sys/param.h>

#include "gpu/client.h"
#include "gpu/timing.h"
#include "reference/numbers.h"

#define PERIOD                                                                                     \
    ((size_t)8191)          /* of the inputs, in elements: a prime, so a misplaced result shows    \
                             */
#define SAMPLE ((size_t)48) /* elements */
#define SOURCE_BYTES (BUFFER_BYTES + 8 * PERIOD)

struct nccl_calls nccl;
struct rank ranks[MOST_RANKS];

static size_t version;
static char *source, *pinned; /* the inputs are stretches of the first, which is on the GPU */

void synchronize_ranks(int nranks)
{
    for (int rank = 0; rank < nranks; rank++)
        need(client_synchronize(ranks[rank].stream), "a stream");
}

/* Where the data lies. All is counted in elements. */

static bool has_blocks(enum pattern pattern)
{
    return pattern != ALL_REDUCE && pattern != REDUCE && pattern != BROADCAST &&
           pattern != SEND_NEXT;
}

/* The count that the call takes. */
static size_t count_of(const struct bench_case *self)
{
    size_t all = self->bytes / MAX(weft_type_size(self->type), 1);

    return MAX(has_blocks(self->pattern) ? all / (size_t)self->nranks : all, 1);
}

/* An uneven all-to-all fills from nothing to all of each block. */
static size_t count_between(const struct bench_case *self, int from, int to)
{
    size_t most = count_of(self);

    if (self->pattern != ALL_TO_ALLV)
        return most;
    return scramble(most + (uint64_t)(from * MOST_RANKS + to)) % (most + 1);
}

static size_t start_of(const struct bench_case *self, int call)
{
    size_t blocks = has_blocks(self->pattern) ? (size_t)self->nranks : 1;

    return self->offset + (size_t)call * blocks * count_of(self);
}

static size_t input_start(const struct bench_case *self, int call, int rank)
{
    bool is_own_block = self->in_place && self->pattern == ALL_GATHER;

    return start_of(self, call) + (is_own_block ? (size_t)rank * count_of(self) : 0);
}

static char *input_buffer(const struct bench_case *self, int rank)
{
    return self->in_place ? ranks[rank].recv : ranks[rank].send;
}

static char *output_of(const struct bench_case *self, int call, int rank)
{
    bool is_own_block = self->in_place && self->pattern == REDUCE_SCATTER;
    size_t start = start_of(self, call) + (is_own_block ? (size_t)rank * count_of(self) : 0);

    return ranks[rank].recv + start * weft_type_size(self->type);
}

/* Calls */

static void exchange_blocks(const struct bench_case *self, int rank, const char *send, char *recv)
{
    size_t send_counts[MOST_RANKS], recv_counts[MOST_RANKS], displs[MOST_RANKS];
    size_t size = weft_type_size(self->type);
    ncclDataType_t type = (ncclDataType_t)self->type;
    const struct rank *own = &ranks[rank];
    bool is_one_call = self->pattern == ALL_TO_ALLV && nccl.AlltoAllv;

    for (int peer = 0; peer < self->nranks; peer++) {
        send_counts[peer] = count_between(self, rank, peer);
        recv_counts[peer] = count_between(self, peer, rank);
        displs[peer] = (size_t)peer * count_of(self);
        if (is_one_call)
            continue;
        nccl.Send(send + displs[peer] * size, send_counts[peer], type, peer, own->comm,
                  own->stream);
        nccl.Recv(recv + displs[peer] * size, recv_counts[peer], type, peer, own->comm,
                  own->stream);
    }
    if (is_one_call)
        nccl.AlltoAllv(send, send_counts, displs, recv, recv_counts, displs, type, own->comm,
                       own->stream);
}

static int previous_rank(const struct bench_case *self, int rank)
{
    return (rank + self->nranks - 1) % self->nranks;
}

static void make_call(const struct bench_case *self, int call, int rank)
{
    const char *send =
        input_buffer(self, rank) + input_start(self, call, rank) * weft_type_size(self->type);
    char *recv = output_of(self, call, rank);
    size_t count = count_of(self);
    ncclDataType_t type = (ncclDataType_t)self->type;
    ncclRedOp_t op = (ncclRedOp_t)self->op;
    ncclComm_t comm = ranks[rank].comm;
    void *stream = ranks[rank].stream;

    switch (self->pattern) {
    case ALL_REDUCE:
        nccl.AllReduce(send, recv, count, type, op, comm, stream);
        break;
    case REDUCE_SCATTER:
        nccl.ReduceScatter(send, recv, count, type, op, comm, stream);
        break;
    case REDUCE:
        nccl.Reduce(send, recv, count, type, op, self->root, comm, stream);
        break;
    case ALL_GATHER:
        nccl.AllGather(send, recv, count, type, comm, stream);
        break;
    case ALL_TO_ALL:
        nccl.AlltoAll(send, recv, count, type, comm, stream);
        break;
    case BROADCAST:
        nccl.Broadcast(send, recv, count, type, self->root, comm, stream);
        break;
    case GATHER:
        nccl.Gather(send, recv, count, type, self->root, comm, stream);
        break;
    case SCATTER:
        nccl.Scatter(send, recv, count, type, self->root, comm, stream);
        break;
    case SEND_NEXT:
        nccl.Send(send, count, type, (rank + 1) % self->nranks, comm, stream);
        nccl.Recv(recv, count, type, previous_rank(self, rank), comm, stream);
        break;
    default:
        exchange_blocks(self, rank, send, recv);
    }
}

void make_calls(const struct bench_case *self)
{
    nccl.GroupStart();
    for (int rank = 0; rank < self->nranks; rank++)
        for (int call = 0; call < self->calls; call++)
            make_call(self, call, rank);
    need(nccl.GroupEnd() == ncclSuccess, "a call");
}

/* Inputs and results */

/* Zeros and ones, whose sums are exact in every type and order. */
static uint64_t element_at(weft_datatype type, size_t index)
{
    uint64_t bit = scramble(index % PERIOD) % 4 != 0;

    return number_is_float(type) ? number_encode(type, (double)bit) : bit;
}

static size_t shift_of(int rank)
{
    return (version * 61 + (size_t)rank * 997) % PERIOD;
}

static void make_source(weft_datatype type)
{
    static weft_datatype made = WEFT_NUM_TYPES;
    size_t size = weft_type_size(type);

    if (!source)
        need(client_alloc(CLIENT_DEVICE, SOURCE_BYTES, (void **)&source) &&
                 client_alloc(CLIENT_PINNED, 8 * PERIOD, (void **)&pinned),
             "an allocation");
    if (type == made)
        return;
    made = type;
    for (size_t i = 0; i < PERIOD; i++)
        memcpy(pinned + i * size, &(uint64_t){ element_at(type, i) }, size);
    need(client_copy(source, pinned, PERIOD * size, ranks->stream), "a copy");
    for (size_t done = PERIOD * size; done < SOURCE_BYTES; done *= 2)
        need(client_copy(source + done, source, MIN(done, SOURCE_BYTES - done), ranks->stream),
             "a copy");
    synchronize_ranks(1);
}

void fill_inputs(const struct bench_case *self)
{
    size_t size = weft_type_size(self->type);

    make_source(self->type);
    version++;
    for (int rank = 0; rank < self->nranks; rank++)
        need(client_copy(input_buffer(self, rank), source + shift_of(rank) * size,
                         start_of(self, self->calls) * size, ranks[rank].stream),
             "a copy");
    synchronize_ranks(self->nranks);
}

/** A block of a result, which is made of some ranks' inputs from `skipped` elements on. */
struct block {
    const char *data;
    size_t count, skipped;
    int call, first_source, nsources;
};

static uint64_t expected_at(const struct bench_case *self, struct block block, size_t index)
{
    struct number_fold fold = { .type = self->type, .op = self->op, .nranks = self->nranks };

    for (int rank = block.first_source; rank < block.first_source + block.nsources; rank++) {
        size_t at = shift_of(rank) + input_start(self, block.call, rank) + block.skipped + index;
        number_fold_add(&fold, element_at(self->type, at), 0);
    }
    return number_fold_result(&fold);
}

static bool block_is_right(const struct bench_case *self, struct block block)
{
    size_t size = weft_type_size(self->type);
    size_t count = MIN(block.count, SAMPLE);
    size_t starts[] = { 0, (block.count - count) / 2, block.count - count };

    for (size_t i = 0; i < 3; i++)
        need(client_copy(pinned + i * count * size, block.data + starts[i] * size, count * size,
                         ranks->stream),
             "a copy");
    synchronize_ranks(1);
    for (size_t i = 0; i < 3 * count; i++) {
        uint64_t expected = expected_at(self, block, starts[i / count] + i % count);
        if (memcmp(pinned + i * size, &expected, size) != 0)
            return false;
    }
    return true;
}

static bool result_is_right(const struct bench_case *self, int call, int rank)
{
    enum pattern pattern = self->pattern;
    bool is_personal = has_blocks(pattern) && pattern != ALL_GATHER && pattern != GATHER;
    struct block block = { .data = output_of(self, call, rank),
                           .count = count_of(self),
                           .skipped = is_personal ? (size_t)rank * count_of(self) : 0,
                           .call = call,
                           .nsources = pattern <= REDUCE ? self->nranks : 1 };

    if ((pattern == REDUCE || pattern == GATHER) && rank != self->root)
        return true;
    if (pattern <= REDUCE)
        return block_is_right(self, block);
    if (pattern == BROADCAST || pattern == SCATTER || pattern == SEND_NEXT) {
        block.first_source = pattern == SEND_NEXT ? previous_rank(self, rank) : self->root;
        return block_is_right(self, block);
    }
    for (; block.first_source < self->nranks; block.first_source++) {
        block.count = count_between(self, block.first_source, rank);
        if (!block_is_right(self, block))
            return false;
        block.data += count_of(self) * weft_type_size(self->type);
    }
    return true;
}

/* Of a group, the first call and the last. */
bool results_are_right(const struct bench_case *self)
{
    for (int rank = 0; rank < self->nranks; rank++)
        for (int call = 0; call < self->calls; call += MAX(self->calls - 1, 1))
            if (!result_is_right(self, call, rank))
                return false;
    return true;
}
