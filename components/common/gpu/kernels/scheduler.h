/*
 * The warp that decides what each round moves. Its lanes look at all queues at once, and take a
 * piece from each whose messages have come and whose slots are free.
 */
#ifndef WEFT_GPU_SCHEDULER_H
#define WEFT_GPU_SCHEDULER_H

#include "common/gpu/kernels/block_state.h"

struct scheduler {
    launch_arguments *launch;
    struct block_state *state;
    const char *code;
    uint32_t wave, phase; /* the next to enter */
    uint32_t first_turn;  /* of the wave in hand */
    uint32_t nqueues, width;
    bool has_more; /* the phase in hand */
    bool may_poll; /* a first send should not wait for a look at the receives */
};

#define CODE_ARRAY(self, type, at) ((const type *)((self)->code + (self)->launch->program.at))
#define INSTRUCTION(self, index)                                                                   \
    (CODE_ARRAY(self, struct weft_instruction, instructions_at) + (index))
#define OPERAND(self, instruction, index)                                                          \
    (CODE_ARRAY(self, struct weft_program_operand, operands_at) + (instruction)->first_operand +   \
     (index))

/* Move on to the first piece from here that is this block's. An empty message still has one. */
WEFT_INLINE void seek(const struct scheduler *self, struct cursor *cursor)
{
    for (; cursor->at < cursor->end; cursor->at++, cursor->turn = self->first_turn) {
        const struct weft_instruction *instruction = INSTRUCTION(self, cursor->at);
        uint32_t position = weft_block_index() - instruction->first_block;
        uint64_t begin =
            (position + (uint64_t)cursor->turn * instruction->blocks) * instruction->slice;
        if (position >= instruction->blocks ||
            cursor->turn - self->first_turn >= self->launch->program.lanes ||
            (begin && begin >= instruction->count))
            continue;
        cursor->begin = begin;
        cursor->count = (uint32_t)weft_min(
            instruction->piece,
            weft_min(instruction->slice, instruction->count - begin) - cursor->done);
        return;
    }
}

WEFT_INLINE bool is_at_end(const struct scheduler *self)
{
    return !self->has_more && self->wave == self->launch->program.waves;
}

WEFT_INLINE void enter_phase(struct scheduler *self, struct round *round)
{
    struct weft_program_phase phase =
        CODE_ARRAY(self, struct weft_program_phase, phases_at)[self->phase];
    bool has_more = false;

    self->first_turn = self->wave * self->launch->program.lanes;
    self->nqueues = phase.nqueues;
    self->width = phase.width;
    WEFT_EACH_IN_WARP(index, phase.nqueues) {
        struct weft_program_queue queue =
            CODE_ARRAY(self, struct weft_program_queue, queues_at)[phase.first_queue + index];
        struct cursor cursor = { .at = queue.first,
                                 .end = queue.end,
                                 .turn = self->first_turn,
                                 .first_pointer = queue.first_pointer };
        seek(self, &cursor);
        self->state->cursors[index] = cursor;
        round->moves[index].opcode = 0;
        has_more |= cursor.at < cursor.end;
        WEFT_NOT_UNROLLED
        for (uint32_t i = 0; i < queue.width; i++)
            self->state->queue_of[queue.first_pointer + i] = (uint8_t)index;
    }
    if (++self->phase == self->launch->program.nphases) {
        self->phase = 0;
        self->wave++;
    }
    weft_sync_warp();
    self->has_more = weft_ballot(has_more);
}

/** An operand of the next piece of a queue that has no move in the round yet. */
struct candidate {
    struct cursor *cursor; /* NULL if the pointer is no such operand's */
    const struct weft_instruction *instruction;
    struct weft_program_operand operand;
};

WEFT_INLINE struct candidate candidate_at(const struct scheduler *self, const struct round *round,
                                          uint32_t pointer)
{
    uint32_t queue = self->state->queue_of[pointer];
    struct cursor *cursor = &self->state->cursors[queue];
    struct candidate none = { 0 };

    if (cursor->at == cursor->end || round->moves[queue].opcode)
        return none;
    const struct weft_instruction *instruction = INSTRUCTION(self, cursor->at);
    uint32_t index = pointer - cursor->first_pointer;
    return index < instruction->noperands
               ? (struct candidate){ cursor, instruction, *OPERAND(self, instruction, index) }
               : none;
}

