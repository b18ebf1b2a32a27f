/*
 * What the warps of a block share while they run a program, and how they report to the host.
 */
#ifndef WEFT_GPU_KERNELS_BLOCK_STATE_H
#define WEFT_GPU_KERNELS_BLOCK_STATE_H

#include <weft/device/flags.h>
#include <weft/device/reduce.h>
#include <weft/op.h>
#include <weft/program.h>

#define SHARED_CODE_BYTES WEFT_PROGRAM_INLINE_BYTES
#define MAX_SHARED_BYTES (48 << 10) /* that a kernel may declare on NVIDIA's GPUs */

typedef const struct weft_program_launch launch_arguments;

/** A block's copy of its end of a FIFO, with what its warps tell each other about it. */
struct fifo_end {
    struct weft_fifo fifo; /* its step is that of the phase's start */

    /* By header: its address word once a warp has found the message there, or 0. */
    uint64_t seen[WEFT_FIFO_MAX_SLOTS];

    uint32_t taken;   /* messages since the phase's start */
    uint32_t arrived; /* a byte per header: the warps that have done their part of its message */
    uint32_t polled;  /* a bit per header, while a warp looks at the other end for it */
    uint32_t is_used; /* in any phase so far */
};

/** Where one warp has got to in a queue. */
struct cursor {
    uint64_t done;     /* elements of the slice */
    uint32_t at;       /* the instruction */
    uint32_t slice;    /* the slice, among the block's in this wave */
    uint32_t messages; /* on each of the queue's FIFOs, in this phase */
};

/** A message that does not move. The two are indices in the program's arrays. */
struct obstacle {
    uint32_t instruction, operand;
    uint32_t messages; /* before it in the phase */
};

/** All that a warp must remember while it moves data. */
struct warp {
    _Alignas(16) struct cursor cursor;
    struct weft_warp_group group;
    uint16_t group_bits, group_number; /* among the queue's groups */
    uint32_t queue, end;               /* in the phase, and one past its instructions */
    uint64_t next_queues; /* a bit for each of its own that is left, among the last searched */
    uint32_t searched;
    uint32_t wave, phase;
    struct weft_spin spin;
    uint32_t flags;
    uint32_t advance; /* what the piece in hand adds to the cursor's `done`; 0 if it ends a slice */
};

enum {
    IS_FIRST_SWEEP = 1 << 0, /* through the queues of the phase */
    HAS_OTHERS = 1 << 1,     /* queues that may be waiting for the warp */
    TAKES_TURNS = 1 << 2,
    HAS_MORE = 1 << 3,
    HAS_MOVED = 1 << 4,
    ENDS_INSTRUCTION = 1 << 5, /* the slice in hand does, for this wave */
};

struct block_state {
    union {
        struct fifo_end ends[WEFT_PROGRAM_MAX_FIFOS];
        struct {
            struct fifo_end ends_beside_scratch[WEFT_PROGRAM_FIFOS_BESIDE_SCRATCH];
            _Alignas(16) char scratch[WEFT_PROGRAM_SHARED_SCRATCH_BYTES];
        };
    };
    weft_line short_code[SHARED_CODE_BYTES / sizeof(weft_line)];
    struct warp warps[WEFT_WARPS];
    struct obstacle obstacles[WEFT_WARPS]; /* of one that has more, and has moved nothing */
    char *pointers[WEFT_WARPS][WEFT_PROGRAM_MAX_OPERANDS];

    /* Queues of several warps never overlap, so those have one by warp, and the rest by queue. */
    struct cursor cursors[WEFT_WARPS + WEFT_PROGRAM_MAX_QUEUES];
    char *bases[WEFT_IN_SLOT];
    struct weft_program_chain chain;
    uint32_t position, position_in_run; /* of the block in its chain, and in its run of `width` */

    /* The chain's code, wherever the block has put it. */
    const struct weft_program_fifo *fifos;
    const struct weft_program_phase *phases;
    const struct weft_program_queue *queues;
    const struct weft_instruction *instructions;
    const struct weft_program_operand *operands;

