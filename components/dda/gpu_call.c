#include "dda/gpu_call.h"

#include <sys/param.h>

#include "common/reciprocal.h"

#define GRAIN 256UL /* of tiles, shares and spans: whole cache lines on both makes */
#define MAX_TILE_BYTES (256UL << 10)
#define PULLED_PER_BLOCK (16UL << 10) /* from all peers together, before another block pays */

static weft_status size_boards(struct dda_gpu *gpu)
{
    size_t tiles = 2 * ((size_t)gpu->layout->nranks + 1);
    size_t least = sizeof(struct gpu_board) + tiles * GRAIN;

    gpu->max_blocks = (int)MIN((size_t)gpu->max_blocks, gpu->config->scratch_bytes / least);
    if (gpu->max_blocks < 1)
        return gpu->services->fail(WEFT_INVALID_USAGE, 0,
                                   "coll.dda.scratch_bytes must be at least %zu", least);
    size_t tile =
        (gpu->config->scratch_bytes / (size_t)gpu->max_blocks - sizeof(struct gpu_board)) / tiles;
    tile = gpu->layout->nranks > 1 ? MIN(tile, MAX_TILE_BYTES) / GRAIN * GRAIN : 64 * GRAIN;
    gpu->fixed.tile_bytes = (uint32_t)tile;
    gpu->fixed.board_bytes = (uint32_t)(sizeof(struct gpu_board) + tiles * tile);
    gpu->scratch_bytes = (size_t)gpu->max_blocks * gpu->fixed.board_bytes;
    return WEFT_OK;
}

static weft_status map_boards(struct dda_gpu *gpu, struct weft_team *team)
{
    const struct weft_layout *layout = gpu->layout;
    struct weft_shared all[GPU_MAX_RANKS];
    struct weft_shared own;
    char **boards = gpu->fixed.boards;

    weft_status status = gpu->accel->reserve(gpu->accel_context, WEFT_SPACE_EXCHANGE,
                                             gpu->scratch_bytes, (void **)&boards[layout->rank]);
    if (status != WEFT_OK)
        return status;
    if (!gpu->accel->share(gpu->accel_context, boards[layout->rank], gpu->scratch_bytes, &own))
        return gpu->services->fail(WEFT_DEVICE_ERROR, 0,
                                   "the driver will not share this GPU's memory");
    status = team->all_gather(team, &own, all, sizeof(own));
    for (int rank = 0; rank < layout->nranks && status == WEFT_OK; rank++)
        if (rank != layout->rank)
            status = gpu->accel->map(gpu->accel_context, rank, &all[rank], (void **)&boards[rank]);
    return status;
}

weft_status dda_gpu_open(struct dda_gpu *gpu, struct weft_team *team)
{
    struct weft_accel_properties properties = { .size = sizeof(properties) };

    gpu->accel->properties(gpu->accel_context, &properties);
    gpu->max_blocks = properties.max_blocks;
    gpu->fixed =
        (struct gpu_dda_arguments){ .watchdog = { properties.abort_flag, properties.spin_limit },
                                    .rank = (uint8_t)gpu->layout->rank,
                                    .nranks = (uint8_t)gpu->layout->nranks,
                                    .fnuz = properties.fp8_is_fnuz };
    weft_status status = size_boards(gpu);
    if (status == WEFT_OK)
        status = gpu->accel->launch(gpu->accel_context, GPU_FLAGGED_KERNEL, 0, NULL, NULL);
    if (status == WEFT_OK)
        status = gpu->accel->launch(gpu->accel_context, GPU_PULL_KERNEL, 0, NULL, NULL);
    if (status == WEFT_OK)
        status = gpu->accel->reserve(gpu->accel_context, WEFT_SPACE_PINNED,
                                     sizeof(struct gpu_dda_report), (void **)&gpu->fixed.report);
    if (status == WEFT_OK)
        gpu->services->log(WEFT_LOG_INFO, "dda has %zu bytes of scratch for %d blocks",
                           gpu->scratch_bytes, gpu->max_blocks);
    return status == WEFT_OK ? map_boards(gpu, team) : status;
}

void dda_gpu_close(struct dda_gpu *gpu)
{
    if (!gpu->accel)
        return;
    for (int rank = 0; rank < gpu->fixed.nranks; rank++)
        if (rank != gpu->fixed.rank && gpu->fixed.boards[rank])
            gpu->accel->unmap(gpu->accel_context, gpu->fixed.boards[rank], gpu->scratch_bytes);
    gpu->accel->release(gpu->accel_context, WEFT_SPACE_EXCHANGE,
                        gpu->fixed.boards[gpu->fixed.rank]);
    gpu->accel->release(gpu->accel_context, WEFT_SPACE_PINNED, gpu->fixed.report);
}

