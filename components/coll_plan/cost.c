#include "coll_plan/cost.h"

#include <string.h>

#include "coll_plan/levels.h"
#include "common/peer_rate.h"

#define EXTRA_MESSAGE 0.3 /* of a hop, for each message of a stage after the first */
#define REDUCING 0.5      /* of moving a byte, for reducing or repacking it */
#define SWEEPING 6.0      /* bytes' worth, for the passes that each byte in the workspace brings */
#define COPY_STEP 0.03    /* of a hop within a host, for each small copy */
#define GPU_HOP_US 4.3    /* for a kernel to see a flag, act on it and set its own */
#define GPU_NET_HOP_US 12.0 /* the same by way of both proxies, without the network */
#define GPU_EXTRA_PEER 0.2  /* of a hop within a host, where blocks also serve the net */
#define GPU_COPY_US 0.75
#define GPU_STEP_US 0.1    /* for each of many copies that a block does side by side */
#define GPU_MESSAGE_US 0.6 /* of the proxy's time, to send one and to receive one */
#define GPU_PASS_US 12.0   /* from one kernel's last message to the next one's first */

/* A GPU that scatters and gathers in one pass leaves its NIC idle during each wave's round trip. */
#define GPU_ROUND_TRIPS 1.45

/* Across hosts a block goes through short slices, and passes data on within its host so fast. */
#define BLOCK_GBITS 80.0
#define REDUCING_EFFORT 0.4 /* more, if it reduces them */
#define USUAL_BLOCKS 32

/*
 * Rooted calls mostly come in rows, which overlap along a chain, so each is charged a share of the
 * time to fill it. Beyond a few hosts a lone call would pay too dearly for that.
 */
#define CALLS_IN_A_ROW 8.0
#define MOST_HOSTS_IN_A_ROW 8

/* For a machine that does not say. */
#define CPU_GBITS 40.0
#define NIC_GBITS 25.0
#define GPU_SPEED_UP 60.0 /* over CPUs, within a host */

/** Local is within a host, and net between hosts. */
struct cost {
    double local_hops, net_hops; /* one after another */
    double net_messages;         /* beyond one for each hop */
    double copies, passes;       /* likewise, beyond the first pass */
    double steps;                /* short copies that do not wait for each other */

    /* For each byte of the call: by one rank, and through the busiest NIC. */
    double local_bytes, net_bytes;
    bool overlaps;     /* those two move at once */
    double tail_bytes; /* through that NIC, while nothing else moves */
    double extra_work; /* of a GPU's busiest blocks, over their share of local_bytes */
};

struct shape {
    enum weft_collective collective;
    const struct hosts *of;
    int radix, blocks, chains;
    double ranks, hosts, local, rails, exits;
    double nics;              /* of a host */
    double depth, host_depth; /* logarithms of the ranks and of the hosts */
    double phases;            /* an all-reduce is a reduce-scatter and an all-gather */
    double extra;             /* for reducing */
    bool on_gpu;
};

static double depth_of(int count)
{
    return count > 1 ? 32 - __builtin_clz((unsigned)count - 1) : 0;
}

/* The hops' worth of time in which a rank exchanges with all of its host. A GPU does so at once. */
static double local_exchange(struct shape s)
{
    if (s.local < 2)
        return 0;
    if (s.on_gpu)
        return s.hosts > 1 ? 1 + GPU_EXTRA_PEER * MAX(s.local - 4, 0) : 1;
    return 1 + EXTRA_MESSAGE * (s.local - 2);
}

/* Algorithms that take no notice of the hosts */

static struct cost logarithmic(struct shape s, enum pattern pattern)
{
    bool whole = s.collective == WEFT_ALL_REDUCE || s.collective == WEFT_BROADCAST ||
                 s.collective == WEFT_REDUCE;
    bool folds = pattern == PATTERN_DOUBLING && ((int)s.ranks & ((int)s.ranks - 1));
    double bytes = whole ? s.depth + folds : s.collective == WEFT_ALL_TO_ALL ? s.depth / 2 : 1;
    double net_hops = pattern == PATTERN_BRUCK && s.hosts > 1
                          ? s.depth
                          : MIN(s.depth, s.host_depth + folds * (s.hosts > 1));
    double senders = pattern == PATTERN_TREE ? 1 : s.local / s.nics;

