/* Algorithms in which each rank talks only to its two neighbours. */
#include "coll_plan/planner.h"

enum {
    INCOMING,
    OUTGOING,
    SLOTS
};

static struct weft_place arriving_by(const struct planner *p, int hop)
{
    return slot(p, INCOMING, hop > 0 || inputs_travel_as_partials(p));
}

/* One hop of a running reduction: add @p own to what came in, unless it is the first, and send. */
static void pass_on(struct planner *p, int peer, int hop, struct weft_place own, size_t count)
{
    if (hop == 0) {
        send_input(p, peer, own, OUTGOING, count);
        return;
    }
    reduce_two(p, slot(p, OUTGOING, true), arriving_by(p, hop - 1), own, count);
    send_to(p, peer, slot(p, OUTGOING, true), count);
}

void plan_reduce_scatter_ring(struct planner *p)
{
    struct share own = share_of(p, p->rank);

    pipeline(p, SLOTS);
    for (int hop = 0; hop < p->nranks - 1; hop++, p->stage++) {
        struct share leaving = share_of(p, p->rank - hop - 1);
        pass_on(p, wrap(p, p->rank + 1), hop, input(p, leaving.offset), leaving.count);
        recv_from(p, wrap(p, p->rank - 1), arriving_by(p, hop),
                  share_of(p, p->rank - hop - 2).count);
    }
    reduce_two(p, own_result(p), arriving_by(p, p->nranks - 2), input(p, own.offset), own.count);
}

static void circulate_shares(struct planner *p)
{
    for (int hop = 0; hop < p->nranks - 1; hop++, p->stage++) {
        struct share leaving = share_of(p, p->rank - hop);
        struct share arriving = share_of(p, p->rank - hop - 1);
        send_to(p, wrap(p, p->rank + 1), output(p, leaving.offset), leaving.count);
        recv_from(p, wrap(p, p->rank - 1), output(p, arriving.offset), arriving.count);
    }
}

void plan_all_reduce_ring(struct planner *p)
{
    plan_reduce_scatter_ring(p);
    circulate_shares(p);
}

void plan_all_gather_ring(struct planner *p)
{
    pipeline(p, 0);
    copy(p, output(p, blocks(p, p->rank)), input(p, 0), p->count);
    circulate_shares(p);
}

/* The last rank finishes a share, and hands it to the rank that it is for. */
static void finish_in_order(struct planner *p, int owner, struct share share)
{
    struct weft_place result = owner == p->rank ? own_result(p) : slot(p, OUTGOING, false);

    reduce_two(p, result, arriving_by(p, p->rank - 1), input(p, share.offset), share.count);
    if (owner != p->rank)
        send_to(p, owner, result, share.count);
}

/* Shares follow each other, a stage apart, from rank 0 to the last. A reduce has only one. */
static void reduce_in_order(struct planner *p, int shares, int first_owner)
{
    int last = p->nranks - 1;

    pipeline(p, SLOTS);
    for (p->stage = 0; p->stage < last + shares; p->stage++) {
        int here = p->stage - p->rank;
        int finished = p->stage - last;
        if (here >= 0 && here < shares && p->rank == last)
            finish_in_order(p, first_owner + here, share_of(p, here));
        else if (here >= 0 && here < shares)
            pass_on(p, p->rank + 1, p->rank, input(p, share_of(p, here).offset),
                    share_of(p, here).count);
        if (p->rank > 0 && here + 1 >= 0 && here + 1 < shares)
            recv_from(p, p->rank - 1, arriving_by(p, p->rank - 1), share_of(p, here + 1).count);
        if (p->rank != last && finished >= 0 && first_owner + finished == p->rank)
            recv_from(p, last, own_result(p), share_of(p, finished).count);
    }
}

void plan_reduce_scatter_ordered(struct planner *p)
{
    reduce_in_order(p, p->nranks, 0);
}

void plan_all_reduce_ordered(struct planner *p)
{
    reduce_in_order(p, p->nranks, 0);
    circulate_shares(p);
}

void plan_reduce_ordered(struct planner *p)
{
    reduce_in_order(p, 1, p->call->root);
}

void plan_broadcast_chain(struct planner *p)
{
    int position = from_root(p);

    pipeline_broadcast(p);
    p->stage = position - 1;
    if (position > 0)
        recv_from(p, wrap(p, p->rank - 1), output(p, 0), p->count);
    p->stage = position;
    if (position < p->nranks - 1)
        send_to(p, wrap(p, p->rank + 1), position ? output(p, 0) : input(p, 0), p->count);
    if (position == 0)
        copy(p, output(p, 0), input(p, 0), p->count);
}

void plan_reduce_chain(struct planner *p)
{
    int hop = wrap(p, from_root(p) - 1); /* the chain starts after the root and ends at it */

    pipeline(p, SLOTS);
    p->stage = hop - 1;
    if (hop > 0)
        recv_from(p, wrap(p, p->rank - 1), arriving_by(p, hop - 1), p->count);
    p->stage = hop;
    if (p->rank == p->call->root)
        reduce_two(p, output(p, 0), arriving_by(p, hop - 1), input(p, 0), p->count);
    else
        pass_on(p, wrap(p, p->rank + 1), hop, input(p, 0), p->count);
}
