/* net_ibcast: links over InfiniBand or RoCE, with each queue pair's share set by its speed. */
#include <string.h>

#include "net_ib/ops.h"
#include "net_ibcast/schedule.h"

static weft_status ibcast_open(const struct weft_services *services, const void *config,
                               void **context)
{
    return verbs_open(services, config, &cast_scheduler, context);
}

static const void *ibcast_extension(const char *name)
{
    if (strcmp(name, WEFT_CAST_FAULT_EXTENSION) == 0)
        return &cast_fault_ops;
    return strcmp(name, WEFT_CAST_EXTENSION) == 0 ? &cast_ops : NULL;
}

static const struct weft_net_ops ibcast_ops = { VERBS_OPS, .extension = ibcast_extension };

#define SCHED(key, member, kind, fallback, variable)                                               \
    .name = "sched." key, .offset = offsetof(struct cast_config, member),                          \
    .type = WEFT_PARAM_##kind, .default_text = (fallback),                                         \
    .aliases = "RCCL_IB_QP_SCHED_" variable ",NCCL_IB_QP_SCHED_" variable

static const struct weft_param ibcast_params[] = {
    VERBS_PARAMS("2", "true"),
    { SCHED("enable", enable, BOOL, "true", "ENABLE"),
      .help = "If false, every message is split evenly over all queue pairs." },
    { SCHED("round_robin", round_robin, BOOL, "true", "WRR_ENABLE"),
      .help = "Give the messages that go whole to the queue pairs by weight, not in turn." },
    { SCHED("split_min", split_min, SIZE, "64K", "SPLIT_DATA_MIN"), .min = 1,
      .help = "A message with this much per queue pair is split by weight." },
    { SCHED("update_us", update_us, INT, "50", "UPDATE_INTERVAL"), .min = 1, .max = 60000000,
      .help = "Microseconds between updates of the weights." },
    { SCHED("reset_ms", reset_ms, INT, "60000", "RESET_INTERVAL"), .max = INT32_MAX,
      .help = "Milliseconds after which the means start afresh; 0 is never." },
    { SCHED("sample_weight", sample_weight, REAL, "0", "WEIGHT"), .max = 1,
      .help = "The newest sample's share of an estimate; 0 takes means." },
    { SCHED("log_path", log_path, TEXT, "", "LOG_PATH"),
      .help = "A directory for cast_log_HOST_PID, with each queue pair's weight and RTT." },
    { SCHED("log_us", log_us, INT, "1000000", "LOG_INTERVAL"), .min = 1, .max = 60000000,
      .help = "Microseconds between a link's entries in that log." },
    { 0 },
};

WEFT_EXPORT const struct weft_component weft_component_net_ibcast = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_NET_ABI,
    .kind = "net",
    .name = "ibcast",
    .alias = "IB-CAST",
    .priority = 40,
    .summary = "InfiniBand and RoCE, scheduled by each path's speed",
    .params = ibcast_params,
    .param_size = sizeof(ibcast_params[0]),
    .config_size = sizeof(struct cast_config),
    .open = ibcast_open,
    .close = verbs_close,
    .detail = verbs_detail,
    .ops = &ibcast_ops,
};
