/* Makes and frees exchanges. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "coll_moe/islands.h"
#include "coll_moe/kernels/launch.h"
#include "coll_moe/moe.h"

#define AREA_ALIGNMENT 1024
#define BYTES_WORTH_A_BLOCK 16384

/** What each rank tells the others once it has tried to map their buffers. */
struct vote {
    uint64_t used_indexes;
    uint64_t maps_its_host;
};

static weft_status fail_for_memory(const struct moe *moe)
{
    return moe->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot make an exchange");
}

static uint32_t ranks_on_host(const struct weft_layout *layout)
{
    uint32_t count = 0;

    for (int rank = 0; rank < layout->nranks; rank++)
        if (layout->host_of[rank] == layout->host_of[layout->rank])
            count++;
    return count;
}

static struct moe_shape shape_of(const struct moe *moe, const struct weft_moe_config *config)
{
    const struct weft_layout *layout = moe->comm->team->layout;
    const struct weft_accel *accel = moe->comm->accel;
    struct moe_shape shape = {
        .rank = (uint32_t)layout->rank,
        .nranks = (uint32_t)layout->nranks,
        .experts = (uint32_t)config->experts,
        .experts_per_rank = (uint32_t)howmany(config->experts, layout->nranks),
        .top_k = (uint32_t)config->top_k,
        .hidden = (uint32_t)config->hidden,
        .max_tokens = (uint32_t)config->max_tokens,
        .buffers = (uint32_t)config->buffers,
        .type = config->type,
        .value_bytes = (uint32_t)weft_type_size(config->type),
        .scales = (uint32_t)weft_moe_scales(config->hidden),
        .blocks = 1,
        .fp8_is_fnuz = accel->properties.fp8_is_fnuz,
    };
    uint64_t row_bytes = moe_row_bytes(&shape, WEFT_MOE_PLAIN);
    uint64_t entries = (uint64_t)shape.nranks * shape.max_tokens;

    shape.by_experts_per_rank = moe_divisor_of(shape.experts_per_rank);
    shape.first_expert = MIN(shape.rank * shape.experts_per_rank, shape.experts);
    shape.local_experts = MIN(shape.experts_per_rank, shape.experts - shape.first_expert);
    if (accel->gpu)
        shape.blocks =
            (uint32_t)MIN(howmany(row_bytes * shape.max_tokens * shape.top_k, BYTES_WORTH_A_BLOCK),
                          (uint64_t)accel->properties.max_blocks);
    shape.counts_at = moe_round_up(
        sizeof(uint64_t) * MOE_TABLES * ranks_on_host(layout) * shape.blocks, AREA_ALIGNMENT);
    shape.notes_at = moe_round_up(shape.counts_at + 4ULL * shape.nranks, AREA_ALIGNMENT);
    shape.rows_at = moe_round_up(shape.notes_at + entries * moe_note_pitch(&shape, WEFT_MOE_FP8),
                                 AREA_ALIGNMENT);
    shape.buffer_bytes = moe_round_up(shape.rows_at + entries * row_bytes, AREA_ALIGNMENT);
    shape.box_bytes = moe_round_up(MAX(moe_box_bytes(&shape, WEFT_MOE_PLAIN, shape.max_tokens),
                                       moe_box_bytes(&shape, WEFT_MOE_FP8, shape.max_tokens)),
                                   AREA_ALIGNMENT);
    return shape;
}

static struct vote own_vote(const struct moe *moe, const struct moe_exchange *exchange)
{
    const struct weft_layout *layout = moe->comm->team->layout;
    struct vote vote = { .maps_its_host =
                             layout->host_memory || ranks_on_host(layout) <= MOE_MAX_GPU_MEMBERS };

    for (size_t i = 0; i < MOE_MAX_EXCHANGES; i++)
        if (moe->exchanges[i])
            vote.used_indexes |= 1ULL << i;
    for (int rank = 0; rank < layout->nranks; rank++)
        if (layout->host_of[rank] == layout->host_of[layout->rank] &&
            !exchange->buffers->peers[rank].here)
            vote.maps_its_host = false;
    return vote;
}

/* A host is one island if all its ranks map each other. Returns how many islands there are. */
static int number_islands(const struct weft_layout *layout, const struct vote *votes,
                          int *island_of)
{
    int count = 0;

    for (int rank = 0; rank < layout->nranks; rank++) {
        int first = rank;
        bool is_whole = true;
        for (int other = layout->nranks - 1; other >= 0; other--) {
            if (layout->host_of[other] != layout->host_of[rank])
                continue;
            first = other;
            is_whole = is_whole && votes[other].maps_its_host;
        }
        island_of[rank] = is_whole && first < rank ? island_of[first] : count++;
    }
    return count;
}

