/* Lists of algorithms in the syntax of NCCL_ALGO: "a,b" for all, or "a,b;allreduce:^a". */
#ifndef WEFT_SELECT_ALGORITHM_LIST_H
#define WEFT_SELECT_ALGORITHM_LIST_H

#include "loader/runtime.h"
#include "select/rule.h"

/**
 * What @p list says of @p collective: a rule that prefers some offers, or avoids some or none. It
 * points into the list. As in NCCL, an entry without a collective's name is for the five that NCCL
 * has algorithms for.
 */
struct weft_rule weft_rule_of_list(const char *list, enum weft_collective collective);

/** Likewise for a call's own list, which is for that call if it names no collective. */
struct weft_rule weft_rule_of_own_list(const char *list, enum weft_collective collective);

/** Whether a list's @p name means @p offer: it is its own, or NCCL's for the same pattern. */
bool weft_offer_answers_to(const struct weft_offer *offer, const char *name);

/** An error, naming @p place, unless the syntax and the collectives' names are right. */
weft_status weft_algorithms_check(const char *list, const char *place);

/** The same of the setting `algorithms`. */
weft_status weft_algorithms_check_setting(const struct weft_runtime *runtime);

#endif
