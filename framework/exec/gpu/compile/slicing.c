#include "exec/gpu/compile/slicing.h"

#include <sys/param.h>

#include "exec/gpu/fifo_sizes.h"

/* Each block's part of a message costs the proxy a header, so shorter ones do not pay. */
#define MIN_PART_BYTES (8UL << 10)
#define AMPLE_PART_BYTES (32UL << 10)

/*
 * Nothing overlaps the work on a step's first message and on its last, so it should have several.
 * More pay only in a lone chain with no peer in its host, since those wait for each slice.
 */
#define AMPLE_MESSAGES(is_alone) ((is_alone) ? 16UL : 4UL)
#define AMPLE_MESSAGE_BYTES(is_alone) ((is_alone) ? 128UL << 10 : 256UL << 10)

#define MANY_PEERS 16 /* whose messages overlap each other */
#define NIC_BLOCKS 8U /* so many keep up with a NIC, if they have nothing else to do */
#define SCRATCH_GRAIN 256U
#define SLICE_GRAIN 64U /* elements; keeps the places in the scratch aligned */

struct slicer {
    const struct weft_fifos *fifos;
    struct weft_slicing *slicing;
    uint32_t blocks; /* that the call may take */
};

size_t weft_even_slice(size_t bytes, uint32_t blocks, size_t least, size_t ample, size_t most)
{
    size_t per_block = MAX(howmany(bytes, (size_t)blocks), least);

    most = MIN(most, MAX(roundup(per_block / 4, 4096UL), ample));
    size_t slice = howmany(per_block, howmany(per_block, most));
    return MIN(most, roundup(slice, slice > 16384 ? 4096UL : 256UL));
}

/* The bytes that a message may have, if so many @p peers are each to have all the slots. */
static size_t room_for_message(const struct weft_fifos *fifos, size_t peers)
{
    return fifos->pools[WEFT_TRAFFIC_COLLECTIVE][false].bytes / (peers * WEFT_FIFO_MAX_SLOTS);
}

/* Many peers leave little room for each, which fewer blocks then cut into longer parts. */
static uint32_t blocks_of_chain(uint32_t all_blocks, const struct weft_pass *pass, size_t room)
{
    uint32_t chains = (uint32_t)pass->chains;
    size_t blocks = all_blocks / chains;

    blocks = MIN(blocks, MAX(room / AMPLE_PART_BYTES, howmany(NIC_BLOCKS, chains)));
    if (pass->count)
        blocks = MIN(blocks, howmany(pass->count * pass->element_bytes, MIN_PART_BYTES));
    return (uint32_t)blocks;
}

/*
 * The longest slice of at most @p most elements that spreads the pass evenly over its blocks. If
 * there is enough for it, each gets two, so that one is moved while the other is on its way.
 */
static size_t spread(const struct weft_fifos *fifos, const struct weft_pass *pass, uint32_t blocks,
                     size_t most)
{
    bool is_alone = pass->chains == 1 && fifos->local_ranks == 1;
    size_t per_block = howmany(pass->count, (size_t)blocks);

    if (most > SLICE_GRAIN)
        most -= most % SLICE_GRAIN;
    if (!per_block || !most)
        return most;
    size_t slices = howmany(per_block, most);
    if (per_block * pass->element_bytes >= 2 * MIN_PART_BYTES && pass->peers < MANY_PEERS)
        slices = MAX(slices, WEFT_SLICES_PER_WAVE);
    slices = MAX(slices, MIN(AMPLE_MESSAGES(is_alone),
                             pass->count * pass->element_bytes / AMPLE_MESSAGE_BYTES(is_alone)));
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): there is at least one slice */
    return MIN(most, roundup(howmany(per_block, slices), SLICE_GRAIN));
}

/* The most neighbouring slices that fit a message, and that cut a chain's blocks into equal runs.
 */
static uint32_t width_for(uint32_t blocks, size_t slice_bytes, size_t message_bytes)
{
    uint32_t width = blocks;

    while (width > 1 && (blocks % width || width * slice_bytes > message_bytes))
        width--;
    return width;
}