    return (struct cost){
        .local_hops = s.depth + folds - net_hops,
        .net_hops = net_hops,
        .local_bytes = bytes * (1 + s.extra) + (whole ? 0 : 2 * REDUCING),
        .net_bytes = senders * bytes * (whole ? s.host_depth / MAX(s.depth, 1) : s.hosts > 1),
        .copies = s.collective == WEFT_ALL_TO_ALL ? 3 * s.depth : 2,
        .steps = s.collective == WEFT_ALL_TO_ALL ? 3 * (s.ranks - s.depth) : 0,
    };
}

/* Each of @p senders ranks of a host sends @p share of the call to every other rank. */
static struct cost with_all(struct shape s, double share, double senders)
{
    double remote = s.ranks - s.rails;

    return (struct cost){ .local_hops = s.hosts > 1 && s.on_gpu ? 0 : s.phases * local_exchange(s),
                          .net_hops = s.hosts > 1 ? s.phases : 0,
                          .net_messages = s.phases * MAX(remote - 1, 0),
                          .local_bytes = s.phases * share * (s.ranks - 1),
                          .net_bytes = s.phases * share * remote * MAX(senders / s.nics, 1),
                          .overlaps = true };
}

static struct cost through_neighbours(struct shape s, enum pattern pattern)
{
    double crossing = s.hosts > 1 ? MIN(1, s.hosts * s.exits / s.ranks) : 0;
    double hops = s.phases * (s.ranks - 1) + (pattern == PATTERN_ORDERED ? s.ranks : 0);
    double bytes = s.phases * (pattern == PATTERN_RING      ? (s.ranks - 1) / s.ranks
                               : pattern == PATTERN_ORDERED ? 2
                                                            : 1);

    double net_hops = hops * crossing;

    if (pattern == PATTERN_CHAIN && s.on_gpu && s.hosts <= MOST_HOSTS_IN_A_ROW && net_hops > 1)
        net_hops = 1 + (net_hops - 1) / CALLS_IN_A_ROW;
    return (struct cost){ .local_hops = hops * (1 - crossing),
                          .net_hops = net_hops,
                          .local_bytes = bytes + s.extra,
                          .net_bytes = s.hosts > 1 ? bytes * MAX(s.exits / s.nics, 1) : 0,
                          .overlaps = true };
}

static struct cost for_few_gpus(struct shape s, enum pattern pattern)
{
    bool has_root = weft_collective_has_root(s.collective);
    struct cost cost;

    s.phases = 1;
    if (pattern == PATTERN_ONE_SHOT) {
        cost = with_all(s, 1, has_root ? 1 : s.local);
        cost.local_bytes *= 1 + s.extra;
        return cost;
    }
    if (has_root && s.hosts > 1)
        return (struct cost){ .net_hops = 2, .net_messages = s.ranks - 2, .net_bytes = 1 };
    if (has_root)
        return (struct cost){ .local_hops = 2, .local_bytes = 1 + s.extra };
    return with_all(s, 1 / s.ranks, s.local);
}

/* Algorithms that go within each host and along each rail */

/* The share of the call that passes through one NIC, if all the leaders have a part. */
static double nic_share(struct shape s)
{
    return 1 / MIN(s.rails, s.nics);
}

/* What a leader collects or spreads, of a call whose data the rails share. */
static double leader_bytes(struct shape s)
{
    return (s.local - 1) / s.rails + (s.on_gpu ? 0 : s.extra / s.phases);
}

/* The first @p scattered levels cut the pieces, and the rest send them whole. */
static struct cost through_levels(struct shape s, const struct levels *levels, int scattered)
{
    struct cost cost = { .local_hops = s.phases * local_exchange(s),
                         .local_bytes = s.phases * leader_bytes(s),
                         .passes = scattered ? s.phases * scattered - 1 : 0,
                         .overlaps = scattered > 0 };
    double share = nic_share(s);

    for (int depth = 0; depth < levels->count; depth++) {
        double partners = levels->at[depth].most_partners;
        double trips = depth < scattered ? s.phases : 1;

        share /= depth < scattered ? levels->at[depth].fewest_parts : 1;
        cost.net_hops += trips;
        cost.net_messages += trips * (partners - 1);
        *(depth ? &cost.tail_bytes : &cost.net_bytes) += trips * share * partners;
    }
    return cost;
}

