/* coll_plan: every collective as a plan over links, for any ranks on any network. */
#include <errno.h>
#include <stdlib.h>

#include "coll_plan/cost.h"
#include "coll_plan/levels.h"

#define GPU_GRAIN_BYTES 128
#define MAX_RAIL_HOST_RANKS 256 /* every rank of a host exchanges with every other */
#define HOSTS_PER_SWEEP 32

struct plan_config {
    uint64_t latency_max;
    int64_t direct_max_ranks, radix;
    struct speeds speeds;
};

struct plans {
    const struct weft_services *services;
    const struct plan_config *config;
    struct hosts hosts;
};

struct algorithm {
    enum weft_collective collective;
    enum pattern pattern;
    const char *name;
    plan_algorithm *write;
    unsigned scratch; /* bytes of it per byte of the call; 0 if it is pipelined */
};

static const struct algorithm algorithms[] = {
    { WEFT_ALL_REDUCE, PATTERN_ONE_SHOT, "one_shot", plan_all_reduce_one_shot, 0 },
    { WEFT_ALL_GATHER, PATTERN_MESH, "direct", plan_all_gather_direct, 0 },
    { WEFT_BROADCAST, PATTERN_ONE_SHOT, "linear", plan_broadcast_linear, 0 },
    { WEFT_BROADCAST, PATTERN_MESH, "direct", plan_broadcast_direct, 0 },
    { WEFT_REDUCE, PATTERN_ONE_SHOT, "linear", plan_reduce_linear, 0 },
    { WEFT_REDUCE, PATTERN_MESH, "direct", plan_reduce_direct, 0 },
    { WEFT_ALL_REDUCE, PATTERN_DOUBLING, "doubling", plan_all_reduce_doubling, 0 },
    { WEFT_ALL_REDUCE, PATTERN_DIRECT, "direct", plan_all_reduce_direct, 0 },
    { WEFT_ALL_REDUCE, PATTERN_RAILS, "rails", plan_all_reduce_rails, 0 },
    { WEFT_ALL_REDUCE, PATTERN_RING, "ring", plan_all_reduce_ring, 0 },
    { WEFT_ALL_REDUCE, PATTERN_ORDERED, "ordered", plan_all_reduce_ordered, 0 },
    { WEFT_ALL_GATHER, PATTERN_BRUCK, "bruck", plan_all_gather_bruck, 1 },
    { WEFT_ALL_GATHER, PATTERN_RAILS_OF_BLOCKS, "rails", plan_all_gather_rails, 0 },
    { WEFT_ALL_GATHER, PATTERN_RING, "ring", plan_all_gather_ring, 0 },
    { WEFT_REDUCE_SCATTER, PATTERN_BRUCK, "halving", plan_reduce_scatter_halving, 6 },
    { WEFT_REDUCE_SCATTER, PATTERN_DIRECT, "direct", plan_reduce_scatter_direct, 0 },
    { WEFT_REDUCE_SCATTER, PATTERN_RAILS_OF_BLOCKS, "rails", plan_reduce_scatter_rails, 0 },
    { WEFT_REDUCE_SCATTER, PATTERN_RING, "ring", plan_reduce_scatter_ring, 0 },
    { WEFT_REDUCE_SCATTER, PATTERN_ORDERED, "ordered", plan_reduce_scatter_ordered, 0 },
    { WEFT_ALL_TO_ALL, PATTERN_BRUCK, "bruck", plan_all_to_all_bruck, 2 },
    { WEFT_ALL_TO_ALL, PATTERN_BUNDLED, "bundled", plan_all_to_all_bundled, 2 },
    { WEFT_ALL_TO_ALL, PATTERN_DIRECT, "pairwise", plan_all_to_all_pairwise, 0 },
    { WEFT_ALL_TO_ALLV, PATTERN_DIRECT, "pairwise", plan_all_to_all_pairwise, 0 },
    { WEFT_BROADCAST, PATTERN_TREE, "tree", plan_broadcast_tree, 0 },
    { WEFT_BROADCAST, PATTERN_CHAIN, "chain", plan_broadcast_chain, 0 },
    { WEFT_REDUCE, PATTERN_TREE, "tree", plan_reduce_tree, 0 },
    { WEFT_REDUCE, PATTERN_CHAIN, "chain", plan_reduce_chain, 0 },
    { WEFT_REDUCE, PATTERN_ORDERED, "ordered", plan_reduce_ordered, 0 },
    { WEFT_GATHER, PATTERN_TREE, "tree", plan_gather_tree, 1 },
    { WEFT_GATHER, PATTERN_LINEAR, "linear", plan_gather_linear, 0 },
    { WEFT_SCATTER, PATTERN_TREE, "tree", plan_scatter_tree, 1 },
    { WEFT_SCATTER, PATTERN_LINEAR, "linear", plan_scatter_linear, 0 },
    { WEFT_BARRIER, PATTERN_BRUCK, "dissemination", plan_barrier_dissemination, 0 },
    { WEFT_ALL_GATHERV, PATTERN_DIRECT, "pairwise", plan_all_to_all_pairwise, 0 },
    { WEFT_REDUCE_SCATTERV, PATTERN_DIRECT, "direct", plan_reduce_scatter_direct, 0 },
    { WEFT_REDUCE_SCATTERV, PATTERN_RING, "ring", plan_reduce_scatter_ring, 0 },
    { WEFT_REDUCE_SCATTERV, PATTERN_ORDERED, "ordered", plan_reduce_scatter_ordered, 0 },
    { WEFT_GATHERV, PATTERN_LINEAR, "linear", plan_gather_linear, 0 },
    { WEFT_SCATTERV, PATTERN_LINEAR, "linear", plan_scatter_linear, 0 },
    { WEFT_ALL_REDUCE, PATTERN_RAILS_MEDIUM, "rails_medium", plan_all_reduce_rails_medium, 0 },
    { WEFT_ALL_REDUCE, PATTERN_RAILS_SHORT, "rails_short", plan_all_reduce_rails_short, 0 },
    { WEFT_BARRIER, PATTERN_RAILS_SHORT, "rails_short", plan_all_reduce_rails_short, 0 },
    { WEFT_ALL_GATHER, PATTERN_LEVELS, "levels", plan_all_gather_levels, 0 },
    { WEFT_REDUCE_SCATTER, PATTERN_LEVELS, "levels", plan_reduce_scatter_levels, 0 },
    { WEFT_BROADCAST, PATTERN_TREES, "rails", plan_broadcast_rails, 0 },
    { WEFT_BROADCAST, PATTERN_WIDE_TREE, "rails_short", plan_broadcast_rails_short, 0 },
    { WEFT_REDUCE, PATTERN_TREES, "rails", plan_reduce_rails, 0 },
    { WEFT_REDUCE, PATTERN_WIDE_TREE, "rails_short", plan_reduce_rails_short, 0 },
    { WEFT_ALL_TO_ALL, PATTERN_RELAY, "rails", plan_all_to_all_rails, 0 },
    { WEFT_GATHER, PATTERN_RELAY, "rails", plan_gather_rails, 0 },
    { WEFT_SCATTER, PATTERN_RELAY, "rails", plan_scatter_rails, 0 },
    { WEFT_ALL_REDUCE, PATTERN_AGENTS, "agents", plan_all_reduce_agents, 0 },
    { WEFT_REDUCE_SCATTER, PATTERN_AGENTS, "agents", plan_reduce_scatter_agents, 0 },
    { WEFT_ALL_GATHER, PATTERN_AGENTS, "agents", plan_all_gather_agents, 0 },
    { WEFT_ALL_TO_ALL, PATTERN_AGENTS, "agents", plan_all_to_all_agents, 0 },
    { WEFT_GATHER, PATTERN_AGENTS, "agents", plan_gather_agents, 0 },
    { WEFT_SCATTER, PATTERN_AGENTS, "agents", plan_scatter_agents, 0 },
    { WEFT_BROADCAST, PATTERN_WIDE_TREES, "rails_medium", plan_broadcast_rails_medium, 0 },
    { WEFT_REDUCE, PATTERN_WIDE_TREES, "rails_medium", plan_reduce_rails_medium, 0 },
};

