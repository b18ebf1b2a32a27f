#include "reference/trial.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "reference/inputs.h"

#define POISON 0xa5

const struct trial_shape trial_shapes[TRIAL_KINDS] = {
    [TRIAL_ALL_REDUCE] = { "all_reduce", false, false, true, false, true },
    [TRIAL_REDUCE_SCATTER] = { "reduce_scatter", true, false, true, false, true },
    [TRIAL_REDUCE] = { "reduce", false, false, true, true, true },
    [TRIAL_BROADCAST] = { "broadcast", false, false, false, true, true },
    [TRIAL_GATHER] = { "gather", false, true, false, true, true },
    [TRIAL_SCATTER] = { "scatter", true, false, false, true, true },
    [TRIAL_ALL_GATHER] = { "all_gather", false, true, false, false, true },
    [TRIAL_ALL_TO_ALL] = { "all_to_all", true, true, false, false, true },
    [TRIAL_ALL_TO_ALLV] = { "all_to_allv", true, true, false, false, true },
    [TRIAL_SEND_RECV] = { "send_recv", false, false, false, false, false },
    [TRIAL_BARRIER] = { "barrier", false, false, false, false, false },
    [TRIAL_ALL_GATHERV] = { "all_gatherv", false, true, false, false, true },
    [TRIAL_REDUCE_SCATTERV] = { "reduce_scatterv", true, false, true, false, true },
    [TRIAL_GATHERV] = { "gatherv", false, true, false, true, true },
    [TRIAL_SCATTERV] = { "scatterv", true, false, false, true, true },
};

static size_t block_bytes(const struct trial *trial)
{
    return trial->kind == TRIAL_BARRIER ? 0 : trial->count * weft_type_size(trial->type);
}

size_t trial_send_bytes(const struct trial *trial)
{
    return block_bytes(trial) *
           (trial_shapes[trial->kind].sends_blocks ? (size_t)trial->nranks : 1);
}

size_t trial_recv_bytes(const struct trial *trial)
{
    return block_bytes(trial) *
           (trial_shapes[trial->kind].receives_blocks ? (size_t)trial->nranks : 1);
}

void trial_place(struct trial *trial, char *send, char *recv)
{
    const struct trial_shape *shape = &trial_shapes[trial->kind];
    size_t own = (size_t)trial->rank * block_bytes(trial);

    trial->send = send;
    trial->recv = recv;
    if (trial->in_place) {
        trial->send = recv + (shape->receives_blocks && !shape->sends_blocks ? own : 0);
        trial->recv = recv + (shape->sends_blocks && !shape->receives_blocks ? own : 0);
    }
}

size_t trial_uneven_count(const struct trial *trial, int from, int to)
{
    const struct trial_shape *shape = &trial_shapes[trial->kind];

    from = shape->receives_blocks ? from : to;
    to = trial->kind == TRIAL_ALL_TO_ALLV ? to : 0;
    uint64_t thirds =
        ((uint64_t)from + (trial->in_place ? 1U : 2U) * (uint64_t)to + trial->seed) % 4;
    return trial->count - trial->count * thirds / 3;
}

#define ALL_RANKS (-1)

static uint64_t element_from(const struct trial *trial, int source, size_t index)
{
    struct number_fold fold = { trial->type, trial->op, trial->nranks, false, 0, 0 };

    if (source != ALL_RANKS)
        return trial_input(trial, source, index);
    for (int rank = 0; rank < trial->nranks; rank++)
        number_fold_add(&fold, trial_input(trial, rank, index), trial_scalar(trial, rank));
    return number_fold_result(&fold);
}

/* One period, or less, of the input of @p source from element @p first on. Returns its bytes. */
static size_t write_period(const struct trial *trial, int source, size_t first, size_t count,
                           char *to)
{
    size_t size = weft_type_size(trial->type);

    for (size_t i = 0; i < MIN(count, TRIAL_PERIOD); i++) {
        uint64_t element = element_from(trial, source, first + i);
        memcpy(to + i * size, &element, size);
    }
    return MIN(count, TRIAL_PERIOD) * size;
}

static size_t input_count(const struct trial *trial)
{
    bool only_root_sends = trial->kind == TRIAL_BROADCAST || trial->kind == TRIAL_SCATTER ||
                           trial->kind == TRIAL_SCATTERV;

    if (trial->kind == TRIAL_BARRIER || (only_root_sends && trial->rank != trial->root))
        return 0;
    return trial->count * (trial_shapes[trial->kind].sends_blocks ? (size_t)trial->nranks : 1);
}

