#include "dda/gpu_call.h"

#include <string.h>
#include <sys/param.h>

#include "common/float_sum.h"
#include "common/reciprocal.h"
#include "dda/gpu_cut.h"

#define WORDS_PER_CALL (DDA_WORDS_OF(struct dda_call) + DDA_WORDS_OF(struct dda_cut))

/** A launch that is being filled. Its calls are in the arguments already, each cut as if alone. */
struct launch {
    struct dda_gpu *gpu;
    weft_stream stream;
    size_t ncalls, nwindows;
    unsigned blocks; /* of its grid, each of which has a part in some call */
    const struct weft_call *calls[DDA_MAX_CALLS];
    const struct weft_window *windows[2 * DDA_MAX_CALLS];
};

/* One past the last, if the launch does not have it yet. */
static size_t number_of_window(const struct launch *launch, const struct weft_window *window)
{
    size_t number = 0;

    while (number < launch->nwindows && launch->windows[number] != window)
        number++;
    return number;
}

static bool is_new_window(const struct launch *launch, const struct weft_window *window)
{
    return window && number_of_window(launch, window) == launch->nwindows;
}

static uint8_t exposure_of(const struct launch *launch, const void *buffer, uint64_t bytes,
                           const struct weft_window *window, unsigned reach)
{
    const struct dda_gpu *gpu = launch->gpu;

    if (gpu->layout->nprocesses == 1 && reach & WEFT_BUFFER_PEERS_REACH &&
        !gpu->config->always_stage)
        return DDA_AT_SAME_ADDRESS;
    if (!window || bytes > window->bytes - ((uintptr_t)buffer - (uintptr_t)window->buffer))
        return DDA_NOT_EXPOSED;
    return (uint8_t)number_of_window(launch, window);
}

static struct weft_blocks blocks_of(const struct dda_gpu *gpu, const struct weft_call *call)
{
    return weft_collective_blocks(call->collective, gpu->layout->nranks,
                                  gpu->layout->rank == call->root);
}

/* Each rank decides for itself which of its buffers are used in place, and tells the others how. */
static void expose_buffers(const struct launch *launch, const struct weft_call *call,
                           struct dda_cut *cut)
{
    struct weft_blocks blocks = blocks_of(launch->gpu, call);
    uint64_t bytes = call->count * weft_type_size(call->type);

    if (cut->shape & DDA_IN_LINES)
        return;

    if (blocks.recv && cut->shape & (DDA_SHARES | DDA_PUSHES_IF_DIRECT) &&
        launch->gpu->accel->properties.is_coherent)
        cut->recv_exposure = exposure_of(launch, call->recv, bytes * blocks.recv, call->recv_window,
                                         call->recv_reach);

    /* Peers must see that such a call is in place. An all-to-all would overwrite what they read. */
    if (call->send == call->recv && cut->shape & DDA_SHARES_IF_IN_PLACE)
        cut->send_exposure = cut->recv_exposure;
    else if (blocks.send && (call->send != call->recv || call->collective != WEFT_ALL_TO_ALL))
        cut->send_exposure =
            exposure_of(launch, call->send, bytes * blocks.send, call->window, call->send_reach);
}

static void count_input(const struct dda_gpu *gpu, const struct weft_call *call,
                        const struct dda_call *made)
{
    if (!(made->cut.shape & DDA_IN_LINES))
        weft_counter_add(made->cut.send_exposure == DDA_NOT_EXPOSED ? gpu->staged_bytes
                                                                    : gpu->direct_bytes,
                         made->bytes * blocks_of(gpu, call).send);
}

static uint64_t mix(uint64_t digest, uint64_t value)
{
    digest = (digest ^ value) * 0xff51afd7ed558ccdU;
    return digest ^ digest >> 29;
}

/* Of all that the cuts of a launch follow from. Signatures may be turned off. */
static uint64_t digest_of(const struct launch *launch)
{
    uint64_t digest = launch->ncalls;

    for (size_t i = 0; i < launch->ncalls; i++) {
        const struct weft_call *call = launch->calls[i];
        const struct dda_call *made = &launch->gpu->arguments.calls[i];
        digest = mix(mix(digest, made->bytes),
                     (uint64_t)made->signature << 32 | (uint32_t)call->max_blocks);
        digest = mix(digest, (uint64_t)call->collective << 16 | (uint64_t)call->algorithm << 8 |
                                 made->cut.first_block);
    }
    return digest;
}

/* Returns the words that the calls and their cuts take. */
static size_t cut_and_expose(const struct launch *launch)
{
    struct dda_arguments *arguments = &launch->gpu->arguments;
    size_t words = launch->ncalls * DDA_WORDS_OF(struct dda_call);

    if (launch->ncalls > 1) {
        arguments->digest = digest_of(launch);
        for (size_t i = 0; i < launch->ncalls; i++, words += DDA_WORDS_OF(struct dda_cut)) {
            struct dda_cut alone = arguments->calls[i].cut;
            expose_buffers(launch, launch->calls[i], &alone);
            memcpy(&arguments->words[words], &alone, sizeof(alone));
        }
        dda_cut_together(launch->gpu, launch->calls, launch->blocks);
    }
    for (size_t i = 0; i < launch->ncalls; i++) {
        expose_buffers(launch, launch->calls[i], &arguments->calls[i].cut);
        count_input(launch->gpu, launch->calls[i], &arguments->calls[i]);
    }
    return words;
}

