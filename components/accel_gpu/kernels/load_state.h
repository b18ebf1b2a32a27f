/* The start of a kernel: each block fetches its chain's code and its ends of the FIFOs. */
#ifndef WEFT_GPU_KERNELS_LOAD_STATE_H
#define WEFT_GPU_KERNELS_LOAD_STATE_H

#include "accel_gpu/kernels/load_code.h"

_Static_assert(sizeof(struct weft_program_fifo) == sizeof(weft_line), "one load fetches a FIFO");

WEFT_INLINE uint32_t position_in_chain(launch_arguments *launch)
{
    return weft_block_index() - own_chain(launch) * launch->program.chain_blocks;
}

WEFT_INLINE uint32_t run_at(launch_arguments *launch, uint32_t position)
{
    return position * launch->width_inverse >> 16;
}

WEFT_INLINE void load_chain(launch_arguments *launch, const weft_line *place)
{
    const char *code = place ? (const char *)place : long_code(launch) + OF_CHAIN(launch, code_at);

    WEFT_EACH_IN_WARP(i, sizeof(STATE->chain) / 4)
        ((weft_word *)&STATE->chain)[i] = chain_word(launch, 4 * i);
    if (weft_lane_index() != 0)
        return;
    uint32_t position = STATE->position = position_in_chain(launch);
    STATE->position_in_run = position - run_at(launch, position) * launch->program.width;
    STATE->fifos = (const void *)code;
    STATE->phases = (const void *)(code + OF_CHAIN(launch, phases_at));
    STATE->queues = (const void *)(code + OF_CHAIN(launch, queues_at));
    STATE->instructions = (const void *)(code + OF_CHAIN(launch, instructions_at));
    STATE->operands = (const void *)(code + OF_CHAIN(launch, operands_at));
}

/* Where the block at @p position in its chain keeps its end of a FIFO between kernels. */
WEFT_INLINE struct weft_fifo *end_in_table(launch_arguments *launch, struct weft_program_fifo named,
                                           uint32_t position)
{
    uint32_t back = position < OF_CHAIN(launch, wraps_at) ? 0 : OF_CHAIN(launch, wraps_by);
    uint32_t offset = named.nslots ? launch->half.end_offset : OF_CHAIN(launch, rotation) - back;

    return &launch->fifos[named.index + position + offset];
}

/* The blocks of a run must fill the same slot, so each begins with slot 0, whatever its step. */
WEFT_INLINE void load_end(launch_arguments *launch, uint32_t number)
{
    uint32_t position = position_in_chain(launch);
    weft_line line =
        code_line(launch, OF_CHAIN(launch, code_at) + number * (uint32_t)sizeof(weft_line));
    struct fifo_end *end = &STATE->ends[number];
    struct weft_program_fifo named;
    weft_vector vectors[sizeof(struct weft_fifo) / sizeof(weft_vector)];

    __builtin_memcpy(&named, &line, sizeof(named));
    const weft_vector *kept = (const weft_vector *)end_in_table(launch, named, position);
    weft_await_stream();
    WEFT_FOR(i, sizeof(vectors) / sizeof(weft_vector))
        vectors[i] = kept[i];
    WEFT_FOR(i, sizeof(vectors) / sizeof(weft_vector))
        ((weft_vector *)&end->fifo)[i] = vectors[i];
    WEFT_FOR(i, WEFT_FIFO_MAX_SLOTS)
        end->seen[i] = 0;
    end->taken = end->arrived = end->polled = end->is_used = 0;
    if (!named.nslots)
        return;
    uint64_t run = run_at(launch, position);
    /* NOLINTBEGIN(performance-no-int-to-ptr) */
    end->fifo.slots =
        (char *)(named.slots + launch->half.slot_offset + run * named.nslots * named.stride);
    /* NOLINTEND(performance-no-int-to-ptr) */
    end->fifo.stride = end->fifo.data_bytes = named.stride;
    end->fifo.nslots = named.nslots;
    end->fifo.slot_shift = (uint8_t)(0 - end->fifo.step);
    end->fifo.cached_head = end->fifo.step; /* earlier programs' messages are all done */
}

WEFT_INLINE void load_call(launch_arguments *launch)
{
    const struct weft_program *program = &launch->program;
    size_t block_scratch = (size_t)program->scratch_slices * program->scratch_bytes;

    STATE->bases[WEFT_IN_SEND] = (char *)launch->send;
    STATE->bases[WEFT_IN_RECV] = launch->recv;
    STATE->bases[WEFT_IN_SCRATCH] =
        block_scratch ? launch->scratch + weft_block_index() * block_scratch : STATE->scratch;
    STATE->bases[WEFT_AT_ADDRESS] = NULL;
    STATE->reducers[0] = (struct weft_reducer){ .reciprocal = launch->reciprocal,
                                                .scalars = &STATE->scalar,
                                                .nranks = launch->nranks,
                                                .type = launch->type,
                                                .op = launch->op,
                                                .fp8_is_fnuz = launch->fp8_is_fnuz };
    STATE->reducers[1] = STATE->reducers[0];
    STATE->reducers[1].op = WEFT_SUM;
    STATE->reporter = STATE->is_polling_proxy = STATE->may_end = STATE->awaits_reader = 0;
}

WEFT_INLINE void load_progress(launch_arguments *launch)
{
    weft_await_stream();
    uint32_t failed = weft_load_relaxed(launch->failed);

    STATE->scalar = weft_read_scalar(launch->scalar, launch->scalar_at, launch->size);
    if (launch->doorbell && weft_block_index() == 0 && !failed)
        weft_store_relaxed(launch->doorbell, launch->doorbell_value);
    if (launch->spent_copy && weft_block_index() == 0)
        weft_store_relaxed(&launch->spent_copy->news.words[0], (uint64_t)0);
    STATE->failed = failed;
}

/*
 * Each job falls to warps of its own, so that none runs another's instructions and their loads
 * overlap. Until weft_await_stream() returns, the last kernel may still be running, so only shared
 * memory may be written before that.
 */
WEFT_INLINE void load_state(launch_arguments *launch)
{
    const uint32_t quarter = WEFT_THREADS / 4;
    uint32_t job = weft_thread_index() / quarter, place = weft_thread_index() % quarter;

    if (launch->room) {
        weft_await_stream();
        fill_room(launch);
    }
    if (job == 0) {
        WEFT_NOT_UNROLLED
        for (uint32_t i = place; i < OF_CHAIN(launch, nfifos); i += quarter)
            load_end(launch, i);
    } else if (job == 1) {
        if (place == 0)
            load_progress(launch);
        if (place == quarter - 1)
            load_call(launch);
    } else if (job == 2 && place < WEFT_WARP) {
        load_chain(launch, place_for_code(launch));
    }
    if (job == 3 && !launch->pinned_code)
        copy_code(launch, place, quarter);
    weft_await_stream();
    if (launch->pinned_code)
        copy_code(launch, weft_thread_index(), WEFT_THREADS);
}

#endif
