#ifndef WEFT_EXEC_GPU_FIFO_SIZES_H
#define WEFT_EXEC_GPU_FIFO_SIZES_H

#include "exec/gpu/fifos.h"

#define WEFT_COLLECTIVE_NET_FIFOS 32U /* in each direction */
#define WEFT_FIFO_CONTROL_BYTES 256   /* a cache line for the headers, and one for the head */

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

/** The scratch of all blocks, and the workspace after it. */
static inline size_t weft_fifos_scratch_total(const struct weft_fifos *fifos)
{
    return (size_t)fifos->blocks * WEFT_SLICES_PER_WAVE * fifos->scratch_bytes +
           (fifos->pools[0][0].count ? WEFT_PLAN_WORKSPACE_BYTES : 0);
}

static inline char *weft_fifos_workspace(const struct weft_fifos *fifos)
{
    return fifos->scratch + weft_fifos_scratch_total(fifos) - WEFT_PLAN_WORKSPACE_BYTES;
}

/** How many net FIFOs a program can name in each direction, beside those within the host. */
static inline uint32_t weft_spare_fifos(const struct weft_fifos *fifos)
{
    return WEFT_PROGRAM_MAX_FIFOS / 2 - (uint32_t)(fifos->local_ranks - 1);
}

static inline struct weft_program_fifo weft_local_program_fifo(const struct weft_fifos *fifos,
                                                               int peer, enum weft_traffic traffic,
                                                               bool sends)
{
    return (struct weft_program_fifo){ .index =
                                           (uint16_t)weft_local_fifo(fifos, peer, traffic, sends),
                                       .width = 1 };
}

/** The data of the pools that send, or of those that receive. */
static inline size_t weft_fifos_net_bytes(const struct weft_fifos *fifos)
{
    return fifos->pools[0][0].count * weft_fifo_bytes(fifos->net[0]) +
           fifos->pools[1][0].count * weft_fifo_bytes(fifos->net[1]);
}

#endif
