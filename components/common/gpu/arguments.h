/* What the host hands to the kernels. It is compiled for both, so it has only plain types. */
#ifndef WEFT_GPU_ARGUMENTS_H
#define WEFT_GPU_ARGUMENTS_H

#include <weft/weft.h>

#define GPU_THREADS 512
#define GPU_MAX_RANKS 32 /* and operands */
#define GPU_PRE_MUL_SUM WEFT_NUM_OPS

enum {
    GPU_ABORTED = 1,
    GPU_TIMED_OUT = 2,
};

struct gpu_watchdog {
    uint32_t *abort_flag; /* pinned */
    uint64_t spin_limit;  /* ticks; 0 is none */
};

struct gpu_operand {
    const char *data;
    uint64_t scalar;
};

/** As struct weft_reduction. */
struct gpu_reduction {
    char *to;
    uint64_t count;
    uint64_t reciprocal;
    uint32_t partials; /* a bit per operand */
    uint32_t nranks;
    uint8_t type, op, noperands, partial, fnuz;
    struct gpu_operand operands[GPU_MAX_RANKS];
};

/* The worker */

#define GPU_WORKER_KERNEL "weft_worker"
#define GPU_WORKER_BLOCKS 16

enum gpu_command_kind {
    GPU_COPY, /* count bytes of operand 0 */
    GPU_REDUCE,
    GPU_EXIT,
};

/*
 * One block's desk, in pinned memory. The host fills the command and releases `posted`; the block
 * does it and releases `done`. Both count commands, across launches.
 */
struct gpu_desk {
    _Alignas(128) uint64_t posted;
    struct gpu_command {
        uint64_t kind;
        struct gpu_reduction reduction;
    } command;
    _Alignas(128) uint64_t done;
};

struct gpu_office {
    uint64_t job; /* of the worker that has arrived; the host clears it */
    uint32_t abort_flag;
    struct gpu_desk desks[GPU_WORKER_BLOCKS];
};

struct gpu_worker_arguments {
    struct gpu_office *office;
    uint64_t job;
    uint64_t spin_limit;
};

/*
 * Direct access. Block b of a rank only ever meets block b of the others, its twins, so each has a
 * board of its own in its rank's exchange memory: a count of rounds, and two banks that alternate
 * by round. A block that starts round n + 2 has heard n + 1 from all its twins, so all have
 * finished with n. The count lives on the GPU, which is what lets a graph be replayed.
 */

#define GPU_FLAGGED_KERNEL "weft_dda_flagged_1"
#define GPU_PULL_KERNEL "weft_dda_pull_1"

#define GPU_HEADER_WORDS 5
#define GPU_FLAGGED_BYTES 32768 /* of data per block, from all ranks together */

/** Every word has the round's flag in its high half, so whoever sees a word knows it is new. */
struct gpu_bank {
    uint64_t headers[GPU_MAX_RANKS][8];
    uint64_t lines[GPU_FLAGGED_BYTES / 4];
};

/** Followed by two banks of nranks + 1 tiles. */
struct gpu_board {
    _Alignas(256) uint64_t round;
    _Alignas(256) struct gpu_bank banks[2];
};

/** Pinned. A word is a call's sequence in the high half and a round in the low, or 0. */
struct gpu_dda_report {
    uint64_t waiting[GPU_MAX_RANKS];
    uint64_t mismatch[GPU_MAX_RANKS];
};

enum {
    GPU_PERSONAL = 1 << 0, /* each reader has a block of its own */
    GPU_REDUCES = 1 << 1,
    GPU_TWO_SHOT = 1 << 2,
    GPU_ONLY_ROOT_SENDS = 1 << 3,
    GPU_ONLY_ROOT_RECEIVES = 1 << 4,
};

struct gpu_dda_arguments {
    const char *send;
    char *recv;
    uint64_t bytes;       /* count times the element's size */
    uint64_t block_bytes; /* of what goes from one rank to one other */
    uint64_t span;        /* of that, for each block of the grid */
    uint64_t scalar, reciprocal;
    const char *scalar_at;
    struct gpu_dda_report *report;
    struct gpu_watchdog watchdog;
    uint32_t board_bytes, tile_bytes;
    uint32_t signature, sequence;
    uint8_t rank, nranks, root, shape, type, op, size, fnuz;
    char *boards[GPU_MAX_RANKS];
    uint64_t send_at[GPU_MAX_RANKS]; /* the input's address for each rank; all 0 to stage it */
};

#endif