static void *kernel_for(const struct dda_gpu *gpu)
{
    const struct dda_call *call = gpu->arguments.calls;

    if (gpu->arguments.ncalls > 1)
        return gpu->batches_kernel;
    if (call->cut.shape & DDA_IN_LINES)
        return gpu->flagged_kernel;
    bool is_usual = !(call->cut.shape & DDA_REDUCES) || is_float_sum(call->type, call->op);
    return is_usual ? gpu->pull_kernel : gpu->pull_any_kernel;
}

/* Leaves @p launch empty. */
static weft_status flush(struct launch *launch)
{
    struct dda_gpu *gpu = launch->gpu;
    struct dda_arguments *arguments = &gpu->arguments;
    int blocks = (int)launch->blocks;

    arguments->ncalls = (uint8_t)launch->ncalls;
    size_t words = cut_and_expose(launch);
    arguments->shifts_at = (uint16_t)words;
    for (size_t i = 0; i < launch->nwindows; i++)
        for (size_t rank = 0; rank < arguments->nranks; rank++)
            arguments->words[words++] =
                launch->windows[i]->peers[rank].there - (uintptr_t)launch->windows[i]->buffer;
    arguments->bytes = (uint16_t)(offsetof(struct dda_arguments, words) + words * sizeof(uint64_t));
    launch->ncalls = launch->nwindows = launch->blocks = 0;
    return gpu->accel->gpu->launch_kernel_with(gpu->accel->context, kernel_for(gpu), blocks,
                                               arguments, arguments->bytes, launch->stream);
}

/* How far into the launch's grid a cut begins. */
static unsigned place_in_grid(const struct dda_arguments *arguments, const struct dda_cut *cut)
{
    return (0U + cut->first_block + arguments->max_blocks - arguments->first_block) %
           arguments->max_blocks;
}

static bool has_room(const struct launch *launch, const struct weft_call *call,
                     const struct dda_cut *cut)
{
    const struct dda_arguments *arguments = &launch->gpu->arguments;
    size_t windows = launch->nwindows + is_new_window(launch, call->window) +
                     is_new_window(launch, call->recv_window);
    size_t words = (launch->ncalls + 1) * WORDS_PER_CALL + windows * arguments->nranks;

    return launch->ncalls < DDA_MAX_CALLS && words <= DDA_WORDS_OF(arguments->words) &&
           place_in_grid(arguments, cut) <= launch->blocks;
}

static uint64_t scalar_of(const struct dda_gpu *gpu, const struct weft_call *call)
{
    if (call->op == WEFT_AVG)
        return average_reciprocal(call->type, gpu->layout->nranks, gpu->arguments.fp8_is_fnuz);
    return call->scalar_at ? (uintptr_t)call->scalar_at : call->scalar;
}

/* Add the @p bytes at @p offset into each block of the call. */
static weft_status add(struct launch *launch, const struct weft_call *call, uint64_t offset,
                       uint64_t bytes)
{
    struct dda_arguments *arguments = &launch->gpu->arguments;
    struct dda_cut cut = dda_cut_alone(launch->gpu, call, bytes);

    weft_status status = !launch->ncalls || has_room(launch, call, &cut) ? WEFT_OK : flush(launch);
    if (status != WEFT_OK)
        return status;
    if (!launch->ncalls)
        arguments->first_block = cut.first_block;
    launch->blocks = MIN(MAX(launch->blocks, place_in_grid(arguments, &cut) + cut.blocks),
                         arguments->max_blocks);
    if (is_new_window(launch, call->window))
        launch->windows[launch->nwindows++] = call->window;
    if (is_new_window(launch, call->recv_window))
        launch->windows[launch->nwindows++] = call->recv_window;
    launch->calls[launch->ncalls] = call;
    arguments->calls[launch->ncalls++] = (struct dda_call){
        .send = call->send ? (const char *)call->send + offset : NULL,
        .recv = call->recv ? (char *)call->recv + offset : NULL,
        .bytes = bytes,
        .scalar = scalar_of(launch->gpu, call),
        .cut = cut,
        .signature = call->signature,
        .sequence = call->sequence,
        .root = (uint8_t)call->root,
        .type = (uint8_t)call->type,
        .op = (uint8_t)call->op,
        .log_size = (uint8_t)__builtin_ctzl(weft_type_size(call->type)),
    };
    return WEFT_OK;
}

/* A flagged call that may take only few blocks can need several rounds of their lines. */
static weft_status add_call(struct launch *launch, const struct weft_call *call)
{
    uint64_t bytes = call->count * weft_type_size(call->type);
    uint64_t most = call->algorithm == DDA_FLAGGED ? dda_most_in_lines(launch->gpu, call) : bytes;
    uint64_t offset = 0;
    weft_status status;

    do {
        status = add(launch, call, offset, MIN(bytes - offset, most));
        offset += most;
    } while (status == WEFT_OK && offset < bytes);
    return status;
}

weft_status dda_gpu_enqueue(struct dda_gpu *gpu, const struct weft_call *const *calls, size_t count,
                            weft_stream stream)
{
    struct launch launch = { .gpu = gpu, .stream = stream };
    weft_status status = WEFT_OK;

    for (size_t i = 0; i < count && status == WEFT_OK; i++)
        status = add_call(&launch, calls[i]);
    return status == WEFT_OK ? flush(&launch) : status;
}
