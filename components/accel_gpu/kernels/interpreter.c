/*
 * The kernel that runs programs, on every GPU. Each queue of a phase has a group of warps, which go
 * through it side by side with no barrier, so that some move data while others wait or decode.
 */
#include "accel_gpu/kernels/lander.h"
#include "accel_gpu/kernels/load_state.h"
#include "accel_gpu/kernels/move_piece.h"

/*
 * The warps that serve a queue, and this warp's place among them, which may lie outside. A queue
 * whose share rounds to no warp borrows a neighbour's. Those that move no data borrow the last
 * ones.
 */
WEFT_INLINE struct weft_warp_group warp_group_of(struct weft_program_queue queue, uint32_t index,
                                                 struct weft_program_phase phase)
{
    uint32_t movers = WEFT_WARPS - phase.spares_warp;
    uint32_t first = (queue.first_share * movers + WEFT_ALL_SHARES / 2) / WEFT_ALL_SHARES;
    uint32_t end = (queue.end_share * movers + WEFT_ALL_SHARES / 2) / WEFT_ALL_SHARES;
    uint32_t warps = (uint32_t)weft_min(end - first, (queue.threads + WEFT_WARP - 1) / WEFT_WARP);

    first = queue.threads ? (uint32_t)weft_min(first, movers - 1)
                          : WEFT_WARPS - 1 - (phase.spares_warp ? 0 : index % WEFT_WARPS);
    return (struct weft_warp_group){ weft_warp_index() - first, warps ? warps : 1 };
}

/*
 * Move on to the first piece from here that is this block's. An instruction with no elements has
 * one empty piece. So has a block whose slice lies past the end, if another of its run still has
 * data.
 */
WEFT_INLINE bool seek(launch_arguments *launch, struct warp *self, struct piece *piece)
{
    struct cursor *cursor = &self->cursor;

    for (; cursor->at < self->end; cursor->at++, cursor->slice = 0) {
        struct weft_instruction instruction = STATE->instructions[cursor->at];
        uint32_t position = weft_block_index() - instruction.first_block;
        uint32_t turn = self->wave * STATE->chain.slices_per_wave + cursor->slice;
        uint64_t begin = (position + (uint64_t)turn * instruction.blocks) * instruction.slice;
        uint64_t run_begin = begin - STATE->position_in_run * instruction.slice;
        if (position >= instruction.blocks || cursor->slice >= STATE->chain.slices_per_wave ||
            (run_begin && run_begin >= instruction.count))
            continue;
        uint64_t after_begin = begin < instruction.count ? instruction.count - begin : 0;
        uint64_t left = weft_min(instruction.slice, after_begin) - cursor->done;
        piece->instruction = instruction;
        piece->offset = (begin + cursor->done) * instruction.size;
        piece->scratch_offset = cursor->slice * launch->program.scratch_bytes +
                                (uint32_t)cursor->done * instruction.size;
        piece->count = (uint32_t)weft_min(instruction.piece, left);
        piece->has_next = cursor->slice + 1 < STATE->chain.slices_per_wave &&
                          instruction.blocks * instruction.slice < after_begin;
        self->advance = left > instruction.piece ? instruction.piece : 0;
        return true;
    }
    return false;
}

/*
 * Move the queue's pieces until one is not ready. A warp leaves after one piece if it has other
 * queues to serve, or if it has reported a long wait and must now withdraw that report.
 */
WEFT_INLINE void run_queue(launch_arguments *launch, struct warp *self)
{
    struct piece piece;

    for (bool goes_on = true; seek(launch, self, &piece);) {
        if (!goes_on) {
            self->flags |= HAS_MORE;
            return;
        }
        struct outcome outcome = try_piece(launch, self, &piece);
        if (outcome.readiness != READY) {
            self->flags |= HAS_MORE;
            struct obstacle obstacle = { self->cursor.at,
                                         piece.instruction.first_operand + outcome.operand,
                                         self->cursor.messages };
            STATE->obstacles[weft_warp_index()] = obstacle;
            if (outcome.readiness == OTHER_TAG && weft_lane_index() == 0)
                report_mismatch(launch, obstacle);
            return;
        }
        self->flags |= HAS_MOVED;
        if (self->advance) {
            self->cursor.done += self->advance;
        } else {
            self->cursor.done = 0;
            self->cursor.slice++;
        }
        self->cursor.messages++;
        goes_on = !(self->flags & TAKES_TURNS) && self->spin.turns < WEFT_SPINS_PER_CHECK;
    }
}

WEFT_INLINE struct weft_program_queue queue_at(struct weft_program_phase phase, uint32_t index)
{
    return STATE->queues[phase.first_queue + index];
}

WEFT_INLINE struct cursor *kept_cursor(const struct warp *self)
{
    return &STATE->cursors[self->group.warps > 1 ? weft_warp_index() : WEFT_WARPS + self->queue];
}