#define ALGORITHM_COUNT ((int)(sizeof(algorithms) / sizeof(algorithms[0])))

static weft_status plan_open(const struct weft_services *services, const void *config,
                             void **context)
{
    struct plans *plans = *context = malloc(sizeof(*plans));

    if (!plans)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot open");
    *plans = (struct plans){ .services = services, .config = config };
    return WEFT_OK;
}

static void plan_close(void *context)
{
    hosts_free(&((struct plans *)context)->hosts);
    free(context);
}

/* The shares of a rooted call would cross the network once for each rank of a host. */
static bool suits_few_gpus(const struct algorithm *algorithm, const struct weft_layout *layout)
{
    if (algorithm->pattern == PATTERN_ONE_SHOT || !weft_collective_has_root(algorithm->collective))
        return true;
    return (layout->nhosts == 1 || layout->nhosts == layout->nranks) && layout->nranks > 2;
}

static bool suits(const struct plans *plans, const struct algorithm *algorithm,
                  const struct weft_layout *layout)
{
    const struct hosts *hosts = &plans->hosts;
    bool are_few = layout->nranks <= plans->config->direct_max_ranks;
    bool has_rails = hosts->count > 1 && hosts->most <= MAX_RAIL_HOST_RANKS;
    bool has_levels = hosts->count > plans->config->radix;

    switch (algorithm->pattern) {
    case PATTERN_ONE_SHOT:
    case PATTERN_MESH:
        return !layout->host_memory && are_few && suits_few_gpus(algorithm, layout);
    case PATTERN_DIRECT:
        return are_few || !weft_collective_reduces(algorithm->collective);
    case PATTERN_BUNDLED:
        return hosts->count > 1 && hosts->most > 1 && hosts->most < PLAN_MAX_DIRECT_RANKS &&
               hosts->count <= hosts->fewest * PLAN_MAX_DIRECT_RANKS;
    case PATTERN_RELAY:
        return has_rails && hosts->most > 1 &&
               (algorithm->collective != WEFT_ALL_TO_ALL || hosts->fewest == hosts->most);
    case PATTERN_RAILS_MEDIUM:
        return has_rails && has_levels;
    case PATTERN_LEVELS:
        return has_rails && (has_levels || hosts->fewest < hosts->most);
    case PATTERN_WIDE_TREES:
        return has_rails && hosts->fewest > 1 && hosts->count > 2;
    case PATTERN_AGENTS:
        return has_rails && hosts->fewest > 1 && hosts->count > 2 &&
               (hosts->are_in_order || algorithm->collective == WEFT_ALL_REDUCE);
    case PATTERN_RAILS:
    case PATTERN_RAILS_SHORT:
    case PATTERN_RAILS_OF_BLOCKS:
    case PATTERN_TREES:
    case PATTERN_WIDE_TREE:
        return has_rails;
    default:
        return true;
    }
}

