/* Puts a program together, an instruction at a time, with a list of what the proxy does for it. */
#ifndef WEFT_EXEC_GPU_BUILDER_H
#define WEFT_EXEC_GPU_BUILDER_H

#include "exec/gpu/fifos.h"

/** The messages that one operand of an instruction exchanges with the proxy. */
struct weft_net_operand {
    struct weft_instruction instruction;
    int peer;
    bool sends;
    uint32_t fifo;   /* block 0's, in the table */
    uint32_t stream; /* the proxy takes those of a stream in order, and streams side by side */
    enum weft_operand_place place; /* where a receive goes */
    uint64_t offset;
};

/** All zero is ready for use. The arrays only grow, so later programs allocate nothing. */
struct weft_builder {
    struct weft_program program;
    int blocks;
    uint32_t fifos[WEFT_PROGRAM_MAX_FIFOS];
    WEFT_ARRAY(struct weft_program_phase) phases;
    WEFT_ARRAY(struct weft_program_queue) queues;
    WEFT_ARRAY(struct weft_instruction) instructions;
    WEFT_ARRAY(struct weft_program_operand) operands;
    WEFT_ARRAY(struct weft_net_operand) net; /* by stream */
    bool needs_phase, needs_queue, out_of_memory;
};

void weft_builder_reset(struct weft_builder *builder);
void weft_builder_free(struct weft_builder *builder);

/** The program's number for the FIFO whose block 0 is at @p index in the table. */
uint8_t weft_builder_fifo(struct weft_builder *builder, uint32_t index);

/** The next instruction begins a phase, or a queue of the present one. */
void weft_builder_begin_phase(struct weft_builder *builder);
void weft_builder_begin_queue(struct weft_builder *builder);

/** Whether the present phase can take so many more. */
bool weft_builder_has_room(const struct weft_builder *builder, size_t queues);

void weft_builder_add(struct weft_builder *builder, struct weft_instruction instruction,
                      const struct weft_program_operand *operands);
void weft_builder_add_net(struct weft_builder *builder, struct weft_net_operand operand);

/** Settle builder->program. Its code can then be written. */
weft_status weft_builder_finish(struct weft_builder *builder);
void weft_builder_write(const struct weft_builder *builder, uint32_t *code);

/** The slice, from @p least to @p most bytes, that spreads @p bytes evenly over @p blocks. */
size_t weft_even_slice(size_t bytes, int blocks, size_t least, size_t most);

/** How many FIFOs of a net pool a program may have, if each is for @p blocks. */
uint32_t weft_net_fifos_for(const struct weft_fifos *fifos, enum weft_traffic traffic, int blocks);

static inline uint64_t weft_slices_of(const struct weft_instruction *instruction)
{
    return instruction->count ? (instruction->count - 1) / instruction->slice + 1 : 1;
}

#endif
