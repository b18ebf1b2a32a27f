/* A process for each rank, on a GPU, with buffers of each kind that an application may have. */
#ifndef WEFT_TESTS_DEVICE_API_BUFFERS_H
#define WEFT_TESTS_DEVICE_API_BUFFERS_H

#include "harness/gpu.h"

#define PIECE_BYTES ((size_t)2 << 20)

enum buffer_kind {
    PLAIN,      /* cudaMalloc */
    WEFTS,      /* weft_mem_alloc */
    EXPANDABLE, /* virtual memory in several pieces, reserved as PyTorch's expandable segments */
    REMAPPABLE, /* the same in a reservation of its own size, as an engine that sleeps has it */
    PRIVATE,    /* the same, made so that no process can be given it */
};

struct buffer {
    enum buffer_kind kind;
    char *base;
    size_t bytes, reserved_bytes;
};

/** Of the rank that this process is. */
extern void *rank_stream;

/** As job_run(), for ranks that have chosen a GPU of @p vendor. It needs no prepare(). */
void run_on_gpus(const char *vendor, struct job job);

/** From now on, the process seems to have PyTorch's allocator. */
void load_pytorch_stand_in(void);

struct buffer buffer_new(enum buffer_kind kind, size_t bytes);
void buffer_free(struct buffer buffer);

/** Of the last three kinds: take the memory away from its addresses, and put new memory there. */
void buffer_unmap(struct buffer buffer);
void buffer_map(struct buffer buffer);

/** Word i is first + step * i. */
void fill_words(void *on_gpu, size_t bytes, int first, int step);
bool holds_words(const void *on_gpu, size_t bytes, int first, int step);

/** Returns when all ranks have come, and their streams are idle. */
void meet(const struct rank *self);

#endif