WEFT_INLINE void report(const struct scheduler *self, struct candidate of, uint32_t what)
{
    struct weft_program_report *to = &self->launch->reports[weft_block_index()];
    const struct weft_fifo *fifo = &self->state->fifos[of.operand.fifo];

    *to = (struct weft_program_report){ .count = of.instruction->count,
                                        .sequence = self->launch->sequence,
                                        .step = (uint32_t)fifo->step,
                                        .peer = of.operand.peer,
                                        .type = of.instruction->type,
                                        .sends = fifo->sends,
                                        .state = weft_load_relaxed(&to->state) };
    weft_fence_release();
    weft_store_relaxed(&to->state, what);
}

/* A receiver keeps in `known` the address word of a header that it has seen, with its top bit set.
 */
#define HEADER_SEEN (1ULL << 63)

enum readiness {
    READY,
    NOT_YET,
    OTHER_TAG,
};

WEFT_INLINE enum readiness readiness_of(const struct scheduler *self, struct candidate of)
{
    struct weft_fifo *fifo = &self->state->fifos[of.operand.fifo];
    uint64_t step = fifo->step;

    if (fifo->sends ? step - fifo->known < fifo->nslots : fifo->known != 0)
        return READY;
    if (fifo->sends) {
        fifo->known = weft_load_relaxed(fifo->head);
        return step - fifo->known < fifo->nslots ? READY : NOT_YET;
    }
    if (!self->may_poll)
        return NOT_YET;
    weft_line header = weft_poll_line(header_of(fifo, step));
    if (!WEFT_HEADER_IS_OF(step, header[0], header[1]))
        return NOT_YET;
    if (header[0] >> 32 != (of.instruction->tag ^ self->launch->signature))
        return OTHER_TAG;
    weft_acquire_polled();
    fifo->known = HEADER_SEEN | header[1] >> WEFT_HEADER_FLAG_BITS;
    return READY;
}

WEFT_INLINE char *address_of(const struct scheduler *self, struct candidate of)
{
    const struct cursor *cursor = of.cursor;
    uint64_t offset = of.operand.place == WEFT_IN_SCRATCH
                          ? (cursor->turn - self->first_turn) * self->launch->program.scratch_bytes
                          : cursor->begin * of.instruction->size;

    return self->state->bases[of.operand.place] + of.operand.offset + offset +
           cursor->done * of.instruction->size;
}

/* Use up the next message of the operand's FIFO, and return where its data is or goes. */
WEFT_INLINE char *take_message(const struct scheduler *self, struct candidate of,
                               weft_line *notices)
{
    struct weft_fifo *fifo = &self->state->fifos[of.operand.fifo];
    uint64_t step = fifo->step++;
    char *slot = slot_of(fifo, step) +
                 (of.instruction->opcode >= WEFT_OPCODE_SEND_LINES ? fifo->data_bytes : 0);

    fifo->is_used = true;
    if (!fifo->sends) {
        uintptr_t address = fifo->known & ~HEADER_SEEN;
        fifo->known = 0;
        notices[of.operand.fifo][0] = step + 1;
        return address ? (char *)address : slot; /* NOLINT(performance-no-int-to-ptr) */
    }
    char *address = of.operand.place == WEFT_IN_SLOT ? NULL : address_of(self, of);
    weft_line header = { WEFT_HEADER_TAG_WORD(step, of.instruction->tag ^ self->launch->signature),
                         WEFT_HEADER_ADDRESS_WORD(step, (uintptr_t)address) };
    if (of.operand.is_settled)
        weft_store_line(header_of(fifo, step), header);
    else
        notices[of.operand.fifo] = header;
    if (address || fifo->drains)
        fifo->awaited = step + 1;
    return slot;
}

WEFT_INLINE void add_move(const struct scheduler *self, struct round *round, uint32_t queue,
                          struct cursor *cursor)
{
    const struct weft_instruction *instruction = INSTRUCTION(self, cursor->at);
    uint32_t opcode = instruction->opcode;
    uint32_t bytes = instruction->nto ? cursor->count * instruction->size : 0;
    struct move move = { .count = bytes,
                         .detail = instruction->partials,
                         .first_pointer = (uint16_t)cursor->first_pointer,
                         .opcode = instruction->opcode,
                         .nfrom = instruction->nfrom,
                         .nto = instruction->nto };
    uint32_t tiles = (bytes + WEFT_TILE_BYTES - 1) / WEFT_TILE_BYTES;

