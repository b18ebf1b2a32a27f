/* What the ranks of a communicator have agreed on, and their means of reaching each other. */
#ifndef WEFT_COMM_COMM_H
#define WEFT_COMM_COMM_H

#include "base/descriptors.h"
#include "base/hash.h"
#include "loader/runtime.h"
#include "wireup/wireup.h"

/* Of each kind, the most components that a rank tells the others of. */
#define WEFT_MAX_LISTED 8

/** A rank's net components. Names are hashes; unused entries are 0. */
struct weft_nets {
    uint32_t names[WEFT_MAX_LISTED];
    uint16_t priorities[WEFT_MAX_LISTED];
    uint8_t preferences[WEFT_MAX_LISTED];
};

struct weft_peer_counters {
    int32_t host;
    char net[20];
    _Atomic uint64_t bytes[2][2]; /* by collective or not, and by whether it sends */
    _Atomic uint64_t posted[2];   /* receives from it, and sends to it */
    _Atomic uint64_t waited_ns;
    uint32_t presence, unused;
};

/** How far this rank's calls have been compared with a neighbor's. */
struct weft_audit {
    uint64_t compared;
    int sightings; /* of a mismatch */
    bool is_asking;
};

struct weft_comm {
    struct weft_layout layout;
    struct weft_runtime *runtime;
    struct weft_module *accel_module;
    struct weft_accel accel;

    /* Each of the later layers keeps its own part here. */
    struct weft_table *table;
    struct weft_link **links;                 /* by peer and number; NULL until used */
    struct weft_channels *_Atomic channels;   /* NULL until a component opens one */
    struct weft_peer_counters *peer_counters; /* by rank, on the status page */
    struct weft_status_page *status_page;     /* NULL until it connects */
    int status_page_fd, table_fd;
    struct weft_recorder *recorder; /* or NULL */
    struct weft_audit audit;
    struct weft_peer_state *peer_states;  /* by rank */
    const struct weft_stall *shown_stall; /* on the status page, or NULL */
    double shown_at;
    const char *_Atomic shown_awaited; /* what that one waits for, if it is no rank */
    struct weft_report_set *report_sets;
    struct weft_attachment *attachments;
    struct weft_timeline *timeline; /* or NULL */
    struct weft_gpu_executor *gpu;  /* NULL on the host */
    const struct weft_executor_ops *executor;

    uint64_t sequence; /* of the latest collective */
    const struct weft_choice *last_choice;
    bool registers; /* a net that leads to some peer needs its buffers registered */
    _Atomic bool failure_logged;

    int *host_of, *process_of;
    struct weft_nets *nets_of;
    struct weft_placement *placement; /* one block */
    struct weft_control *control;
    struct weft_wireup wireup;
    struct weft_team team;

    /* The rest outlasts an attempt at creation that is made again. */
    struct weft_handle *handle;
    struct weft_host_executor *host;
    struct weft_memory *memory;
    _Atomic uint32_t generation; /* of the process that made it; 0 once it has been destroyed */

    /* The application holds one, and so does each batch or asynchronous job on it. */
    _Atomic size_t references;
    void (*destroy)(struct weft_comm *comm);

    char name[64];
    struct weft_health health;
};

/** Before anything else of a handle is read: an error if it has been destroyed. Accepts NULL. */
static inline weft_status weft_comm_check_live(const struct weft_comm *comm)
{
    uint32_t generation = comm ? atomic_load_explicit(&comm->generation, memory_order_relaxed) : 0;

    if (!comm || generation == weft_process_generation)
        return WEFT_OK;
    return weft_fail(WEFT_INVALID_ARGUMENT, 0,
                     generation ? "the communicator belongs to the process that forked this one; "
                                  "make another here"
                                : "the communicator has been destroyed");
}

static inline void weft_comm_hold(struct weft_comm *comm)
{
    atomic_fetch_add_explicit(&comm->references, 1, memory_order_relaxed);
}

/** The last release frees the communicator. */
static inline void weft_comm_release(struct weft_comm *comm)
{
    if (atomic_fetch_sub_explicit(&comm->references, 1, memory_order_acq_rel) == 1)
        comm->destroy(comm);
}

/** The same on all its ranks. It is half as long as the secret, and so cannot give that away. */
static inline uint64_t weft_comm_hash(const struct weft_comm *comm)
{
    uint64_t halves[2];

    memcpy(halves, comm->wireup.id.rendezvous.secret, sizeof(halves));
    return weft_hash_mix(comm->wireup.id.rendezvous.port, halves[0] ^ halves[1]);
}

/** Some of them change as ranks meet, and as memory is reserved. */
static inline void weft_comm_read_accel_properties(struct weft_comm *comm)
{
    comm->accel.properties =
        (struct weft_accel_properties){ .size = sizeof(comm->accel.properties) };
    comm->accel_module->ops.accel.properties(comm->accel.context, &comm->accel.properties);
}

/** Of the GPU's memory. */
static inline uint64_t weft_comm_reserved_bytes(const struct weft_comm *comm)
{
    struct weft_accel_properties now = { .size = sizeof(now) };

    comm->accel_module->ops.accel.properties(comm->accel.context, &now);
    return now.reserved_bytes;
}

static inline double weft_comm_spin_seconds(const struct weft_comm *comm)
{
    return comm->layout.crowded ? 0 : (double)comm->runtime->core.spin_us * 1e-6;
}

#endif
