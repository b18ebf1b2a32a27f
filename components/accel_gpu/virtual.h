/*
 * Virtual memory management (VMM): a program reserves addresses, and maps pieces of the GPU's
 * memory at them. A piece goes to another process as a file descriptor. "Plain" memory is the other
 * kind, from cudaMalloc or hipMalloc, which goes as an IPC handle.
 *
 * All calls here stand between gpu_enter() and gpu_leave(), and give 0 or the vendor's error.
 */
#ifndef WEFT_GPU_VIRTUAL_H
#define WEFT_GPU_VIRTUAL_H

#include "accel_gpu/gpu.h"

struct gpu_piece {
    char *base;
    size_t bytes;
};

/** The pieces that hold a buffer, which follow each other without a gap. Free `items`. */
struct gpu_pieces {
    struct gpu_piece *items;
    size_t count;
    struct gpu_piece whole;
};

/** Reserved addresses, and what has been mapped at them. All zero has nothing mapped. */
struct gpu_mapped {
    struct gpu_piece *items;
    size_t count, bytes;
};

/** What sizes and addresses must be multiples of. 0 if the GPU has no virtual memory. */
size_t gpu_grain(const struct gpu *gpu);

/** Peers in this process reach it too. */
int gpu_alloc_virtual(const struct gpu *gpu, size_t bytes, void **pointer);
bool gpu_is_own_virtual(const void *pointer, bool *peers_reach);

/** It first waits for the GPU's kernels, as freeing plain memory does. */
int gpu_free_virtual(void *pointer);

/** False, with nothing to free, unless all of the buffer is virtual memory. */
bool gpu_find_pieces(const struct gpu *gpu, const void *buffer, size_t bytes,
                     struct gpu_pieces *pieces);

int gpu_export_piece(const struct gpu_piece *piece, int *fd);

/** Map a piece at @p place for this GPU: one that has come as @p fd, or one of this process. */
int gpu_import_piece(const struct gpu *gpu, int fd, struct gpu_piece place,
                     struct gpu_mapped *mapped);
int gpu_alias_piece(const struct gpu *gpu, void *piece, struct gpu_piece place,
                    struct gpu_mapped *mapped);

/** Leaves it all zero. */
void gpu_unmap_pieces(struct gpu_mapped *mapped);

#endif
