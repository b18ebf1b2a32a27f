/* Puts into words and JSON what the table does with a call. */
#ifndef WEFT_SELECT_EXPLAIN_H
#define WEFT_SELECT_EXPLAIN_H

#include "config/json.h"
#include "select/table.h"

json_object *weft_choice_json(const struct weft_choice *choice);

/**
 * Returns the choice that gets the call, or NULL. Adds each other one to the array @p losers, with
 * the reason why it lost.
 */
json_object *weft_explain_query(const struct weft_table *table, const struct weft_query *query,
                                json_object *losers);

#endif
