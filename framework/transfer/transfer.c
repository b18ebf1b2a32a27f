#include "transfer/transfer.h"

#include <sys/param.h>

#define MAX_IN_FLIGHT 32    /* what every NCCL net plugin holds on a link */
#define STRIPE_ALIGNMENT 64 /* keeps two NICs from writing one cache line */

#define HOT static inline __attribute__((always_inline))

/* One rail's part of a message. */
struct share {
    struct weft_stripe *stripe;
    int rail;
    void *data;
    size_t bytes;
};

HOT weft_status deregister(const struct weft_link *link, int rail, struct weft_stripe *stripe)
{
    if (!stripe->mr.is_taken)
        return WEFT_OK;
    return weft_mr_release(link->mr_cache, &link->net->ops.net, link->rails[rail].connection,
                           &stripe->mr);
}

static weft_status take_region(const struct weft_transfer *transfer, struct share share)
{
    const struct weft_link *link = transfer->link;
    struct weft_mr *mr = &share.stripe->mr;
    struct weft_extent extent = { share.data, share.bytes,
                                  .memory =
                                      transfer->on_device ? WEFT_MEMORY_DEVICE : WEFT_MEMORY_HOST };

    weft_status status = weft_mr_acquire(link->mr_cache, &link->net->ops.net,
                                         link->rails[share.rail].connection, extent, mr);
    if (mr->bounce_bytes && link->sends)
        memcpy(mr->bounce, share.data, share.bytes);
    return status;
}

HOT weft_status post(struct weft_comm *comm, struct weft_transfer *transfer, struct share share)
{
    struct weft_link *link = transfer->link;
    const struct weft_net_ops *ops = &link->net->ops.net;
    struct weft_stripe *stripe = share.stripe;
    weft_status status = WEFT_OK;

    if (link->turn != transfer->ticket || link->in_flight == MAX_IN_FLIGHT)
        return WEFT_IN_PROGRESS;
    if (share.rail == link->connected)
        status = weft_link_connect(comm, link);
    void *connection = link->rails[share.rail].connection;
    if (status == WEFT_OK && ops->register_memory && !stripe->mr.is_taken)
        status = take_region(transfer, share);
    if (status != WEFT_OK)
        return status;

    if (stripe->mr.bounce)
        share.data = stripe->mr.bounce;
    if (link->sends)
        status = ops->send(connection, share.data, share.bytes, transfer->tag, stripe->mr.region,
                           &stripe->request);
    else
        status = ops->recv(connection, 1, &share.data, &share.bytes, &transfer->tag,
                           &stripe->mr.region, &stripe->request);
    if (status == WEFT_OK && !stripe->request && link->sends && ops->tag_was_refused &&
        ops->tag_was_refused(connection))
        return WEFT_INVALID_USAGE;
    if (status != WEFT_OK || !stripe->request)
        return status == WEFT_OK ? WEFT_IN_PROGRESS : status;
    if (++transfer->posted == transfer->count) {
        link->turn++;
        link->in_flight++;
    }
    return WEFT_OK;
}

HOT weft_status test(struct weft_transfer *transfer, struct share share,
                     struct weft_progress *progress)
{
    struct weft_link *link = transfer->link;
    size_t bytes = share.bytes;
    bool done = false;

    const struct weft_net_ops *ops = &link->net->ops.net;
    weft_status status = ops->test(share.stripe->request, &done, &bytes);
    if (!link->sends && done && bytes != share.bytes)
        return WEFT_INVALID_USAGE;
    if (status != WEFT_OK || !done)
        return status;
    progress->moved = true;
    if (transfer->on_device && share.bytes && link->flushes && !share.stripe->flushing) {
        share.stripe->flushing = true;
        status = ops->flush(link->rails[share.rail].connection, 1, &share.data, &share.bytes,
                            &share.stripe->mr.region, &share.stripe->request);
        if (status != WEFT_OK || share.stripe->request)
            return status;
    }
    if (share.stripe->mr.bounce_bytes && !link->sends)
        memcpy(share.data, share.stripe->mr.bounce, share.bytes);
    struct weft_rail *rail = &link->rails[share.rail];
    atomic_store_explicit(&rail->bytes, rail->bytes + share.bytes, memory_order_relaxed);
    atomic_store_explicit(link->shown_bytes, *link->shown_bytes + share.bytes,
                          memory_order_relaxed);
    share.stripe->request = NULL;
    transfer->finished++;
    return deregister(link, share.rail, share.stripe);
}