static bool has_output(const struct trial *trial)
{
    return trial->rank == trial->root ||
           (trial->kind != TRIAL_REDUCE && trial->kind != TRIAL_GATHER &&
            trial->kind != TRIAL_GATHERV);
}

void trial_fill(const struct trial *trial)
{
    size_t bytes = input_count(trial) * weft_type_size(trial->type);

    memset(trial->recv, POISON, trial_recv_bytes(trial));
    size_t done = write_period(trial, trial->rank, 0, input_count(trial), trial->send);
    for (; done < bytes; done *= 2)
        memcpy(trial->send + done, trial->send, MIN(done, bytes - done));
}

static struct trial_bounds bounds_of(const struct trial *trial, int source, size_t index,
                                     double tolerance)
{
    double exact = number_decode(trial->type, element_from(trial, source, index));
    struct trial_bounds bounds = { .low = exact, .high = exact };

    if (source == ALL_RANKS && trial_depends_on_order(trial))
        bounds = trial_bounds(trial, index);
    bounds.low -= tolerance;
    bounds.high += tolerance;
    return bounds;
}

static size_t count_differing(const struct trial *trial, const char *got, int source, size_t first,
                              size_t count, double tolerance)
{
    size_t size = weft_type_size(trial->type);
    bool may_differ = tolerance > 0 || (source == ALL_RANKS && trial_depends_on_order(trial));
    struct trial_bounds bounds[TRIAL_PERIOD];
    char wanted[TRIAL_PERIOD * sizeof(uint64_t)];
    size_t period = write_period(trial, source, first, count, wanted);
    size_t wrong = 0;

    for (size_t i = 0; may_differ && i < MIN(count, TRIAL_PERIOD); i++)
        bounds[i] = bounds_of(trial, source, first + i, tolerance);
    for (size_t at = 0; at < count * size; at += period) {
        size_t bytes = MIN(period, count * size - at);
        if (memcmp(got + at, wanted, bytes) == 0)
            continue;
        for (size_t i = 0; i < bytes; i += size) {
            uint64_t element = 0;
            if (memcmp(got + at + i, wanted + i, size) == 0)
                continue;
            memcpy(&element, got + at + i, size);
            double value = may_differ ? number_decode(trial->type, element) : 0;
            wrong +=
                !(may_differ && value >= bounds[i / size].low && value <= bounds[i / size].high);
        }
    }
    return wrong;
}

static size_t count_touched(const struct trial *trial, const char *bytes, size_t count)
{
    size_t touched = 0;
    for (size_t i = 0; i < count && !trial->in_place; i++)
        touched += (unsigned char)bytes[i] != POISON;
    return touched;
}

static size_t count_wrong_in_block(const struct trial *trial, int block, double tolerance)
{
    const struct trial_shape *shape = &trial_shapes[trial->kind];
    const char *got = trial->recv + (size_t)block * block_bytes(trial);
    size_t first = shape->sends_blocks ? (size_t)trial->rank * trial->count : 0;
    size_t count = trial->count;
    int source = shape->reduces ? ALL_RANKS : shape->receives_blocks ? block : trial->root;

    if (trial->kind == TRIAL_SEND_RECV)
        source = (trial->rank + trial->nranks - 1) % trial->nranks;
    if (trial_is_uneven(trial->kind))
        count = trial_uneven_count(trial, source, trial->rank);
    if (!has_output(trial))
        count = 0;
    size_t filled = count * weft_type_size(trial->type);
    return count_differing(trial, got, source, first, count, tolerance) +
           count_touched(trial, got + filled, block_bytes(trial) - filled);
}

size_t trial_count_wrong(const struct trial *trial)
{
    int blocks = trial_shapes[trial->kind].receives_blocks ? trial->nranks : 1;
    double tolerance = trial_is_lossy(trial) ? trial_tolerance(trial) : 0;
    size_t wrong = 0;

    for (int block = 0; block < blocks && block_bytes(trial); block++)
        wrong += count_wrong_in_block(trial, block, tolerance);
    if (!trial->in_place)
        wrong += count_differing(trial, trial->send, trial->rank, 0, input_count(trial), 0);
    return wrong;
}
