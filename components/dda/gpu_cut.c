#include "dda/gpu_cut.h"

#include <sys/param.h>

#define CACHE_BYTES (32UL << 20)      /* of a GPU's last level, that staging can count on */
#define PULLED_PER_BLOCK (16UL << 10) /* from all peers together, before another block pays */
#define FLAGGED_PER_BLOCK 512UL       /* likewise, from each */
#define PUSHED_MIN (64UL << 10) /* of a block's work; below it, the closing fence costs more */

/* However short a call is, its place in a batch is worth so many bytes of work. */
#define LEAST_FLAGGED_WORK (1UL << 10)
#define LEAST_PULLED_WORK (32UL << 10)

/* NOLINTBEGIN(clang-analyzer-core.DivideZero): there is always a rank, a block and a grain */

static uint16_t shape_of(const struct weft_call *call, int algorithm, int nranks)
{
    struct weft_blocks at_root = weft_collective_blocks(call->collective, nranks, true);
    struct weft_blocks elsewhere = weft_collective_blocks(call->collective, nranks, false);
    unsigned shape = 0;

    if (algorithm == DDA_FLAGGED)
        shape |= DDA_IN_LINES;
    if (algorithm == DDA_TWO_SHOT_IF_DIRECT)
        shape |= DDA_SHARES_IF_DIRECT;
    if (algorithm == DDA_TWO_SHOT || algorithm == DDA_TWO_SHOT_IF_DIRECT)
        shape |= DDA_SHARES | DDA_PERSONAL;
    if (algorithm == DDA_ONE_SHOT && call->collective == WEFT_ALL_REDUCE && nranks > 1)
        shape |= DDA_SHARES | DDA_PERSONAL | DDA_SHARES_IF_DIRECT | DDA_SHARES_IF_IN_PLACE;
    if (at_root.send > 1)
        shape |= DDA_PERSONAL;
    if (weft_collective_reduces(call->collective))
        shape |= DDA_REDUCES;
    if (!elsewhere.send)
        shape |= DDA_ONLY_ROOT_SENDS;
    if (!elsewhere.recv)
        shape |= DDA_ONLY_ROOT_RECEIVES;
    if (call->scalar_at)
        shape |= DDA_SCALAR_IS_ADDRESS;
    return (uint16_t)shape;
}

/* Ranks on one GPU have one cache for all that they stage in a turn. */
static uint8_t turn_grains(const struct dda_gpu *gpu, unsigned shape)
{
    size_t nranks = gpu->arguments.nranks;
    size_t senders = shape & DDA_ONLY_ROOT_SENDS ? 1 : nranks;
    size_t tiles = gpu->arguments.max_blocks * senders * (shape & DDA_PERSONAL ? nranks : 1);
    size_t fit = MAX(CACHE_BYTES / tiles / DDA_TURN_GRAIN, 1);

    bool is_less_than_tile = fit * DDA_TURN_GRAIN < gpu->arguments.tile_bytes;
    return gpu->accel->properties.shares_device && is_less_than_tile ? (uint8_t)fit : 0;
}

/* It has no blocks yet. */
static struct dda_cut begin_cut(const struct dda_gpu *gpu, const struct weft_call *call,
                                int algorithm, uint64_t bytes)
{
    struct dda_cut cut = { .block_bytes = call->count * weft_type_size(call->type),
                           .shape = shape_of(call, algorithm, gpu->layout->nranks),
                           .send_exposure = DDA_NOT_EXPOSED,
                           .recv_exposure = DDA_NOT_EXPOSED };

    if (cut.shape & DDA_SHARES)
        cut.block_bytes = howmany(bytes, DDA_GRAIN * gpu->arguments.nranks) * DDA_GRAIN;
    if (!(cut.shape & DDA_IN_LINES))
        cut.turn_grains = turn_grains(gpu, cut.shape);
    return cut;
}

static uint64_t grain_of(const struct dda_cut *cut)
{
    return cut->shape & DDA_IN_LINES ? 16 : DDA_GRAIN;
}

/* What the blocks share out: a rank's share, or all @p bytes. */
static uint64_t length_of(const struct dda_cut *cut, uint64_t bytes)
{
    return cut->shape & DDA_SHARES ? cut->block_bytes : bytes;
}

static void set_span(const struct dda_gpu *gpu, const struct weft_call *call, struct dda_cut *cut,
                     uint64_t span)
{
    bool gathers = call->collective == WEFT_ALL_GATHER || call->collective == WEFT_GATHER;

    cut->span_vectors = (uint32_t)(span / 16);
    if (gathers && !(cut->shape & DDA_IN_LINES) && span * gpu->arguments.nranks >= PUSHED_MIN)
        cut->shape |= DDA_PUSHES_IF_DIRECT;
}

static uint64_t most_blocks(const struct dda_gpu *gpu, const struct weft_call *call)
{
    return (uint64_t)weft_call_max_blocks(call, gpu->arguments.max_blocks);
}

uint64_t dda_most_in_lines(const struct dda_gpu *gpu, const struct weft_call *call)
{
    return most_blocks(gpu, call) * dda_line_capacity(call->collective, gpu->layout->nranks);
}

/*
 * Calls begin at different blocks, so that a group of short ones has many. Ranks are known to give
 * a call the same number only if it has a signature.
 */
