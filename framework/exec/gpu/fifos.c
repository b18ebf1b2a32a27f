#include "exec/gpu/fifos.h"

#include <sys/param.h>

#include "exec/gpu/fifo_sizes.h"
#include "memory/window.h"

#define MOST_LOCAL_RANKS (WEFT_PROGRAM_MAX_FIFOS / 2)
#define HEAD_OFFSET (WEFT_FIFO_CONTROL_BYTES / 2)

static weft_status reserve(struct weft_comm *comm, struct weft_fifos *fifos, enum weft_space space,
                           size_t bytes, char **pointer)
{
    fifos->device_bytes += space == WEFT_SPACE_EXCHANGE ? bytes : 0;
    return comm->accel.memory->reserve(comm->accel.context, space, bytes, (void **)pointer);
}

static void release(struct weft_comm *comm, enum weft_space space, char **pointer)
{
    comm->accel.memory->release(comm->accel.context, space, *pointer);
    *pointer = NULL;
}

static weft_status number_local_ranks(const struct weft_comm *comm, struct weft_fifos *fifos)
{
    int *counts = calloc((size_t)comm->layout.nhosts, sizeof(int));
    int most = 1;

    if (!counts)
        return weft_fail_memory();
    for (int rank = 0; rank < comm->layout.nranks; rank++) {
        fifos->peers[rank].local_rank = counts[comm->host_of[rank]]++;
        most = MAX(most, counts[comm->host_of[rank]]);
    }
    fifos->local_ranks = most <= MOST_LOCAL_RANKS ? most : 1;
    free(counts);
    return WEFT_OK;
}

static bool is_local(const struct weft_comm *comm, const struct weft_fifos *fifos, int peer)
{
    return fifos->local_ranks > 1 && peer != comm->layout.rank &&
           comm->host_of[peer] == comm->host_of[comm->layout.rank];
}

/* What each rank tells the others of its mappings. */
struct reach {
    uint64_t mapped; /* a bit for each local rank */
    int32_t refuser; /* a peer whose memory it was to map and could not, or -1 */
    int32_t lacks_any;
};

static bool may_map(const struct weft_comm *comm, const struct weft_fifos *fifos, int peer)
{
    return is_local(comm, fifos, peer) && comm->placement->is_direct[peer] &&
           !comm->runtime->core.pinned_fifos;
}

/* Trying is the only sure way to know. */
static weft_status map_peers(struct weft_comm *comm, struct weft_fifos *fifos, struct reach *reach)
{
    fifos->exchanges = calloc((size_t)comm->layout.nranks, sizeof(*fifos->exchanges));
    if (!fifos->exchanges)
        return weft_fail_memory();
    weft_status status = WEFT_OK;
    for (int peer = 0; peer < comm->layout.nranks && status == WEFT_OK && !fifos->exchange; peer++)
        if (may_map(comm, fifos, peer))
            status =
                reserve(comm, fifos, WEFT_SPACE_EXCHANGE, fifos->local_bytes, &fifos->exchange);
    if (status == WEFT_OK)
        status = weft_share_with_peers(&comm->team, &comm->accel, fifos->exchange,
                                       fifos->local_bytes, fifos->exchanges);
    for (int rank = 0; rank < comm->layout.nranks && status == WEFT_OK; rank++) {
        struct weft_gpu_peer *peer = &fifos->peers[rank];
        if (!may_map(comm, fifos, rank))
            continue;
        if (weft_map_peer(&comm->accel, fifos->exchanges, rank, (void **)&peer->mapped) ==
            WEFT_OK) {
            reach->mapped |= (uint64_t)(peer->mapped != NULL) << peer->local_rank;
            continue;
        }
        weft_log(WEFT_LOG_WARN, "%s; meanwhile their data goes through host memory",
                 weft_error_text());
        comm->placement->is_direct[rank] = false;
        reach->refuser = rank;
    }
    return status;
}

