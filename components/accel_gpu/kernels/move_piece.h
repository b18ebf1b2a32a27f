/* Moves a piece between buffers and slots. Nothing here waits for long. */
#ifndef WEFT_GPU_KERNELS_MOVE_PIECE_H
#define WEFT_GPU_KERNELS_MOVE_PIECE_H

#include "accel_gpu/kernels/move_ll.h"
#include "accel_gpu/kernels/net_end.h"

/* The first warps of a group get one tile more of most pieces, so the order rotates. */
WEFT_INLINE uint32_t place_in_group(const struct warp *self)
{
    uint32_t earlier = self->cursor.messages >> self->group_bits;

    return earlier ? (self->group.index + earlier) % self->group.warps : self->group.index;
}

/* The block's part of the slot of the queue's message with this @p number. */
WEFT_INLINE char *part_of_slot(struct weft_program_operand operand, uint32_t number)
{
    const struct weft_fifo *fifo = &STATE->ends[operand.slot_fifo].fifo;
    char *slot = slot_of(fifo, fifo->step + number);

    return fifo->is_net ? slot + STATE->position_in_run * operand.offset : slot;
}

/* Poll a FIFO within the host a few times. A message that has come gives *data its address. */
WEFT_INLINE enum readiness poll_peer(const struct warp *self, struct fifo_end *end, uint32_t tag,
                                     char **data)
{
    uint64_t step = end->fifo.step + self->cursor.messages;
    enum readiness readiness;

    for (uint32_t polls = polls_of(self);; weft_relax()) {
        if (end->fifo.sends)
            readiness = slot_is_free(end, step) ? READY : NOT_YET;
        else
            readiness = look_for_message(end, step, tag, data);
        if (readiness != NOT_YET || !--polls)
            break;
    }
    /* A poll queues behind the block's loads, so one warp looks for the next message now. */
    if (readiness == READY && !end->fifo.sends && !(self->flags & ENDS_INSTRUCTION) &&
        !self->group_bits && place_in_group(self) == self->group.warps - 1)
        look_ahead(end, self->cursor.messages, tag);
    return readiness;
}

/* Each lane finds out where one operand is. The outcome is the worst that any has met. */
WEFT_INLINE struct outcome find_operands(launch_arguments *launch, struct warp *self,
                                         const struct piece *piece, char **pointers)
{
    struct outcome own = { READY, 0 };

    WEFT_EACH_IN_WARP(index, piece->instruction.noperands) {
        struct weft_program_operand operand =
            STATE->operands[piece->instruction.first_operand + index];

        pointers[index] = operand.place == WEFT_IN_SLOT
                              ? part_of_slot(operand, self->cursor.messages)
                              : address_of(piece, operand);
        if (operand.fifo == WEFT_NO_FIFO)
            continue;
        struct fifo_end *end = &STATE->ends[operand.fifo];
        enum readiness readiness;
        if (end->fifo.is_net)
            readiness =
                net_is_ready(end, end->fifo.step + self->cursor.messages) ? READY : AWAITS_PROXY;
        else
            readiness =
                poll_peer(self, end, piece->instruction.tag ^ launch->signature, &pointers[index]);
        if (readiness > own.readiness)
            own = (struct outcome){ readiness, index };
    }
    if (!weft_ballot(own.readiness != READY))
        return own;
    uint64_t lanes = weft_ballot(own.readiness == OTHER_TAG);
    if (!lanes)
        lanes = weft_ballot(own.readiness == AWAITS_PROXY);
    if (!lanes)
        lanes = weft_ballot(own.readiness == NOT_YET);
    uint32_t lane = (uint32_t)__builtin_ctzll(lanes);
    return (struct outcome){ (enum readiness)weft_shuffle(own.readiness, lane),
                             weft_shuffle(own.operand, lane) };
}

WEFT_INLINE struct outcome await_operands(launch_arguments *launch, struct warp *self,
                                          const struct piece *piece, char **pointers)
{
    for (uint32_t polls = polls_of(self);; polls--) {
        struct outcome outcome = find_operands(launch, self, piece, pointers);
        if (outcome.readiness != AWAITS_PROXY || !polls)
            return outcome;
        poll_proxy(launch);
    }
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
        if (!has_moved)
            weft_fence_earlier_kernels(); /* NOLINT(bugprone-branch-clone): only on a CPU */
        else if (end->fifo.is_net && !end->fifo.is_pinned)
            weft_fence_device();
        else
            weft_fence_release();
        post_header(end, step, instruction->tag ^ launch->signature,
                    needs_address ? STATE->pointers[weft_warp_index()][index] : NULL);
    }
}

WEFT_INLINE void move_data(const struct piece *piece, char *const *pointers,
                           struct weft_warp_group group, enum arithmetic arithmetic)
{
    const struct weft_instruction *instruction = &piece->instruction;

    if (arithmetic != NO_ARITHMETIC && instruction->opcode != WEFT_OPCODE_COPY) {
        weft_reduce_operands(
            &STATE->reducers[instruction->only_adds],
            (struct weft_operands){
                pointers, piece->count, instruction->partials, instruction->nfrom, instruction->nto,
                instruction->opcode == WEFT_OPCODE_REDUCE_TO_PARTIAL, arithmetic == FLOAT_SUMS },
            group);
        return;
    }
    uint32_t is_there = pointers[0] == pointers[1]; /* the net has put it in its place */
    if (instruction->nto > is_there)
        weft_copy(pointers + is_there, instruction->nto - is_there,
                  piece->count * instruction->size, group);
}

WEFT_INLINE struct outcome try_piece(launch_arguments *launch, struct warp *self,
                                     const struct piece *piece, enum arithmetic arithmetic)
{
    char **pointers = STATE->pointers[weft_warp_index()];

    if (piece->instruction.opcode == WEFT_OPCODE_SEND_LL)
        return send_ll(launch, self, piece);
    if (piece->instruction.opcode >= WEFT_OPCODE_RECV_LL)
        return receive_ll(launch, self, piece, arithmetic);
    struct outcome outcome = await_operands(launch, self, piece, pointers);
    if (outcome.readiness != READY)
        return outcome;
    if (piece->instruction.awaits_data) {
        weft_fence_block(); /* another warp may have made the poll */
        weft_acquire_polled();
    }
    /* The warp parks its state in shared memory, since moving data needs all the registers. */
    STATE->warps[weft_warp_index()] = *self;
    weft_sync_warp();
    if (piece->instruction.has_early_header && self->group.index == 0)
        tell_peers(launch, self, false);
    move_data(piece, pointers, (struct weft_warp_group){ place_in_group(self), self->group.warps },
              arithmetic);
    weft_sync_warp();
    *self = STATE->warps[weft_warp_index()];
    tell_peers(launch, self, true);
    return (struct outcome){ READY, 0 };
}

#endif