static size_t choose_slice(void *executor, const struct weft_pass *pass)
{
    const struct weft_fifos *fifos = ((struct slicer *)executor)->fifos;
    struct weft_slicing *slicing = ((struct slicer *)executor)->slicing;
    size_t room = room_for_message(fifos, (size_t)MAX(pass->peers, pass->chains));
    size_t message_bytes =
        MIN(fifos->net_message_bytes, pass->message_bytes ? pass->message_bytes : SIZE_MAX);
    uint32_t blocks = blocks_of_chain(((struct slicer *)executor)->blocks, pass, room);

    size_t most_bytes = MIN(MIN(fifos->message_bytes, room / blocks),
                            MAX(message_bytes / blocks, MIN(message_bytes, AMPLE_PART_BYTES)));
    size_t slice = spread(fifos, pass, blocks, most_bytes / pass->element_bytes);
    size_t scratch_bytes = weft_fifos_scratch_bytes(fifos) / ((size_t)pass->chains * blocks);

    /* Chains overlap each other, so theirs is the second slice to go if the scratch is short. */
    bool is_short = slice * pass->scratch_bytes * WEFT_SLICES_PER_WAVE > scratch_bytes;
    uint32_t slices_per_wave = is_short && pass->chains > 1 ? 1 : WEFT_SLICES_PER_WAVE;
    scratch_bytes = scratch_bytes / slices_per_wave / SCRATCH_GRAIN * SCRATCH_GRAIN;
    if (slice * pass->scratch_bytes > scratch_bytes)
        slice = spread(fifos, pass, blocks, scratch_bytes / pass->scratch_bytes);

    *slicing = (struct weft_slicing){
        .blocks = blocks,
        .slices_per_wave = slices_per_wave,
        .width = width_for(blocks, slice * pass->element_bytes, message_bytes),
        .scratch_bytes = scratch_bytes,
        .net_piece_bytes = slice * pass->element_bytes,
    };
    return slice;
}

/*
 * A plan without passes picks its own slices, from the size of a message that it is given. A short
 * call should get short ones, so that all blocks have some. They must be alike on all ranks, so
 * each goes by what rank 0 has to do, which @p kept holds.
 */
static size_t message_for(const struct weft_kept_plan *kept, const struct weft_task *task,
                          uint32_t blocks)
{
    const struct weft_call *call = &task->call;
    size_t least = task->comm->layout.nhosts > 1 ? WEFT_MIN_MESSAGE_BYTES : WEFT_MIN_SLICE_BYTES;
    size_t size = weft_collective_reduces(call->collective) ? weft_partial_size(call->type)
                                                            : weft_type_size(call->type);
    size_t most = kept->limits.message_bytes;

    if (MIN(kept->slice, most) * size < most && kept->slice * size >= least)
        most = kept->slice * size; /* the scratch allows no more */
    return weft_even_slice(kept->longest * size, blocks, least, WEFT_AMPLE_SLICE_BYTES, most);
}

weft_status weft_slice_pass(struct weft_kept_plan *kept, const struct weft_task *task,
                            const struct weft_fifos *fifos, size_t number,
                            struct weft_slicing *slicing)
{
    const struct weft_layout *layout = &task->comm->layout;
    int blocks = weft_call_max_blocks(&task->call, fifos->blocks);
    struct slicer slicer = { fifos, slicing, (uint32_t)blocks };
    size_t net_piece_bytes =
        MIN(fifos->net_slice_bytes,
            room_for_message(fifos, 1) / (size_t)fifos->blocks / SCRATCH_GRAIN * SCRATCH_GRAIN);
    struct weft_plan_limits limits = {
        .scratch_bytes = fifos->scratch_bytes,
        .message_bytes = MIN(fifos->message_bytes, layout->nhosts > 1 ? net_piece_bytes : SIZE_MAX),
        .max_chains = MIN(WEFT_PLAN_MAX_CHAINS, blocks),
        .choose_slice = choose_slice,
        .executor = &slicer,
    };

    /* The ranks of an uneven call know nothing in common, and take the longest slices. */
    if (number == 0 && !weft_collective_is_uneven(task->call.collective)) {
        struct weft_layout of_rank_0 = *layout;
        of_rank_0.rank = 0;
        weft_status status =
            weft_plan_write(kept, &of_rank_0, task->choice, &task->call, limits, 0);
        if (status != WEFT_OK)
            return status;
        if (!kept->passes)
            limits.message_bytes = message_for(kept, task, slicer.blocks);
    }
    weft_status status = weft_plan_write(kept, layout, task->choice, &task->call, limits, number);
    if (status != WEFT_OK || kept->passes)
        return status;
    if (kept->plan.slices_may_differ && layout->nhosts == 1)
        kept->fewest_slices = (size_t)blocks;
    *slicing = (struct weft_slicing){
        .blocks = (uint32_t)MIN((size_t)blocks,
                                MAX((kept->longest - 1) / kept->slice + 1, kept->fewest_slices)),
        .slices_per_wave = WEFT_SLICES_PER_WAVE,
        .width = 1,
        .scratch_bytes = fifos->scratch_bytes,
        .net_piece_bytes = net_piece_bytes,
    };
    return WEFT_OK;
}
