#include "select/rule_check.h"

#include <stdio.h>
#include <strings.h>
#include <sys/param.h>
#include <weft/c_locale.h>

#include "base/log.h"
#include "select/offers.h"

#define MOST_RANKS (1 << 20)

/* A rule is tried on all of these, each brought into the ranges that the rule is for. */
static const int ranks_per_host[] = { 1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 72, 256 };
static const int host_counts[] = { 1, 2, 3, 4, 8, 16 };

struct probe {
    const struct weft_runtime *runtime;
    const struct weft_tuning_row *row;
    struct weft_nearest nearest;
    bool is_named;
};

static void look_for_named(struct probe *probe, const struct weft_table *table)
{
    struct weft_rule rule = weft_rule_of_tuning(probe->row);
    char name[sizeof(probe->nearest.name)];

    for (size_t i = 0; i < table->choices.count; i++) {
        const struct weft_choice *choice = &table->choices.items[i];
        probe->is_named |=
            weft_rule_is_about(&rule, choice) && rule.types & ~choice->offer.excluded_types;
        snprintf(name, sizeof(name), "%s/%s", choice->module->name, choice->offer.name);
        if (!weft_rule_has_row(&rule, &choice->offer))
            continue;
        weft_nearest_offer(&probe->nearest, name);
        /* A rule for a component that has only lossy offers most likely means one of those. */
        if (strcasecmp(rule.names, choice->module->name) == 0) {
            memcpy(probe->nearest.name, name, sizeof(name));
            probe->nearest.distance = 0;
        }
    }
}

static weft_status try_layout(struct probe *probe, struct weft_layout layout)
{
    int nranks = layout.nranks;
    int *numbers = calloc(2 * (size_t)nranks, sizeof(int));
    struct weft_table *table = calloc(1, sizeof(*table));
    struct weft_module *module;

    if (!numbers || !table) {
        free(numbers);
        free(table);
        return weft_fail_memory();
    }
    layout.host_of = numbers;
    layout.process_of = numbers + nranks;
    for (int rank = 0; rank < nranks; rank++) {
        numbers[rank] = (int)((int64_t)rank * layout.nhosts / nranks);
        numbers[nranks + rank] = rank;
    }
    weft_status status = weft_offers_add_core(table);
    for (int symmetric = 0; symmetric <= !layout.host_memory; symmetric++) {
        size_t cursor = 0;
        layout.symmetric = symmetric;
        while (status == WEFT_OK &&
               (module = weft_runtime_next(probe->runtime, WEFT_KIND_COLL, &cursor)))
            status = weft_offers_collect(table, module, &probe->runtime->core, &layout, 0);
    }
    look_for_named(probe, table);
    weft_table_free(table);
    free(numbers);
    return status;
}

static int64_t nearest_in(struct weft_count_range range, int64_t count)
{
    return MAX(range.min, MIN(count, range.max));
}

static weft_status try_layouts(struct probe *probe, const char *arch, bool host_memory)
{
    struct weft_count_range ranks = weft_tuning_ranks(probe->row);
    struct weft_count_range hosts = weft_tuning_hosts(probe->row);
    weft_status status = WEFT_OK;

    for (size_t r = 0; r < (ranks.min == ranks.max ? 1 : WEFT_LENGTH(ranks_per_host)); r++)
        for (size_t h = 0; h < (hosts.min == hosts.max ? 1 : WEFT_LENGTH(host_counts)); h++) {
            int64_t nhosts = MIN(nearest_in(hosts, host_counts[h]), MOST_RANKS);
            int64_t nranks = nearest_in(ranks, ranks_per_host[r] * nhosts);
            if (status != WEFT_OK || probe->is_named || nhosts > nranks || nranks > MOST_RANKS)
                continue;
            status = try_layout(probe, (struct weft_layout){ .size = sizeof(struct weft_layout),
                                                             .nranks = (int)nranks,
                                                             .nhosts = (int)nhosts,
                                                             .nprocesses = (int)nranks,
                                                             .arch = arch,
                                                             .host_memory = host_memory });
        }
    return status;
}

