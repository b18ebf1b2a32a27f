/* The settings of the core itself. */
#ifndef WEFT_LOADER_CORE_PARAMS_H
#define WEFT_LOADER_CORE_PARAMS_H

#include <weft/component.h>

enum weft_nccl_scope {
    WEFT_NCCL_ALL,
    WEFT_NCCL_FABRIC
};

struct weft_core_config {
    int nccl_variables; /* an enum weft_nccl_scope */
    const char *component_dirs;
    const char *host_id, *job_id;
    const char *preferred_nets;
    int log_level;
    const char *log_file;
    const char *socket_ifname;
    int socket_family; /* any, IPv4 or IPv6 */
    bool shm_disable, separate_rails;
    const char *algorithms;
    bool eager_signals;
    double init_timeout;
    double call_timeout;
    double host_timeout;
    double stall_warning;
    int64_t spin_us;
    uint64_t message_bytes;
    uint64_t stripe_bytes;
    uint64_t scratch_bytes;
    int64_t lanes;
    uint64_t fifo_bytes;
    bool always_stage, pinned_fifos;
    bool windows;
    int64_t cumem;
    bool deterministic, diagnose;
    const char *timeline;
    const char *recorder;
    struct weft_rows tuning; /* of struct weft_tuning_row */
};

#define WEFT_MAX_LANES 16

/** Those that say where the others are read from, and so are resolved first. */
extern const struct weft_param weft_source_params[];

extern const struct weft_param weft_core_params[];

#endif
