/* A coll component: an all-reduce in which rank 0 takes in every input and hands out the result. */
#include <weft/coll.h>

struct star_config {
    uint64_t max_bytes;
};

static weft_status star_open(const struct weft_services *services, const void *config,
                             void **context)
{
    (void)services;
    *context = (void *)config;
    return WEFT_OK;
}

static weft_status star_offer(void *context, const struct weft_layout *layout,
                              struct weft_offers *offers)
{
    struct weft_offer offer = { .collective = WEFT_ALL_REDUCE,
                                .name = "star",
                                .in_rank_order = true,
                                .max_bytes = ((const struct star_config *)context)->max_bytes };

    (void)layout;
    offers->add(offers, &offer);
    return WEFT_OK;
}

/* Each step has the whole call's count; the core cuts them all into slices. */
static void star_plan(void *context, const struct weft_layout *layout, int algorithm,
                      const struct weft_call *call, struct weft_plan *plan)
{
    size_t slot = plan->message_bytes < plan->scratch_bytes / 2 ? plan->message_bytes
                                                                : plan->scratch_bytes / 2;
    struct weft_place input = { WEFT_BUFFER_SEND, false, 0 };
    struct weft_place output = { WEFT_BUFFER_RECV, false, 0 };
    struct weft_place sums[] = { { WEFT_BUFFER_SCRATCH, true, 0 },
                                 { WEFT_BUFFER_SCRATCH, true, slot } };
    int last = layout->nranks;
    size_t count = call->count;

    (void)context, (void)algorithm;
    plan->slice = slot / weft_partial_size(call->type);
    /* Reducing an input by itself widens it, and applies this rank's scalar. */
    plan->add(plan, &(struct weft_step){ WEFT_STEP_REDUCE, 0, -1, 1, count, sums[0], &input });
    if (layout->rank) {
        plan->add(plan,
                  &(struct weft_step){ WEFT_STEP_SEND, layout->rank, 0, 1, count, { 0 }, sums });
        plan->add(plan, &(struct weft_step){ WEFT_STEP_RECV, last + layout->rank, 0, 0, count,
                                             output, NULL });
        return;
    }
    for (int peer = 1; peer < last; peer++) {
        plan->add(plan, &(struct weft_step){ WEFT_STEP_RECV, peer, peer, 0, count, sums[1], NULL });
        plan->add(plan,
                  &(struct weft_step){ WEFT_STEP_REDUCE, peer + 1, -1, 2, count, sums[0], sums });
    }
    plan->add(plan, &(struct weft_step){ WEFT_STEP_REDUCE, last, -1, 1, count, output, sums });
    for (int peer = 1; peer < last; peer++)
        plan->add(plan, &(struct weft_step){
                            WEFT_STEP_SEND, last + peer, peer, 1, count, { 0 }, &output });
}

static const struct weft_coll_ops ops = { .size = sizeof(ops),
                                          .offer = star_offer,
                                          .plan = star_plan };

static const struct weft_param params[] = {
    { .name = "max_bytes",
      .type = WEFT_PARAM_SIZE,
      .offset = offsetof(struct star_config, max_bytes),
      .flags = WEFT_PARAM_SAME_ON_ALL_RANKS,
      .default_text = "unlimited",
      .help = "The largest call that it offers to take." },
    { 0 },
};

WEFT_EXPORT const struct weft_component weft_component_coll_star = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_COLL_ABI,
    .kind = "coll",
    .name = "star",
    .priority = 5,
    .summary = "an example: all-reduce through rank 0",
    .params = params,
    .param_size = sizeof(params[0]),
    .config_size = sizeof(struct star_config),
    .open = star_open,
    .ops = &ops,
};
