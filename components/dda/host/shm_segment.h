/*
 * The shared memory through which the ranks of a host take turns. Each rank writes only its own
 * segment. In every round it fills either one slot for all readers or one for each, and then waits
 * for the same round from every peer.
 *
 * The release of a slot's `round` pairs with the reader's acquire, so whoever sees round n sees its
 * contents. Rounds alternate between two banks: a rank that starts round n + 2 has seen n + 1 from
 * all, so all have finished with n. Nothing is ever reset.
 */
#ifndef WEFT_DDA_HOST_SHM_SEGMENT_H
#define WEFT_DDA_HOST_SHM_SEGMENT_H

#include <stdatomic.h>
#include <weft/accel.h>

/** How a rank's input reaches its readers. Each rank chooses for itself, call by call. */
enum dda_access {
    DDA_NO_INPUT,
    DDA_STAGED,    /* copied into the slot, a chunk per round */
    DDA_MAPPED,    /* read in place, from an allocation that readers map */
    DDA_ADDRESSED, /* read in place: by pointer within a process, else by process_vm_readv */
};

/** A slot's contents in a call's first round, unless the input is staged. */
struct dda_location {
    uint64_t address; /* of the reader's block */
    struct weft_shared shared;
};

struct dda_slot {
    _Atomic uint64_t round;
    _Atomic uint32_t signature; /* a late rank may read that of a void round as it changes */
    uint16_t access;
    uint8_t next_mode[2]; /* rank 0's, as struct dda_size_bucket has it */
    union {
        uint64_t scalar;
        uint64_t longest; /* an uneven call that reduces nothing: of the writer's blocks */
    };
    uint64_t bytes;  /* of the reader's block */
    char contents[]; /* the first 32 bytes arrive in the same cache line as the round */
};

#define DDA_WITH_FLAG_BYTES (64 - offsetof(struct dda_slot, contents))

#define DDA_REPLY_BYTES (32U << 10)

/** For bytes that the kernel has stopped letting this rank read. fallback.h has the protocol. */
struct dda_read_request {
    _Atomic uint64_t ticket;
    uint64_t offset, bytes; /* within the reader's block */
    int error;
};

/** The latest run of rounds that a rank has left without a result. proposal.h has the protocol. */
struct dda_void_rounds {
    _Atomic uint64_t first;
    _Atomic uint64_t mark; /* twice the last, plus 1 while the rank may yet stay in that one */
};

struct dda_shm_segment {
    _Alignas(128) struct dda_void_rounds void_rounds;
    _Alignas(128) _Atomic bool abandoned; /* the rank has taken its input back in mid-call */
    _Alignas(128) _Atomic bool reading;   /* through pointers of its own process */
    _Alignas(128) struct dda_read_request request;
    _Alignas(128) _Atomic uint64_t reply_ticket;
    char reply[DDA_REPLY_BYTES];
    _Alignas(128) char slots[];
};

/* A line apart from a multiple of the page size, so that slots do not share cache sets. */
#define DDA_SLOT_OVERHEAD 128

/** Slots are numbered by reader, and the one for all readers comes last. */
static inline struct dda_slot *dda_slot_at(struct dda_shm_segment *segment, size_t chunk_bytes,
                                           uint64_t round, int number)
{
    size_t index = 2 * (size_t)number + round % 2;
    return (struct dda_slot *)(segment->slots + index * (chunk_bytes + DDA_SLOT_OVERHEAD));
}

static inline size_t dda_shm_segment_bytes(size_t chunk_bytes, int nranks)
{
    return sizeof(struct dda_shm_segment) +
           2 * ((size_t)nranks + 1) * (chunk_bytes + DDA_SLOT_OVERHEAD);
}

#define DDA_BESIDE_FLAG_BYTES 480

/** Short data starts beside the round; longer data is worth aligning. */
static inline char *dda_slot_data(struct dda_slot *slot, size_t bytes)
{
    return bytes <= DDA_BESIDE_FLAG_BYTES ? slot->contents : (char *)slot + 64;
}

#endif
