#ifndef WEFT_EXEC_GPU_FIFO_SIZES_H
#define WEFT_EXEC_GPU_FIFO_SIZES_H

#include "exec/gpu/fifos.h"

#define WEFT_NEWS_COUNT (2UL * WEFT_GPU_TRAFFICS)
#define WEFT_FIFO_CONTROL_BYTES 256 /* a cache line for the headers, and one for the head */

/**
 * Fill in the blocks, shapes, pools' places and byte counts from the settings, for a rank with
 * @p net_peers. Pure. local_ranks must have been set.
 */
void weft_fifos_size(struct weft_fifos *fifos, const struct weft_core_config *config, int blocks,
                     int net_peers);

static inline size_t weft_fifo_bytes(struct weft_fifo_shape shape)
{
    return (size_t)shape.nslots * (shape.data_bytes + shape.ll_bytes);
}

/** Of all blocks together. */
static inline size_t weft_fifos_scratch_bytes(const struct weft_fifos *fifos)
{
    return (size_t)fifos->blocks * WEFT_SLICES_PER_WAVE * fifos->scratch_bytes;
}

static inline char *weft_fifos_workspace(const struct weft_fifos *fifos)
{
    return fifos->scratch + weft_fifos_scratch_bytes(fifos);
}

static inline size_t weft_fifos_room_bytes(const struct weft_fifos *fifos, int traffic)
{
    return WEFT_SMALL_ROOMS * WEFT_SMALL_ROOM_BYTES + fifos->large_room_bytes[traffic];
}

/** The one allocation that has the scratch, the workspace, the rooms for code and the table. */
size_t weft_fifos_private_bytes(const struct weft_fifos *fifos);

/** How many net FIFOs a chain can name in each direction, beside those within the host. */
static inline uint32_t weft_spare_fifos(const struct weft_fifos *fifos)
{
    return WEFT_PROGRAM_MAX_FIFOS / 2 - (uint32_t)(fifos->local_ranks - 1);
}

/** The slots of the pools that send, or of those that receive. */
static inline size_t weft_fifos_net_bytes(const struct weft_fifos *fifos, bool sends)
{
    return 2 * (fifos->pools[WEFT_TRAFFIC_COLLECTIVE][sends].bytes +
                fifos->pools[WEFT_TRAFFIC_P2P][sends].bytes);
}

#endif
