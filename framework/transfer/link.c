#include "transfer/link.h"

#include <stdio.h>
#include <sys/param.h>

#include "base/system.h"
#include "base/text.h"

#define TAG_ANSWER (WEFT_TAG_LINK + WEFT_TRAFFIC_KINDS) /* a sender's answer to the first offer */

/* Keeps a visitor from links and connections that are coming or going. */
static pthread_mutex_t visit_lock = PTHREAD_MUTEX_INITIALIZER;

weft_status weft_links_create(struct weft_comm *comm)
{
    pthread_mutex_lock(&visit_lock);
    comm->links = calloc((size_t)comm->layout.nranks * WEFT_LINKS_PER_PEER, sizeof(void *));
    pthread_mutex_unlock(&visit_lock);
    return comm->links ? WEFT_OK : weft_fail_memory();
}

/* A net that describes its paths has them in its errors too. */
static bool names_its_ends(const struct weft_module *net)
{
    return net->ops.net.path || net->ops.net.within_host;
}

static struct weft_net_properties properties_of(const struct weft_link *link,
                                                const struct weft_nic *nic)
{
    struct weft_net_properties properties = { .size = sizeof(properties) };

    link->net->ops.net.properties(link->net->context, nic->device, &properties);
    return properties;
}

/* A flush is a round trip for each message. */
static bool needs_flushes(const struct weft_comm *comm, const struct weft_link *link)
{
    bool is_needed = !comm->accel.properties.orders_net_writes;

    if (link->sends || !link->net->ops.net.flush)
        return false;
    for (int i = 0; i < link->nrails && !is_needed; i++)
        is_needed = properties_of(link, link->rails[i].nic).force_flush;
    return is_needed;
}

/*
 * Where rails are separate and the two ranks are on different ones, both take the port on the
 * receiver's. NULL if this rank is to take its own NICs.
 */
static const struct weft_nic *nic_across_rails(const struct weft_comm *comm,
                                               const struct weft_nics *nics, int peer, bool sends)
{
    const struct weft_location *locations = comm->placement->locations;
    int rail = locations[sends ? peer : comm->layout.rank].rail;

    if (locations[peer].rail == locations[comm->layout.rank].rail)
        return NULL;
    for (int i = 0; i < nics->of_host_count; i++)
        if (nics->of_host[i].rail == rail)
            return &nics->of_host[i].nic;
    return NULL;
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
    bool is_collective = traffic == WEFT_TRAFFIC_COLLECTIVE || traffic >= WEFT_TRAFFIC_CHANNEL;
    const struct weft_nic *across = nic_across_rails(comm, nics, peer, sends);
    bool rails_differ = placement->locations[peer].rail != placement->locations[own].rail;
    bool changes_rail = nics->of_host_count && rails_differ;
    int nrails = changes_rail ? 1 : MAX(nics->count, theirs);

    struct weft_link *link =
        nrails > 0 ? malloc(sizeof(*link) + (size_t)nrails * sizeof(struct weft_rail)) : NULL;
    if (!link)
        return NULL;
    *link = (struct weft_link){
        .net = net,
        .mr_cache = &comm->memory->mr_cache,
        .peer = peer,
        .traffic = traffic,
        .sends = sends,
        .shown_bytes = &comm->peer_counters[peer].bytes[!is_collective][sends],
        .nrails = nrails,
        .crosses_rails = rails_differ && !across && !net->ops.net.within_host,
    };
    /* Each pair of ranks starts at another NIC, which spreads the first messages. */
    for (int i = 0; i < nrails; i++)
        link->rails[i] =
            (struct weft_rail){ .nic = &nics->items[(own + peer + i) % nrails % nics->count] };
    if (across)
        link->rails->nic = across;
    else if (changes_rail)
        weft_log(WEFT_LOG_WARN, "this host has no NIC on the rail of rank %d; see `weft topo`",
                 peer);
    link->flushes = needs_flushes(comm, link);
    link->needs_answer = !names_its_ends(net);
    return link;
}

struct weft_link *weft_link_to(struct weft_comm *comm, int peer, enum weft_traffic traffic,
                               bool sends)
{
    struct weft_link **slot =
        &comm->links[(size_t)peer * WEFT_LINKS_PER_PEER + 2 * (size_t)traffic + sends];

    if (!*slot) {
        struct weft_link *made = new_link(comm, peer, traffic, sends);
        pthread_mutex_lock(&visit_lock);
        *slot = made;
        pthread_mutex_unlock(&visit_lock);
    }
    return *slot;
}

