#include "memory/window.h"

#include "base/clock.h"
#include "memory/memory.h"

#define POLL_SECONDS 100e-6
#define LAST_PUT_SECONDS 5.0

/* The second word of a key in a communicator's table. */
enum {
    BY_NUMBER,
    BY_ADDRESS
};

struct window {
    struct weft_window shown; /* first: its address is the application's handle */
    struct weft_comm *comm;
    const void *owner; /* NULL for the application, whose buffer it then is */
    struct weft_registration *registration;
    struct weft_mappings mappings;
    _Atomic size_t holds;
    struct weft_window_key *keys; /* by peer; NULL until one has answered */
    void *table_on_gpu;           /* or NULL */

    struct weft_list_node among_all;
    struct weft_hash_node by_number, by_address;
    struct weft_hash_node in_process, among_peers;
    struct weft_range_node range;
    struct weft_window_peer peers[];
};

/* The application's windows by address, and by communicator and number. */
static pthread_mutex_t process_lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_hash_table of_process;

weft_status weft_register_buffer(struct weft_comm *comm, void *buffer, size_t bytes,
                                 struct weft_registration **registration)
{
    const struct weft_accel *accel = &comm->accel;
    struct weft_extent extent = { .data = buffer, .bytes = bytes, .memory = WEFT_MEMORY_HOST };
    unsigned reach = 0;

    *registration = NULL;
    if (!comm->layout.host_memory) {
        weft_status status = accel->memory->examine(accel->context, buffer, bytes, &reach);
        if (status != WEFT_OK || !(reach & WEFT_BUFFER_ON_DEVICE) || !comm->registers)
            return status;
        bool exported = accel->memory->export_dmabuf &&
                        accel->memory->export_dmabuf(accel->context, buffer, bytes, &extent.dmabuf,
                                                     &extent.dmabuf_offset);
        extent.memory = exported ? WEFT_MEMORY_DMABUF : WEFT_MEMORY_DEVICE;
    }
    return comm->registers ? weft_mr_cache_add(&comm->memory->mr_cache, extent, registration)
                           : WEFT_OK;
}

/* Windows of one process */

static void introduce(struct window *window, const struct window *other, bool is_open)
{
    const struct weft_comm *comm = window->comm;
    int rank = other->comm->layout.rank;
    bool maps = is_open && weft_can_reach(comm, rank, weft_reach_of_applications(comm));

    __atomic_store_n(&window->peers[rank].here, maps ? other->shown.buffer : NULL,
                     __ATOMIC_RELAXED);
    __atomic_store_n(&window->peers[rank].bytes, other->shown.bytes, __ATOMIC_RELEASE);
}

static void introduce_to_peers(struct window *window, bool is_open)
{
    const struct weft_hash_node *own = &window->among_peers;

    for (const struct weft_hash_node *node = own->younger; node != own; node = node->younger) {
        struct window *other = WEFT_CONTAINER(node, struct window, among_peers);
        introduce(window, other, is_open);
        introduce(other, window, is_open);
    }
}

static struct weft_key address_key(const struct weft_window *window)
{
    return (struct weft_key){ (uintptr_t)window, BY_ADDRESS };
}

static bool list_in_process(struct window *window)
{
    struct weft_key of_peers = { weft_comm_hash(window->comm),
                                 BY_ADDRESS + 1ULL + window->shown.number };

    pthread_mutex_lock(&process_lock);
    bool is_listed = weft_hash_add(&of_process, &window->in_process, address_key(&window->shown)) &&
                     weft_hash_add(&of_process, &window->among_peers, of_peers);
    if (is_listed && weft_windows_need_no_exchange(window->comm))
        introduce_to_peers(window, true);
    pthread_mutex_unlock(&process_lock);
    return is_listed;
}

static void unlist(struct weft_hash_table *table, struct weft_hash_node *node)
{
    if (node->younger)
        weft_hash_remove(table, node);
}

