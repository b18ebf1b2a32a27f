/*
 * An all-to-all of many hosts, with one message from each to each other. As in bundled.c, two hosts
 * have an agent for each other on one rail. Here the bundles lie in the workspace, and each of
 * their four moves is a pass, so all of a GPU's blocks share the many short steps.
 *
 * The ranks must be numbered host by host.
 */
#include "coll_plan/exchange.h"

/** The rounds whose bundles fit one half of the workspace. Each rail meets one host in a round. */
struct sweep {
    int first, end;
};

struct bundle {
    int host;                    /* the other one; -1 if there is none */
    struct share blocks;         /* of that host's ranks, in the caller's buffers */
    struct weft_place halves[2]; /* of the workspace */
};

static size_t longest_bundle(const struct planner *p)
{
    return blocks(p, p->hosts->most * p->hosts->most);
}

static struct bundle bundle_of(const struct planner *p, struct sweep sweep, int round, int rail)
{
    int turn = round * rail_count(p) + rail;
    int host = (turn + p->hosts->count - p->host) % p->hosts->count;
    size_t offset = (size_t)(round - sweep.first) * longest_bundle(p) * p->size;

    if (rail >= rail_count(p) || turn >= p->hosts->count)
        return (struct bundle){ .host = -1 };
    return (struct bundle){
        .host = host,
        .blocks = blocks_of_hosts(p, host, host + 1),
        .halves = { { WEFT_BUFFER_WORKSPACE, false, offset },
                    { WEFT_BUFFER_WORKSPACE, false, offset + WEFT_PLAN_WORKSPACE_BYTES / 2 } },
    };
}

/* Returns the pass's chains, or 0 if its steps are not wanted. */
static int begin(struct planner *p, size_t count, int tasks, int peers)
{
    int chains = MIN(tasks, p->plan->max_chains);
    struct weft_pass pass = {
        .count = count, .chains = chains, .peers = MIN(peers, MAX_RADIX), .element_bytes = p->size
    };

    return begin_pass(p, pass) ? chains : 0;
}

/* The first half has a row of the bundle for each rank of this host. */
static void move_rows(struct planner *p, const struct bundle *bundle, int agent, bool leaving)
{
    int first_rank = p->hosts->first[p->host];
    size_t count = bundle->blocks.count;
    struct weft_place own = (leaving ? input : output)(p, bundle->blocks.offset);

    if (agent != p->rank) {
        (leaving ? send_to : recv_from)(p, agent, own, count);
        return;
    }
    for (int i = 0; i < host_size(p, p->host); i++) {
        struct weft_place row = shifted(p, bundle->halves[0], (size_t)i * count);
        if (first_rank + i == p->rank)
            copy(p, leaving ? row : own, leaving ? own : row, count);
        else
            (leaving ? recv_from : send_to)(p, first_rank + i, row, count);
    }
}

static void meet_agents(struct planner *p, struct sweep sweep, bool leaving)
{
    int chains = begin(p, blocks(p, p->hosts->most), sweep.end - sweep.first, 0);

    for (int round = sweep.first; round < sweep.end && chains; round++) {
        p->chain = round % chains;
        for (int rail = 0; rail < rail_count(p); rail++) {
            struct bundle bundle = bundle_of(p, sweep, round, rail);
            if (bundle.host >= 0)
                move_rows(p, &bundle, member(p, p->host, rail), leaving);
        }
    }
}

/* Into the second half, which then has a row for each rank of the other host. */
static void transpose(struct planner *p, struct sweep sweep)
{
    int sources = host_size(p, p->host);
    int chains = begin(p, p->count, (sweep.end - sweep.first) * p->hosts->most, 0);

    for (int round = sweep.first; round < sweep.end && chains; round++) {
        struct bundle bundle = bundle_of(p, sweep, round, p->local_rank);
        int readers = bundle.host < 0 ? 0 : host_size(p, bundle.host);
        for (int reader = 0; reader < readers; reader++) {
            p->chain = (p->chain + 1) % chains;
            for (int source = 0; source < sources; source++)
                copy(p, shifted(p, bundle.halves[1], blocks(p, reader * sources + source)),
                     shifted(p, bundle.halves[0], blocks(p, source * readers + reader)), p->count);
        }
    }
}

static void meet_hosts(struct planner *p, struct sweep sweep)
{
    int rounds = sweep.end - sweep.first;
    int chains = begin(p, longest_bundle(p), rounds, rounds);

    for (int round = sweep.first; round < sweep.end && chains; round++) {
        struct bundle bundle = bundle_of(p, sweep, round, p->local_rank);
        size_t count = bundle.blocks.count * (size_t)host_size(p, p->host);

        p->chain = round % chains;
        if (bundle.host == p->host) {
            copy(p, bundle.halves[0], bundle.halves[1], count);
        } else if (bundle.host >= 0) {
            send_to(p, member(p, bundle.host, p->local_rank), bundle.halves[1], count);
            recv_from(p, member(p, bundle.host, p->local_rank), bundle.halves[0], count);
        }
    }
}

/* A sweep replaces the blocks that it has sent, so the call can be in place. */
void plan_all_to_all_agents(struct planner *p)
{
    int rounds = howmany(p->hosts->count, rail_count(p));
    size_t fitting = WEFT_PLAN_WORKSPACE_BYTES / 2 / MAX(longest_bundle(p) * p->size, 1);
    int sweeps = howmany(rounds, (int)MAX(MIN(fitting, (size_t)rounds), 1));

    for (int number = 0; number < sweeps; number++) {
        struct sweep sweep = { number * rounds / sweeps, (number + 1) * rounds / sweeps };
        meet_agents(p, sweep, true);
        transpose(p, sweep);
        meet_hosts(p, sweep);
        meet_agents(p, sweep, false);
    }
}
