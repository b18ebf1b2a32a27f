/* net_ib: links over InfiniBand or RoCE, shared among the ports of a device by their speed. */
#include "net_ib/ops.h"
#include "net_ib/rail_scheduler.h"

static weft_status ib_open(const struct weft_services *services, const void *config, void **context)
{
    return verbs_open(services, config, &verbs_rail_scheduler, context);
}

static const struct weft_net_ops ib_ops = { VERBS_OPS };

static const struct weft_param ib_params[] = {
    VERBS_PARAMS("1", "false"),
    { 0 },
};

WEFT_EXPORT const struct weft_component weft_component_net_ib = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_NET_ABI,
    .kind = "net",
    .name = "ib",
    .alias = "IB",
    .priority = 50,
    .summary = "InfiniBand and RoCE",
    .params = ib_params,
    .param_size = sizeof(ib_params[0]),
    .config_size = sizeof(struct verbs_config),
    .open = ib_open,
    .close = verbs_close,
    .detail = verbs_detail,
    .ops = &ib_ops,
};
