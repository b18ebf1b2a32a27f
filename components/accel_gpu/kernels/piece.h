/* One warp's part of one piece of an instruction, and what comes of trying to move it. */
#ifndef WEFT_GPU_KERNELS_PIECE_H
#define WEFT_GPU_KERNELS_PIECE_H

#include "accel_gpu/kernels/fifo_end.h"

#define POLLS_PER_TRY 8

/** What a kernel can do beside copying. It is a constant in each. */
enum arithmetic {
    NO_ARITHMETIC,
    FLOAT_SUMS,
    ALL_ARITHMETIC,
};

struct piece {
    struct weft_instruction instruction;
    uint64_t offset;         /* bytes into the caller's buffers */
    uint32_t scratch_offset; /* and into the scratch */
    uint32_t count;
};

/* A warp that has other queues must not keep their warp groups waiting. */
WEFT_INLINE uint32_t polls_of(const struct warp *self)
{
    return self->flags & HAS_OTHERS ? 1 : POLLS_PER_TRY;
}

/** If the piece has not moved, the operand is the index of one that is to blame. */
struct outcome {
    enum readiness readiness;
    uint32_t operand;
};

WEFT_INLINE char *address_of(const struct piece *piece, struct weft_program_operand operand)
{
    return STATE->bases[operand.place] + operand.offset +
           (operand.place == WEFT_IN_SCRATCH ? piece->scratch_offset : piece->offset);
}

#endif
