#include "dda/gpu_call.h"

#include <limits.h>
#include <sys/param.h>

#include "common/reciprocal.h"

#define GRAIN 256UL /* of tiles, shares and spans: whole cache lines on both vendors' GPUs */
#define WHOLE_TURN_BYTES (32UL << 10) /* in multiples of it, all warps have equal work */
#define MAX_TILE_BYTES (256UL << 10)
#define CACHE_BYTES (32UL << 20)      /* of a GPU's last level, that staging can count on */
#define PULLED_PER_BLOCK (16UL << 10) /* from all peers together, before another block pays */
#define FLAGGED_PER_BLOCK 512UL       /* likewise, from each */

extern const struct weft_kernel_image dda_kernels[];

static size_t tiles_of_a_block(const struct weft_layout *layout)
{
    return 2 * ((size_t)layout->nranks + 1);
}

static size_t least_scratch(const struct weft_layout *layout)
{
    return sizeof(struct dda_ipc_scratch) + tiles_of_a_block(layout) * GRAIN;
}

static int blocks_with_scratch(const struct dda_config *config, const struct weft_layout *layout,
                               int max_blocks)
{
    return (int)MIN((size_t)max_blocks, config->scratch_bytes / least_scratch(layout));
}

uint64_t dda_gpu_flagged_capacity(const struct dda_config *config, const struct weft_layout *layout,
                                  int max_blocks, enum weft_collective collective)
{
    uint64_t blocks =
        (uint64_t)blocks_with_scratch(config, layout, max_blocks ? max_blocks : INT_MAX);
    uint64_t senders = collective == WEFT_BROADCAST ? 1 : (uint64_t)layout->nranks;
    struct weft_call fullest = { .collective = collective,
                                 .type = WEFT_UINT8,
                                 .count = blocks * (DDA_FLAGGED_BYTES / 16 / senders * 16) };

    return weft_call_bytes(&fullest, layout->nranks);
}

static weft_status size_scratches(struct dda_gpu *gpu)
{
    size_t tiles = tiles_of_a_block(gpu->layout);

    gpu->max_blocks = blocks_with_scratch(gpu->config, gpu->layout, gpu->max_blocks);
    if (gpu->max_blocks < 1)
        return gpu->services->fail(WEFT_INVALID_USAGE, 0,
                                   "coll.dda.scratch_bytes must be at least %zu",
                                   least_scratch(gpu->layout));
    size_t tile =
        (gpu->config->scratch_bytes / (size_t)gpu->max_blocks - sizeof(struct dda_ipc_scratch)) /
        tiles;
    tile = gpu->layout->nranks > 1 ? MIN(tile, MAX_TILE_BYTES) : 64 * GRAIN;
    tile -= tile % (tile > WHOLE_TURN_BYTES ? WHOLE_TURN_BYTES : GRAIN);
    gpu->fixed.tile_bytes = (uint32_t)tile;
    gpu->fixed.scratch_stride = (uint32_t)(sizeof(struct dda_ipc_scratch) + tiles * tile);
    gpu->scratch_bytes = (size_t)gpu->max_blocks * gpu->fixed.scratch_stride;
    return WEFT_OK;
}

static weft_status reserve_scratches(struct dda_gpu *gpu, struct weft_comm_services *comm)
{
    const struct weft_window *window;

    weft_status status = comm->reserve_window(comm, gpu->scratch_bytes, 0, &window);
    if (status != WEFT_OK)
        return status;
    if (!window->is_mapped_by_all)
        return comm->decline(comm, "the ranks cannot map each other's GPU memory");
    for (int rank = 0; rank < gpu->layout->nranks; rank++)
        gpu->fixed.scratches[rank] = (void *)window->peers[rank].here;
    return WEFT_OK;
}

weft_status dda_gpu_open(struct dda_gpu *gpu, struct weft_comm_services *comm)
{
    const struct weft_accel_properties properties = comm->accel->properties;

    gpu->accel = comm->accel;
    gpu->layout = comm->team->layout;
    gpu->max_blocks = properties.max_blocks;
    gpu->is_coherent = properties.is_coherent;
    gpu->shares_device = properties.shares_device;
    gpu->fixed =
        (struct dda_arguments){ .watchdog = { properties.abort_flag, properties.spin_limit },
                                .rank = (uint8_t)gpu->layout->rank,
                                .nranks = (uint8_t)gpu->layout->nranks,
                                .fnuz = properties.fp8_is_fnuz };
    weft_status status = size_scratches(gpu);
    if (status == WEFT_OK)
        status = gpu->accel->gpu->load_kernel(gpu->accel->context, dda_kernels, "weft_dda_flagged",
                                              &gpu->flagged_kernel);
    if (status == WEFT_OK)
        status = gpu->accel->gpu->load_kernel(gpu->accel->context, dda_kernels, "weft_dda_pull",
                                              &gpu->pull_kernel);
    if (status == WEFT_OK)
        status = comm->add_reports(comm, gpu->fixed.nranks, NULL, &gpu->fixed.reports);
    for (int peer = 0; status == WEFT_OK && peer < gpu->fixed.nranks; peer++)
        gpu->fixed.reports[peer].peer = peer;
    if (status == WEFT_OK)
        gpu->services->log(WEFT_LOG_INFO, "dda has %zu bytes of scratch for %d blocks",
                           gpu->scratch_bytes, gpu->max_blocks);
    return status == WEFT_OK ? reserve_scratches(gpu, comm) : status;
}

