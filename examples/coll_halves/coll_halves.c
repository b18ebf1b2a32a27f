/*
 * A coll component whose plan has passes and chains: an all-reduce in two halves. Rank 0 reduces
 * the first half and the last rank the second, each in a chain of its own, so that neither half
 * waits for the other. A second pass hands out the results.
 */
#include <weft/coll.h>

struct half {
    struct weft_plan *plan;
    int chain;
    int owner; /* the rank that reduces it */
    size_t count;
    struct weft_place input, output;
};

static weft_status halves_open(const struct weft_services *services, const void *config,
                               void **context)
{
    (void)config;
    *context = (void *)services;
    return WEFT_OK;
}

static weft_status halves_offer(void *context, const struct weft_layout *layout,
                                struct weft_offers *offers)
{
    struct weft_offer offer = { .collective = WEFT_ALL_REDUCE,
                                .name = "halves",
                                .max_bytes = WEFT_SIZE_UNLIMITED };

    (void)context, (void)layout;
    offers->add(offers, &offer);
    return WEFT_OK;
}

static void add(const struct half *half, struct weft_step step)
{
    step.chain = half->chain;
    step.count = half->count;
    half->plan->add(half->plan, &step);
}

/* At each stage the owner adds what came in the last, and takes in one more rank's input. */
static void reduce_stage(const struct half *half, const struct weft_layout *layout, int stage,
                         size_t slot_bytes)
{
    int source = (half->owner + 1 + stage) % layout->nranks;
    struct weft_place sums[] = { { WEFT_BUFFER_SCRATCH, true, 0 },
                                 { WEFT_BUFFER_SCRATCH, true, slot_bytes } };
    struct weft_step step = { .kind = WEFT_STEP_REDUCE, .stage = stage, .to = sums[0] };

    if (layout->rank != half->owner && layout->rank != source)
        return;
    bool adds = layout->rank == half->owner && stage > 0;
    step.nfrom = adds ? 2 : 1;
    step.from = adds ? sums : &half->input;
    if (source == half->owner)
        step.to = half->output;
    add(half, step);

    if (layout->rank != half->owner)
        add(half, (struct weft_step){ .kind = WEFT_STEP_SEND,
                                      .stage = stage,
                                      .peer = half->owner,
                                      .nfrom = 1,
                                      .from = sums });
    else if (source != half->owner)
        add(half, (struct weft_step){
                      .kind = WEFT_STEP_RECV, .stage = stage, .peer = source, .to = sums[1] });
}

static void hand_out(const struct half *half, const struct weft_layout *layout)
{
    if (layout->rank != half->owner)
        add(half,
            (struct weft_step){ .kind = WEFT_STEP_RECV, .peer = half->owner, .to = half->output });
    for (int peer = 0; layout->rank == half->owner && peer < layout->nranks; peer++)
        if (peer != half->owner)
            add(half,
                (struct weft_step){
                    .kind = WEFT_STEP_SEND, .peer = peer, .nfrom = 1, .from = &half->output });
}

static void halves_plan(void *context, const struct weft_layout *layout, int algorithm,
                        const struct weft_call *call, struct weft_plan *plan)
{
    size_t first = call->count - call->count / 2;
    size_t offset = first * weft_type_size(call->type);
    size_t partial_size = weft_partial_size(call->type);
    struct weft_pass pass = { .count = first,
                              .chains = plan->max_chains > 1 ? 2 : 1,
                              .peers = 2,
                              .element_bytes = partial_size,
                              .scratch_bytes = 2 * partial_size };
    struct half halves[] = {
        { .plan = plan,
          .count = first,
          .input = { WEFT_BUFFER_SEND, false, 0 },
          .output = { WEFT_BUFFER_RECV, false, 0 } },
        { .plan = plan,
          .chain = pass.chains - 1,
          .owner = layout->nranks - 1,
          .count = call->count - first,
          .input = { WEFT_BUFFER_SEND, false, offset },
          .output = { WEFT_BUFFER_RECV, false, offset } },
    };

    (void)context, (void)algorithm;
    plan->begin_pass(plan, &pass);
    for (int stage = 0; stage < layout->nranks; stage++) {
        reduce_stage(&halves[0], layout, stage, plan->slice * partial_size);
        if (pass.chains > 1)
            reduce_stage(&halves[1], layout, stage, plan->slice * partial_size);
    }
    /* With one chain, the halves would share a scratch, so the second gets a pass of its own. */
    if (pass.chains == 1) {
        plan->begin_pass(plan, &pass);
        for (int stage = 0; stage < layout->nranks; stage++)
            reduce_stage(&halves[1], layout, stage, plan->slice * partial_size);
    }
    plan->begin_pass(plan, &pass);
    hand_out(&halves[0], layout);
    hand_out(&halves[1], layout);
}

static const struct weft_coll_ops ops = { .size = sizeof(ops),
                                          .offer = halves_offer,
                                          .plan = halves_plan };

WEFT_EXPORT const struct weft_component weft_component_coll_halves = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_COLL_ABI,
    .kind = "coll",
    .name = "halves",
    .priority = 5,
    .summary = "an example: all-reduce in two chains",
    .open = halves_open,
    .ops = &ops,
};
