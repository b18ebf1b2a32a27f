#include "dda/gpu_call.h"

#include <string.h>
#include <sys/param.h>

#include "common/reciprocal.h"

#define CACHE_BYTES (32UL << 20)      /* of a GPU's last level, that staging can count on */
#define PULLED_PER_BLOCK (16UL << 10) /* from all peers together, before another block pays */
#define FLAGGED_PER_BLOCK 512UL       /* likewise, from each */
#define PUSHED_MIN (64UL << 10) /* of a block's work; below it, the closing fence costs more */
#define MOST_WINDOWS 8          /* of a launch */

/** A launch that is being filled. Its calls are in the arguments already. */
struct launch {
    struct dda_gpu *gpu;
    weft_stream stream;
    size_t ncalls, nwindows;
    const struct weft_window *windows[MOST_WINDOWS];
};

/* The room of a window's shifts, counted in calls. */
static size_t room_of_window(const struct dda_gpu *gpu)
{
    return howmany((size_t)gpu->layout->nranks, DDA_SHIFTS_PER_CALL);
}

static int blocks_of_grid(const struct dda_arguments *arguments)
{
    int blocks = 1;

    for (const struct dda_call *call = arguments->calls;
         call < arguments->calls + arguments->ncalls; call++) {
        int first = (call->first_block + arguments->max_blocks - arguments->calls->first_block) %
                    arguments->max_blocks;
        blocks = MAX(blocks, first + call->blocks);
    }
    return MIN(blocks, arguments->max_blocks);
}

static void *kernel_for(const struct dda_gpu *gpu)
{
    if (gpu->arguments.ncalls > 1)
        return gpu->batches_kernel;
    return gpu->arguments.calls->shape & DDA_IN_LINES ? gpu->flagged_kernel : gpu->pull_kernel;
}

/* Leaves @p launch empty. */
static weft_status flush(struct launch *launch)
{
    struct dda_gpu *gpu = launch->gpu;
    struct dda_arguments *arguments = &gpu->arguments;
    size_t used = launch->ncalls;

    arguments->ncalls = (uint8_t)launch->ncalls;
    for (size_t i = 0; i < launch->nwindows; i++, used += room_of_window(gpu)) {
        const struct weft_window *window = launch->windows[i];
        for (size_t rank = 0; rank < arguments->nranks; rank++)
            arguments->shifts[used * DDA_SHIFTS_PER_CALL + rank] =
                window->peers[rank].there - (uintptr_t)window->buffer;
    }
    arguments->bytes =
        (uint16_t)(offsetof(struct dda_arguments, calls) + used * sizeof(struct dda_call));
    launch->ncalls = launch->nwindows = 0;
    return gpu->accel->gpu->launch_kernel_with(gpu->accel->context, kernel_for(gpu),
                                               blocks_of_grid(arguments), arguments,
                                               arguments->bytes, launch->stream);
}

/* Make sure that another call fits, with its windows. */
static weft_status make_room(struct launch *launch, const struct weft_call *call)
{
    size_t windows = launch->nwindows + (call->window != NULL) + (call->recv_window != NULL);
    size_t needed = launch->ncalls + 1 + windows * room_of_window(launch->gpu);

    return windows > MOST_WINDOWS || needed > DDA_MAX_CALLS ? flush(launch) : WEFT_OK;
}

static uint8_t exposure_of(struct launch *launch, const void *buffer, uint64_t bytes,
                           const struct weft_window *window, unsigned reach)
{
    const struct dda_gpu *gpu = launch->gpu;
    size_t index = 0;

    if (gpu->layout->nprocesses == 1 && reach & WEFT_BUFFER_PEERS_REACH &&
        !gpu->config->always_stage)
        return DDA_AT_SAME_ADDRESS;
    if (!window || bytes > window->bytes - ((uintptr_t)buffer - (uintptr_t)window->buffer))
        return DDA_NOT_EXPOSED;
    while (index < launch->nwindows && launch->windows[index] != window)
        index++;
    if (index == launch->nwindows)
        launch->windows[launch->nwindows++] = window;
    return (uint8_t)(index * room_of_window(gpu));
}

