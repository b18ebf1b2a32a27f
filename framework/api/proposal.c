/* The call of weft/proposal.h. */
#include <weft/proposal.h>

#include "api/handle.h"
#include "exec/host/executor.h"
#include "select/table.h"

static bool takes_every_call(const struct weft_choice *choice)
{
    const struct weft_offer *offer = &choice->offer;

    return !offer->min_bytes && offer->max_bytes == WEFT_SIZE_UNLIMITED && !offer->excluded_types &&
           !offer->excluded_ops && !choice->types_barred_by && !choice->races_next;
}

/* Ranks whose calls differ must still meet, so one component has to serve whatever they call. */
static bool takes_proposals(const struct weft_table *table)
{
    const struct weft_module *module = NULL;

    for (enum weft_collective collective = 0; collective < WEFT_NUM_COLLECTIVES; collective++) {
        if (collective == WEFT_SEND_RECV)
            continue;
        for (size_t i = table->first[collective]; i < table->first[collective + 1]; i++) {
            const struct weft_choice *choice = &table->choices.items[i];
            if (choice->needs_naming)
                continue;
            if (!choice->offer.takes_proposals || (module && choice->module != module))
                return false;
            module = choice->module;
            if (takes_every_call(choice))
                break;
        }
    }
    return true;
}

weft_status weft_comm_set_proposal(weft_comm *comm, struct weft_proposal *proposal,
                                   bool *is_possible)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    if (!comm || !is_possible)
        return weft_report_null(__func__, "comm or is_possible");
    weft_status status = weft_comm_check_made(comm);
    if (status != WEFT_OK)
        return weft_report(status);
    *is_possible = comm->layout.host_memory && takes_proposals(comm->table);
    if (*is_possible)
        comm->host->proposal = proposal;
    return WEFT_OK;
}
