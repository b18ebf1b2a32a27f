#include "dda/gate.h"

#include <stdio.h>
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

static void add_limit(struct weft_offers *offers, const struct dda_row *row, const char *column,
                      struct weft_limit limit)
{
    char setting[128];

    snprintf(setting, sizeof(setting), "coll.dda.limits.%s.%s", row->arch, column);
    limit.setting = setting;
    offers->add_limit(offers, &limit);
}

void dda_gate_add_limits(const struct dda_config *config, const struct dda_row *row,
                         enum weft_collective collective, struct weft_offers *offers)
{
    struct column {
        const char *name;
        uint64_t max_bytes;
    };
    const struct column columns[WEFT_NUM_COLLECTIVES] = {
        [WEFT_ALL_REDUCE] = { "allreduce", row->allreduce },
        [WEFT_ALL_GATHER] = { "allgather", row->allgather },
        [WEFT_REDUCE_SCATTER] = { "reducescatter", row->reducescatter },
        [WEFT_ALL_TO_ALL] = { "alltoall", row->alltoall },
    };
    struct column column =
        columns[collective].name ? columns[collective] : (struct column){ "others", row->others };

    if (column.max_bytes == WEFT_SIZE_AUTO)
        column.max_bytes = config->threshold;
    add_limit(offers, row, column.name,
              (struct weft_limit){ .collective = collective, .max_bytes = column.max_bytes });
    if (!row->in_group)
        add_limit(offers, row, "in_group",
                  (struct weft_limit){ .collective = collective,
                                       .max_bytes = WEFT_SIZE_UNLIMITED,
                                       .not_in_groups = true });
}
