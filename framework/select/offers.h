/* Takes down what a coll component offers, and the limits that it sets itself. */
#ifndef WEFT_SELECT_OFFERS_H
#define WEFT_SELECT_OFFERS_H

#include "select/table.h"

/**
 * Add the offers of @p module to the table's choices, and its limits to the rules. If it makes
 * none, this thread's last error says why. An error means that memory is short.
 */
weft_status weft_offers_collect(struct weft_table *table, struct weft_module *module,
                                const struct weft_core_config *config,
                                const struct weft_layout *layout, int max_blocks);

/** The core's own way of sending and receiving, which serves what no component takes. */
weft_status weft_offers_add_core(struct weft_table *table);

weft_status weft_table_add_choice(struct weft_table *table, struct weft_choice choice);
weft_status weft_table_add_rule(struct weft_table *table, struct weft_rule rule);

#endif
