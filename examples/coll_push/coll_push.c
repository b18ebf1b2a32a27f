/*
 * A GPU algorithm with a kernel of its own: a short all-gather, in which each rank writes to all.
 */
#include <errno.h>
#include <stdlib.h>
#include <weft/coll.h>
#include <weft/peer_memory.h>

#include "push.h"

extern const struct weft_kernel_image push_kernels[]; /* the Makefile makes it from kernel.c */

struct push {
    const struct weft_services *services;
    const struct weft_accel_ops *accel;
    void *gpu, *kernel;
    struct weft_peer_memory peers[PUSH_MAX_RANKS];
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

static void push_close(void *context)
{
    struct push *push = context;

    if (push->accel) {
        weft_unmap_peers(push->accel, push->gpu, push->peers, PUSH_MAX_RANKS);
        push->accel->memory->release(push->gpu, WEFT_SPACE_EXCHANGE,
                                     push->fixed.inboxes[push->fixed.rank]);
        push->accel->memory->release(push->gpu, WEFT_SPACE_PINNED, push->fixed.report);
    }
    free(push);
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

static weft_status push_attach(void *context, struct weft_team *team,
                               const struct weft_accel_ops *accel, void *gpu)
{
    struct weft_accel_properties properties = { .size = sizeof(properties) };
    struct push *push = context;

    accel->properties(gpu, &properties);
    push->accel = accel;
    push->gpu = gpu;
    push->fixed =
        (struct push_arguments){ .rank = (uint32_t)team->layout->rank,
                                 .nranks = (uint32_t)team->layout->nranks,
                                 .watchdog = { properties.abort_flag, properties.spin_limit } };
    weft_status status =
        accel->gpu->load_kernel(gpu, push_kernels, "push_all_gather", &push->kernel);
    if (status == WEFT_OK)
        status = accel->memory->reserve(gpu, WEFT_SPACE_PINNED, sizeof(struct push_report),
                                        (void **)&push->fixed.report);
    return status == WEFT_OK ? weft_reserve_with_peers(push->services, team, accel, gpu,
                                                       sizeof(struct push_inbox), push->peers,
                                                       (void **)push->fixed.inboxes)
                             : status;
}

static weft_status push_enqueue(void *context, int algorithm, const struct weft_call *call,
                                weft_stream stream)
{
    const struct push *push = context;
    struct push_arguments arguments = push->fixed;

    (void)algorithm;
    arguments.send = call->send;
    arguments.recv = call->recv;
    arguments.bytes = (uint32_t)(call->count * weft_type_size(call->type));
    arguments.signature = call->signature;
    arguments.sequence = call->sequence;
    return push->accel->gpu->launch_kernel(push->gpu, push->kernel, 1, &arguments, stream);
}

static weft_status push_watch(void *context, struct weft_kernel_wait *wait)
{
    const struct push_report *report = ((struct push *)context)->fixed.report;
    uint32_t peer_plus_one = __atomic_load_n(&report->peer_plus_one, __ATOMIC_ACQUIRE);

    if (!peer_plus_one)
        return WEFT_OK;
    *wait = (struct weft_kernel_wait){ .sequence = report->sequence,
                                       .peer = (int)peer_plus_one - 1,
                                       .mismatch = report->mismatch };
    return wait->mismatch ? WEFT_INVALID_USAGE : WEFT_IN_PROGRESS;
}

static const struct weft_coll_ops push_ops = {
    .size = sizeof(push_ops),
    .offer = push_offer,
    .attach = push_attach,
    .enqueue = push_enqueue,
    .watch = push_watch,
};

WEFT_EXPORT const struct weft_component weft_component_coll_push = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_COLL_ABI,
    .kind = "coll",
    .name = "push",
    .priority = 10,
    .summary = "an example: short all-gathers on GPUs, with its own kernel",
    .open = push_open,
    .close = push_close,
    .ops = &push_ops,
};