static struct cost on_rails(struct shape s, enum pattern pattern)
{
    struct levels levels = pattern == PATTERN_RAILS_SHORT
                               ? levels_for(s.of->count, s.radix, s.radix)
                               : levels_for_pieces(s.of, s.radix);
    struct cost cost;

    if (pattern == PATTERN_RAILS_SHORT) {
        s.phases = 2; /* a barrier's too */
        return through_levels(s, &levels, 0);
    }
    cost = through_levels(s, &levels, levels.count - (pattern == PATTERN_RAILS_MEDIUM));
    if (pattern == PATTERN_RAILS)
        cost.passes--; /* a short call's last level takes one */
    if (pattern == PATTERN_RAILS_MEDIUM)
        cost.passes++;
    if (pattern == PATTERN_LEVELS) {
        cost.passes++;
        cost.net_hops++;
        cost.tail_bytes += nic_share(s) / s.hosts;
    }
    return cost;
}

static struct cost by_agents(struct shape s)
{
    struct levels levels = levels_for_agents(s.of, s.radix);
    struct cost cost = { .local_hops = (s.phases * levels.count + 1) * local_exchange(s),
                         .net_hops = s.phases * levels.count,
                         .passes = s.phases > 1 ? 2 * (levels.count - 1) : levels.count,
                         .local_bytes = s.phases * leader_bytes(s),
                         .overlaps = true };
    double share = s.phases * s.rails * nic_share(s);

    for (int depth = 0; depth < levels.count; depth++) {
        double rounds = agent_rounds(&levels, depth, (int)s.rails);

        share /= levels.at[depth].fewest_parts;
        cost.net_messages += s.phases * (rounds - 1);
        *(depth ? &cost.tail_bytes : &cost.net_bytes) += share * rounds;
    }
    /* The host's own piece has a chain to itself, or else holds up a round with its waits. */
    int first_rounds = agent_rounds(&levels, 0, (int)s.rails);
    cost.extra_work = first_rounds < s.chains ? 1.0 / first_rounds : 1 + s.extra;
    return cost;
}

static struct cost rails_of_blocks(struct shape s)
{
    double passes = 1 + s.local - s.rails;
    double turns = howmany(s.of->count - 1, MAX_RADIX);

    /* A GPU's scratch holds several turns' subtotals, so messages get too short for the proxy. */
    double slowdown = s.on_gpu && s.collective == WEFT_REDUCE_SCATTER && turns > 1 ? 2 : 1;

    return (struct cost){ .local_hops = (2 * passes - 1) * local_exchange(s),
                          .net_hops = passes * turns,
                          .net_messages = passes * (s.hosts - 2),
                          .passes = passes - 1,
                          .local_bytes = leader_bytes(s),
                          .net_bytes = slowdown * nic_share(s) * (s.hosts - 1) * s.local / s.ranks,
                          .extra_work = turns > 1                   ? 0.25
                                        : s.hosts > MAX_RADIX / 2.0 ? s.extra / 2
                                                                    : 0,
                          .overlaps = true };
}

static struct cost in_wide_trees(struct shape s, bool on_all_rails)
{
    double fan = wide_tree_fan(s.of->count, s.radix);
    double depth = tree_depth(s.of->count, (int)fan);

    return (struct cost){ .local_hops = (1 + on_all_rails) * local_exchange(s),
                          .net_hops = depth,
                          .net_messages = depth * (fan - 1),
                          .local_bytes = on_all_rails ? 2 * leader_bytes(s) : s.local - 1,
                          .net_bytes = fan * depth * (on_all_rails ? nic_share(s) : 1) };
}

/* A piece waits at each hop for those of the other trees, and one chain has all the children. */
static struct cost in_trees(struct shape s)
{
    int trees = tree_count(s.of->count, s.radix, s.chains);
    double depth = 1 + tree_depth(s.of->count - 1, MAX(trees, 2));

    return (struct cost){ .local_hops = 2 * local_exchange(s),
                          .net_hops = depth,
                          .net_messages = depth * (trees - 1),
                          .local_bytes = leader_bytes(s),
                          .net_bytes = nic_share(s),
                          .overlaps = true,
                          .extra_work = trees > 1 ? 0.55 + s.extra / 2 : 0 };
}

