#include "memory/window.h"

#include <sys/mman.h>

#include "comm/placement.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_window *windows_of_process;

weft_status weft_register_buffer(struct weft_comm *comm, void *buffer, size_t bytes,
                                 struct weft_registration **registration)
{
    const struct weft_accel *accel = &comm->accel;
    struct weft_extent extent = { buffer, bytes, .memory = WEFT_MEMORY_HOST };
    unsigned reach = 0;

    *registration = NULL;
    if (!comm->layout.host_memory) {
        weft_status status = accel->memory->examine(comm->accel.context, buffer, bytes, &reach);
        if (status != WEFT_OK || !(reach & WEFT_BUFFER_ON_DEVICE) || !comm->registers)
            return status;
        bool exported = accel->memory->export_dmabuf &&
                        accel->memory->export_dmabuf(comm->accel.context, buffer, bytes,
                                                     &extent.dmabuf, &extent.dmabuf_offset);
        extent.memory = exported ? WEFT_MEMORY_DMABUF : WEFT_MEMORY_DEVICE;
    }
    if (!comm->registers)
        return WEFT_OK;
    *registration = weft_mr_cache_add(comm->mr_cache, extent);
    return *registration ? WEFT_OK : weft_fail_memory();
}

bool weft_may_map_window(const struct weft_comm *comm, int peer)
{
    return comm->runtime->core.windows && comm->host_of[peer] == comm->host_of[comm->layout.rank] &&
           (comm->layout.host_memory ? !comm->layout.p2p_too_far
                                     : comm->placement->is_capable[peer]);
}

/* Whether collectives may read it where it lies, which takes every rank's having mapped it. */
static bool serves_collectives(const struct weft_comm *comm)
{
    return !comm->layout.host_memory && comm->layout.nhosts == 1 && !comm->layout.p2p_incapable &&
           comm->runtime->core.windows;
}

/* A thread may register such ranks' windows one by one, so they find each other without waiting. */
static bool needs_no_exchange(const struct weft_comm *comm)
{
    return comm->layout.host_memory && comm->layout.nprocesses == 1;
}

static void introduce(struct weft_window *window, const struct weft_window *other, bool is_open)
{
    int rank = other->comm->layout.rank;

    window->peers[rank].bytes = other->view.bytes;
    window->peers[rank].at =
        is_open && weft_may_map_window(window->comm, rank) ? (char *)other->view.buffer : NULL;
}

static void list_in_process(struct weft_window *window, bool is_open)
{
    const struct weft_comm *comm = window->comm;
    struct weft_window **at = &windows_of_process;

    pthread_mutex_lock(&lock);
    while (*at) {
        struct weft_window *other = *at;
        if (other == window) {
            *at = other->next_in_process;
            continue;
        }
        if (needs_no_exchange(comm) && other->number == window->number &&
            memcmp(other->comm->wireup.id.rendezvous.secret, comm->wireup.id.rendezvous.secret,
                   sizeof(comm->wireup.id.rendezvous.secret)) == 0 &&
            other->comm->wireup.id.rendezvous.port == comm->wireup.id.rendezvous.port) {
            introduce(window, other, is_open);
            introduce(other, window, is_open);
        }
        at = &other->next_in_process;
    }
    if (is_open)
        *at = window;
    pthread_mutex_unlock(&lock);
}

struct weft_comm *weft_window_owner(const struct weft_window *window)
{
    pthread_mutex_lock(&lock);
    const struct weft_window *found = windows_of_process;
    while (found && found != window)
        found = found->next_in_process;
    struct weft_comm *owner = found ? found->comm : NULL;
    pthread_mutex_unlock(&lock);
    return owner;
}

/* Where the buffer of @p rank now is, or NULL. The host's accelerator maps for reading only. */
static char *map_peer(struct weft_window *window, int rank)
{
    const struct weft_comm *comm = window->comm;
    const struct weft_peer_memory *theirs = &window->buffers[rank];
    bool on_host = comm->layout.host_memory;
    void *at = NULL;

    if (on_host && comm->process_of[rank] == comm->process_of[comm->layout.rank])
        return (char *)(uintptr_t)theirs->address; /* NOLINT(performance-no-int-to-ptr) */
    weft_map_peer(&comm->accel, window->buffers, rank, &at);
    if (at && on_host && mprotect(theirs->base, theirs->shared.bytes, PROT_READ | PROT_WRITE) != 0)
        return NULL;
    return at;
}

