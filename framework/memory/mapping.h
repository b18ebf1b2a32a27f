/*
 * The one exchange by which ranks map each other's buffers. A mapping that fails is no error: the
 * peer's `here` stays NULL, all ranks hear of it, and the data takes another way.
 */
#ifndef WEFT_MEMORY_MAPPING_H
#define WEFT_MEMORY_MAPPING_H

#include <weft/memory.h>

#include "comm/comm.h"

/** Which of the ranks on this host to map. */
enum weft_reach {
    WEFT_REACH_NONE,
    WEFT_REACH_NEAR,     /* those within the P2P level */
    WEFT_REACH_POSSIBLE, /* on GPUs, also those beyond it that the hardware can reach */
};

bool weft_can_reach(const struct weft_comm *comm, int peer, enum weft_reach reach);

static inline enum weft_reach weft_reach_of_applications(const struct weft_comm *comm)
{
    return comm->runtime->core.windows ? WEFT_REACH_POSSIBLE : WEFT_REACH_NONE;
}

/** Each run of so many ranks, from rank 0 on, can map each other's windows. */
int weft_team_size(const struct weft_comm *comm);

/** All zero holds nothing. */
struct weft_mappings {
    struct weft_mapping *by_rank;
    void *of_virtual; /* the accelerator's, or NULL */

    /* On GPUs, alike on all ranks. */
    bool has_gaps;    /* some rank has not mapped some other of its host */
    bool has_refusal; /* by the driver, to the first of these ranks, of the second's memory */
    int refused, refuser;
};

/** Collective, before weft_map_peers(), for an application's window on GPUs. */
weft_status weft_map_virtual(struct weft_comm *comm, struct weft_window *window,
                             struct weft_mappings *mappings);

/** Collective. Fill window->peers, given the rest of @p window. Its buffer may be NULL. */
weft_status weft_map_peers(struct weft_comm *comm, struct weft_team *team, enum weft_reach reach,
                           struct weft_window *window, struct weft_mappings *mappings);

void weft_unmap_peers(const struct weft_comm *comm, struct weft_mappings *mappings);

#endif