static void unlist_in_process(struct window *window)
{
    pthread_mutex_lock(&process_lock);
    if (window->among_peers.younger && weft_windows_need_no_exchange(window->comm))
        introduce_to_peers(window, false);
    unlist(&of_process, &window->in_process);
    unlist(&of_process, &window->among_peers);
    pthread_mutex_unlock(&process_lock);
}

struct weft_comm *weft_window_owner(const struct weft_window *window)
{
    pthread_mutex_lock(&process_lock);
    const struct weft_hash_node *node = weft_hash_find(&of_process, address_key(window));
    struct weft_comm *owner = node ? WEFT_CONTAINER(node, struct window, in_process)->comm : NULL;
    pthread_mutex_unlock(&process_lock);
    return owner;
}

/* Opening and closing */

static struct window *new_window(struct weft_comm *comm, const void *owner)
{
    struct weft_windows *windows = &comm->memory->windows;
    struct window *window =
        calloc(1, sizeof(*window) + (size_t)comm->layout.nranks * sizeof(*window->peers));

    if (!window)
        return NULL;
    window->shown.peers = window->peers;
    window->comm = comm;
    window->owner = owner;
    pthread_mutex_lock(&windows->lock);
    weft_list_append(&windows->all, &window->among_all);
    if (!owner)
        windows->count++;
    pthread_mutex_unlock(&windows->lock);
    return window;
}

/* It comes before the exchange, since a peer may put as soon as that has ended there. */
static weft_status open_to_puts(struct window *window, void *buffer, size_t bytes, bool registers)
{
    struct weft_comm *comm = window->comm;
    struct weft_windows *windows = &comm->memory->windows;

    window->shown.buffer = buffer;
    window->shown.bytes = bytes;
    window->peers[comm->layout.rank] = (struct weft_window_peer){ .here = buffer, .bytes = bytes };
    weft_status status =
        registers ? weft_register_buffer(comm, buffer, bytes, &window->registration) : WEFT_OK;
    if (status != WEFT_OK)
        return status;
    pthread_mutex_lock(&windows->lock);
    window->shown.number = windows->next_number++;
    bool is_listed = weft_hash_add(&windows->table, &window->by_number,
                                   (struct weft_key){ window->shown.number, BY_NUMBER }) &&
                     (window->owner || weft_hash_add(&windows->table, &window->by_address,
                                                     address_key(&window->shown)));
    pthread_mutex_unlock(&windows->lock);
    return is_listed ? WEFT_OK : weft_fail_memory();
}

static void show_to_collectives(struct window *window)
{
    struct weft_comm *comm = window->comm;
    const struct weft_layout *layout = &comm->layout;

    if (layout->host_memory || layout->nhosts > 1 || layout->p2p_incapable ||
        !comm->runtime->core.windows)
        return;
    if (window->shown.is_mapped_by_all)
        weft_range_add(&comm->memory->windows.mapped, &window->range, window->shown.buffer,
                       window->shown.bytes);
    else
        weft_log(WEFT_LOG_WARN, "peers cannot map a window, so its data is staged; take its buffer "
                                "from weft_mem_alloc (ncclMemAlloc)");
}

weft_status weft_window_open(struct weft_comm *comm, void *buffer, size_t bytes,
                             struct weft_window **opened)
{
    struct window *window = new_window(comm, NULL);
    if (!window)
        return weft_fail_memory();

    weft_status status = open_to_puts(window, buffer, bytes, true);
    if (status == WEFT_OK && !comm->layout.host_memory)
        status = weft_map_virtual(comm, &window->shown, &window->mappings);
    if (status == WEFT_OK && !weft_windows_need_no_exchange(comm))
        status = weft_map_peers(comm, &comm->team, weft_reach_of_applications(comm), &window->shown,
                                &window->mappings);
    if (status == WEFT_OK && !list_in_process(window))
        status = weft_fail_memory();
    if (status != WEFT_OK) {
        weft_window_close(&window->shown);
        return status;
    }
    show_to_collectives(window);
    *opened = &window->shown;
    return WEFT_OK;
}

