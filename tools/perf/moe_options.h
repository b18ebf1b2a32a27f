#ifndef WEFT_PERF_MOE_OPTIONS_H
#define WEFT_PERF_MOE_OPTIONS_H

#include "moe/trial.h"
#include "perf/options.h"

struct moe_options {
    struct perf_options job; /* those that `weft perf` has for any collective */
    struct moe_trial trial;  /* without its ranks and tokens */
    long min_tokens, max_tokens;
};

extern const char moe_usage[];

/** Returns 0, or an exit status after saying what is wrong. */
int moe_parse(int argc, char **argv, struct moe_options *options);

#endif
