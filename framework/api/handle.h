/* A communicator as the application holds it, from creation to destruction. */
#ifndef WEFT_API_HANDLE_H
#define WEFT_API_HANDLE_H

#include "diagnosis/failure.h"
#include "exec_host/executor.h"

struct weft_user_op {
    weft_red_op op;
    weft_datatype type;
    uint64_t scalar;
    const void *late_scalar;
};

struct weft_handle {
    struct weft_host_executor host;
    struct weft_mr_cache mr_cache;

    _Atomic int jobs;     /* that have yet to end, this communicator's creation among them */
    _Atomic bool is_made; /* creation has ended well */
    bool is_finalized;
    weft_status early_status; /* of opening the components, for creation to report */
    weft_config config;       /* its strings are copies */
    char early_error[WEFT_MESSAGE_BYTES];

    WEFT_ARRAY(struct weft_user_op) user_ops;
};

/** WEFT_OK if the application may give @p comm more work; otherwise this thread's error says why
 * not. */
weft_status weft_comm_check_usable(struct weft_comm *comm);

/** A communicator with no ranks yet, bound to its device. NULL if memory is short. */
struct weft_comm *weft_handle_new(const weft_config *config);

/** Blocks until all ranks have joined and agreed. A failure on one rank fails them all. */
weft_status weft_handle_connect(struct weft_comm *comm, const weft_unique_id *id, int rank,
                                int nranks);

/** Fail this rank's running and queued work, and tell the others that it is lost. */
void weft_handle_stop(struct weft_comm *comm, const char *how);

/** Wait until the work issued so far has ended. */
void weft_handle_drain(struct weft_comm *comm);

/** Fill in the operator and scalar of @p task from what the application passed. */
weft_status weft_resolve_op(struct weft_task *task);

#endif
