/* Algorithms for a few GPUs, which talk to all the others at once at no cost in time. */
#include "coll_plan/planner.h"

/* Every input goes whole to each rank that needs the result. */
static void reduce_in_one_shot(struct planner *p, bool only_root)
{
    struct weft_place operands[PLAN_MAX_DIRECT_RANKS];
    bool scales = inputs_travel_as_partials(p);
    bool receives = !only_root || p->rank == p->call->root;

    pipeline_with_all(p, p->nranks, p->count);
    operands[p->rank] = scales ? slot(p, p->rank, true) : input(p, 0);
    if (scales)
        reduce_one(p, operands[p->rank], input(p, 0), p->count);
    for (int distance = 1; distance < p->nranks; distance++) {
        int reader = wrap(p, p->rank + distance);
        int source = wrap(p, p->rank - distance);
        if (!only_root || reader == p->call->root)
            send_to(p, reader, operands[p->rank], p->count);
        operands[source] = slot(p, source, scales);
        if (receives)
            recv_from(p, source, operands[source], p->count);
    }
    p->stage++;
    if (receives)
        reduce(p, output(p, 0), p->nranks, operands, p->count);
}

void plan_all_reduce_one_shot(struct planner *p)
{
    reduce_in_one_shot(p, false);
}

void plan_reduce_linear(struct planner *p)
{
    reduce_in_one_shot(p, true);
}

void plan_all_gather_direct(struct planner *p)
{
    pipeline_with_all(p, 0, p->count);
    copy(p, output(p, blocks(p, p->rank)), input(p, 0), p->count);
    for (int distance = 1; distance < p->nranks; distance++) {
        int source = wrap(p, p->rank - distance);
        send_to(p, wrap(p, p->rank + distance), input(p, 0), p->count);
        recv_from(p, source, output(p, blocks(p, source)), p->count);
    }
}

void plan_broadcast_linear(struct planner *p)
{
    pipeline_with_all(p, 0, p->count);
    if (p->rank != p->call->root) {
        recv_from(p, p->call->root, output(p, 0), p->count);
        return;
    }
    copy(p, output(p, 0), input(p, 0), p->count);
    for (int distance = 1; distance < p->nranks; distance++)
        send_to(p, past_root(p, distance), input(p, 0), p->count);
}

/* The root's links are the busiest, so only the others have shares. They count from 1. */
static struct share share_at(const struct planner *p, int position)
{
    return part_of(p, position - 1, p->nranks - 1);
}

/* The root scatters, and the others gather among themselves. */
void plan_broadcast_direct(struct planner *p)
{
    int own = from_root(p);

    pipeline_with_all(p, 0, share_at(p, 1).count);
    for (int position = 1; !own && position < p->nranks; position++) {
        struct share share = share_at(p, position);
        copy(p, output(p, share.offset), input(p, share.offset), share.count);
        send_to(p, past_root(p, position), input(p, share.offset), share.count);
    }
    if (!own)
        return;
    struct share mine = share_at(p, own);
    recv_from(p, p->call->root, output(p, mine.offset), mine.count);
    p->stage++;
    for (int position = 1; position < p->nranks; position++) {
        struct share theirs = share_at(p, position);
        if (position == own)
            continue;
        send_to(p, past_root(p, position), output(p, mine.offset), mine.count);
        recv_from(p, past_root(p, position), output(p, theirs.offset), theirs.count);
    }
}

/* The same backwards. */
void plan_reduce_direct(struct planner *p)
{
    struct weft_place operands[PLAN_MAX_DIRECT_RANKS];
    bool scales = inputs_travel_as_partials(p);
    int own = from_root(p);

    pipeline_with_all(p, scales ? 2 * p->nranks : p->nranks, share_at(p, 1).count);
    for (int position = 1; position < p->nranks; position++) {
        struct share theirs = share_at(p, position);
        if (position != own)
            send_input(p, past_root(p, position), input(p, theirs.offset), p->nranks + position,
                       theirs.count);
    }
    for (int source = 0; own && source < p->nranks; source++) {
        operands[source] =
            source == p->rank ? input(p, share_at(p, own).offset) : slot(p, source, scales);
        if (source != p->rank)
            recv_from(p, source, operands[source], share_at(p, own).count);
    }
    p->stage++;
    if (own) {
        reduce(p, slot(p, p->rank, false), p->nranks, operands, share_at(p, own).count);
        send_to(p, p->call->root, slot(p, p->rank, false), share_at(p, own).count);
    }
    for (int position = 1; !own && position < p->nranks; position++)
        recv_from(p, past_root(p, position), output(p, share_at(p, position).offset),
                  share_at(p, position).count);
}
