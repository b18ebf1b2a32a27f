/* dda's kernel, for every GPU. Each block goes through its parts of the calls, a batch at a time.
 */
#include "dda/kernels/flagged.h"
#include "dda/kernels/pull.h"

union workspace {
    struct arrivals arrivals;
    struct moves moves[WEFT_WARPS];
};

static WEFT_SHARED union workspace shared_workspace;

WEFT_EARLY_KERNEL(weft_dda, struct dda_arguments, launch_argument)
{
    union workspace *workspace = (union workspace *)&shared_workspace;

    WEFT_EACH_IN_BLOCK(i, launch_argument->bytes / 4U)
        ((weft_word *)&BATCH->launch)[i] = ((const weft_word *)launch_argument)[i];
    weft_sync_block();
    if (weft_thread_index() == 0)
        propose_batch(0);
    weft_await_stream();
    uint64_t round = scratch_of(LAUNCH->rank)->round;

    for (;;) {
        weft_sync_warp();
        weft_sync_block();
        if (!BATCH->proposed)
            break;
        uint32_t parts = BATCH->shapes & DDA_IN_LINES
                             ? run_in_lines(++round, &workspace->arrivals)
                             : run_in_turns(&round, &workspace->moves[weft_warp_index()]);
        if (!parts)
            return;
        if (parts == BATCH->proposed && !BATCH->has_more)
            break;
        weft_sync_warp();
        weft_sync_block();
        if (weft_thread_index() == 0)
            propose_batch(BATCH->parts[parts - 1].call + 1);
    }
    if (weft_thread_index() == WEFT_THREADS - 1)
        scratch_of(LAUNCH->rank)->round = round;
}
