/* Makes one program of a group's sends and receives. Each peer and direction is a queue. */
#ifndef WEFT_EXEC_GPU_COMPILE_P2P_H
#define WEFT_EXEC_GPU_COMPILE_P2P_H

#include "comm/task.h"
#include "exec/gpu/compile/builder.h"

struct weft_gpu_flow {
    const struct weft_task *task;
    bool is_net, sends;
    uint32_t stream; /* flows that share one take turns */
    int distance;    /* from the sender up to the receiver */
};

/** All zero is ready for use. */
struct weft_p2p_compiler {
    WEFT_ARRAY(struct weft_gpu_flow) flows;
};

/** For those of @p tasks that are examined sends and receives of @p comm. */
weft_status weft_compile_p2p(struct weft_p2p_compiler *compiler, struct weft_comm *comm,
                             const struct weft_fifos *fifos, const struct weft_task *tasks,
                             size_t count, struct weft_builder *builder);

#endif
