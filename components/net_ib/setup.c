/*
 * Connects links, by four cards over TCP: the sender's ports; the receiver's ports and queue pairs;
 * the sender's queue pairs; the receiver's word that it is ready. An end that cannot go on sends
 * its reason in place of its next card.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "net_ib/link.h"

#define CARDS 4
#define MIN_WRITE 4096

struct handshake {
    struct verbs_link *link;
    const struct verbs_device *device;
    int cards;    /* that have passed; the sender's have even numbers */
    size_t moved; /* of the one in hand */
    struct verbs_card card;
    uint32_t qps_per_member;
};

struct verbs_handle {
    uint64_t magic;
    struct weft_address address;
    void *progress; /* the sender's own, between calls to connect */
};

_Static_assert(sizeof(struct verbs_handle) <= WEFT_NET_HANDLE_BYTES, "a handle must fit");

struct caller {
    struct weft_dialer *dialer;
    struct handshake handshake;
};

struct listener {
    const struct verbs_transport *transport;
    struct weft_listener *socket;
    struct handshake handshake;
};

static void write_card(struct handshake *shake)
{
    const struct verbs_link *link = shake->link;
    const struct verbs_library *verbs = &link->transport->verbs;
    struct verbs_card *card = &shake->card;

    memset(card, 0, sizeof(*card));
    card->magic = VERBS_MAGIC;
    gethostname(card->host, sizeof(card->host) - 1);
    card->member_count = (uint32_t)link->member_count;
    card->qps_per_member = shake->qps_per_member;
    card->service_level = link->service_level;
    card->traffic_class = link->traffic_class;
    card->failover = link->config->failover;
    card->window = (uintptr_t)link->window;
    for (int i = 0; i < link->member_count; i++)
        verbs_endpoint_of(link, i, &card->members[i]);
    for (int i = 0; i < link->lane_count; i++) {
        card->qps[i].number = link->lanes[i].qp->qp_num;
        card->qps[i].has_ece = link->config->ece && verbs->query_ece &&
                               verbs->query_ece(link->lanes[i].qp, &card->qps[i].ece) == 0;
    }
}

static bool is_sound(const struct handshake *shake)
{
    const struct verbs_card *card = &shake->card;
    bool sound = card->member_count >= 1 && card->member_count <= WEFT_NET_MAX_MEMBERS &&
                 card->qps_per_member >= 1 && card->qps_per_member <= VERBS_MAX_LANES &&
                 (shake->cards < 2 || card->member_count == shake->link->peer.member_count);

    for (uint32_t i = 0; sound && i < card->member_count; i++)
        sound = card->members[i].mtu >= IBV_MTU_256 && card->members[i].mtu <= IBV_MTU_4096 &&
                card->members[i].max_write >= MIN_WRITE;
    return sound;
}

