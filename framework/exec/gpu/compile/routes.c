#include "exec/gpu/compile/routes.h"

#include <sys/param.h>

#include "exec/gpu/fifo_sizes.h"
#include "transfer/transfer.h"

#define SLOT_ALIGNMENT 256UL

/** The net FIFOs that a chain has for one direction. Its peers take them in turn. */
struct net_share {
    uint32_t wanted;       /* one for each peer of each stage */
    uint32_t first, count; /* among the pass's FIFOs of that direction */
    uint32_t taken;
};

/** How the pass cuts up the pool of one direction. */
struct net_side {
    struct net_share shares[WEFT_PLAN_MAX_CHAINS];
    size_t stride; /* of a slot */
    uint32_t nslots;
};

struct router {
    struct weft_routed_pass *pass;
    const struct weft_task *task;
    const struct weft_fifos *fifos;
    struct net_side sides[2]; /* by whether they send */
};

size_t weft_chain_end(const struct weft_kept_plan *kept, size_t first)
{
    size_t end = first;

    while (end < kept->steps.count &&
           kept->steps.items[end].step.chain == kept->steps.items[first].step.chain)
        end++;
    return end;
}

static bool share_stage(const struct weft_step *a, const struct weft_step *b)
{
    return a->chain == b->chain && a->stage == b->stage;
}

size_t weft_stage_end(const struct weft_kept_plan *kept, size_t first)
{
    size_t end = first;

    while (end < kept->steps.count &&
           share_stage(&kept->steps.items[end].step, &kept->steps.items[first].step))
        end++;
    return end;
}