unsigned weft_memory_of_nics(const struct weft_comm *comm, int peer, bool sends)
{
    const struct weft_nics *nics = weft_nics_on(comm, weft_net_between(comm, peer));
    const struct weft_nic *across = nic_across_rails(comm, nics, peer, sends);
    unsigned memory = WEFT_MEMORY_DEVICE | WEFT_MEMORY_DMABUF;

    if (across)
        return across->gdr[sends] ? memory & across->memory : 0;
    for (int i = 0; i < nics->count; i++)
        memory &= nics->items[i].gdr[sends] ? nics->items[i].memory : 0;
    return memory;
}

bool weft_nics_reach(struct weft_comm *comm, unsigned memory, const void *data, size_t bytes)
{
    unsigned registered =
        memory ? weft_mr_cache_memory_of(&comm->memory->mr_cache, data, bytes) : 0;

    return registered & ~(unsigned)WEFT_MEMORY_HOST && memory & (registered | WEFT_MEMORY_DEVICE);
}

/* WEFT_IN_PROGRESS until the peer's mail has come. */
static weft_status read_mail(struct weft_comm *comm, const struct weft_link *link, uint32_t tag,
                             void *into, size_t bytes)
{
    return weft_control_take(comm->control, link->peer, tag + link->traffic, into, bytes);
}

static weft_status send_mail(struct weft_comm *comm, const struct weft_link *link, uint32_t tag,
                             const void *data, size_t bytes)
{
    return weft_control_send(comm->control, link->peer, WEFT_FRAME_MAIL, tag + link->traffic, data,
                             bytes);
}

static void learn_of_peer(struct weft_link *link, const struct weft_link_offer *theirs)
{
    snprintf(link->peer_host, sizeof(link->peer_host), "%.63s", theirs->host);
}

static void describe_own_end(const struct weft_link *link, struct weft_link_offer *offer)
{
    snprintf(offer->host, sizeof(offer->host), "%s", weft_host_name());
    offer->wants_answer = !link->sends && link->needs_answer;
}

static weft_status take_offer(struct weft_comm *comm, struct weft_link *link)
{
    struct weft_link_offer answer = { 0 };

    weft_status status = read_mail(comm, link, WEFT_TAG_LINK, &link->offer, sizeof(link->offer));
    if (status != WEFT_OK)
        return status;
    link->has_offer = true;
    learn_of_peer(link, &link->offer);
    describe_own_end(link, &answer);
    return link->offer.wants_answer ? send_mail(comm, link, TAG_ANSWER, &answer, sizeof(answer))
                                    : WEFT_OK;
}

static weft_status connect_sender(struct weft_comm *comm, struct weft_link *link,
                                  const struct weft_nic *nic, void **connection)
{
    weft_status status = link->has_offer ? WEFT_OK : take_offer(comm, link);

    if (status != WEFT_OK)
        return status;
    status =
        link->net->ops.net.connect(link->net->context, nic->device, link->offer.handle, connection);
    link->has_offer = !*connection;
    return status == WEFT_OK || !names_its_ends(link->net)
               ? status
               : weft_while(status, "from %s, device %s, to %s", weft_host_name(), nic->name,
                            link->peer_host);
}

static weft_status connect_receiver(struct weft_comm *comm, struct weft_link *link,
                                    const struct weft_nic *nic, void **connection)
{
    const struct weft_net_ops *ops = &link->net->ops.net;
    struct weft_link_offer *offer = &link->offer;
    weft_status status = WEFT_OK;

    if (!link->listener) {
        describe_own_end(link, offer);
        status = ops->listen(link->net->context, nic->device, offer->handle, &link->listener);
        if (status == WEFT_OK)
            status = send_mail(comm, link, WEFT_TAG_LINK, offer, sizeof(*offer));
    }
    if (status == WEFT_OK && link->needs_answer) {
        struct weft_link_offer answer = { 0 };
        status = read_mail(comm, link, TAG_ANSWER, &answer, sizeof(answer));
        link->needs_answer = status != WEFT_OK;
        if (status == WEFT_OK)
            learn_of_peer(link, &answer);
    }
    if (status == WEFT_OK)
        status = ops->accept(link->listener, connection);
    if (*connection) {
        ops->close_listen(link->listener);
        link->listener = NULL;
    }
    return status;
}

/* Connect a rail of @p link, and of @p back too unless that is NULL. */
static weft_status connect_rail(struct weft_comm *comm, struct weft_link *link,
                                struct weft_link *back, int rail)
{
    void *connection = NULL;

    weft_status status = (link->sends ? connect_sender : connect_receiver)(
        comm, link, link->rails[rail].nic, &connection);
    if (status != WEFT_OK || !connection)
        return status == WEFT_OK ? WEFT_IN_PROGRESS : status;
    pthread_mutex_lock(&visit_lock);
    link->rails[rail].connection = connection;
    if (back)
        back->rails[rail].connection = link->net->ops.net.reverse(connection);
    if (back)
        memcpy(back->peer_host, link->peer_host, sizeof(back->peer_host));
    pthread_mutex_unlock(&visit_lock);
    return WEFT_OK;
}

