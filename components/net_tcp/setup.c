#include "net_tcp/setup.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "net_tcp/device.h"
#include "net_tcp/link.h"
#include "net_tcp/monitor.h"
#include "net_tcp/rejoin.h"

struct tcp_listener {
    struct tcp_listener *next;
    struct tcp *tcp;
    const struct tcp_device *device;
    uint32_t id;
    struct tcp_link *ready; /* which another listener's accept may have made */
    bool was_dialed;
};

/* A sender's progress between calls to connect. */
struct attempt {
    struct weft_dialer *dialer; /* NULL once there is a socket */
    int fd;
    size_t got;
    struct tcp_hello hello, answer;
};

/* Replaces the magic once the sender has set `attempt`. Until then that holds the peer's bytes. */
#define DIALING_MAGIC (~TCP_MAGIC)

struct tcp_handle {
    uint32_t magic, id;
    struct weft_address address;
    struct attempt *attempt;
};

_Static_assert(sizeof(struct tcp_handle) <= WEFT_NET_HANDLE_BYTES, "a handle must fit");

static void write_hello(const struct tcp *tcp, const struct tcp_device *device, uint32_t id,
                        struct tcp_hello *hello)
{
    memset(hello, 0, sizeof(*hello));
    hello->magic = TCP_MAGIC;
    hello->id = id;
    hello->member_count = (uint32_t)device->count;
    memcpy(hello->host, tcp->host, sizeof(hello->host));
    for (int i = 0; i < device->count; i++) {
        const struct tcp_interface *interface = &tcp->interfaces[device->members[i]];
        struct tcp_member *member = &hello->members[i];
        memcpy(member->name, interface->base->name, sizeof(member->name));
        memcpy(member->ip, interface->base->ip, sizeof(member->ip));
        memcpy(member->mask, interface->base->mask, sizeof(member->mask));
        member->speed = interface->speed;
        member->shares_subnet = interface->shares_subnet;
        member->is_standby = i >= device->count - device->standbys;
    }
}

static bool is_sound(struct tcp_hello *hello)
{
    hello->host[sizeof(hello->host) - 1] = '\0';
    for (int i = 0; i < WEFT_NET_MAX_MEMBERS; i++)
        hello->members[i].name[sizeof(hello->members[i].name) - 1] = '\0';
    return hello->magic == TCP_MAGIC && hello->member_count >= 1 &&
           hello->member_count <= WEFT_NET_MAX_MEMBERS;
}

/* With the context's lock. Takes @p fd. */
static weft_status make_link(struct tcp *tcp, const struct tcp_device *device, int fd,
                             const struct tcp_hello *const hellos[2], bool is_dialer,
                             struct tcp_link **link)
{
    struct tcp_connection *connection;

    weft_status status = tcp_connection_create(tcp, device, fd, hellos, is_dialer, &connection);
    if (!connection)
        return status;
    status = tcp_connection_status(connection);
    if (status == WEFT_OK)
        status = tcp_monitor_add(connection);
    if (status == WEFT_OK)
        *link = tcp_link_open(connection);
    else
        tcp_connection_free(connection);
    return status;
}

/* The receiver's side */

/* A dialer tries the addresses in order, so the device's come first. */
static void put_first(struct weft_address *address, const uint8_t ip[16])
{
    int at = 0;

    while (at < address->count - 1 && memcmp(address->ips[at], ip, 16) != 0)
        at++;
    if (address->count > 1) { /* the socket listens on them all */
        memmove(address->ips[1], address->ips[0], (size_t)at * 16);
        memcpy(address->ips[0], ip, 16);
    }
}