    if (opcode >= WEFT_OPCODE_SEND_LINES) {
        uint8_t fifo = OPERAND(self, instruction, opcode == WEFT_OPCODE_SEND_LINES)->fifo;
        move.detail = weft_flag_of(self->state->fifos[fifo].step);
        tiles = (bytes + WEFT_LINE_TILE_BYTES - 1) / WEFT_LINE_TILE_BYTES;
    } else if (opcode != WEFT_OPCODE_COPY) {
        move.count = cursor->count;
        tiles = (bytes + WEFT_REDUCE_TILE_BYTES - 1) / WEFT_REDUCE_TILE_BYTES;
    }
    /* Each move starts at the warp after the last one's last tile, which spreads a round evenly. */
    move.first_warp =
        (uint8_t)(__atomic_fetch_add(&round->tiles, tiles, __ATOMIC_RELAXED) % WORKERS);
    move.warps = (uint8_t)weft_min(tiles, WORKERS);
    round->moves[queue] = move;

    cursor->done += cursor->count;
    if (cursor->done == weft_min(instruction->slice, instruction->count - cursor->begin)) {
        cursor->done = 0;
        cursor->turn++;
    }
    seek(self, cursor);
}

/* Of the operands that are in @p state, have the first one reported as @p what. */
WEFT_INLINE bool report_first(const struct scheduler *self, const struct round *round,
                              enum readiness state, bool sends, uint32_t what)
{
    WEFT_NOT_UNROLLED
    for (uint32_t pointer = 0; pointer < self->width; pointer++) {
        struct candidate each = candidate_at(self, round, pointer);
        if (!each.cursor || each.operand.fifo == WEFT_NO_FIFO ||
            self->state->fifos[each.operand.fifo].sends != sends ||
            readiness_of(self, each) != state)
            continue;
        report(self, each, what);
        return true;
    }
    return false;
}

enum {
    ADDED = 1,   /* a move */
    IS_OPEN = 2, /* a queue may still add one to the round */
    MISMATCH = 4,
};

WEFT_INLINE uint32_t look_at_queues(struct scheduler *self, struct round *round, weft_line *notices)
{
    bool added = false, is_open = false, has_more = false, mismatch = false;

    WEFT_EACH_IN_WARP(pointer, self->width) {
        struct candidate each = candidate_at(self, round, pointer);
        enum readiness readiness =
            each.cursor && each.operand.fifo != WEFT_NO_FIFO ? readiness_of(self, each) : READY;
        mismatch |= readiness == OTHER_TAG;
        if (readiness != READY)
            each.cursor->is_blocked = true;
    }
    weft_sync_warp();
    WEFT_EACH_IN_WARP(pointer, self->width) {
        struct candidate each = candidate_at(self, round, pointer);
        if (each.cursor && !each.cursor->is_blocked)
            round->pointers[pointer] = each.operand.fifo == WEFT_NO_FIFO
                                           ? address_of(self, each)
                                           : take_message(self, each, notices);
    }
    weft_sync_warp();
    WEFT_EACH_IN_WARP(queue, self->nqueues) {
        struct cursor cursor = self->state->cursors[queue];
        if (cursor.at < cursor.end && !cursor.is_blocked && !round->moves[queue].opcode) {
            add_move(self, round, queue, &cursor);
            added = true;
        }
        is_open |= cursor.is_blocked;
        has_more |= cursor.at < cursor.end;
        cursor.is_blocked = false;
        self->state->cursors[queue] = cursor;
    }
    weft_sync_warp();
    self->may_poll = true;
    self->has_more = weft_ballot(has_more);
    return (weft_ballot(added) ? ADDED : 0) | (weft_ballot(is_open) ? IS_OPEN : 0) |
           (weft_ballot(mismatch) ? MISMATCH : 0);
}

/* Say why nothing moves, and return whether to give up. */
WEFT_INLINE bool explain_wait(const struct scheduler *self, const struct round *round,
                              struct weft_spin *spin, bool mismatch)
{
    bool ends = mismatch;

