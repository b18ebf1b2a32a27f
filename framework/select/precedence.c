#include "select/precedence.h"

static bool outweighs(const struct weft_rule *a, const struct weft_rule *b)
{
    if (!a || !b)
        return a != NULL;
    return a->weight != b->weight ? a->weight > b->weight : strcmp(a->origin, b->origin) < 0;
}

static int preference_of(const struct weft_choice *choice)
{
    if (!choice->listed_by)
        return 0;
    return choice->listed_by->effect == WEFT_RULE_PREFERS ? 1 : -1;
}

static struct weft_precedence decided(enum weft_criterion by, bool is_first)
{
    return (struct weft_precedence){ .by = by, .is_first = is_first };
}

struct weft_precedence weft_precedence_of(const struct weft_choice *a, const struct weft_choice *b)
{
    if (a->picked_by != b->picked_by)
        return decided(WEFT_BY_TUNING, outweighs(a->picked_by, b->picked_by));
    if (preference_of(a) != preference_of(b))
        return decided(WEFT_BY_LIST, preference_of(a) > preference_of(b));
    if (a->module->priority != b->module->priority)
        return decided(WEFT_BY_PRIORITY, a->module->priority > b->module->priority);
    if (a->offer.score != b->offer.score)
        return decided(WEFT_BY_SCORE, a->offer.score > b->offer.score);
    if (a->offer.start_ns && b->offer.start_ns)
        return decided(WEFT_BY_TIME, a->number < b->number);
    if (a->offer.start_ns || b->offer.start_ns)
        return decided(WEFT_BY_HAVING_A_TIME, a->offer.start_ns != 0);
    return decided(WEFT_BY_NUMBER, a->number < b->number);
}
