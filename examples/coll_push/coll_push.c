/*
 * A GPU algorithm with a kernel of its own: a short all-gather, in which each rank writes to all.
 */
#include <errno.h>
#include <stdlib.h>
#include <weft/coll.h>

#include "push.h"

extern const struct weft_kernel_image push_kernels[]; /* the Makefile makes it from kernel.c */

struct push {
    const struct weft_services *services;
    const struct weft_accel *accel;
    void *kernel;
    struct push_arguments fixed;
};

static weft_status push_open(const struct weft_services *services, const void *config,
                             void **context)
{
    struct push *push = *context = calloc(1, sizeof(*push));

    (void)config;
    if (!push)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot open");
    push->services = services;
    return WEFT_OK;
}

static weft_status push_offer(void *context, const struct weft_layout *layout,
                              struct weft_offers *offers)
{
    const struct push *push = context;

    if (layout->host_memory || layout->nhosts > 1 || layout->p2p_too_far ||
        layout->nranks > PUSH_MAX_RANKS)
        return push->services->fail(WEFT_INVALID_USAGE, 0,
                                    "it is for up to %d GPUs of one host that reach each other",
                                    PUSH_MAX_RANKS);
    offers->add(offers,
                &(struct weft_offer){ .collective = WEFT_ALL_GATHER,
                                      .name = "lines",
                                      .max_bytes = (uint64_t)layout->nranks * PUSH_MAX_BYTES });
    return WEFT_OK;
}

static weft_status push_attach(void *context, struct weft_comm_services *comm)
{
    const struct weft_layout *layout = comm->team->layout;
    const struct weft_accel *accel = comm->accel;
    struct push *push = context;
    const struct weft_window *inboxes;

    push->accel = accel;
    push->fixed = (struct push_arguments){
        .rank = (uint32_t)layout->rank,
        .nranks = (uint32_t)layout->nranks,
        .watchdog = { accel->properties.abort_flag, accel->properties.spin_limit },
    };
    weft_status status =
        accel->gpu->load_kernel(accel->context, push_kernels, "push_all_gather", &push->kernel);
    if (status == WEFT_OK)
        status = comm->add_reports(comm, (size_t)layout->nranks, NULL, &push->fixed.reports);
    if (status == WEFT_OK)
        status = comm->reserve_window(comm, sizeof(struct push_inbox), 0, &inboxes);
    if (status != WEFT_OK)
        return status;
    if (!inboxes->is_mapped_by_all)
        return comm->decline(comm, "the ranks cannot map each other's GPU memory");
    for (int peer = 0; peer < layout->nranks; peer++) {
        push->fixed.inboxes[peer] = (struct push_inbox *)inboxes->peers[peer].here;
        push->fixed.reports[peer].peer = peer;
    }
    return WEFT_OK;
}

static weft_status push_enqueue(void *context, int algorithm, const struct weft_call *const *calls,
                                size_t count, weft_stream stream)
{
    const struct push *push = context;
    const struct weft_call *call = calls[0];
    struct push_arguments arguments = push->fixed;

    (void)algorithm, (void)count;
    arguments.send = call->send;
    arguments.recv = call->recv;
    arguments.bytes = (uint32_t)(call->count * weft_type_size(call->type));
    arguments.signature = call->signature;
    arguments.sequence = call->sequence;
    return push->accel->gpu->launch_kernel(push->accel->context, push->kernel, 1, &arguments,
                                           stream);
}

static const struct weft_coll_ops push_ops = {
    .size = sizeof(push_ops),
    .offer = push_offer,
    .attach = push_attach,
    .enqueue = push_enqueue,
};

WEFT_EXPORT const struct weft_component weft_component_coll_push = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_COLL_ABI,
    .kind = "coll",
    .name = "push",
    .priority = 10,
    .summary = "an example: short all-gathers on GPUs, with its own kernel",
    .open = push_open,
    .close = free,
    .ops = &push_ops,
};
