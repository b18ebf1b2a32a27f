#include "select/rule.h"

#include <fnmatch.h>
#include <stdio.h>
#include <strings.h>

bool weft_choice_has_full_name(const struct weft_choice *choice, const char *name)
{
    size_t length = strlen(choice->module->name);

    return strncasecmp(name, choice->module->name, length) == 0 && name[length] == '/' &&
           strcasecmp(name + length + 1, choice->offer.name) == 0;
}

/* A component's name alone stands for its exact offers. */
static bool is_used(const struct weft_rule *rule, const struct weft_choice *choice)
{
    if (strcasecmp(rule->names, choice->module->name) == 0)
        return !weft_offer_is_lossy(&choice->offer);
    return weft_choice_has_full_name(choice, rule->names);
}

static bool holds(struct weft_count_range range, int count)
{
    return count >= range.min && count <= range.max;
}

bool weft_tuning_applies(const struct weft_tuning_row *row, const struct weft_layout *layout,
                         const char *communicator)
{
    return holds(weft_tuning_ranks(row), layout->nranks) &&
           holds(weft_tuning_hosts(row), layout->nhosts) &&
           strncasecmp(layout->arch, row->arch, strlen(row->arch)) == 0 &&
           (!*row->communicator || fnmatch(row->communicator, communicator, 0) == 0);
}

/* The row with more conditions wins, and of two with as many, the one with more exact counts. */
static int weight_of(const struct weft_tuning_row *row)
{
    int conditions = (row->ranks || row->min_ranks || row->max_ranks) +
                     (row->hosts || row->min_hosts || row->max_hosts) + (*row->arch != '\0') +
                     (row->type != 0) + (*row->communicator != '\0');
    int exact_counts = (row->ranks != 0) + (row->hosts != 0);

    return 3 * conditions + exact_counts;
}

struct weft_rule weft_rule_of_tuning(const struct weft_tuning_row *row)
{
    struct weft_rule rule = {
        .effect = WEFT_RULE_PICKS,
        .row = row->collective ? row->collective - 1 : WEFT_EVERY_ROW,
        .matches = is_used,
        .names = row->use,
        .min_bytes = row->min_bytes,
        .max_bytes = row->max_bytes,
        .types = row->type ? 1U << (row->type - 1) : WEFT_EVERY_TYPE,
        .weight = weight_of(row),
    };

    snprintf(rule.origin, sizeof(rule.origin), "%s", row->name);
    return rule;
}

static bool is_of_component(const struct weft_rule *rule, const struct weft_choice *choice)
{
    return strcmp(rule->names, choice->module->name) == 0;
}

struct weft_rule weft_rule_of_limit(const struct weft_module *module,
                                    const struct weft_limit *limit, enum weft_rule_effect effect)
{
    struct weft_rule rule = { .effect = effect,
                              .row = (int)limit->collective,
                              .matches = is_of_component,
                              .names = module->name,
                              .max_bytes = limit->max_bytes };

    snprintf(rule.origin, sizeof(rule.origin), "%s", limit->setting);
    return rule;
}

static bool gives_other_bits(const struct weft_rule *rule, const struct weft_choice *choice)
{
    const struct weft_offer *offer = &choice->offer;

    (void)rule;
    return offer->op_class == WEFT_CLASS_COLLECTIVE && weft_collective_reduces(offer->collective) &&
           (!offer->in_rank_order || weft_offer_is_lossy(offer));
}

const struct weft_rule weft_rule_of_deterministic = {
    .effect = WEFT_RULE_BARS_TYPES,
    .row = WEFT_EVERY_ROW,
    .matches = gives_other_bits,
    .types = 1U << WEFT_FLOAT16 | 1U << WEFT_FLOAT32 | 1U << WEFT_FLOAT64 | 1U << WEFT_BFLOAT16 |
             1U << WEFT_FLOAT8_E4M3 | 1U << WEFT_FLOAT8_E5M2,
    .origin = "`deterministic` is set, and it reduces in another order or is lossy",
};

static bool leaves_some_calls(const struct weft_rule *rule, const struct weft_choice *choice)
{
    const struct weft_offer *offer = &choice->offer;

    (void)rule;
    return offer->min_bytes || offer->max_bytes != WEFT_SIZE_UNLIMITED || offer->excluded_types;
}

struct weft_rule weft_rule_of_whole_row(int row)
{
    return (struct weft_rule){
        .effect = WEFT_RULE_BARS_TYPES,
        .row = row,
        .matches = leaves_some_calls,
        .types = WEFT_EVERY_TYPE,
        .origin = "on GPUs, sends and receives need an offer for every size and type",
    };
}