static weft_status share_pinned(struct weft_comm *comm, struct weft_fifos *fifos)
{
    size_t nranks = (size_t)comm->layout.nranks;
    bool *wanted = calloc(nranks, sizeof(bool));
    size_t bytes = 0;

    fifos->segments = calloc(nranks, sizeof(void *));
    for (size_t rank = 0; wanted && rank < nranks; rank++) {
        wanted[rank] = fifos->peers[rank].path == WEFT_PATH_SHARED;
        bytes = wanted[rank] ? fifos->local_bytes : bytes;
    }
    weft_status status = wanted && fifos->segments
                             ? comm->accel.memory->share_pinned(comm->accel.context, &comm->team,
                                                                bytes, wanted, fifos->segments)
                             : weft_fail_memory();
    free(wanted);
    return status;
}

static weft_status choose_paths(struct weft_comm *comm, struct weft_fifos *fifos)
{
    struct reach *all = calloc((size_t)comm->layout.nranks, sizeof(*all));
    int own_local_rank = fifos->peers[comm->layout.rank].local_rank;
    struct reach own = { .refuser = -1 };
    bool any_lacks = false;

    weft_status status = all ? map_peers(comm, fifos, &own) : weft_fail_memory();
    for (int peer = 0; peer < comm->layout.nranks; peer++)
        own.lacks_any |= is_local(comm, fifos, peer) && !fifos->peers[peer].mapped;
    if (status == WEFT_OK)
        status = weft_wireup_all_gather(&comm->wireup, &own, all, sizeof(own));
    for (int rank = 0; all && rank < comm->layout.nranks && status == WEFT_OK; rank++) {
        any_lacks |= all[rank].lacks_any;
        if (all[rank].refuser >= 0) {
            comm->placement->verdicts[rank].incapable = all[rank].refuser;
            fifos->has_refusals = true;
        }
        if (!is_local(comm, fifos, rank))
            continue;
        if (fifos->peers[rank].mapped && all[rank].mapped >> own_local_rank & 1)
            fifos->peers[rank].path = WEFT_PATH_PEER;
        else if (weft_net_between(comm, rank)->ops.net.within_host)
            fifos->peers[rank].path = WEFT_PATH_SHARED;
    }
    free(all);
    return status == WEFT_OK && any_lacks ? share_pinned(comm, fifos) : status;
}

/* Returns how many peers are reached by a net. */
static int survey_nics(const struct weft_comm *comm, struct weft_fifos *fifos)
{
    int count = 0;

    fifos->net_on_device[0] = fifos->net_on_device[1] = true;
    fifos->net_memory = ~0U;
    for (int peer = 0; peer < comm->layout.nranks; peer++) {
        if (peer == comm->layout.rank || fifos->peers[peer].path != WEFT_PATH_NET)
            continue;
        const struct weft_nics *nics = weft_nics_on(comm, weft_net_between(comm, peer));
        for (const struct weft_nic *nic = nics->items; nic < nics->items + nics->count; nic++) {
            fifos->net_on_device[0] &= nic->gdr[0];
            fifos->net_on_device[1] &= nic->gdr[1];
            fifos->net_memory &= nic->memory;
        }
        count++;
    }
    return count;
}

bool weft_net_reaches(struct weft_comm *comm, const struct weft_fifos *fifos, const void *data,
                      size_t bytes, bool sends)
{
    unsigned memory = fifos->net_on_device[sends] && fifos->net_control
                          ? weft_mr_cache_memory_of(comm->mr_cache, data, bytes)
                          : 0;
    return memory && fifos->net_memory & (memory | WEFT_MEMORY_DEVICE);
}

static weft_status make_net_data(struct weft_comm *comm, struct weft_fifos *fifos, bool sends)
{
    struct weft_extent extent = { .bytes = weft_fifos_net_bytes(fifos),
                                  .memory = WEFT_MEMORY_HOST };
    struct weft_registration **registration = &fifos->net_registrations[sends];
    char **data = &fifos->net_data[sends];
    weft_status status = WEFT_OK;

    if (fifos->net_on_device[sends]) {
        status = reserve(comm, fifos, WEFT_SPACE_EXCHANGE, extent.bytes, data);
        if (status == WEFT_OK)
            status = weft_register_buffer(comm, *data, extent.bytes, registration);
        if (status != WEFT_OK || fifos->net_memory & WEFT_MEMORY_DEVICE ||
            weft_net_reaches(comm, fifos, *data, extent.bytes, sends))
            return status;
        /* The NIC takes only DMA-BUFs, and the driver gives none. */
        weft_mr_cache_remove(comm->mr_cache, *registration);
        *registration = NULL;
        release(comm, WEFT_SPACE_EXCHANGE, data);
        fifos->device_bytes -= extent.bytes;
        fifos->net_on_device[sends] = false;
    }
    status = reserve(comm, fifos, WEFT_SPACE_PINNED, extent.bytes, data);
    extent.data = *data;
    if (status == WEFT_OK && comm->registers &&
        !(*registration = weft_mr_cache_add(comm->mr_cache, extent)))
        status = weft_fail_memory();
    return status;
}

