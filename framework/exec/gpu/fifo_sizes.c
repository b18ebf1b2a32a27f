/* docs/gpu.md adds up the memory that these sizes come to. */
#include "exec/gpu/fifo_sizes.h"

#include <sys/param.h>

#define MIB ((size_t)1 << 20)
#define GRAIN 256U
#define SCRATCH_BYTES (16 * MIB)

/* Of a slot within the host. */
#define MOST_DATA_BYTES (256U << 10)
#define ENOUGH_DATA_BYTES (16U << 10) /* below it, fewer blocks with longer slots are faster */
#define MAX_LL_BYTES (32U << 10)

#define MOST_NET_SLICE_BYTES (128U << 10)
#define SLICES_PER_NET_MESSAGE 4 /* of the longest kind */

/* Each chain of a collective may have a few instructions for every sixteenth rank. */
#define LARGE_ROOM_BYTES MIB
#define CODE_BYTES_PER_RANK 256U

static const struct {
    uint32_t thirds; /* of gpu.fifo_bytes */

    /* Of one half of the net's pool, in one direction. */
    uint32_t net_ends;
    size_t net_bytes;
} traffics[WEFT_GPU_TRAFFICS] = {
    [WEFT_TRAFFIC_COLLECTIVE] = { .thirds = 2,
                                  .net_ends = WEFT_MAX_NET_ENDS,
                                  .net_bytes = 8 * MIB },
    [WEFT_TRAFFIC_P2P] = { .thirds = 1, .net_ends = 32, .net_bytes = 4 * MIB },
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

/* Shorter messages need less memory. Both ends of a link must come to the same sizes. */
static void size_net_fifos(struct weft_fifos *fifos, uint32_t most, bool has_net)
{
    fifos->net_message_bytes = (size_t)SLICES_PER_NET_MESSAGE * most;
    fifos->net_slice_bytes = MIN(most, MOST_NET_SLICE_BYTES);
    fifos->has_net = has_net;
    fifos->local_ends = (uint32_t)(fifos->local_ranks * 2 * WEFT_GPU_TRAFFICS * fifos->blocks);
    fifos->count = fifos->local_ends;
    for (int traffic = 0; traffic < WEFT_GPU_TRAFFICS; traffic++) {
        for (int sends = 0; sends < 2; sends++) {
            struct weft_net_pool *pool = &fifos->pools[traffic][sends];
            size_t bytes =
                traffics[traffic].net_bytes / MOST_NET_SLICE_BYTES * fifos->net_slice_bytes;

            *pool = (struct weft_net_pool){ .first = fifos->count,
                                            .count = has_net ? traffics[traffic].net_ends : 0,
                                            .bytes = MAX(bytes, MIB) };
            fifos->count += 2 * pool->count;
        }
    }
    /* Every block loads an end of each FIFO of its chain, whether it uses that or not. */
    fifos->count += WEFT_MAX_PROGRAM_BLOCKS;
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

    /* The algorithms were promised message_bytes of scratch when they made their offers. */
    size_t share = SCRATCH_BYTES / WEFT_SLICES_PER_WAVE / (size_t)fifos->blocks / GRAIN * GRAIN;
    fifos->scratch_bytes =
        roundup(MIN(config->scratch_bytes, MAX(share, config->message_bytes)), GRAIN);

    size_net_fifos(fifos, most, net_peers > 0);
    fifos->large_room_bytes[WEFT_TRAFFIC_P2P] = LARGE_ROOM_BYTES;
    fifos->large_room_bytes[WEFT_TRAFFIC_COLLECTIVE] =
        LARGE_ROOM_BYTES + CODE_BYTES_PER_RANK * (size_t)MAX(net_peers - 1024, 0);
}

size_t weft_fifos_private_bytes(const struct weft_fifos *fifos)
{
    return weft_fifos_scratch_bytes(fifos) + (fifos->has_net ? WEFT_PLAN_WORKSPACE_BYTES : 0) +
           weft_fifos_room_bytes(fifos, WEFT_TRAFFIC_COLLECTIVE) +
           weft_fifos_room_bytes(fifos, WEFT_TRAFFIC_P2P) +
           WEFT_NEWS_COUNT * sizeof(struct weft_news_copy) +
           fifos->count * sizeof(struct weft_fifo) + sizeof(*fifos->failed);
}
