#include "comm/table.h"

#include "base/hash.h"
#include "base/log.h"

struct collector {
    struct weft_offers offers; /* first, so that add() can find the rest */
    struct weft_table *table;
    struct weft_module *module;
    weft_status status;
};

static void add(struct weft_offers *offers, const struct weft_offer *offer)
{
    struct collector *collector = (struct collector *)offers;
    struct weft_table *table = collector->table;

    if ((unsigned)offer->collective >= WEFT_NUM_COLLECTIVES)
        return; /* one that a later core has */
    if (!WEFT_RESERVE(table->choices, 1)) {
        collector->status = WEFT_SYSTEM_ERROR;
        return;
    }
    struct weft_choice *choice = &table->choices.items[table->choices.count];
    *choice = (struct weft_choice){ *offer, collector->module, table->choices.count++ };
    if (!offer->name)
        choice->offer.name = "unnamed";
}

static int best_first(const void *left, const void *right)
{
    const struct weft_choice *a = left;
    const struct weft_choice *b = right;

    if (a->offer.collective != b->offer.collective)
        return a->offer.collective < b->offer.collective ? -1 : 1;
    if (a->module->priority != b->module->priority)
        return a->module->priority > b->module->priority ? -1 : 1;
    if (a->offer.score != b->offer.score)
        return a->offer.score > b->offer.score ? -1 : 1;
    return a->order < b->order ? -1 : 1;
}

weft_status weft_table_build(struct weft_runtime *runtime, const struct weft_layout *layout,
                             struct weft_table *table)
{
    struct collector collector = {
        .offers = { sizeof(struct weft_offers), runtime->core.scratch_bytes, add },
        .table = table,
    };
    size_t cursor = 0;

    while ((collector.module = weft_runtime_next(runtime, WEFT_KIND_COLL, &cursor))) {
        struct weft_module *module = collector.module;
        size_t before = table->choices.count;
        weft_fail(WEFT_INVALID_USAGE, 0, "it offers nothing for these ranks");
        if (module->ops.coll.offer(module->context, layout, &collector.offers) != WEFT_OK)
            table->choices.count = before;
        if (collector.status != WEFT_OK)
            return weft_fail_memory();
        if (table->choices.count == before) {
            weft_log(WEFT_LOG_INFO, "not using %s: %s", module->name, weft_error_text());
            weft_module_set_aside(module, WEFT_MODULE_UNAVAILABLE);
        }
    }
    if (table->choices.count == 0)
        return weft_runtime_require(runtime, WEFT_KIND_COLL);

    qsort(table->choices.items, table->choices.count, sizeof(struct weft_choice), best_first);
    for (size_t i = 0; i < table->choices.count; i++)
        for (int later = table->choices.items[i].offer.collective; later < WEFT_NUM_COLLECTIVES;)
            table->first[++later]++;
    return WEFT_OK;
}

uint64_t weft_table_digest(const struct weft_table *table, const struct weft_module *module)
{
    uint64_t digest = 0;

    for (size_t i = 0; i < table->choices.count; i++) {
        const struct weft_offer *offer = &table->choices.items[i].offer;
        const uint64_t fields[] = {
            offer->collective,      weft_hash_text(offer->name),
            (uint64_t)offer->score, offer->min_bytes,
            offer->max_bytes,       offer->excluded_types,
            offer->excluded_ops,    offer->ungrouped_by != NULL,
        };
        for (size_t f = 0; table->choices.items[i].module == module && f < WEFT_LENGTH(fields); f++)
            digest = weft_hash_mix(digest, fields[f] + 1);
    }
    return digest;
}
