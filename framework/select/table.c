#include "select/table.h"

#include <stdio.h>
#include <sys/param.h>

#include "base/hash.h"
#include "base/log.h"
#include "comm/agree.h"

struct collector {
    struct weft_offers offers; /* first, so that add() can find the rest */
    struct weft_table *table;
    const struct weft_layout *layout;
    struct weft_module *module;
    weft_status status;
};

/* Stands for the core in the table, below every component. Never written to. */
static struct weft_module core = {
    .kind = WEFT_KIND_COLL, .name = WEFT_CORE_NAME, .state = WEFT_MODULE_READY, .priority = -1
};

static bool can_run(const struct weft_coll_ops *ops, const struct weft_layout *layout)
{
    return ops->plan || (layout->host_memory ? !!ops->start : !!ops->enqueue);
}

static bool is_sound(const struct weft_offer *offer, const struct weft_coll_ops *ops)
{
    if (offer->op_class == WEFT_CLASS_COLLECTIVE)
        return (unsigned)offer->collective < WEFT_NUM_COLLECTIVES &&
               offer->collective != WEFT_SEND_RECV;
    return !ops->plan && (unsigned)offer->op_class < WEFT_NUM_CLASSES &&
           weft_op_classes[offer->op_class].offered_as == offer->op_class;
}

static void keep(struct collector *collector, struct weft_offer offer)
{
    struct weft_table *table = collector->table;

    if (!WEFT_RESERVE(table->choices, 1)) {
        collector->status = WEFT_SYSTEM_ERROR;
        return;
    }
    table->choices.items[table->choices.count] =
        (struct weft_choice){ offer, collector->module, .order = table->choices.count };
    table->choices.count++;
}

static void add(struct weft_offers *offers, const struct weft_offer *given)
{
    struct collector *collector = (struct collector *)offers;
    struct weft_offer offer = *given;

    if (!offer.name)
        offer.name = "unnamed";
    if (!is_sound(&offer, &collector->module->ops.coll)) {
        weft_log(WEFT_LOG_WARN,
                 "%s/%s is left out: it is for no collective, and no class that it could serve",
                 collector->module->name, offer.name);
        return;
    }
    if (offer.op_class != WEFT_CLASS_COLLECTIVE)
        offer.ungrouped_by = NULL; /* the two ends need not group alike */
    keep(collector, offer);
}

/* Of two rules that apply, the one that says more of the communicator wins. */
static int rule_rank(const struct weft_rule *rule)
{
    return rule ? 1 + (rule->ranks != 0) + (rule->hosts != 0) + (*rule->arch != '\0') : 0;
}

/* Negative if @p a comes first whatever the size of the call. */
static int precedence(const struct weft_choice *a, const struct weft_choice *b)
{
    if (weft_offer_row(&a->offer) != weft_offer_row(&b->offer))
        return weft_offer_row(&a->offer) - weft_offer_row(&b->offer);
    if (rule_rank(a->rule) != rule_rank(b->rule))
        return rule_rank(b->rule) - rule_rank(a->rule);
    if (a->rule != b->rule)
        return strcmp(a->rule->name, b->rule->name);
    if (a->standing != b->standing)
        return a->standing > b->standing ? -1 : 1;
    if (a->module->priority != b->module->priority)
        return a->module->priority > b->module->priority ? -1 : 1;
    if (a->offer.score != b->offer.score)
        return a->offer.score > b->offer.score ? -1 : 1;
    return !a->offer.start_ns - !b->offer.start_ns;
}

static int best_first(const void *left, const void *right)
{
    const struct weft_choice *a = left;
    const struct weft_choice *b = right;

    return precedence(a, b) ? precedence(a, b) : a->order < b->order ? -1 : 1;
}

