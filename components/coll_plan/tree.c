/*
 * Rooted algorithms on a binomial tree. Counting from the root, a rank's parent is itself without
 * its lowest set bit, and its subtree is the run of ranks up to itself plus that bit.
 */
#include "coll_plan/planner.h"

static int subtree_size(const struct planner *p, int position)
{
    return position ? MIN(position & -position, p->nranks - position) : p->nranks;
}

static int parent_rank(const struct planner *p)
{
    return past_root(p, from_root(p) & (from_root(p) - 1));
}

/* An edge that spans 2^k ranks is at stage k on the way up, and the reverse on the way down. */
static int stage_up(int span)
{
    return __builtin_ctz((unsigned)span);
}

static int stage_down(int span)
{
    return __builtin_clz((unsigned)span);
}

static int widest_child_span(const struct planner *p)
{
    int size = subtree_size(p, from_root(p));
    return size > 1 ? power_of_two_in(size - 1) : 0;
}

void plan_broadcast_tree(struct planner *p)
{
    int position = from_root(p);

    pipeline_broadcast(p);
    if (position) {
        p->stage = stage_down(position & -position);
        recv_from(p, parent_rank(p), output(p, 0), p->count);
    }
    for (int span = widest_child_span(p); span; span /= 2) {
        p->stage = stage_down(span);
        send_to(p, past_root(p, position + span), position ? output(p, 0) : input(p, 0), p->count);
    }
    if (!position)
        copy(p, output(p, 0), input(p, 0), p->count);
}

void plan_reduce_tree(struct planner *p)
{
    int position = from_root(p);

    pipeline(p, 2);
    struct weft_place sum = slot(p, 0, true);
    struct weft_place incoming = slot(p, 1, true);

    reduce_one(p, sum, input(p, 0), p->count);
    for (int span = 1; span <= widest_child_span(p); span *= 2) {
        p->stage = stage_up(span);
        recv_from(p, past_root(p, position + span), incoming, p->count);
        p->stage++;
        reduce_two(p, sum, sum, incoming, p->count);
    }
    if (position) {
        p->stage = stage_up(position & -position);
        send_to(p, parent_rank(p), sum, p->count);
    } else {
        reduce_one(p, output(p, 0), sum, p->count);
    }
}

void plan_gather_tree(struct planner *p)
{
    int position = from_root(p);

    copy(p, scratch(p, 0), input(p, 0), p->count);
    for (int span = 1; span <= widest_child_span(p); span *= 2) {
        p->stage = stage_up(span);
        recv_from(p, past_root(p, position + span), scratch(p, blocks(p, span)),
                  blocks(p, subtree_size(p, position + span)));
    }
    if (position) {
        p->stage = stage_up(position & -position);
        send_to(p, parent_rank(p), scratch(p, 0), blocks(p, subtree_size(p, position)));
    } else {
        p->stage++;
        rotate_out(p);
    }
}

void plan_scatter_tree(struct planner *p)
{
    int position = from_root(p);

    if (position) {
        p->stage = stage_down(position & -position);
        recv_from(p, parent_rank(p), scratch(p, 0), blocks(p, subtree_size(p, position)));
        p->stage++;
    } else {
        rotate_in(p, false);
    }
    copy(p, output(p, 0), scratch(p, 0), p->count);
    for (int span = widest_child_span(p); span; span /= 2) {
        p->stage = stage_down(span);
        send_to(p, past_root(p, position + span), scratch(p, blocks(p, span)),
                blocks(p, subtree_size(p, position + span)));
    }
}
