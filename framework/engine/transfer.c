#include "engine/transfer.h"

#define MAX_IN_FLIGHT 32 /* what every NCCL net plugin holds on a link */

static weft_status post(struct weft_comm *comm, struct weft_transfer *transfer)
{
    struct weft_link *link = transfer->link;
    const struct weft_net_ops *ops = &link->net->ops.net;
    weft_status status = WEFT_OK;

    if (link->turn != transfer->ticket || link->in_flight == MAX_IN_FLIGHT)
        return WEFT_IN_PROGRESS;
    if (!link->connection)
        status = weft_link_connect(comm, link);
    if (status == WEFT_OK && ops->register_memory && !transfer->registered && transfer->bytes) {
        status = ops->register_memory(link->connection, transfer->data, transfer->bytes,
                                      WEFT_MEMORY_HOST, &transfer->region);
        transfer->registered = status == WEFT_OK;
    }
    if (status != WEFT_OK)
        return status;

    if (link->sends)
        status = ops->send(link->connection, transfer->data, transfer->bytes, transfer->tag,
                           transfer->region, &transfer->request);
    else
        status = ops->recv(link->connection, 1, &transfer->data, &transfer->bytes, &transfer->tag,
                           &transfer->region, &transfer->request);
    if (status == WEFT_OK && !transfer->request)
        return WEFT_IN_PROGRESS;
    link->turn++;
    link->in_flight++;
    return status;
}

static weft_status retire(struct weft_transfer *transfer)
{
    struct weft_link *link = transfer->link;

    transfer->link = NULL;
    if (!transfer->registered)
        return WEFT_OK;
    return link->net->ops.net.deregister_memory(link->connection, transfer->region);
}

weft_status weft_transfer_drive(struct weft_comm *comm, struct weft_transfer *transfer,
                                struct weft_progress *progress)
{
    struct weft_link *link = transfer->link;
    size_t bytes = transfer->bytes;
    bool done = false;

    weft_status status = transfer->request ? WEFT_OK : post(comm, transfer);
    if (status == WEFT_OK) {
        status = link->net->ops.net.test(transfer->request, &done, &bytes);
        if (!link->sends && (status == WEFT_INVALID_USAGE || (done && bytes != transfer->bytes))) {
            progress->mismatch = true;
            progress->peer = link->peer;
            return WEFT_INVALID_USAGE;
        }
    }
    if (status == WEFT_OK && done) {
        progress->moved = true;
        link->in_flight--;
        link->bytes += bytes;
        status = retire(transfer);
    } else if (progress->peer < 0) {
        progress->peer = link->peer;
    }
    if (status == WEFT_OK || status == WEFT_IN_PROGRESS)
        return WEFT_OK;
    progress->peer = link->peer;
    return weft_while(status, "cannot %s rank %d over %s", link->sends ? "send to" : "receive from",
                      link->peer, link->net->name);
}

void weft_transfer_cancel(struct weft_transfer *transfer)
{
    if (transfer->link)
        retire(transfer);
}
