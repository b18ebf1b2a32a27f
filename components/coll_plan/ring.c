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

void plan_broadcast_chain(struct planner *p)
{
    int position = from_root(p);

    pipeline(p, 0);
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
