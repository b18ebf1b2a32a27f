#include "memory/loans.h"

#include "memory/memory.h"

/* For the peers to unmap, so that the application can free the memory and have it at once. */
#define DEREGISTER_SECONDS 0.1

struct registered {
    struct weft_range_node range;
    struct weft_hash_node handle;
    const struct weft_window *loan;
    void *for_nets;
    bool is_used;
};

struct captured {
    struct weft_holding holding; /* first */
    const struct weft_accel *accel;
    const struct weft_window *loan;
};

/* Within one process, the ranks use each other's buffers where they lie. */
weft_status weft_loans_open(struct weft_comm *comm)
{
    const struct weft_layout *layout = &comm->layout;
    struct weft_loans *loans = &comm->memory->loans;

    if (layout->host_memory || !comm->accel.memory->loans || layout->nprocesses <= layout->nhosts ||
        layout->p2p_too_far)
        return WEFT_OK;
    for (int rank = 0; rank < layout->nranks; rank++)
        loans->lends |= comm->host_of[rank] == comm->host_of[layout->rank] &&
                        comm->process_of[rank] != comm->process_of[layout->rank];
    loans->is_open = true;
    return comm->accel.memory->loans->open(comm->accel.context, &comm->team);
}

static void end_registered(struct weft_comm *comm, struct registered *registered, double seconds)
{
    comm->accel.memory->loans->recall(comm->accel.context, registered->loan, seconds);
    free(registered);
}

void weft_loans_close(struct weft_comm *comm)
{
    struct weft_loans *loans = &comm->memory->loans;

    while (loans->registered) {
        struct registered *registered = WEFT_CONTAINER(loans->registered, struct registered, range);
        weft_range_remove(&loans->registered, &registered->range);
        end_registered(comm, registered, 0);
    }
    free((void *)loans->handles.buckets);
    if (loans->is_open)
        comm->accel.memory->loans->close(comm->accel.context);
}

static struct weft_key key_of(const void *handle)
{
    return (struct weft_key){ .low = (uintptr_t)handle };
}

void weft_lend_registered(struct weft_comm *comm, const void *buffer, size_t bytes, void **handle)
{
    const struct weft_accel *accel = &comm->accel;
    struct weft_loans *loans = &comm->memory->loans;
    struct registered *made = loans->lends ? calloc(1, sizeof(*made)) : NULL;

    if (!made || !(made->loan = accel->memory->loans->lend(accel->context, buffer, bytes, false))) {
        free(made);
        return;
    }
    made->for_nets = *handle;
    pthread_mutex_lock(&loans->lock);
    bool is_listed = weft_hash_add(&loans->handles, &made->handle, key_of(made));
    if (is_listed)
        weft_range_add(&loans->registered, &made->range, buffer, bytes);
    loans->has_had_registered = true;
    pthread_mutex_unlock(&loans->lock);
    if (is_listed)
        *handle = made;
    else
        end_registered(comm, made, 0);
}

void *weft_recall_registered(struct weft_comm *comm, void *handle,
                             void (*drain)(struct weft_comm *comm))
{
    struct weft_loans *loans = &comm->memory->loans;
    struct registered *registered = handle;

    pthread_mutex_lock(&loans->lock);
    bool is_ours = weft_hash_find(&loans->handles, key_of(handle)) != NULL;
    if (is_ours) {
        weft_hash_remove(&loans->handles, &registered->handle);
        weft_range_remove(&loans->registered, &registered->range);
    }
    pthread_mutex_unlock(&loans->lock);
    if (!is_ours)
        return handle;
    void *for_nets = registered->for_nets;
    if (registered->is_used)
        drain(comm);
    end_registered(comm, registered, DEREGISTER_SECONDS);
    return for_nets;
}

static const struct weft_window *find_registered(struct weft_comm *comm, const void *buffer,
                                                 size_t bytes)
{
    struct weft_loans *loans = &comm->memory->loans;

    pthread_mutex_lock(&loans->lock);
    struct weft_range_node *range = weft_range_covering(loans->registered, buffer, bytes);
    struct registered *found = range ? WEFT_CONTAINER(range, struct registered, range) : NULL;
    bool holds =
        found && comm->accel.memory->loans->holds(comm->accel.context, found->loan, buffer, bytes);
    if (holds)
        found->is_used = true;
    const struct weft_window *loan = holds ? found->loan : NULL;
    pthread_mutex_unlock(&loans->lock);
    return loan;
}

static void end_captured(struct weft_holding *holding)
{
    struct captured *captured = (struct captured *)holding;

    captured->accel->memory->loans->recall(captured->accel->context, captured->loan, 0);
    free(captured);
}

const struct weft_window *weft_loan_for(struct weft_comm *comm, struct weft_graph *graph,
                                        const void *buffer, size_t bytes)
{
    const struct weft_accel *accel = &comm->accel;

    if (!comm->memory->loans.lends || !bytes)
        return NULL;
    if (!graph)
        return find_registered(comm, buffer, bytes);
    struct captured *made = malloc(sizeof(*made));
    bool is_registered = find_registered(comm, buffer, bytes) != NULL;
    const struct weft_window *loan =
        made ? accel->memory->loans->lend(accel->context, buffer, bytes, !is_registered) : NULL;
    if (!loan) {
        free(made);
        return NULL;
    }
    *made = (struct captured){ .holding.release = end_captured, .accel = accel, .loan = loan };
    weft_graph_hold(&comm->memory->graphs, graph, &made->holding);
    return loan;
}