/* Post the share if it is next, and test it if it is out. */
HOT weft_status drive_share(struct weft_comm *comm, struct weft_transfer *transfer,
                            struct share share, struct weft_progress *progress)
{
    weft_status status = share.rail == transfer->posted ? post(comm, transfer, share) : WEFT_OK;
    return status == WEFT_OK && share.stripe->request ? test(transfer, share, progress) : status;
}

static __attribute__((noinline)) weft_status drive_stripes(struct weft_comm *comm,
                                                           struct weft_transfer *transfer,
                                                           struct weft_progress *progress)
{
    struct weft_link *link = transfer->link;
    uint64_t speeds = 0;
    size_t offset = 0;

    /* The first connection brings the peer's speeds. */
    weft_status status = link->connected ? WEFT_OK : weft_link_connect(comm, link);
    if (status != WEFT_OK)
        return status;
    if (!transfer->stripes) {
        transfer->count =
            (uint8_t)MIN((size_t)link->nrails, transfer->bytes / comm->runtime->core.stripe_bytes);
        transfer->stripes = calloc(transfer->count, sizeof(*transfer->stripes));
        if (!transfer->stripes)
            return weft_fail_memory();
    }
    for (int rail = 0; rail < transfer->count; rail++)
        speeds += (uint64_t)link->rails[rail].speed;
    for (int rail = 0; rail < transfer->count && status == WEFT_OK; rail++) {
        size_t each = transfer->bytes / STRIPE_ALIGNMENT * (uint64_t)link->rails[rail].speed /
                      speeds * STRIPE_ALIGNMENT;
        struct share share = { &transfer->stripes[rail], rail, (char *)transfer->data + offset,
                               rail + 1 < transfer->count ? each : transfer->bytes - offset };
        status = drive_share(comm, transfer, share, progress);
        offset += each;
    }
    if (transfer->finished == transfer->count) {
        free(transfer->stripes);
        transfer->stripes = NULL;
    }
    return status;
}

weft_status weft_transfer_drive(struct weft_comm *comm, struct weft_transfer *transfer,
                                struct weft_progress *progress)
{
    struct weft_link *link = transfer->link;
    weft_status status;

    if (transfer->bytes < link->stripe_from) {
        struct share whole = { &transfer->whole, 0, transfer->data, transfer->bytes };
        transfer->count = 1;
        status = drive_share(comm, transfer, whole, progress);
    } else {
        status = drive_stripes(comm, transfer, progress);
    }
    if (status == WEFT_OK && transfer->finished == transfer->count) {
        link->in_flight--;
        transfer->link = NULL;
        return WEFT_OK;
    }
    bool waits = status == WEFT_OK || status == WEFT_IN_PROGRESS;
    progress->mismatch = status == WEFT_INVALID_USAGE && link->connected;
    if (!waits || progress->peer < 0)
        progress->peer = link->peer;
    if (waits || progress->mismatch)
        return waits ? WEFT_OK : status;
    return weft_link_blame(link, status);
}

void weft_transfer_cancel(struct weft_transfer *transfer)
{
    if (!transfer->link)
        return;
    deregister(transfer->link, 0, &transfer->whole);
    for (int rail = 0; transfer->stripes && rail < transfer->count; rail++)
        deregister(transfer->link, rail, &transfer->stripes[rail]);
    free(transfer->stripes);
    transfer->stripes = NULL;
    transfer->link = NULL;
}
