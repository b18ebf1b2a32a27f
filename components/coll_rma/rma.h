/*
 * Remote memory access: puts, signals and waits. Where a rank has mapped a peer's window, it writes
 * there itself. Otherwise the put goes by a channel.
 */
#ifndef WEFT_RMA_RMA_H
#define WEFT_RMA_RMA_H

#include <weft/coll.h>
#include <weft/one_sided.h>

struct rma {
    const struct weft_services *services;
    const struct weft_layout *layout;
    struct weft_channel *channel;

    /* On the host. */
    uint64_t *taken;        /* by waits, at [peer * WEFT_SIGNALS + signal] */
    uint64_t *to_self;      /* by signal */
    uint64_t posted, ended; /* the latest ticket, and the one up to which all are done */
    uint64_t seen;          /* the signals that the running wait has found so far */
    bool has_done_own_part; /* the running call has posted its put, or taken its signals */

    /* On a GPU. */
    const struct weft_accel *accel;
    void *kernel;
    const struct weft_window *counters;
    struct weft_kernel_report *report;
};

static inline size_t rma_index(int peer, int signal)
{
    return (size_t)peer * WEFT_SIGNALS + (size_t)signal;
}

static inline struct weft_descriptor rma_descriptor_of(const struct weft_call *call)
{
    const struct weft_one_sided_arguments *arguments = &call->one_sided;

    return (struct weft_descriptor){ .kind = WEFT_DESCRIPTOR_PUT,
                                     .data = (void *)call->send,
                                     .bytes = call->count * weft_type_size(call->type),
                                     .peer = call->peer,
                                     .window = arguments->window ? arguments->window->number : 0,
                                     .signal = arguments->signal,
                                     .offset = arguments->offset };
}

/* The rest are as in struct weft_coll_ops. */

weft_status rma_attach_on_host(struct rma *rma, struct weft_comm_services *comm);
void rma_start(void *context, int algorithm, const struct weft_call *call);
weft_status rma_progress(void *context, const struct weft_call *call,
                         struct weft_progress *progress);

weft_status rma_attach_on_gpu(struct rma *rma, struct weft_comm_services *comm);
weft_status rma_enqueue(void *context, int algorithm, const struct weft_call *const *calls,
                        size_t count, weft_stream stream);

#endif
