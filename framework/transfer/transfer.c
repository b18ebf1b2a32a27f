#include "transfer/transfer.h"

#define MAX_IN_FLIGHT 32 /* what every NCCL net plugin holds on a link */

#define HOT static inline __attribute__((always_inline))

/* The two ends count a link's messages alike, whatever they take their sizes to be. */
HOT struct weft_rail *rail_of(const struct weft_transfer *transfer)
{
    struct weft_link *link = transfer->link;
    return link->nrails == 1 ? link->rails
                             : &link->rails[transfer->ticket % (uint64_t)link->nrails];
}

/* Where the net finds the message, or puts it. */
HOT void *buffer_of(const struct weft_transfer *transfer)
{
    if (transfer->mr.bounce)
        return transfer->mr.bounce;
    return transfer->copy ? transfer->copy : transfer->data;
}

static weft_status acquire(struct weft_transfer *transfer)
{
    const struct weft_link *link = transfer->link;
    struct weft_extent extent = {
        .data = buffer_of(transfer),
        .bytes = transfer->bytes,
        .memory = transfer->on_device ? WEFT_MEMORY_DEVICE : WEFT_MEMORY_HOST,
    };

    return weft_mr_acquire(link->mr_cache, &link->net->ops.net, rail_of(transfer)->connection,
                           extent, transfer->regions, &transfer->mr);
}

/* The kernel cannot pin some mappings, such as secret memory, a device's or a file's on DAX. */
static weft_status take_region(struct weft_transfer *transfer)
{
    weft_status status = acquire(transfer);

    if (status != WEFT_OK && !transfer->on_device && transfer->bytes && !transfer->copy) {
        transfer->copy = malloc(transfer->bytes);
        status = transfer->copy ? acquire(transfer) : weft_fail_memory();
    }
    if (status == WEFT_OK && transfer->link->sends && transfer->bytes &&
        buffer_of(transfer) != transfer->data)
        memcpy(buffer_of(transfer), transfer->data, transfer->bytes);
    return status;
}

static weft_status release_region(struct weft_transfer *transfer)
{
    const struct weft_link *link = transfer->link;

    weft_status status = weft_mr_release(link->mr_cache, &link->net->ops.net,
                                         rail_of(transfer)->connection, &transfer->mr);
    free(transfer->copy);
    transfer->copy = NULL;
    return status;
}

HOT weft_status post(struct weft_comm *comm, struct weft_transfer *transfer)
{
    struct weft_link *link = transfer->link;
    const struct weft_net_ops *ops = &link->net->ops.net;
    weft_status status = WEFT_OK;

    if (link->turn != transfer->ticket || link->in_flight == MAX_IN_FLIGHT)
        return WEFT_IN_PROGRESS;
    while (link->connected < link->nrails && status == WEFT_OK)
        status = weft_link_connect(comm, link);
    if (status == WEFT_OK && ops->register_memory && !transfer->mr.is_taken)
        status = take_region(transfer);
    if (status != WEFT_OK)
        return status;

    void *connection = rail_of(transfer)->connection;
    void *buffer = buffer_of(transfer);
    bool waits_for_next = transfer->is_followed && ops->send_more;
    if (transfer->put)
        status = ops->put(connection, buffer, transfer->bytes, transfer->tag, transfer->mr.region,
                          transfer->put, &transfer->request);
    else if (link->sends)
        status = (waits_for_next ? ops->send_more : ops->send)(connection, buffer, transfer->bytes,
                                                               transfer->tag, transfer->mr.region,
                                                               &transfer->request);
    else
        status = ops->recv(connection, 1, &buffer, &transfer->bytes, &transfer->tag,
                           &transfer->mr.region, &transfer->request);
    if (status == WEFT_OK && !transfer->request && link->sends && ops->tag_was_refused &&
        ops->tag_was_refused(connection))
        return WEFT_INVALID_USAGE;
    if (status != WEFT_OK || !transfer->request)
        return status == WEFT_OK ? WEFT_IN_PROGRESS : status;
    link->turn++;
    link->in_flight++;
    return waits_for_next ? WEFT_IN_PROGRESS : WEFT_OK;
}

/* WEFT_IN_PROGRESS until the message is done. */
HOT weft_status test(struct weft_transfer *transfer, struct weft_progress *progress)
{
    struct weft_link *link = transfer->link;
    const struct weft_net_ops *ops = &link->net->ops.net;
    size_t bytes = transfer->bytes;
    bool done = false;

    weft_status status = ops->test(transfer->request, &done, &bytes);
    if (!link->sends && done && transfer->may_be_shorter && bytes < transfer->bytes)
        transfer->bytes = bytes;
    if (!link->sends && done && bytes != transfer->bytes)
        return WEFT_INVALID_USAGE;
    if (status != WEFT_OK || !done)
        return status == WEFT_OK ? WEFT_IN_PROGRESS : status;
    progress->moved = true;

    struct weft_rail *rail = rail_of(transfer);
    if (transfer->on_device && transfer->bytes && link->flushes && !transfer->flushing) {
        transfer->flushing = true;
        status = ops->flush(rail->connection, 1, &transfer->data, &transfer->bytes,
                            &transfer->mr.region, &transfer->request);
        if (status != WEFT_OK || transfer->request)
            return status == WEFT_OK ? WEFT_IN_PROGRESS : status;
    }
    if (!link->sends && transfer->bytes && buffer_of(transfer) != transfer->data)
        memcpy(transfer->data, buffer_of(transfer), transfer->bytes);
    atomic_store_explicit(&rail->bytes, rail->bytes + transfer->bytes, memory_order_relaxed);
    atomic_store_explicit(link->shown_bytes, *link->shown_bytes + transfer->bytes,
                          memory_order_relaxed);
    transfer->request = NULL;
    return transfer->mr.is_taken || transfer->copy ? release_region(transfer) : WEFT_OK;
}

weft_status weft_transfer_drive(struct weft_comm *comm, struct weft_transfer *transfer,
                                struct weft_progress *progress)
{
    struct weft_link *link = transfer->link;

    weft_status status = transfer->request ? WEFT_OK : post(comm, transfer);
    if (status == WEFT_OK)
        status = test(transfer, progress);
    if (status == WEFT_OK) {
        link->in_flight--;
        transfer->link = NULL;
        return WEFT_OK;
    }
    bool waits = status == WEFT_IN_PROGRESS;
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
    release_region(transfer);
    transfer->link = NULL;
}
