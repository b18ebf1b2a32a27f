/*
 * By default a rank holds 48 MiB of FIFOs for its host, 56 MiB for the net and 16 MiB of scratch.
 * None of these depends on how many hosts there are.
 */
#include "exec/gpu/fifo_sizes.h"

#include <sys/param.h>

#define MOST_DATA_BYTES (256U << 10)
#define MOST_NET_DATA_BYTES (128U << 10)
#define ENOUGH_DATA_BYTES (16U << 10) /* below it, fewer blocks with longer slots are faster */
#define MAX_LL_BYTES (32U << 10)
#define GRAIN 256U
#define SCRATCH_BYTES ((size_t)16 << 20)

static const struct {
    uint32_t thirds; /* of gpu.fifo_bytes */
    uint32_t net_fifos, net_slots;
} traffics[WEFT_GPU_TRAFFICS] = {
    [WEFT_TRAFFIC_COLLECTIVE] = { 2, WEFT_COLLECTIVE_NET_FIFOS, WEFT_FIFO_MAX_SLOTS },
    [WEFT_TRAFFIC_P2P] = { 1, WEFT_P2P_NET_FIFOS, 2 },
};

static struct weft_fifo_shape local_shape(size_t bytes, uint32_t most)
{
    size_t slot = (bytes - MIN(bytes, WEFT_FIFO_CONTROL_BYTES)) / WEFT_FIFO_MAX_SLOTS;
    size_t data = slot > 5UL * MAX_LL_BYTES ? slot - MAX_LL_BYTES : slot * 8 / 9;

    data =
        MAX(GRAIN, MIN(most, data - data % (data < ENOUGH_DATA_BYTES ? GRAIN : ENOUGH_DATA_BYTES)));
    size_t lines = MIN(MIN(slot - MIN(slot, data), data / 4), MAX_LL_BYTES);
    return (struct weft_fifo_shape){ (uint32_t)data, (uint32_t)(lines - lines % GRAIN),
                                     WEFT_FIFO_MAX_SLOTS };
}

static void size_local_fifos(struct weft_fifos *fifos, size_t budget, uint32_t most)
{
    size_t count = (size_t)(fifos->local_ranks - 1) * (size_t)fifos->blocks;

    fifos->local_bytes = 0;
    for (int traffic = 0; traffic < WEFT_GPU_TRAFFICS; traffic++) {
        fifos->local[traffic] =
            local_shape(budget / 3 * traffics[traffic].thirds / MAX(count, 1), most);
        fifos->local_bytes +=
            count * (WEFT_FIFO_CONTROL_BYTES + weft_fifo_bytes(fifos->local[traffic]));
    }
}

void weft_fifos_size(struct weft_fifos *fifos, const struct weft_core_config *config, int blocks,
                     int net_peers)
{
    uint32_t most = (uint32_t)MIN(MOST_DATA_BYTES, roundup(config->message_bytes, GRAIN));

    for (fifos->blocks = MIN(blocks, WEFT_MAX_PROGRAM_BLOCKS);; fifos->blocks /= 2) {
        size_local_fifos(fifos, config->fifo_bytes, most);
        if (fifos->blocks == 1 || fifos->local->data_bytes >= MIN(most, ENOUGH_DATA_BYTES))
            break;
    }
    fifos->message_bytes = MIN(fifos->local->data_bytes, config->message_bytes);
    /* At least what the algorithms were told of when they made their offers. */
    fifos->scratch_bytes = MIN(config->scratch_bytes, MAX(SCRATCH_BYTES / WEFT_SLICES_PER_WAVE /
                                                              (size_t)fifos->blocks / GRAIN * GRAIN,
                                                          config->message_bytes));
    fifos->scratch_bytes = roundup(fifos->scratch_bytes, GRAIN);

    fifos->count = (uint32_t)(fifos->local_ranks * 2 * WEFT_GPU_TRAFFICS * fifos->blocks);
    for (int i = 0; i < 2 * WEFT_GPU_TRAFFICS; i++) {
        struct weft_net_pool *pool = &fifos->pools[i / 2][i % 2];
        fifos->net[i / 2] = (struct weft_fifo_shape){ MIN(most, MOST_NET_DATA_BYTES), 0,
                                                      traffics[i / 2].net_slots };
        pool->first = fifos->count;
        pool->count =
            (uint32_t)MIN(traffics[i / 2].net_fifos, (size_t)net_peers * (size_t)fifos->blocks);
        fifos->count += pool->count;
    }
    fifos->count +=
        WEFT_MAX_PROGRAM_BLOCKS; /* every block loads an end, whether it has one or not */
}
