/* net_ib's scheduler: rails share by what they deliver, and the QPs of a rail take turns. */
#ifndef WEFT_VERBS_RAIL_SCHEDULER_H
#define WEFT_VERBS_RAIL_SCHEDULER_H

#include "net_ib/scheduler_ops.h"

extern const struct verbs_scheduler verbs_rail_scheduler;

#endif
