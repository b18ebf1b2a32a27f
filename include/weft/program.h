/*
 * A program is what the core makes of a plan, or of a group's sends and receives, for a GPU to run
 * by itself. Only an accel component needs this header.
 *
 * A program has one or more chains, each with code and blocks of its own. Every block runs the
 * whole of its chain on slices of its own. It goes through the phases in order, once per wave. The
 * queues of a phase move on independently of each other, and the instructions of a queue in order.
 * In a phase, a FIFO belongs to one queue, all of whose instructions use it.
 *
 * Short messages go as LL lines, which is NCCL's name for data with a flag beside it. All is plain
 * data, the same on the CPU and the GPU.
 */
#ifndef WEFT_PROGRAM_H
#define WEFT_PROGRAM_H

#include <weft/kernel.h>

#define WEFT_PROGRAM_MAX_FIFOS 176   /* of a chain */
#define WEFT_PROGRAM_MAX_QUEUES 178  /* of a phase */
#define WEFT_PROGRAM_MAX_OPERANDS 64 /* of an instruction */
#define WEFT_PROGRAM_INLINE_BYTES 3584
#define WEFT_FIFO_MAX_SLOTS 4

/* A block's shared memory has room for a small scratch, if its chain has no more FIFOs than this.
 */
#define WEFT_PROGRAM_SHARED_SCRATCH_BYTES 16384
#define WEFT_PROGRAM_FIFOS_BESIDE_SCRATCH 128

/**
 * One block's end of a one-way FIFO, in GPU memory. Message n has header n % WEFT_FIFO_MAX_SLOTS.
 * The sender fills the next slot and then that header. The receiver reads both, and then sets the
 * header's word of the head to the number of the next message to use it. Messages may thus be given
 * back in any order.
 *
 * The other end of a net FIFO is the proxy, and each program brings slots of its own for it. A
 * kernel tells the proxy what it would tell a peer. The proxy answers in struct weft_news.
 */
struct weft_fifo {
    _Alignas(16) uint64_t step; /* messages so far; it stays on the GPU, so that graphs replay */
    uint64_t cached_head;       /* the kernel's own: the head or the proxy's count, as last seen */
    uint64_t *headers;          /* two words each */
    uint64_t *head;             /* a word for each header */
    char *slots;
    uint64_t awaited_head; /* the kernel's own: the head that it must see before it ends */
    uint32_t stride;
    uint32_t data_bytes; /* of a slot; its LL lines come after these */
    uint16_t nslots;     /* a power of two */
    uint16_t count_at;   /* of a net FIFO: its byte of the news */
    uint8_t slot_shift;  /* the kernel's own: message n is in slot (n + slot_shift) % nslots */
    bool sends;
    bool is_pinned; /* its slots are in the CPU's memory, and so is all that it polls */
    bool is_net;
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

/** How many messages have been given back without a gap, as far as one word of the head tells. */
#define WEFT_HEAD_LIMIT(header, word) ((word) ? (word) : (uint64_t)(header))

/**
 * A FIFO as a chain names it. The chain's block b has the end at index + b of the table.
 *
 * Only a FIFO to the proxy has the other members. Each run of `width` blocks shares @c nslots
 * slots, which follow those of the run before it. A block fills its own part of a slot, so that the
 * run's neighbouring slices leave as one message.
 */
struct weft_program_fifo {
    uint64_t slots; /* an address */
    uint32_t stride;
    uint16_t index, nslots;
};

/**
 * The FIFOs to the proxy come in two halves, so that two launches can overlap. A program names
 * those of the first, and a launch adds these to their `index` and their `slots`.
 */
struct weft_pool_half {
    uint32_t end_offset, slot_offset;
};

#define WEFT_MAX_NET_ENDS 256U /* of a half, in each direction */

/**
 * What the proxy tells the kernels of one half, in few bytes, since they poll it over PCIe. The
 * first word is the doorbell's value of a kernel that need not wait for its sends. Then each end
 * has the low byte of the count of its messages that have left or arrived.
 */
struct weft_news {
    _Alignas(128) uint64_t words[1 + 2 * WEFT_MAX_NET_ENDS / 8];
};

#define WEFT_COUNT_AT(end_in_half, sends) (8 + 2 * (end_in_half) + (sends))

/** In GPU memory. A kernel that ends leaves its ends' steps there, so none lags far behind. */
struct weft_news_copy {
    struct weft_news news;
    uint32_t is_being_renewed;
};

enum weft_operand_place {
    WEFT_IN_SEND, /* the first three as in enum weft_buffer */
    WEFT_IN_RECV,
    WEFT_IN_SCRATCH,
    WEFT_AT_ADDRESS,
    WEFT_IN_SLOT,
};

#define WEFT_NO_FIFO 0xff

/**
 * One with a FIFO but not in a slot is read or written by the other end where it lies. Sends of
 * the same data to the proxy may share the slot of one FIFO, which no other instruction may use.
 */
struct weft_program_operand {
    uint64_t offset; /* bytes; in a slot, the length of each block's part */
    int32_t peer;
    uint8_t place;
    uint8_t fifo;           /* in the chain's list */
    uint8_t slot_fifo;      /* whose slot it is in */
    bool header_goes_first; /* what it sends is ready before the instruction runs */
};

enum weft_opcode {
    WEFT_OPCODE_COPY = 1,
    WEFT_OPCODE_REDUCE,
    WEFT_OPCODE_REDUCE_TO_PARTIAL,
    WEFT_OPCODE_SEND_LL,
    WEFT_OPCODE_RECV_LL,
    WEFT_OPCODE_SUM_LL, /* with the second source, in fp32, fp16 or bf16 */
};

#define weft_opcode_is_ll(opcode) ((opcode) >= WEFT_OPCODE_SEND_LL)

/**
 * Slice k of it belongs to block first_block + k % blocks, and moves in pieces, of which each is
 * one message on each of its FIFOs. Its operands are the sources, the destinations that are
 * written, and then those sent by address or from another's slot.
 *
 * With a negative first_block, a block has the slices of a later one, which is not launched.
 */
struct weft_instruction {
    uint64_t count, slice; /* elements */
    uint32_t piece;
    uint32_t tag;      /* of its messages, once xored with the launch's signature */
    uint32_t partials; /* a bit per source */
    uint32_t first_operand : 29;
    uint32_t awaits_data : 1;      /* a source is received */
    uint32_t has_early_header : 1; /* an operand's header goes first */
    uint32_t only_adds : 1;        /* a reduction is a sum, whatever the launch's operator */
    uint8_t opcode, nfrom, nto, noperands;
    uint8_t size, type; /* of an element */
    int8_t first_block;
    uint8_t blocks;
};

#define WEFT_ALL_SHARES 32768U

struct weft_program_queue {
    uint32_t first, end;             /* instructions */
    uint16_t first_share, end_share; /* of the block's threads, by the work that it has */
    uint32_t threads : 30;           /* that its longest piece can keep busy */