static weft_status agree(struct moe *moe, struct moe_exchange *exchange, int *island_of,
                         int *islands)
{
    struct weft_team *team = moe->comm->team;
    struct vote own = own_vote(moe, exchange);
    struct vote *votes = calloc(exchange->shape.nranks, sizeof(*votes));

    if (!votes)
        return fail_for_memory(moe);
    weft_status status = team->all_gather(team, &own, votes, sizeof(own));
    for (uint32_t rank = 0; rank < exchange->shape.nranks; rank++)
        own.used_indexes |= votes[rank].used_indexes;
    *islands = number_islands(team->layout, votes, island_of);
    free(votes);
    if (status != WEFT_OK)
        return status;
    if (!~own.used_indexes)
        return moe->services->fail(WEFT_INVALID_USAGE, 0,
                                   "a communicator can have %d exchanges; one serves every layer "
                                   "of its shape",
                                   MOE_MAX_EXCHANGES);
    exchange->index = (uint32_t)__builtin_ctzll(~own.used_indexes);
    return WEFT_OK;
}

static weft_status open_boxes(struct moe *moe, struct moe_exchange *exchange,
                              struct moe_link *links)
{
    struct weft_comm_services *comm = moe->comm;
    struct moe_shape *shape = &exchange->shape;
    uint32_t count = shape->other_islands + shape->relayed_sources;
    size_t bytes = shape->box_bytes * count * shape->buffers;

    weft_status status = comm->open_channel(comm, comm->accel->gpu ? MOE_STAGING_BYTES : 0,
                                            (size_t)MOE_SIGNALS, &moe->channel);
    if (status == WEFT_OK)
        status = comm->reserve_window(comm, bytes, WEFT_WINDOW_TAKES_PUTS, &exchange->boxes);
    if (status != WEFT_OK)
        return status;
    shape->boxes = exchange->boxes->buffer;
    for (uint32_t i = 0; i < count; i++) {
        const uint64_t *signals =
            moe->channel->signals + (size_t)links[i].rank * (size_t)MOE_SIGNALS;
        links[i].is_reached = comm->accel->gpu && moe->channel->reaches(moe->channel, links[i].rank,
                                                                        shape->boxes, bytes, true);
        exchange->stages_boxes |= !links[i].is_reached;
        exchange->lands_boxes |=
            comm->accel->gpu &&
            !moe->channel->reaches(moe->channel, links[i].rank, shape->boxes, bytes, false);
        for (uint32_t buffer = 0; buffer < shape->buffers; buffer++) {
            uint32_t signal = moe_signal(exchange->index * MOE_SIGNALS_OF_EXCHANGE, buffer,
                                         i < shape->other_islands);
            links[i].signals_before[buffer] = __atomic_load_n(&signals[signal], __ATOMIC_ACQUIRE);
            links[i].piece_signals_before[buffer] =
                __atomic_load_n(&signals[moe_piece_signal(signal)], __ATOMIC_ACQUIRE);
        }
    }
    if (comm->accel->gpu && comm->accel->properties.max_blocks > 1) {
        shape->blocks = MIN(shape->blocks, (uint32_t)comm->accel->properties.max_blocks - 1);
        exchange->has_poster = true;
    }
    return WEFT_OK;
}

/** The arrays that a shape points to, in one block of memory. */
struct tables {
    uint64_t *faults;
    char **member_buffers;
    struct moe_link *links;
    int32_t *member_ranks;
    uint32_t *target_of;
};

static size_t tables_bytes(size_t nranks)
{
    return sizeof(uint64_t) +
           nranks * (sizeof(char *) + 2 * sizeof(struct moe_link) + 2 * sizeof(uint32_t));
}

static struct tables tables_at(char *memory, size_t nranks)
{
    struct tables tables = { .faults = (uint64_t *)memory };

    tables.member_buffers = (char **)(tables.faults + 1);
    tables.links = (struct moe_link *)(tables.member_buffers + nranks);
    tables.member_ranks = (int32_t *)(tables.links + 2 * nranks);
    tables.target_of = (uint32_t *)(tables.member_ranks + nranks);
    return tables;
}

static weft_status fill_tables(struct moe *moe, struct moe_exchange *exchange, struct tables tables)
{
    struct moe_shape *shape = &exchange->shape;
    int *island_of = calloc(shape->nranks, sizeof(*island_of));
    struct moe_islands islands = { .island_of = island_of,
                                   .member_ranks = tables.member_ranks,
                                   .target_of = tables.target_of,
                                   .links = tables.links };

    if (!island_of)
        return fail_for_memory(moe);
    weft_status status = agree(moe, exchange, island_of, &islands.count);
    if (status == WEFT_OK && !moe_plan_islands(&islands, shape))
        status = fail_for_memory(moe);
    free(island_of);
    if (status != WEFT_OK)
        return status;
    for (uint32_t i = 0; i < shape->members; i++)
        tables.member_buffers[i] = exchange->buffers->peers[tables.member_ranks[i]].here;
    return shape->other_islands ? open_boxes(moe, exchange, tables.links) : WEFT_OK;
}

