/* What the ranks of a communicator have agreed on, and their means of reaching each other. */
#ifndef WEFT_COMM_COMM_H
#define WEFT_COMM_COMM_H

#include "comm/table.h"
#include "diagnosis/status_page.h"
#include "transfer/mr_cache.h"
#include "wireup/wireup.h"

/* Of each kind, the most components that a rank tells the others of. */
#define WEFT_MAX_LISTED 8

/** A rank's net components. Names are hashes; unused entries are 0. */
struct weft_nets {
    uint32_t names[WEFT_MAX_LISTED];
    uint16_t priorities[WEFT_MAX_LISTED];
};

struct weft_comm {
    struct weft_layout layout;
    struct weft_table table;
    struct weft_engine *engine; /* belongs to the layer above */
    struct weft_runtime *runtime;
    struct weft_module *accel;
    struct weft_accel_properties accel_properties;

    int *host_of, *process_of;
    struct weft_nets *nets_of;
    struct weft_placement *placement; /* one block */
    struct weft_link **links;         /* by peer and number; NULL until used */
    struct weft_mr_cache mr_cache;
    bool registers; /* a net that leads to some peer needs its buffers registered */
    struct weft_window *windows;
    struct weft_control *control;
    struct weft_wireup wireup;
    struct weft_team team;
    char name[64];

    struct weft_status_page *status_page; /* NULL until it connects */
    int status_page_fd;
    struct weft_health health;
};

/* The steps of creation, in order, on a structure that starts as all zero. */

/** Load the runtime and open what it selects. @p device is as in weft_config. */
weft_status weft_comm_open_components(struct weft_comm *comm, const char *settings, int device);

/** After this, weft_wireup_fail() can tell the other ranks of a failure. */
weft_status weft_comm_take_id(struct weft_comm *comm, const weft_unique_id *id, int rank,
                              int nranks);

/** Blocks until all ranks have joined and agreed. */
weft_status weft_comm_connect(struct weft_comm *comm);

/** Wait for every rank. */
weft_status weft_comm_meet(struct weft_comm *comm);

/** Release all that @p comm holds, but not the structure. */
void weft_comm_clear(struct weft_comm *comm);

static inline double weft_comm_spin_seconds(const struct weft_comm *comm)
{
    return comm->layout.crowded ? 0 : (double)comm->runtime->core.spin_us * 1e-6;
}

#endif
