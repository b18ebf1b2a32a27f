/* The scheduler as the verbs core and weft/cast.h see it, with its settings and log. */
#ifndef WEFT_IBCAST_SCHEDULE_H
#define WEFT_IBCAST_SCHEDULE_H

#include "common/cast/scheduler.h"
#include "net_ib/scheduler_ops.h"

struct cast_config {
    struct verbs_config verbs;
    bool enable, round_robin;
    int64_t update_us, reset_ms, log_us;
    double sample_weight;
    uint64_t split_min;
    const char *log_path;
};

extern const struct verbs_scheduler cast_scheduler;
extern const struct weft_cast_ops cast_ops;

/** NULL unless the tests have linked it in. */
extern const struct weft_cast_fault_ops cast_fault_ops __attribute__((weak, visibility("hidden")));

#endif
