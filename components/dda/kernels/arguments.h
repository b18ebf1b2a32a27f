/*
 * What the host hands to dda's kernel. It is compiled for both, so it has only plain types.
 *
 * Block b of a rank only ever meets block b of the others, so each has a scratch of its own in its
 * rank's exchange memory: a count of rounds, and two banks that alternate by round. A block that
 * starts round n + 2 has heard n + 1 from all its peers, so all have finished with n. The count
 * lives on the GPU, which is what lets a graph be replayed.
 *
 * A launch may have several calls, which are cut up together. Other ranks may have put the same
 * calls into other launches, so it also brings the cut that each call would have alone.
 */
#ifndef WEFT_DDA_ARGUMENTS_H
#define WEFT_DDA_ARGUMENTS_H

#include <weft/kernel.h>

#define DDA_GPU_MAX_RANKS 32
#define DDA_MAX_CALLS 32  /* of a launch */
#define DDA_MAX_SHIFTS 88 /* with which its arguments have nearly 4 KiB */
#define DDA_MAX_PARTS 8   /* of calls, that share a block's round */
#define DDA_HEADERS (DDA_MAX_PARTS * DDA_GPU_MAX_RANKS)
#define DDA_FLAGGED_BYTES 32768 /* of data in a block's round, from all ranks together */
#define DDA_TURN_GRAIN 32768    /* in multiples of it, all warps have equal work */

/* Data lies in a tile as it does in its vectors, so each part of a round has some spare bytes. */
#define DDA_PART_PADDING 128
#define DDA_TILE_PADDING (DDA_MAX_PARTS * DDA_PART_PADDING)

/** Every word has the round's flag in its high half, so whoever sees a word knows it is new. */
struct dda_bank {
    uint64_t headers[DDA_HEADERS][8];
    uint64_t lines[DDA_FLAGGED_BYTES / 4];
};

/** After those of all blocks, each block has two banks of nranks + 1 tiles. */
struct dda_ipc_scratch {
    _Alignas(256) uint64_t round;
    _Alignas(256) struct dda_bank banks[2];
};

enum dda_shape_flag {
    DDA_PERSONAL = 1 << 0, /* each reader has a block of its own */
    DDA_REDUCES = 1 << 1,
    DDA_SHARES = 1 << 2, /* two shots: each rank sees to a share of the result */
    DDA_ONLY_ROOT_SENDS = 1 << 3,
    DDA_ONLY_ROOT_RECEIVES = 1 << 4,
    DDA_SHARES_IF_DIRECT = 1 << 5, /* it is one shot after all, if anything must be staged */
    DDA_PUSHES_IF_DIRECT = 1 << 6, /* senders write the outputs, if nothing must be staged */
    DDA_IN_LINES = 1 << 7,         /* the flagged algorithm */
    DDA_SCALAR_IS_ADDRESS = 1 << 8,
    DDA_SHARES_IF_IN_PLACE =
        1 << 9, /* and it is one shot too, unless some rank's call is in place */
};

/* How the peers reach a buffer. Any other value is its window's number in the launch. */
#define DDA_NOT_EXPOSED 0xff
#define DDA_AT_SAME_ADDRESS 0xfe

/** How a call is shared out among the blocks. All but the exposures is the same on all ranks. */
struct dda_cut {
    uint64_t block_bytes;  /* from one rank's part of a buffer to the next's */
    uint32_t span_vectors; /* of 16 bytes, that each block has of a rank's part */
    uint32_t lead_vectors; /* by which the first block has less */
    uint16_t shape;
    uint16_t blocks; /* from the first on, round the end */
    uint8_t first_block;
    uint8_t turn_grains; /* that a block stages for a reader in one turn; 0 is a whole tile */
    uint8_t send_exposure, recv_exposure;
};

struct dda_call {
    const char *send;
    char *recv;
    uint64_t bytes;  /* count times the element's size */
    uint64_t scalar; /* of PreMulSum, or an average's reciprocal */
    struct dda_cut cut;
    uint32_t signature, sequence;
    uint8_t root, type, op, log_size;
};

#define DDA_WORDS_OF(type) (sizeof(type) / sizeof(uint64_t))

/** A launch takes only as much as it uses. */
struct dda_arguments {
    uint8_t rank, nranks;
    uint8_t log_ranks; /* rounded up */
    uint8_t ncalls;
    uint16_t max_blocks;
    uint16_t bytes;     /* that are in use */
    uint16_t shifts_at; /* among the words */
    uint8_t first_block;
    bool fp8_is_fnuz;
    uint32_t tile_bytes; /* without the padding */
    uint64_t digest;     /* of several calls: alike on ranks whose launches have the same ones */
    struct weft_kernel_report *reports; /* by peer */
    struct weft_watchdog watchdog;
    char *scratches[DDA_GPU_MAX_RANKS];

    /*
     * The calls; if there are several, the cut that each has alone; and each window's shifts, which
     * take an address in it to the one at which a rank has it.
     */
    union {
        struct dda_call calls[DDA_MAX_CALLS];
        uint64_t
            words[DDA_MAX_CALLS * (DDA_WORDS_OF(struct dda_call) + DDA_WORDS_OF(struct dda_cut)) +
                  DDA_MAX_SHIFTS];
    };
};

_Static_assert(sizeof(struct dda_arguments) <= 4096, "every GPU must take the arguments");

#endif
