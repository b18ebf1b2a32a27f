/* The setting `tuning`, whose rows say where to use which algorithm. */
#ifndef WEFT_LOADER_TUNING_H
#define WEFT_LOADER_TUNING_H

#include <weft/component.h>

struct weft_tuning_row {
    const char *name;
    int collective; /* enum weft_collective plus 1; 0 is any */
    const char *use;
    uint64_t min_bytes, max_bytes;
    int64_t ranks, hosts;
    const char *arch;
};

extern const struct weft_param weft_tuning_columns[];

#endif