/* How many of the call's blocks an agent must have in its workspace at once. */
static uint64_t blocks_with_agent(const struct plans *plans, enum weft_collective collective)
{
    const struct hosts *hosts = &plans->hosts;
    int groups = collective == WEFT_REDUCE_SCATTER
                     ? levels_for_agents(hosts, (int)plans->config->radix).at[0].radix
                     : hosts->fewest;
    int each = collective == WEFT_ALL_TO_ALL ? 2 * hosts->most : howmany(hosts->count, groups);

    return (uint64_t)each * (uint64_t)hosts->most;
}

static uint64_t largest_call(const struct plans *plans, const struct algorithm *algorithm,
                             int nranks, size_t scratch_bytes)
{
    const struct hosts *hosts = &plans->hosts;
    uint64_t blocks = (uint64_t)MAX(nranks, 1);

    /* Each sweep through the workspace ends with a whole block's time on a few NICs. */
    if (algorithm->pattern == PATTERN_LEVELS && algorithm->collective == WEFT_REDUCE_SCATTER) {
        int groups = levels_for_pieces(hosts, (int)plans->config->radix).at[0].radix;
        int sweeps = howmany(hosts->count, HOSTS_PER_SWEEP);
        return WEFT_PLAN_WORKSPACE_BYTES * (uint64_t)hosts->fewest * (uint64_t)(groups * sweeps);
    }
    if (algorithm->pattern == PATTERN_AGENTS && algorithm->collective != WEFT_ALL_REDUCE &&
        algorithm->collective != WEFT_ALL_GATHER)
        return WEFT_PLAN_WORKSPACE_BYTES / blocks_with_agent(plans, algorithm->collective) * blocks;
    if (!algorithm->scratch)
        return WEFT_SIZE_UNLIMITED;
    /* An agent holds its whole host's blocks for its clients. */
    if (algorithm->pattern == PATTERN_BUNDLED)
        blocks = MAX(blocks, (uint64_t)(howmany(hosts->count, hosts->fewest) * hosts->most) *
                                 (uint64_t)hosts->most);
    return scratch_bytes / algorithm->scratch / blocks * (uint64_t)nranks;
}