static struct weft_fifo end_of(struct weft_fifo_shape shape, char *headers, char *head, char *slots,
                               bool sends)
{
    return (struct weft_fifo){ .headers = (uint64_t *)headers,
                               .head = (uint64_t *)(head + HEAD_OFFSET),
                               .slots = slots,
                               .stride = shape.data_bytes + shape.ll_bytes,
                               .data_bytes = shape.data_bytes,
                               .nslots = shape.nslots,
                               .sends = sends };
}

static weft_status make_net_fifos(struct weft_comm *comm, struct weft_fifos *fifos)
{
    uint32_t first = fifos->pools[0][0].first;

    weft_status status =
        reserve(comm, fifos, WEFT_SPACE_PINNED,
                (size_t)(fifos->count - first) * WEFT_FIFO_CONTROL_BYTES, &fifos->net_control);
    for (int sends = 0; sends < 2 && status == WEFT_OK; sends++) {
        status = make_net_data(comm, fifos, sends);
        char *data = fifos->net_data[sends];
        for (int traffic = 0; traffic < WEFT_GPU_TRAFFICS && status == WEFT_OK; traffic++) {
            const struct weft_net_pool *pool = &fifos->pools[traffic][sends];
            for (uint32_t i = pool->first; i < pool->first + pool->count; i++) {
                char *control = fifos->net_control + (size_t)(i - first) * WEFT_FIFO_CONTROL_BYTES;
                fifos->ends[i] = end_of(fifos->net[traffic], control, control, data, sends);
                fifos->ends[i].is_pinned = true;
                fifos->ends[i].drains = sends; /* the next program may give it to another peer */
                data += weft_fifo_bytes(fifos->net[traffic]);
            }
        }
    }
    return status;
}

/* The part of @p owner's memory that is for @p other. */
static char *region_for(const struct weft_fifos *fifos, char *memory, int owner, int other)
{
    int index = fifos->peers[other].local_rank;

    index -= index > fifos->peers[owner].local_rank;
    return memory + fifos->local_bytes / (size_t)(fifos->local_ranks - 1) * (size_t)index;
}

/*
 * Each end polls only its own memory: the receiver has the headers and slots, the sender the head.
 */
static void make_local_fifos(const struct weft_comm *comm, struct weft_fifos *fifos, int peer)
{
    bool is_shared = fifos->peers[peer].path == WEFT_PATH_SHARED;
    int rank = comm->layout.rank;
    char *own = region_for(fifos, is_shared ? fifos->segments[rank] : fifos->exchange, rank, peer);
    char *theirs = region_for(fifos, is_shared ? fifos->segments[peer] : fifos->peers[peer].mapped,
                              peer, rank);

    for (enum weft_traffic traffic = 0; traffic < WEFT_GPU_TRAFFICS; traffic++) {
        struct weft_fifo_shape shape = fifos->local[traffic];
        for (uint32_t block = 0; block < (uint32_t)fifos->blocks; block++) {
            struct weft_fifo *in =
                &fifos->ends[weft_local_fifo(fifos, peer, traffic, false) + block];
            struct weft_fifo *out =
                &fifos->ends[weft_local_fifo(fifos, peer, traffic, true) + block];
            *in = end_of(shape, own, theirs, own + WEFT_FIFO_CONTROL_BYTES, false);
            *out = end_of(shape, theirs, own, theirs + WEFT_FIFO_CONTROL_BYTES, true);
            in->is_pinned = out->is_pinned = is_shared;
            own += WEFT_FIFO_CONTROL_BYTES + weft_fifo_bytes(shape);
            theirs += WEFT_FIFO_CONTROL_BYTES + weft_fifo_bytes(shape);
        }
    }
}

