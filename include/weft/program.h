/*
 * A program is what the core makes of a plan, or of a group's sends and receives, for a GPU to run
 * by itself. Only an accel component needs this header.
 *
 * Every block runs the whole program on slices of its own, with FIFOs of its own. It goes through
 * the phases in order, once per wave. The queues of a phase move on independently of each other,
 * and the instructions of a queue in order. In a phase, a FIFO belongs to one queue, all of whose
 * instructions use it. All is plain data, the same on the host and the GPU.
 */
#ifndef WEFT_PROGRAM_H
#define WEFT_PROGRAM_H

#include <weft/kernel.h>

#define WEFT_PROGRAM_MAX_FIFOS 128
#define WEFT_PROGRAM_MAX_QUEUES 130  /* of a phase */
#define WEFT_PROGRAM_MAX_OPERANDS 64 /* of an instruction */
#define WEFT_PROGRAM_INLINE_BYTES 3584
#define WEFT_PROGRAM_SHARED_SCRATCH_BYTES 16384
#define WEFT_FIFO_MAX_SLOTS 4

/**
 * One block's end of a one-way FIFO, in GPU memory. Message n uses slot n % nslots. The sender
 * fills the slot and then its header. The receiver reads both, and then sets the head to n + 1.
 */
struct weft_fifo {
    _Alignas(16) uint64_t step; /* messages so far; it stays on the GPU, so that graphs replay */
    uint64_t cached_head;       /* the kernel's own: the head, as a sender has last seen it */
    uint64_t *headers;          /* two words per slot */
    uint64_t *head;
    char *slots;
    uint64_t awaited_head; /* the kernel's own: the head that it must see before it ends */
    uint32_t stride;
    uint32_t data_bytes; /* of a slot; its lines, for short messages, come after these */
    uint32_t nslots;     /* a power of two */
    bool sends;
    bool drains;    /* a kernel ends only once all that it has sent has been taken */
    bool is_pinned; /* what this end polls is in host memory */
};

/*
 * Each word of a header has the low bits of the message's number plus one, so either is known to be
 * new. The address is that of the data, or 0 if it is in the slot.
 */
#define WEFT_HEADER_FLAG_BITS 7
#define WEFT_HEADER_FLAG_MASK ((1U << WEFT_HEADER_FLAG_BITS) - 1)
#define WEFT_HEADER_TAG_WORD(step, tag) ((uint64_t)(tag) << 32 | (uint32_t)((step) + 1) | 1U << 31)
#define WEFT_HEADER_ADDRESS_WORD(step, address)                                                    \
    ((uint64_t)(address) << WEFT_HEADER_FLAG_BITS | (((step) + 1) & WEFT_HEADER_FLAG_MASK))
#define WEFT_HEADER_IS_OF(step, tag_word, address_word)                                            \
    ((uint32_t)(tag_word) == (uint32_t)WEFT_HEADER_TAG_WORD(step, 0) &&                            \
     ((address_word)&WEFT_HEADER_FLAG_MASK) == WEFT_HEADER_ADDRESS_WORD(step, 0))

enum weft_operand_place {
    WEFT_IN_SEND, /* the first three as in enum weft_buffer */
    WEFT_IN_RECV,
    WEFT_IN_SCRATCH,
    WEFT_AT_ADDRESS,
    WEFT_IN_SLOT,
};

#define WEFT_NO_FIFO 0xff

/** One with a FIFO but not in its slot is sent by address, for the peer to read where it lies. */
struct weft_program_operand {
    uint64_t offset;
    int32_t peer;
    uint8_t place;
    uint8_t fifo;           /* in the program's list */
    bool header_goes_first; /* its header speaks for no store, so it need not wait for any */
};

enum weft_opcode {
    WEFT_OPCODE_COPY = 1,
    WEFT_OPCODE_REDUCE,
    WEFT_OPCODE_REDUCE_TO_PARTIAL,
    WEFT_OPCODE_SEND_LL,
    WEFT_OPCODE_RECV_LL,
    WEFT_OPCODE_SUM_LL, /* with the second source, in fp32, fp16 or bf16 */
};

/**
 * Slice k of it belongs to block first_block + k % blocks, and moves in pieces, of which each is
 * one message on each of its FIFOs. Its operands are the sources, the destinations that are
 * written, and then those sent by address.
 */
struct weft_instruction {
    uint64_t count, slice; /* elements */
    uint32_t piece;
    uint32_t tag;      /* of its messages, once xored with the launch's signature */
    uint32_t partials; /* a bit per source */
    uint32_t first_operand : 30;
    uint32_t awaits_data : 1,
        has_early_header : 1; /* whether any operand is received, or settled */
    uint8_t opcode, nfrom, nto, noperands;
    uint8_t size, type; /* of an element */
    uint8_t first_block, blocks;
};

#define WEFT_ALL_SHARES 32768U

struct weft_program_queue {
    uint32_t first, end;             /* instructions */
    uint16_t first_share, end_share; /* of the block's threads, by the work that it has */
    uint32_t threads;                /* that its longest piece can keep busy */
};

struct weft_program_phase {
    uint32_t first_queue;
    uint16_t nqueues;
    bool spares_warp; /* for the queues that move no data, since they would hold up a crew */
};

/**
 * The code begins with a uint32_t for each FIFO: the index of block 0's end, which those of the
 * other blocks follow. The four arrays come after that, at these offsets.
 */
struct weft_program {
    uint32_t bytes;
    uint32_t phases_at, queues_at, instructions_at, operands_at;
    uint32_t nfifos, nphases;
    uint32_t waves, slices_per_wave; /* in a wave, a block has so many slices of each instruction */
    uint32_t scratch_bytes; /* of each such slice; 0 if a block's shared memory is to serve */
};

/* Each block has two reports, since different threads may be writing them. */
enum {
    WEFT_REPORT_WAITING,
    WEFT_REPORT_MISMATCH,
    WEFT_REPORTS_PER_BLOCK,
};

struct weft_program_launch {
    struct weft_program program;
    const uint32_t *pinned_code; /* pinned, if the code is too long to come along */
    struct weft_fifo *fifos;
    uint32_t *failed; /* on the GPU; once a block has given up, later launches do nothing */
    const char *send;
    char *recv, *scratch;
    uint32_t signature, sequence;
    struct weft_kernel_report *reports;
    struct {
        uint64_t *at; /* pinned, or NULL */
        uint64_t value;
    } doorbells[2]; /* stored as the kernel starts */

    uint64_t scalar;
    const char *scalar_at;
    uint32_t nranks;
    uint8_t type, op;
    bool is_collective; /* or else it is a group's sends and receives */

    /* The component fills in these four. */
    uint8_t size;
    bool fp8_is_fnuz;
    uint64_t reciprocal;
    struct weft_watchdog watchdog;

    uint32_t code[WEFT_PROGRAM_INLINE_BYTES / 4]; /* a launch takes only what is used */
};

#endif
