/* Which of two choices gets a call that both take. */
#ifndef WEFT_SELECT_PRECEDENCE_H
#define WEFT_SELECT_PRECEDENCE_H

#include "select/rule.h"

/** The first of these in which they differ decides. */
enum weft_criterion {
    WEFT_BY_TUNING,
    WEFT_BY_LIST,
    WEFT_BY_PRIORITY,
    WEFT_BY_SCORE,
    WEFT_BY_TIME, /* weft_offer_ns() of the call, and only then their numbers */
    WEFT_BY_HAVING_A_TIME,
    WEFT_BY_NUMBER,
};

struct weft_precedence {
    enum weft_criterion by;
    bool is_first;
};

/** That of @p a against @p b, which are of one row. */
struct weft_precedence weft_precedence_of(const struct weft_choice *a, const struct weft_choice *b);

#endif
