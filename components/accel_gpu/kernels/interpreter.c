/*
 * The kernels that run programs, on every GPU. Each queue of a phase has a group of warps, which go
 * through it side by side with no barrier, so that some move data while others wait or decode.
 */
#include "accel_gpu/kernels/lander.h"
#include "accel_gpu/kernels/load_state.h"
#include "accel_gpu/kernels/move_piece.h"

/** The warps that serve a queue, as 1 << group_bits groups of so many each. */
struct servers {
    uint32_t first, warps, group_bits;
};

/*
 * A queue whose share rounds to no warp borrows a neighbour's. Those that move no data borrow the
 * last ones.
 */
WEFT_INLINE struct servers servers_of(struct weft_program_queue queue, uint32_t index,
                                      struct weft_program_phase phase)
{
    uint32_t movers = WEFT_WARPS - phase.spares_warp;
    uint32_t first = (queue.first_share * movers + WEFT_ALL_SHARES / 2) / WEFT_ALL_SHARES;
    uint32_t end = (queue.end_share * movers + WEFT_ALL_SHARES / 2) / WEFT_ALL_SHARES;
    uint32_t most_bits = end - first > 3 ? 2 : end - first > 1;
    uint32_t group_bits = queue.group_bits < most_bits ? queue.group_bits : most_bits;
    uint32_t warps = (uint32_t)weft_min((end - first) >> group_bits,
                                        (queue.threads + WEFT_WARP - 1U) / WEFT_WARP);

    first = queue.threads ? (uint32_t)weft_min(first, movers - 1)
                          : WEFT_WARPS - 1 - (phase.spares_warp ? 0 : index % WEFT_WARPS);
    return (struct servers){ first, warps ? warps : 1, group_bits };
}

WEFT_INLINE void pass_piece(struct warp *self)
{
    if (self->advance) {
        self->cursor.done += self->advance;
    } else {
        bool is_last = self->flags & ENDS_INSTRUCTION;
        self->cursor.done = 0;
        self->cursor.slice = is_last ? 0 : self->cursor.slice + 1;
        self->cursor.at += is_last;
    }
    self->cursor.messages++;
}

/*
 * Move on to the first piece from here that is this block's. An instruction with no elements has
 * one empty piece. So has a block whose slice lies past the end, if another of its run still has
 * data.
 */
WEFT_INLINE bool seek(launch_arguments *launch, struct warp *self, struct piece *piece)
{
    struct cursor *cursor = &self->cursor;

    /* Or the compiler would keep copies of the last piece in 50 registers, and spill. */
    *piece = (struct piece){ .count = 0 };
    WEFT_NOT_UNROLLED
    for (; cursor->at < self->end; cursor->at++) {
        struct weft_instruction instruction = STATE->instructions[cursor->at];
        uint32_t position = weft_block_index() - (uint32_t)instruction.first_block;
        uint32_t turn = self->wave * STATE->chain.slices_per_wave + cursor->slice;
        uint64_t begin = (position + (uint64_t)turn * instruction.blocks) * instruction.slice;
        uint64_t run_begin = begin - STATE->position_in_run * instruction.slice;
        if (position >= instruction.blocks || (run_begin && run_begin >= instruction.count))
            continue;
        uint64_t after_begin = begin < instruction.count ? instruction.count - begin : 0;
        uint64_t left = weft_min(instruction.slice, after_begin) - cursor->done;
        piece->instruction = instruction;
        piece->offset = (begin + cursor->done) * instruction.size;
        piece->scratch_offset = cursor->slice * launch->program.scratch_bytes +
                                (uint32_t)cursor->done * instruction.size;
        piece->count = (uint32_t)weft_min(instruction.piece, left);
        bool has_next = cursor->slice + 1 < STATE->chain.slices_per_wave &&
                        run_begin + instruction.blocks * instruction.slice < instruction.count;
        self->flags =
            (self->flags & ~(uint32_t)ENDS_INSTRUCTION) | (has_next ? 0 : ENDS_INSTRUCTION);
        self->advance = left > instruction.piece ? instruction.piece : 0;
        return true;
    }
    return false;
}

