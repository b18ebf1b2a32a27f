/* One warp's part of one piece of an instruction. Nothing here waits for long. */
#ifndef WEFT_GPU_KERNELS_PIECE_H
#define WEFT_GPU_KERNELS_PIECE_H

#include "common/gpu/kernels/fifo_end.h"

#define POLLS_PER_TRY 8

struct piece {
    struct weft_instruction instruction;
    uint64_t offset;         /* bytes into the caller's buffers */
    uint32_t scratch_offset; /* and into the scratch */
    uint32_t count;
};

/* A warp that has other queues must not keep their crews waiting. */
WEFT_INLINE uint32_t polls_of(const struct warp *self)
{
    return self->flags & HAS_SEVERAL ? 1 : POLLS_PER_TRY;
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

WEFT_INLINE struct outcome send_lines(launch_arguments *launch, struct warp *self, const struct piece *piece)
{
    const struct weft_program_operand *operands =
        OPERANDS(launch) + piece->instruction.first_operand;
    struct fifo_end *end = &STATE->ends[operands[1].fifo];
    uint64_t step = end->fifo.step + self->cursor.messages;
    bool is_first = weft_lane_index() == 0;

    if (!weft_ballot(is_first && slot_is_free(end, step)))
        return (struct outcome){ NOT_YET, 1 };
    if (is_first && self->crew.index == 0) {
        post_header(end, step, piece->instruction.tag ^ launch->signature, NULL);
        end->taken = self->cursor.messages + 1;
    }
    weft_send_lines(lines_of(&end->fifo, step), address_of(piece, operands[0]),
                    piece->count * piece->instruction.size, weft_flag_of(step + 1), self->crew);
    return (struct outcome){ READY, 0 };
}

/* The header is loaded beside the lines, so that it adds nothing to the wait. */
WEFT_INLINE struct outcome receive_lines(launch_arguments *launch, struct warp *self, const struct piece *piece)
{
    const struct weft_program_operand *operands =
        OPERANDS(launch) + piece->instruction.first_operand;
    struct fifo_end *end = &STATE->ends[operands[0].fifo];
    uint64_t step = end->fifo.step + self->cursor.messages;
    char *to = address_of(piece, operands[1]);

    for (uint32_t polls = polls_of(self);; weft_relax()) {
        weft_line header = weft_load_line(header_of(&end->fifo, step));
        bool is_whole =
            weft_try_lines(to, lines_of(&end->fifo, step), piece->count * piece->instruction.size,
                           weft_flag_of(step + 1), self->crew, 1);
        enum readiness readiness =
            judge_header(header, step, piece->instruction.tag ^ launch->signature);
        if (!weft_ballot(!is_whole || readiness != READY))
            break;
        if (!--polls)
            return (struct outcome){ weft_ballot(readiness == OTHER_TAG) ? OTHER_TAG : NOT_YET, 0 };
    }
    if (weft_lane_index() == 0 && arrive(end, step, self->crew.warps)) {
        end->taken = self->cursor.messages + 1;
        end->fifo.known = 0; /* before that header's flag comes round again */
        give_slot_back(&end->fifo, step);
    }
    return (struct outcome){ READY, 0 };
}

/* The lanes find out where the operands are, each for one. */
WEFT_INLINE struct outcome find_operands(launch_arguments *launch, struct warp *self, const struct piece *piece,
                                         char **pointers)
{
    struct outcome own = { READY, 0 };

    WEFT_EACH_IN_WARP(index, piece->instruction.noperands) {
        struct weft_program_operand operand =
            OPERANDS(launch)[piece->instruction.first_operand + index];
        enum readiness readiness = READY;

        if (operand.place != WEFT_IN_SLOT)
            pointers[index] = address_of(piece, operand);
        for (uint32_t polls = polls_of(self); operand.fifo != WEFT_NO_FIFO; weft_relax()) {
            struct fifo_end *end = &STATE->ends[operand.fifo];
            uint64_t step = end->fifo.step + self->cursor.messages;
            if (index < piece->instruction.nfrom) {
                readiness = look_for_message(end, step, piece->instruction.tag ^ launch->signature,
                                             &pointers[index]);
            } else {
                readiness = slot_is_free(end, step) ? READY : NOT_YET;
                if (operand.place == WEFT_IN_SLOT)
                    pointers[index] = slot_of(&end->fifo, step);
            }
            if (readiness != NOT_YET || !--polls)
                break;
        }
        own = readiness > own.readiness ? (struct outcome){ readiness, index } : own;
    }
    uint64_t lanes = weft_ballot(own.readiness == OTHER_TAG);
    enum readiness worst = lanes ? OTHER_TAG : NOT_YET;
    lanes = lanes ? lanes : weft_ballot(own.readiness == NOT_YET);
    if (!lanes)
        return (struct outcome){ READY, 0 };
    return (struct outcome){ worst, weft_shuffle(own.operand, (uint32_t)__builtin_ctzll(lanes)) };
}

/* Before the data has moved, a header that speaks for no store can go; and after, all the rest. */
WEFT_INLINE void tell_peers(launch_arguments *launch, const struct warp *self, bool has_moved)
{
    const struct weft_instruction *instruction = INSTRUCTIONS(launch) + self->cursor.at;

    WEFT_EACH_IN_WARP(index, instruction->noperands) {
        struct weft_program_operand operand = OPERANDS(launch)[instruction->first_operand + index];
        if (operand.fifo == WEFT_NO_FIFO || operand.is_settled == has_moved)
            continue;
        struct fifo_end *end = &STATE->ends[operand.fifo];
        uint64_t step = end->fifo.step + self->cursor.messages;
        if (has_moved && !arrive(end, step, self->crew.warps))
            continue;
        end->taken = self->cursor.messages + 1;
        if (!end->fifo.sends) {
            give_slot_back(&end->fifo, step);
            continue;
        }
        if (has_moved)
            weft_fence_release();
        post_header(end, step, instruction->tag ^ launch->signature,
                    operand.place == WEFT_IN_SLOT ? NULL : STATE->pointers[weft_warp_index()][index]);
    }
}

WEFT_INLINE void move_data(const struct piece *piece, char *const *pointers, struct weft_crew crew)
{
    const struct weft_instruction *instruction = &piece->instruction;

    if (instruction->opcode != WEFT_OPCODE_COPY) {
        weft_reduce_operands(
            &STATE->reducer,
            (struct weft_operands){ pointers, piece->count, instruction->partials,
                                    instruction->nfrom, instruction->nto,
                                    instruction->opcode == WEFT_OPCODE_REDUCE_TO_PARTIAL },
            crew);
        return;
    }
    uint32_t is_there = pointers[0] == pointers[1]; /* the net has put it in its place */
    if (instruction->nto > is_there)
        weft_copy(pointers + is_there, instruction->nto - is_there,
                  piece->count * instruction->size, crew);
}

WEFT_INLINE struct outcome try_piece(launch_arguments *launch, struct warp *self,
                                     const struct piece *piece)
{
    char **pointers = STATE->pointers[weft_warp_index()];

    if (piece->instruction.opcode == WEFT_OPCODE_SEND_LINES)
        return send_lines(launch, self, piece);
    if (piece->instruction.opcode == WEFT_OPCODE_RECV_LINES)
        return receive_lines(launch, self, piece);
    struct outcome outcome = find_operands(launch, self, piece, pointers);
    if (outcome.readiness != READY)
        return outcome;
    if (piece->instruction.awaits_data)
        weft_acquire_polled();
    /* The loads in flight need all the registers. */
    STATE->warps[weft_warp_index()] = *self;
    weft_sync_warp();
    if (piece->instruction.has_settled && self->crew.index == 0)
        tell_peers(launch, self, false);
    /* The tiles seldom come out even, so the warps take turns at having one more. */
    move_data(piece, pointers,
              (struct weft_crew){ (self->crew.index + self->cursor.messages) % self->crew.warps,
                                  self->crew.warps });
    weft_sync_warp();
    *self = STATE->warps[weft_warp_index()];
    tell_peers(launch, self, true);
    return (struct outcome){ READY, 0 };
}

#endif
