#include "transfer/window.h"

weft_status weft_register_buffer(struct weft_comm *comm, void *buffer, size_t bytes,
                                 struct weft_registration **registration)
{
    const struct weft_accel_ops *accel = &comm->accel->ops.accel;
    struct weft_extent extent = { buffer, bytes, .memory = WEFT_MEMORY_HOST };
    unsigned reach = 0;

    *registration = NULL;
    if (!comm->layout.host_memory) {
        weft_status status = accel->examine(comm->accel->context, buffer, bytes, &reach);
        if (status != WEFT_OK || !(reach & WEFT_BUFFER_ON_DEVICE) || !comm->registers)
            return status;
        bool exported =
            accel->export_dmabuf && accel->export_dmabuf(comm->accel->context, buffer, bytes,
                                                         &extent.dmabuf, &extent.dmabuf_offset);
        extent.memory = exported ? WEFT_MEMORY_DMABUF : WEFT_MEMORY_DEVICE;
    }
    if (!comm->registers)
        return WEFT_OK;
    *registration = weft_mr_cache_add(comm->mr_cache, extent);
    return *registration ? WEFT_OK : weft_fail_memory();
}

/* Row r of the addresses says where rank r has mapped each rank's buffer, or 0. */
static weft_status map_peers(struct weft_comm *comm, struct weft_window *window)
{
    const struct weft_accel_ops *accel = &comm->accel->ops.accel;
    size_t nranks = (size_t)comm->layout.nranks;
    size_t own = (size_t)comm->layout.rank;
    struct weft_window_peer mine = { .address = (uintptr_t)window->view.buffer };

    if (!accel->share(comm->accel->context, window->view.buffer, window->view.bytes, &mine.shared))
        mine.shared.id = 0;
    weft_status status = weft_wireup_all_gather(&comm->wireup, &mine, window->peers, sizeof(mine));
    uint64_t *row = window->addresses + own * nranks;
    for (size_t rank = 0; rank < nranks; rank++) {
        struct weft_window_peer *peer = &window->peers[rank];
        peer->mapped = NULL;
        if (rank == own)
            row[rank] = mine.address;
        else if (status == WEFT_OK && peer->shared.id &&
                 accel->map(comm->accel->context, (int)rank, &peer->shared, &peer->mapped) ==
                     WEFT_OK)
            row[rank] = (uintptr_t)peer->mapped + (peer->address - peer->shared.address);
    }
    if (status == WEFT_OK)
        status =
            weft_wireup_all_gather(&comm->wireup, row, window->addresses, nranks * sizeof(*row));

    bool everywhere = status == WEFT_OK;
    for (size_t rank = 0; rank < nranks; rank++)
        everywhere &= (window->addresses[rank] = window->addresses[rank * nranks + own]) != 0;
    window->view.at_peer = everywhere ? window->addresses : NULL;
    if (status == WEFT_OK && !everywhere)
        weft_log(WEFT_LOG_WARN, "peers cannot map a window, so its data is staged; take its buffer "
                                "from weft_mem_alloc (ncclMemAlloc)");
    return status;
}

weft_status weft_window_open(struct weft_comm *comm, void *buffer, size_t bytes,
                             struct weft_window **window)
{
    const struct weft_layout *layout = &comm->layout;
    size_t nranks = (size_t)layout->nranks;
    struct weft_window *made = calloc(1, sizeof(*made));

    if (!made)
        return weft_fail_memory();
    *made = (struct weft_window){ .next = comm->windows, .view = { buffer, bytes, NULL } };
    comm->windows = made;
    weft_status status = weft_register_buffer(comm, buffer, bytes, &made->registration);
    if (status == WEFT_OK && !layout->host_memory && layout->nhosts == 1 &&
        !layout->p2p_incapable && comm->runtime->core.windows) {
        made->peers = calloc(nranks, sizeof(*made->peers));
        made->addresses = calloc(nranks * nranks, sizeof(uint64_t));
        weft_wireup_resume(&comm->wireup, false);
        status = made->peers && made->addresses ? map_peers(comm, made) : weft_fail_memory();
    }
    if (status == WEFT_OK)
        *window = made;
    else
        weft_window_close(comm, made);
    return status;
}

bool weft_window_close(struct weft_comm *comm, struct weft_window *window)
{
    struct weft_window **at = &comm->windows;

    while (*at && *at != window)
        at = &(*at)->next;
    if (!*at)
        return false;
    *at = window->next;
    comm->windows_closed++;
    weft_mr_cache_remove(comm->mr_cache, window->registration);
    for (int rank = 0; window->peers && rank < comm->layout.nranks; rank++)
        if (window->peers[rank].mapped)
            comm->accel->ops.accel.unmap(comm->accel->context, window->peers[rank].mapped,
                                         window->peers[rank].shared.bytes);
    free(window->peers);
    free(window->addresses);
    free(window);
    return true;
}

void weft_windows_free(struct weft_comm *comm)
{
    while (comm->windows)
        weft_window_close(comm, comm->windows);
}