/* Adds a copy of each of the first @p offered choices that the rule names, cut to its sizes. */
static weft_status follow_rule(struct weft_table *table, size_t offered,
                               const struct weft_rule *rule)
{
    size_t before = table->choices.count;

    for (size_t i = 0; i < offered; i++) {
        struct weft_choice copy = table->choices.items[i];
        copy.rule = rule;
        copy.offer.min_bytes = MAX(copy.offer.min_bytes, rule->min_bytes);
        copy.offer.max_bytes = MIN(copy.offer.max_bytes, rule->max_bytes);
        if (!weft_rule_names(rule, copy.module->name, &copy.offer) ||
            copy.offer.min_bytes > copy.offer.max_bytes)
            continue;
        if (!WEFT_RESERVE(table->choices, 1))
            return weft_fail_memory();
        table->choices.items[table->choices.count++] = copy;
    }
    if (table->choices.count == before)
        weft_log(WEFT_LOG_WARN,
                 "tuning.%s has no effect: \"%s\" is not offered for those calls on these ranks; "
                 "`weft explain` lists what is",
                 rule->name, rule->use);
    return WEFT_OK;
}

/* NCCL fails a call that has none of the algorithms asked for. Here it gets the usual one. */
static void follow_list(struct weft_table *table, const char *list)
{
    bool has_effect = !*list;

    for (size_t i = 0; i < table->choices.count && *list; i++) {
        struct weft_choice *choice = &table->choices.items[i];
        choice->standing = weft_standing_of(list, &choice->offer);
        has_effect |= choice->standing != WEFT_UNMENTIONED;
    }
    if (!has_effect)
        weft_log(WEFT_LOG_INFO,
                 "algorithms (NCCL_ALGO) has no effect: \"%.80s\" names none that is offered for "
                 "these ranks; `weft explain` lists them",
                 list);
}

static void index_rows(struct weft_table *table)
{
    memset(table->first, 0, sizeof(table->first));
    for (size_t i = 0; i < table->choices.count; i++) {
        struct weft_choice *choice = &table->choices.items[i];
        choice->races_next = !choice->takes_whole_row && choice->offer.start_ns &&
                             i + 1 < table->choices.count && precedence(choice, choice + 1) == 0;
        for (int later = weft_offer_row(&choice->offer) + 1; later <= WEFT_ROWS; later++)
            table->first[later]++;
    }
}

void weft_table_drop(struct weft_table *table, const struct weft_module *module)
{
    size_t kept = 0;

    for (size_t i = 0; i < table->choices.count; i++)
        if (table->choices.items[i].module != module)
            table->choices.items[kept++] = table->choices.items[i];
    table->choices.count = kept;
    index_rows(table);
}

static weft_status arrange(struct weft_table *table, const struct weft_core_config *config,
                           const struct weft_layout *layout)
{
    const struct weft_rule *rules = config->tuning.rows;
    size_t offered = table->choices.count;

    follow_list(table, config->algorithms);
    for (size_t i = 0; i < config->tuning.count; i++)
        if (weft_rule_applies(&rules[i], layout) &&
            follow_rule(table, offered, &rules[i]) != WEFT_OK)
            return WEFT_SYSTEM_ERROR;
    qsort(table->choices.items, table->choices.count, sizeof(struct weft_choice), best_first);
    for (size_t i = 0; i < table->choices.count; i++) {
        struct weft_choice *choice = &table->choices.items[i];
        const struct weft_offer *offer = &choice->offer;
        choice->unordered = config->deterministic && !offer->in_rank_order &&
                            offer->op_class == WEFT_CLASS_COLLECTIVE &&
                            weft_collective_reduces(offer->collective);
        choice->takes_whole_row = offer->op_class == WEFT_CLASS_PUT ||
                                  (offer->op_class == WEFT_CLASS_SEND && !layout->host_memory);
        choice->too_narrow =
            choice->takes_whole_row &&
            (offer->min_bytes || offer->excluded_types || offer->max_bytes != WEFT_SIZE_UNLIMITED);
    }
    index_rows(table);
    return WEFT_OK;
}