/* Row r of the addresses says where rank r has mapped each rank's buffer, or 0. */
static weft_status show_to_collectives(struct weft_window *window)
{
    struct weft_comm *comm = window->comm;
    size_t nranks = (size_t)comm->layout.nranks;
    size_t own = (size_t)comm->layout.rank;

    weft_status status = weft_wireup_all_gather(&comm->wireup, window->addresses + own * nranks,
                                                window->addresses, nranks * sizeof(uint64_t));
    bool everywhere = status == WEFT_OK;
    for (size_t rank = 0; rank < nranks; rank++)
        everywhere &= (window->addresses[rank] = window->addresses[rank * nranks + own]) != 0;
    window->view.at_peer = everywhere ? window->addresses : NULL;
    if (status == WEFT_OK && !everywhere)
        weft_log(WEFT_LOG_WARN, "peers cannot map a window, so its data is staged; take its buffer "
                                "from weft_mem_alloc (ncclMemAlloc)");
    return status;
}

static weft_status exchange(struct weft_window *window)
{
    struct weft_comm *comm = window->comm;
    const struct weft_layout *layout = &comm->layout;
    const struct weft_accel *accel = &comm->accel;
    bool shares = !layout->host_memory ||
                  (layout->nprocesses > layout->nhosts && weft_may_map_window(comm, layout->rank));
    weft_status status = WEFT_OK;

    weft_wireup_resume(&comm->wireup, false);
    if (shares && layout->host_memory)
        status = accel->memory->meet_peers(comm->accel.context, &comm->team);
    if (status != WEFT_OK)
        return status;
    status = weft_share_with_peers(&comm->team, shares ? &comm->accel : NULL, window->view.buffer,
                                   window->view.bytes, window->buffers);
    for (int rank = 0; rank < layout->nranks && status == WEFT_OK; rank++) {
        char *at = window->peers[rank].at;
        if (!at && (window->addresses || weft_may_map_window(comm, rank)))
            at = map_peer(window, rank);
        if (weft_may_map_window(comm, rank))
            window->peers[rank].at = at;
        window->peers[rank].bytes = window->buffers[rank].bytes;
        if (window->addresses)
            window->addresses[layout->rank * layout->nranks + rank] = (uintptr_t)at;
    }
    return status == WEFT_OK && window->addresses ? show_to_collectives(window) : status;
}

weft_status weft_window_open(struct weft_comm *comm, void *buffer, size_t bytes,
                             struct weft_window **window)
{
    size_t nranks = (size_t)comm->layout.nranks;
    struct weft_window *made = calloc(1, sizeof(*made) + nranks * sizeof(*made->peers));

    if (!made)
        return weft_fail_memory();
    *made = (struct weft_window){ .next = comm->windows,
                                  .comm = comm,
                                  .number = (uint32_t)comm->windows_closed,
                                  .view = { buffer, bytes, NULL } };
    for (const struct weft_window *open = comm->windows; open; open = open->next)
        made->number++;
    made->peers[comm->layout.rank].at = buffer;
    made->peers[comm->layout.rank].bytes = bytes;
    comm->windows = made;
    weft_status status = weft_register_buffer(comm, buffer, bytes, &made->registration);
    if (status == WEFT_OK && !needs_no_exchange(comm)) {
        made->buffers = calloc(nranks, sizeof(*made->buffers));
        made->addresses =
            serves_collectives(comm) ? calloc(nranks * nranks, sizeof(uint64_t)) : NULL;
        status = made->buffers && (made->addresses || !serves_collectives(comm))
                     ? exchange(made)
                     : weft_fail_memory();
    }
    if (status != WEFT_OK) {
        weft_window_close(comm, made);
        return status;
    }
    list_in_process(made, true);
    *window = made;
    return WEFT_OK;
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
    list_in_process(window, false);
    weft_mr_cache_remove(comm->mr_cache, window->registration);
    weft_unmap_peers(&comm->accel, window->buffers, comm->layout.nranks);
    free(window->buffers);
    free(window->addresses);
    free(window);
    return true;
}

void weft_windows_free(struct weft_comm *comm)
{
    while (comm->windows)
        weft_window_close(comm, comm->windows);
}
