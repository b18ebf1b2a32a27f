/* Algorithms in which every block goes straight to the rank that needs it. */
#include "coll_plan/planner.h"

/* Inputs travel in their own type and are reduced once, in rank order. */
void plan_reduce_scatter_direct(struct planner *p)
{
    struct weft_place operands[PLAN_MAX_DIRECT_RANKS];
    struct share own = share_of(p, p->rank);

    pipeline_with_all(p, inputs_travel_as_partials(p) ? 2 * p->nranks : p->nranks,
                      p->count ? share_of(p, 0).count : 0);
    operands[p->rank] = input(p, own.offset);
    for (int distance = 1; distance < p->nranks; distance++) {
        int reader = wrap(p, p->rank + distance);
        int source = wrap(p, p->rank - distance);
        struct share theirs = share_of(p, reader);
        send_input(p, reader, input(p, theirs.offset), p->nranks + reader, theirs.count);
        operands[source] = slot(p, source, inputs_travel_as_partials(p));
        recv_from(p, source, operands[source], own.count);
    }
    p->stage++;
    reduce(p, own_result(p), p->nranks, operands, own.count);
}

void plan_all_reduce_direct(struct planner *p)
{
    plan_reduce_scatter_direct(p);
    for (int distance = 1; distance < p->nranks; distance++) {
        int source = wrap(p, p->rank - distance);
        struct share theirs = share_of(p, source);
        send_to(p, wrap(p, p->rank + distance), own_result(p), share_of(p, p->rank).count);
        recv_from(p, source, output(p, theirs.offset), theirs.count);
    }
}

static struct share block_of(const struct planner *p, const size_t *counts, const size_t *displs,
                             int rank)
{
    return counts ? uneven_block(counts, displs, rank) : share_of(p, rank);
}

/* Across hosts, each pair that meets at one time has a chain, so that none waits for another. */
static int begin_pairwise(struct planner *p)
{
    int chains = MIN(p->nranks, p->plan->max_chains);

    if (p->hosts->count == 1) {
        pipeline(p, PLAN_FAN);
        return 1;
    }
    begin_pass(p, (struct weft_pass){ .count = p->count,
                                      .chains = chains,
                                      .peers = chains,
                                      .element_bytes = p->size,
                                      .scratch_bytes = p->size });
    return chains;
}

static void keep_own_block(struct planner *p)
{
    const struct weft_call *call = p->call;
    struct share own = block_of(p, call->send_counts, call->send_displs, p->rank);

    copy(p, output(p, block_of(p, call->recv_counts, call->recv_displs, p->rank).offset),
         input(p, own.offset), own.count);
}

/* Ranks meet in pairs, so that in place a block is replaced only as it leaves. */
void plan_all_to_all_pairwise(struct planner *p)
{
    const struct weft_call *call = p->call;
    int chains = begin_pairwise(p);
    int at_once = p->hosts->count > 1 ? chains : PLAN_FAN;

    p->plan->slices_may_differ = weft_collective_is_uneven(call->collective);
    for (int turn = 0; turn < p->nranks; turn++) {
        int peer = wrap(p, turn - p->rank);
        struct share out = block_of(p, call->send_counts, call->send_displs, peer);
        struct share in = block_of(p, call->recv_counts, call->recv_displs, peer);
        struct weft_place from = input(p, out.offset);

        p->stage = turn / at_once;
        p->chain = turn % chains;
        if (peer == p->rank) {
            if (p->hosts->count > 1)
                keep_own_block(p);
            continue;
        }
        if (call->send == call->recv && call->collective != WEFT_ALL_GATHERV) {
            struct weft_place kept = slot(p, turn % at_once / chains, false);
            copy(p, kept, from, out.count);
            from = kept;
        }
        send_to(p, peer, from, out.count);
        recv_from(p, peer, output(p, in.offset), in.count);
    }
    if (p->hosts->count == 1)
        keep_own_block(p); /* last, so that it overlaps the messages */
}

static void plan_linear(struct planner *p, bool gathers)
{
    const struct weft_call *call = p->call;
    const size_t *counts = gathers ? call->recv_counts : call->send_counts;
    const size_t *displs = gathers ? call->recv_displs : call->send_displs;

    pipeline(p, 0);
    p->plan->slices_may_differ = weft_collective_is_uneven(call->collective);
    if (p->rank != call->root) {
        size_t count =
            !counts ? p->count : (gathers ? call->send_counts : call->recv_counts)[call->root];
        p->stage = (from_root(p) - 1) / PLAN_FAN;
        if (gathers)
            send_to(p, call->root, input(p, 0), count);
        else
            recv_from(p, call->root, output(p, 0), count);
        return;
    }
    for (int distance = 1; distance < p->nranks; distance++) {
        int peer = past_root(p, distance);
        struct share block = block_of(p, counts, displs, peer);
        p->stage = (distance - 1) / PLAN_FAN;
        if (gathers)
            recv_from(p, peer, output(p, block.offset), block.count);
        else
            send_to(p, peer, input(p, block.offset), block.count);
    }
    struct share own = block_of(p, counts, displs, p->rank);
    copy(p, output(p, gathers ? own.offset : 0), input(p, gathers ? 0 : own.offset), own.count);
}

void plan_gather_linear(struct planner *p)
{
    plan_linear(p, true);
}

void plan_scatter_linear(struct planner *p)
{
    plan_linear(p, false);
}
