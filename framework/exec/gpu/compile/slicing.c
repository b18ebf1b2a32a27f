#include "exec/gpu/compile/slicing.h"

#include <sys/param.h>

#include "exec/gpu/fifo_sizes.h"

/* Where neighbouring slices share a message, short ones cost the net nothing. */
#define MIN_SHARING_SLICE_BYTES 4096
#define AMPLE_SHARING_SLICE_BYTES 8192
#define SLICE_GRAIN 64U /* elements; keeps the places in the scratch aligned */

struct slicer {
    const struct weft_fifos *fifos;
    struct weft_slicing *slicing;
};

size_t weft_even_slice(size_t bytes, uint32_t blocks, size_t least, size_t ample, size_t most)
{
    size_t per_block = MAX(howmany(bytes, (size_t)blocks), least);

    most = MIN(most, MAX(roundup(per_block / 4, 4096UL), ample));
    size_t slice = howmany(per_block, howmany(per_block, most));
    return MIN(most, roundup(slice, slice > 16384 ? 4096UL : 256UL));
}

/* The narrowest messages with which @p blocks need no more than so many @p fifos for one peer. */
static uint32_t least_width(uint32_t blocks, uint32_t fifos)
{
    uint32_t width = howmany(blocks, fifos);

    while (blocks % width)
        width++;
    return width;
}

static size_t choose_slice(void *executor, const struct weft_pass *pass)
{
    const struct weft_fifos *fifos = ((struct slicer *)executor)->fifos;
    struct weft_slicing *slicing = ((struct slicer *)executor)->slicing;
    uint32_t chains = (uint32_t)pass->chains;
    size_t bytes = pass->count * pass->element_bytes;
    size_t message =
        MIN(fifos->net->data_bytes, pass->message_bytes ? pass->message_bytes : SIZE_MAX);

    /* Chains overlap each other, so a block of theirs needs no second slice under way. */
    slicing->slices_per_wave = chains > 1 ? 1 : WEFT_SLICES_PER_WAVE;
    slicing->scratch_bytes = fifos->scratch_bytes * WEFT_SLICES_PER_WAVE / slicing->slices_per_wave;
    slicing->blocks = (uint32_t)fifos->blocks / chains;
    if (pass->count)
        slicing->blocks = (uint32_t)MIN(slicing->blocks, howmany(bytes, MIN_SHARING_SLICE_BYTES));
    slicing->width = least_width(slicing->blocks, MAX(1, WEFT_COLLECTIVE_NET_FIFOS / chains));

    size_t most = MIN(fifos->message_bytes, message / slicing->width);
    if (pass->scratch_bytes)
        most = MIN(most, slicing->scratch_bytes / pass->scratch_bytes * pass->element_bytes);
    if (pass->count && most)
        most = weft_even_slice(bytes, slicing->blocks, 1, AMPLE_SHARING_SLICE_BYTES, most);
    size_t slice = most / pass->element_bytes;
    return slice > SLICE_GRAIN ? slice - slice % SLICE_GRAIN : slice;
}

/*
 * A plan without passes picks its own slices, from the size of a message that it is given. A short
 * call should get short ones, so that all blocks have some. They must be alike on all ranks, so
 * each goes by what rank 0 has to do, which @p kept holds.
 */
static size_t message_for(const struct weft_kept_plan *kept, const struct weft_task *task,
                          const struct weft_fifos *fifos)
{
    const struct weft_call *call = &task->call;
    size_t least = task->comm->layout.nhosts > 1 ? WEFT_MIN_MESSAGE_BYTES : WEFT_MIN_SLICE_BYTES;
    size_t size = weft_collective_reduces(call->collective) ? weft_partial_size(call->type)
                                                            : weft_type_size(call->type);
    size_t most = kept->limits.message_bytes;

    if (MIN(kept->slice, most) * size < most && kept->slice * size >= least)
        most = kept->slice * size; /* the scratch allows no more */
    return weft_even_slice(kept->longest * size, (uint32_t)fifos->blocks, least,
                           WEFT_AMPLE_SLICE_BYTES, most);
}

weft_status weft_slice_pass(struct weft_kept_plan *kept, const struct weft_task *task,
                            const struct weft_fifos *fifos, size_t number,
                            struct weft_slicing *slicing)
{
    const struct weft_layout *layout = &task->comm->layout;
    struct slicer slicer = { fifos, slicing };
    struct weft_plan_limits limits = {
        .scratch_bytes = fifos->scratch_bytes,
        .message_bytes =
            MIN(fifos->message_bytes, layout->nhosts > 1 ? fifos->net->data_bytes : SIZE_MAX),
        .max_chains = MIN(MIN(WEFT_PLAN_MAX_CHAINS, fifos->blocks), (int)weft_spare_fifos(fifos)),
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
            limits.message_bytes = message_for(kept, task, fifos);
    }
    weft_status status = weft_plan_write(kept, layout, task->choice, &task->call, limits, number);
    if (status != WEFT_OK || kept->passes)
        return status;
    *slicing = (struct weft_slicing){
        .blocks = (uint32_t)MIN((size_t)fifos->blocks, (kept->longest - 1) / kept->slice + 1),
        .slices_per_wave = WEFT_SLICES_PER_WAVE,
        .width = 1,
        .scratch_bytes = fifos->scratch_bytes,
    };
    return WEFT_OK;
}
