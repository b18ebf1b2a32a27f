/* What a communicator can do, what it holds on its GPU, and how to give that back for a while. */
#ifndef WEFT_RESOURCES_H
#define WEFT_RESOURCES_H

#include <stdbool.h>
#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

struct weft_comm_properties {
    size_t size; /* set by the caller: later versions append fields */
    int rank, nranks, nhosts;
    int device;         /* an ordinal, or WEFT_DEVICE_HOST */
    const char *arch;   /* these two last as long as the communicator */
    const char *bus_id; /* NULL on the host */
    uint64_t hash;      /* equal on all its ranks, and no other communicator's */

    /*
     * Each run of so many ranks, from rank 0 on, is on one host and can map each other's windows.
     */
    int team_size;
    bool has_one_sided; /* the calls of weft/one_sided.h work */

    /* On GPUs: a team has its windows from weft_mem_alloc() evenly spaced; see weft/memory.h. */
    bool has_flat_windows;
};

/** Tell where a communicator is, and what it can do. */
WEFT_EXPORT weft_status weft_comm_get_properties(weft_comm *comm,
                                                 struct weft_comm_properties *properties);

/** In bytes of GPU memory. The application's own, from weft_mem_alloc() too, does not count. */
struct weft_memory_stats {
    size_t size;          /* set by the caller */
    uint64_t suspendable; /* what weft_comm_suspend() frees, or has freed */
    uint64_t persistent;
    bool is_suspended;
};

/** Tell how much GPU memory a communicator holds. */
WEFT_EXPORT weft_status weft_comm_memory_stats(weft_comm *comm, struct weft_memory_stats *stats);

/**
 * Free a communicator's buffers on the GPU for a while. All ranks call. It finishes queued work,
 * and takes no more until weft_comm_resume(). Windows, registrations and signals stay. A graph
 * holds the addresses of those buffers. So while any rank has one that was captured on this
 * communicator, they stay too, with a warning.
 */
WEFT_EXPORT weft_status weft_comm_suspend(weft_comm *comm);

/**
 * Take back the buffers that weft_comm_suspend() has freed. All ranks call. If the memory cannot be
 * had again, the communicator fails.
 */
WEFT_EXPORT weft_status weft_comm_resume(weft_comm *comm);

#ifdef __cplusplus
}
#endif

#endif
