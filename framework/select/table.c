#include "select/table.h"

#include <sys/param.h>
#include <weft/c_locale.h>

#include "base/log.h"
#include "select/algorithm_list.h"
#include "select/offers.h"
#include "select/precedence.h"

static void set_aside_as_useless(struct weft_module *module)
{
    weft_log(WEFT_LOG_INFO, "not using %s: %s", module->name, weft_error_text());
    weft_module_set_aside(module, WEFT_MODULE_UNAVAILABLE);
}

static weft_status collect_offers(struct weft_comm *comm)
{
    struct weft_table *table = comm->table;
    struct weft_module *module;

    for (size_t cursor = 0; (module = weft_runtime_next(comm->runtime, WEFT_KIND_COLL, &cursor));) {
        size_t before = table->choices.count;
        weft_status status = weft_offers_collect(table, module, &comm->runtime->core, &comm->layout,
                                                 comm->accel.properties.max_blocks);
        if (status != WEFT_OK)
            return status;
        if (table->choices.count == before)
            set_aside_as_useless(module);
    }
    return weft_offers_add_core(table);
}

/* In the order in which they apply: a rule that picks copies what the others have made. */
static weft_status collect_rules(struct weft_comm *comm)
{
    const struct weft_core_config *config = &comm->runtime->core;
    const struct weft_tuning_row *rows = config->tuning.rows;
    struct weft_table *table = comm->table;
    weft_status status = WEFT_OK;

    for (int row = 0; status == WEFT_OK && row < WEFT_ROWS; row++)
        if (table->whole_rows >> row & 1)
            status = weft_table_add_rule(table, weft_rule_of_whole_row(row));
    if (status == WEFT_OK && config->deterministic)
        status = weft_table_add_rule(table, weft_rule_of_deterministic);
    for (unsigned row = 0; status == WEFT_OK && *config->algorithms && row < WEFT_NUM_COLLECTIVES;
         row++)
        status = weft_table_add_rule(table, weft_rule_of_list(config->algorithms, row));
    for (size_t i = 0; status == WEFT_OK && i < config->tuning.count; i++)
        if (weft_tuning_applies(&rows[i], &comm->layout, comm->name))
            status = weft_table_add_rule(table, weft_rule_of_tuning(&rows[i]));
    return status;
}

static bool has_exact_namesake(const struct weft_table *table, const struct weft_offer *offer)
{
    for (size_t i = 0; i < table->choices.count; i++) {
        const struct weft_offer *other = &table->choices.items[i].offer;
        if (weft_offer_row(other) == weft_offer_row(offer) && !weft_offer_is_lossy(other) &&
            weft_offer_answers_to(other, offer->name))
            return true;
    }
    return false;
}

static void number_offers(struct weft_table *table)
{
    size_t in_row[WEFT_ROWS] = { 0 };

    for (size_t i = 0; i < table->choices.count; i++) {
        struct weft_choice *choice = &table->choices.items[i];
        size_t number = in_row[weft_offer_row(&choice->offer)]++;
        choice->number = (uint8_t)MIN(number, WEFT_PROPOSED - 1);
        choice->needs_naming = weft_offer_is_lossy(&choice->offer);
        choice->needs_full_name = choice->needs_naming && has_exact_namesake(table, &choice->offer);
    }
}

static void apply(const struct weft_rule *rule, struct weft_choice *choice)
{
    struct weft_offer *offer = &choice->offer;

    switch (rule->effect) {
    case WEFT_RULE_PICKS:
        choice->picked_by = rule;
        choice->needs_naming = false;
        offer->min_bytes = MAX(offer->min_bytes, rule->min_bytes);
        offer->excluded_types |= ~rule->types;
        offer->max_bytes = MIN(offer->max_bytes, rule->max_bytes);
        break;
    case WEFT_RULE_PREFERS:
        choice->listed_by = rule;
        choice->needs_naming = false;
        break;
    case WEFT_RULE_AVOIDS:
        choice->listed_by = rule;
        break;
    case WEFT_RULE_CAPS:
        if (rule->max_bytes < offer->max_bytes)
            choice->capped_by = rule;
        offer->max_bytes = MIN(offer->max_bytes, rule->max_bytes);
        break;
    case WEFT_RULE_BARS_TYPES:
        choice->types_barred_by = rule;
        break;
    case WEFT_RULE_BARS_GROUPS:
        choice->groups_barred_by = rule;
        break;
    }
}

static bool takes_some_size(const struct weft_choice *choice)
{
    return choice->offer.min_bytes <= choice->offer.max_bytes &&
           !(choice->capped_by && !choice->capped_by->max_bytes);
}

