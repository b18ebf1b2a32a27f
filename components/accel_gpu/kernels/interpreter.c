/*
 * The kernel that runs programs, on every GPU. Each queue of a phase has a crew of warps, which go
 * through it side by side with no barrier, so that some move data while others wait or decode.
 */
#include "accel_gpu/kernels/lander.h"
#include "accel_gpu/kernels/move_piece.h"

#define FIFO_VECTORS (sizeof(struct weft_fifo) / sizeof(weft_vector))
_Static_assert(FIFO_VECTORS == WEFT_FIFO_MAX_SLOTS, "a thread loads one and clears the other");

WEFT_INLINE uint32_t code_word(launch_arguments *launch, uint32_t index)
{
    if (launch->pinned_code)
        return weft_load_relaxed(launch->pinned_code + index);
    return launch->code[index];
}

/* Where the block's end of the program's FIFO @p number is, in the table. */
WEFT_INLINE uint32_t end_index(uint32_t word)
{
    struct weft_program_fifo fifo;

    __builtin_memcpy(&fifo, &word, sizeof(fifo));
    uint32_t block =
        weft_block_index() < fifo.first_block ? 0 : weft_block_index() - fifo.first_block;
    return fifo.index + block;
}

WEFT_INLINE void load_chain(launch_arguments *launch)
{
    const struct weft_program *program = &launch->program;
    uint32_t words = sizeof(STATE->chain) / 4;
    uint32_t first = program->chains_at / 4 + weft_block_index() / program->chain_blocks * words;

    WEFT_EACH_IN_WARP(i, words)
        ((weft_word *)&STATE->chain)[i] = code_word(launch, first + i);
}

WEFT_INLINE void load_call(launch_arguments *launch)
{
    const struct weft_program *program = &launch->program;
    uint32_t failed = weft_load_relaxed(launch->failed);

    STATE->bases[WEFT_IN_SEND] = (char *)launch->send;
    STATE->bases[WEFT_IN_RECV] = launch->recv;
    STATE->bases[WEFT_IN_SCRATCH] = program->scratch_bytes
                                        ? launch->scratch + (size_t)weft_block_index() *
                                                                program->scratch_slices *
                                                                program->scratch_bytes
                                        : STATE->scratch;
    STATE->bases[WEFT_AT_ADDRESS] = NULL;
    STATE->scalar = weft_read_scalar(launch->scalar, launch->scalar_at, launch->size);
    STATE->reducers[0] = (struct weft_reducer){ .reciprocal = launch->reciprocal,
                                                .scalars = &STATE->scalar,
                                                .nranks = launch->nranks,
                                                .type = launch->type,
                                                .op = launch->op,
                                                .fp8_is_fnuz = launch->fp8_is_fnuz };
    STATE->reducers[1] = STATE->reducers[0];
    STATE->reducers[1].op = WEFT_SUM;
    STATE->reporter = 0;
    WEFT_FOR(i, 2)
        if (launch->doorbells[i].at && weft_block_index() == 0 && !failed)
            weft_store_relaxed(launch->doorbells[i].at, launch->doorbells[i].value);
    STATE->failed = failed;
}

/* The jobs fall to different warps, so that their loads overlap. */
WEFT_INLINE void load_state(launch_arguments *launch)
{
    const struct weft_program *program = &launch->program;

    WEFT_EACH_IN_BLOCK(i, program->bytes <= SHARED_CODE_BYTES ? program->bytes / 4 : 0)
        STATE->code[i] = code_word(launch, i);
    if (weft_warp_index() == WEFT_WARPS / 2)
        load_chain(launch);
    weft_await_stream();
    for (uint32_t i = WEFT_THREADS - 1 - weft_thread_index(); i < program->nfifos * FIFO_VECTORS;
         i += WEFT_THREADS) {
        uint32_t index = i / FIFO_VECTORS;
        struct fifo_end *end = &STATE->ends[index];
        const struct weft_fifo *kept = &launch->fifos[end_index(code_word(launch, index))];
        ((weft_vector *)&end->fifo)[i % FIFO_VECTORS] =
            ((const weft_vector *)kept)[i % FIFO_VECTORS];
        end->seen[i % FIFO_VECTORS] = 0;
        end->taken = end->arrived = end->polled = end->is_used = 0;
    }
    if (weft_thread_index() == WEFT_WARPS * 3 / 4 * WEFT_WARP)
        load_call(launch);
}