struct dda_cut dda_cut_alone(const struct dda_gpu *gpu, const struct weft_call *call,
                             uint64_t bytes)
{
    struct dda_cut cut = begin_cut(gpu, call, call->algorithm, bytes);
    uint64_t length = length_of(&cut, bytes);
    uint64_t least =
        cut.shape & DDA_IN_LINES ? FLAGGED_PER_BLOCK : PULLED_PER_BLOCK / gpu->arguments.nranks;
    if (cut.shape & DDA_SHARES_IF_IN_PLACE)
        least /= gpu->arguments.nranks; /* in one shot a block has so many spans */
    uint64_t span = roundup(MAX(least, howmany(length, most_blocks(gpu, call))), grain_of(&cut));

    set_span(gpu, call, &cut, span);
    cut.blocks = (uint16_t)MAX(howmany(length, span), 1);
    if (call->signature && !call->max_blocks)
        cut.first_block = (uint8_t)(call->sequence % gpu->arguments.max_blocks);
    return cut;
}

/* The bytes that a block moves for each one of its span. */
static uint64_t work_per_byte(const struct dda_gpu *gpu, const struct dda_cut *cut)
{
    uint64_t nranks = gpu->arguments.nranks;

    if (cut->shape & DDA_SHARES)
        return cut->shape & DDA_SHARES_IF_IN_PLACE ? nranks * nranks : 2 * nranks;
    return cut->shape & DDA_ONLY_ROOT_SENDS && !(cut->shape & DDA_PERSONAL) ? MAX(nranks / 2, 1)
                                                                            : nranks;
}

static uint64_t work_of(const struct dda_gpu *gpu, const struct dda_call *made)
{
    uint64_t length = roundup(length_of(&made->cut, made->bytes), grain_of(&made->cut));

    return MAX(length * work_per_byte(gpu, &made->cut),
               made->cut.shape & DDA_IN_LINES ? LEAST_FLAGGED_WORK : LEAST_PULLED_WORK);
}

static uint64_t total_work(const struct dda_gpu *gpu)
{
    uint64_t work = 0;

    for (size_t i = 0; i < gpu->arguments.ncalls; i++)
        work += work_of(gpu, &gpu->arguments.calls[i]);
    return work;
}

static bool fit_in_lines(const struct dda_gpu *gpu, uint64_t blocks)
{
    int nranks = gpu->layout->nranks;
    uint64_t room = blocks * (uint64_t)nranks * dda_line_capacity(WEFT_ALL_REDUCE, nranks);

    for (size_t i = 0; i < gpu->arguments.ncalls; i++)
        if (!(gpu->arguments.calls[i].cut.shape & DDA_IN_LINES))
            return false;
    return total_work(gpu) <= MIN(room, gpu->config->flagged_max);
}

/* Each gets the algorithm of a call as long as all together. The results are the same by any. */
static void pull_all(struct dda_gpu *gpu, const struct weft_call *const *calls)
{
    struct dda_call *made = gpu->arguments.calls;
    uint64_t bytes = 0;

    for (size_t i = 0; i < gpu->arguments.ncalls; i++)
        bytes += made[i].bytes;
    for (size_t i = 0; i < gpu->arguments.ncalls; i++) {
        int algorithm = calls[i]->algorithm == DDA_FLAGGED ? DDA_ONE_SHOT : calls[i]->algorithm;
        if (algorithm == DDA_ONE_SHOT && bytes > gpu->one_shot_max)
            algorithm = (int)dda_long_algorithm(calls[i]->collective, gpu->layout);
        made[i].cut = begin_cut(gpu, calls[i], algorithm, made[i].bytes);
    }
}

/* The calls lie end to end, and each block takes an equal stretch of their work. */
void dda_cut_together(struct dda_gpu *gpu, const struct weft_call *const *calls, uint64_t blocks)
{
    struct dda_arguments *arguments = &gpu->arguments;
    uint64_t workers = blocks;

    for (size_t i = 0; i < arguments->ncalls; i++)
        workers = MIN(workers, most_blocks(gpu, calls[i]));
    if (!fit_in_lines(gpu, workers))
        pull_all(gpu, calls);

    uint64_t stretch = howmany(total_work(gpu), workers);
    uint64_t work_before = 0;
    for (size_t i = 0; i < arguments->ncalls; i++) {
        struct dda_call *made = &arguments->calls[i];
        struct dda_cut *cut = &made->cut;
        uint64_t factor = work_per_byte(gpu, cut), grain = grain_of(cut);
        uint64_t span = roundup(howmany(stretch, factor), grain);
        uint64_t lead = work_before % stretch / factor / grain * grain;
        uint64_t first = work_before / stretch;

        work_before += work_of(gpu, made);
        set_span(gpu, calls[i], cut, span);
        cut->lead_vectors = (uint32_t)(lead / 16);
        cut->first_block = (uint8_t)((arguments->first_block + first) % arguments->max_blocks);

        /* A block must have a part to meet its peers with, if only an empty one. */
        uint64_t end = i + 1 < arguments->ncalls ? howmany(work_before, stretch) : blocks;
        cut->blocks = (uint16_t)(end - first);
    }
}

/* NOLINTEND(clang-analyzer-core.DivideZero) */