/* Each rank decides for itself which of its buffers are used in place, and tells the others how. */
static void expose_buffers(struct launch *launch, const struct weft_call *call,
                           struct dda_call *made)
{
    const struct weft_layout *layout = launch->gpu->layout;
    struct weft_blocks blocks =
        weft_collective_blocks(call->collective, layout->nranks, layout->rank == call->root);
    bool is_read_whole = call->collective == WEFT_ALL_REDUCE && !(made->shape & DDA_SHARES);

    /* In place, these would overwrite what peers have yet to read. */
    if (blocks.send &&
        (call->send != call->recv || (call->collective != WEFT_ALL_TO_ALL && !is_read_whole)))
        made->send_exposure = exposure_of(launch, call->send, made->bytes * blocks.send,
                                          call->window, call->send_reach);
    weft_counter_add(made->send_exposure == DDA_NOT_EXPOSED ? launch->gpu->staged_bytes
                                                            : launch->gpu->direct_bytes,
                     made->bytes * blocks.send);
    if (blocks.recv && made->shape & (DDA_SHARES | DDA_PUSHES_IF_DIRECT) &&
        launch->gpu->accel->properties.is_coherent)
        made->recv_exposure = exposure_of(launch, call->recv, made->bytes * blocks.recv,
                                          call->recv_window, call->recv_reach);
}

static uint16_t shape_of(const struct weft_call *call, int nranks)
{
    struct weft_blocks at_root = weft_collective_blocks(call->collective, nranks, true);
    struct weft_blocks elsewhere = weft_collective_blocks(call->collective, nranks, false);
    unsigned shape = 0;

    if (call->algorithm == DDA_FLAGGED)
        shape |= DDA_IN_LINES;
    if (call->algorithm == DDA_TWO_SHOT_IF_DIRECT)
        shape |= DDA_SHARES_IF_DIRECT;
    if (call->algorithm == DDA_TWO_SHOT || call->algorithm == DDA_TWO_SHOT_IF_DIRECT)
        shape |= DDA_SHARES | DDA_PERSONAL;
    if (at_root.send > 1)
        shape |= DDA_PERSONAL;
    if (weft_collective_reduces(call->collective))
        shape |= DDA_REDUCES;
    if (!elsewhere.send)
        shape |= DDA_ONLY_ROOT_SENDS;
    if (!elsewhere.recv)
        shape |= DDA_ONLY_ROOT_RECEIVES;
    if (call->scalar_at)
        shape |= DDA_SCALAR_IS_ADDRESS;
    return (uint16_t)shape;
}

static uint64_t scalar_of(const struct dda_gpu *gpu, const struct weft_call *call)
{
    if (call->op == WEFT_AVG)
        return average_reciprocal(call->type, gpu->layout->nranks, gpu->arguments.fp8_is_fnuz);
    return call->scalar_at ? (uintptr_t)call->scalar_at : call->scalar;
}

/*
 * Calls begin at different blocks, so that a group's short ones run side by side. Ranks are known
 * to give a call the same number only if it has a signature.
 */
static struct dda_call describe(const struct dda_gpu *gpu, const struct weft_call *call)
{
    bool rotates = call->signature && !call->max_blocks;
    uint64_t bytes = call->count * weft_type_size(call->type);

    return (struct dda_call){
        .send = call->send,
        .recv = call->recv,
        .bytes = bytes,
        .block_bytes = bytes,
        .scalar = scalar_of(gpu, call),
        .signature = call->signature,
        .sequence = call->sequence,
        .shape = shape_of(call, gpu->layout->nranks),
        .first_block = (uint8_t)(rotates ? call->sequence % gpu->arguments.max_blocks : 0),
        .root = (uint8_t)call->root,
        .type = (uint8_t)call->type,
        .op = (uint8_t)call->op,
        .log_size = (uint8_t)__builtin_ctzl(weft_type_size(call->type)),
        .send_exposure = DDA_NOT_EXPOSED,
        .recv_exposure = DDA_NOT_EXPOSED,
    };
}

