#include "exec/gpu/fifos.h"

#include <sys/param.h>

#include "exec/gpu/fifo_sizes.h"
#include "memory/window.h"

#define MOST_LOCAL_RANKS 72 /* a chain names two FIFOs for each, and some for the net */
#define NET_LINE_BYTES 64UL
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

static weft_status reserve_window(struct weft_comm *comm, struct weft_fifos *fifos)
{
    struct weft_reservation reservation = {
        .owner = fifos,
        .team = &comm->team,
        .reach = comm->runtime->core.pinned_fifos ? WEFT_REACH_NONE : WEFT_REACH_NEAR,
    };

    for (int peer = 0; peer < comm->layout.nranks; peer++)
        if (is_local(comm, fifos, peer) && weft_can_reach(comm, peer, reservation.reach))
            reservation.bytes = fifos->local_bytes;
    fifos->device_bytes += reservation.bytes;
    return weft_window_reserve(comm, reservation, &fifos->window);
}

static weft_status choose_paths(struct weft_comm *comm, struct weft_fifos *fifos)
{
    weft_status status = reserve_window(comm, fifos);
    if (status != WEFT_OK)
        return status;

    const struct weft_mappings *mappings = weft_window_mappings(fifos->window);
    fifos->has_refusals = mappings->has_refusal;
    if (mappings->has_refusal)
        comm->placement->verdicts[mappings->refused].incapable = mappings->refuser;
    for (int rank = 0; rank < comm->layout.nranks; rank++) {
        if (!is_local(comm, fifos, rank))
            continue;
        if (fifos->window->peers[rank].here && fifos->window->peers[rank].there)
            fifos->peers[rank].path = WEFT_PATH_PEER;
        else if (weft_net_between(comm, rank)->ops.net.within_host)
            fifos->peers[rank].path = WEFT_PATH_SHARED;
    }
    return mappings->has_gaps ? share_pinned(comm, fifos) : WEFT_OK;
}

/* Returns how many peers are reached by a net. */
static int survey_nics(const struct weft_comm *comm, struct weft_fifos *fifos)
{
    int count = 0;

    for (int peer = 0; peer < comm->layout.nranks; peer++) {
        if (peer == comm->layout.rank || fifos->peers[peer].path != WEFT_PATH_NET)
            continue;
        for (int sends = 0; sends < 2; sends++)
            fifos->net_memory[sends] =
                weft_memory_of_nics(comm, peer, sends) & (count ? fifos->net_memory[sends] : ~0U);
        count++;
    }
    return count;
}

static weft_status make_net_data(struct weft_comm *comm, struct weft_fifos *fifos, bool sends)
{
    struct weft_extent extent = { .bytes = weft_fifos_net_bytes(fifos, sends),
                                  .memory = WEFT_MEMORY_HOST };
    struct weft_registration **registration = &fifos->net_registrations[sends];
    unsigned memory = fifos->net_memory[sends];
    char **data = &fifos->net_data[sends];
    weft_status status = WEFT_OK;

    if (memory) {
        status = reserve(comm, fifos, WEFT_SPACE_EXCHANGE, extent.bytes, data);
        if (status == WEFT_OK)
            status = weft_register_buffer(comm, *data, extent.bytes, registration);
        if (status != WEFT_OK || memory & WEFT_MEMORY_DEVICE ||
            weft_nics_reach(comm, memory, *data, extent.bytes))
            return status;
        /* The NIC takes only DMA-BUFs, and the driver gives none. */
        weft_mr_cache_remove(&comm->memory->mr_cache, *registration);
        *registration = NULL;
        release(comm, WEFT_SPACE_EXCHANGE, data);
        fifos->device_bytes -= extent.bytes;
        fifos->net_memory[sends] = 0;
    }
    status = reserve(comm, fifos, WEFT_SPACE_PINNED, extent.bytes, data);
    extent.data = *data;
    return status == WEFT_OK && comm->registers
               ? weft_mr_cache_add(&comm->memory->mr_cache, extent, registration)
               : status;
}

static struct weft_fifo end_of(struct weft_fifo_shape shape, char *headers, char *head, char *slots,
                               bool sends)
{
    return (struct weft_fifo){ .headers = (uint64_t *)headers,
                               .head = (uint64_t *)(head + HEAD_OFFSET),
                               .slots = slots,
                               .stride = shape.data_bytes + shape.ll_bytes,
                               .data_bytes = shape.data_bytes,
                               .nslots = (uint16_t)shape.nslots,
                               .sends = sends };
}