    if (weft_lane_index() == 0) {
        WEFT_NOT_UNROLLED
        for (uint32_t sends = 0; sends < 2; sends++)
            if (report_first(self, round, mismatch ? OTHER_TAG : NOT_YET, sends,
                             mismatch ? WEFT_REPORT_MISMATCH : WEFT_REPORT_WAITING))
                break;
        if (mismatch) {
            weft_fence_release();
            weft_store_relaxed(self->launch->watchdog.abort_flag, (uint32_t)WEFT_KERNEL_ABORTED);
        }
        ends |= weft_spin_must_end(spin, self->launch->watchdog);
        if (ends)
            give_up(self->launch, self->state);
    }
    weft_sync_warp();
    return weft_ballot(ends);
}

WEFT_INLINE void end_wait(const struct scheduler *self, const struct weft_spin *spin)
{
    if (spin->turns >= WEFT_SPINS_PER_CHECK && !has_failed(self->state))
        weft_store_relaxed(&self->launch->reports[weft_block_index()].state, 0U);
}

/*
 * Fill @p round while the workers do the one @p before. It may wait for a peer only if that one is
 * empty, since the peer may be waiting to hear of it.
 */
WEFT_INLINE void schedule(struct scheduler *self, struct round *round, const struct round *before,
                          weft_line *notices)
{
    struct weft_spin spin = { 0, 0 };
    bool has_moves = false;

    WEFT_EACH_IN_WARP(queue, self->nqueues)
        round->moves[queue].opcode = 0;
    round->tiles = 0;
    weft_sync_warp();
    while (!self->has_more && !is_at_end(self))
        enter_phase(self, round);
    while (self->has_more && !weft_ballot(has_failed(self->state))) {
        uint32_t found = look_at_queues(self, round, notices);
        has_moves |= found & ADDED;
        bool is_idle = !weft_ballot(*(const volatile uint32_t *)&before->busy);
        if (!(found & MISMATCH) &&
            (!(found & IS_OPEN) || (is_idle && (has_moves || before->nqueues))))
            break;
        if ((found & MISMATCH || weft_spin_is_long(&spin)) &&
            explain_wait(self, round, &spin, found & MISMATCH))
            break;
    }
    end_wait(self, &spin);
    round->nqueues = has_moves ? self->nqueues : 0;
    round->busy = has_moves ? WORKERS : 0;
    round->is_last = is_at_end(self) || weft_ballot(has_failed(self->state));
}

/* Looking at the heads now spares the next launch the wait. */
WEFT_INLINE void save_fifos(const struct scheduler *self)
{
    WEFT_EACH_IN_WARP(index, self->launch->program.nfifos) {
        const struct weft_fifo *fifo = &self->state->fifos[index];
        struct weft_fifo *kept =
            &self->launch->fifos[((const uint32_t *)self->code)[index] + weft_block_index()];
        if (!fifo->is_used)
            continue; /* it may be another block's */
        kept->step = fifo->step;
        if (fifo->sends && fifo->step - fifo->known >= fifo->nslots / 2)
            kept->known = fifo->drains ? fifo->step : weft_load_relaxed(fifo->head);
    }
}

/* The last send on FIFO @p index, for a report. */
WEFT_INLINE struct candidate last_send(const struct scheduler *self, uint32_t index)
{
    const struct weft_program *program = &self->launch->program;
    const struct weft_instruction *each =
        (const struct weft_instruction *)(self->code + program->operands_at);

    for (;;) {
        each--;
        if (weft_block_index() - each->first_block >= each->blocks)
            continue;
        for (uint32_t i = 0; i < each->noperands; i++)
            if (OPERAND(self, each, i)->fifo == index)
                return (struct candidate){ NULL, each, *OPERAND(self, each, i) };
    }
}

/* Data that is read where it lies goes back to the caller with the kernel's end. */
WEFT_INLINE void await_readers(const struct scheduler *self)
{
    WEFT_EACH_IN_WARP(index, self->launch->program.nfifos) {
        const struct weft_fifo *fifo = &self->state->fifos[index];
        struct weft_spin spin = { 0, 0 };

        while (fifo->awaited && !has_failed(self->state) &&
               weft_load_relaxed(fifo->head) < fifo->awaited) {
            if (!weft_spin_is_long(&spin))
                continue;
            report(self, last_send(self, index), WEFT_REPORT_WAITING);
            if (weft_spin_must_end(&spin, self->launch->watchdog))
                give_up(self->launch, self->state);
        }
        end_wait(self, &spin);
    }
}

#endif
