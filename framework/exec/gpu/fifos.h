/*
 * The FIFOs of a rank's GPU, and the scratch of its programs. Each block has its own.
 *
 * Between two ranks of a host there is a FIFO for each direction, in the receiver's GPU memory if
 * their GPUs reach each other and else in pinned shared memory. All other peers share a pool of
 * FIFOs between the kernel and the proxy. Each program deals those out anew, and cuts their memory
 * into slots of the size that it needs. So the memory does not grow with the other hosts. Sends and
 * receives have FIFOs apart from the collectives'.
 */
#ifndef WEFT_EXEC_GPU_FIFOS_H
#define WEFT_EXEC_GPU_FIFOS_H

#include "transfer/link.h"

#define WEFT_MAX_PROGRAM_BLOCKS 64
#define WEFT_SLICES_PER_WAVE 2 /* of a block, so that one moves while the other is awaited */
#define WEFT_GPU_TRAFFICS 2    /* WEFT_TRAFFIC_COLLECTIVE and WEFT_TRAFFIC_P2P */
#define WEFT_SMALL_ROOMS 16
#define WEFT_SMALL_ROOM_BYTES ((size_t)16 << 10)

enum weft_path {
    WEFT_PATH_NET,
    WEFT_PATH_PEER,
    WEFT_PATH_SHARED,
};

struct weft_fifo_shape {
    uint32_t data_bytes, ll_bytes; /* of a slot */
    uint32_t nslots;
};

struct weft_gpu_peer {
    enum weft_path path;
    int local_rank;
};

/** The first half of a pool. The second is as large, and follows it in the table and in memory. */
struct weft_net_pool {
    uint32_t first, count; /* its ends, in the table */
    char *memory;          /* for slots */
    size_t bytes;
};

/** All that is named after a traffic, or is a shape or a count of blocks, is alike on all ranks. */
struct weft_fifos {
    int blocks;
    int local_ranks; /* the most on a host; 1 if there are too many for FIFOs between them */
    struct weft_fifo_shape local[WEFT_GPU_TRAFFICS];
    size_t message_bytes, scratch_bytes; /* as in struct weft_plan */
    size_t net_message_bytes;            /* the most that neighbouring slices have together */
    size_t net_slice_bytes;              /* the most in a slice that is a message by itself */
    size_t local_bytes;                  /* of the FIFOs that a rank receives in */

    bool has_net; /* some peer is reached by a net; else the pools have no ends */
    struct weft_net_pool pools[WEFT_GPU_TRAFFICS][2]; /* by whether they send */
    bool has_refusals; /* by the driver, of mappings that the placement had allowed */

    /* As weft_memory_of_nics() gives it, for all peers that a net reaches. */
    unsigned net_memory[2];

    struct weft_fifo *ends; /* the CPU's copy of the table, as it was made */
    uint32_t count;
    uint32_t local_ends; /* those of the FIFOs within the host, which come first */

    /* On the GPU. */
    struct weft_fifo *table;
    uint32_t *failed;
    char *scratch;
    struct weft_news_copy *news_copies;  /* by traffic and half */
    char *code_rooms[WEFT_GPU_TRAFFICS]; /* WEFT_SMALL_ROOMS, and then a large one */
    size_t large_room_bytes[WEFT_GPU_TRAFFICS];
    size_t device_bytes; /* all that the rank holds there for these */

    struct weft_window *window; /* of the FIFOs that peers on this host write to; or NULL */
    char *net_control, *net_data[2];
    struct weft_news *news; /* at the start of net_control; by traffic and half */
    struct weft_registration *net_registrations[2];
    void **segments; /* of pinned shared memory, by rank */
    struct weft_gpu_peer peers[];
};

/** Collective. *fifos is the caller's to close, also after a failure. */
weft_status weft_fifos_open(struct weft_comm *comm, struct weft_fifos **fifos);
void weft_fifos_close(struct weft_comm *comm, struct weft_fifos *fifos);

/**
 * Of the FIFOs within the host, the messages that this rank's ended kernels have put in, less those
 * that they have taken out. While the sum over all ranks is not 0, some FIFO holds data.
 */
weft_status weft_fifos_balance(const struct weft_comm *comm, const struct weft_fifos *fifos,
                               int64_t *balance);

/** "peer", "shared" or "net": how data goes to @p peer. */
static inline const char *weft_path_name(const struct weft_fifos *fifos, int peer)
{
    static const char *const names[] = {
        [WEFT_PATH_NET] = "net", [WEFT_PATH_PEER] = "peer", [WEFT_PATH_SHARED] = "shared"
    };

    return names[fifos->peers[peer].path];
}

static inline struct weft_pool_half weft_pool_half(const struct weft_fifos *fifos,
                                                   enum weft_traffic traffic, uint32_t half)
{
    const struct weft_net_pool *pool = fifos->pools[traffic]; /* both directions are alike */

    return (struct weft_pool_half){ .end_offset = half * pool->count,
                                    .slot_offset = half * (uint32_t)pool->bytes };
}

/** Of the news and of their copies. */
static inline size_t weft_news_index(enum weft_traffic traffic, uint32_t half)
{
    return 2 * (size_t)traffic + half;
}

/** Where on the GPU a long program is kept; NULL if nowhere. Several may take turns there. */
struct weft_code_room *weft_room_for(const struct weft_fifos *fifos, enum weft_traffic traffic,
                                     uint64_t program_number, size_t bytes);

/** Where in the table block 0's end of a FIFO within the host is. */
static inline uint32_t weft_local_fifo(const struct weft_fifos *fifos, int peer,
                                       enum weft_traffic traffic, bool sends)
{
    return (uint32_t)(((fifos->peers[peer].local_rank * 2 + (int)traffic) * 2 + sends) *
                      fifos->blocks);
}

#endif