static weft_status try_architectures(struct probe *probe, const char *place)
{
    const weft_modules *modules = &probe->runtime->modules;
    const struct weft_tuning_row *row = probe->row;
    weft_status status = WEFT_OK;
    char known[256] = "";
    char arch[64];

    for (size_t i = 0; i < modules->count; i++) {
        const char *list = weft_module_architectures(modules->items[i]);
        while (status == WEFT_OK && weft_next_item(&list, ',', arch, sizeof(arch))) {
            weft_append(known, sizeof(known), " %s", arch);
            status = try_layouts(probe, arch, !modules->items[i]->ops.accel.gpu);
        }
    }
    if (*row->arch && !weft_runtime_accel_for(probe->runtime, row->arch))
        weft_log(WEFT_LOG_WARN,
                 "%s: tuning.%s is for the architecture \"%s\", which no accel component here "
                 "has; theirs are like%s",
                 place, row->name, row->arch, known);
    return status == WEFT_OK ? try_layouts(probe, row->arch, false) : status;
}

static bool names_component_here(const struct weft_runtime *runtime,
                                 const struct weft_tuning_row *row)
{
    char name[WEFT_MAX_NAME_BYTES];

    snprintf(name, sizeof(name), "%.*s", (int)strcspn(row->use, "/"), row->use);
    const struct weft_module *module = weft_runtime_find(runtime, WEFT_KIND_COLL, name);
    return module && module->state == WEFT_MODULE_READY;
}

static const char *place_of(const struct weft_runtime *runtime, const struct weft_tuning_row *row)
{
    const weft_entries *entries = &runtime->settings.entries;

    for (size_t i = 0; i < entries->count; i++)
        if (weft_key_is_under(entries->items[i].key, "tuning") &&
            strcmp(entries->items[i].key + strlen("tuning."), row->name) == 0)
            return entries->items[i].place;
    return "tuning";
}

static const char *contradiction_of(const struct weft_tuning_row *row)
{
    struct weft_count_range ranks = weft_tuning_ranks(row);
    struct weft_count_range hosts = weft_tuning_hosts(row);

    if (!*row->use)
        return "it lacks \"use\"";
    if (row->min_bytes > row->max_bytes)
        return "its min_bytes is above its max_bytes";
    if (ranks.min > ranks.max)
        return "no count meets its ranks, min_ranks and max_ranks";
    if (hosts.min > hosts.max)
        return "no count meets its hosts, min_hosts and max_hosts";
    return hosts.min > ranks.max ? "it has more hosts than ranks" : NULL;
}

static weft_status check_rule(const struct weft_runtime *runtime, const struct weft_tuning_row *row)
{
    struct probe probe = { .runtime = runtime, .row = row, .nearest.wanted = row->use };
    const char *place = place_of(runtime, row);

    if (contradiction_of(row))
        return weft_fail(WEFT_INVALID_USAGE, 0, "%s: tuning.%s has no effect: %s", place, row->name,
                         contradiction_of(row));
    weft_status status = try_architectures(&probe, place);
    if (status != WEFT_OK || probe.is_named)
        return status;
    weft_fail(WEFT_INVALID_USAGE, 0,
              "%s: tuning.%s has no effect: \"%s\" is not offered for those calls and ranks; the "
              "nearest that is, is \"%s\"",
              place, row->name, row->use, probe.nearest.name);
    if (names_component_here(runtime, row))
        return WEFT_INVALID_USAGE;
    weft_log(WEFT_LOG_WARN, "on this machine, %s", weft_error_text());
    return WEFT_OK;
}

weft_status weft_check_rules(const struct weft_runtime *runtime)
{
    WEFT_USE_C_LOCALE();
    const struct weft_tuning_row *rows = runtime->core.tuning.rows;
    weft_status status = WEFT_OK;

    for (size_t i = 0; i < runtime->core.tuning.count && status == WEFT_OK; i++)
        status = check_rule(runtime, &rows[i]);
    return status;
}
