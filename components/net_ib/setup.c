/*
 * Connects links, by four metadata messages over TCP: the sender's ports; the receiver's ports and
 * queue pairs; the sender's queue pairs; the receiver's word that it is ready. An end that cannot
 * go on sends its reason in place of its next message.
 */
#include "net_ib/setup.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "net_ib/connect.h"
#include "net_ib/error.h"
#include "net_ib/lifecycle.h"
#include "net_ib/qp.h"

#define STEPS 4
#define MIN_WRITE 4096

struct handshake {
    struct verbs_link *link;
    const struct verbs_device *device;
    int step;     /* counts the messages that have passed; the sender's have even numbers */
    size_t moved; /* of the one in hand */
    struct verbs_metadata metadata;
    uint32_t qps_per_member;
};

/* Replaces the magic once the sender has set `progress`. Until then that holds the peer's bytes. */
#define DIALING_MAGIC (~VERBS_MAGIC)

struct verbs_handle {
    uint64_t magic;
    struct weft_address address;
    void *progress; /* the sender's own, between calls to connect */
};

_Static_assert(sizeof(struct verbs_handle) <= WEFT_NET_HANDLE_BYTES, "a handle must fit");

struct connector {
    struct weft_dialer *dialer;
    struct handshake handshake;
};

struct listener {
    const struct verbs_transport *transport;
    struct weft_listener *socket;
    struct handshake handshake;
};

static void write_metadata(struct handshake *handshake)
{
    const struct verbs_link *link = handshake->link;
    const struct verbs_library *verbs = &link->transport->verbs;
    struct verbs_metadata *metadata = &handshake->metadata;

    memset(metadata, 0, sizeof(*metadata));
    metadata->magic = VERBS_MAGIC;
    gethostname(metadata->host, sizeof(metadata->host) - 1);
    metadata->member_count = (uint32_t)link->member_count;
    metadata->has_standby = link->member_count > link->own_member_count;
    metadata->qps_per_member = handshake->qps_per_member;
    metadata->service_level = link->service_level;
    metadata->traffic_class = link->traffic_class;
    metadata->failover = link->config->failover;
    metadata->control = (uintptr_t)link->control;
    for (int i = 0; i < link->member_count; i++)
        verbs_endpoint_of(link, i, &metadata->members[i]);
    for (int i = 0; i < link->qp_count; i++) {
        metadata->qps[i].number = link->qps[i].qp->qp_num;
        metadata->qps[i].is_usable = link->usable[i];
        metadata->qps[i].has_ece = link->config->ece && verbs->query_ece &&
                                   verbs->query_ece(link->qps[i].qp, &metadata->qps[i].ece) == 0;
    }
}

static bool is_valid(const struct handshake *handshake)
{
    const struct verbs_metadata *metadata = &handshake->metadata;
    bool sound =
        metadata->has_standby <= 1 && metadata->member_count > metadata->has_standby &&
        metadata->member_count <= WEFT_NET_MAX_MEMBERS && metadata->qps_per_member >= 1 &&
        metadata->qps_per_member <= VERBS_MAX_QPS &&
        (handshake->step < 2 || metadata->member_count == handshake->link->peer.member_count);

    for (uint32_t i = 0; sound && i < metadata->member_count; i++)
        sound = metadata->members[i].mtu >= IBV_MTU_256 &&
                metadata->members[i].mtu <= IBV_MTU_4096 &&
                metadata->members[i].max_write >= MIN_WRITE;
    return sound;
}

static weft_status read_metadata(struct handshake *handshake)
{
    struct verbs_link *link = handshake->link;
    struct verbs_metadata *metadata = &handshake->metadata;

    metadata->reason[sizeof(metadata->reason) - 1] = metadata->host[sizeof(metadata->host) - 1] =
        '\0';
    for (int i = 0; i < WEFT_NET_MAX_MEMBERS; i++)
        metadata->members[i].name[sizeof(metadata->members[i].name) - 1] = '\0';
    if (metadata->magic == VERBS_MAGIC && metadata->refusal)
        return verbs_link_fail(
            link,
            metadata->refusal == WEFT_INTERNAL_ERROR ? WEFT_INTERNAL_ERROR : WEFT_REMOTE_ERROR,
            "%s cannot make its end of the link: %s", metadata->host, metadata->reason);
    if (metadata->magic != VERBS_MAGIC || !is_valid(handshake))
        return verbs_link_fail(link, WEFT_REMOTE_ERROR,
                               "the peer's link setup is damaged; run one version at both ends");
    link->peer = *metadata;
    link->failover = link->config->failover && metadata->failover;
    return WEFT_OK;
}

