/*
 * All-to-all, gather and scatter across hosts, in which a block changes rails within a host. NCCL
 * calls that PXN. No message crosses rails, and a root's blocks use all the NICs of its host.
 */
#include "coll_plan/planner.h"

/** In a round of an all-to-all, every rank swaps blocks with one other. */
struct swap {
    int host, local_rank; /* of that one */
    struct weft_place slot;
};

/* A chain's rounds overlap by a stage, so they alternate between two slots. */
static struct swap swap_at(struct planner *p, int round, int chains)
{
    int size = p->hosts->most;

    p->chain = round % chains;
    return (struct swap){
        .host = (round / size + p->hosts->count - p->host) % p->hosts->count,
        .local_rank = (round % size + size - p->local_rank) % size,
        .slot = slot(p, round / chains % 2, false),
    };
}

/* Afterwards the slot has the block that is bound for the other host's rank of this rail. */
static void change_rail(struct planner *p, struct swap swap)
{
    struct weft_place from = input(p, blocks(p, member(p, swap.host, swap.local_rank)));

    if (swap.local_rank == p->local_rank) {
        copy(p, swap.slot, from, p->count);
        return;
    }
    send_to(p, member(p, p->host, swap.local_rank), from, p->count);
    recv_from(p, member(p, p->host, swap.local_rank), swap.slot, p->count);
}

/* What arrives takes the place of the block that has left, so the call can be in place. */
static void cross_rail(struct planner *p, struct swap swap)
{
    struct weft_place to = output(p, blocks(p, member(p, swap.host, swap.local_rank)));

    if (swap.host == p->host) {
        copy(p, to, swap.slot, p->count);
        return;
    }
    send_to(p, member(p, swap.host, p->local_rank), swap.slot, p->count);
    recv_from(p, member(p, swap.host, p->local_rank), to, p->count);
}

/* For hosts of equal size. */
void plan_all_to_all_rails(struct planner *p)
{
    int chains = MIN(p->nranks, p->plan->max_chains);

    begin_pass(p, (struct weft_pass){ .count = p->count,
                                      .chains = chains,
                                      .peers = chains,
                                      .element_bytes = p->size,
                                      .scratch_bytes = 2 * p->size });
    for (int first = 0; first < p->nranks + chains; first += chains, p->stage++) {
        for (int round = MAX(first - chains, 0); round < MIN(first, p->nranks); round++)
            cross_rail(p, swap_at(p, round, chains));
        for (int round = first; round < MIN(first + chains, p->nranks); round++)
            change_rail(p, swap_at(p, round, chains));
    }
}

/* Gather and scatter. Each rank of the root's host relays for those of its local rank elsewhere. */

struct rooted {
    bool gathers;
    int root_host, relays;
    int chains;
};

static void move_block(struct planner *p, int peer, struct weft_place place, bool sends)
{
    (sends ? send_to : recv_from)(p, peer, place, p->count);
}

static struct weft_place block_at_root(const struct planner *p, const struct rooted *call, int rank)
{
    return call->gathers ? output(p, blocks(p, rank)) : input(p, blocks(p, rank));
}

/* One of the two hops of the blocks of the host that lies @p distance past the root's. */
static void move_host(struct planner *p, const struct rooted *call, int distance, bool is_far_hop)
{
    int host = (call->root_host + distance) % p->hosts->count;
    bool is_root = p->rank == p->call->root;

    p->chain = distance % call->chains;
    for (int local_rank = 0; local_rank < host_size(p, host); local_rank++) {
        int owner = member(p, host, local_rank);
        int relay = member(p, call->root_host, local_rank % call->relays);
        struct weft_place own = call->gathers ? input(p, 0) : output(p, 0);
        struct weft_place held =
            slot(p, local_rank / call->relays * 2 + distance / call->chains % 2, false);

        if (is_root || relay == owner)
            held = is_root ? block_at_root(p, call, owner) : own;
        if (is_far_hop && relay != owner && (p->rank == relay || p->rank == owner))
            move_block(p, p->rank == relay ? owner : relay, p->rank == relay ? held : own,
                       call->gathers == (p->rank == owner));
        else if (!is_far_hop && relay != p->call->root && (p->rank == relay || is_root))
            move_block(p, is_root ? relay : p->call->root, held, call->gathers != is_root);
        else if (!is_far_hop && is_root && owner == p->rank)
            copy(p, call->gathers ? held : own, call->gathers ? own : held, p->count);
    }
}

static void move_hosts(struct planner *p, const struct rooted *call, int turn, bool is_far_hop)
{
    int own_distance = (p->host - call->root_host + p->hosts->count) % p->hosts->count;

    for (int distance = MAX(turn * call->chains, 0);
         distance < MIN((turn + 1) * call->chains, p->hosts->count); distance++)
        if (own_distance == 0 || distance == own_distance)
            move_host(p, call, distance, is_far_hop);
}

static void plan_rooted(struct planner *p, bool gathers)
{
    struct rooted call = { .gathers = gathers,
                           .root_host = p->hosts->of[p->call->root],
                           .relays = host_size(p, p->hosts->of[p->call->root]),
                           .chains = MIN(p->hosts->count, p->plan->max_chains) };
    size_t slots = 2 * (size_t)howmany(p->hosts->most, call.relays);

    begin_pass(p, (struct weft_pass){ .count = p->count,
                                      .chains = call.chains,
                                      .peers = call.chains,
                                      .element_bytes = p->size,
                                      .scratch_bytes = slots * p->size });
    for (; p->stage <= howmany(p->hosts->count, call.chains); p->stage++) {
        move_hosts(p, &call, p->stage - 1, !gathers);
        move_hosts(p, &call, p->stage, gathers);
    }
}

void plan_gather_rails(struct planner *p)
{
    plan_rooted(p, true);
}

void plan_scatter_rails(struct planner *p)
{
    plan_rooted(p, false);
}
