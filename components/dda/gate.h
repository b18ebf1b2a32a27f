/* Which calls dda takes. With their defaults, the gfx942 and gfx950 rows answer as RCCL does. */
#ifndef WEFT_DDA_GATE_H
#define WEFT_DDA_GATE_H

#include "dda/config.h"

/** The row that serves @p layout. NULL if none does, and then *why_not says why. */
const struct dda_row *dda_gate_row(const struct dda_config *config,
                                   const struct weft_layout *layout, const char **why_not);

/** Hand the core what @p row says of @p collective. */
void dda_gate_add_limits(const struct dda_config *config, const struct dda_row *row,
                         enum weft_collective collective, struct weft_offers *offers);

/** What a rank makes readable to its peers for @p call. All-to-allv's is in its counts. */
static inline uint64_t dda_staged_bytes(const struct weft_call *call, int nranks)
{
    return call->count * weft_type_size(call->type) *
           weft_collective_blocks(call->collective, nranks, true).send;
}

#endif
