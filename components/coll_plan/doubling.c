/* Algorithms without a root whose partners are at distances that double or halve. */
#include "coll_plan/planner.h"

/*
 * Ranks beyond a power of two first hand their input to a neighbour. Both partners of an exchange
 * put the lower ranks on the left, so that all ranks end with the same bits.
 */
void plan_all_reduce_doubling(struct planner *p)
{
    int active_ranks = power_of_two_in(p->nranks);
    int pairs = p->nranks - active_ranks;
    bool paired = p->rank < 2 * pairs;
    int active_rank = paired ? p->rank / 2 : p->rank - pairs;

    pipeline(p, 2);
    struct weft_place sum = slot(p, 0, true);
    struct weft_place incoming = slot(p, 1, true);

    reduce_one(p, sum, input(p, 0), p->count);
    if (paired && p->rank % 2) {
        send_to(p, p->rank - 1, sum, p->count);
        p->stage = __builtin_ctz((unsigned)active_ranks) + 1;
        recv_from(p, p->rank - 1, output(p, 0), p->count);
        return;
    }
    if (paired)
        recv_from(p, p->rank + 1, incoming, p->count);
    p->stage++;
    if (paired)
        reduce_two(p, sum, sum, incoming, p->count);

    for (int distance = 1; distance < active_ranks; distance *= 2) {
        int other = active_rank ^ distance;
        int peer = other < pairs ? 2 * other : other + pairs;
        send_to(p, peer, sum, p->count);
        recv_from(p, peer, incoming, p->count);
        p->stage++;
        reduce_two(p, 2 * distance < active_ranks ? sum : output(p, 0),
                   active_rank < other ? sum : incoming, active_rank < other ? incoming : sum,
                   p->count);
    }
    if (paired)
        send_to(p, p->rank + 1, output(p, 0), p->count);
}

void plan_all_gather_bruck(struct planner *p)
{
    copy(p, scratch(p, 0), input(p, 0), p->count);
    for (int distance = 1; distance < p->nranks; distance *= 2, p->stage++) {
        size_t count = blocks(p, MIN(distance, p->nranks - distance));
        send_to(p, wrap(p, p->rank - distance), scratch(p, 0), count);
        recv_from(p, wrap(p, p->rank + distance), scratch(p, blocks(p, distance)), count);
    }
    rotate_out(p);
}

/* The all-gather above run backwards, reducing where it copied. */
void plan_reduce_scatter_halving(struct planner *p)
{
    struct weft_place incoming = partials(p, blocks(p, p->nranks));

    rotate_in(p, true);
    for (int distance = power_of_two_in(p->nranks - 1); distance; distance /= 2) {
        size_t count = blocks(p, MIN(distance, p->nranks - distance));
        send_to(p, wrap(p, p->rank + distance), partials(p, blocks(p, distance)), count);
        recv_from(p, wrap(p, p->rank - distance), incoming, count);
        p->stage++;
        reduce_two(p, distance > 1 ? partials(p, 0) : output(p, 0), partials(p, 0), incoming,
                   count);
    }
}

/* Copy the blocks whose index has the bit @p distance to or from @p packed. Returns their size. */
static size_t pack(struct planner *p, int distance, size_t packed, bool unpack)
{
    size_t count = 0;

    for (int first = distance; first < p->nranks; first += 2 * distance) {
        size_t run = blocks(p, MIN(distance, p->nranks - first));
        struct weft_place home = scratch(p, blocks(p, first));
        struct weft_place away = scratch(p, packed + count);
        copy(p, unpack ? home : away, unpack ? away : home, run);
        count += run;
    }
    return count;
}

/* Block j has j ranks to go, and goes 2^k of them at stage k if j has that bit. */
void plan_all_to_all_bruck(struct planner *p)
{
    size_t outgoing = blocks(p, p->nranks);
    size_t incoming = outgoing + blocks(p, p->nranks / 2);

    rotate_in(p, false);
    for (int distance = 1; distance < p->nranks; distance *= 2) {
        size_t count = pack(p, distance, outgoing, false);
        send_to(p, wrap(p, p->rank + distance), scratch(p, outgoing), count);
        recv_from(p, wrap(p, p->rank - distance), scratch(p, incoming), count);
        p->stage++;
        pack(p, distance, incoming, true);
    }
    for (int j = 0; j < p->nranks; j++)
        copy(p, output(p, blocks(p, wrap(p, p->rank - j))), scratch(p, blocks(p, j)), p->count);
}

void plan_barrier_dissemination(struct planner *p)
{
    for (int distance = 1; distance < p->nranks; distance *= 2, p->stage++) {
        send_to(p, wrap(p, p->rank + distance), scratch(p, 0), 0);
        recv_from(p, wrap(p, p->rank - distance), scratch(p, 0), 0);
    }
}
