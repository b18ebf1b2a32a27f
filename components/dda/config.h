#ifndef WEFT_DDA_CONFIG_H
#define WEFT_DDA_CONFIG_H

#include <weft/coll.h>

enum dda_algorithm {
    DDA_ONE_SHOT,           /* readers take what they need straight from the inputs */
    DDA_TWO_SHOT,           /* each rank reduces a share, and then all gather the shares */
    DDA_FLAGGED,            /* on a GPU: senders write the data, beside flags, to the readers */
    DDA_TWO_SHOT_IF_DIRECT, /* on a GPU: two shots if no buffer must be staged, and else one */
};

/** One architecture's row of the gate. A limit of WEFT_SIZE_AUTO follows the threshold. */
struct dda_row {
    const char *arch;
    uint64_t alltoall, allreduce, allgather, reducescatter, others;
    int64_t min_ranks, max_ranks;
    bool in_group, with_symmetric, with_implicit_order;
};

struct dda_config {
    bool enable;
    bool launch_order_implicit;
    uint64_t threshold;
    struct weft_rows limits;

    uint64_t chunk_bytes;
    uint64_t one_shot_max;
    uint64_t mapped_min;
    uint64_t single_copy_min;
    uint64_t streaming_min;
    bool adapt;

    uint64_t scratch_bytes, flagged_max;
    bool always_stage;
};

extern const struct weft_param dda_params[];

#endif