    /* Up to 1 << group_bits warp groups take its pieces in turn, so that their waits overlap. */
    uint32_t group_bits : 2;
};

struct weft_program_phase {
    uint32_t first_queue;
    uint16_t nqueues;
    bool spares_warp; /* for the queues that move no data, since they would hold up the others */
};

#define WEFT_ALL_SLICES UINT32_MAX

/** A chain's code begins with its FIFOs. The other arrays follow, at these offsets into it. */
struct weft_program_chain {
    uint32_t code_at, code_bytes; /* in the program's code; both are multiples of 16 */
    uint32_t phases_at, queues_at, instructions_at, operands_at;
    uint32_t nfifos, nphases;
    uint32_t waves;           /* 0 if it has no phase */
    uint32_t slices_per_wave; /* that a block has of each instruction, or WEFT_ALL_SLICES */
    uint32_t calls_before;    /* its call's sequence less the launch's, where that has several */

    /*
     * Within the host, its blocks use the ends that lie `rotation` further on in the table. From
     * its block `wraps_at` on, they then go back by `wraps_by`.
     */
    uint32_t rotation, wraps_at, wraps_by;
};

/** The code begins with a struct weft_program_chain for each chain. */
struct weft_program {
    uint32_t bytes;                /* of the code; 0 if there is nothing to run */
    uint8_t nchains, chain_blocks; /* block b runs chain b / chain_blocks */

    /* An instruction gets empty slices up to a multiple of this, so that blocks stay in step. */
    uint8_t width;

    uint8_t scratch_slices; /* that a block has a scratch for */
    uint32_t scratch_bytes; /* of each of those; 0 if a block's shared memory is to serve */
    uint16_t news_words;    /* that its net FIFOs have counts in; 0 if it has none */
    bool only_copies;       /* no instruction reduces */
};

/** In GPU memory, for a program that is too long for a kernel's arguments. */
struct weft_code_room {
    uint64_t program_number; /* of the one that it holds, or 0 */
    _Alignas(128) char code[];
};

/* Each block has two reports, since different threads may be writing them. */
enum {
    WEFT_REPORT_WAITING,
    WEFT_REPORT_MISMATCH,
    WEFT_REPORTS_PER_BLOCK,
};

struct weft_program_launch {
    struct weft_program program;

    /* Code that is too long to come along is pinned, and only its list of chains comes. */
    const uint32_t *pinned_code;
    struct weft_code_room *room; /* or NULL if it fits none */
    uint64_t program_number;     /* no other program of the communicator has it; from 1 */

    struct weft_fifo *fifos;
    uint32_t *failed; /* on the GPU; once a block has given up, later launches do nothing */
    const char *send;
    char *recv, *scratch;
    uint32_t signature, sequence;
    struct weft_kernel_report *reports;
    struct weft_pool_half half;
    uint64_t *doorbell; /* pinned, or NULL; the kernel stores the value there as it starts */
    uint64_t doorbell_value;

    const struct weft_news *news; /* pinned */
    struct weft_news_copy *news_copy;

    /* The last kernel's, or NULL. This one clears its first word, which would mislead a replay. */
    struct weft_news_copy *spent_copy;

    uint64_t scalar;
    const char *scalar_at;
    uint32_t nranks;
    uint8_t type, op;
    bool shares_polls;  /* its blocks read the news by way of the copy */
    bool is_collective; /* or else it is a group's sends and receives */

    /* The component fills in these. */
    uint8_t size;
    bool fp8_is_fnuz;
    uint64_t reciprocal;
    uint32_t chain_inverse, width_inverse; /* see weft_inverse_of(); 0 with one chain */
    struct weft_watchdog watchdog;

    uint32_t code[WEFT_PROGRAM_INLINE_BYTES / 4]; /* a launch takes only what is used */
};

/** A GPU is slow to divide. A number below 256 times this, shifted right by 16, is its quotient. */
static inline uint32_t weft_inverse_of(uint8_t divisor)
{
    return divisor ? (0xffffU + divisor) / divisor : 0;
}

/** How much of its `code` a launch uses. */
#define WEFT_LAUNCH_CODE_BYTES(launch)                                                             \
    ((launch)->pinned_code ? (launch)->program.nchains * sizeof(struct weft_program_chain)         \
                           : (launch)->program.bytes)

#endif