static uint64_t most_blocks(const struct dda_gpu *gpu, const struct weft_call *call)
{
    return (uint64_t)weft_call_max_blocks(call, gpu->arguments.max_blocks);
}

/* Share @p bytes among at most @p blocks, which each get at least @p least. */
static void spread(struct dda_call *made, uint64_t bytes, uint64_t blocks, uint64_t least,
                   uint64_t grain)
{
    /* NOLINTBEGIN(clang-analyzer-core.DivideZero): blocks and least are at least 1 */
    uint64_t span = roundup(MAX(least, howmany(bytes, blocks)), grain);

    made->span_vectors = (uint32_t)(span / 16);
    made->blocks = (uint16_t)MAX(howmany(bytes, span), 1);
    /* NOLINTEND(clang-analyzer-core.DivideZero) */
}

/* A call that may take only few blocks can need several rounds of their lines. */
static weft_status add_flagged(struct launch *launch, const struct weft_call *call)
{
    const struct dda_gpu *gpu = launch->gpu;
    struct dda_call made = describe(gpu, call);
    uint64_t blocks = most_blocks(gpu, call);
    uint64_t capacity = blocks * dda_line_capacity(call->collective, gpu->layout->nranks);

    for (uint64_t left = made.bytes;; left -= capacity) {
        weft_status status = make_room(launch, call);
        if (status != WEFT_OK)
            return status;
        made.bytes = MIN(left, capacity);
        spread(&made, made.bytes, blocks, FLAGGED_PER_BLOCK, 16);
        launch->gpu->arguments.calls[launch->ncalls++] = made;
        if (left <= capacity)
            return WEFT_OK;
        made.send += made.send ? capacity : 0;
        made.recv += made.recv ? capacity : 0;
    }
}

/* Ranks on one GPU have one cache for all that they stage in a turn. */
static uint8_t turn_grains(const struct dda_gpu *gpu, unsigned shape)
{
    size_t nranks = gpu->arguments.nranks;
    size_t senders = shape & DDA_ONLY_ROOT_SENDS ? 1 : nranks;
    size_t tiles = gpu->arguments.max_blocks * senders * (shape & DDA_PERSONAL ? nranks : 1);
    size_t fit = MAX(CACHE_BYTES / tiles / DDA_TURN_GRAIN, 1);

    bool is_less_than_tile = fit * DDA_TURN_GRAIN < gpu->arguments.tile_bytes;
    return gpu->accel->properties.shares_device && is_less_than_tile ? (uint8_t)fit : 0;
}

static weft_status add_pulled(struct launch *launch, const struct weft_call *call)
{
    const struct dda_gpu *gpu = launch->gpu;
    uint64_t nranks = gpu->arguments.nranks;
    struct dda_call made = describe(gpu, call);
    bool gathers = call->collective == WEFT_ALL_GATHER || call->collective == WEFT_GATHER;

    weft_status status = make_room(launch, call);
    if (status != WEFT_OK)
        return status;
    if (made.shape & DDA_SHARES)
        made.block_bytes = howmany(made.bytes, DDA_GRAIN * nranks) * DDA_GRAIN;
    spread(&made, made.block_bytes, most_blocks(gpu, call), PULLED_PER_BLOCK / nranks, DDA_GRAIN);
    if (gathers && 16ULL * made.span_vectors * nranks >= PUSHED_MIN)
        made.shape |= DDA_PUSHES_IF_DIRECT;
    made.turn_grains = turn_grains(gpu, made.shape);
    expose_buffers(launch, call, &made);
    launch->gpu->arguments.calls[launch->ncalls++] = made;
    return WEFT_OK;
}

weft_status dda_gpu_enqueue(struct dda_gpu *gpu, const struct weft_call *const *calls, size_t count,
                            weft_stream stream)
{
    struct launch launch = { .gpu = gpu, .stream = stream };
    weft_status status = WEFT_OK;

    for (size_t i = 0; i < count && status == WEFT_OK; i++)
        status = calls[i]->algorithm == DDA_FLAGGED ? add_flagged(&launch, calls[i])
                                                    : add_pulled(&launch, calls[i]);
    return status == WEFT_OK ? flush(&launch) : status;
}
