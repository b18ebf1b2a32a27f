#include "moe/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/client.h"

bool moe_arena_open(struct moe_arena *arena, size_t bytes, bool on_gpu, weft_stream stream)
{
    *arena = (struct moe_arena){ .bytes = bytes, .on_gpu = on_gpu, .stream = stream };
    if (on_gpu)
        return client_alloc(CLIENT_DEVICE, bytes, (void **)&arena->base) &&
               client_alloc(CLIENT_PINNED, bytes, (void **)&arena->mirror);
    if (posix_memalign((void **)&arena->base, 4096, bytes) != 0)
        fprintf(stderr, "weft: cannot allocate %zu bytes; use fewer tokens\n", bytes);
    arena->mirror = arena->base;
    return arena->base != NULL;
}

void moe_arena_close(struct moe_arena *arena)
{
    if (!arena->on_gpu)
        free(arena->base);
    if (arena->on_gpu && arena->base)
        client_free(CLIENT_DEVICE, arena->base);
    if (arena->on_gpu && arena->mirror)
        client_free(CLIENT_PINNED, arena->mirror);
}

bool moe_trial_fail(struct moe_trial *trial, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(trial->error, sizeof(trial->error), format, arguments);
    va_end(arguments);
    return false;
}

static bool copy(struct moe_trial *trial, char *in_use, char *mirror, size_t bytes, bool to_gpu)
{
    const struct moe_arena *arena = trial->arena;
    char *to = to_gpu ? in_use : mirror;
    const char *from = to_gpu ? mirror : in_use;

    if (arena->on_gpu)
        return ((!bytes || client_copy(to, from, bytes, arena->stream)) &&
                client_synchronize(arena->stream)) ||
               moe_trial_fail(trial, "the GPU has failed");
    if (arena->stream && weft_stream_synchronize(arena->stream) != WEFT_OK)
        return moe_trial_fail(trial, "%s", weft_get_last_error(NULL));
    if (to != from)
        memcpy(to, from, bytes);
    return true;
}

bool moe_mirror(struct moe_trial *trial, size_t first, size_t end, bool to_gpu)
{
    return copy(trial, trial->arena->base + first, trial->arena->mirror + first, end - first,
                to_gpu);
}

bool moe_mirror_own_rows(struct moe_trial *trial, bool to_gpu)
{
    return !trial->is_in_place ||
           copy(trial, trial->dispatch.rows, trial->own_rows,
                trial->rows * trial->config.hidden * weft_type_size(trial->config.type), to_gpu);
}
