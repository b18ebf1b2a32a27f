#include "dda/gpu_scratch.h"

#include <limits.h>
#include <sys/param.h>

#define MAX_TILE_BYTES (256UL << 10)

extern const struct weft_kernel_image dda_kernels[];

static size_t tiles_of_a_block(const struct weft_layout *layout)
{
    return 2 * ((size_t)layout->nranks + 1);
}

static size_t block_scratch(const struct weft_layout *layout, size_t tile_bytes)
{
    return sizeof(struct dda_ipc_scratch) +
           tiles_of_a_block(layout) * (tile_bytes + DDA_TILE_PADDING);
}

static size_t blocks_with_scratch(const struct dda_config *config, const struct weft_layout *layout,
                                  int max_blocks)
{
    return MIN((size_t)max_blocks, config->scratch_bytes / block_scratch(layout, DDA_GRAIN));
}

uint64_t dda_gpu_flagged_capacity(const struct dda_config *config, const struct weft_layout *layout,
                                  int max_blocks, enum weft_collective collective)
{
    uint64_t blocks = blocks_with_scratch(config, layout, max_blocks ? max_blocks : INT_MAX);
    struct weft_call fullest = { .collective = collective,
                                 .type = WEFT_UINT8,
                                 .count = blocks * dda_line_capacity(collective, layout->nranks) };

    return weft_call_bytes(&fullest, layout->nranks);
}

static weft_status size_scratches(struct dda_gpu *gpu)
{
    size_t blocks =
        blocks_with_scratch(gpu->config, gpu->layout, gpu->accel->properties.max_blocks);

    if (!blocks)
        return gpu->services->fail(WEFT_INVALID_USAGE, 0,
                                   "coll.dda.scratch_bytes must be at least %zu",
                                   block_scratch(gpu->layout, DDA_GRAIN));
    size_t tile = (gpu->config->scratch_bytes / blocks - sizeof(struct dda_ipc_scratch)) /
                      tiles_of_a_block(gpu->layout) -
                  DDA_TILE_PADDING;
    tile = gpu->layout->nranks > 1 ? MIN(tile, MAX_TILE_BYTES) : 64 * DDA_GRAIN;
    tile -= tile % (tile > DDA_TURN_GRAIN ? DDA_TURN_GRAIN : DDA_GRAIN);
    gpu->arguments.max_blocks = (uint16_t)blocks;
    gpu->arguments.tile_bytes = (uint32_t)tile;
    return WEFT_OK;
}

static weft_status reserve_scratches(struct dda_gpu *gpu, struct weft_comm_services *comm)
{
    struct dda_arguments *arguments = &gpu->arguments;
    size_t bytes = arguments->max_blocks * block_scratch(gpu->layout, arguments->tile_bytes);
    const struct weft_window *window;

    gpu->services->log(WEFT_LOG_INFO, "dda has %zu bytes of scratch for %d blocks", bytes,
                       arguments->max_blocks);
    weft_status status = comm->reserve_window(comm, bytes, 0, &window);
    if (status != WEFT_OK)
        return status;
    if (!window->is_mapped_by_all)
        return comm->decline(comm, "the ranks cannot map each other's GPU memory");
    for (int rank = 0; rank < gpu->layout->nranks; rank++)
        arguments->scratches[rank] = window->peers[rank].here;
    return WEFT_OK;
}

static weft_status load(const struct dda_gpu *gpu, const char *name, void **kernel)
{
    return gpu->accel->gpu->load_kernel(gpu->accel->context, dda_kernels, name, kernel);
}

weft_status dda_gpu_open(struct dda_gpu *gpu, struct weft_comm_services *comm)
{
    const struct weft_accel *accel = gpu->accel = comm->accel;
    struct dda_arguments *arguments = &gpu->arguments;

    gpu->layout = comm->team->layout;
    *arguments = (struct dda_arguments){
        .rank = (uint8_t)gpu->layout->rank,
        .nranks = (uint8_t)gpu->layout->nranks,
        .fp8_is_fnuz = accel->properties.fp8_is_fnuz,
        .watchdog = { accel->properties.abort_flag, accel->properties.spin_limit },
    };
    while (1 << arguments->log_ranks < arguments->nranks)
        arguments->log_ranks++;
    weft_status status = size_scratches(gpu);
    if (status == WEFT_OK)
        status = load(gpu, "weft_dda_flagged", &gpu->flagged_kernel);
    if (status == WEFT_OK)
        status = load(gpu, "weft_dda_pull", &gpu->pull_kernel);
    if (status == WEFT_OK)
        status = load(gpu, "weft_dda_pull_any", &gpu->pull_any_kernel);
    if (status == WEFT_OK)
        status = load(gpu, "weft_dda_batches", &gpu->batches_kernel);
    if (status == WEFT_OK)
        status = comm->add_reports(comm, arguments->nranks, NULL, &arguments->reports);
    for (int peer = 0; status == WEFT_OK && peer < arguments->nranks; peer++)
        arguments->reports[peer].peer = peer;
    return status == WEFT_OK ? reserve_scratches(gpu, comm) : status;
}
