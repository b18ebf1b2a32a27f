#include "dda/gate.h"

#include <string.h>
#include <strings.h>

static const struct dda_row *row_of(const struct dda_config *config, const char *arch)
{
    const struct dda_row *rows = config->limits.rows;
    const struct dda_row *best = NULL;

    for (const struct dda_row *row = rows; row < rows + config->limits.count; row++)
        if (strncasecmp(arch, row->arch, strlen(row->arch)) == 0 &&
            (!best || strlen(row->arch) > strlen(best->arch)))
            best = row;
    return best;
}

const struct dda_row *dda_gate_row(const struct dda_config *config,
                                   const struct weft_layout *layout, const char **why_not)
{
    const struct dda_row *row = row_of(config, layout->arch);

    if (!config->enable)
        *why_not = "coll.dda.enable (RCCL_DDA_ENABLE) is off";
    else if (layout->nhosts > 1)
        *why_not = "the ranks are on several hosts";
    else if (layout->p2p_too_far)
        *why_not = layout->p2p_too_far;
    else if (!row)
        *why_not = "coll.dda.limits has no row for this architecture";
    else if (layout->nranks < row->min_ranks || layout->nranks > row->max_ranks)
        *why_not = "the rank count is outside the row's min_ranks and max_ranks";
    else if (layout->symmetric && !row->with_symmetric)
        *why_not = "symmetric windows are supported, and the row's with_symmetric is off";
    else if (config->launch_order_implicit && !row->with_implicit_order)
        *why_not = "NCCL_LAUNCH_ORDER_IMPLICIT is set, and the row's with_implicit_order is off";
    else
        return row;
    return NULL;
}

uint64_t dda_gate_limit(const struct dda_config *config, const struct dda_row *row,
                        enum weft_collective collective)
{
    const uint64_t limits[] = { [WEFT_ALL_REDUCE] = row->allreduce,
                                [WEFT_ALL_GATHER] = row->allgather,
                                [WEFT_REDUCE_SCATTER] = row->reducescatter,
                                [WEFT_ALL_TO_ALL] = row->alltoall };
    uint64_t limit = collective <= WEFT_ALL_TO_ALL ? limits[collective] : row->others;

    return limit == WEFT_SIZE_AUTO ? config->threshold : limit;
}
