/* A communicator's windows: the application's, and those that components and the core reserve. */
#ifndef WEFT_MEMORY_WINDOW_H
#define WEFT_MEMORY_WINDOW_H

#include "base/hash_table.h"
#include "base/list.h"
#include "memory/mapping.h"
#include "memory/mr_cache.h"
#include <weft/range_tree.h>

#define WEFT_MOST_WINDOWS 65536

/** All zero is ready for use. */
struct weft_windows {
    pthread_mutex_t lock; /* the thread that takes puts looks windows up too */
    struct weft_list all;
    struct weft_hash_table table;   /* by number, and the application's also by address */
    struct weft_range_node *mapped; /* the application's that collectives can use in place */
    uint32_t next_number;
    _Atomic size_t count; /* of the application's */
};

/** Register a buffer for the nets. *registration is NULL if none of them needs it. */
weft_status weft_register_buffer(struct weft_comm *comm, void *buffer, size_t bytes,
                                 struct weft_registration **registration);

/** A thread may register such ranks' windows one by one, so they find each other without waiting.
 */
static inline bool weft_windows_need_no_exchange(const struct weft_comm *comm)
{
    return comm->layout.host_memory && comm->layout.nprocesses == 1;
}

/** The application's. Collective, except among such ranks. */
weft_status weft_window_open(struct weft_comm *comm, void *buffer, size_t bytes,
                             struct weft_window **window);

struct weft_reservation {
    const void *owner;
    struct weft_team *team;
    size_t bytes; /* may be 0 */
    enum weft_reach reach;
    bool takes_puts;
};

/** Collective. A window of zeroed memory of the communicator's own. */
weft_status weft_window_reserve(struct weft_comm *comm, struct weft_reservation reservation,
                                struct weft_window **window);

const struct weft_mappings *weft_window_mappings(const struct weft_window *window);

/** Copy @p table to GPU memory that lasts as long as the window. Later calls give that copy. */
weft_status weft_window_upload_once(struct weft_window *window, const void *table, size_t bytes,
                                    const void **on_gpu);

/** Returns once no put is on its way into it. */
void weft_window_close(struct weft_window *window);

/** Close all that @p owner has reserved. */
void weft_windows_release(struct weft_comm *comm, const void *owner);

/** Close the application's. All others have been released. */
void weft_windows_free(struct weft_comm *comm);

/* Of the application's windows. @p window may be any pointer. */

/** NULL unless it is registered. */
struct weft_comm *weft_window_owner(const struct weft_window *window);

/** The same for one communicator, without a lock that all share. */
bool weft_has_window(struct weft_comm *comm, const struct weft_window *window);

/** A window that holds @p data and that every peer has mapped, or NULL. */
const struct weft_window *weft_window_at(const struct weft_comm *comm, const void *data);

/* For puts that go. */

/** What a peer has said when asked for the key by which the net can put into its side of a window.
 */
struct weft_window_key {
    bool is_answered, exists;
    struct weft_net_key key;
};

/** A window that this rank has closed has no key. */
struct weft_window_key weft_window_key(struct weft_comm *comm, uint32_t number, int peer);
weft_status weft_window_keep_key(struct weft_comm *comm, uint32_t number, int peer,
                                 const struct weft_window_key *key);

/* For puts that come. */

/** Keep it from closing. WEFT_IN_PROGRESS if it is still to come; *window is NULL if it is gone. */
weft_status weft_window_find_and_hold(struct weft_comm *comm, uint32_t number,
                                      struct weft_window **window);
void weft_window_hold(struct weft_window *window);
void weft_window_let_go(struct weft_window *window);

#endif
