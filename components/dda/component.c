/* dda, direct data access: collectives within a host that read the peers' memory. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "dda/gate.h"
#include "dda/host_call.h"

struct dda {
    struct dda_host host; /* first: it is the context of its own operations */
    char group_setting[128];
};

static weft_status dda_open(const struct weft_services *services, const void *config,
                            void **context)
{
    struct dda *dda = calloc(1, sizeof(*dda));
    if (!dda)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot open");
    dda->host.peers.services = services;
    dda->host.config = config;
    *context = dda;
    return WEFT_OK;
}

static void dda_close(void *context)
{
    dda_host_close(context);
    free(context);
}

/* One shot reads n - 1 inputs whole; two shots read about two, but wait twice. */
static uint64_t one_shot_max(const struct dda_config *config, int nranks)
{
    if (config->one_shot_max != WEFT_SIZE_AUTO)
        return config->one_shot_max;
    return nranks <= 2 ? WEFT_SIZE_UNLIMITED : MAX(256, 8192 / (uint64_t)(nranks - 2));
}

static weft_status dda_offer(void *context, const struct weft_layout *layout,
                             struct weft_offers *offers)
{
    struct dda *dda = context;
    const struct dda_config *config = dda->host.config;
    const char *why_not;

    const struct dda_row *row = dda_gate_row(config, layout, &why_not);
    if (!row)
        return dda->host.peers.services->fail(WEFT_INVALID_USAGE, 0, "%s", why_not);
    snprintf(dda->group_setting, sizeof(dda->group_setting), "coll.dda.limits.%s.in_group",
             row->arch);

    for (enum weft_collective collective = 0; collective < WEFT_NUM_COLLECTIVES; collective++) {
        uint64_t limit = dda_gate_limit(config, row, collective);
        bool can_share = collective == WEFT_ALL_REDUCE || collective == WEFT_REDUCE;
        struct weft_offer offer = {
            .collective = collective,
            .algorithm = DDA_ONE_SHOT,
            .name = "one_shot",
            .score = 1,
            .max_bytes = can_share ? MIN(limit, one_shot_max(config, layout->nranks)) : limit,
            .in_rank_order = true,
            .ungrouped_by = row->in_group ? NULL : dda->group_setting,
        };
        if (limit == 0)
            continue;
        offers->add(offers, &offer);
        if (!can_share)
            continue;
        offer.algorithm = DDA_TWO_SHOT;
        offer.name = "two_shot";
        offer.score = 0;
        offer.max_bytes = limit;
        offers->add(offers, &offer);
    }
    return WEFT_OK;
}

static weft_status dda_attach(void *context, struct weft_team *team,
                              const struct weft_accel_ops *accel, void *accel_context)
{
    struct dda_host *host = context;

    host->peers.layout = team->layout;
    host->peers.accel = accel;
    host->peers.accel_context = accel_context;
    return dda_host_open(host, team);
}

static const struct weft_coll_ops dda_ops = {
    .size = sizeof(dda_ops),
    .offer = dda_offer,
    .attach = dda_attach,
    .start = dda_host_start,
    .progress = dda_host_progress,
    .cancel = dda_host_cancel,
};

WEFT_EXPORT const struct weft_component weft_component_coll_dda = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_COLL_ABI,
    .kind = "coll",
    .name = "dda",
    .priority = 80,
    .summary = "direct access to the peers' memory, within a host",
    .params = dda_params,
    .param_size = sizeof(struct weft_param),
    .config_size = sizeof(struct dda_config),
    .open = dda_open,
    .close = dda_close,
    .ops = &dda_ops,
};