/* A queue whose share rounds to no warp borrows one. One that moves no data, from the end. */
WEFT_INLINE struct weft_crew crew_of(struct weft_program_queue queue, uint32_t index,
                                     struct weft_program_phase phase)
{
    uint32_t movers = WEFT_WARPS - phase.spares_warp;
    uint32_t first = (queue.first_share * movers + WEFT_ALL_SHARES / 2) / WEFT_ALL_SHARES;
    uint32_t end = (queue.end_share * movers + WEFT_ALL_SHARES / 2) / WEFT_ALL_SHARES;
    uint32_t warps = (uint32_t)weft_min(end - first, (queue.threads + WEFT_WARP - 1) / WEFT_WARP);

    first = queue.threads ? (uint32_t)weft_min(first, movers - 1)
                          : WEFT_WARPS - 1 - (phase.spares_warp ? 0 : index % WEFT_WARPS);
    return (struct weft_crew){ weft_warp_index() - first, warps ? warps : 1 };
}

/* Move on to the first piece from here that is this block's. An empty message still has one. */
WEFT_INLINE bool seek(launch_arguments *launch, struct warp *self, struct piece *piece)
{
    const struct weft_program *program = &launch->program;
    struct cursor *cursor = &self->cursor;

    for (; cursor->at < self->end; cursor->at++, cursor->slice = 0) {
        struct weft_instruction instruction = INSTRUCTIONS(launch)[cursor->at];
        uint32_t position = weft_block_index() - instruction.first_block;
        uint32_t turn = self->wave * STATE->chain.slices_per_wave + cursor->slice;
        uint64_t begin = (position + (uint64_t)turn * instruction.blocks) * instruction.slice;
        if (position >= instruction.blocks || cursor->slice >= STATE->chain.slices_per_wave ||
            (begin && begin >= instruction.count))
            continue;
        uint64_t left = weft_min(instruction.slice, instruction.count - begin) - cursor->done;
        piece->instruction = instruction;
        piece->offset = (begin + cursor->done) * instruction.size;
        piece->scratch_offset =
            cursor->slice * program->scratch_bytes + (uint32_t)cursor->done * instruction.size;
        piece->count = (uint32_t)weft_min(instruction.piece, left);
        piece->has_next = cursor->slice + 1 < STATE->chain.slices_per_wave &&
                          begin + instruction.blocks * instruction.slice < instruction.count;
        self->advance = left > instruction.piece ? instruction.piece : 0;
        return true;
    }
    return false;
}

/* A warp that has other queues, or a report to take back, leaves this one after a piece. */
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
        self->cursor.done = self->advance ? self->cursor.done + self->advance : 0;
        self->cursor.slice += !self->advance;
        self->cursor.messages++;
        goes_on = !(self->flags & TAKES_TURNS) && self->spin.turns < WEFT_SPINS_PER_CHECK;
    }
}

WEFT_INLINE struct weft_program_phase phase_of(launch_arguments *launch, const struct warp *self)
{
    return CODE_ARRAY(launch, struct weft_program_phase, phases_at)[self->phase];
}

WEFT_INLINE struct weft_program_queue queue_at(launch_arguments *launch,
                                               struct weft_program_phase phase, uint32_t index)
{
    return CODE_ARRAY(launch, struct weft_program_queue, queues_at)[phase.first_queue + index];
}

WEFT_INLINE struct cursor *kept_cursor(const struct warp *self)
{
    return &STATE->cursors[self->crew.warps > 1 ? weft_warp_index() : WEFT_WARPS + self->queue];
}

