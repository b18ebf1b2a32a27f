/* The table that takes a call to its algorithm. Every rank derives the same one. */
#ifndef WEFT_COMM_TABLE_H
#define WEFT_COMM_TABLE_H

#include "loader/runtime.h"

struct weft_choice {
    struct weft_offer offer;
    struct weft_module *module;
    size_t order; /* of offering, which breaks ties */
};

struct weft_table {
    WEFT_ARRAY(struct weft_choice) choices; /* by collective, best first */
    size_t first[WEFT_NUM_COLLECTIVES + 1];
};

/** Collect the offers of the open coll components. One that has none is set aside. */
weft_status weft_table_build(struct weft_runtime *runtime, const struct weft_layout *layout,
                             struct weft_table *table);

/** Equal on ranks where @p module made the same offers. */
uint64_t weft_table_digest(const struct weft_table *table, const struct weft_module *module);

/** NULL if nothing is offered for the call. */
static inline const struct weft_choice *weft_table_find(const struct weft_table *table,
                                                        const struct weft_call *call, int nranks,
                                                        bool grouped)
{
    uint64_t bytes = weft_call_bytes(call, nranks);

    for (size_t i = table->first[call->collective]; i < table->first[call->collective + 1]; i++) {
        const struct weft_offer *offer = &table->choices.items[i].offer;
        if (bytes >= offer->min_bytes && bytes <= offer->max_bytes &&
            !(offer->excluded_types >> call->type & 1) && !(offer->excluded_ops >> call->op & 1) &&
            !(grouped && offer->ungrouped_by))
            return &table->choices.items[i];
    }
    return NULL;
}

#endif