/* A rank that has declined instead has taken no number, and the ranks must go on alike. */
static void take_number_back(struct window *window, uint32_t number)
{
    struct weft_windows *windows = &window->comm->memory->windows;

    pthread_mutex_lock(&windows->lock);
    unlist(&windows->table, &window->by_number);
    window->by_number = (struct weft_hash_node){ 0 };
    windows->next_number = number;
    pthread_mutex_unlock(&windows->lock);
}

weft_status weft_window_reserve(struct weft_comm *comm, struct weft_reservation reservation,
                                struct weft_window **reserved)
{
    const struct weft_accel *accel = &comm->accel;
    struct window *window = new_window(comm, reservation.owner);
    weft_status status = WEFT_OK;
    void *buffer = NULL;

    if (!window)
        return weft_fail_memory();
    if (reservation.bytes)
        status = accel->gpu ? accel->memory->reserve(accel->context, WEFT_SPACE_EXCHANGE,
                                                     reservation.bytes, &buffer)
                            : accel->memory->alloc(accel->context, reservation.bytes, &buffer);
    uint32_t number = comm->memory->windows.next_number;
    if (status == WEFT_OK)
        status = open_to_puts(window, buffer, reservation.bytes, buffer && reservation.takes_puts);
    if (status == WEFT_OK)
        status = weft_map_peers(comm, reservation.team, reservation.reach, &window->shown,
                                &window->mappings);
    if (status == WEFT_OK) {
        *reserved = &window->shown;
        return WEFT_OK;
    }
    /* Freeing waits for every kernel on the GPU, so the memory goes with its owner's other windows.
     */
    take_number_back(window, number);
    return status;
}

const struct weft_mappings *weft_window_mappings(const struct weft_window *window)
{
    return &((const struct window *)window)->mappings;
}

weft_status weft_window_upload_once(struct weft_window *shown, const void *table, size_t bytes,
                                    const void **on_gpu)
{
    struct window *window = (struct window *)shown;
    const struct weft_accel *accel = &window->comm->accel;
    void *copy = window->table_on_gpu;

    weft_status status = copy ? WEFT_OK : accel->memory->alloc(accel->context, bytes, &copy);
    if (status == WEFT_OK && !window->table_on_gpu)
        status = accel->memory->upload(accel->context, copy, table, bytes);
    if (status == WEFT_OK)
        *on_gpu = window->table_on_gpu = copy;
    else if (copy)
        accel->memory->free(accel->context, copy);
    return status;
}

/* Once the communicator has failed, its links are closed within moments, which ends the holds. */
static void await_last_put(struct window *window)
{
    struct weft_comm *comm = window->comm;

    for (double until = weft_now() + LAST_PUT_SECONDS; window->holds; weft_sleep(POLL_SECONDS))
        if (weft_now() > until)
            weft_control_fail(comm->control,
                              weft_fail(WEFT_INVALID_USAGE, 0,
                                        "rank %d deregisters a window while a put into it has yet "
                                        "to end; wait for its signal first",
                                        comm->layout.rank));
}

void weft_window_close(struct weft_window *shown)
{
    struct window *window = (struct window *)shown;
    struct weft_comm *comm = window->comm;
    struct weft_windows *windows = &comm->memory->windows;
    const struct weft_accel *accel = &comm->accel;

    unlist_in_process(window);
    pthread_mutex_lock(&windows->lock);
    weft_list_remove(&windows->all, &window->among_all);
    unlist(&windows->table, &window->by_number);
    unlist(&windows->table, &window->by_address);
    if (!window->owner)
        windows->count--;
    pthread_mutex_unlock(&windows->lock);
    if (window->range.end)
        weft_range_remove(&windows->mapped, &window->range);

    await_last_put(window);
    weft_mr_cache_remove(&comm->memory->mr_cache, window->registration);
    if (window->table_on_gpu)
        accel->memory->free(accel->context, window->table_on_gpu);
    weft_unmap_peers(comm, &window->mappings);
    if (window->owner && accel->gpu)
        accel->memory->release(accel->context, WEFT_SPACE_EXCHANGE, shown->buffer);
    else if (window->owner && shown->buffer)
        accel->memory->free(accel->context, shown->buffer);
    free(window->keys);
    free(window);
}