static weft_status make_table(struct weft_comm *comm, struct weft_fifos *fifos, int net_peers)
{
    size_t table_bytes = fifos->count * sizeof(struct weft_fifo);
    size_t scratch_bytes = weft_fifos_scratch_total(fifos);

    fifos->ends = calloc(1, table_bytes);
    if (!fifos->ends)
        return weft_fail_memory();
    for (int peer = 0; peer < comm->layout.nranks; peer++)
        if (fifos->peers[peer].path != WEFT_PATH_NET)
            make_local_fifos(comm, fifos, peer);
    weft_status status = net_peers ? make_net_fifos(comm, fifos) : WEFT_OK;
    if (status == WEFT_OK)
        status = reserve(comm, fifos, WEFT_SPACE_EXCHANGE,
                         scratch_bytes + table_bytes + sizeof(uint32_t), &fifos->scratch);
    if (status != WEFT_OK)
        return status;
    fifos->table = (struct weft_fifo *)(fifos->scratch + scratch_bytes);
    fifos->failed = (uint32_t *)(fifos->table + fifos->count);
    return comm->accel.memory->upload(comm->accel.context, fifos->table, fifos->ends, table_bytes);
}

weft_status weft_fifos_open(struct weft_comm *comm, struct weft_fifos **made)
{
    const struct weft_core_config *config = &comm->runtime->core;
    struct weft_fifos *fifos = *made =
        calloc(1, sizeof(*fifos) + (size_t)comm->layout.nranks * sizeof(struct weft_gpu_peer));
    int blocks = comm->accel.properties.program_blocks;

    if (!fifos)
        return weft_fail_memory();
    weft_status status = number_local_ranks(comm, fifos);
    if (status != WEFT_OK)
        return status;
    weft_fifos_size(fifos, config, blocks, 0);
    status = fifos->local_ranks > 1 ? choose_paths(comm, fifos) : WEFT_OK;
    if (status != WEFT_OK)
        return status;
    int net_peers = survey_nics(comm, fifos);
    weft_fifos_size(fifos, config, blocks, net_peers);
    status = make_table(comm, fifos, net_peers);
    if (status == WEFT_OK)
        weft_log(WEFT_LOG_INFO,
                 "programs have %d blocks, slots of %u bytes, and %zu bytes on the GPU",
                 fifos->blocks, fifos->local->data_bytes, fifos->device_bytes);
    return status;
}

weft_status weft_fifos_balance(const struct weft_comm *comm, const struct weft_fifos *fifos,
                               int64_t *balance)
{
    struct weft_fifo *ends = calloc(fifos->count, sizeof(*ends));

    if (!ends)
        return weft_fail_memory();
    weft_status status = comm->accel.memory->download(comm->accel.context, ends, fifos->table,
                                                      fifos->count * sizeof(*ends));
    *balance = 0;
    for (uint32_t i = 0; i < fifos->pools[0][0].first; i++)
        *balance += ends[i].sends ? (int64_t)ends[i].step : -(int64_t)ends[i].step;
    free(ends);
    return status;
}

void weft_fifos_close(struct weft_comm *comm, struct weft_fifos *fifos)
{
    if (!fifos)
        return;
    weft_unmap_peers(&comm->accel, fifos->exchanges, comm->layout.nranks);
    for (int sends = 0; sends < 2; sends++) {
        weft_mr_cache_remove(comm->mr_cache, fifos->net_registrations[sends]);
        release(comm, fifos->net_on_device[sends] ? WEFT_SPACE_EXCHANGE : WEFT_SPACE_PINNED,
                &fifos->net_data[sends]);
    }
    release(comm, WEFT_SPACE_PINNED, &fifos->net_control);
    release(comm, WEFT_SPACE_EXCHANGE, &fifos->exchange);
    release(comm, WEFT_SPACE_EXCHANGE, &fifos->scratch);
    free((void *)fifos->segments);
    free(fifos->exchanges);
    free(fifos->ends);
    free(fifos);
}
