/*
 * Rings of hosts. The ranks of the same local rank on each host form a rail, which has a share of
 * the data, in a piece per host. While one piece crosses the network, the next moves within the
 * hosts.
 */
#include "coll_plan/planner.h"

enum {
    INCOMING,
    OUTGOING,
    LOCAL /* one per local rank; then, for inputs that are scaled before they leave, one per rail */
};

struct position {
    int host, local_rank, size;
    int rails;
    bool leads;
    int next, previous; /* on its rail */
};

static int host_at(const struct planner *p, int host)
{
    return (host + 2 * p->hosts->count) % p->hosts->count;
}

static struct position position_of(const struct planner *p)
{
    struct position at = { .host = p->hosts->of[p->rank],
                           .local_rank = own_local_rank(p),
                           .rails = p->hosts->fewest };

    at.size = host_size(p, at.host);
    at.leads = at.local_rank < at.rails;
    if (at.leads) {
        at.next = member(p, host_at(p, at.host + 1), at.local_rank);
        at.previous = member(p, host_at(p, at.host - 1), at.local_rank);
    }
    return at;
}

static struct share piece_of(const struct planner *p, int rail, int host)
{
    size_t hosts = (size_t)p->hosts->count;

    if (p->call->collective != WEFT_ALL_REDUCE)
        return share_of(p, member(p, host_at(p, host), rail));
    return part_of(p, (size_t)rail * hosts + (size_t)host_at(p, host),
                   (size_t)p->hosts->fewest * hosts);
}

/* Each rank gives each rail its input for the piece of @p host. */
static void collect_piece(struct planner *p, struct position at, int host)
{
    for (int distance = 1; distance < at.size; distance++) {
        int rail = (at.local_rank + distance) % at.size;
        int source = (at.local_rank - distance + at.size) % at.size;
        if (rail < at.rails)
            send_input(p, member(p, at.host, rail), input(p, piece_of(p, rail, host).offset),
                       LOCAL + p->hosts->most + rail, piece_of(p, rail, host).count);
        if (at.leads)
            recv_from(p, member(p, at.host, source),
                      slot(p, LOCAL + source, inputs_travel_as_partials(p)),
                      piece_of(p, at.local_rank, host).count);
    }
}

static void reduce_piece(struct planner *p, struct position at, int hop)
{
    struct weft_place operands[PLAN_MAX_DIRECT_RANKS];
    struct share piece = piece_of(p, at.local_rank, at.host - hop - 1);
    int count = 0;

    if (hop > 0)
        operands[count++] = slot(p, INCOMING, true);
    for (int local_rank = 0; local_rank < at.size; local_rank++)
        operands[count++] = local_rank == at.local_rank
                                ? input(p, piece.offset)
                                : slot(p, LOCAL + local_rank, inputs_travel_as_partials(p));
    if (hop == p->hosts->count - 1) {
        reduce(p, output(p, p->call->collective == WEFT_ALL_REDUCE ? piece.offset : 0), count,
               operands, piece.count);
        return;
    }
    reduce(p, slot(p, OUTGOING, true), count, operands, piece.count);
    send_to(p, at.next, slot(p, OUTGOING, true), piece.count);
    recv_from(p, at.previous, slot(p, INCOMING, true),
              piece_of(p, at.local_rank, at.host - hop - 2).count);
}

void plan_reduce_scatter_rails(struct planner *p)
{
    struct position at = position_of(p);

    pipeline(p, LOCAL + p->hosts->most + (inputs_travel_as_partials(p) ? at.rails : 0));
    for (int hop = 0; hop < p->hosts->count; hop++) {
        collect_piece(p, at, at.host - hop - 1);
        p->stage++;
        if (at.leads)
            reduce_piece(p, at, hop);
    }
}

static void circulate_pieces(struct planner *p)
{
    struct position at = position_of(p);

    for (int hop = 0; hop < p->hosts->count; hop++, p->stage++) {
        struct share own = piece_of(p, at.leads ? at.local_rank : 0, at.host - hop);
        if (at.leads && hop < p->hosts->count - 1) {
            struct share arriving = piece_of(p, at.local_rank, at.host - hop - 1);
            send_to(p, at.next, output(p, own.offset), own.count);
            recv_from(p, at.previous, output(p, arriving.offset), arriving.count);
        }
        for (int distance = 1; distance < at.size; distance++) {
            int rail = (at.local_rank - distance + at.size) % at.size;
            if (at.leads)
                send_to(p, member(p, at.host, (at.local_rank + distance) % at.size),
                        output(p, own.offset), own.count);
            if (rail < at.rails)
                recv_from(p, member(p, at.host, rail),
                          output(p, piece_of(p, rail, at.host - hop).offset),
                          piece_of(p, rail, at.host - hop).count);
        }
    }
}

void plan_all_reduce_rails(struct planner *p)
{
    plan_reduce_scatter_rails(p);
    circulate_pieces(p);
}

void plan_all_gather_rails(struct planner *p)
{
    pipeline(p, 0);
    copy(p, output(p, blocks(p, p->rank)), input(p, 0), p->count);
    circulate_pieces(p);
}