void weft_windows_release(struct weft_comm *comm, const void *owner)
{
    for (struct weft_list_node *node = comm->memory->windows.all.first; node;) {
        struct window *window = WEFT_CONTAINER(node, struct window, among_all);
        node = node->next;
        if (window->owner == owner)
            weft_window_close(&window->shown);
    }
}

void weft_windows_free(struct weft_comm *comm)
{
    struct weft_windows *windows = &comm->memory->windows;

    weft_windows_release(comm, NULL);
    free((void *)windows->table.buckets);
}

/* Looking up */

bool weft_has_window(struct weft_comm *comm, const struct weft_window *window)
{
    struct weft_windows *windows = &comm->memory->windows;

    pthread_mutex_lock(&windows->lock);
    bool has = weft_hash_find(&windows->table, address_key(window)) != NULL;
    pthread_mutex_unlock(&windows->lock);
    return has;
}

const struct weft_window *weft_window_at(const struct weft_comm *comm, const void *data)
{
    struct weft_range_node *range = weft_range_covering(comm->memory->windows.mapped, data, 0);

    return range ? &WEFT_CONTAINER(range, struct window, range)->shown : NULL;
}

/* With the lock. */
static struct window *numbered(struct weft_windows *windows, uint32_t number)
{
    struct weft_hash_node *node =
        weft_hash_find(&windows->table, (struct weft_key){ number, BY_NUMBER });

    return node ? WEFT_CONTAINER(node, struct window, by_number) : NULL;
}

struct weft_window_key weft_window_key(struct weft_comm *comm, uint32_t number, int peer)
{
    struct weft_windows *windows = &comm->memory->windows;

    pthread_mutex_lock(&windows->lock);
    const struct window *window = numbered(windows, number);
    struct weft_window_key key = { .is_answered = !window };
    if (window && window->keys)
        key = window->keys[peer];
    pthread_mutex_unlock(&windows->lock);
    return key;
}

weft_status weft_window_keep_key(struct weft_comm *comm, uint32_t number, int peer,
                                 const struct weft_window_key *key)
{
    struct weft_windows *windows = &comm->memory->windows;

    pthread_mutex_lock(&windows->lock);
    struct window *window = numbered(windows, number);
    if (window && !window->keys)
        window->keys = calloc((size_t)comm->layout.nranks, sizeof(*key));
    bool lacks_memory = window && !window->keys;
    if (window && window->keys)
        window->keys[peer] = *key;
    pthread_mutex_unlock(&windows->lock);
    return lacks_memory ? weft_fail_memory() : WEFT_OK;
}

weft_status weft_window_find_and_hold(struct weft_comm *comm, uint32_t number,
                                      struct weft_window **window)
{
    struct weft_windows *windows = &comm->memory->windows;

    pthread_mutex_lock(&windows->lock);
    struct window *found = numbered(windows, number);
    *window = found ? &found->shown : NULL;
    if (found)
        weft_window_hold(*window);
    bool is_to_come = number >= windows->next_number;
    pthread_mutex_unlock(&windows->lock);
    return is_to_come ? WEFT_IN_PROGRESS : WEFT_OK;
}

void weft_window_hold(struct weft_window *window)
{
    ((struct window *)window)->holds++;
}

void weft_window_let_go(struct weft_window *window)
{
    ((struct window *)window)->holds--;
}