static bool reduces_in_rank_order(enum pattern pattern)
{
    return pattern == PATTERN_DIRECT || pattern == PATTERN_ORDERED || pattern == PATTERN_ONE_SHOT ||
           pattern == PATTERN_MESH;
}

static const char *nccl_name_of(const struct algorithm *algorithm)
{
    if (algorithm->pattern == PATTERN_CHAIN)
        return "ring";
    return algorithm->pattern == PATTERN_BRUCK && algorithm->collective != WEFT_BARRIER ? "pat"
                                                                                        : NULL;
}

static weft_status plan_offer(void *context, const struct weft_layout *layout,
                              struct weft_offers *offers)
{
    struct plans *plans = context;
    const struct plan_config *config = plans->config;

    if (!hosts_list(&plans->hosts, layout))
        return plans->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot list the hosts");
    struct machine machine = { .layout = layout,
                               .hosts = &plans->hosts,
                               .speeds = &config->speeds,
                               .rates = plan_rates(&config->speeds, layout, &plans->hosts),
                               .radix = (int)config->radix,
                               .blocks = offers->max_blocks };
    for (int i = 0; i < ALGORITHM_COUNT; i++) {
        const struct algorithm *algorithm = &algorithms[i];
        if (!suits(plans, algorithm, layout))
            continue;
        struct weft_offer offer = {
            .collective = algorithm->collective,
            .algorithm = i,
            .name = algorithm->name,
            .nccl_name = nccl_name_of(algorithm),
            .max_bytes = largest_call(plans, algorithm, layout->nranks, offers->scratch_bytes),
            .in_rank_order = reduces_in_rank_order(algorithm->pattern),
        };
        if (config->latency_max != WEFT_SIZE_AUTO && pattern_is_logarithmic(algorithm->pattern) &&
            offer.collective != WEFT_BARRIER) {
            offer.score = 1;
            offer.max_bytes = MIN(offer.max_bytes, config->latency_max);
        }
        if (!offer.max_bytes)
            continue;
        plan_predict(&machine, algorithm->pattern, &offer);
        offers->add(offers, &offer);
    }
    return WEFT_OK;
}