static struct cost relayed(struct shape s)
{
    bool has_root = weft_collective_has_root(s.collective);
    double remote = s.ranks - s.local;
    double messages = has_root ? remote / s.local : remote;

    if (s.collective == WEFT_SCATTER)
        messages /= 2; /* a relay only sends, and waits for no answer */
    return (struct cost){ .local_hops = local_exchange(s),
                          .net_hops = 1,
                          .net_messages = MAX(messages - 1, 0),
                          .local_bytes = (s.local - 1) / s.local,
                          .net_bytes = remote / s.ranks * (has_root ? 1 : s.local) / s.nics,
                          .extra_work = has_root ? 0 : s.local / (s.local - 1),
                          .overlaps = true };
}

static struct cost bundled(struct shape s)
{
    return (struct cost){ .local_hops = 2 * local_exchange(s),
                          .net_hops = 1,
                          .net_messages = MAX(s.hosts / s.rails - 1, 0),
                          .local_bytes = 3 + 4 * REDUCING,
                          .net_bytes = s.local * (s.ranks - s.local) / s.ranks * nic_share(s),
                          .steps = 3 * s.ranks };
}

/* Nothing overlaps, and each sweep through the workspace starts its four passes anew. */
static struct cost bundled_by_agents(struct shape s)
{
    double rounds = howmany(s.of->count, s.of->fewest);

    return (struct cost){ .local_hops = 2 * local_exchange(s),
                          .net_hops = 1,
                          .net_messages = rounds - 1,
                          .passes = 3,
                          .steps = s.on_gpu ? 2 * s.ranks / s.chains : 2 * s.ranks,
                          .local_bytes = 2 * s.local / s.rails + SWEEPING,
                          .net_bytes =
                              s.local * s.local * rounds / s.ranks * s.rails * nic_share(s) };
}

/* An agent only sends or only receives, so a message costs it half. */
static struct cost rooted_by_agents(struct shape s)
{
    double rounds = howmany(s.of->count, s.of->fewest);

    return (struct cost){ .local_hops = 2 * local_exchange(s),
                          .net_hops = 1,
                          .net_messages = (rounds - 1) / 2,
                          .passes = 2,
                          .local_bytes = 1,
                          .net_bytes = rounds / s.hosts * s.rails * nic_share(s) };
}

static struct cost cost_of(struct shape s, enum pattern pattern)
{
    struct cost cost;

    switch (pattern) {
    case PATTERN_DOUBLING:
    case PATTERN_BRUCK:
    case PATTERN_TREE:
        cost = logarithmic(s, pattern);
        break;
    case PATTERN_RING:
    case PATTERN_CHAIN:
    case PATTERN_ORDERED:
        cost = through_neighbours(s, pattern);
        break;
    case PATTERN_DIRECT:
    case PATTERN_LINEAR:
        cost = with_all(s, 1 / s.ranks, pattern == PATTERN_DIRECT ? s.local : 1);
        cost.local_bytes += s.extra;
        if (s.on_gpu && s.phases > 1)
            cost.net_bytes *= GPU_ROUND_TRIPS;
        return cost;
    case PATTERN_ONE_SHOT:
    case PATTERN_MESH:
        return for_few_gpus(s, pattern);
    case PATTERN_BUNDLED:
        return bundled(s);
    case PATTERN_RAILS_OF_BLOCKS:
        return rails_of_blocks(s);
    case PATTERN_AGENTS:
        if (weft_collective_has_root(s.collective))
            return rooted_by_agents(s);
        return s.collective == WEFT_ALL_TO_ALL ? bundled_by_agents(s) : by_agents(s);
    case PATTERN_TREES:
        return in_trees(s);
    case PATTERN_WIDE_TREES:
    case PATTERN_WIDE_TREE:
        return in_wide_trees(s, pattern == PATTERN_WIDE_TREES);
    case PATTERN_RELAY:
        return relayed(s);
    default:
        return on_rails(s, pattern);
    }
    /* Where GPUs have a link to each other, talking to one at a time leaves the rest idle. */
    if (s.on_gpu)
        cost.local_bytes *= MAX(s.local - 1, 1);
    return cost;
}