/* Take up the next queue that the warp has a part in. The lanes look at many at once. */
WEFT_INLINE bool next_queue(launch_arguments *launch, struct warp *self)
{
    struct weft_program_phase phase = phase_of(launch, self);

    for (; !self->next_queues; self->searched += WEFT_WARP) {
        if (self->searched >= phase.nqueues)
            return false;
        uint32_t own = self->searched + weft_lane_index();
        struct weft_crew crew =
            crew_of(queue_at(launch, phase, own < phase.nqueues ? own : 0), own, phase);
        self->next_queues = weft_ballot(own < phase.nqueues && crew.index < crew.warps);
        if (self->next_queues & (self->next_queues - 1) || phase.nqueues > WEFT_WARP)
            self->flags |= HAS_SEVERAL;
    }
    self->queue = self->searched - WEFT_WARP + (uint32_t)__builtin_ctzll(self->next_queues);
    self->next_queues &= self->next_queues - 1;

    struct weft_program_queue queue = queue_at(launch, phase, self->queue);
    self->crew = crew_of(queue, self->queue, phase);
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
        for (self->searched = 0; next_queue(launch, self);) {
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

/* The last send on FIFO @p index. */
WEFT_INLINE struct obstacle last_send(launch_arguments *launch, uint32_t index)
{
    const struct weft_program *program = &launch->program;
    uint32_t at =
        (program->operands_at - program->instructions_at) / sizeof(struct weft_instruction);

    for (;;) {
        const struct weft_instruction *each = INSTRUCTIONS(launch) + --at;
        if (weft_block_index() - each->first_block >= each->blocks)
            continue;
        WEFT_NOT_UNROLLED
        for (uint32_t i = each->first_operand; i < each->first_operand + each->noperands; i++)
            if (OPERANDS(launch)[i].fifo == index)
                return (struct obstacle){ at, i, 0 };
    }
}

/* Data that is read where it lies goes back to the caller with the kernel's end. */
WEFT_INLINE void finish_fifo(launch_arguments *launch, uint32_t index)
{
    struct weft_fifo *fifo = &STATE->ends[index].fifo;
    struct weft_fifo *kept = &launch->fifos[end_index(((const uint32_t *)code_of(launch))[index])];
    uint64_t head = fifo->sends ? fifo->cached_head : 0;
    struct weft_spin spin = { 0, 0 };

    while (head < fifo->awaited_head && !has_failed()) {
        head = weft_load_relaxed(fifo->head);
        if (head < fifo->awaited_head && weft_spin_is_long(&spin))
            report_wait(launch, last_send(launch, index), &spin, true);
    }
    end_wait(launch, &spin);
    kept->step = fifo->step;
    kept->cached_head = head;
}

WEFT_EARLY_KERNEL(weft_run_program, struct weft_program_launch, launch)
{
    const struct weft_program *program = &launch->program;

    load_state(launch);
    weft_sync_block();
    for (struct warp self = { .phase = STATE->chain.first_phase }; STATE->chain.waves;) {
        if (!weft_ballot(has_failed()))
            run_phase(launch, &self);
        weft_sync_block();
        WEFT_EACH_IN_BLOCK(index, program->nfifos) {
            struct fifo_end *end = &STATE->ends[index];
            end->fifo.step += end->taken;
            end->is_used |= end->taken;
            end->taken = 0;
        }
        if (++self.phase == STATE->chain.end_phase) {
            self.phase = STATE->chain.first_phase;
            if (++self.wave == STATE->chain.waves)
                break;
        }
        if (has_failed()) /* nothing fails between the two barriers, so all threads agree */
            return;
        weft_sync_block();
    }
    WEFT_EACH_IN_BLOCK(index, program->nfifos)
        if (STATE->ends[index].is_used) /* else it may be another block's */
            finish_fifo(launch, index);
}
