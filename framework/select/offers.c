#include "select/offers.h"

#include <math.h>
#include <sys/param.h>

#include "base/log.h"

struct collector {
    struct weft_offers offers; /* first, so that its calls can find the rest */
    struct weft_table *table;
    struct weft_module *module;
    bool is_out_of_memory;
};

weft_status weft_table_add_choice(struct weft_table *table, struct weft_choice choice)
{
    if (!WEFT_RESERVE(table->choices, 1))
        return weft_fail_memory();
    table->choices.items[table->choices.count++] = choice;
    return WEFT_OK;
}

weft_status weft_table_add_rule(struct weft_table *table, struct weft_rule rule)
{
    if (!WEFT_RESERVE(table->rules, 1))
        return weft_fail_memory();
    table->rules.items[table->rules.count++] = rule;
    return WEFT_OK;
}

static bool is_collective(enum weft_collective collective)
{
    return (unsigned)collective < WEFT_NUM_COLLECTIVES && collective != WEFT_SEND_RECV;
}

static const char *fault_of(const struct weft_offer *offer, const struct weft_coll_ops *ops)
{
    if (!isfinite(offer->max_error) || offer->max_error < 0)
        return "its max_error is neither 0 nor a positive number";
    if (offer->op_class == WEFT_CLASS_COLLECTIVE)
        return is_collective(offer->collective) ? NULL : "it is for no collective";
    if (ops->plan || (unsigned)offer->op_class >= WEFT_NUM_CLASSES ||
        weft_op_classes[offer->op_class].offered_as != offer->op_class)
        return "it is for no collective, and no class that it could serve";
    return weft_offer_is_lossy(offer) ? "only a collective may be lossy" : NULL;
}

static void add_offer(struct weft_offers *offers, const struct weft_offer *offer)
{
    struct collector *collector = (struct collector *)offers;
    struct weft_choice choice = { .offer = *offer, .module = collector->module };
    const char *fault = fault_of(offer, &choice.module->ops.coll);

    if (!offer->name)
        choice.offer.name = "unnamed";
    if (fault)
        weft_log(WEFT_LOG_WARN, "%s/%s is left out: %s", choice.module->name, choice.offer.name,
                 fault);
    else if (weft_table_add_choice(collector->table, choice) != WEFT_OK)
        collector->is_out_of_memory = true;
}

static void add_rule_of(struct collector *collector, const struct weft_limit *limit,
                        enum weft_rule_effect effect)
{
    struct weft_rule rule = weft_rule_of_limit(collector->module, limit, effect);

    if (weft_table_add_rule(collector->table, rule) != WEFT_OK)
        collector->is_out_of_memory = true;
}

static void add_limit(struct weft_offers *offers, const struct weft_limit *limit)
{
    struct collector *collector = (struct collector *)offers;

    if (!is_collective(limit->collective) || !limit->setting) {
        weft_log(WEFT_LOG_WARN, "a limit of %s is left out: it lacks its collective or its setting",
                 collector->module->name);
        return;
    }
    if (limit->max_bytes != WEFT_SIZE_UNLIMITED)
        add_rule_of(collector, limit, WEFT_RULE_CAPS);
    if (limit->not_in_groups)
        add_rule_of(collector, limit, WEFT_RULE_BARS_GROUPS);
}

static bool can_run(const struct weft_coll_ops *ops, const struct weft_layout *layout)
{
    return ops->plan || (layout->host_memory ? !!ops->start : !!ops->enqueue);
}

weft_status weft_offers_collect(struct weft_table *table, struct weft_module *module,
                                const struct weft_core_config *config,
                                const struct weft_layout *layout, int max_blocks)
{
    struct collector collector = {
        .offers = { .size = sizeof(struct weft_offers),
                    .scratch_bytes = config->scratch_bytes,
                    .max_blocks = max_blocks,
                    .add = add_offer,
                    .add_limit = add_limit },
        .table = table,
        .module = module,
    };
    size_t before = table->choices.count;

    /* On a GPU, a plan's message must also fit one of the slots that it is staged in. */
    if (!layout->host_memory)
        collector.offers.scratch_bytes = MIN(config->scratch_bytes, config->message_bytes);
    weft_fail(WEFT_INVALID_USAGE, 0, "it offers nothing for these ranks");
    if (!can_run(&module->ops.coll, layout))
        weft_fail(WEFT_INVALID_USAGE, 0, "it cannot run calls on this kind of memory");
    else if (module->ops.coll.offer(module->context, layout, &collector.offers) != WEFT_OK)
        table->choices.count = before;
    return collector.is_out_of_memory ? weft_fail_memory() : WEFT_OK;
}

weft_status weft_offers_add_core(struct weft_table *table)
{
    /* It stands below every component, and is never written to. */
    static struct weft_module core = {
        .kind = WEFT_KIND_COLL, .name = "core", .state = WEFT_MODULE_READY, .priority = -1
    };
    struct weft_offer links = { .op_class = WEFT_CLASS_SEND,
                                .name = "links",
                                .max_bytes = WEFT_SIZE_UNLIMITED };

    return weft_table_add_choice(table, (struct weft_choice){ .offer = links, .module = &core });
}
