/*
 * A gather or scatter of many hosts, with one message for each. Every rank of the root's host that
 * leads a rail is the agent for a run of hosts, and keeps their blocks in its workspace. On such a
 * host, the leader of the same rail does so for that host's blocks.
 *
 * The ranks must be numbered host by host.
 */
#include "coll_plan/exchange.h"

static bool gathers(const struct planner *p)
{
    return p->call->collective == WEFT_GATHER;
}

static int root_host(const struct planner *p)
{
    return p->hosts->of[p->call->root];
}

static int first_host_of(const struct planner *p, int rail)
{
    return howmany(rail * p->hosts->count, rail_count(p));
}

static int rail_for(const struct planner *p, int host)
{
    return host * rail_count(p) / p->hosts->count;
}

/* Where this rank, as an agent, has the element at @p offset of the root's buffer. */
static struct weft_place held_at(const struct planner *p, size_t offset)
{
    int first = p->host == root_host(p) ? first_host_of(p, p->local_rank) : p->host;
    struct weft_place workspace = { .buffer = WEFT_BUFFER_WORKSPACE };

    if (p->rank == p->call->root)
        return (gathers(p) ? output : input)(p, offset);
    return shifted(p, workspace, offset - blocks(p, p->hosts->first[first]));
}

/* With a peer that is nearer to the root, or else farther from it. */
static void move(struct planner *p, int peer, bool is_nearer, struct share share)
{
    if (share.count)
        (is_nearer == gathers(p) ? send_to : recv_from)(p, peer, held_at(p, share.offset),
                                                        share.count);
}

static bool begin(struct planner *p, size_t count, int chains, int peers)
{
    return begin_pass(
        p, (struct weft_pass){
               .count = count, .chains = chains, .peers = peers, .element_bytes = p->size });
}

static void meet_owners(struct planner *p)
{
    int agent = member(p, p->host, rail_for(p, p->host));
    struct weft_place own = (gathers(p) ? input : output)(p, 0);

    if (!begin(p, p->count, 1, 0))
        return;
    if (p->rank != agent) {
        (gathers(p) ? send_to : recv_from)(p, agent, own, p->count);
        return;
    }
    for (int owner = p->hosts->first[p->host]; owner < p->hosts->first[p->host + 1]; owner++)
        if (owner != p->rank)
            move(p, owner, false, share_of(p, owner));

    struct weft_place held = held_at(p, share_of(p, p->rank).offset);
    copy(p, gathers(p) ? held : own, gathers(p) ? own : held, p->count);
}

static void meet_hosts(struct planner *p)
{
    int chains = MIN(howmany(p->hosts->count, rail_count(p)), p->plan->max_chains);

    if (!begin(p, blocks(p, p->hosts->most), chains, chains) || !is_leader(p))
        return;
    for (int host = first_host_of(p, p->local_rank); host < first_host_of(p, p->local_rank + 1);
         host++) {
        p->chain = host % chains;
        if (host != p->host && p->host == root_host(p))
            move(p, member(p, host, p->local_rank), false, blocks_of_hosts(p, host, host + 1));
        else if (host == p->host && host != root_host(p))
            move(p, member(p, root_host(p), p->local_rank), true,
                 blocks_of_hosts(p, host, host + 1));
    }
}

static void meet_root(struct planner *p)
{
    int most_hosts = howmany(p->hosts->count, rail_count(p));

    if (!begin(p, blocks(p, most_hosts * p->hosts->most), 1, 0) || p->host != root_host(p))
        return;
    for (int rail = 0; rail < rail_count(p); rail++) {
        int agent = member(p, p->host, rail);
        struct share run = blocks_of_hosts(p, first_host_of(p, rail), first_host_of(p, rail + 1));
        if (agent != p->rank && p->rank == p->call->root)
            move(p, agent, false, run);
        else if (agent == p->rank && agent != p->call->root)
            move(p, p->call->root, true, run);
    }
}

void plan_gather_agents(struct planner *p)
{
    meet_owners(p);
    meet_hosts(p);
    meet_root(p);
}

void plan_scatter_agents(struct planner *p)
{
    meet_root(p);
    meet_hosts(p);
    meet_owners(p);
}
