#include "transfer/link.h"

#include <sys/param.h>

weft_status weft_links_create(struct weft_comm *comm)
{
    comm->links = calloc((size_t)comm->layout.nranks * WEFT_LINKS_PER_PEER, sizeof(void *));
    return comm->links ? WEFT_OK : weft_fail_memory();
}

/* There are as many rails as the wider end has NICs, so each end uses all its own and no others. */
static struct weft_link *new_link(const struct weft_comm *comm, int peer, enum weft_traffic traffic,
                                  bool sends)
{
    const struct weft_placement *placement = comm->placement;
    struct weft_module *net = weft_net_between(comm, peer);
    if (!net) /* creation fails for ranks with no net in common */
        return NULL;
    int own = comm->layout.rank;
    const struct weft_nics *nics = weft_nics_on(comm, net);
    int theirs =
        placement->verdicts[peer].widths[weft_listed_index(comm->nets_of[peer].names, net)];
    int nrails = MAX(nics->count, theirs);

    struct weft_link *link = malloc(sizeof(*link) + (size_t)nrails * sizeof(struct weft_rail));
    if (!link)
        return NULL;
    *link = (struct weft_link){
        .net = net,
        .peer = peer,
        .traffic = traffic,
        .sends = sends,
        .shown_bytes = &comm->peer_counters[peer].bytes[traffic % WEFT_TRAFFIC_RECEIPTS][sends],
        .gdr = true,
        .memory = ~0U,
        .stripe_from = nrails > 1 ? 2 * comm->runtime->core.stripe_bytes : SIZE_MAX,
        .nrails = nrails,
    };
    /* Each pair of ranks starts at another NIC, which spreads the messages that go whole. */
    for (int i = 0; i < nrails; i++) {
        link->rails[i] =
            (struct weft_rail){ .nic = &nics->items[(own + peer + i) % nrails % nics->count] };
        link->gdr &= link->rails[i].nic->gdr[sends];
        link->memory &= link->rails[i].nic->memory;
    }
    return link;
}

struct weft_link *weft_link_to(struct weft_comm *comm, int peer, enum weft_traffic traffic,
                               bool sends)
{
    struct weft_link **slot =
        &comm->links[(size_t)peer * WEFT_LINKS_PER_PEER + 2 * (size_t)traffic + sends];

    if (!*slot)
        *slot = new_link(comm, peer, traffic, sends);
    return *slot;
}

static weft_status connect_sender(struct weft_comm *comm, struct weft_link *link,
                                  struct weft_rail *rail)
{
    if (!link->has_handle) {
        struct weft_frame *mail =
            weft_control_receive(comm->control, link->peer, WEFT_TAG_LINK + link->traffic, 0);
        if (!mail)
            return WEFT_OK;
        link->has_handle = mail->header.bytes == sizeof(link->handle);
        if (link->has_handle)
            memcpy(link->handle, mail->data, sizeof(link->handle));
        free(mail);
        if (!link->has_handle)
            return weft_fail(WEFT_INTERNAL_ERROR, 0, "its handle has the wrong length");
    }
    return link->net->ops.net.connect(link->net->context, rail->nic->device, link->handle,
                                      &rail->connection);
}

static weft_status connect_receiver(struct weft_comm *comm, struct weft_link *link,
                                    struct weft_rail *rail)
{
    const struct weft_net_ops *ops = &link->net->ops.net;
    weft_status status = WEFT_OK;

    if (!link->listener) {
        status = ops->listen(link->net->context, rail->nic->device, link->handle, &link->listener);
        if (status == WEFT_OK)
            status = weft_control_send(comm->control, link->peer, WEFT_FRAME_MAIL,
                                       WEFT_TAG_LINK + link->traffic, link->handle,
                                       sizeof(link->handle));
    }
    if (status == WEFT_OK)
        status = ops->accept(link->listener, &rail->connection);
    if (rail->connection) {
        ops->close_listen(link->listener);
        link->listener = NULL;
    }
    return status;
}

weft_status weft_link_connect(struct weft_comm *comm, struct weft_link *link)
{
    struct weft_rail *rail = &link->rails[link->connected];

    weft_status status = (link->sends ? connect_sender : connect_receiver)(comm, link, rail);
    if (status != WEFT_OK)
        return status;
    if (!rail->connection)
        return WEFT_IN_PROGRESS;
    link->connected++;
    link->has_handle = false;
    weft_log(WEFT_LOG_INFO, "rank %d %s rank %d over %s, device %s", comm->layout.rank,
             link->sends ? "sends to" : "receives from", link->peer, link->net->name,
             rail->nic->name);
    return WEFT_OK;
}

static void close_link(struct weft_link *link)
{
    const struct weft_net_ops *ops = &link->net->ops.net;

    if (link->has_handle && ops->cancel_connect)
        ops->cancel_connect(link->net->context, link->handle);
    for (int i = 0; i < link->connected; i++)
        (link->sends ? ops->close_send : ops->close_recv)(link->rails[i].connection);
    if (link->listener)
        ops->close_listen(link->listener);
    free(link);
}

void weft_links_free(struct weft_comm *comm)
{
    if (comm->links)
        weft_mr_cache_deregister(comm->mr_cache);
    for (size_t i = 0; comm->links && i < (size_t)comm->layout.nranks * WEFT_LINKS_PER_PEER; i++)
        if (comm->links[i])
            close_link(comm->links[i]);
    free(comm->links);
    comm->links = NULL;
}
