/* coll_plan: every collective as a plan over links, for any ranks on any network. */

#include "coll_plan/planner.h"

struct plan_config {
    uint64_t latency_max;
    int64_t direct_max_ranks;
};

/* Of those that take a size, the highest class wins. */
enum class {
    CLASS_BANDWIDTH,
    CLASS_DIRECT,  /* as few bytes in fewer stages, but a link to every peer */
    CLASS_LATENCY, /* logarithmic depth */
};

struct algorithm {
    enum weft_collective collective;
    enum class class;
    const char *name;
    plan_algorithm *write;
    uint64_t best_up_to; /* latency class: bytes of the call */
    unsigned scratch;    /* bytes of it per byte of the call; 0 if it is pipelined */
};

#define KIB 1024U

static const struct algorithm algorithms[] = {
    { WEFT_ALL_REDUCE, CLASS_LATENCY, "doubling", plan_all_reduce_doubling, 32 * KIB, 0 },
    { WEFT_ALL_REDUCE, CLASS_DIRECT, "direct", plan_all_reduce_direct, 0, 0 },
    { WEFT_ALL_REDUCE, CLASS_BANDWIDTH, "ring", plan_all_reduce_ring, 0, 0 },
    { WEFT_ALL_GATHER, CLASS_LATENCY, "bruck", plan_all_gather_bruck, 64 * KIB, 1 },
    { WEFT_ALL_GATHER, CLASS_BANDWIDTH, "ring", plan_all_gather_ring, 0, 0 },
    { WEFT_REDUCE_SCATTER, CLASS_LATENCY, "halving", plan_reduce_scatter_halving, 64 * KIB, 6 },
    { WEFT_REDUCE_SCATTER, CLASS_DIRECT, "direct", plan_reduce_scatter_direct, 0, 0 },
    { WEFT_REDUCE_SCATTER, CLASS_BANDWIDTH, "ring", plan_reduce_scatter_ring, 0, 0 },
    { WEFT_ALL_TO_ALL, CLASS_LATENCY, "bruck", plan_all_to_all_bruck, 16 * KIB, 2 },
    { WEFT_ALL_TO_ALL, CLASS_BANDWIDTH, "pairwise", plan_all_to_all_pairwise, 0, 0 },
    { WEFT_ALL_TO_ALLV, CLASS_BANDWIDTH, "pairwise", plan_all_to_all_pairwise, 0, 0 },
    { WEFT_BROADCAST, CLASS_LATENCY, "tree", plan_broadcast_tree, 512 * KIB, 0 },
    { WEFT_BROADCAST, CLASS_BANDWIDTH, "chain", plan_broadcast_chain, 0, 0 },
    { WEFT_REDUCE, CLASS_LATENCY, "tree", plan_reduce_tree, 256 * KIB, 0 },
    { WEFT_REDUCE, CLASS_BANDWIDTH, "chain", plan_reduce_chain, 0, 0 },
    { WEFT_GATHER, CLASS_LATENCY, "tree", plan_gather_tree, 64 * KIB, 1 },
    { WEFT_GATHER, CLASS_BANDWIDTH, "linear", plan_gather_linear, 0, 0 },
    { WEFT_SCATTER, CLASS_LATENCY, "tree", plan_scatter_tree, 64 * KIB, 1 },
    { WEFT_SCATTER, CLASS_BANDWIDTH, "linear", plan_scatter_linear, 0, 0 },
    { WEFT_BARRIER, CLASS_LATENCY, "dissemination", plan_barrier_dissemination, 0, 0 },
};

#define ALGORITHM_COUNT ((int)(sizeof(algorithms) / sizeof(algorithms[0])))

static weft_status plan_open(const struct weft_services *services, const void *config,
                             void **context)
{
    (void)services;
    *context = (void *)config;
    return WEFT_OK;
}

static uint64_t latency_limit(const struct plan_config *config, const struct algorithm *algorithm,
                              int nranks, size_t scratch_bytes)
{
    uint64_t limit = config->latency_max;

    /* Below four ranks, packing blocks together saves no message. */
    if (limit == WEFT_SIZE_AUTO)
        limit = algorithm->scratch && nranks < 4 ? 0 : algorithm->best_up_to;
    return algorithm->scratch ? MIN(limit, scratch_bytes / algorithm->scratch) : limit;
}

static weft_status plan_offer(void *context, const struct weft_layout *layout,
                              struct weft_offers *offers)
{
    const struct plan_config *config = context;

    for (int i = 0; i < ALGORITHM_COUNT; i++) {
        const struct algorithm *algorithm = &algorithms[i];
        struct weft_offer offer = { .collective = algorithm->collective,
                                    .algorithm = i,
                                    .name = algorithm->name,
                                    .score = (int)algorithm->class,
                                    .max_bytes = WEFT_SIZE_UNLIMITED };
        if (algorithm->class == CLASS_LATENCY && algorithm->best_up_to)
            offer.max_bytes =
                latency_limit(config, algorithm, layout->nranks, offers->scratch_bytes);
        if (offer.max_bytes &&
            (algorithm->class != CLASS_DIRECT || layout->nranks <= config->direct_max_ranks))
            offers->add(offers, &offer);
    }
    return WEFT_OK;
}

static void plan_alone(struct planner *p)
{
    pipeline(p, 0);
    if (weft_collective_reduces(p->call->collective))
        reduce_one(p, output(p, 0), input(p, 0), p->count);
    else
        plan_all_to_all_pairwise(p); /* which, like all the rest, is then one copy */
}

static void plan_write(void *context, const struct weft_layout *layout, int algorithm,
                       const struct weft_call *call, struct weft_plan *plan)
{
    struct planner p = { .plan = plan,
                         .call = call,
                         .rank = layout->rank,
                         .nranks = layout->nranks,
                         .count = call->count,
                         .size = weft_type_size(call->type),
                         .slot_size = weft_collective_reduces(call->collective)
                                          ? weft_partial_size(call->type)
                                          : weft_type_size(call->type) };
    (void)context;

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

static const struct weft_param plan_params[] = {
    { .name = "latency_max",
      .type = WEFT_PARAM_SIZE,
      .offset = offsetof(struct plan_config, latency_max),
      .flags = WEFT_PARAM_SAME_ON_ALL_RANKS | WEFT_PARAM_MAY_BE_AUTO,
      .default_text = "auto",
      .help = "The largest call for algorithms of logarithmic depth; auto goes by collective." },
    { .name = "direct_max_ranks",
      .type = WEFT_PARAM_INT,
      .offset = offsetof(struct plan_config, direct_max_ranks),
      .flags = WEFT_PARAM_SAME_ON_ALL_RANKS,
      .default_text = "8",
      .max = PLAN_MAX_DIRECT_RANKS,
      .help = "The most ranks that reduce over links between all pairs; more use a ring." },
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
    .ops = &plan_ops,
};
