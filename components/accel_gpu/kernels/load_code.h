/*
 * How a block gets its chain's code. Short code comes in the kernel's arguments. Longer code is
 * pinned, and reads over PCIe are scarce. So the first block to come fetches the whole program into
 * a room on the GPU, where it stays for later launches until another program takes that room.
 */
#ifndef WEFT_GPU_KERNELS_LOAD_CODE_H
#define WEFT_GPU_KERNELS_LOAD_CODE_H

#include "accel_gpu/kernels/block_state.h"

#define BEING_FETCHED (1ULL << 63)

WEFT_INLINE uint32_t own_chain(launch_arguments *launch)
{
    return weft_block_index() * launch->chain_inverse >> 16;
}

WEFT_INLINE uint32_t chain_word(launch_arguments *launch, uint32_t offset)
{
    return launch
        ->code[own_chain(launch) * (uint32_t)(sizeof(struct weft_program_chain) / 4) + offset / 4];
}

/* A member of the block's chain, straight from the kernel's arguments. */
#define OF_CHAIN(launch, member)                                                                   \
    chain_word(launch, __builtin_offsetof(struct weft_program_chain, member))

/* The code of a program that is not in the arguments. */
WEFT_INLINE const char *long_code(launch_arguments *launch)
{
    return launch->room ? launch->room->code : (const char *)launch->pinned_code;
}

/* The 16 bytes at @p offset into the program's code. */
WEFT_INLINE weft_line code_line(launch_arguments *launch, uint32_t offset)
{
    uint32_t word = offset / 4;

    if (launch->pinned_code)
        return weft_load_line((const weft_line *)(long_code(launch) + offset));
    return (weft_line)(weft_vector){ launch->code[word], launch->code[word + 1],
                                     launch->code[word + 2], launch->code[word + 3] };
}

/* Where in shared memory the block keeps its chain's code: NULL if that is too long. */
WEFT_INLINE weft_line *place_for_code(launch_arguments *launch)
{
    uint32_t bytes = OF_CHAIN(launch, code_bytes);
    bool has_free_scratch = (!launch->is_collective || launch->program.scratch_bytes) &&
                            OF_CHAIN(launch, nfifos) <= WEFT_PROGRAM_FIFOS_BESIDE_SCRATCH;

    if (bytes <= SHARED_CODE_BYTES)
        return STATE->short_code;
    if (bytes <= WEFT_PROGRAM_SHARED_SCRATCH_BYTES && has_free_scratch)
        return (weft_line *)STATE->scratch;
    return NULL;
}

/* So many @p threads call it, each with its @p index among them. */
WEFT_INLINE void copy_code(launch_arguments *launch, uint32_t index, uint32_t threads)
{
    uint32_t code_at = OF_CHAIN(launch, code_at);
    weft_line *place = launch->pinned_code ? place_for_code(launch) : STATE->short_code;

    WEFT_NOT_UNROLLED
    for (; place && index < OF_CHAIN(launch, code_bytes) / sizeof(weft_line); index += threads)
        place[index] = code_line(launch, code_at + index * (uint32_t)sizeof(weft_line));
}

/* False once the room has the program. The block that is waited for is running, and waits for none.
 */
WEFT_INLINE bool claim_room(launch_arguments *launch)
{
    uint64_t *holds = &launch->room->program_number;
    uint64_t claim = launch->program_number | BEING_FETCHED;

    for (uint64_t seen; (seen = weft_poll(holds)) != launch->program_number; weft_relax())
        if (seen != claim && __atomic_compare_exchange_n(holds, &seen, claim, false,
                                                         __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            return true;
    weft_acquire_polled();
    return false;
}

/* The whole block calls it, once the last kernel has ended. */
WEFT_INLINE void fill_room(launch_arguments *launch)
{
    if (weft_thread_index() == 0)
        STATE->fetches_code = claim_room(launch);
    weft_sync_block();
    if (!STATE->fetches_code)
        return;
    WEFT_EACH_IN_BLOCK(i, launch->program.bytes / sizeof(weft_line))
        ((weft_line *)launch->room->code)[i] =
            weft_load_line((const weft_line *)launch->pinned_code + i);
    weft_sync_block();
    if (weft_thread_index() == 0) {
        weft_fence_device();
        weft_store_relaxed(&launch->room->program_number, launch->program_number);
    }
}

#endif