static void plan_alone(struct planner *p)
{
    pipeline(p, 0);
    if (weft_collective_reduces(p->call->collective))
        reduce_one(p, output(p, 0), input(p, share_of(p, 0).offset), share_of(p, 0).count);
    else
        plan_all_to_all_pairwise(p); /* which, like all the rest, is then one copy */
}

static void plan_write(void *context, const struct weft_layout *layout, int algorithm,
                       const struct weft_call *call, struct weft_plan *plan)
{
    const struct plans *plans = context;
    struct planner p = {
        .hosts = &plans->hosts,
        .host = layout->host_of[layout->rank],
        .radix = (int)plans->config->radix,
        .plan = plan,
        .call = call,
        .rank = layout->rank,
        .nranks = layout->nranks,
        .count = call->count,
        .size = weft_type_size(call->type),
        .slot_size = weft_collective_reduces(call->collective) ? weft_partial_size(call->type)
                                                               : weft_type_size(call->type),
        .on_host = layout->host_memory,
        .grain = layout->host_memory ? 1 : GPU_GRAIN_BYTES / MAX(weft_type_size(call->type), 1)
    };

    p.local_rank = layout->nhosts > 1 ? local_rank_of(&p, p.rank) : p.rank;
    if (p.nranks == 1)
        plan_alone(&p);
    else
        algorithms[algorithm].write(&p);
}

static const struct weft_coll_ops plan_ops = {
    .size = sizeof(plan_ops),
    .offer = plan_offer,
    .plan = plan_write,
};

#define SPEED(member, fallback, what)                                                              \
    {                                                                                              \
        .name = #member, .type = WEFT_PARAM_REAL,                                                  \
        .offset = offsetof(struct plan_config, speeds.member),                                     \
        .flags = WEFT_PARAM_SAME_ON_ALL_RANKS, .default_text = (fallback), .max = 1000000,         \
        .help = "For predictions: " what "."                                                       \
    }

static const struct weft_param plan_params[] = {
    { .name = "latency_max",
      .type = WEFT_PARAM_SIZE,
      .offset = offsetof(struct plan_config, latency_max),
      .flags = WEFT_PARAM_SAME_ON_ALL_RANKS | WEFT_PARAM_MAY_BE_AUTO,
      .default_text = "auto",
      .help =
          "Use algorithms of logarithmic depth up to this size only; auto goes by prediction." },
    { .name = "direct_max_ranks",
      .type = WEFT_PARAM_INT,
      .offset = offsetof(struct plan_config, direct_max_ranks),
      .flags = WEFT_PARAM_SAME_ON_ALL_RANKS,
      .default_text = "8",
      .max = PLAN_MAX_DIRECT_RANKS,
      .help = "The most ranks that reduce over links between all pairs." },
    { .name = "radix",
      .type = WEFT_PARAM_INT,
      .offset = offsetof(struct plan_config, radix),
      .flags = WEFT_PARAM_SAME_ON_ALL_RANKS,
      .default_text = "16",
      .min = 2,
      .max = MAX_RADIX,
      .help = "The most hosts that exchange directly; more hosts do so in levels." },
    SPEED(host_us, "0.7", "microseconds for a small message within a host"),
    SPEED(host_gbits, "0", "Gbit/s that a rank exchanges within its host; 0 goes by the machine"),
    SPEED(network_us, "10", "microseconds for a small message between hosts"),
    SPEED(network_gbits, "0", "Gbit/s out of a host, over all its NICs; 0 asks the NICs"),
    { 0 },
};

WEFT_EXPORT const struct weft_component weft_component_coll_plan = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_COLL_ABI,
    .kind = "coll",
    .name = "plan",
    .priority = 20,
    .summary = "every collective, as plans over links",
    .params = plan_params,
    .param_size = sizeof(plan_params[0]),
    .config_size = sizeof(struct plan_config),
    .open = plan_open,
    .close = plan_close,
    .ops = &plan_ops,
};
