#include "rma/rma.h"

#include <sys/mman.h>

#include "rma/link.h"
#include "rma/on_gpu.h"
#include "rma/on_host.h"
#include "rma/progress.h"
#include "rma/thread.h"

bool weft_rma_is_possible(const struct weft_comm *comm)
{
    return comm->layout.host_memory || weft_rma_has_kernel(comm);
}

/* The rings are mapped, so that only the pages that get used cost anything. */
static weft_status open_on_host(struct weft_rma *rma)
{
    void *rings =
        mmap(NULL, sizeof(*rma->rings), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    rma->rings = rings == MAP_FAILED ? NULL : rings;
    rma->counters = calloc((size_t)rma->comm->layout.nranks * WEFT_SIGNALS, sizeof(*rma->counters));
    return rma->rings && rma->counters ? WEFT_OK : weft_fail_memory();
}

static void pose_as_component(struct weft_rma *rma)
{
    static const char *const names[WEFT_RMA_KINDS] = { "put_signal", "signal", "wait_signal" };

    rma->module = (struct weft_module){ .kind = WEFT_KIND_COLL,
                                        .name = "rma",
                                        .state = WEFT_MODULE_READY,
                                        .ops.coll = { .size = sizeof(struct weft_coll_ops),
                                                      .start = weft_rma_start_on_host,
                                                      .progress = weft_rma_progress_on_host,
                                                      .enqueue = weft_rma_enqueue },
                                        .context = rma };
    for (int kind = 0; kind < WEFT_RMA_KINDS; kind++)
        rma->choices[kind] = (struct weft_choice){
            .offer = { .op_class = WEFT_CLASS_PUT, .algorithm = kind, .name = names[kind] },
            .module = &rma->module
        };
}

weft_status weft_rma_open(struct weft_comm *comm)
{
    if (comm->rma || !weft_rma_is_possible(comm))
        return WEFT_OK;
    struct weft_rma *rma =
        calloc(1, sizeof(*rma) + (size_t)comm->layout.nranks * sizeof(struct weft_rma_peer));
    if (!rma)
        return weft_fail_memory();
    comm->rma = rma;
    rma->comm = comm;
    pthread_mutex_init(&rma->lock, NULL);
    pose_as_component(rma);
    weft_status status = comm->layout.host_memory ? open_on_host(rma) : weft_rma_open_on_gpu(rma);
    return status == WEFT_OK && comm->layout.nranks > 1 ? weft_rma_thread_start(rma) : status;
}

weft_status weft_rma_add_window(struct weft_comm *comm, struct weft_window *window)
{
    struct weft_rma *rma = comm->rma;

    if (!rma)
        return WEFT_OK;
    pthread_mutex_lock(&rma->lock);
    /* Once a put to a peer may be staged, all must be, or a later signal could overtake it. */
    for (int rank = 0; rank < comm->layout.nranks; rank++)
        if (!weft_window_at_peer(window, rank))
            rma->peers[rank].counters = NULL;
    bool has_room = WEFT_RESERVE(rma->windows, window->number + 1 - rma->windows.count);
    while (has_room && rma->windows.count <= window->number)
        rma->windows.items[rma->windows.count++] = NULL;
    if (has_room)
        rma->windows.items[window->number] = window;
    pthread_mutex_unlock(&rma->lock);
    return has_room ? WEFT_OK : weft_fail_memory();
}

void weft_rma_remove_window(struct weft_comm *comm, const struct weft_window *window)
{
    struct weft_rma *rma = comm->rma;

    if (!rma || !weft_rma_window(rma, window->number))
        return;
    pthread_mutex_lock(&rma->lock);
    rma->windows.items[window->number] = NULL;
    weft_rma_drop_pieces(rma, window->number);
    pthread_mutex_unlock(&rma->lock);
}

void weft_rma_stop(struct weft_comm *comm)
{
    if (!comm->rma)
        return;
    weft_rma_thread_stop(comm->rma);
    weft_rma_links_close(comm->rma);
}

void weft_rma_close(struct weft_comm *comm)
{
    struct weft_rma *rma = comm->rma;

    if (!rma)
        return;
    if (!comm->layout.host_memory)
        weft_rma_close_on_gpu(rma);
    else
        free(rma->counters);
    if (comm->layout.host_memory && rma->rings)
        munmap(rma->rings, sizeof(*rma->rings));
    for (struct weft_rma_parked *next; rma->parked; rma->parked = next) {
        next = rma->parked->next;
        free(rma->parked);
    }
    for (int rank = 0; rank < comm->layout.nranks; rank++)
        free(rma->peers[rank].loss);
    free(rma->windows.items);
    free(rma->nets.items);
    free(rma->senders.items);
    pthread_mutex_destroy(&rma->lock);
    free(rma);
    comm->rma = NULL;
}
