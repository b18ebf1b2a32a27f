#ifndef WEFT_EXEC_GPU_FIFO_SIZES_H
#define WEFT_EXEC_GPU_FIFO_SIZES_H

#include "exec/gpu/fifos.h"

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

static inline size_t weft_fifos_scratch_total(const struct weft_fifos *fifos)
{
    return (size_t)fifos->blocks * WEFT_SLICES_PER_WAVE * fifos->scratch_bytes;
}

/** The data of the pools that send, or of those that receive. */
static inline size_t weft_fifos_net_bytes(const struct weft_fifos *fifos)
{
    return fifos->pools[0][0].count * weft_fifo_bytes(fifos->net[0]) +
           fifos->pools[1][0].count * weft_fifo_bytes(fifos->net[1]);
}

#endif
