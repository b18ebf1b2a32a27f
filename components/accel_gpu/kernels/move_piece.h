/* Moves a piece between buffers and slots. Nothing here waits for long. */
#ifndef WEFT_GPU_KERNELS_MOVE_PIECE_H
#define WEFT_GPU_KERNELS_MOVE_PIECE_H

#include "accel_gpu/kernels/move_ll.h"

/* The first warps of a group get one tile more of most pieces, so the order rotates. */
WEFT_INLINE uint32_t place_in_group(const struct warp *self)
{
    return self->cursor.messages ? (self->group.index + self->cursor.messages) % self->group.warps
                                 : self->group.index;
}

/* The lanes find out where the operands are, each for one. */
WEFT_INLINE struct outcome find_operands(launch_arguments *launch, struct warp *self,
                                         const struct piece *piece, char **pointers)
{
    struct outcome own = { READY, 0 };
    bool looks_ahead = piece->has_next && place_in_group(self) == self->group.warps - 1;

    WEFT_EACH_IN_WARP(index, piece->instruction.noperands) {
        struct weft_program_operand operand =
            STATE->operands[piece->instruction.first_operand + index];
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
                    pointers[index] =
                        slot_of(&end->fifo, step) +
                        (end->fifo.is_net ? STATE->position_in_run * operand.offset : 0);
            }
            if (readiness != NOT_YET || !--polls)
                break;
        }
        /* A poll queues behind the block's loads, so one warp looks for the next message now. */
        if (looks_ahead && readiness == READY && operand.fifo != WEFT_NO_FIFO &&
            index < piece->instruction.nfrom)
            look_ahead(&STATE->ends[operand.fifo], self->cursor.messages,
                       piece->instruction.tag ^ launch->signature);
        own = readiness > own.readiness ? (struct outcome){ readiness, index } : own;
    }
    uint64_t lanes = weft_ballot(own.readiness == OTHER_TAG);
    enum readiness worst = lanes ? OTHER_TAG : NOT_YET;
    lanes = lanes ? lanes : weft_ballot(own.readiness == NOT_YET);
    if (!lanes)
        return (struct outcome){ READY, 0 };
    return (struct outcome){ worst, weft_shuffle(own.operand, (uint32_t)__builtin_ctzll(lanes)) };
}

/*
 * Post the headers of the piece's sends, and give back the slots of its receives. Before the data
 * has moved, only those headers go that point to data which is ready where it lies.
 */
WEFT_INLINE void tell_peers(launch_arguments *launch, const struct warp *self, bool has_moved)
{
    const struct weft_instruction *instruction = STATE->instructions + self->cursor.at;

    WEFT_EACH_IN_WARP(index, instruction->noperands) {
        struct weft_program_operand operand = STATE->operands[instruction->first_operand + index];
        if (operand.fifo == WEFT_NO_FIFO || operand.header_goes_first == has_moved)
            continue;
        struct fifo_end *end = &STATE->ends[operand.fifo];
        uint64_t step = end->fifo.step + self->cursor.messages;
        bool needs_address = end->fifo.sends && (operand.place != WEFT_IN_SLOT || end->fifo.is_net);
        count_message(end, self, needs_address);
        if (has_moved && !arrive(end, step, self->group.warps))
            continue;
        if (!end->fifo.sends) {
            give_slot_back(end, step);
            continue;
        }
        if (has_moved)
            weft_fence_release();
        post_header(end, step, instruction->tag ^ launch->signature,
                    needs_address ? STATE->pointers[weft_warp_index()][index] : NULL);
    }
}

WEFT_INLINE void move_data(const struct piece *piece, char *const *pointers,
                           struct weft_warp_group group)
{
    const struct weft_instruction *instruction = &piece->instruction;

    if (instruction->opcode != WEFT_OPCODE_COPY) {
        weft_reduce_operands(
            &STATE->reducers[instruction->only_adds],
            (struct weft_operands){ pointers, piece->count, instruction->partials,
                                    instruction->nfrom, instruction->nto,
                                    instruction->opcode == WEFT_OPCODE_REDUCE_TO_PARTIAL },
            group);
        return;
    }
    uint32_t is_there = pointers[0] == pointers[1]; /* the net has put it in its place */
    if (instruction->nto > is_there)
        weft_copy(pointers + is_there, instruction->nto - is_there,
                  piece->count * instruction->size, group);
}

WEFT_INLINE struct outcome try_piece(launch_arguments *launch, struct warp *self,
                                     const struct piece *piece)
{
    char **pointers = STATE->pointers[weft_warp_index()];

    if (piece->instruction.opcode == WEFT_OPCODE_SEND_LL)
        return send_ll(launch, self, piece);
    if (piece->instruction.opcode >= WEFT_OPCODE_RECV_LL)
        return receive_ll(launch, self, piece);
    struct outcome outcome = find_operands(launch, self, piece, pointers);
    if (outcome.readiness != READY)
        return outcome;
    if (piece->instruction.awaits_data)
        weft_acquire_polled();
    /* The warp parks its state in shared memory, since moving data needs all the registers. */
    STATE->warps[weft_warp_index()] = *self;
    weft_sync_warp();
    if (piece->instruction.has_early_header && self->group.index == 0)
        tell_peers(launch, self, false);
    move_data(piece, pointers, (struct weft_warp_group){ place_in_group(self), self->group.warps });
    weft_sync_warp();
    *self = STATE->warps[weft_warp_index()];
    tell_peers(launch, self, true);
    return (struct outcome){ READY, 0 };
}

#endif
