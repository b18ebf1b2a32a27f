/* dda's kernels, for every GPU: three for a launch of one call, and one for several calls. */
#include "dda/kernels/flagged.h"
#include "dda/kernels/pull.h"

union workspace {
    struct arrivals arrivals;
    struct moves moves[WEFT_WARPS];
};

static WEFT_SHARED union workspace shared_workspace;

#define WORKSPACE ((union workspace *)&shared_workspace)

WEFT_INLINE void begin(void)
{
    MEETING->failed = false;
    weft_sync_block();
}

/* Waits for the stream's earlier work. */
WEFT_INLINE void load_round(struct block *block)
{
    const uint64_t *round = kept_round(block);

    weft_await_stream();
    block->round = *round;
}

WEFT_INLINE void end(const struct block *block)
{
    if (weft_thread_index() == WEFT_THREADS - 1)
        *kept_round(block) = block->round;
}

WEFT_INLINE struct block block_of_one_call(launch_arguments *launch)
{
    return (struct block){ .launch = launch,
                           .index = own_block(launch),
                           .has_one_call = true,
                           .only = part_of(launch, launch->calls, own_block(launch), true) };
}

WEFT_EARLY_KERNEL(weft_dda_flagged, struct dda_arguments, launch)
{
    struct block block = block_of_one_call(launch);

    begin();
    if (run_in_lines(&block, &WORKSPACE->arrivals))
        end(&block);
}

WEFT_INLINE void pull_one_call(launch_arguments *launch, bool only_sums_floats)
{
    struct block block = block_of_one_call(launch);

    block.only.only_sums_floats = only_sums_floats;
    stage_unless_exposed(&block.only);
    begin();
    load_round(&block);
    if (run_in_turns(&block, &WORKSPACE->moves[weft_warp_index()]))
        end(&block);
}

/* For copies and sums of floats. The arithmetic of the other types makes a kernel spill registers.
 */
WEFT_EARLY_KERNEL(weft_dda_pull, struct dda_arguments, launch)
{
    pull_one_call(launch, true);
}

WEFT_EARLY_KERNEL(weft_dda_pull_any, struct dda_arguments, launch)
{
    pull_one_call(launch, false);
}

/* One warp does it. */
WEFT_INLINE void plan_batches(const struct block *block, bool runs_alone)
{
    WEFT_NOT_UNROLLED
    WEFT_EACH_IN_WARP(call, runs_alone ? block->launch->ncalls : 0)
        BATCHES->launch.calls[call].cut = *cut_alone(block->launch, call);
    if (weft_lane_index() == 0)
        BATCHES->runs_alone = runs_alone;
    make_entries(block);
}

/* It works from a copy of its argument, since a GPU has trouble with indices into that. */
WEFT_EARLY_KERNEL(weft_dda_batches, struct dda_arguments, launch)
{
    struct block block = { .launch = &BATCHES->launch,
                           .index = own_block(launch),
                           .is_on_trial = true };

    WEFT_EACH_IN_BLOCK(i, launch->bytes / 4U)
        ((weft_word *)&BATCHES->launch)[i] = ((const weft_word *)launch)[i];
    MEETING->disagrees = false;
    weft_sync_block();
    if (weft_warp_index() == 0) {
        plan_batches(&block, false);
        form_batch();
    }
    begin();
    load_round(&block);
    for (;;) {
        bool is_done = BATCHES->shapes & DDA_IN_LINES
                           ? run_in_lines(&block, &WORKSPACE->arrivals)
                           : run_in_turns(&block, &WORKSPACE->moves[weft_warp_index()]);
        if (!is_done && MEETING->failed)
            return;
        if (is_done && is_last_batch(&block))
            break;
        synchronize();
        if (!is_done) {
            block.round--;
            block.is_on_trial = false;
        }
        if (weft_warp_index() == 0) {
            if (!is_done)
                plan_batches(&block, true);
            form_batch();
        }
        synchronize();
    }
    end(&block);
}
