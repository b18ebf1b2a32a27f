/* Finds the tuning rules that every job would pass over, without running one. */
#ifndef WEFT_SELECT_RULE_CHECK_H
#define WEFT_SELECT_RULE_CHECK_H

#include "loader/runtime.h"

/** The coll components must be open, and are of no use to a job afterwards. */
weft_status weft_check_rules(const struct weft_runtime *runtime);

#endif