/* On a GPU, a message must also fit one of the slots that it is staged in. */
static size_t whole_plan_bytes(const struct weft_core_config *config,
                               const struct weft_layout *layout)
{
    return layout->host_memory ? config->scratch_bytes
                               : MIN(config->scratch_bytes, config->message_bytes);
}

weft_status weft_table_build(struct weft_comm *comm)
{
    struct weft_runtime *runtime = comm->runtime;
    const struct weft_layout *layout = &comm->layout;
    struct weft_table *table = comm->table = calloc(1, sizeof(*table));
    if (!table)
        return weft_fail_memory();
    struct collector collector = {
        .offers = { sizeof(struct weft_offers), whole_plan_bytes(&runtime->core, layout), add },
        .table = table,
        .layout = layout,
    };
    size_t cursor = 0;

    while ((collector.module = weft_runtime_next(runtime, WEFT_KIND_COLL, &cursor))) {
        struct weft_module *module = collector.module;
        size_t before = table->choices.count;
        weft_fail(WEFT_INVALID_USAGE, 0, "it offers nothing for these ranks");
        if (!can_run(&module->ops.coll, layout))
            weft_fail(WEFT_INVALID_USAGE, 0, "it cannot run calls on this kind of memory");
        else if (module->ops.coll.offer(module->context, layout, &collector.offers) != WEFT_OK)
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
    collector.module = &core;
    keep(&collector, WEFT_CORE_OFFER);
    return collector.status == WEFT_OK ? arrange(table, &runtime->core, layout)
                                       : weft_fail_memory();
}

static uint64_t digest_of(const struct weft_table *table, const struct weft_module *module)
{
    uint64_t digest = 0;

    for (size_t i = 0; i < table->choices.count; i++) {
        const struct weft_offer *offer = &table->choices.items[i].offer;
        const uint64_t fields[] = {
            (uint64_t)weft_offer_row(offer),
            weft_hash_text(offer->name),
            (uint64_t)offer->score,
            offer->min_bytes,
            offer->max_bytes,
            offer->excluded_types,
            offer->excluded_ops,
            offer->ungrouped_by != NULL,
            offer->start_ns,
            offer->ns_per_mib,
        };
        for (size_t f = 0; table->choices.items[i].module == module && f < WEFT_LENGTH(fields); f++)
            digest = weft_hash_mix(digest, fields[f] + 1);
    }
    return digest;
}

static void write_digests(const struct weft_comm *comm, FILE *terms)
{
    const weft_modules *modules = &comm->runtime->modules;
    char key[64];

    for (size_t i = 0; i < modules->count; i++) {
        const struct weft_module *module = modules->items[i];
        snprintf(key, sizeof(key), "the digest of the offers of %s", module->name);
        if (module->kind == WEFT_KIND_COLL && module->config)
            weft_write_term(terms, key, json_object_new_uint64(digest_of(comm->table, module)));
    }
}

weft_status weft_table_agree(struct weft_comm *comm)
{
    weft_status status = weft_table_build(comm);
    return status == WEFT_OK ? weft_agree_on_terms(comm, write_digests) : status;
}

void weft_table_free(struct weft_table *table)
{
    if (table)
        free(table->choices.items);
    free(table);
}

json_object *weft_choice_json(const struct weft_choice *choice)
{
    const struct weft_offer *offer = &choice->offer;
    json_object *json = json_object_new_object();

    weft_json_put_text(json, "collective", weft_collective_name(offer->collective));
    weft_json_put_text(json, "component", choice->module->name);
    weft_json_put_text(json, "algorithm", offer->name);
    weft_json_put_text(json, "rule", choice->rule ? choice->rule->name : NULL);
    weft_json_put_int(json, "min_bytes", (int64_t)offer->min_bytes);
    weft_json_put(json, "max_bytes",
                  offer->max_bytes > INT64_MAX ? NULL : json_object_new_uint64(offer->max_bytes));
    return json;
}
