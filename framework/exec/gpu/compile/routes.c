#include "exec/gpu/compile/routes.h"

#include <sys/param.h>

#include "exec/gpu/fifo_sizes.h"
#include "transfer/transfer.h"

/** The net FIFOs that a chain has for one direction. Its peers take them in turn. */
struct net_share {
    uint32_t wanted; /* one for each peer of each stage */
    uint32_t first, count;
    uint32_t taken;
};

struct router {
    struct weft_routed_pass *pass;
    const struct weft_task *task;
    const struct weft_fifos *fifos;
    struct net_share shares[2][WEFT_PLAN_MAX_CHAINS]; /* by whether they send */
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

/* Whether the transfer goes by the net, and is its stage's first in that direction with its peer.
 */
static bool needs_net_fifo(const struct router *self, size_t position)
{
    const struct weft_step *step = transfer_at(self, position);
    const struct weft_step *previous = position ? transfer_at(self, position - 1) : NULL;

    if (self->fifos->peers[step->peer].path != WEFT_PATH_NET)
        return false;
    return !previous || !share_stage(previous, step) || previous->kind != step->kind ||
           previous->peer != step->peer;
}

/* Each chain that wants FIFOs gets one, and the rest go by how many more they want. */
static void share_out_pool(struct router *self, bool sends)
{
    const struct weft_net_pool *pool = &self->fifos->pools[WEFT_TRAFFIC_COLLECTIVE][sends];
    uint32_t ends = self->pass->slicing.blocks / self->pass->slicing.width; /* of each FIFO */
    uint32_t left = MIN(pool->count / ends, weft_spare_fifos(self->fifos));
    struct net_share *shares = self->shares[sends];
    uint32_t wanted_more = 0;
    uint32_t next = pool->first;

    for (int chain = 0; chain < self->pass->kept.pass.chains; chain++) {
        if (!shares[chain].wanted)
            continue;
        left--;
        wanted_more += shares[chain].wanted - 1;
    }
    for (int chain = 0; chain < self->pass->kept.pass.chains; chain++) {
        struct net_share *share = &shares[chain];
        if (!share->wanted)
            continue;
        share->first = next;
        share->count = share->wanted;
        if (wanted_more > left)
            share->count = 1 + (share->wanted - 1) * left / wanted_more;
        next += share->count * ends;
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

static struct weft_program_fifo take_net_fifo(struct router *self, size_t position)
{
    const struct weft_slicing *slicing = &self->pass->slicing;
    const struct weft_step *step = transfer_at(self, position);
    struct net_share *share = &self->shares[step->kind == WEFT_STEP_SEND][step->chain];

    if (needs_net_fifo(self, position))
        share->taken++;
    uint32_t turn = (share->taken - 1) % share->count;
    return (struct weft_program_fifo){
        .index = (uint16_t)(share->first + turn * (slicing->blocks / slicing->width)),
        .first_block = (uint8_t)((uint32_t)step->chain * slicing->blocks),
        .width = (uint8_t)slicing->width,
    };
}

static void route_transfer(struct router *self, size_t position)
{
    const struct weft_kept_plan *kept = &self->pass->kept;
    size_t index = self->pass->transfers.items[position].index;
    const struct weft_step *step = &kept->steps.items[index].step;
    const struct weft_place *place = weft_transfer_place(kept, &kept->steps.items[index]);
    size_t bytes = weft_slice_bytes(kept, place, step->count);
    struct weft_route *route = &self->pass->routes.items[index];
    uint32_t slot_bytes;

    *route = (struct weft_route){ .is_net = self->fifos->peers[step->peer].path == WEFT_PATH_NET };
    if (route->is_net) {
        route->fifo = take_net_fifo(self, position);
        slot_bytes = self->fifos->net->data_bytes / self->pass->slicing.width;
    } else {
        route->fifo = weft_local_program_fifo(self->fifos, step->peer, WEFT_TRAFFIC_COLLECTIVE,
                                              step->kind == WEFT_STEP_SEND);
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
    for (size_t i = 0; i < pass->transfers.count; i++) {
        const struct weft_step *step = transfer_at(&self, i);
        if (needs_net_fifo(&self, i))
            self.shares[step->kind == WEFT_STEP_SEND][step->chain].wanted++;
    }
    share_out_pool(&self, false);
    share_out_pool(&self, true);
    for (size_t i = 0; i < pass->transfers.count; i++)
        route_transfer(&self, i);
    return WEFT_OK;
}

void weft_routed_pass_free(struct weft_routed_pass *pass)
{
    weft_plan_free(&pass->kept);
    free(pass->routes.items);
    free(pass->transfers.items);
}
