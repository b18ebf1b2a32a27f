/*
 * What the host hands to dda's kernels. It is compiled for both, so it has only plain types.
 *
 * Block b of a rank only ever meets block b of the others, so each has a scratch of its own in its
 * rank's exchange memory: a count of rounds, and two banks that alternate by round. A block that
 * starts round n + 2 has heard n + 1 from all its peers, so all have finished with n. The count
 * lives on the GPU, which is what lets a graph be replayed.
 */
#ifndef WEFT_DDA_ARGUMENTS_H
#define WEFT_DDA_ARGUMENTS_H

#include <weft/kernel.h>

#define DDA_GPU_MAX_RANKS 32
#define DDA_FLAGGED_BYTES 32768 /* of data per block, from all ranks together */

/** Every word has the round's flag in its high half, so whoever sees a word knows it is new. */
struct dda_bank {
    uint64_t headers[DDA_GPU_MAX_RANKS][8];
    uint64_t lines[DDA_FLAGGED_BYTES / 4];
};

/** Followed by two banks of nranks + 1 tiles. */
struct dda_ipc_scratch {
    _Alignas(256) uint64_t round;
    _Alignas(256) struct dda_bank banks[2];
};

enum {
    DDA_PERSONAL = 1 << 0, /* each reader has a block of its own */
    DDA_REDUCES = 1 << 1,
    DDA_SHARES = 1 << 2, /* two shots: each rank sees to a share of the result */
    DDA_ONLY_ROOT_SENDS = 1 << 3,
    DDA_ONLY_ROOT_RECEIVES = 1 << 4,
    DDA_SHARES_IF_DIRECT = 1 << 5, /* it is one shot after all, if anything must be staged */
};

/** The members that a short call needs come first, since each cache line of them costs a miss. */
struct dda_arguments {
    const char *send;
    char *recv;
    uint64_t block_bytes; /* of what goes from one rank to one other */
    uint64_t span;        /* of that, for each block of the grid */
    uint32_t scratch_stride, signature;
    uint8_t rank, nranks, root, shape, type, op, size, fnuz;
    uint64_t reciprocal;
    char *scratches[DDA_GPU_MAX_RANKS];

    uint64_t bytes; /* count times the element's size */
    uint64_t scalar;
    const char *scalar_at;
    struct weft_kernel_report *reports; /* by peer */
    struct weft_watchdog watchdog;
    uint32_t tile_bytes, sequence;
    uint32_t chunk_bytes; /* of a tile, for each turn */

    /* The buffers' addresses for each rank; all 0 for one that the peers are not to touch. */
    uint64_t send_at[DDA_GPU_MAX_RANKS], recv_at[DDA_GPU_MAX_RANKS];
};

#endif
