/*
 * A bundle runs the short programs of a group's calls in one launch, as chains side by side.
 *
 * Each link and FIFO carries the same messages in the same order as if the calls had a launch each,
 * so peers may group them in any way. To keep out of each other's way within the host, successive
 * calls begin at different blocks' FIFOs, whether they are bundled or not.
 */
#ifndef WEFT_EXEC_GPU_BUNDLE_H
#define WEFT_EXEC_GPU_BUNDLE_H

#include "comm/task.h"
#include "exec/gpu/compile/kept_program.h"

/** What programs take of one direction of the net's pool. */
struct weft_pool_use {
    uint32_t ends;
    size_t bytes;
};

struct weft_bundled_call {
    const struct weft_task *task;
    struct weft_kept_program *program;
    struct weft_pool_use pool_before[2]; /* by whether they send */
};

/** All zero is empty. */
struct weft_bundle {
    size_t count;
    struct weft_bundled_call calls[WEFT_PLAN_MAX_CHAINS];
    uint32_t chains, chain_blocks;
    uint64_t local_fifos; /* a bit for each block whose FIFOs are taken */
    struct weft_pool_use pool[2];
};

/** Give a @p chain of @p call the FIFOs of that call's turn. It has its blocks from @p first on. */
void weft_rotate_fifos(const struct weft_fifos *fifos, const struct weft_call *call, uint32_t first,
                       struct weft_program_chain *chain);

/** False if @p program cannot run beside the bundle's others. An empty bundle takes any. */
bool weft_bundle_add(struct weft_bundle *bundle, const struct weft_fifos *fifos,
                     const struct weft_task *task, struct weft_kept_program *program);

/** Build the program of a bundle with several calls. It is launched as the first of them. */
weft_status weft_bundle_build(const struct weft_bundle *bundle, const struct weft_fifos *fifos,
                              struct weft_builder *builder);

#endif
