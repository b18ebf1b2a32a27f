/* Makes a program of one pass of a collective's plan. */
#ifndef WEFT_EXEC_GPU_COMPILE_PLAN_H
#define WEFT_EXEC_GPU_COMPILE_PLAN_H

#include "exec/gpu/compile/builder.h"
#include "exec/gpu/compile/plan_fusion.h"

struct weft_access {
    struct weft_range range;
    bool writes;
};

/** All zero is ready for use. */
struct weft_plan_compiler {
    struct weft_routed_pass pass;
    struct weft_fusion fusion;
    WEFT_ARRAY(struct weft_access) accesses;    /* of the current phase */
    WEFT_ARRAY(struct weft_ordered_step) order; /* for sorting transfers */
};

/**
 * Compile the pass with this @p number. The program depends on the task's buffers only through
 * @p exposures, the input's and the output's, and through whether they are in place.
 */
weft_status weft_compile_plan(struct weft_plan_compiler *compiler, const struct weft_task *task,
                              const struct weft_fifos *fifos,
                              const struct weft_exposure exposures[2], size_t number,
                              struct weft_builder *builder);

void weft_plan_compiler_free(struct weft_plan_compiler *compiler);

#endif