    struct weft_reducer reducers[2]; /* the second only adds */
    uint64_t scalar;
    uint32_t is_polling_proxy; /* some warp is, for all */
    uint32_t may_end;          /* though its sends to the net have yet to leave */
    uint32_t awaits_reader;    /* of something that it has sent by address */
    uint32_t fetches_code;
    uint32_t failed;
    uint32_t reporter; /* one more than the thread that has the block's report of a wait, or 0 */
};

_Static_assert(sizeof(struct block_state) <= MAX_SHARED_BYTES, "the state must fit");

static WEFT_SHARED struct block_state shared_state;

#define STATE ((struct block_state *)&shared_state)

WEFT_INLINE bool has_failed(void)
{
    return *(const volatile uint32_t *)&STATE->failed;
}

/* The FIFOs are out of step from here on, so no later launch may use them. */
WEFT_INLINE void give_up(launch_arguments *launch)
{
    *(volatile uint32_t *)&STATE->failed = 1;
    weft_store_relaxed(launch->failed, 1U);
}

WEFT_INLINE struct weft_kernel_report *report_of(launch_arguments *launch, uint32_t what)
{
    return &launch->reports[WEFT_REPORTS_PER_BLOCK * weft_block_index() + what];
}

WEFT_INLINE void report(launch_arguments *launch, struct obstacle obstacle, uint32_t what)
{
    struct weft_kernel_report *to = report_of(launch, what);
    const struct weft_program_operand *operand = STATE->operands + obstacle.operand;
    const struct weft_fifo *fifo = &STATE->ends[operand->fifo].fifo;

    to->count = STATE->instructions[obstacle.instruction].count;
    to->peer = operand->peer;
    to->type = STATE->instructions[obstacle.instruction].type;
    if (!launch->is_collective)
        to->op_class = fifo->sends ? WEFT_CLASS_SEND : WEFT_CLASS_RECV;
    weft_fence_release();
    weft_store_relaxed(what == WEFT_REPORT_WAITING ? &to->waiting : &to->mismatch,
                       weft_report_word(launch->sequence + STATE->chain.calls_before,
                                        (uint32_t)fifo->step + obstacle.messages));
}

WEFT_INLINE void report_mismatch(launch_arguments *launch, struct obstacle obstacle)
{
    if (__atomic_exchange_n(&STATE->failed, 1, __ATOMIC_RELAXED))
        return;
    report(launch, obstacle, WEFT_REPORT_MISMATCH);
    weft_fence_release();
    weft_store_relaxed(launch->watchdog.abort_flag, (uint32_t)WEFT_KERNEL_ABORTED);
    give_up(launch);
}

/*
 * For threads that have waited long. A send leaves the first word to a receive, which tells more.
 */
WEFT_INLINE void report_wait(launch_arguments *launch, struct obstacle obstacle,
                             struct weft_spin *spin, bool speaks)
{
    bool sends = STATE->ends[STATE->operands[obstacle.operand].fifo].fifo.sends;
    uint32_t holder = 0;

    if (speaks && (!sends || spin->since) &&
        (__atomic_compare_exchange_n(&STATE->reporter, &holder, weft_thread_index() + 1, false,
                                     __ATOMIC_RELAXED, __ATOMIC_RELAXED) ||
         holder == weft_thread_index() + 1))
        report(launch, obstacle, WEFT_REPORT_WAITING);
    if (weft_spin_must_end(spin, launch->watchdog))
        give_up(launch);
}

/* If the zero lands on the next reporter's word, that one's next check writes the word again. */
WEFT_INLINE void end_wait(launch_arguments *launch, struct weft_spin *spin)
{
    if (spin->since && !has_failed() &&
        *(const volatile uint32_t *)&STATE->reporter == weft_thread_index() + 1) {
        weft_store_relaxed(&report_of(launch, WEFT_REPORT_WAITING)->waiting, (uint64_t)0);
        *(volatile uint32_t *)&STATE->reporter = 0;
    }
    *spin = (struct weft_spin){ 0, 0 };
}

#endif