weft_status tcp_listen(void *context, int device, void *handle, void **listener)
{
    struct tcp *tcp = context;
    const struct tcp_device *found = tcp_device_at(tcp, device);
    struct tcp_handle made = { .magic = TCP_MAGIC };
    weft_status status = WEFT_OK;

    if (!found)
        return WEFT_INVALID_USAGE;
    struct tcp_listener *self = malloc(sizeof(*self));
    if (!self)
        return tcp->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot listen");
    const struct tcp_interface *first = &tcp->interfaces[found->members[0]];
    pthread_mutex_lock(&tcp->lock);
    if (!tcp->listener)
        status = tcp->services->listen(tcp->services, first->index, &tcp->address, &tcp->listener);
    if (status == WEFT_OK) {
        *self = (struct tcp_listener){ tcp->listeners, tcp, found, .id = ++tcp->last_id };
        tcp->listeners = self;
        tcp->users++;
        made.id = self->id;
        made.address = tcp->address;
    }
    pthread_mutex_unlock(&tcp->lock);
    if (status != WEFT_OK) {
        free(self);
        return status;
    }
    put_first(&made.address, first->base->ip);
    memset(handle, 0, WEFT_NET_HANDLE_BYTES);
    memcpy(handle, &made, sizeof(made));
    *listener = self;
    return WEFT_OK;
}

/* A member that cannot listen keeps an empty address, and its path stays down. */
static void listen_on_members(struct tcp *tcp, const struct tcp_device *device,
                              struct tcp_hello *answer)
{
    for (int i = 0; i < device->count; i++) {
        struct tcp_interface *each = &tcp->interfaces[device->members[i]];
        if (each->listener ||
            tcp->services->listen_on(each->base, &each->address, &each->listener) == WEFT_OK)
            answer->members[i].address = each->address;
    }
}

/* Takes the socket. One that no listener awaits is dropped. */
static weft_status answer_hello(struct tcp *tcp, struct tcp_hello *hello, int fd)
{
    struct tcp_listener *listener = tcp->listeners;
    struct tcp_hello answer;

    while (listener && listener->id != hello->id)
        listener = listener->next;
    if (listener && !listener->ready && is_sound(hello)) {
        listener->was_dialed = true;
        write_hello(tcp, listener->device, ++tcp->last_id, &answer);
        struct tcp_pairing pairing = tcp_pair_members(hello, &answer);
        if (tcp_is_multipath(&pairing))
            listen_on_members(tcp, listener->device, &answer);
        if (tcp_socket_write_whole(fd, &answer, sizeof(answer)))
            return make_link(tcp, listener->device, fd,
                             (const struct tcp_hello *[]){ hello, &answer }, false,
                             &listener->ready);
    }
    tcp_socket_close(fd);
    return WEFT_OK;
}

weft_status tcp_accept(void *listener, void **link)
{
    struct tcp_listener *self = listener;
    struct tcp *tcp = self->tcp;
    struct tcp_arrival *each;

    pthread_mutex_lock(&tcp->lock);
    weft_status status =
        self->ready ? WEFT_OK : tcp_arrivals_accept(tcp, tcp->listener, &tcp->arrivals);
    while (status == WEFT_OK && !self->ready &&
           (each = tcp_arrivals_next(&tcp->arrivals, sizeof(each->hello)))) {
        status = answer_hello(tcp, &each->hello, each->fd);
        free(each);
    }
    *link = self->ready;
    self->ready = NULL;
    pthread_mutex_unlock(&tcp->lock);
    return status;
}

void tcp_close_listen(void *listener)
{
    struct tcp_listener *self = listener;

    if (!self)
        return;
    struct tcp *tcp = self->tcp;
    struct tcp_listener **at = &tcp->listeners;
    pthread_mutex_lock(&tcp->lock);
    while (*at != self)
        at = &(*at)->next;
    *at = self->next;
    /* The socket is kept to save ports, but with no listener left, none would refuse a dialer. */
    tcp->has_void_handles |= !self->was_dialed;
    if (tcp->has_void_handles && !tcp->listeners)
        tcp_stop_listening(tcp);
    tcp_drop_user(tcp);
    pthread_mutex_unlock(&tcp->lock);
    tcp_link_close(self->ready);
    free(self);
}

