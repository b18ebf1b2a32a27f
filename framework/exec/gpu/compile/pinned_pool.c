#include "exec/gpu/compile/pinned_pool.h"

#include <sys/param.h>

#define LEAST_CLASS 11
#define CHUNK_BYTES ((size_t)1 << 20)

static int class_of(size_t bytes)
{
    return MAX(LEAST_CLASS, 64 - __builtin_clzl(MAX(bytes, 2) - 1));
}

static weft_status grow(struct weft_pinned_pool *pool, size_t bytes)
{
    void *chunk;

    if (!WEFT_RESERVE(pool->chunks, 1))
        return weft_fail_memory();
    weft_status status =
        pool->accel->memory->reserve(pool->accel->context, WEFT_SPACE_PINNED, bytes, &chunk);
    if (status != WEFT_OK)
        return status;
    pool->chunks.items[pool->chunks.count++] = pool->fresh = chunk;
    pool->fresh_bytes = bytes;
    return WEFT_OK;
}

weft_status weft_pinned_take(struct weft_pinned_pool *pool, size_t bytes, void **block)
{
    int class = class_of(bytes);

    pthread_mutex_lock(&pool->lock);
    *block = pool->spare[class];
    if (*block)
        pool->spare[class] = *(void **)*block;
    pthread_mutex_unlock(&pool->lock);
    if (*block)
        return WEFT_OK;

    bytes = (size_t)1 << class;
    weft_status status = pool->fresh_bytes < bytes ? grow(pool, MAX(bytes, CHUNK_BYTES)) : WEFT_OK;
    if (status != WEFT_OK)
        return status;
    *block = pool->fresh;
    pool->fresh += bytes;
    pool->fresh_bytes -= bytes;
    return WEFT_OK;
}

void weft_pinned_give(struct weft_pinned_pool *pool, void *block, size_t bytes)
{
    if (!block)
        return;
    pthread_mutex_lock(&pool->lock);
    *(void **)block = pool->spare[class_of(bytes)];
    pool->spare[class_of(bytes)] = block;
    pthread_mutex_unlock(&pool->lock);
}

void weft_pinned_pool_free(struct weft_pinned_pool *pool)
{
    for (size_t i = 0; i < pool->chunks.count; i++)
        pool->accel->memory->release(pool->accel->context, WEFT_SPACE_PINNED,
                                     pool->chunks.items[i]);
    free((void *)pool->chunks.items);
}
