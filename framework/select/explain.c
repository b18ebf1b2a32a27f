#include "select/explain.h"

#include <inttypes.h>

#include "base/text.h"
#include "select/precedence.h"

#define REASON_BYTES 512

json_object *weft_choice_json(const struct weft_choice *choice)
{
    const struct weft_offer *offer = &choice->offer;
    json_object *json = json_object_new_object();

    weft_json_put_text(json, "collective",
                       offer->op_class == WEFT_CLASS_PUT || offer->op_class == WEFT_CLASS_DISPATCH
                           ? weft_op_classes[offer->op_class].name
                           : weft_collective_name((unsigned)weft_offer_row(offer)));
    weft_json_put_text(json, "component", choice->module->name);
    weft_json_put_text(json, "algorithm", offer->name);
    weft_json_put_text(json, "rule", choice->picked_by ? choice->picked_by->origin : NULL);
    weft_json_put_int(json, "min_bytes", (int64_t)offer->min_bytes);
    weft_json_put(json, "max_bytes",
                  offer->max_bytes > INT64_MAX ? NULL
                                               : json_object_new_int64((int64_t)offer->max_bytes));
    if (weft_offer_is_lossy(offer))
        weft_json_put(json, "max_error", weft_json_real(offer->max_error, "%.17g"));
    return json;
}

static void word_sizes(const struct weft_choice *choice, char reason[REASON_BYTES])
{
    const struct weft_offer *offer = &choice->offer;

    if (offer->max_bytes > INT64_MAX)
        weft_append(reason, REASON_BYTES, "it takes %" PRIu64 " bytes or more", offer->min_bytes);
    else
        weft_append(reason, REASON_BYTES, "it takes %" PRIu64 " to %" PRIu64 " bytes",
                    offer->min_bytes, offer->max_bytes);
    if (choice->capped_by && choice->capped_by->max_bytes == offer->max_bytes)
        weft_append(reason, REASON_BYTES, ", by %s", choice->capped_by->origin);
}

static void word_refusal(const struct weft_choice *choice, enum weft_refusal refusal,
                         char reason[REASON_BYTES])
{
    switch (refusal) {
    case WEFT_REFUSES_SIZE:
        word_sizes(choice, reason);
        break;
    case WEFT_REFUSES_TYPE:
        weft_append(reason, REASON_BYTES, "it does not take this type");
        break;
    case WEFT_REFUSES_OP:
        weft_append(reason, REASON_BYTES, "it does not take this operator");
        break;
    case WEFT_REFUSES_GROUP:
        weft_append(reason, REASON_BYTES, "it does not serve inside a group unless %s is set",
                    choice->groups_barred_by->origin);
        break;
    case WEFT_REFUSES_BARRED_TYPE:
        weft_append(reason, REASON_BYTES, "%s", choice->types_barred_by->origin);
        break;
    case WEFT_REFUSES_UNNAMED:
        weft_append(reason, REASON_BYTES,
                    "it is lossy, so a tuning rule or `algorithms` must name %s/%s",
                    choice->module->name, choice->offer.name);
        break;
    case WEFT_TAKES_IT:
        break;
    }
}

static void word_defeat(const struct weft_choice *loser, const struct weft_choice *winner,
                        char reason[REASON_BYTES])
{
    enum weft_criterion by = weft_precedence_of(winner, loser).by;

    if (by == WEFT_BY_TUNING)
        weft_append(reason, REASON_BYTES, "tuning.%s picks %s", winner->picked_by->origin,
                    winner->picked_by->names);
    else if (by == WEFT_BY_LIST)
        weft_append(reason, REASON_BYTES, "algorithms (NCCL_ALGO) %s",
                    winner->listed_by ? "asks for another" : "leaves it out");
    else if (weft_choice_is_core(loser))
        weft_append(reason, REASON_BYTES, "it serves only what no component takes");
    else if (by == WEFT_BY_PRIORITY)
        weft_append(reason, REASON_BYTES,
                    "its priority is %" PRId64 ", below the %" PRId64 " of %s",
                    loser->module->priority, winner->module->priority, winner->module->name);
    else if (by == WEFT_BY_SCORE)
        weft_append(reason, REASON_BYTES, "its score is %d, below the %d of %s", loser->offer.score,
                    winner->offer.score, winner->offer.name);
    else if (by == WEFT_BY_TIME)
        weft_append(reason, REASON_BYTES, "it is predicted to be no faster");
    else if (by == WEFT_BY_HAVING_A_TIME)
        weft_append(reason, REASON_BYTES, "it predicts no time");
    else
        weft_append(reason, REASON_BYTES, "it was offered later");
}

static json_object *describe(const struct weft_choice *choice, const struct weft_query *query)
{
    json_object *json = weft_choice_json(choice);

    if (choice->offer.start_ns && weft_choice_refusal(choice, query) != WEFT_REFUSES_SIZE)
        weft_json_put_int(json, "predicted_ns",
                          (int64_t)weft_offer_ns(&choice->offer, query->bytes));
    return json;
}

json_object *weft_explain_query(const struct weft_table *table, const struct weft_query *query,
                                json_object *losers)
{
    const struct weft_choice *winner = weft_table_find(table, query);
    int row = weft_call_row(query->call);

    for (size_t i = table->first[row]; i < table->first[row + 1]; i++) {
        const struct weft_choice *choice = &table->choices.items[i];
        enum weft_refusal refusal = weft_choice_refusal(choice, query);
        char reason[REASON_BYTES] = "";
        if (winner && choice->number == winner->number)
            continue; /* the winner, or a rule's copy of its offer */
        if (winner && refusal == WEFT_TAKES_IT)
            word_defeat(choice, winner, reason);
        else
            word_refusal(choice, refusal, reason);
        weft_json_put_text(weft_json_push(losers, describe(choice, query)), "lost", reason);
    }
    return winner ? describe(winner, query) : NULL;
}
