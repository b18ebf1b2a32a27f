/* The kernel that runs programs, on every GPU. */
#include "common/gpu/kernels/scheduler.h"

static WEFT_SHARED struct block_state shared_state;

#define FIFO_VECTORS (sizeof(struct weft_fifo) / sizeof(weft_vector))

WEFT_INLINE uint32_t code_word(launch_arguments *launch, uint32_t index)
{
    if (launch->far_code)
        return weft_load_relaxed(launch->far_code + index);
    return launch->code[index];
}

/* The jobs fall to different warps, so that their loads overlap. */
WEFT_INLINE void load_state(launch_arguments *launch, struct block_state *state)
{
    const struct weft_program *program = &launch->program;
    uint32_t thread = weft_thread_index();

    for (uint32_t i = WEFT_THREADS - 1 - thread; i < program->nfifos * FIFO_VECTORS;
         i += WEFT_THREADS) {
        uint32_t index = i / FIFO_VECTORS;
        const struct weft_fifo *kept =
            &launch->fifos[code_word(launch, index) + weft_block_index()];
        ((weft_vector *)state->fifos)[i] = ((const weft_vector *)kept)[i % FIFO_VECTORS];
        if (i % FIFO_VECTORS < ROUNDS_IN_FLIGHT)
            state->notices[i % FIFO_VECTORS][index][0] = 0;
    }
    WEFT_EACH_IN_BLOCK(i, program->bytes <= SHARED_CODE_BYTES ? program->bytes / 4 : 0)
        state->code[i] = code_word(launch, i);
    if (thread == (WORKERS - 1) * WEFT_WARP) {
        state->bases[WEFT_IN_SEND] = (char *)launch->send;
        state->bases[WEFT_IN_RECV] = launch->recv;
        state->bases[WEFT_IN_SCRATCH] =
            program->scratch_bytes ? launch->scratch + (size_t)weft_block_index() * program->lanes *
                                                           program->scratch_bytes
                                   : state->scratch;
        state->bases[WEFT_AT_ADDRESS] = NULL;
        state->rounds[1].nqueues = state->rounds[1].busy = 0;
        state->rounds[1].is_last = false;
        state->failed = weft_load_relaxed(launch->failed);
    }
}

/* What is not needed before the second round. */
WEFT_INLINE void announce(launch_arguments *launch, struct block_state *state)
{
    state->scalar = weft_read_scalar(launch->scalar, launch->scalar_at, launch->size);
    state->reducer = (struct weft_reducer){ .reciprocal = launch->reciprocal,
                                            .scalars = &state->scalar,
                                            .nranks = launch->nranks,
                                            .type = launch->type,
                                            .op = launch->op,
                                            .fp8_is_fnuz = launch->fp8_is_fnuz };
    WEFT_FOR(i, 2)
        if (launch->doorbells[i].at && weft_block_index() == 0 && !has_failed(state))
            weft_store_relaxed(launch->doorbells[i].at, launch->doorbells[i].value);
}

WEFT_INLINE void do_move(launch_arguments *launch, struct block_state *state, struct move move,
                         char *const *pointers, struct weft_crew crew)
{
    if (move.opcode == WEFT_OPCODE_SEND_LINES) {
        weft_send_lines((weft_line *)pointers[1], pointers[0], move.count, move.detail, crew);
    } else if (move.opcode == WEFT_OPCODE_RECV_LINES) {
        if (!weft_receive_lines(pointers[1], (const weft_line *)pointers[0], move.count,
                                move.detail, crew, launch->watchdog))
            give_up(launch, state);
    } else if (move.opcode == WEFT_OPCODE_COPY) {
        uint32_t is_there = pointers[0] == pointers[1]; /* the net has put it in its place */
        if (move.nto > is_there)
            weft_copy(pointers + is_there, move.nto - is_there, move.count, crew);
    } else {
        weft_reduce_operands(&state->reducer,
                             (struct weft_operands){ pointers, move.count, move.detail, move.nfrom,
                                                     move.nto,
                                                     move.opcode == WEFT_OPCODE_REDUCE_TO_PARTIAL },
                             crew);
    }
}

WEFT_INLINE struct weft_crew crew_of(const struct move *move)
{
    return (struct weft_crew){ (weft_warp_index() + WORKERS - move->first_warp) % WORKERS,
                               move->warps };
}

