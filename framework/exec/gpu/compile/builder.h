/* Puts a program together, an instruction at a time, with a list of what the proxy does for it. */
#ifndef WEFT_EXEC_GPU_BUILDER_H
#define WEFT_EXEC_GPU_BUILDER_H

#include "exec/gpu/fifos.h"

/** The messages that one operand of an instruction exchanges with the proxy. */
struct weft_net_operand {
    struct weft_instruction instruction;
    struct weft_program_fifo fifo; /* as if the instruction's first block were the chain's */
    int peer;
    bool sends;
    bool on_device;  /* or else its slots are pinned */
    uint32_t stream; /* the proxy takes those of a stream in order, and streams side by side */
    enum weft_operand_place place; /* where its data lies */
    uint64_t offset;
    uint32_t calls_before; /* as in struct weft_program_chain */
};

/** Of one that is not in a slot. */
static inline uintptr_t weft_net_address(const struct weft_net_operand *operand,
                                         const struct weft_call *call)
{
    if (operand->place == WEFT_IN_SEND)
        return (uintptr_t)call->send + operand->offset;
    return (operand->place == WEFT_IN_RECV ? (uintptr_t)call->recv : 0) + operand->offset;
}

/** Messages go by wave, operand and slice, on all ranks, however their kernels run them. */
struct weft_net_order {
    uint32_t waves, slices_per_wave;
};

/** All zero is ready for use. The arrays only grow, so later programs allocate nothing. */
struct weft_builder {
    struct weft_program program;
    int blocks; /* to launch */
    struct weft_program_chain chains[WEFT_PLAN_MAX_CHAINS];
    WEFT_ARRAY(char) code;                   /* of the chains that have been ended */
    WEFT_ARRAY(struct weft_net_operand) net; /* by stream */
    struct weft_net_order net_order;

    /* The current chain. */
    uint32_t nfifos;
    struct weft_program_fifo fifos[WEFT_PROGRAM_MAX_FIFOS];
    WEFT_ARRAY(struct weft_program_phase) phases;
    WEFT_ARRAY(struct weft_program_queue) queues;
    WEFT_ARRAY(struct weft_instruction) instructions;
    WEFT_ARRAY(struct weft_program_operand) operands;
    bool needs_phase, needs_queue, out_of_memory;
};

/** Begin a program, and its first chain. The two numbers are those of struct weft_program. */
void weft_builder_reset(struct weft_builder *builder, uint32_t chain_blocks, uint32_t width);
void weft_builder_free(struct weft_builder *builder);

/** The current chain's number for @p fifo. */
uint8_t weft_builder_fifo(struct weft_builder *builder, struct weft_program_fifo fifo);

/** The next instruction begins a phase, or a queue of the current one. */
void weft_builder_begin_phase(struct weft_builder *builder);
void weft_builder_begin_queue(struct weft_builder *builder);

/** Whether the current phase can take so many more. */
bool weft_builder_has_room(const struct weft_builder *builder, size_t queues);

void weft_builder_add(struct weft_builder *builder, struct weft_instruction instruction,
                      const struct weft_program_operand *operands);
void weft_builder_add_net(struct weft_builder *builder, const struct weft_fifos *fifos,
                          struct weft_net_operand operand);

/** Drop the current chain's instructions. */
void weft_builder_clear_chain(struct weft_builder *builder);

/** Later instructions are those of the next chain. */
void weft_builder_end_chain(struct weft_builder *builder, uint32_t waves, uint32_t slices_per_wave);

/** Add a finished @p chain. Returns the builder's copy of its @p code, or NULL if there is no
 * memory. */
char *weft_builder_copy_chain(struct weft_builder *builder, struct weft_program_chain chain,
                              const char *code);

/** Complete builder->program, once its last chain has been ended. Its code can then be written. */
weft_status weft_builder_finish(struct weft_builder *builder);
void weft_builder_write(const struct weft_builder *builder, uint32_t *code);

/** Whether no instruction of the current chain comes after another. */
static inline bool weft_builder_chain_can_stream(const struct weft_builder *builder)
{
    return builder->phases.count == 1 && builder->instructions.count == builder->queues.count;
}

/** An instruction with no elements still has one, which is empty. */
static inline uint64_t weft_slices_of(const struct weft_instruction *instruction)
{
    return instruction->count ? (instruction->count - 1) / instruction->slice + 1 : 1;
}

#endif
