/*
 * The table that takes a call to its algorithm: the components' offers with the rules applied,
 * best first. Every rank derives the same one, and weft_table_find() is the only way to read a
 * decision from it, for a call and for `weft explain` alike.
 */
#ifndef WEFT_SELECT_TABLE_H
#define WEFT_SELECT_TABLE_H

#include "comm/comm.h"
#include "comm/op_class.h"
#include "select/rule.h"

struct weft_table {
    WEFT_ARRAY(struct weft_choice) choices; /* by row, best first */
    size_t first[WEFT_ROWS + 1];
    uint32_t whole_rows; /* a bit for each row whose calls must all go to one component */
    WEFT_ARRAY(struct weft_rule) rules; /* choices point into it, so it is complete first */
};

struct weft_query {
    const struct weft_call *call;
    uint64_t bytes; /* weft_call_bytes() */
    bool grouped;

    /* Or NULL. Unlike the table's rules that prefer or avoid, it leaves nothing to fall back on. */
    const struct weft_rule *own_list;
};

/** Why a choice does not take a call. */
enum weft_refusal {
    WEFT_TAKES_IT,
    WEFT_REFUSES_SIZE,
    WEFT_REFUSES_TYPE,
    WEFT_REFUSES_OP,
    WEFT_REFUSES_GROUP,
    WEFT_REFUSES_BARRED_TYPE,
    WEFT_REFUSES_UNNAMED,
};

/** Make comm->table from the open coll components. One that has no offers is set aside. */
weft_status weft_table_build(struct weft_comm *comm);

/** Collective: build the table, and check that all ranks have the same one. */
weft_status weft_table_agree(struct weft_comm *comm);

/** Take out the choices of @p module, which may be NULL, and those that take no size. */
void weft_table_drop(struct weft_table *table, const struct weft_module *module);

/** Accepts NULL. */
void weft_table_free(struct weft_table *table);

/** Whether it is the core's own way of sending and receiving, which no component serves. */
static inline bool weft_choice_is_core(const struct weft_choice *choice)
{
    return choice->module->priority < 0;
}

static inline bool weft_query_admits(const struct weft_query *query,
                                     const struct weft_choice *choice)
{
    const struct weft_rule *list = query->own_list;

    if (list && list->effect == WEFT_RULE_PREFERS)
        return weft_rule_is_about(list, choice);
    return !choice->needs_naming && !(list && weft_rule_is_about(list, choice));
}

static inline enum weft_refusal weft_choice_refusal(const struct weft_choice *choice,
                                                    const struct weft_query *query)
{
    const struct weft_offer *offer = &choice->offer;
    const struct weft_call *call = query->call;

    if (query->bytes < offer->min_bytes || query->bytes > offer->max_bytes)
        return WEFT_REFUSES_SIZE;
    if (offer->excluded_types >> call->type & 1)
        return WEFT_REFUSES_TYPE;
    if (weft_call_is_collective(call) && offer->excluded_ops >> call->op & 1)
        return WEFT_REFUSES_OP;
    if (query->grouped && choice->groups_barred_by)
        return WEFT_REFUSES_GROUP;
    if (choice->types_barred_by && choice->types_barred_by->types >> call->type & 1)
        return WEFT_REFUSES_BARRED_TYPE;
    return weft_query_admits(query, choice) ? WEFT_TAKES_IT : WEFT_REFUSES_UNNAMED;
}

static inline int weft_call_row(const struct weft_call *call)
{
    return weft_row_of(weft_op_classes[call->op_class].offered_as, call->collective);
}

/** NULL if nothing takes the call. */
static inline const struct weft_choice *weft_table_find(const struct weft_table *table,
                                                        const struct weft_query *query)
{
    int row = weft_call_row(query->call);
    const struct weft_choice *best = NULL;

    for (size_t i = table->first[row]; i < table->first[row + 1]; i++) {
        const struct weft_choice *choice = &table->choices.items[i];
        if (weft_choice_refusal(choice, query) == WEFT_TAKES_IT &&
            (!best || weft_offer_ns(&choice->offer, query->bytes) <
                          weft_offer_ns(&best->offer, query->bytes)))
            best = choice;
        if (best && !choice->races_next)
            break;
    }
    return best;
}

#endif
