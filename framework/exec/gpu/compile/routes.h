/* Decides which FIFO each send and receive of a pass takes, and in which order. */
#ifndef WEFT_EXEC_GPU_ROUTES_H
#define WEFT_EXEC_GPU_ROUTES_H

#include "exec/gpu/compile/slicing.h"

struct weft_route {
    struct weft_program_fifo fifo;
    uint32_t piece;  /* the elements that one slot holds */
    uint32_t stream; /* of one by the net, as in struct weft_net_operand */
    bool is_net;
    bool owns_net_fifo; /* no other peer or stage takes turns with it */
    bool is_ll;
    bool fills_one_slot; /* a slice of it does, and it has its FIFO to itself in its stage */
};

struct weft_ordered_step {
    size_t index;
    uint64_t key;
};

/** A pass, with its steps sorted by chain. All zero is ready for use. */
struct weft_routed_pass {
    struct weft_kept_plan kept;
    struct weft_slicing slicing;
    WEFT_ARRAY(struct weft_route) routes; /* by step; only those of transfers are set */

    /*
     * The transfers by chain and stage, and within a stage the nearest peer first. All ranks keep
     * that order, so transfers that must take turns on a FIFO always have partners.
     */
    WEFT_ARRAY(struct weft_ordered_step) transfers;

    WEFT_ARRAY(uint16_t) link_streams; /* by peer and direction, while routing */
};

/** Write the task's pass with this @p number into @p pass, and route it. */
weft_status weft_route_pass(struct weft_routed_pass *pass, const struct weft_task *task,
                            const struct weft_fifos *fifos, size_t number);

void weft_routed_pass_free(struct weft_routed_pass *pass);

/** One past the last step that is in the same chain as step @p first, or in its stage too. */
size_t weft_chain_end(const struct weft_kept_plan *kept, size_t first);
size_t weft_stage_end(const struct weft_kept_plan *kept, size_t first);

/** By key, and then by index. */
void weft_sort_steps(struct weft_ordered_step *steps, size_t count);

#endif
