/* What the files of the host path know of a rank and its current call. */
#ifndef WEFT_DDA_HOST_STATE_H
#define WEFT_DDA_HOST_STATE_H

#include "dda/host/autotuner.h"
#include "dda/host/peers.h"

#define DDA_DIRECT_CHUNK_BYTES (512U << 10) /* when nothing is staged, only abort sets a bound */

enum dda_phase {
    DDA_CATCH_UP, /* the peers are still before a round that this rank has left */
    DDA_SHORT,
    DDA_AGREE,
    DDA_READ_HEADERS,
    DDA_READ_INPUTS,
    DDA_READ_SHARES,
    DDA_CLOSE,
};

/** What a collective reads and writes. Worked out once, which a short call notices. */
struct dda_shape {
    bool per_reader; /* the input has a block for each rank */
    bool per_source; /* the output has a block from each rank */
    bool reduces;
    bool only_root_sends, only_root_receives;
    uint32_t most_blocks; /* in either buffer */
};

struct dda_host {
    struct dda_peers peers;
    const struct dda_config *config;
    struct weft_operand *operands;
    char *bounce; /* a chunk per peer, for inputs that are reduced but need a system call */
    uint64_t round;
    bool is_ahead;                   /* its last round was void */
    struct dda_autotuner *autotuner; /* NULL unless it adapts */
    struct dda_shape shapes[WEFT_NUM_COLLECTIVES];

    const struct weft_call *call;
    struct dda_shape shape;
    bool two_shot;
    bool streaming;
    bool any_staged, any_direct;
    size_t type_size;
    size_t block_bytes; /* the longest of any rank */
    size_t offset, chunk;
    size_t own_copied; /* of the block that this rank sends to itself */

    struct dda_size_bucket *bucket; /* NULL unless the autotuner steers this call */
    unsigned mode_bits;
    bool mapped;
    uint8_t next_mode[2];
    double busy_ns;

    struct {
        uint32_t serial;
        size_t fetched; /* of the chunk that is being asked for */
    } fallback;

    /* In the first round of a proposal, by how much signatures differ from the call's. */
    uint32_t imbalance; /* this rank's */
    uint32_t discord;   /* the peers' so far */

    enum dda_phase phase;
    int peers_read;  /* of the current chunk */
    int slot_number; /* that this rank reads in the current round */
    int awaited;     /* peers yet to publish the current round */
};

static inline int own_rank(const struct dda_host *host)
{
    return host->peers.layout->rank;
}

static inline int rank_count(const struct dda_host *host)
{
    return host->peers.layout->nranks;
}

/* Ranks visit their peers in different orders, so that no one is read by all at once. */
static inline int peer_at(const struct dda_host *host, int distance)
{
    int peer = own_rank(host) + distance;
    return peer < rank_count(host) ? peer : peer - rank_count(host);
}

#endif