/* Take up the next queue that the warp has a part in. Each lane looks at another queue. */
WEFT_INLINE bool next_queue(struct warp *self)
{
    struct weft_program_phase phase = STATE->phases[self->phase];

    for (; !self->next_queues; self->searched += WEFT_WARP) {
        if (self->searched >= phase.nqueues)
            return false;
        uint32_t own = self->searched + weft_lane_index();
        struct weft_warp_group group =
            warp_group_of(queue_at(phase, own < phase.nqueues ? own : 0), own, phase);
        self->next_queues = weft_ballot(own < phase.nqueues && group.index < group.warps);
        if (self->next_queues & (self->next_queues - 1) || phase.nqueues > WEFT_WARP)
            self->flags |= HAS_SEVERAL;
    }
    self->queue = self->searched - WEFT_WARP + (uint32_t)__builtin_ctzll(self->next_queues);
    self->next_queues &= self->next_queues - 1;

    struct weft_program_queue queue = queue_at(phase, self->queue);
    self->group = warp_group_of(queue, self->queue, phase);
    self->end = queue.end;
    self->flags &= ~(uint32_t)TAKES_TURNS;
    self->flags |= self->flags & HAS_SEVERAL && queue.threads ? TAKES_TURNS : 0;
    self->cursor =
        self->flags & IS_FIRST_SWEEP ? (struct cursor){ .at = queue.first } : *kept_cursor(self);
    return true;
}

WEFT_INLINE void run_phase(launch_arguments *launch, struct warp *self)
{
    for (self->flags = IS_FIRST_SWEEP;; self->flags = 0) {
        for (self->searched = 0; next_queue(self);) {
            run_queue(launch, self);
            weft_sync_warp();
            *kept_cursor(self) = self->cursor;
        }
        if (self->flags & HAS_MOVED)
            end_wait(launch, &self->spin);
        if (!(self->flags & HAS_MORE) || weft_ballot(has_failed()))
            return;
        if (!(self->flags & HAS_MOVED) && weft_spin_is_long_by(&self->spin, POLLS_PER_TRY))
            report_wait(launch, STATE->obstacles[weft_warp_index()], &self->spin,
                        weft_lane_index() == 0);
        weft_sync_warp();
    }
}

/* The last send on FIFO @p index, for a report to name. */
WEFT_INLINE struct obstacle last_send(uint32_t index)
{
    uint32_t at =
        (STATE->chain.operands_at - STATE->chain.instructions_at) / sizeof(struct weft_instruction);

    for (;;) {
        const struct weft_instruction *each = STATE->instructions + --at;
        if (weft_block_index() - each->first_block >= each->blocks)
            continue;
        WEFT_NOT_UNROLLED
        for (uint32_t i = each->first_operand; i < each->first_operand + each->noperands; i++)
            if (STATE->operands[i].fifo == index)
                return (struct obstacle){ at, i, 0 };
    }
}

/* Wait until what was sent by address has been read, and save the end for the next kernel. */
WEFT_INLINE void finish_fifo(launch_arguments *launch, uint32_t index)
{
    struct weft_fifo *fifo = &STATE->ends[index].fifo;
    struct weft_fifo *kept = &launch->fifos[STATE->fifos[index].index + STATE->position];
    uint64_t head = fifo->sends ? fifo->cached_head : 0;
    struct weft_spin spin = { 0, 0 };

    while (head < fifo->awaited_head && !has_failed()) {
        head = weft_load_relaxed(fifo->head);
        if (head < fifo->awaited_head && weft_spin_is_long(&spin))
            report_wait(launch, last_send(index), &spin, true);
    }
    end_wait(launch, &spin);
    kept->step = fifo->step;
    kept->cached_head = head;
}

WEFT_EARLY_KERNEL(weft_run_program, struct weft_program_launch, launch)
{
    load_state(launch);
    weft_sync_block();
    for (struct warp self = { .phase = 0 }; STATE->chain.waves;) {
        if (!weft_ballot(has_failed()))
            run_phase(launch, &self);
        weft_sync_block();
        WEFT_EACH_IN_BLOCK(index, STATE->chain.nfifos) {
            struct fifo_end *end = &STATE->ends[index];
            end->fifo.step += end->taken;
            end->is_used |= end->taken;
            end->taken = 0;
        }
        if (++self.phase == STATE->chain.nphases) {
            self.phase = 0;
            if (++self.wave == STATE->chain.waves)
                break;
        }
        if (has_failed()) /* nothing fails between the two barriers, so all threads agree */
            return;
        weft_sync_block();
    }
    WEFT_EACH_IN_BLOCK(index, STATE->chain.nfifos)
        if (STATE->ends[index].is_used) /* else it may be another block's */
            finish_fifo(launch, index);
}