static uint8_t shape_of(enum weft_collective collective, bool two_shot)
{
    bool personal = two_shot || collective == WEFT_ALL_TO_ALL ||
                    collective == WEFT_REDUCE_SCATTER || collective == WEFT_SCATTER;

    return (
        uint8_t)((personal ? GPU_PERSONAL : 0) | (two_shot ? GPU_TWO_SHOT : 0) |
                 (weft_collective_reduces(collective) ? GPU_REDUCES : 0) |
                 (collective == WEFT_BROADCAST || collective == WEFT_SCATTER ? GPU_ONLY_ROOT_SENDS
                                                                             : 0) |
                 (collective == WEFT_REDUCE || collective == WEFT_GATHER ? GPU_ONLY_ROOT_RECEIVES
                                                                         : 0));
}

/* Each rank decides for itself whether its input is read in place, and tells the others how. */
static void show_input(const struct dda_gpu *gpu, const struct weft_call *call,
                       struct gpu_dda_arguments *arguments)
{
    const struct weft_window_view *window = call->window;
    uint64_t offset = window ? (uintptr_t)call->send - (uintptr_t)window->buffer : 0;
    uint64_t bytes = arguments->shape & GPU_TWO_SHOT || !(arguments->shape & GPU_PERSONAL)
                         ? arguments->bytes
                         : arguments->bytes * arguments->nranks;

    /* In place, these would overwrite what peers have yet to read. */
    if (call->send == call->recv &&
        (call->collective == WEFT_ALL_TO_ALL ||
         (call->collective == WEFT_ALL_REDUCE && !(arguments->shape & GPU_TWO_SHOT))))
        return;
    bool in_window = window && bytes <= window->bytes - offset;
    bool in_process = gpu->layout->nprocesses == 1 && call->send_reach & WEFT_BUFFER_PEERS_REACH &&
                      !gpu->config->always_stage;
    for (int rank = 0; (in_window || in_process) && rank < arguments->nranks; rank++)
        arguments->send_at[rank] =
            in_window ? window->at_peer[rank] + offset : (uintptr_t)call->send;
}

weft_status dda_gpu_enqueue(const struct dda_gpu *gpu, enum dda_algorithm algorithm,
                            const struct weft_call *call, weft_stream stream)
{
    struct gpu_dda_arguments arguments = gpu->fixed;
    uint64_t nranks = arguments.nranks;

    arguments.send = call->send;
    arguments.recv = call->recv;
    arguments.size = (uint8_t)weft_type_size(call->type);
    arguments.bytes = call->count * arguments.size;
    arguments.scalar = call->scalar;
    arguments.scalar_at = call->scalar_at;
    arguments.reciprocal =
        call->op == WEFT_AVG ? average_reciprocal(call->type, (int)nranks, arguments.fnuz) : 0;
    arguments.signature = call->signature;
    arguments.sequence = call->sequence;
    arguments.root = (uint8_t)call->root;
    arguments.type = (uint8_t)call->type;
    arguments.op = (uint8_t)call->op;
    arguments.shape = shape_of(call->collective, algorithm == DDA_TWO_SHOT);
    arguments.block_bytes = algorithm == DDA_TWO_SHOT
                                ? howmany(arguments.bytes, GRAIN * nranks) * GRAIN
                                : arguments.bytes;

    uint64_t per_block = (algorithm == DDA_FLAGGED ? 2UL * GPU_THREADS : PULLED_PER_BLOCK) / nranks;
    arguments.span =
        roundup(MAX(per_block, howmany(arguments.block_bytes, (uint64_t)gpu->max_blocks)),
                algorithm == DDA_FLAGGED ? 16 : GRAIN);
    /* With very few blocks the lines do not fit. Every rank finds the same. */
    bool flagged = algorithm == DDA_FLAGGED && arguments.span <= dda_gpu_flagged_room((int)nranks);
    if (!flagged)
        show_input(gpu, call, &arguments);
    return gpu->accel->launch(gpu->accel_context, flagged ? GPU_FLAGGED_KERNEL : GPU_PULL_KERNEL,
                              (int)MAX(howmany(arguments.block_bytes, arguments.span), 1),
                              &arguments, stream);
}

weft_status dda_gpu_watch(const struct dda_gpu *gpu, struct weft_kernel_wait *wait)
{
    const struct gpu_dda_report *report = gpu->fixed.report;

    for (int pass = 0; pass < 2; pass++) {
        for (int peer = 0; peer < gpu->fixed.nranks; peer++) {
            uint64_t word = __atomic_load_n(pass ? &report->waiting[peer] : &report->mismatch[peer],
                                            __ATOMIC_ACQUIRE);
            if (!word)
                continue;
            *wait =
                (struct weft_kernel_wait){ (uint32_t)(word >> 32), (uint32_t)word, peer, !pass };
            return pass ? WEFT_IN_PROGRESS : WEFT_INVALID_USAGE;
        }
    }
    return WEFT_OK;
}