/* Where a connection serves both directions, the link from the lower rank makes it. */
static weft_status connect_both_ways(struct weft_comm *comm, const struct weft_link *link)
{
    bool is_lower = comm->layout.rank < link->peer;
    struct weft_link *up = weft_link_to(comm, link->peer, link->traffic, is_lower);
    struct weft_link *down = weft_link_to(comm, link->peer, link->traffic, !is_lower);

    return up && down ? connect_rail(comm, up, down, link->connected) : weft_fail_memory();
}

weft_status weft_link_connect(struct weft_comm *comm, struct weft_link *link)
{
    const struct weft_rail *rail = &link->rails[link->connected];
    /* A socket that closes with a peer's puts unread would take its own last ones along. */
    bool is_for_puts = link->traffic == WEFT_TRAFFIC_PUT || link->traffic == WEFT_TRAFFIC_PUT_DATA;
    bool shares_connection = link->net->ops.net.reverse && !is_for_puts;
    weft_status status = WEFT_OK;

    if (!rail->connection)
        status = shares_connection ? connect_both_ways(comm, link)
                                   : connect_rail(comm, link, NULL, link->connected);
    if (status != WEFT_OK)
        return status;
    bool may_relax = !link->flushes || comm->accel.properties.flushes_relaxed_writes;
    if (!link->sends && link->net->ops.net.relax_writes && may_relax)
        link->net->ops.net.relax_writes(rail->connection);
    link->connected++;
    weft_log(WEFT_LOG_INFO, "rank %d %s rank %d over %s, device %s", comm->layout.rank,
             link->sends ? "sends to" : "receives from", link->peer, link->net->name,
             rail->nic->name);
    return WEFT_OK;
}

weft_status weft_link_blame(const struct weft_link *link, weft_status status)
{
    char devices[128] = "";

    for (int i = 0; i < link->nrails && (i == 0 || link->rails[i].nic != link->rails->nic); i++)
        weft_append(devices, sizeof(devices), "%s%s", i ? ", " : "", link->rails[i].nic->name);
    if (!names_its_ends(link->net))
        weft_while(status, "between %s (%s) and %s", weft_host_name(), devices,
                   *link->peer_host ? link->peer_host : "its host");
    return weft_while(
        status, "cannot %s rank %d over %s%s", link->sends ? "send to" : "receive from", link->peer,
        link->net->name,
        link->crosses_rails
            ? " (it is on another rail; if no switch joins the rails, set WEFT_SEPARATE_RAILS=1)"
            : "");
}

static void visit_rail(const struct weft_link *link, const struct weft_rail *rail,
                       weft_path_visitor *visit, void *context)
{
    const struct weft_net_ops *ops = &link->net->ops.net;

    for (int index = 0; ops->path || index == 0; index++) {
        struct weft_net_path path = { .size = sizeof(path) };
        if (!ops->path) {
            path = (struct weft_net_path){ path.size, .usable = true, 1, .bytes = rail->bytes };
            snprintf(path.device, sizeof(path.device), "%s", rail->nic->name);
        } else if (!ops->path(rail->connection, index, &path)) {
            return;
        }
        path.weight /= link->nrails;
        visit(context, link, &path);
    }
}

void weft_links_visit_paths(const struct weft_comm *comm, weft_path_visitor *visit, void *context)
{
    for (size_t i = 0; i < (size_t)comm->layout.nranks * WEFT_LINKS_PER_PEER; i++) {
        pthread_mutex_lock(&visit_lock);
        const struct weft_link *link = comm->links ? comm->links[i] : NULL;
        for (int rail = 0; link && rail < link->nrails && link->rails[rail].connection; rail++)
            visit_rail(link, &link->rails[rail], visit, context);
        pthread_mutex_unlock(&visit_lock);
    }
}

static void close_link(struct weft_link *link)
{
    const struct weft_net_ops *ops = &link->net->ops.net;

    if (link->has_offer && ops->cancel_connect)
        ops->cancel_connect(link->net->context, link->offer.handle);
    for (int i = 0; i < link->nrails && link->rails[i].connection; i++)
        (link->sends ? ops->close_send : ops->close_recv)(link->rails[i].connection);
    if (link->listener)
        ops->close_listen(link->listener);
    free(link);
}

void weft_links_free(struct weft_comm *comm)
{
    pthread_mutex_lock(&visit_lock);
    struct weft_link **links = comm->links;
    comm->links = NULL;
    pthread_mutex_unlock(&visit_lock);

    if (links)
        weft_mr_cache_deregister(&comm->memory->mr_cache);
    for (size_t i = 0; links && i < (size_t)comm->layout.nranks * WEFT_LINKS_PER_PEER; i++)
        if (links[i])
            close_link(links[i]);
    free(links);
}