/* The sender's side */

void tcp_cancel_connect(void *context, void *handle)
{
    struct tcp_handle state;

    memcpy(&state, handle, sizeof(state));
    if (state.magic != DIALING_MAGIC)
        return;
    ((struct tcp *)context)->services->close_dialer(state.attempt->dialer);
    tcp_socket_close(state.attempt->fd);
    free(state.attempt);
    state.magic = TCP_MAGIC;
    memcpy(handle, &state, sizeof(state));
}

static weft_status start_attempt(const struct tcp *tcp, const struct tcp_device *device,
                                 struct tcp_handle *state)
{
    struct attempt *attempt = state->attempt = calloc(1, sizeof(*attempt));

    if (!attempt)
        return tcp->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot connect");
    state->magic = DIALING_MAGIC;
    attempt->fd = -1;
    write_hello(tcp, device, state->id, &attempt->hello);
    weft_status status = tcp->services->dial(&state->address, &attempt->dialer);
    if (status == WEFT_OK && tcp->interface_count > 1)
        tcp->services->dial_from(attempt->dialer, tcp->interfaces[device->members[0]].base);
    return status;
}

/* WEFT_IN_PROGRESS until the acceptor has answered. */
static weft_status exchange_hellos(const struct tcp *tcp, struct attempt *attempt)
{
    char ip[INET6_ADDRSTRLEN];
    weft_status status = WEFT_OK;

    if (attempt->dialer) {
        status = tcp->services->dial_test(attempt->dialer, &attempt->fd);
        if (status != WEFT_OK)
            return status;
        tcp->services->close_dialer(attempt->dialer);
        attempt->dialer = NULL;
        tcp_socket_addresses(attempt->fd, attempt->hello.ips);
        if (!tcp_socket_write_whole(attempt->fd, &attempt->hello, sizeof(attempt->hello)))
            status = WEFT_REMOTE_ERROR;
    }
    if (status == WEFT_OK)
        status = tcp_socket_read_whole(attempt->fd, &attempt->answer, sizeof(attempt->answer),
                                       &attempt->got);
    if (status == WEFT_IN_PROGRESS || (status == WEFT_OK && is_sound(&attempt->answer)))
        return status;
    return tcp->services->fail(WEFT_REMOTE_ERROR, 0,
                               "the peer at %s has stopped listening; see its log",
                               tcp_ip_text(attempt->hello.ips[1], ip));
}

weft_status tcp_connect(void *context, int device, void *handle, void **link)
{
    struct tcp *tcp = context;
    struct tcp_link *made = NULL;
    struct tcp_handle state;

    *link = NULL;
    memcpy(&state, handle, sizeof(state));
    if (state.magic != TCP_MAGIC && state.magic != DIALING_MAGIC)
        return tcp->services->fail(WEFT_INTERNAL_ERROR, 0, "the handle is not from tcp's listen");
    const struct tcp_device *found = tcp_device_at(tcp, device);
    if (!found)
        return WEFT_INVALID_USAGE;
    weft_status status = state.magic == DIALING_MAGIC ? WEFT_OK : start_attempt(tcp, found, &state);
    struct attempt *attempt = state.attempt;
    memcpy(handle, &state, sizeof(state));
    if (status == WEFT_OK && attempt)
        status = exchange_hellos(tcp, attempt);
    if (status == WEFT_IN_PROGRESS)
        return WEFT_OK;
    if (status == WEFT_OK && attempt) {
        pthread_mutex_lock(&tcp->lock);
        status = make_link(tcp, found, attempt->fd,
                           (const struct tcp_hello *[]){ &attempt->hello, &attempt->answer }, true,
                           &made);
        pthread_mutex_unlock(&tcp->lock);
        attempt->fd = -1;
    }
    tcp_cancel_connect(context, handle);
    *link = made;
    return status;
}