static int by_key(const void *left, const void *right)
{
    const struct weft_ordered_step *a = left;
    const struct weft_ordered_step *b = right;

    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

void weft_sort_steps(struct weft_ordered_step *steps, size_t count)
{
    if (count > 1)
        qsort(steps, count, sizeof(*steps), by_key);
}

static const struct weft_step *transfer_at(const struct router *self, size_t position)
{
    return &self->pass->kept.steps.items[self->pass->transfers.items[position].index].step;
}

static void order_transfers(const struct router *self)
{
    struct weft_routed_pass *pass = self->pass;

    for (size_t first = 0, end; first < pass->kept.steps.count; first = end) {
        size_t before = pass->transfers.count;

        end = weft_stage_end(&pass->kept, first);
        for (size_t i = first; i < end; i++) {
            const struct weft_step *step = &pass->kept.steps.items[i].step;
            if (!weft_step_is_transfer(step))
                continue;
            bool sends = step->kind == WEFT_STEP_SEND;
            int distance = weft_distance(&self->task->comm->layout, step->peer, sends);
            pass->transfers.items[pass->transfers.count++] =
                (struct weft_ordered_step){ .index = i,
                                            .key = (uint64_t)sends << 32 | (uint32_t)distance };
        }
        weft_sort_steps(pass->transfers.items + before, pass->transfers.count - before);
    }
}

/* Whether the transfer goes by the net, and is its stage's first that way with its peer. */
static bool needs_net_fifo(const struct router *self, size_t position)
{
    const struct weft_step *step = transfer_at(self, position);
    const struct weft_step *previous = position ? transfer_at(self, position - 1) : NULL;

    if (self->fifos->peers[step->peer].path != WEFT_PATH_NET)
        return false;
    return !previous || !share_stage(previous, step) || previous->kind != step->kind ||
           previous->peer != step->peer;
}

static size_t slice_bytes_at(const struct router *self, size_t position)
{
    const struct weft_kept_plan *kept = &self->pass->kept;
    const struct weft_kept_step *step =
        &kept->steps.items[self->pass->transfers.items[position].index];

    return weft_slice_bytes(kept, weft_transfer_place(kept, step), step->step.count);
}

static void count_wants(struct router *self)
{
    const struct weft_slicing *slicing = &self->pass->slicing;

    for (size_t i = 0; i < self->pass->transfers.count; i++) {
        const struct weft_step *step = transfer_at(self, i);
        struct net_side *side = &self->sides[step->kind == WEFT_STEP_SEND];
        if (self->fifos->peers[step->peer].path != WEFT_PATH_NET)
            continue;
        size_t part = MAX(MIN(slice_bytes_at(self, i), slicing->net_piece_bytes), 1);
        side->stride = MAX(side->stride, roundup(part * slicing->width, SLOT_ALIGNMENT));
        if (needs_net_fifo(self, i))
            side->shares[step->chain].wanted++;
    }
}

/* The slots of one FIFO, for all the blocks of its chain. */
static size_t fifo_bytes(const struct router *self, const struct net_side *side)
{
    return self->pass->slicing.blocks / self->pass->slicing.width * side->nslots * side->stride;
}

static uint32_t fifos_that_fit(const struct router *self, bool sends)
{
    const struct weft_net_pool *pool = &self->fifos->pools[WEFT_TRAFFIC_COLLECTIVE][sends];

    return (uint32_t)MIN(pool->count / self->pass->slicing.blocks,
                         pool->bytes / fifo_bytes(self, &self->sides[sends]));
}

/*
 * With a FIFO for every peer of every stage, a chain can run all its stages side by side. That is
 * worth half the slots. Otherwise each chain that wants FIFOs gets one, and the rest go by how many
 * more they want.
 */
static void share_out_pool(struct router *self, bool sends)
{
    struct net_side *side = &self->sides[sends];
    struct net_share *end = side->shares + self->pass->kept.pass.chains;
    uint32_t wanted = 0;
    uint32_t chains = 0;

    for (const struct net_share *share = side->shares; share < end; share++) {
        wanted += share->wanted;
        chains += share->wanted > 0;
    }
    if (!wanted)
        return;
    side->nslots = WEFT_FIFO_MAX_SLOTS;
    uint32_t with_all_slots = fifos_that_fit(self, sends);
    if (with_all_slots < chains || (with_all_slots < wanted && wanted <= 2 * with_all_slots))
        side->nslots /= 2;

    uint32_t spare = fifos_that_fit(self, sends) - chains;
    uint32_t next = 0;
    for (struct net_share *share = side->shares; share < end; share++) {
        share->first = next;
        share->count = share->wanted;
        if (share->wanted && wanted - chains > spare)
            share->count = 1 + (share->wanted - 1) * spare / (wanted - chains);
        share->count = MIN(share->count, weft_spare_fifos(self->fifos));
        next += share->count;
    }
}

/*
 * Long LL lines pay only where they go straight to the result, in a block that has one peer or one
 * direction to see to. Those of several sources are reduced by way of the scratch.
 */
static uint32_t max_ll_bytes(const struct weft_task *task)
{
    enum weft_collective collective = task->call.collective;
    bool go_straight = weft_collective_reduces(collective) ? task->comm->layout.nranks == 2
                                                           : weft_collective_has_root(collective);

    return go_straight ? 16 << 10 : 8 << 10;
}

static void take_net_fifo(struct router *self, size_t position, struct weft_route *route)
{
    const struct weft_step *step = transfer_at(self, position);
    bool sends = step->kind == WEFT_STEP_SEND;
    const struct weft_net_pool *pool = &self->fifos->pools[WEFT_TRAFFIC_COLLECTIVE][sends];
    struct net_side *side = &self->sides[sends];
    struct net_share *share = &side->shares[step->chain];

    if (needs_net_fifo(self, position))
        share->taken++;
    uint32_t number = share->first + (share->taken - 1) % share->count;
    route->stream = 2 * number + sends;
    route->owns_net_fifo = share->count == share->wanted;
    route->fifo = (struct weft_program_fifo){
        .slots = (uintptr_t)pool->memory + number * fifo_bytes(self, side),
        .stride = (uint32_t)side->stride,
        .index = (uint16_t)(pool->first + number * self->pass->slicing.blocks),
        .nslots = (uint16_t)side->nslots,
    };
}

static void route_transfer(struct router *self, size_t position)
{
    const struct weft_kept_plan *kept = &self->pass->kept;
    size_t index = self->pass->transfers.items[position].index;
    const struct weft_step *step = &kept->steps.items[index].step;
    const struct weft_place *place = weft_transfer_place(kept, &kept->steps.items[index]);
    size_t bytes = slice_bytes_at(self, position);
    struct weft_route *route = &self->pass->routes.items[index];
    uint32_t slot_bytes;

    *route = (struct weft_route){ .is_net = self->fifos->peers[step->peer].path == WEFT_PATH_NET };
    if (route->is_net) {
        take_net_fifo(self, position, route);
        slot_bytes = (uint32_t)self->pass->slicing.net_piece_bytes;
    } else {
        uint32_t first_block = (uint32_t)step->chain * self->pass->slicing.blocks;
        route->fifo.index = (uint16_t)(first_block + weft_local_fifo(self->fifos, step->peer,
                                                                     WEFT_TRAFFIC_COLLECTIVE,
                                                                     step->kind == WEFT_STEP_SEND));
        route->is_ll = bytes <= MIN(self->fifos->local->ll_bytes / 2, max_ll_bytes(self->task));
        slot_bytes = self->fifos->local->data_bytes;
    }
    route->piece = slot_bytes / (uint32_t)MAX(weft_element_size(kept, place), 1);
    route->fills_one_slot = step->count && bytes <= slot_bytes;

    for (size_t other = position; other-- > 0 && share_stage(transfer_at(self, other), step);) {
        struct weft_route *earlier =
            &self->pass->routes.items[self->pass->transfers.items[other].index];
        if (earlier->fifo.index == route->fifo.index) {
            earlier->fills_one_slot = route->fills_one_slot = false;
            break;
        }
    }
}

static uint32_t leader_of(const uint16_t *joined, uint32_t stream)
{
    while (joined[stream] != stream)
        stream = joined[stream];
    return stream;
}

/*
 * The messages of a link must keep their order, and so must those of a FIFO. So each FIFO starts as
 * a stream of its own, and those that carry the same link are joined.
 */
static weft_status join_streams(const struct router *self)
{
    struct weft_routed_pass *pass = self->pass;
    size_t links = 2 * (size_t)self->task->comm->layout.nranks;
    uint16_t joined[2 * WEFT_MAX_NET_ENDS];

    if (!WEFT_RESERVE(pass->link_streams, links))
        return weft_fail_memory();
    memset(pass->link_streams.items, 0xff, links * sizeof(*pass->link_streams.items));
    for (size_t i = 0; i < WEFT_LENGTH(joined); i++)
        joined[i] = (uint16_t)i;
    for (size_t i = 0; i < pass->transfers.count; i++) {
        const struct weft_step *step = transfer_at(self, i);
        const struct weft_route *route = &pass->routes.items[pass->transfers.items[i].index];
        uint16_t *known =
            &pass->link_streams.items[2 * step->peer + (step->kind == WEFT_STEP_SEND)];
        if (route->is_net && *known == UINT16_MAX)
            *known = (uint16_t)route->stream;
        else if (route->is_net)
            joined[leader_of(joined, route->stream)] = (uint16_t)leader_of(joined, *known);
    }
    for (size_t i = 0; i < pass->transfers.count; i++) {
        struct weft_route *route = &pass->routes.items[pass->transfers.items[i].index];
        route->stream = leader_of(joined, route->stream);
    }
    return WEFT_OK;
}

weft_status weft_route_pass(struct weft_routed_pass *pass, const struct weft_task *task,
                            const struct weft_fifos *fifos, size_t number)
{
    struct router self = { .pass = pass, .task = task, .fifos = fifos };
    int chains[WEFT_PLAN_MAX_CHAINS];

    weft_status status = weft_slice_pass(&pass->kept, task, fifos, number, &pass->slicing);
    if (status != WEFT_OK)
        return status;
    for (int chain = 0; chain < WEFT_PLAN_MAX_CHAINS; chain++)
        chains[chain] = chain;
    weft_plan_sort(&pass->kept, chains);
    pass->transfers.count = 0;
    if (!WEFT_RESERVE(pass->routes, pass->kept.steps.count) ||
        !WEFT_RESERVE(pass->transfers, pass->kept.steps.count))
        return weft_fail_memory();

    order_transfers(&self);
    count_wants(&self);
    share_out_pool(&self, false);
    share_out_pool(&self, true);
    for (size_t i = 0; i < pass->transfers.count; i++)
        route_transfer(&self, i);
    return fifos->has_net ? join_streams(&self) : WEFT_OK;
}

void weft_routed_pass_free(struct weft_routed_pass *pass)
{
    weft_plan_free(&pass->kept);
    free(pass->routes.items);
    free(pass->transfers.items);
    free(pass->link_streams.items);
}