/* The offers stay too, for the calls of other sizes. */
static weft_status add_picked_copies(struct weft_table *table, size_t offered,
                                     const struct weft_rule *rule)
{
    size_t before = table->choices.count;

    for (size_t i = 0; i < offered; i++) {
        struct weft_choice copy = table->choices.items[i];
        bool splits_row = table->whole_rows >> weft_offer_row(&copy.offer) & 1 &&
                          weft_rule_picks_some_calls(rule);
        if (!weft_rule_is_about(rule, &copy) || splits_row)
            continue;
        apply(rule, &copy);
        if (takes_some_size(&copy) && weft_table_add_choice(table, copy) != WEFT_OK)
            return WEFT_SYSTEM_ERROR;
    }
    if (table->choices.count == before)
        weft_log(WEFT_LOG_WARN,
                 "tuning.%s has no effect: \"%s\" is not offered for those calls on these ranks; "
                 "`weft explain` lists what is",
                 rule->origin, rule->names);
    return WEFT_OK;
}

static weft_status apply_rules(struct weft_table *table)
{
    size_t offered = table->choices.count;
    weft_status status = WEFT_OK;

    for (size_t r = 0; r < table->rules.count && status == WEFT_OK; r++) {
        const struct weft_rule *rule = &table->rules.items[r];
        if (rule->effect == WEFT_RULE_PICKS) {
            status = add_picked_copies(table, offered, rule);
            continue;
        }
        for (size_t i = 0; i < offered; i++)
            if (weft_rule_is_about(rule, &table->choices.items[i]))
                apply(rule, &table->choices.items[i]);
    }
    return status;
}

static int best_first(const void *left, const void *right)
{
    const struct weft_choice *a = left;
    const struct weft_choice *b = right;

    if (weft_offer_row(&a->offer) != weft_offer_row(&b->offer))
        return weft_offer_row(&a->offer) - weft_offer_row(&b->offer);
    return weft_precedence_of(a, b).is_first ? -1 : 1;
}

/* Where all of a row's calls must go to one component, their sizes cannot decide. */
static bool races(const struct weft_table *table, const struct weft_choice *choice)
{
    int row = weft_offer_row(&choice->offer);

    return !(table->whole_rows >> row & 1) && row == weft_offer_row(&choice[1].offer) &&
           weft_precedence_of(choice, choice + 1).by == WEFT_BY_TIME;
}

void weft_table_drop(struct weft_table *table, const struct weft_module *module)
{
    struct weft_choice *choices = table->choices.items;
    size_t kept = 0;

    for (size_t i = 0; i < table->choices.count; i++)
        if (choices[i].module != module && takes_some_size(&choices[i]))
            choices[kept++] = choices[i];
    table->choices.count = kept;
    memset(table->first, 0, sizeof(table->first));
    for (size_t i = 0; i < kept; i++) {
        choices[i].races_next = i + 1 < kept && races(table, &choices[i]);
        for (int later = weft_offer_row(&choices[i].offer) + 1; later <= WEFT_ROWS; later++)
            table->first[later]++;
    }
}

static bool has_choices(const struct weft_table *table, const struct weft_module *module)
{
    for (size_t i = 0; i < table->choices.count; i++)
        if (table->choices.items[i].module == module)
            return true;
    return false;
}

/* NCCL fails a call that has none of the algorithms asked for. Here it gets the usual one. */
static void check_list_has_effect(const struct weft_table *table, const char *list)
{
    for (size_t i = 0; i < table->choices.count; i++)
        if (table->choices.items[i].listed_by)
            return;
    if (*list)
        weft_log(WEFT_LOG_INFO,
                 "algorithms (NCCL_ALGO) has no effect: \"%.80s\" names none that is offered for "
                 "these ranks; `weft explain` lists them",
                 list);
}

weft_status weft_table_build(struct weft_comm *comm)
{
    WEFT_USE_C_LOCALE();
    struct weft_table *table = comm->table = calloc(1, sizeof(*table));
    struct weft_module *module;

    if (!table)
        return weft_fail_memory();
    table->whole_rows = 1U << WEFT_ROW_OF_PUTS | 1U << WEFT_ROW_OF_DISPATCHES;
    if (!comm->layout.host_memory)
        table->whole_rows |= 1U << WEFT_SEND_RECV;
    weft_status status = collect_offers(comm);
    if (status == WEFT_OK)
        status = collect_rules(comm);
    if (status != WEFT_OK)
        return status;
    number_offers(table);
    status = apply_rules(table);
    if (status != WEFT_OK)
        return status;
    qsort(table->choices.items, table->choices.count, sizeof(struct weft_choice), best_first);
    weft_table_drop(table, NULL);
    check_list_has_effect(table, comm->runtime->core.algorithms);

    for (size_t cursor = 0; (module = weft_runtime_next(comm->runtime, WEFT_KIND_COLL, &cursor));) {
        if (has_choices(table, module))
            continue;
        weft_fail(WEFT_INVALID_USAGE, 0, "its limits leave it no call");
        set_aside_as_useless(module);
    }
    if (weft_runtime_next(comm->runtime, WEFT_KIND_COLL, &(size_t){ 0 }))
        return WEFT_OK;
    return weft_runtime_require(comm->runtime, WEFT_KIND_COLL);
}

void weft_table_free(struct weft_table *table)
{
    if (!table)
        return;
    free(table->choices.items);
    free(table->rules.items);
    free(table);
}