static bool shares_subnet(const struct verbs_link *link, const struct verbs_port *port,
                          const struct verbs_endpoint *peer)
{
    struct verbs_range subnet = { .bits = verbs_gid_is_ipv4(&peer->gid)
                                              ? 96 + (int)link->config->subnet_bits
                                              : 64 };
    memcpy(subnet.address, peer->gid.raw, sizeof(subnet.address));
    return port->attr.link_layer == IBV_LINK_LAYER_ETHERNET &&
           verbs_range_holds(&subnet, &port->gid.gid);
}

static const struct verbs_port *port_of(const struct handshake *handshake, int member)
{
    return &handshake->link->transport->ports[handshake->device->members[member]];
}

/* Ports of one name are taken to be on one switch, as in standby.c. */
static bool is_on_rail_of_sender(const struct verbs_link *link, const struct verbs_port *port)
{
    for (uint32_t i = 0; i < link->peer.member_count - link->peer.has_standby; i++)
        if (strcmp(port->nic->name, link->peer.members[i].name) == 0 &&
            port->number == link->peer.members[i].port)
            return true;
    return false;
}

/*
 * A standby costs a link queue pairs, so it has only the best. But a receiver on other rails than
 * its sender takes one on the sender's, which reaches it even if no switch joins the rails.
 */
static const struct verbs_port *choose_standby(const struct handshake *handshake)
{
    const struct verbs_device *device = handshake->device;
    const struct verbs_port *chosen = port_of(handshake, device->count);

    for (int i = 0; !handshake->link->sends && i < device->count + device->standbys; i++) {
        const struct verbs_port *port = port_of(handshake, i);
        if (is_on_rail_of_sender(handshake->link, port) && !port->nic->is_dead)
            return i < device->count ? chosen : port;
    }
    return chosen;
}

static const struct verbs_port *port_for(const struct handshake *handshake, int member,
                                         const struct verbs_port *usual)
{
    const struct verbs_link *link = handshake->link;
    const struct verbs_transport *transport = link->transport;

    if (link->sends || !link->config->subnet_aware)
        return usual;
    uint32_t peer_count = link->peer.member_count - link->peer.has_standby;
    bool is_standby = member == handshake->device->count;
    const struct verbs_endpoint *peer =
        &link->peer
             .members[is_standby ? link->peer.member_count - 1 : (uint32_t)member % peer_count];
    for (int i = 0; i < transport->port_count && !shares_subnet(link, usual, peer); i++)
        if (shares_subnet(link, &transport->ports[i], peer))
            return &transport->ports[i];
    return usual;
}

static weft_status add_members(struct handshake *handshake)
{
    const struct verbs_device *device = handshake->device;
    const struct verbs_port *standby = device->standbys ? choose_standby(handshake) : NULL;
    weft_status status = WEFT_OK;

    handshake->link->own_member_count = device->count;
    for (int i = 0; i < device->count && status == WEFT_OK; i++)
        status =
            verbs_link_add_member(handshake->link, port_for(handshake, i, port_of(handshake, i)));
    if (status == WEFT_OK && standby && !standby->nic->is_dead)
        status =
            verbs_link_add_member(handshake->link, port_for(handshake, device->count, standby));
    return status;
}

static weft_status answer_sender(struct handshake *handshake)
{
    struct verbs_link *link = handshake->link;
    int64_t cts_class = link->config->cts_traffic_class;

    handshake->qps_per_member = link->peer.qps_per_member;
    link->service_level = link->peer.service_level & 15;
    link->traffic_class = cts_class >= 0 ? (uint8_t)cts_class : link->peer.traffic_class;
    weft_status status = add_members(handshake);
    if (status != WEFT_OK)
        return status;
    const struct verbs_port *port = link->members[0].port;
    bool is_ethernet = port->attr.link_layer == IBV_LINK_LAYER_ETHERNET;
    if (is_ethernet != (link->peer.members[0].is_ethernet != 0))
        return verbs_link_fail(link, WEFT_INTERNAL_ERROR,
                               "%s is %s, but %s on %s is not; choose one kind with hca "
                               "(NCCL_IB_HCA)",
                               port->nic->name, is_ethernet ? "RoCE" : "InfiniBand",
                               link->peer.members[0].name, link->peer.host);
    return verbs_link_create_queues(link, (int)handshake->qps_per_member);
}

