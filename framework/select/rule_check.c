#include "select/rule_check.h"

#include <stdio.h>
#include <strings.h>
#include <sys/param.h>

#include "base/log.h"
#include "loader/tuning.h"

#define MOST_RANKS (1 << 20)

/* A rule that does not say which communicators it is for is tried on all of these. */
static const char *const architectures[] = { "host", "sm_90", "gfx942", "gfx950" };
static const int rank_counts[] = { 1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 72, 256 };
static const int host_counts[] = { 1, 2, 3, 4, 8, 16 };

struct probe {
    struct weft_offers offers; /* first, so that add() can find the rest */
    const struct weft_rule *rule;
    const struct weft_module *module;
    struct weft_nearest nearest;
    bool is_named;
};

static void add(struct weft_offers *offers, const struct weft_offer *offer)
{
    struct probe *probe = (struct probe *)offers;
    struct weft_offer named = *offer;
    char name[sizeof(probe->nearest.name)];

    named.name = offer->name ? offer->name : "unnamed";
    probe->is_named |= weft_rule_names(probe->rule, probe->module->name, &named);
    snprintf(name, sizeof(name), "%s/%s", probe->module->name, named.name);
    if (!probe->rule->collective || probe->rule->collective == weft_offer_row(offer) + 1)
        weft_nearest_offer(&probe->nearest, name);
}

static weft_status try_layout(const struct weft_runtime *runtime, struct probe *probe, int nranks,
                              int nhosts, const char *arch)
{
    int *numbers = calloc(2 * (size_t)nranks, sizeof(int));
    struct weft_layout layout = { .size = sizeof(layout),
                                  .nranks = nranks,
                                  .nhosts = nhosts,
                                  .nprocesses = nranks,
                                  .arch = arch,
                                  .host_memory = strcasecmp(arch, "host") == 0 };

    if (!numbers)
        return weft_fail_memory();
    layout.host_of = numbers;
    layout.process_of = numbers + nranks;
    for (int rank = 0; rank < nranks; rank++) {
        numbers[rank] = (int)((int64_t)rank * nhosts / nranks);
        numbers[nranks + rank] = rank;
    }
    for (int symmetric = 0; symmetric <= !layout.host_memory; symmetric++) {
        layout.symmetric = symmetric;
        for (size_t cursor = 0;
             (probe->module = weft_runtime_next(runtime, WEFT_KIND_COLL, &cursor));)
            probe->module->ops.coll.offer(probe->module->context, &layout, &probe->offers);
    }
    free(numbers);
    return WEFT_OK;
}

static weft_status try_layouts(const struct weft_runtime *runtime, struct probe *probe,
                               const char *arch)
{
    const struct weft_rule *rule = probe->rule;
    weft_status status = WEFT_OK;

    for (size_t r = 0; r < (rule->ranks ? 1 : WEFT_LENGTH(rank_counts)); r++)
        for (size_t h = 0; h < (rule->hosts ? 1 : WEFT_LENGTH(host_counts)); h++) {
            int64_t nhosts = rule->hosts ? MIN(rule->hosts, MOST_RANKS) : host_counts[h];
            int64_t nranks = rule->ranks   ? rule->ranks
                             : rule->hosts ? rank_counts[r] * nhosts
                                           : rank_counts[r];
            if (status == WEFT_OK && !probe->is_named && nhosts <= nranks && nranks <= MOST_RANKS)
                status = try_layout(runtime, probe, (int)nranks, (int)nhosts, arch);
        }
    return status;
}

static bool names_component_here(const struct weft_runtime *runtime, const struct weft_rule *rule)
{
    size_t length = strcspn(rule->use, "/");
    const struct weft_module *module;

    for (size_t cursor = 0; (module = weft_runtime_next(runtime, WEFT_KIND_COLL, &cursor));)
        if (strlen(module->name) == length && strncasecmp(module->name, rule->use, length) == 0)
            return true;
    return false;
}

static const char *place_of(const struct weft_runtime *runtime, const struct weft_rule *rule)
{
    const weft_entries *entries = &runtime->settings.entries;

    for (size_t i = 0; i < entries->count; i++)
        if (weft_key_is_under(entries->items[i].key, "tuning") &&
            strcmp(entries->items[i].key + strlen("tuning."), rule->name) == 0)
            return entries->items[i].place;
    return "tuning";
}

static const char *contradiction_of(const struct weft_rule *rule)
{
    if (!*rule->use)
        return "it lacks \"use\"";
    if (rule->min_bytes > rule->max_bytes)
        return "its min_bytes is above its max_bytes";
    return rule->ranks && rule->hosts > rule->ranks ? "it has more hosts than ranks" : NULL;
}

static weft_status check_rule(const struct weft_runtime *runtime, const struct weft_rule *rule)
{
    struct probe probe = { { sizeof(probe.offers), runtime->core.scratch_bytes, add },
                           rule,
                           .nearest.wanted = rule->use,
                           .is_named = weft_rule_names(rule, WEFT_CORE_NAME, &WEFT_CORE_OFFER) };
    const char *place = place_of(runtime, rule);
    weft_status status = WEFT_OK;
    bool knows_arch = false;

    if (contradiction_of(rule))
        return weft_fail(WEFT_INVALID_USAGE, 0, "%s: tuning.%s has no effect: %s", place,
                         rule->name, contradiction_of(rule));
    for (size_t i = 0; i < WEFT_LENGTH(architectures) && status == WEFT_OK; i++) {
        knows_arch |= strncasecmp(architectures[i], rule->arch, MIN(strlen(rule->arch), 3)) == 0;
        status = try_layouts(runtime, &probe, architectures[i]);
    }
    if (!knows_arch)
        weft_log(WEFT_LOG_WARN,
                 "%s: tuning.%s is for the architecture \"%s\", which only a vendor's component "
                 "could have; Weft's are host, sm_NN and gfxNNN",
                 place, rule->name, rule->arch);
    if (status != WEFT_OK || probe.is_named)
        return status;
    weft_fail(WEFT_INVALID_USAGE, 0,
              "%s: tuning.%s has no effect: \"%s\" is not offered for those calls and ranks; the "
              "nearest that is, is \"%s\"",
              place, rule->name, rule->use, probe.nearest.name);
    if (names_component_here(runtime, rule))
        return WEFT_INVALID_USAGE;
    weft_log(WEFT_LOG_WARN, "on this machine, %s", weft_error_text());
    return WEFT_OK;
}

weft_status weft_check_rules(const struct weft_runtime *runtime)
{
    const struct weft_rule *rules = runtime->core.tuning.rows;
    weft_status status = WEFT_OK;

    for (size_t i = 0; i < runtime->core.tuning.count && status == WEFT_OK; i++)
        status = check_rule(runtime, &rules[i]);
    return status;
}
