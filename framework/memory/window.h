/* Buffers that the application has registered: with the nets, and as windows with the peers. */
#ifndef WEFT_MEMORY_WINDOW_H
#define WEFT_MEMORY_WINDOW_H

#include <weft/peer_memory.h>

#include "comm/comm.h"
#include "memory/mr_cache.h"

struct weft_window {
    struct weft_window *next, *next_in_process;
    struct weft_comm *comm;
    uint32_t number;              /* in the order of registration, so the same on all ranks */
    struct weft_window_view view; /* at_peer is NULL unless every rank has mapped it */
    struct weft_registration *registration;
    struct weft_peer_memory *buffers; /* of each rank; NULL if they needed no exchange */
    uint64_t *addresses;
    struct weft_window_peer {
        _Atomic(char *) at;   /* where this rank may load and store its buffer, or NULL */
        _Atomic size_t bytes; /* 0 while it is not known */
    } peers[];
};

/** Register a buffer for the nets. *registration is NULL if none of them needs it. */
weft_status weft_register_buffer(struct weft_comm *comm, void *buffer, size_t bytes,
                                 struct weft_registration **registration);

/** Collective, except among ranks on host memory that are all in one process. */
weft_status weft_window_open(struct weft_comm *comm, void *buffer, size_t bytes,
                             struct weft_window **window);

/** False if @p window is not of @p comm. */
bool weft_window_close(struct weft_comm *comm, struct weft_window *window);
void weft_windows_free(struct weft_comm *comm);

/** NULL unless @p window, which may be any pointer, is registered. */
struct weft_comm *weft_window_owner(const struct weft_window *window);

/** Whether the settings and the machine let this rank use the memory of @p peer. */
bool weft_may_map_window(const struct weft_comm *comm, int peer);

static inline char *weft_window_at_peer(const struct weft_window *window, int peer)
{
    return window->peers[peer].at;
}

/** @p window may be any pointer. Unlike weft_window_owner(), it takes no lock. */
static inline bool weft_has_window(const struct weft_comm *comm, const struct weft_window *window)
{
    const struct weft_window *each = comm->windows;

    while (each && each != window)
        each = each->next;
    return each != NULL;
}

/** The window that holds @p data and that the peers reach, or NULL. */
static inline const struct weft_window_view *weft_window_at(const struct weft_comm *comm,
                                                            const void *data)
{
    for (const struct weft_window *each = comm->windows; each; each = each->next)
        if (each->view.at_peer && (uintptr_t)data - (uintptr_t)each->view.buffer < each->view.bytes)
            return &each->view;
    return NULL;
}

#endif