static weft_status handle_metadata(struct handshake *handshake)
{
    weft_status status = read_metadata(handshake);

    if (status == WEFT_OK && handshake->step == 0)
        status = answer_sender(handshake);
    if (status == WEFT_OK && handshake->step == 1)
        status = verbs_link_create_queues(handshake->link, (int)handshake->qps_per_member);
    return status;
}

static void refuse(struct handshake *handshake, weft_status status)
{
    const struct verbs_link *link = handshake->link;
    struct verbs_metadata metadata = { .magic = VERBS_MAGIC, .refusal = status };

    gethostname(metadata.host, sizeof(metadata.host) - 1);
    snprintf(metadata.reason, sizeof(metadata.reason), "%s",
             link->failure ? link->failure_text : "see its log");
    send(link->socket, &metadata, sizeof(metadata), MSG_NOSIGNAL);
}

/* WEFT_OK once the message in hand has passed whole. */
static weft_status move_metadata(struct handshake *handshake, bool is_sending)
{
    const struct verbs_link *link = handshake->link;
    char *rest = (char *)&handshake->metadata + handshake->moved;
    size_t left = sizeof(handshake->metadata) - handshake->moved;

    ssize_t moved = is_sending ? send(link->socket, rest, left, MSG_NOSIGNAL)
                               : recv(link->socket, rest, left, 0);
    if (moved == 0 || (moved < 0 && errno != EAGAIN))
        return link->services->fail(WEFT_REMOTE_ERROR, moved ? errno : 0,
                                    "the peer left while the link was being made; see its log");
    handshake->moved += moved > 0 ? (size_t)moved : 0;
    return handshake->moved < sizeof(handshake->metadata) ? WEFT_IN_PROGRESS : WEFT_OK;
}

static weft_status take_step(struct handshake *handshake)
{
    bool is_sending = handshake->link->sends == (handshake->step % 2 == 0);
    weft_status status = WEFT_OK;

    if (handshake->moved < sizeof(handshake->metadata)) {
        status = move_metadata(handshake, is_sending);
        if (status != WEFT_OK || is_sending)
            return status;
        status = handle_metadata(handshake);
    }
    if (status == WEFT_OK && (handshake->step == 1 || handshake->step == 2))
        status = verbs_connect_qps(handshake->link);
    if (status == WEFT_OK)
        write_metadata(handshake);
    else if (status != WEFT_IN_PROGRESS)
        refuse(handshake, status);
    return status;
}

static weft_status exchange(struct handshake *handshake)
{
    for (; handshake->step < STEPS; handshake->step++, handshake->moved = 0) {
        weft_status status = take_step(handshake);
        if (status != WEFT_OK)
            return status;
    }
    handshake->link->ticked_at = 1;
    return WEFT_OK;
}

/* Unless it is in progress, the handshake is over and empty afterwards. */
static weft_status finish_handshake(struct handshake *handshake, weft_status status, void **link)
{
    if (status == WEFT_IN_PROGRESS)
        return WEFT_OK;
    if (status == WEFT_OK)
        *link = handshake->link;
    else
        verbs_link_close(handshake->link);
    handshake->link = NULL;
    handshake->step = 0;
    handshake->moved = 0;
    return status;
}

weft_status verbs_listen(void *context, int device, void *handle, void **listener)
{
    const struct verbs_transport *transport = context;
    const struct weft_services *services = transport->services;
    const struct verbs_device *found = verbs_device_at(transport, device);
    struct verbs_handle made = { .magic = VERBS_MAGIC };

    if (!found)
        return WEFT_INVALID_USAGE;
    struct listener *self = calloc(1, sizeof(*self));
    if (!self)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot listen");
    self->transport = transport;
    self->handshake.device = found;
    weft_status status = services->listen(services, 0, &made.address, &self->socket);
    if (status != WEFT_OK) {
        free(self);
        return status;
    }
    memset(handle, 0, WEFT_NET_HANDLE_BYTES);
    memcpy(handle, &made, sizeof(made));
    *listener = self;
    return WEFT_OK;
}