/* Rates */

static int least_known(int least, int value)
{
    return value > 0 && (!least || value < least) ? value : least;
}

static int slowest_nic_mbits(const struct weft_layout *layout)
{
    int slowest = 0;

    for (int rank = 0; layout->location_of && rank < layout->nranks; rank++)
        slowest = least_known(slowest, layout->location_of[rank].nic_mbits);
    return slowest;
}

struct rates plan_rates(const struct speeds *speeds, const struct weft_layout *layout,
                        const struct hosts *hosts)
{
    int nic_mbits = slowest_nic_mbits(layout);
    double peer_gbits = peer_gbits_of(layout, hosts->most);
    struct rates rates = { .local_gbits = speeds->host_gbits > 0 ? speeds->host_gbits : CPU_GBITS,
                           .nic_gbits = NIC_GBITS };

    if (!layout->host_memory)
        rates.local_gbits *= GPU_SPEED_UP;
    if (!layout->host_memory && speeds->host_gbits <= 0 && peer_gbits > 0)
        rates.local_gbits = peer_gbits;
    if (speeds->network_gbits > 0)
        rates.nic_gbits = speeds->network_gbits / hosts->fewest_nics;
    else if (nic_mbits)
        rates.nic_gbits = nic_mbits / 1e3;
    return rates;
}

static double start_us_of(const struct speeds *speeds, struct cost cost, bool on_gpu)
{
    double hop_us = on_gpu ? GPU_HOP_US : 0;

    return cost.local_hops * (speeds->host_us + hop_us) +
           cost.net_hops * (speeds->network_us + (on_gpu ? GPU_NET_HOP_US : 0)) +
           cost.net_messages * (on_gpu ? GPU_MESSAGE_US : EXTRA_MESSAGE * speeds->network_us) +
           (cost.copies + cost.steps) * COPY_STEP * speeds->host_us +
           (on_gpu ? cost.copies * GPU_COPY_US + cost.steps * GPU_STEP_US : 0) +
           (on_gpu ? (cost.passes + (cost.net_hops > 0)) * GPU_PASS_US
                   : cost.passes * speeds->host_us);
}

static double block_ns_per_bit(struct shape s, struct cost cost)
{
    double effort = 1 + cost.extra_work + (s.extra > 0 ? REDUCING_EFFORT / s.phases : 0);

    return cost.local_bytes * effort / BLOCK_GBITS / s.blocks;
}

void plan_predict(const struct machine *machine, enum pattern pattern, struct weft_offer *offer)
{
    const struct weft_layout *layout = machine->layout;
    const struct hosts *hosts = machine->hosts;
    int blocks = machine->blocks ? machine->blocks : USUAL_BLOCKS;
    struct shape shape = { .collective = offer->collective,
                           .of = hosts,
                           .radix = machine->radix,
                           .blocks = blocks,
                           .chains = MIN(blocks, WEFT_PLAN_MAX_CHAINS),
                           .ranks = layout->nranks,
                           .hosts = hosts->count,
                           .local = hosts->most,
                           .rails = hosts->fewest,
                           .exits = hosts->most_exits,
                           .nics = hosts->fewest_nics,
                           .depth = depth_of(layout->nranks),
                           .host_depth = depth_of(hosts->count),
                           .phases = offer->collective == WEFT_ALL_REDUCE ? 2 : 1,
                           .extra = weft_collective_reduces(offer->collective) ? REDUCING : 0,
                           .on_gpu = !layout->host_memory };
    struct cost cost = cost_of(shape, pattern);
    double local = cost.local_bytes / machine->rates.local_gbits;
    if (shape.on_gpu && hosts->count > 1)
        local = MAX(local, block_ns_per_bit(shape, cost));
    double net = cost.net_bytes / machine->rates.nic_gbits;
    double ns_per_bit = (cost.overlaps ? MAX(local, net) : local + net) +
                        cost.tail_bytes / machine->rates.nic_gbits;

    offer->start_ns = 1 + (uint64_t)(start_us_of(machine->speeds, cost, shape.on_gpu) * 1e3);
    offer->ns_per_mib = (uint64_t)(ns_per_bit * (8 << 20));
}