static uint8_t shape_of(enum weft_collective collective, int nranks, enum dda_algorithm algorithm)
{
    struct weft_blocks others = weft_collective_blocks(collective, nranks, false);
    bool shares = algorithm == DDA_TWO_SHOT || algorithm == DDA_TWO_SHOT_IF_DIRECT;
    bool personal = shares || weft_collective_blocks(collective, nranks, true).send > 1;

    return (uint8_t)((personal ? DDA_PERSONAL : 0) | (shares ? DDA_SHARES : 0) |
                     (algorithm == DDA_TWO_SHOT_IF_DIRECT ? DDA_SHARES_IF_DIRECT : 0) |
                     (weft_collective_reduces(collective) ? DDA_REDUCES : 0) |
                     (others.send ? 0 : DDA_ONLY_ROOT_SENDS) |
                     (others.recv ? 0 : DDA_ONLY_ROOT_RECEIVES));
}

/* Fill @p at if the peers can reach the buffer. */
static void expose(const struct dda_gpu *gpu, const void *buffer, uint64_t bytes,
                   const struct weft_window *window, unsigned reach, uint64_t *at)
{
    uint64_t offset = window ? (uintptr_t)buffer - (uintptr_t)window->buffer : 0;
    bool in_window = window && bytes <= window->bytes - offset;
    bool in_process = gpu->layout->nprocesses == 1 && reach & WEFT_BUFFER_PEERS_REACH &&
                      !gpu->config->always_stage;

    for (int rank = 0; (in_window || in_process) && rank < gpu->layout->nranks; rank++)
        at[rank] = in_window ? window->peers[rank].there + offset : (uintptr_t)buffer;
}

/* Each rank decides for itself which of its buffers are used in place, and tells the others how. */
static void expose_buffers(const struct dda_gpu *gpu, const struct weft_call *call,
                           struct dda_arguments *arguments)
{
    bool shares = arguments->shape & DDA_SHARES;
    size_t blocks = weft_collective_blocks(call->collective, gpu->layout->nranks, true).send;

    /* In place, these would overwrite what peers have yet to read. */
    if (call->send != call->recv ||
        (call->collective != WEFT_ALL_TO_ALL && (call->collective != WEFT_ALL_REDUCE || shares)))
        expose(gpu, call->send, arguments->bytes * blocks, call->window, call->send_reach,
               arguments->send_at);
    if (shares && gpu->is_coherent)
        expose(gpu, call->recv, arguments->bytes, call->recv_window, call->recv_reach,
               arguments->recv_at);
}

static uint64_t span_of(const struct dda_gpu *gpu, uint64_t bytes, uint64_t least, uint64_t grain)
{
    return roundup(MAX(least, howmany(bytes, (uint64_t)gpu->max_blocks)), grain);
}

/* Ranks on one GPU have one cache for all that they stage in a turn. */
static uint32_t chunk_bytes(const struct dda_gpu *gpu, uint8_t shape)
{
    size_t nranks = gpu->fixed.nranks;
    size_t senders = shape & DDA_ONLY_ROOT_SENDS ? 1 : nranks;
    size_t tiles = (size_t)gpu->max_blocks * senders * (shape & DDA_PERSONAL ? nranks : 1);
    size_t fits = MAX(CACHE_BYTES / tiles / WHOLE_TURN_BYTES, 1) * WHOLE_TURN_BYTES;

    return gpu->shares_device ? (uint32_t)MIN(fits, gpu->fixed.tile_bytes) : gpu->fixed.tile_bytes;
}

weft_status dda_gpu_enqueue(const struct dda_gpu *gpu, enum dda_algorithm algorithm,
                            const struct weft_call *call, weft_stream stream)
{
    struct dda_arguments arguments = gpu->fixed;
    uint64_t nranks = arguments.nranks;
    bool flagged = algorithm == DDA_FLAGGED;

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
    arguments.span = span_of(gpu, arguments.bytes, FLAGGED_PER_BLOCK, 16);
    arguments.shape = shape_of(call->collective, (int)nranks, algorithm);
    arguments.block_bytes = arguments.shape & DDA_SHARES
                                ? howmany(arguments.bytes, GRAIN * nranks) * GRAIN
                                : arguments.bytes;
    if (!flagged) {
        arguments.span = span_of(gpu, arguments.block_bytes, PULLED_PER_BLOCK / nranks, GRAIN);
        arguments.chunk_bytes = chunk_bytes(gpu, arguments.shape);
        expose_buffers(gpu, call, &arguments);
    }
    return gpu->accel->gpu->launch_kernel(
        gpu->accel->context, flagged ? gpu->flagged_kernel : gpu->pull_kernel,
        (int)MAX(howmany(arguments.block_bytes, arguments.span), 1), &arguments, stream);
}
