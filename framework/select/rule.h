/*
 * Whatever steers the choice of an algorithm is a rule: a row of `tuning`, the setting
 * `algorithms`, a call's own list, a limit that a component has set itself, `deterministic`, and
 * what an executor demands. A rule says which offers it is about, and what becomes of them for
 * which calls.
 */
#ifndef WEFT_SELECT_RULE_H
#define WEFT_SELECT_RULE_H

#include "config/settings.h"
#include "loader/module.h"
#include "loader/tuning.h"

/* Offers are kept in rows: one for each collective, and one each for sends, puts and dispatches. */
#define WEFT_ROW_OF_PUTS WEFT_NUM_COLLECTIVES
#define WEFT_ROW_OF_DISPATCHES (WEFT_ROW_OF_PUTS + 1)
#define WEFT_ROWS (WEFT_ROW_OF_DISPATCHES + 1)
#define WEFT_EVERY_ROW (-1)
#define WEFT_EVERY_TYPE UINT32_MAX

static inline int weft_row_of(enum weft_op_class offered_as, enum weft_collective collective)
{
    if (offered_as == WEFT_CLASS_COLLECTIVE)
        return (int)collective;
    if (offered_as == WEFT_CLASS_DISPATCH)
        return WEFT_ROW_OF_DISPATCHES;
    return offered_as == WEFT_CLASS_SEND ? WEFT_SEND_RECV : WEFT_ROW_OF_PUTS;
}

static inline int weft_offer_row(const struct weft_offer *offer)
{
    return weft_row_of(offer->op_class, offer->collective);
}

/** An offer, and what the rules have made of it. Each pointer to a rule may be NULL. */
struct weft_choice {
    struct weft_offer offer; /* with its sizes cut by picked_by and capped_by */
    struct weft_module *module;
    uint8_t number;       /* of the offer in its row, which breaks ties */
    bool needs_naming;    /* it is lossy, and no rule asks for it */
    bool needs_full_name; /* it is lossy, and an exact offer of its row answers to its name */
    bool races_next;      /* only their predicted times separate it from the next choice */
    const struct weft_rule *picked_by, *listed_by;
    const struct weft_rule *capped_by, *types_barred_by, *groups_barred_by;
};

enum weft_rule_effect {
    WEFT_RULE_PICKS,   /* they come before all others, for calls of its sizes and types */
    WEFT_RULE_PREFERS, /* they come before those that no rule picks */
    WEFT_RULE_AVOIDS,  /* they serve only calls that nothing else takes */
    WEFT_RULE_CAPS,    /* they take no call above its max_bytes; if that is 0, none at all */
    WEFT_RULE_BARS_TYPES,
    WEFT_RULE_BARS_GROUPS,
};

struct weft_rule {
    enum weft_rule_effect effect;

    /* The offers. */
    int row; /* or WEFT_EVERY_ROW */
    bool (*matches)(const struct weft_rule *rule, const struct weft_choice *choice);
    const char *names;

    /* The calls. */
    uint64_t min_bytes, max_bytes;
    uint32_t types; /* bit 1 << type */

    int weight; /* of two rules that pick, the heavier wins, and then the first by origin */

    /* The name of its tuning row, or the component's setting. One that bars types has its reason.
     */
    char origin[WEFT_MAX_KEY_BYTES];
};

static inline bool weft_rule_has_row(const struct weft_rule *rule, const struct weft_offer *offer)
{
    return rule->row == WEFT_EVERY_ROW || rule->row == weft_offer_row(offer);
}

static inline bool weft_rule_is_about(const struct weft_rule *rule,
                                      const struct weft_choice *choice)
{
    return weft_rule_has_row(rule, &choice->offer) && rule->matches(rule, choice);
}

static inline bool weft_rule_picks_some_calls(const struct weft_rule *rule)
{
    return rule->min_bytes || rule->max_bytes != WEFT_SIZE_UNLIMITED ||
           rule->types != WEFT_EVERY_TYPE;
}

static inline bool weft_offer_is_lossy(const struct weft_offer *offer)
{
    return offer->max_error > 0;
}

/** Whether @p name is the choice's COMPONENT/ALGORITHM, in any letter case. */
bool weft_choice_has_full_name(const struct weft_choice *choice, const char *name);

bool weft_tuning_applies(const struct weft_tuning_row *row, const struct weft_layout *layout,
                         const char *communicator);

struct weft_rule weft_rule_of_tuning(const struct weft_tuning_row *row);

/** @p effect is WEFT_RULE_CAPS or WEFT_RULE_BARS_GROUPS, both of which a limit may have. */
struct weft_rule weft_rule_of_limit(const struct weft_module *module,
                                    const struct weft_limit *limit, enum weft_rule_effect effect);

/** It keeps floats from the reductions that are lossy, or not in rank order. */
extern const struct weft_rule weft_rule_of_deterministic;

/** For a @p row all of whose calls must go to one component, as the puts and a GPU's sends must. */
struct weft_rule weft_rule_of_whole_row(int row);

#endif
