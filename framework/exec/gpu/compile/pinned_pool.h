/*
 * Pinned memory for programs that are too long to come with their launch. Freeing pinned memory
 * waits for the whole GPU, so it is reused and only given back with the communicator.
 */
#ifndef WEFT_EXEC_GPU_PINNED_POOL_H
#define WEFT_EXEC_GPU_PINNED_POOL_H

#include <pthread.h>

#include "comm/comm.h"

#define WEFT_PINNED_CLASSES 48

/** All zero is ready for use, once it has its accelerator. */
struct weft_pinned_pool {
    const struct weft_accel *accel;
    pthread_mutex_t lock;
    void *spare[WEFT_PINNED_CLASSES]; /* by the logarithm of the size; each points to the next */
    WEFT_ARRAY(void *) chunks;
    char *fresh;
    size_t fresh_bytes;
};

/** Only from the thread that makes the communicator's calls, since it may call the driver. */
weft_status weft_pinned_take(struct weft_pinned_pool *pool, size_t bytes, void **block);

/** From any thread. Accepts NULL. */
void weft_pinned_give(struct weft_pinned_pool *pool, void *block, size_t bytes);

void weft_pinned_pool_free(struct weft_pinned_pool *pool);

#endif
