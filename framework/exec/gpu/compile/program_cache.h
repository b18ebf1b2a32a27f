/* Collectives' programs, by all that they depend on. The addresses come with each launch. */
#ifndef WEFT_EXEC_GPU_PROGRAM_CACHE_H
#define WEFT_EXEC_GPU_PROGRAM_CACHE_H

#include "exec/gpu/compile/compile_plan.h"
#include "exec/gpu/compile/kept_program.h"

#define WEFT_CACHED_PROGRAMS 512

struct weft_program_key {
    uint64_t words[6];
};

/** All zero is ready for use. */
struct weft_program_cache {
    struct weft_plan_compiler compiler;
    struct weft_cached_program {
        struct weft_program_key key;
        struct weft_kept_program *program;
    } entries[WEFT_CACHED_PROGRAMS];
};

/** The program of an examined collective's first pass, with a reference for the caller. */
weft_status weft_program_for(struct weft_program_cache *cache, const struct weft_task *task,
                             const struct weft_fifos *fifos, struct weft_builder *builder,
                             struct weft_pinned_pool *pool, struct weft_kept_program **program);

void weft_program_cache_free(struct weft_program_cache *cache);

#endif
