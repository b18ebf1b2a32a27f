/* The setting `tuning`, whose rows say where to use which algorithm. */
#ifndef WEFT_LOADER_TUNING_H
#define WEFT_LOADER_TUNING_H

#include <weft/component.h>

struct weft_tuning_row {
    const char *name;
    int collective; /* enum weft_collective plus 1; 0 is any */
    const char *use;
    uint64_t min_bytes, max_bytes;
    int type;                            /* weft_datatype plus 1; 0 is any */
    int64_t ranks, min_ranks, max_ranks; /* 0 sets no condition */
    int64_t hosts, min_hosts, max_hosts;
    const char *arch, *communicator;
};

/** Both ends belong to it. */
struct weft_count_range {
    int64_t min, max;
};

/** The counts that meet all three of a row's conditions on ranks, or on hosts. */
struct weft_count_range weft_tuning_ranks(const struct weft_tuning_row *row);
struct weft_count_range weft_tuning_hosts(const struct weft_tuning_row *row);

extern const struct weft_param weft_tuning_columns[];

#endif