/* Each end has a pinned line after the news, to which the kernel writes its headers or its head. */
static void make_net_ends(struct weft_fifos *fifos, const struct weft_net_pool *pool, bool sends)
{
    char *lines = (char *)(fifos->news + WEFT_NEWS_COUNT);

    for (uint32_t i = 0; i < 2 * pool->count; i++) {
        uint64_t *line = (uint64_t *)(lines + (pool->first + i) * NET_LINE_BYTES);

        fifos->ends[pool->first + i] =
            (struct weft_fifo){ .headers = line,
                                .head = line,
                                .count_at = (uint16_t)WEFT_COUNT_AT(i % pool->count, sends),
                                .sends = sends,
                                .is_pinned = !fifos->net_memory[sends],
                                .is_net = true };
    }
}

static weft_status make_net_fifos(struct weft_comm *comm, struct weft_fifos *fifos)
{
    size_t control_bytes = WEFT_NEWS_COUNT * sizeof(*fifos->news) + fifos->count * NET_LINE_BYTES;

    weft_status status =
        reserve(comm, fifos, WEFT_SPACE_PINNED, control_bytes, &fifos->net_control);
    fifos->news = (struct weft_news *)fifos->net_control;
    for (int sends = 0; sends < 2 && status == WEFT_OK; sends++) {
        status = make_net_data(comm, fifos, sends);
        char *memory = fifos->net_data[sends];
        for (int traffic = 0; traffic < WEFT_GPU_TRAFFICS && status == WEFT_OK; traffic++) {
            struct weft_net_pool *pool = &fifos->pools[traffic][sends];
            pool->memory = memory;
            memory += 2 * pool->bytes;
            make_net_ends(fifos, pool, sends);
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
    char *own =
        region_for(fifos, is_shared ? fifos->segments[rank] : fifos->window->buffer, rank, peer);
    char *theirs = region_for(
        fifos, is_shared ? fifos->segments[peer] : fifos->window->peers[peer].here, peer, rank);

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

static weft_status make_table(struct weft_comm *comm, struct weft_fifos *fifos)
{
    size_t table_bytes = fifos->count * sizeof(struct weft_fifo);
    size_t bytes = weft_fifos_private_bytes(fifos);

    fifos->ends = calloc(1, table_bytes);
    if (!fifos->ends)
        return weft_fail_memory();
    for (int peer = 0; peer < comm->layout.nranks; peer++)
        if (fifos->peers[peer].path != WEFT_PATH_NET)
            make_local_fifos(comm, fifos, peer);
    weft_status status = fifos->has_net ? make_net_fifos(comm, fifos) : WEFT_OK;
    if (status == WEFT_OK)
        status = reserve(comm, fifos, WEFT_SPACE_EXCHANGE, bytes, &fifos->scratch);
    if (status != WEFT_OK)
        return status;

    char *next = weft_fifos_workspace(fifos) + (fifos->has_net ? WEFT_PLAN_WORKSPACE_BYTES : 0);
    for (int traffic = 0; traffic < WEFT_GPU_TRAFFICS; traffic++) {
        fifos->code_rooms[traffic] = next;
        next += weft_fifos_room_bytes(fifos, traffic);
    }
    fifos->news_copies = (struct weft_news_copy *)next;
    fifos->table = (struct weft_fifo *)(fifos->news_copies + WEFT_NEWS_COUNT);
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
    status = make_table(comm, fifos);
    if (status == WEFT_OK)
        weft_log(WEFT_LOG_INFO,
                 "programs have %d blocks, slots of %u bytes, and %zu bytes on the GPU",
                 fifos->blocks, fifos->local->data_bytes, fifos->device_bytes);
    return status;
}

struct weft_code_room *weft_room_for(const struct weft_fifos *fifos, enum weft_traffic traffic,
                                     uint64_t program_number, size_t bytes)
{
    size_t needed = sizeof(struct weft_code_room) + bytes;
    size_t number =
        needed <= WEFT_SMALL_ROOM_BYTES ? program_number % WEFT_SMALL_ROOMS : WEFT_SMALL_ROOMS;

    if (needed > fifos->large_room_bytes[traffic])
        return NULL;
    return (struct weft_code_room *)(fifos->code_rooms[traffic] + number * WEFT_SMALL_ROOM_BYTES);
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
    for (uint32_t i = 0; i < fifos->local_ends; i++)
        *balance += ends[i].sends ? (int64_t)ends[i].step : -(int64_t)ends[i].step;
    free(ends);
    return status;
}

void weft_fifos_close(struct weft_comm *comm, struct weft_fifos *fifos)
{
    if (!fifos)
        return;
    weft_windows_release(comm, fifos);
    for (int sends = 0; sends < 2; sends++) {
        weft_mr_cache_remove(&comm->memory->mr_cache, fifos->net_registrations[sends]);
        release(comm, fifos->net_memory[sends] ? WEFT_SPACE_EXCHANGE : WEFT_SPACE_PINNED,
                &fifos->net_data[sends]);
    }
    release(comm, WEFT_SPACE_PINNED, &fifos->net_control);
    release(comm, WEFT_SPACE_EXCHANGE, &fifos->scratch);
    free((void *)fifos->segments);
    free(fifos->ends);
    free(fifos);
}
