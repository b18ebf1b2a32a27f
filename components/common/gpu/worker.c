/* The host's side of the worker kernel. Only its launch calls the driver. */
#include <sched.h>
#include <sys/param.h>
#include <time.h>

#include "common/gpu/gpu.h"
#include "common/reciprocal.h"

#define LEAST_PER_BLOCK ((size_t)32 << 10)
#define MOST_PER_COMMAND ((size_t)256 << 20)
#define SPINS 2000
#define SILENT_SECONDS 60 /* a command takes milliseconds, unless the GPU has faulted */

weft_status gpu_launch_worker(void *context, weft_stream stream, uint64_t job)
{
    struct gpu *gpu = context;
    struct gpu_worker_arguments arguments = { gpu->office, job, gpu_spin_limit(gpu) };

    return gpu_launch(gpu, GPU_WORKER_KERNEL, (int)gpu->workers, &arguments, stream);
}

uint64_t gpu_worker_job(void *context)
{
    return __atomic_load_n(&((struct gpu *)context)->office->job, __ATOMIC_ACQUIRE);
}

static uint32_t abort_flag(const struct gpu *gpu)
{
    return __atomic_load_n(&gpu->office->abort_flag, __ATOMIC_ACQUIRE);
}

static void raise_flag(struct gpu *gpu, uint32_t why)
{
    __atomic_compare_exchange_n(&gpu->office->abort_flag, &(uint32_t){ 0 }, why, false,
                                __ATOMIC_RELEASE, __ATOMIC_RELAXED);
}

void gpu_abort(void *context)
{
    raise_flag(context, GPU_ABORTED);
}

weft_status gpu_health(void *context)
{
    const struct gpu *gpu = context;

    if (abort_flag(gpu) == GPU_TIMED_OUT)
        return gpu->services->fail(
            WEFT_TIMEOUT, 0,
            "a kernel on GPU %d has waited past kernel_timeout, or has stopped answering; "
            "see the application's own GPU errors and the kernel's log",
            gpu->device->ordinal);
    return abort_flag(gpu) ? gpu->services->fail(WEFT_INVALID_USAGE, 0,
                                                 "the communicator's kernels have given up")
                           : WEFT_OK;
}

static bool has_done(const struct gpu *gpu, unsigned block, uint64_t commands)
{
    return __atomic_load_n(&gpu->office->desks[block].done, __ATOMIC_ACQUIRE) >= commands;
}

/* False if the block does not get free. After an abort, that is known sooner. */
static bool await_block(struct gpu *gpu, unsigned block)
{
    time_t since = 0;

    for (unsigned spins = 0; !has_done(gpu, block, gpu->posted[block]); spins++) {
        if (spins < SPINS)
            continue;
        since = since ? since : time(NULL);
        if (abort_flag(gpu) == GPU_TIMED_OUT ||
            time(NULL) - since > (abort_flag(gpu) ? 2 : SILENT_SECONDS)) {
            __atomic_store_n(&gpu->office->abort_flag, GPU_TIMED_OUT, __ATOMIC_RELEASE);
            return false;
        }
        sched_yield();
    }
    return true;
}

static uint64_t post(struct gpu *gpu, unsigned block, enum gpu_command_kind kind,
                     const struct gpu_reduction *reduction)
{
    struct gpu_desk *desk = &gpu->office->desks[block];

    desk->command.kind = kind;
    if (reduction)
        memcpy(&desk->command.reduction, reduction,
               offsetof(struct gpu_reduction, operands) +
                   reduction->noperands * sizeof(struct gpu_operand));
    __atomic_store_n(&desk->posted, ++gpu->posted[block], __ATOMIC_RELEASE);
    return gpu->posted[block] * GPU_WORKER_BLOCKS + block;
}

void gpu_dismiss_worker(void *context)
{
    struct gpu *gpu = context;

    __atomic_store_n(&gpu->office->job, 0, __ATOMIC_RELEASE);
    for (unsigned block = 0; block < gpu->workers; block++) {
        await_block(gpu, block);
        post(gpu, block, GPU_EXIT, NULL);
    }
}

uint64_t gpu_start_copy(void *context, void *to, const void *from, size_t bytes)
{
    struct gpu *gpu = context;

    for (unsigned tried = 0; tried < gpu->workers; tried++) {
        unsigned block = gpu->next_worker++ % gpu->workers;
        if (has_done(gpu, block, gpu->posted[block]))
            return post(
                gpu, block, GPU_COPY,
                &(struct gpu_reduction){
                    .to = to, .count = bytes, .noperands = 1, .operands = { { from, 0 } } });
    }
    return 0;
}

bool gpu_copy_is_done(void *context, uint64_t ticket)
{
    return has_done(context, ticket % GPU_WORKER_BLOCKS, ticket / GPU_WORKER_BLOCKS);
}

/* Cut @p whole, of elements of @p size, among the blocks, and wait for them. */
static void run(struct gpu *gpu, enum gpu_command_kind kind, struct gpu_reduction whole,
                size_t size, size_t wide_size)
{
    size_t left = whole.count;
    size_t each = MIN(MAX(howmany(left * size, gpu->workers), LEAST_PER_BLOCK), MOST_PER_COMMAND) /
                  MAX(size, 1);
    unsigned used = 0;

    for (each = roundup(each, 256UL); left && !abort_flag(gpu); left -= whole.count) {
        unsigned block = gpu->next_worker++ % gpu->workers;
        if (!await_block(gpu, block))
            return;
        whole.count = MIN(each, left);
        post(gpu, block, kind, &whole);
        used |= 1U << block;
        whole.to += whole.count * (whole.partial ? wide_size : size);
        for (unsigned i = 0; i < whole.noperands; i++)
            whole.operands[i].data += whole.count * (whole.partials >> i & 1 ? wide_size : size);
    }
    for (unsigned block = 0; block < gpu->workers; block++)
        if (used >> block & 1)
            await_block(gpu, block);
}

void gpu_copy(void *context, void *to, const void *from, size_t bytes, bool streaming)
{
    (void)streaming;
    run(context, GPU_COPY,
        (struct gpu_reduction){
            .to = to, .count = bytes, .noperands = 1, .operands = { { from, 0 } } },
        1, 1);
}

void gpu_reduce(void *context, const struct weft_reduction *reduction)
{
    struct gpu *gpu = context;
    bool fnuz = gpu_is_fnuz(gpu->device);
    struct gpu_reduction whole = {
        .to = reduction->to,
        .count = reduction->count,
        .reciprocal = reduction->op == WEFT_AVG
                          ? average_reciprocal(reduction->type, reduction->nranks, fnuz)
                          : 0,
        .nranks = (uint32_t)reduction->nranks,
        .type = (uint8_t)reduction->type,
        .op = (uint8_t)reduction->op,
        .noperands = (uint8_t)MIN(reduction->noperands, GPU_MAX_RANKS),
        .partial = reduction->partial,
        .fnuz = fnuz,
    };

    for (unsigned i = 0; i < whole.noperands; i++) {
        whole.operands[i] =
            (struct gpu_operand){ reduction->operands[i].data, reduction->operands[i].scalar };
        whole.partials |= (uint32_t)reduction->operands[i].partial << i;
    }
    run(gpu, GPU_REDUCE, whole, weft_type_size(reduction->type),
        weft_partial_size(reduction->type));
}
