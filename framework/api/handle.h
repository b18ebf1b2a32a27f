/* The part of a communicator that runs calls. */
#ifndef WEFT_API_HANDLE_H
#define WEFT_API_HANDLE_H

#include "diagnosis/timeline.h"
#include "exec_host/p2p.h"
#include "exec_host/plan_runner.h"

struct weft_user_op {
    weft_red_op op;
    weft_datatype type;
    uint64_t scalar;
    const void *late_scalar;
};

struct weft_engine {
    /* The application holds one, and so does each batch or job on the communicator. */
    _Atomic size_t references;

    /*
     * Batches take tickets as they are issued, and one runs when `finished` reaches its ticket. Its
     * release of `finished` hands all that is below to the next batch, on whichever thread.
     */
    uint64_t issued;
    _Atomic uint64_t finished;

    uint64_t sequence; /* of the latest collective */
    const struct weft_choice *last_choice;
    struct weft_plan_runner plans;
    struct weft_p2p p2p;
    struct weft_timeline *timeline; /* or NULL */

    /* NULL on the host. */
    struct weft_staging *staging;
    struct weft_worker *worker;

    _Atomic int jobs;     /* that have yet to end, this communicator's creation among them */
    _Atomic bool is_made; /* creation has ended well */
    bool is_finalized;
    weft_status early_status; /* of opening the components, for creation to report */
    weft_config config;       /* its strings are copies */
    char early_error[WEFT_MESSAGE_BYTES];

    _Atomic bool failure_logged;
    WEFT_ARRAY(struct weft_user_op) user_ops;
};

static inline void weft_comm_hold(struct weft_comm *comm)
{
    atomic_fetch_add_explicit(&comm->engine->references, 1, memory_order_relaxed);
}

/** The last release frees the communicator. */
void weft_comm_release(struct weft_comm *comm);

/** Make the communicator's failure this thread's error, logging it the first time. */
weft_status weft_comm_raise(struct weft_comm *comm);

/** WEFT_OK if the application may give @p comm more work; otherwise this thread's error says why
 * not. */
weft_status weft_comm_check_usable(struct weft_comm *comm);

/** A communicator with no ranks yet, bound to its device. NULL if memory is short. */
struct weft_comm *weft_engine_new(const weft_config *config);

/** Blocks until all ranks have joined and agreed. A failure on one rank fails them all. */
weft_status weft_engine_connect(struct weft_comm *comm, const weft_unique_id *id, int rank,
                                int nranks);

/** Fail this rank's running and queued work, and tell the others that it is lost. */
void weft_engine_stop(struct weft_comm *comm, const char *how);

/** Wait until the work issued so far has ended. */
void weft_engine_drain(struct weft_comm *comm);

/** Fill in the operator and scalar of @p task from what the application passed. */
weft_status weft_resolve_op(struct weft_task *task);

#endif