static weft_status read_card(struct handshake *shake)
{
    struct verbs_link *link = shake->link;
    struct verbs_card *card = &shake->card;

    card->reason[sizeof(card->reason) - 1] = card->host[sizeof(card->host) - 1] = '\0';
    for (int i = 0; i < WEFT_NET_MAX_MEMBERS; i++)
        card->members[i].name[sizeof(card->members[i].name) - 1] = '\0';
    if (card->magic == VERBS_MAGIC && card->refusal)
        return verbs_link_fail(
            link, card->refusal == WEFT_INTERNAL_ERROR ? WEFT_INTERNAL_ERROR : WEFT_REMOTE_ERROR,
            "%s cannot make its end of the link: %s", card->host, card->reason);
    if (card->magic != VERBS_MAGIC || !is_sound(shake))
        return verbs_link_fail(link, WEFT_REMOTE_ERROR,
                               "the peer's link setup is damaged; run one version at both ends");
    link->peer = *card;
    link->failover = link->config->failover && card->failover;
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

static const struct verbs_port *port_for(const struct handshake *shake, int member)
{
    const struct verbs_link *link = shake->link;
    const struct verbs_transport *transport = link->transport;
    const struct verbs_port *usual = &transport->ports[shake->device->members[member]];

    if (link->sends || !link->config->subnet_aware)
        return usual;
    const struct verbs_endpoint *peer =
        &link->peer.members[(uint32_t)member % link->peer.member_count];
    for (int i = 0; i < transport->port_count && !shares_subnet(link, usual, peer); i++)
        if (shares_subnet(link, &transport->ports[i], peer))
            return &transport->ports[i];
    return usual;
}

static weft_status add_members(struct handshake *shake)
{
    weft_status status = WEFT_OK;
    for (int i = 0; i < shake->device->count && status == WEFT_OK; i++)
        status = verbs_link_add_member(shake->link, port_for(shake, i));
    return status;
}

static weft_status answer_sender(struct handshake *shake)
{
    struct verbs_link *link = shake->link;
    int64_t cts_class = link->config->cts_traffic_class;

    shake->qps_per_member = link->peer.qps_per_member;
    link->service_level = link->peer.service_level & 15;
    link->traffic_class = cts_class >= 0 ? (uint8_t)cts_class : link->peer.traffic_class;
    weft_status status = add_members(shake);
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
    return verbs_link_equip(link, (int)shake->qps_per_member);
}

/* A rail that is down from the start is a failed rail like any other. */
static weft_status connect_lanes(struct verbs_link *link)
{
    char cause[256];

    for (int i = 0; i < link->lane_count && link->failure == WEFT_OK; i++) {
        int error = link->usable[i] ? verbs_lane_connect(link, i) : 0;
        if (!error)
            continue;
        snprintf(cause, sizeof(cause),
                 "cannot connect (%s); check that both ports are up and reach each other, and "
                 "gid_index and pkey_index",
                 strerror(error));
        verbs_rail_failed(link, i, cause);
    }
    return verbs_link_status(link);
}

static weft_status act_on_card(struct handshake *shake)
{
    weft_status status = read_card(shake);

    if (status == WEFT_OK && shake->cards == 0)
        status = answer_sender(shake);
    if (status == WEFT_OK && shake->cards == 1)
        status = verbs_link_equip(shake->link, (int)shake->qps_per_member);
    if (status == WEFT_OK && (shake->cards == 1 || shake->cards == 2))
        status = connect_lanes(shake->link);
    if (status == WEFT_OK)
        write_card(shake);
    return status;
}

static void refuse(struct handshake *shake, weft_status status)
{
    const struct verbs_link *link = shake->link;
    struct verbs_card card = { .magic = VERBS_MAGIC, .refusal = status };

    gethostname(card.host, sizeof(card.host) - 1);
    snprintf(card.reason, sizeof(card.reason), "%s",
             link->failure ? link->failure_text : "see its log");
    send(link->socket, &card, sizeof(card), MSG_NOSIGNAL);
}

static weft_status exchange(struct handshake *shake)
{
    struct verbs_link *link = shake->link;

    for (; shake->cards < CARDS; shake->cards++, shake->moved = 0) {
        bool speaks = link->sends == (shake->cards % 2 == 0);
        char *rest = (char *)&shake->card + shake->moved;
        size_t left = sizeof(shake->card) - shake->moved;

        ssize_t moved = speaks ? send(link->socket, rest, left, MSG_NOSIGNAL)
                               : recv(link->socket, rest, left, 0);
        if (moved == 0 || (moved < 0 && errno != EAGAIN))
            return link->services->fail(WEFT_REMOTE_ERROR, moved ? errno : 0,
                                        "the peer left while the link was being made; see its log");
        shake->moved += moved > 0 ? (size_t)moved : 0;
        if (shake->moved < sizeof(shake->card))
            return WEFT_IN_PROGRESS;
        weft_status status = speaks ? WEFT_OK : act_on_card(shake);
        if (status != WEFT_OK) {
            refuse(shake, status);
            return status;
        }
    }
    link->ticked_at = 1;
    return WEFT_OK;
}

/* Unless it is in progress, the handshake is over and empty afterwards. */
static weft_status conclude(struct handshake *shake, weft_status status, void **link)
{
    if (status == WEFT_IN_PROGRESS)
        return WEFT_OK;
    if (status == WEFT_OK)
        *link = shake->link;
    else
        verbs_link_close(shake->link);
    shake->link = NULL;
    shake->cards = 0;
    shake->moved = 0;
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
    struct handshake *shake = &self->handshake;
    weft_status status = WEFT_OK;
    int fd = -1;

    *link = NULL;
    if (!shake->link) {
        status = self->transport->services->accept(self->socket, &fd);
        if (status == WEFT_OK)
            status = verbs_link_create(self->transport, false, fd, &shake->link);
    }
    return conclude(shake, status == WEFT_OK ? exchange(shake) : status, link);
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

static weft_status call(const struct verbs_transport *transport, struct caller *caller,
                        const struct weft_address *address, int traffic_class)
{
    const struct verbs_config *config = transport->config;
    struct handshake *shake = &caller->handshake;
    int fd = -1;

    weft_status status =
        caller->dialer ? WEFT_OK : transport->services->dial(address, &caller->dialer);
    if (status == WEFT_OK)
        status = transport->services->dial_test(caller->dialer, &fd);
    if (status == WEFT_OK)
        status = verbs_link_create(transport, true, fd, &shake->link);
    if (status == WEFT_OK)
        status = add_members(shake);
    if (status != WEFT_OK)
        return status;
    shake->link->service_level = class_for(config->service_level, traffic_class, 15);
    shake->link->traffic_class = class_for(config->traffic_class, traffic_class, UINT8_MAX);
    shake->qps_per_member = (uint32_t)config->qps_per_connection;
    write_card(shake);
    return WEFT_OK;
}

void verbs_cancel_connect(void *context, void *handle)
{
    struct verbs_handle state;

    memcpy(&state, handle, sizeof(state));
    struct caller *caller = state.progress;
    if (state.magic != VERBS_MAGIC || !caller)
        return;
    ((struct verbs_transport *)context)->services->close_dialer(caller->dialer);
    verbs_link_close(caller->handshake.link);
    free(caller);
    state.progress = NULL;
    memcpy(handle, &state, sizeof(state));
}

weft_status verbs_connect_in_class(void *context, int device, int traffic_class, void *handle,
                                   void **link)
{
    const struct verbs_transport *transport = context;
    struct verbs_handle state;

    *link = NULL;
    memcpy(&state, handle, sizeof(state));
    if (state.magic != VERBS_MAGIC)
        return transport->services->fail(WEFT_INTERNAL_ERROR, 0,
                                         "the handle is not from an RDMA transport's listen");
    const struct verbs_device *found = verbs_device_at(transport, device);
    if (!found)
        return WEFT_INVALID_USAGE;
    struct caller *caller = state.progress ? state.progress : calloc(1, sizeof(*caller));
    if (!caller)
        return transport->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot connect");
    state.progress = caller;
    memcpy(handle, &state, sizeof(state));

    struct handshake *shake = &caller->handshake;
    shake->device = found;
    weft_status status =
        shake->link ? WEFT_OK : call(transport, caller, &state.address, traffic_class);
    status = conclude(shake, status == WEFT_OK ? exchange(shake) : status, link);
    if (status != WEFT_OK || *link)
        verbs_cancel_connect(context, handle);
    return status;
}

weft_status verbs_connect(void *context, int device, void *handle, void **link)
{
    return verbs_connect_in_class(context, device, -1, handle, link);
}