/*
 * Move the queue's pieces until one is not ready. A warp leaves after one piece if it has other
 * queues to serve, or if it has reported a long wait and must now withdraw that report.
 */
WEFT_INLINE void run_queue(launch_arguments *launch, struct warp *self, enum arithmetic arithmetic)
{
    struct piece piece;

    for (bool goes_on = true; seek(launch, self, &piece);) {
        if ((self->cursor.messages & ((1U << self->group_bits) - 1)) != self->group_number) {
            pass_piece(self);
            continue;
        }
        if (!goes_on) {
            self->flags |= HAS_MORE;
            return;
        }
        struct outcome outcome = try_piece(launch, self, &piece, arithmetic);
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
        pass_piece(self);
        goes_on = !(self->flags & TAKES_TURNS) && self->spin.turns < WEFT_SPINS_PER_CHECK;
    }
}

WEFT_INLINE struct weft_program_queue queue_at(struct weft_program_phase phase, uint32_t index)
{
    return STATE->queues[phase.first_queue + index];
}

WEFT_INLINE struct cursor *kept_cursor(const struct warp *self)
{
    bool is_shared = self->group.warps << self->group_bits > 1;

    return &STATE->cursors[is_shared ? weft_warp_index() : WEFT_WARPS + self->queue];
}

WEFT_INLINE void take_up_queue(struct warp *self, struct weft_program_phase phase, uint32_t index,
                               struct servers servers)
{
    struct weft_program_queue queue = queue_at(phase, index);
    uint32_t place = weft_warp_index() - servers.first;

    self->queue = index;
    self->group = (struct weft_warp_group){ place >> servers.group_bits, servers.warps };
    self->group_bits = (uint16_t)servers.group_bits;
    self->group_number = (uint16_t)(place & ((1U << servers.group_bits) - 1));
    self->end = queue.end;
    self->flags &= ~(uint32_t)(HAS_OTHERS | TAKES_TURNS);
    if (self->flags & HAS_MORE || self->next_queues || self->searched < phase.nqueues)
        self->flags |= HAS_OTHERS | (queue.threads ? TAKES_TURNS : 0);
    self->cursor =
        self->flags & IS_FIRST_SWEEP ? (struct cursor){ .at = queue.first } : *kept_cursor(self);
}

/* Take up the next queue that the warp has a part in. Each lane looks at another queue. */
WEFT_INLINE bool next_queue(struct warp *self)
{
    struct weft_program_phase phase = STATE->phases[self->phase];

    while (self->next_queues || self->searched < phase.nqueues) {
        uint64_t lanes = self->next_queues ? self->next_queues : UINT64_MAX;
        self->searched += self->next_queues ? 0 : WEFT_WARP;
        uint32_t first = self->searched - WEFT_WARP, own = first + weft_lane_index();
        struct servers servers =
            servers_of(queue_at(phase, own < phase.nqueues ? own : 0), own, phase);
        bool serves = weft_warp_index() - servers.first < servers.warps << servers.group_bits;

        lanes &= weft_ballot(own < phase.nqueues && serves);
        self->next_queues = lanes & (lanes - 1);
        if (!lanes)
            continue;
        uint32_t lane = (uint32_t)__builtin_ctzll(lanes);
        take_up_queue(self, phase, first + lane,
                      (struct servers){ weft_shuffle(servers.first, lane),
                                        weft_shuffle(servers.warps, lane),
                                        weft_shuffle(servers.group_bits, lane) });
        return true;
    }
    return false;
}

