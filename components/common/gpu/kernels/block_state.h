/*
 * What the warps of a block share while they run a program. They work in rounds, with a barrier
 * after each: while the workers move the data of round n, the scheduler finds what is ready for
 * round n + 1 and the poster tells the peers of round n - 1. So no wait or fence holds up the data.
 */
#ifndef WEFT_GPU_BLOCK_STATE_H
#define WEFT_GPU_BLOCK_STATE_H

#include <weft/device/flags.h>
#include <weft/device/reduce.h>
#include <weft/program.h>

#define WORKERS (WEFT_WARPS - 2)
#define SCHEDULER WORKERS
#define POSTER (WORKERS + 1)

#define SHARED_CODE_BYTES 3072
#define ROUNDS_IN_FLIGHT 3

typedef const struct weft_program_launch launch_arguments;

/** One piece of an instruction. */
struct move {
    _Alignas(16) uint32_t count; /* bytes, but elements in a reduction */
    uint32_t detail;             /* its partials, or the flag of its lines */
    uint16_t first_pointer;
    uint16_t opcode; /* 0 if the queue has no move in the round */
    uint8_t nfrom, nto;
    uint8_t first_warp, warps;
};

struct round {
    uint32_t nqueues;
    uint32_t tiles;
    uint32_t busy; /* workers */
    bool is_last;
    struct move moves[WEFT_PROGRAM_MAX_QUEUES];
    char *pointers[WEFT_PROGRAM_MAX_POINTERS];
};

/** Where a queue has got to. */
struct cursor {
    uint64_t begin, done; /* the slice's first element, and how many of it have moved */
    uint32_t at, end;     /* instructions */
    uint32_t turn;        /* of the block's slices */
    uint32_t count;       /* of the next piece */
    uint32_t first_pointer, is_blocked;
};

struct block_state {
    _Alignas(16) char scratch[WEFT_PROGRAM_SHARED_SCRATCH_BYTES];
    _Alignas(16) uint32_t code[SHARED_CODE_BYTES / 4];
    struct weft_fifo fifos[WEFT_PROGRAM_MAX_FIFOS];

    /* For the poster: a sender's header, or a receiver's head in the first word; else 0 there. */
    weft_line notices[ROUNDS_IN_FLIGHT][WEFT_PROGRAM_MAX_FIFOS];
    struct round rounds[2];

    struct cursor cursors[WEFT_PROGRAM_MAX_QUEUES];
    uint8_t queue_of[WEFT_PROGRAM_MAX_POINTERS];
    char *bases[WEFT_IN_SLOT];
    struct weft_reducer reducer;
    uint64_t scalar;
    uint32_t failed;
};

WEFT_INLINE bool has_failed(const struct block_state *state)
{
    return *(const volatile uint32_t *)&state->failed;
}

/* The FIFOs are out of step from here on, so no later launch may use them. */
WEFT_INLINE void give_up(launch_arguments *launch, struct block_state *state)
{
    *(volatile uint32_t *)&state->failed = 1;
    weft_store_relaxed(launch->failed, 1U);
}

WEFT_INLINE uint32_t slot_index(const struct weft_fifo *fifo, uint64_t step)
{
    return (uint32_t)step & (fifo->nslots - 1);
}

WEFT_INLINE char *slot_of(const struct weft_fifo *fifo, uint64_t step)
{
    return fifo->slots + slot_index(fifo, step) * fifo->stride;
}

WEFT_INLINE weft_line *header_of(const struct weft_fifo *fifo, uint64_t step)
{
    return (weft_line *)fifo->headers + slot_index(fifo, step);
}

#endif
