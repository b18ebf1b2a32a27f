/* dda's kernels, for every GPU: two for a launch of one call, and one for several calls. */
#include "dda/kernels/flagged.h"
#include "dda/kernels/pull.h"

union workspace {
    struct arrivals arrivals;
    struct moves moves[WEFT_WARPS];
};

static WEFT_SHARED union workspace shared_workspace;

#define WORKSPACE ((union workspace *)&shared_workspace)

WEFT_INLINE uint64_t *round_of(const struct block *block)
{
    return &scratch_of(block->launch, block->index, block->launch->rank)->round;
}

/* Waits for the stream's earlier work. */
WEFT_INLINE void begin(struct block *block)
{
    const uint64_t *round = round_of(block);

    MEETING->failed = false;
    weft_sync_block();
    weft_await_stream();
    block->round = *round;
}

WEFT_INLINE void end(const struct block *block)
{
    if (weft_thread_index() == WEFT_THREADS - 1)
        *round_of(block) = block->round;
}

WEFT_INLINE struct block block_of_one_call(launch_arguments *launch, bool is_in_lines)
{
    return (struct block){ .launch = launch,
                           .index = own_block(launch),
                           .parts = 1,
                           .has_one_call = true,
                           .only = part_of(launch, launch->calls, own_block(launch), is_in_lines) };
}

WEFT_EARLY_KERNEL(weft_dda_flagged, struct dda_arguments, launch)
{
    struct block block = block_of_one_call(launch, true);

    begin(&block);
    if (run_in_lines(&block, &WORKSPACE->arrivals))
        end(&block);
}

WEFT_EARLY_KERNEL(weft_dda_pull, struct dda_arguments, launch)
{
    struct block block = block_of_one_call(launch, false);

    begin(&block);
    if (run_in_turns(&block, &WORKSPACE->moves[weft_warp_index()]))
        end(&block);
}

/* It works from a copy of its argument, since a GPU has trouble with indices into that. */
WEFT_EARLY_KERNEL(weft_dda_batches, struct dda_arguments, launch)
{
    struct block block = { .launch = &BATCHES->launch, .index = own_block(launch) };

    WEFT_EACH_IN_BLOCK(i, launch->bytes / 4U)
        ((weft_word *)&BATCHES->launch)[i] = ((const weft_word *)launch)[i];
    weft_sync_block();
    WEFT_EACH_IN_BLOCK(call, block.launch->ncalls)
        make_entry(&block, call);
    begin(&block);
    for (uint32_t call = 0;; call = BATCHES->calls[block.parts - 1] + 1) {
        synchronize();
        if (weft_thread_index() == 0)
            propose_batch(block.launch, call);
        synchronize();
        block.parts = BATCHES->proposed;
        if (!block.parts)
            break;
        if (BATCHES->shapes & DDA_IN_LINES
                ? !run_in_lines(&block, &WORKSPACE->arrivals)
                : !run_in_turns(&block, &WORKSPACE->moves[weft_warp_index()]))
            return;
        if (is_last_batch(&block))
            break;
    }
    end(&block);
}
