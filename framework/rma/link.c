#include "rma/link.h"

#include "comm/nets.h"
#include "comm/placement.h"

static weft_status context_for(struct weft_rma *rma, const struct weft_module *net, void **context)
{
    for (size_t i = 0; i < rma->nets.count; i++)
        if (rma->nets.items[i].module == net) {
            *context = rma->nets.items[i].context;
            return WEFT_OK;
        }
    if (!WEFT_RESERVE(rma->nets, 1))
        return weft_fail_memory();
    weft_status status = net->component.open(&rma->comm->runtime->services, net->config, context);
    if (status == WEFT_OK)
        rma->nets.items[rma->nets.count++] = (struct weft_rma_net){ net, *context };
    return status;
}

/*
 * One of the rank's own NICs. A device that the communicator has fused exists only in its context.
 */
static weft_status choose_device(const struct weft_comm *comm, const struct weft_module *net,
                                 struct weft_rma_link *link)
{
    const struct weft_nics *nics = weft_nics_on(comm, net);

    return weft_nic_remake(link->ops, link->context,
                           &nics->items[(comm->layout.rank + link->peer) % nics->count],
                           &link->device);
}

static weft_status start(struct weft_rma *rma, struct weft_rma_link *link)
{
    const struct weft_comm *comm = rma->comm;
    const struct weft_module *net = weft_net_between(comm, link->peer);

    link->ops = &net->ops.net;
    weft_status status = context_for(rma, net, &link->context);
    if (status == WEFT_OK)
        status = choose_device(comm, net, link);
    if (status == WEFT_OK && !link->sends)
        status = link->ops->listen(link->context, link->device, link->handle, &link->listener);
    if (status != WEFT_OK)
        return status;
    weft_log(WEFT_LOG_INFO, "rank %d %s rank %d over %s", comm->layout.rank,
             link->sends ? "puts to" : "takes puts from", link->peer, net->name);
    return weft_control_send(comm->control, link->peer, WEFT_FRAME_MAIL,
                             link->sends ? WEFT_TAG_RMA_REQUEST : WEFT_TAG_RMA_HANDLE, link->handle,
                             link->sends ? 0 : sizeof(link->handle));
}

static weft_status dial(const struct weft_comm *comm, struct weft_rma_link *link)
{
    if (!link->has_handle) {
        weft_status status = weft_control_take(comm->control, link->peer, WEFT_TAG_RMA_HANDLE,
                                               link->handle, sizeof(link->handle));
        if (status != WEFT_OK)
            return status;
        link->has_handle = true;
    }
    return link->ops->connect(link->context, link->device, link->handle, &link->connection);
}

static weft_status finish(const struct weft_rma *rma, struct weft_rma_link *link)
{
    link->has_handle = false;
    if (link->listener)
        link->ops->close_listen(link->listener);
    link->listener = NULL;
    if (!link->ops->register_memory)
        return WEFT_OK;
    return link->ops->register_memory(
        link->connection, link->sends ? rma->rings->out.slots : link->slots,
        (link->sends ? WEFT_RMA_SLOTS : WEFT_RMA_RECEIVES) * sizeof(struct weft_rma_slot),
        WEFT_MEMORY_HOST, &link->region);
}

weft_status weft_rma_link_connect(struct weft_rma *rma, int peer, bool sends)
{
    struct weft_rma_link *link = rma->peers[peer].links[sends];
    weft_status status = WEFT_OK;

    if (link && link->connection)
        return WEFT_OK;
    if (!link) {
        link = calloc(1, sizeof(*link) + (sends ? 0 : WEFT_RMA_RECEIVES * sizeof(*link->slots)));
        if (!link)
            return weft_fail_memory();
        rma->peers[peer].links[sends] = link;
        link->peer = peer;
        link->sends = sends;
        status = start(rma, link);
    }
    if (status == WEFT_OK)
        status =
            sends ? dial(rma->comm, link) : link->ops->accept(link->listener, &link->connection);
    if (status != WEFT_OK)
        return status;
    return link->connection ? finish(rma, link) : WEFT_IN_PROGRESS;
}

void weft_rma_link_close(struct weft_rma *rma, int peer, bool sends)
{
    struct weft_rma_link *link = rma->peers[peer].links[sends];

    if (!link)
        return;
    if (link->has_handle && link->ops->cancel_connect)
        link->ops->cancel_connect(link->context, link->handle);
    if (link->region)
        link->ops->deregister_memory(link->connection, link->region);
    if (link->connection)
        (sends ? link->ops->close_send : link->ops->close_recv)(link->connection);
    if (link->listener)
        link->ops->close_listen(link->listener);
    free(link);
    rma->peers[peer].links[sends] = NULL;
}

void weft_rma_links_close(struct weft_rma *rma)
{
    for (int peer = 0; peer < rma->comm->layout.nranks; peer++) {
        weft_rma_link_close(rma, peer, true);
        weft_rma_link_close(rma, peer, false);
    }
    for (size_t i = 0; i < rma->nets.count; i++)
        if (rma->nets.items[i].module->component.close)
            rma->nets.items[i].module->component.close(rma->nets.items[i].context);
    rma->nets.count = rma->senders.count = 0;
    rma->seen_events = 0;
}
