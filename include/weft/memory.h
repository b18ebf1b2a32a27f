/*
 * A window is a buffer of each rank that the other ranks may reach. The application registers its
 * own, and a component reserves one through its communicator's services. The core alone maps and
 * unmaps them.
 */
#ifndef WEFT_MEMORY_H
#define WEFT_MEMORY_H

#include <stdbool.h>
#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

struct weft_window_peer {
    char *here;     /* where this rank can load and store the peer's buffer, or NULL */
    uint64_t there; /* on GPUs: the address at which the peer has this rank's buffer, or 0 */
    size_t bytes;   /* of the peer's buffer */
};

struct weft_window {
    uint32_t number; /* the same on all ranks, and never used again */
    void *buffer;
    size_t bytes;
    bool is_mapped_by_all;          /* on GPUs: every rank has a `here` for every other */
    struct weft_window_peer *peers; /* by rank, with this one */

    /*
     * Of the application's windows on GPUs. Rank i of this rank's team (see weft/resources.h) has
     * its buffer at flat + i * stride, and the stride is a multiple of 4 GiB. NULL if they do not
     * lie so.
     */
    char *flat;
    size_t stride;
};

/**
 * Ranks on the host that share one process register without waiting for each other, so there read a
 * peer with this. Its `bytes` is 0 until that rank has registered.
 */
static inline struct weft_window_peer weft_window_peer(const struct weft_window *window, int rank)
{
    struct weft_window_peer peer = { 0, 0, 0 };

    peer.bytes = __atomic_load_n(&window->peers[rank].bytes, __ATOMIC_ACQUIRE);
    peer.here = __atomic_load_n(&window->peers[rank].here, __ATOMIC_RELAXED);
    peer.there = window->peers[rank].there;
    return peer;
}

/** Flags of a window that a component reserves. */
enum {
    WEFT_WINDOW_TAKES_PUTS = 1 << 0, /* register it with the nets, for GPUDirect */
};

#ifdef __cplusplus
}
#endif

#endif
