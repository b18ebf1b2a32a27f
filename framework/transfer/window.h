/* Buffers that the application has registered: with the nets, and as windows with the peers. */
#ifndef WEFT_TRANSFER_WINDOW_H
#define WEFT_TRANSFER_WINDOW_H

#include "comm/comm.h"
#include "transfer/mr_cache.h"

struct weft_window {
    struct weft_window *next;
    struct weft_window_view view; /* at_peer is NULL unless every rank has mapped it */
    struct weft_registration *registration;
    struct weft_window_peer {
        struct weft_shared shared;
        uint64_t address;
        void *mapped;
    } * peers;
    uint64_t *addresses;
};

/** Register a buffer for the nets. *registration is NULL if none of them needs it. */
weft_status weft_register_buffer(struct weft_comm *comm, void *buffer, size_t bytes,
                                 struct weft_registration **registration);

/** Collective, among GPUs of one host. */
weft_status weft_window_open(struct weft_comm *comm, void *buffer, size_t bytes,
                             struct weft_window **window);

/** False if @p window is not of @p comm. */
bool weft_window_close(struct weft_comm *comm, struct weft_window *window);
void weft_windows_free(struct weft_comm *comm);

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
