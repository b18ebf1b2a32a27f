/* The kernel that does the host's copies and reductions, a command at a time in each block. */
#ifndef WEFT_GPU_WORKER_KERNEL_H
#define WEFT_GPU_WORKER_KERNEL_H

#include "common/gpu/kernels/reduce.h"

struct workbench {
    struct gpu_command command;
    bool gave_up;
};

static IN_SHARED struct workbench workbench;

/*
 * The host dismisses every worker, after a failure too, because the counts of a desk must stay in
 * step. So only the time limit ends this wait.
 */
INLINE bool await_command(const struct gpu_worker_arguments *arguments, const struct gpu_desk *desk,
                          uint64_t done)
{
    uint64_t since = ticks();

    while (load_acquire(&desk->posted) == done) {
        relax();
        if (arguments->spin_limit && ticks() - since > arguments->spin_limit) {
            store_relaxed(&arguments->office->abort_flag, (uint32_t)GPU_TIMED_OUT);
            return false;
        }
    }
    return true;
}

INLINE void obey(struct workbench *bench)
{
    const struct gpu_reduction *reduction = &bench->command.reduction;
    uintptr_t addresses = 0;

    if (bench->command.kind == GPU_COPY) {
        struct span span = { reduction->to, reduction->operands[0].data,
                             (uint32_t)reduction->count };
        move_spans(&span, 1, is_ragged(span));
        return;
    }
    for (uint32_t i = 0; i < reduction->noperands; i++)
        addresses |= (uintptr_t)reduction->operands[i].data;
    reduce(reduction, addresses % 16 == 0, true);
}

KERNEL weft_worker(struct gpu_worker_arguments arguments);
KERNEL weft_worker(struct gpu_worker_arguments arguments)
{
    struct workbench *bench = (struct workbench *)&workbench;
    struct gpu_desk *desk = &arguments.office->desks[block_index()];
    bool leads = thread_index() == 0;
    uint64_t done = leads ? load_relaxed(&desk->done) : 0;

    if (leads && block_index() == 0)
        store_relaxed(&arguments.office->job, arguments.job);
    for (bool goes_on = true; goes_on;) {
        if (leads)
            bench->gave_up = !await_command(&arguments, desk, done);
        sync_block();
        if (bench->gave_up)
            return;
        EACH_OF(i, sizeof(struct gpu_command) / 8)
            ((uint64_t *)&bench->command)[i] = load_relaxed((const uint64_t *)&desk->command + i);
        sync_block();
        goes_on = bench->command.kind != GPU_EXIT;
        if (goes_on)
            obey(bench);
        sync_block();
        if (leads) {
            fence_release();
            store_relaxed(&desk->done, ++done);
        }
    }
}

#endif
