/* A program that outlives the builder: in the cache, or for a launch that has yet to run. */
#ifndef WEFT_EXEC_GPU_KEPT_PROGRAM_H
#define WEFT_EXEC_GPU_KEPT_PROGRAM_H

#include "exec/gpu/compile/builder.h"
#include "exec/gpu/compile/pinned_pool.h"

struct weft_kept_program {
    _Atomic size_t references;
    struct weft_pinned_pool *pool;
    struct weft_program program;
    int blocks;
    uint64_t number; /* as in struct weft_program_launch; 0 until its first launch */
    uint32_t *code;
    uint32_t *pinned_code;               /* the same, if that is pinned; else NULL */
    struct weft_kept_program *next_pass; /* of the same call, or NULL; it holds a reference */
    struct weft_net_order net_order;
    size_t net_count;
    struct weft_net_operand net[];
};

/** The caller has the one reference. */
weft_status weft_program_keep(const struct weft_builder *builder, struct weft_pinned_pool *pool,
                              struct weft_kept_program **kept);

/** Accepts NULL. */
void weft_program_release(struct weft_kept_program *kept);

#endif