static weft_status make_tables(struct moe *moe, struct moe_exchange *exchange)
{
    const struct weft_accel *accel = moe->comm->accel;
    struct moe_shape *shape = &exchange->shape;
    size_t bytes = tables_bytes(shape->nranks);
    char *memory = calloc(1, bytes);

    if (!memory)
        return fail_for_memory(moe);
    weft_status status = fill_tables(moe, exchange, tables_at(memory, shape->nranks));
    if (accel->gpu) {
        if (status == WEFT_OK)
            status = accel->memory->reserve(accel->context, WEFT_SPACE_EXCHANGE, bytes,
                                            (void **)&exchange->tables);
        if (status == WEFT_OK)
            status = accel->memory->upload(accel->context, exchange->tables, memory, bytes);
        free(memory);
    } else {
        exchange->tables = memory;
    }
    if (status != WEFT_OK)
        return status;
    struct tables tables = tables_at(exchange->tables, shape->nranks);
    exchange->faults = tables.faults;
    shape->member_buffers = tables.member_buffers;
    shape->links = tables.links;
    shape->member_ranks = tables.member_ranks;
    shape->target_of = tables.target_of;
    return WEFT_OK;
}

static char *own_buffer(const struct moe_exchange *exchange, uint32_t buffer)
{
    return (char *)exchange->buffers->buffer + buffer * exchange->shape.buffer_bytes;
}

static void describe(const struct moe_exchange *exchange, struct weft_moe_properties *properties)
{
    const struct moe_shape *shape = &exchange->shape;

    properties->first_expert = (int)shape->first_expert;
    properties->local_experts = (int)shape->local_experts;
    properties->handle_bytes = moe_handle_words(shape) * sizeof(uint32_t);
    properties->held_bytes = exchange->buffers->bytes + tables_bytes(shape->nranks) +
                             (exchange->boxes ? exchange->boxes->bytes : 0);
    for (uint32_t buffer = 0; buffer < shape->buffers; buffer++)
        properties->rows[buffer] = own_buffer(exchange, buffer) + shape->rows_at;
}

weft_status moe_open_exchange(void *context, int algorithm, const struct weft_moe_config *config,
                              struct weft_moe_properties *properties, void **opened)
{
    struct moe *moe = context;
    struct weft_comm_services *comm = moe->comm;
    struct moe_exchange *exchange = calloc(1, sizeof(*exchange));

    (void)algorithm;
    if (!exchange)
        return fail_for_memory(moe);
    exchange->shape = shape_of(moe, config);
    weft_status status = comm->accel->gpu ? moe_prepare_gpu(moe) : moe_prepare_cpu(moe);
    if (status == WEFT_OK)
        status = comm->reserve_window(comm, exchange->shape.buffer_bytes * exchange->shape.buffers,
                                      0, &exchange->buffers);
    for (uint32_t i = 0; status == WEFT_OK && !comm->accel->gpu && i < exchange->shape.buffers; i++)
        memset(own_buffer(exchange, i), 0, exchange->shape.notes_at);
    if (status == WEFT_OK)
        status = make_tables(moe, exchange);
    if (status != WEFT_OK) {
        moe_free_exchange(moe, exchange);
        return status;
    }
    describe(exchange, properties);
    *opened = moe->exchanges[exchange->index] = exchange;
    return WEFT_OK;
}

void moe_free_exchange(struct moe *moe, struct moe_exchange *exchange)
{
    const struct weft_accel *accel = moe->comm->accel;

    if (accel->gpu)
        accel->memory->release(accel->context, WEFT_SPACE_EXCHANGE, exchange->tables);
    else
        free(exchange->tables);
    free(exchange);
}

/* WEFT_IN_PROGRESS while a member may still be loading the results of the last call. */
static weft_status check_receipts(const struct moe *moe, const struct moe_shape *shape,
                                  const uint64_t *tables)
{
    const struct weft_accel *accel = moe->comm->accel;
    size_t words = (size_t)shape->members * shape->blocks;
    uint64_t *copy = calloc(MOE_FLAGS * words, sizeof(*copy));
    weft_status status = WEFT_OK;

    if (!copy)
        return fail_for_memory(moe);
    if (accel->gpu)
        status = accel->memory->download(accel->context, copy, tables,
                                         MOE_FLAGS * words * sizeof(*copy));
    for (size_t i = 0; !accel->gpu && i < MOE_FLAGS * words; i++)
        copy[i] = __atomic_load_n(&tables[i], __ATOMIC_ACQUIRE);
    for (size_t i = 0; status == WEFT_OK && i < words; i++)
        if (moe_is_combine(copy[0]) && copy[MOE_RECEIPTS * words + i] < copy[0])
            status = WEFT_IN_PROGRESS;
    free(copy);
    return status;
}

weft_status moe_close_exchange(void *context, void *opened)
{
    struct moe *moe = context;
    struct moe_exchange *exchange = opened;

    for (uint32_t buffer = 0; buffer < exchange->shape.buffers; buffer++) {
        weft_status status =
            check_receipts(moe, &exchange->shape, (uint64_t *)own_buffer(exchange, buffer));
        if (status != WEFT_OK)
            return status;
    }
    moe->comm->release_window(moe->comm, exchange->buffers);
    if (exchange->boxes)
        moe->comm->release_window(moe->comm, exchange->boxes);
    moe->exchanges[exchange->index] = NULL;
    moe_free_exchange(moe, exchange);
    return WEFT_OK;
}