WEFT_INLINE void work(launch_arguments *launch, struct block_state *state, struct round *round)
{
    uint32_t nqueues = round->nqueues;

    for (uint32_t first = 0; first < nqueues; first += WEFT_WARP) {
        const struct move *own = &round->moves[first + weft_lane_index()];
        uint64_t mine = weft_ballot(first + weft_lane_index() < nqueues && own->opcode &&
                                    crew_of(own).index < own->warps && !has_failed(state));
        for (; mine; mine &= mine - 1) {
            struct move move = round->moves[first + (uint32_t)__builtin_ctzll(mine)];
            do_move(launch, state, move, round->pointers + move.first_pointer, crew_of(&move));
        }
    }
    weft_sync_warp();
    if (nqueues && weft_lane_index() == 0)
        __atomic_fetch_sub(&round->busy, 1, __ATOMIC_RELAXED);
}

/* No line may outlive its flag's coming round again. The sender has the slot back only after this.
 */
WEFT_INLINE void clean_lines_if_due(const struct weft_fifo *fifo, uint64_t step)
{
    if (step < WEFT_FLAG_LIFETIME || step % WEFT_FLAG_LIFETIME >= fifo->nslots)
        return;
    WEFT_NOT_UNROLLED
    for (uint32_t at = fifo->data_bytes; at < fifo->stride; at += 16)
        weft_store_line((weft_line *)(slot_of(fifo, step) + at), (weft_line){ 0, 0 });
    weft_fence_release();
}

WEFT_INLINE void post(launch_arguments *launch, struct block_state *state, weft_line *notices)
{
    WEFT_EACH_IN_WARP(index, has_failed(state) ? 0 : launch->program.nfifos) {
        const struct weft_fifo *fifo = &state->fifos[index];
        weft_line notice = notices[index];
        if (notice[0] && !fifo->sends) {
            clean_lines_if_due(fifo, notice[0] - 1);
            weft_store_relaxed(fifo->head, notice[0]);
        }
    }
    weft_sync_warp();
    WEFT_EACH_IN_WARP(index, has_failed(state) ? 0 : launch->program.nfifos) {
        const struct weft_fifo *fifo = &state->fifos[index];
        weft_line notice = notices[index];
        notices[index][0] = 0;
        if (notice[0] && fifo->sends) {
            weft_fence_release();
            weft_store_line(header_of(fifo, notice[0] - 1), notice);
        }
    }
}

WEFT_INLINE void run_scheduler(launch_arguments *launch, struct block_state *state)
{
    struct scheduler self = { .launch = launch,
                              .state = state,
                              .code = launch->program.bytes <= SHARED_CODE_BYTES
                                          ? (const char *)state->code
                                          : (const char *)launch->far_code };

    for (uint32_t number = 0; !state->rounds[!(number % 2)].is_last; number++) {
        schedule(&self, &state->rounds[number % 2], &state->rounds[!(number % 2)],
                 state->notices[number % ROUNDS_IN_FLIGHT]);
        weft_sync_block();
    }
    save_fifos(&self);
    weft_sync_block();
    await_readers(&self);
}

/* Each role has a loop of its own, so that none holds registers for another. */
WEFT_KERNEL(weft_run_program, struct weft_program_launch, launch)
{
    struct block_state *state = (struct block_state *)&shared_state;
    uint32_t number = 0; /* of the round that the workers have */

    load_state(launch, state);
    weft_sync_block();
    if (weft_warp_index() == SCHEDULER) {
        run_scheduler(launch, state);
        return;
    }
    if (weft_thread_index() == POSTER * WEFT_WARP)
        announce(launch, state);
    weft_sync_block();
    for (bool is_last = false; !is_last; number++) {
        is_last = state->rounds[number % 2].is_last;
        if (weft_warp_index() != POSTER)
            work(launch, state, &state->rounds[number % 2]);
        else if (number)
            post(launch, state, state->notices[(number - 1) % ROUNDS_IN_FLIGHT]);
        weft_sync_block();
    }
    if (weft_warp_index() == POSTER)
        post(launch, state, state->notices[(number - 1) % ROUNDS_IN_FLIGHT]);
}