weft_status verbs_accept(void *listener, void **link)
{
    struct listener *self = listener;
    struct handshake *handshake = &self->handshake;
    weft_status status = WEFT_OK;
    int fd = -1;

    *link = NULL;
    if (!handshake->link) {
        status = self->transport->services->accept(self->socket, &fd);
        if (status == WEFT_OK)
            status = verbs_link_create(self->transport, false, fd, &handshake->link);
    }
    return finish_handshake(handshake, status == WEFT_OK ? exchange(handshake) : status, link);
}

void verbs_close_listen(void *listener)
{
    struct listener *self = listener;

    if (!self)
        return;
    verbs_link_close(self->handshake.link);
    self->transport->services->close_listener(self->socket);
    free(self);
}

static uint8_t class_for(int64_t configured, int wanted, int highest)
{
    if (configured >= 0)
        return (uint8_t)configured;
    return wanted >= 0 && wanted <= highest ? (uint8_t)wanted : 0;
}

static weft_status start_connect(const struct verbs_transport *transport,
                                 struct connector *connector, const struct weft_address *address,
                                 int traffic_class)
{
    const struct verbs_config *config = transport->config;
    struct handshake *handshake = &connector->handshake;
    int fd = -1;

    weft_status status =
        connector->dialer ? WEFT_OK : transport->services->dial(address, &connector->dialer);
    if (status == WEFT_OK)
        status = transport->services->dial_test(connector->dialer, &fd);
    if (status == WEFT_OK)
        status = verbs_link_create(transport, true, fd, &handshake->link);
    if (status == WEFT_OK)
        status = add_members(handshake);
    if (status != WEFT_OK)
        return status;
    handshake->link->service_level = class_for(config->service_level, traffic_class, 15);
    handshake->link->traffic_class = class_for(config->traffic_class, traffic_class, UINT8_MAX);
    handshake->qps_per_member = (uint32_t)config->qps_per_connection;
    write_metadata(handshake);
    return WEFT_OK;
}

void verbs_cancel_connect(void *context, void *handle)
{
    struct verbs_handle state;

    memcpy(&state, handle, sizeof(state));
    struct connector *connector = state.progress;
    if (state.magic != DIALING_MAGIC)
        return;
    ((struct verbs_transport *)context)->services->close_dialer(connector->dialer);
    verbs_link_close(connector->handshake.link);
    free(connector);
    state.magic = VERBS_MAGIC;
    memcpy(handle, &state, sizeof(state));
}

weft_status verbs_connect_in_class(void *context, int device, int traffic_class, void *handle,
                                   void **link)
{
    const struct verbs_transport *transport = context;
    struct verbs_handle state;

    *link = NULL;
    memcpy(&state, handle, sizeof(state));
    if (state.magic != VERBS_MAGIC && state.magic != DIALING_MAGIC)
        return transport->services->fail(WEFT_INTERNAL_ERROR, 0,
                                         "the handle is not from an RDMA transport's listen");
    const struct verbs_device *found = verbs_device_at(transport, device);
    if (!found)
        return WEFT_INVALID_USAGE;
    struct connector *connector =
        state.magic == DIALING_MAGIC ? state.progress : calloc(1, sizeof(*connector));
    if (!connector)
        return transport->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot connect");
    state.magic = DIALING_MAGIC;
    state.progress = connector;
    memcpy(handle, &state, sizeof(state));

    struct handshake *handshake = &connector->handshake;
    handshake->device = found;
    weft_status status = handshake->link
                             ? WEFT_OK
                             : start_connect(transport, connector, &state.address, traffic_class);
    status = finish_handshake(handshake, status == WEFT_OK ? exchange(handshake) : status, link);
    if (status != WEFT_OK || *link)
        verbs_cancel_connect(context, handle);
    return status;
}

weft_status verbs_connect(void *context, int device, void *handle, void **link)
{
    return verbs_connect_in_class(context, device, -1, handle, link);
}