WEFT_INLINE void run_phase(launch_arguments *launch, struct warp *self, enum arithmetic arithmetic)
{
    for (self->flags = IS_FIRST_SWEEP;; self->flags = 0) {
        for (self->searched = 0; next_queue(self);) {
            run_queue(launch, self, arithmetic);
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
        if (weft_block_index() - (uint32_t)each->first_block >= each->blocks)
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
    struct weft_fifo *kept = end_in_table(launch, STATE->fifos[index], STATE->position);
    uint64_t head = fifo->sends ? fifo->cached_head : 0;
    struct weft_spin spin = { 0, 0 };

    while (!fifo->is_net && head < fifo->awaited_head && !has_failed()) {
        head = load_head(fifo);
        if (head < fifo->awaited_head && weft_spin_is_long(&spin))
            report_wait(launch, last_send(index), &spin, true);
    }
    end_wait(launch, &spin);
    kept->step = fifo->step;
    kept->cached_head = head;
}

/* A net FIFO with a message that has yet to leave, or WEFT_NO_FIFO. */
WEFT_INLINE uint32_t unfinished_net_fifo(void)
{
    uint32_t found = WEFT_NO_FIFO;

    WEFT_EACH_IN_WARP(index, STATE->chain.nfifos) {
        const struct fifo_end *end = &STATE->ends[index];
        if (end->fifo.is_net && cached_head_of(end) < end->fifo.awaited_head)
            found = index;
    }
    uint64_t lanes = weft_ballot(found != WEFT_NO_FIFO);
    return lanes ? weft_shuffle(found, (uint32_t)__builtin_ctzll(lanes)) : WEFT_NO_FIFO;
}

/* One warp waits until the sends have left, or until the proxy says that it need not. */
WEFT_INLINE void finish_net_fifos(launch_arguments *launch)
{
    struct weft_spin spin = { 0, 0 };

    for (uint32_t index; (index = unfinished_net_fifo()) != WEFT_NO_FIFO;) {
        if (weft_ballot(*(volatile uint32_t *)&STATE->may_end || has_failed()))
            break;
        poll_proxy(launch);
        if (weft_spin_is_long(&spin))
            report_wait(launch, last_send(index), &spin, weft_lane_index() == 0);
        weft_sync_warp();
    }
    end_wait(launch, &spin);
    WEFT_EACH_IN_WARP(index, STATE->chain.nfifos) {
        const struct fifo_end *end = &STATE->ends[index];
        if (end->is_used && end->fifo.is_net)
            weft_store_relaxed((uint8_t *)launch->news_copy->news.words + end->fifo.count_at,
                               (uint8_t)end->fifo.step);
    }
}

WEFT_INLINE void run_program(launch_arguments *launch, enum arithmetic arithmetic)
{
    load_state(launch);
    weft_sync_block();
    for (struct warp self = { .phase = 0 }; STATE->chain.waves;) {
        if (!weft_ballot(has_failed()))
            run_phase(launch, &self, arithmetic);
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
    if (!STATE->awaits_reader)
        weft_release_stream();
    WEFT_EACH_IN_BLOCK(index, STATE->chain.nfifos)
        if (STATE->ends[index].is_used) /* else it may be another block's */
            finish_fifo(launch, index);
    if (!launch->program.news_words)
        return;
    weft_sync_block();
    if (weft_warp_index() == 0)
        finish_net_fifos(launch);
}

/*
 * The rarer types' arithmetic takes so many registers that the rest of the kernel spills. A spilled
 * register comes back from L2, since each acquire empties the block's own cache. So the programs
 * that can do without get kernels of their own.
 */
WEFT_EARLY_KERNEL(weft_run_copies, struct weft_program_launch, launch)
{
    run_program(launch, NO_ARITHMETIC);
}

WEFT_EARLY_KERNEL(weft_run_float_sums, struct weft_program_launch, launch)
{
    run_program(launch, FLOAT_SUMS);
}

WEFT_EARLY_KERNEL(weft_run_program, struct weft_program_launch, launch)
{
    run_program(launch, ALL_ARITHMETIC);
}
