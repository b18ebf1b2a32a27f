/* A communicator as the application holds it, from creation to destruction. */
#ifndef WEFT_API_HANDLE_H
#define WEFT_API_HANDLE_H

#include "base/hash_table.h"
#include "comm/subset.h"
#include "diagnosis/failure.h"
#include "exec/executor.h"

struct weft_handle {
    struct weft_host_executor host;
    struct weft_memory memory;

    _Atomic int jobs;       /* that have yet to end, this communicator's creation among them */
    _Atomic bool is_made;   /* creation has ended well */
    _Atomic bool is_ending; /* a destruction or an abort has taken the application's reference */
    bool is_finalized, is_shrunk, is_suspended;
    bool has_freed_buffers;    /* in that suspension */
    uint64_t suspended_bytes;  /* of GPU memory, that it has freed */
    uint64_t persistent_bytes; /* that no suspension frees */
    bool agrees_on_outcome;    /* its creation succeeds on all living ranks or on none */
    weft_status early_status;  /* of opening the components, for creation to report */
    weft_config config;        /* its strings are copies */
    char early_error[WEFT_MESSAGE_BYTES];

    struct weft_hash_table user_ops;
    struct weft_list exchanges; /* of weft/moe.h */
};

/** WEFT_OK if the application may give @p comm more work; else this thread's error says why not. */
weft_status weft_comm_check_usable(struct weft_comm *comm);

/** Likewise for one that is live and has no job under way. */
weft_status weft_comm_check_state(struct weft_comm *comm, bool is_suspended);

/** Likewise if its creation has succeeded, whatever has happened to it since. */
weft_status weft_comm_check_made(struct weft_comm *comm);

/** For a public call: an error, already reported, if @p comm is NULL or has been destroyed. */
weft_status weft_report_unless_live(const char *call, const struct weft_comm *comm);

/** An error, for the public @p call, unless @p seconds is a timeout. */
weft_status weft_check_timeout(const char *call, double seconds);

/** A communicator with no ranks yet, bound to its device. NULL if memory is short. */
struct weft_comm *weft_handle_new(const weft_config *config);

/** Blocks until all ranks have joined and agreed. A failure on one rank fails them all. */
weft_status weft_handle_connect(struct weft_comm *comm, const weft_unique_id *id, int rank,
                                int nranks);

/** Likewise for ranks that have found each other through another communicator. */
weft_status weft_handle_adopt(struct weft_comm *comm, const struct weft_subset *subset);

/** After a creation that has failed, be as weft_handle_new() left it. */
void weft_handle_reset(struct weft_comm *comm);

/** Fail this rank's running and queued work, and tell the others: WEFT_ABORTED or WEFT_REVOKED. */
void weft_handle_stop(struct weft_comm *comm, enum weft_presence how);

/** Fill in the operator and scalar of @p task from what the application passed. */
weft_status weft_resolve_op(struct weft_task *task);

/** Returns @p comm, or NULL if it is NULL or has been freed. */
static inline struct weft_comm *weft_comm_hold_unless_freed(struct weft_comm *comm)
{
    size_t references = comm ? comm->references : 0;

    while (references &&
           !atomic_compare_exchange_weak(&comm->references, &references, references + 1))
        continue;
    return references ? comm : NULL;
}

static inline void weft_comm_release_held(struct weft_comm *const *held)
{
    if (*held)
        weft_comm_release(*held);
}

/** First in a public call: an abort on another thread then frees @p comm only after its return. */
#define WEFT_HOLD_UNTIL_RETURN(comm)                                                               \
    struct weft_comm *held_comm __attribute__((cleanup(weft_comm_release_held), unused)) =         \
        weft_comm_hold_unless_freed((struct weft_comm *)(comm))

#endif
