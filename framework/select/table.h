/* The table that takes a call to its algorithm. Every rank derives the same one. */
#ifndef WEFT_SELECT_TABLE_H
#define WEFT_SELECT_TABLE_H

#include "comm/comm.h"
#include "comm/op_class.h"
#include "config/json.h"
#include "loader/runtime.h"
#include "loader/tuning.h"
#include "select/algorithm_list.h"

struct weft_choice {
    struct weft_offer offer;
    struct weft_module *module;
    const struct weft_rule *rule; /* that made this copy of an offer and put it first, or NULL */
    size_t order;                 /* of offering, which breaks ties */
    enum weft_standing standing;  /* in the setting `algorithms` */
    bool unordered;               /* `deterministic` bars it from floats */
    bool takes_whole_row;         /* puts, and a GPU's sends, must all go to one component */
    bool too_narrow;              /* for that */
    bool races_next;              /* only their predicted times separate it from the next */
};

struct weft_table {
    WEFT_ARRAY(struct weft_choice) choices; /* by row, best first */
    size_t first[WEFT_ROWS + 1];
};

/** Why a choice does not take a call. */
enum weft_misfit {
    WEFT_FITS,
    WEFT_MISFIT_SIZE,
    WEFT_MISFIT_TYPE,
    WEFT_MISFIT_OP,
    WEFT_MISFIT_GROUP,
    WEFT_MISFIT_ORDER,
    WEFT_MISFIT_NARROW,
};

/** Whether it is the core's own way of sending and receiving, which no component serves. */
static inline bool weft_choice_is_core(const struct weft_choice *choice)
{
    return choice->module->priority < 0;
}

/** Make comm->table from the open coll components. One that has no offers is set aside. */
weft_status weft_table_build(struct weft_comm *comm);

/** Collective: build the table, and check that all ranks have the same one. */
weft_status weft_table_agree(struct weft_comm *comm);

/** Accepts NULL. */
void weft_table_free(struct weft_table *table);

json_object *weft_choice_json(const struct weft_choice *choice);

/** Take out the choices of @p module. */
void weft_table_drop(struct weft_table *table, const struct weft_module *module);

static inline enum weft_misfit weft_choice_misfit(const struct weft_choice *choice,
                                                  const struct weft_call *call, uint64_t bytes,
                                                  bool grouped)
{
    const struct weft_offer *offer = &choice->offer;

    if (bytes < offer->min_bytes || bytes > offer->max_bytes)
        return WEFT_MISFIT_SIZE;
    if (offer->excluded_types >> call->type & 1)
        return WEFT_MISFIT_TYPE;
    if (weft_call_is_collective(call) && offer->excluded_ops >> call->op & 1)
        return WEFT_MISFIT_OP;
    if (grouped && offer->ungrouped_by)
        return WEFT_MISFIT_GROUP;
    if (choice->too_narrow)
        return WEFT_MISFIT_NARROW;
    return choice->unordered && weft_type_is_float(call->type) ? WEFT_MISFIT_ORDER : WEFT_FITS;
}

/** NULL if nothing is offered for the call. */
static inline const struct weft_choice *weft_table_find(const struct weft_table *table,
                                                        const struct weft_call *call, int nranks,
                                                        bool grouped)
{
    uint64_t bytes = weft_call_bytes(call, nranks);
    int row = weft_row_of(weft_op_classes[call->op_class].offered_as, call->collective);
    const struct weft_choice *best = NULL;

    for (size_t i = table->first[row]; i < table->first[row + 1]; i++) {
        const struct weft_choice *choice = &table->choices.items[i];
        if (weft_choice_misfit(choice, call, bytes, grouped) == WEFT_FITS &&
            (!best || weft_offer_ns(&choice->offer, bytes) < weft_offer_ns(&best->offer, bytes)))
            best = choice;
        if (best && !choice->races_next)
            break;
    }
    return best;
}

#endif
