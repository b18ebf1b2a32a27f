/* The one owner of a communicator's peer memory, its registrations and what its graphs hold. */
#ifndef WEFT_MEMORY_MEMORY_H
#define WEFT_MEMORY_MEMORY_H

#include "memory/graphs.h"
#include "memory/loans.h"
#include "memory/mr_cache.h"
#include "memory/window.h"

/** See weft_comm_at_close(). */
struct weft_closer {
    struct weft_closer *next;
    void (*call)(void *argument);
    void *argument;
};

/** All zero is ready for use. */
struct weft_memory {
    struct weft_mr_cache mr_cache;
    struct weft_windows windows;
    struct weft_graphs graphs;
    struct weft_loans loans;
    struct weft_closer *closers;          /* the latest first */
    struct weft_own_kernels *own_kernels; /* NULL until the application asks */
    uint32_t *_Atomic users_abort_flag;   /* of weft/extension.h, or NULL */
};

/** Raise that flag if the time has come. It never calls the driver. */
static inline void weft_release_users_kernels(const struct weft_comm *comm)
{
    uint32_t *flag = comm->memory->users_abort_flag;
    bool has_loss = weft_error_status(&comm->health.loss) != WEFT_OK;

    if (!flag || __atomic_load_n(flag, __ATOMIC_RELAXED))
        return;
    if (has_loss) /* no call of Weft's may be there to say so */
        weft_log(WEFT_LOG_ERROR, "rank %d ends the waits of the program's kernels: %s",
                 comm->layout.rank, comm->health.loss.text);
    if (has_loss || weft_accel_is_aborted(&comm->accel.properties) ||
        weft_error_status(&comm->health.failure) != WEFT_OK)
        __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
}

#endif
