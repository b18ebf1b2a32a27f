/* A communicator's state for one-sided calls, which the files of this folder share. */
#ifndef WEFT_RMA_STATE_H
#define WEFT_RMA_STATE_H

#include "diagnosis/stall.h"
#include "memory/window.h"
#include "rma/shared.h"
#include "select/table.h"

/** A call's arguments. */
struct weft_rma_call {
    enum weft_rma_kind {
        WEFT_RMA_PUT,
        WEFT_RMA_SIGNAL,
        WEFT_RMA_WAIT_SIGNAL,
        WEFT_RMA_KINDS
    } kind;
    int peer, signal;
    const char *from;
    uint64_t count; /* bytes, or signals to wait for */
    uint32_t window;
    uint64_t offset;
};

static inline struct weft_rma_call weft_rma_unpack(int kind, const struct weft_call *call)
{
    const struct weft_one_sided_arguments *arguments = &call->one_sided;

    return (struct weft_rma_call){ .kind = (enum weft_rma_kind)kind,
                                   .peer = call->peer,
                                   .signal = arguments->signal,
                                   .from = call->send,
                                   .count = arguments->signals +
                                            call->count * weft_type_size(call->type),
                                   .window = arguments->window ? arguments->window->number : 0,
                                   .offset = arguments->offset };
}

struct weft_rma_peer {
    struct weft_rma_link *links[2]; /* by whether they send; NULL until needed */
    char *loss;                     /* why nothing more can come from it, or NULL */

    /* On a GPU. */
    struct weft_rma_counter *counters; /* its own, if this rank's kernels store to them */
};

/** A piece for which a GPU's ring has no room, since no kernel is waiting. */
struct weft_rma_parked {
    struct weft_rma_parked *next;
    struct weft_rma_header header;
    char data[];
};

struct weft_rma {
    struct weft_comm *comm;
    struct weft_module module;
    struct weft_choice choices[WEFT_RMA_KINDS];
    void *kernel;
    struct weft_rma_rings *rings;
    struct weft_rma_counter *counters;
    struct weft_peer_memory *counters_of; /* each rank, on a GPU */
    size_t device_bytes;

    pthread_t thread;
    bool has_thread;
    _Atomic bool stopping;
    _Atomic bool is_driven; /* lately, by a call on the host, which the thread then leaves it to */

    /* The call that is running on the host. */
    struct weft_rma_call call;
    bool is_staged;

    pthread_mutex_t lock;                     /* for all the rest */
    WEFT_ARRAY(struct weft_window *) windows; /* by number; NULL once deregistered */
    WEFT_ARRAY(struct weft_rma_net {
        const struct weft_module *module;
        void *context;
    })
    nets;
    WEFT_ARRAY(int) senders;
    double asked_at;      /* when the peers' requests for links were last looked for */
    uint64_t seen_events; /* of the control thread, by then */
    uint64_t posted;      /* pieces of the outgoing ring */
    void *requests[WEFT_RMA_SLOTS];
    struct weft_rma_parked *parked, *last_parked;
    size_t parked_bytes;
    struct weft_rma_peer peers[];
};

static inline struct weft_rma_counter *weft_rma_counter(struct weft_rma_counter *counters, int peer,
                                                        int signal)
{
    return &counters[(size_t)peer * WEFT_SIGNALS + (size_t)signal];
}

static inline uint64_t weft_rma_ring_count(const struct weft_rma_ring *ring)
{
    uint64_t emptied = __atomic_load_n(&ring->emptied, __ATOMIC_ACQUIRE);
    return __atomic_load_n(&ring->filled, __ATOMIC_ACQUIRE) - emptied;
}

/** NULL if it has been deregistered, or is still to come. */
static inline struct weft_window *weft_rma_window(const struct weft_rma *rma, uint32_t number)
{
    return number < rma->windows.count ? rma->windows.items[number] : NULL;
}

#endif
