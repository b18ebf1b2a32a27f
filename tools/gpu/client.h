/*
 * What an application does with a GPU, on either make: for `weft perf`, the tests and benchmarks.
 * A process uses one make. Each call that fails says so on stderr and returns false.
 */
#ifndef WEFT_TOOLS_GPU_CLIENT_H
#define WEFT_TOOLS_GPU_CLIENT_H

#include <stdbool.h>
#include <stddef.h>

enum client_memory {
    CLIENT_DEVICE,
    CLIENT_MANAGED,
    CLIENT_PINNED,
};

/** @p accel is "cuda" or "hip". It loads the same library as that component would. */
bool client_open(const char *accel, int *device_count);

/** Make @p device this thread's. */
bool client_bind(int device);

bool client_alloc(enum client_memory memory, size_t bytes, void **pointer);
bool client_free(enum client_memory memory, void *pointer);
bool client_copy(void *to, const void *from, size_t bytes, void *stream);

/** A stream that does not wait for the null stream. */
bool client_stream(void **stream);
bool client_destroy_stream(void *stream);
bool client_synchronize(void *stream);

/** What is put on @p second from now on waits for what is on @p first. */
bool client_order(void *first, void *second);

/** The kernel stays loaded for good. It takes one argument, to which @p argument points. */
bool client_load_kernel(const void *image, const char *name, void **kernel);
bool client_launch(void *kernel, unsigned blocks, unsigned threads, void *argument, void *stream);

bool client_begin_capture(void *stream);
bool client_end_capture(void *stream, void **graph);
bool client_replay(void *graph, void *stream);
bool client_destroy_graph(void *graph);

#endif
