#include "base/socket.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/interfaces.h"
#include "base/log.h"
#include "base/system.h"

#define HEAD_START_SECONDS 0.25 /* that an address has on the next */
#define CONNECT_SECONDS 20.0    /* once connected, a slow peer may take as long as it likes */
#define REDIALS 3

struct attempt {
    int fd; /* -1 once it has failed */
    int error;
    int redials;
    bool secret_sent;
    bool is_own_address; /* such as that of a bridge, which every host has */
    double started;
};

struct weft_dialer {
    struct weft_address address;
    const struct weft_interface *source; /* or NULL */
    bool is_tied;                        /* to that interface, for any peer */
    bool is_local;
    double patient_until;
    int started;
    struct attempt attempts[WEFT_MAX_ADDRESSES];
};

weft_status weft_dialer_open(const struct weft_address *address, struct weft_dialer **dialer)
{
    static const uint8_t loopback[16] = { [10] = 0xff, [11] = 0xff, [12] = 127, [15] = 1 };

    if (address->count < 1 || address->count > WEFT_MAX_ADDRESSES)
        return weft_fail(WEFT_INTERNAL_ERROR, 0, "a peer's address is damaged");
    struct weft_dialer *made = calloc(1, sizeof(*made));
    if (!made)
        return weft_fail_memory();
    made->address = *address;
    /* A listener with several addresses has bound the wildcard, so loopback is tried first. */
    made->is_local = address->network == weft_network_key();
    if (address->count > 1 && made->is_local) {
        made->address.count = 2;
        memcpy(made->address.ips[0], loopback, sizeof(loopback));
        memcpy(made->address.ips[1], address->ips[0], sizeof(loopback));
    }
    *dialer = made;
    return WEFT_OK;
}

weft_status weft_dialer_open_patient(const struct weft_address *address,
                                     struct weft_dialer **dialer)
{
    weft_status status = weft_dialer_open(address, dialer);
    if (status == WEFT_OK)
        (*dialer)->patient_until = weft_now() + CONNECT_SECONDS;
    return status;
}

static void give_up(struct attempt *attempt, int error)
{
    weft_socket_close(attempt->fd);
    attempt->fd = -1;
    attempt->error = error;
}

void weft_dialer_from(struct weft_dialer *dialer, const struct weft_interface *interface)
{
    dialer->source = interface;
}

weft_status weft_dialer_open_on(const struct weft_interface *interface,
                                const struct weft_address *address, struct weft_dialer **dialer)
{
    weft_status status = weft_dialer_open(address, dialer);
    if (status == WEFT_OK) {
        (*dialer)->source = interface;
        (*dialer)->is_tied = true;
    }
    return status;
}

/* Where NICs share a subnet, routing rules pick one by the source. A failure only loses that. */
static void choose_source(int fd, const struct weft_dialer *dialer, const uint8_t peer[16])
{
    const struct weft_interface *source = dialer->source;
    union weft_sockaddr own;

    if (dialer->is_tied)
        weft_socket_bind_device(fd, source);
    if (!source || weft_ip_is_v4(peer) != weft_ip_is_v4(source->ip))
        return;
    for (int i = 0; i < 16 && !dialer->is_tied; i++)
        if ((peer[i] ^ source->ip[i]) & source->mask[i])
            return;
    setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){ 1 }, sizeof(int));
    if (bind(fd, &own.any, weft_ip_to_sockaddr(source->ip, 0, &own)) != 0)
        weft_log(WEFT_LOG_INFO, "cannot connect from %s: %s", source->name, strerror(errno));
}

static bool has_source(int fd, const uint8_t ip[16])
{
    union weft_sockaddr own = { 0 };
    uint8_t own_ip[16];

    if (getsockname(fd, &own.any, &(socklen_t){ sizeof(own) }) != 0)
        return false;
    weft_ip_from_sockaddr(&own.any, own_ip);
    return memcmp(own_ip, ip, sizeof(own_ip)) == 0;
}

static void start(struct weft_dialer *dialer, int index)
{
    struct attempt *attempt = &dialer->attempts[index];
    union weft_sockaddr peer;
    socklen_t length = weft_ip_to_sockaddr(dialer->address.ips[index], dialer->address.port, &peer);

    attempt->started = weft_now();
    attempt->secret_sent = false;
    attempt->fd = weft_socket_open(peer.any.sa_family);
    if (attempt->fd >= 0)
        choose_source(attempt->fd, dialer, dialer->address.ips[index]);
    if (attempt->fd < 0 || (connect(attempt->fd, &peer.any, length) != 0 && errno != EINPROGRESS)) {
        give_up(attempt, errno);
        return;
    }
    weft_socket_tune(attempt->fd);
    attempt->is_own_address = has_source(attempt->fd, dialer->address.ips[index]);
}

static void send_secret(const struct weft_dialer *dialer, struct attempt *attempt)
{
    size_t bytes = sizeof(dialer->address.secret);
    if (send(attempt->fd, dialer->address.secret, bytes, MSG_NOSIGNAL) == (ssize_t)bytes)
        attempt->secret_sent = true;
    else if (errno != EAGAIN)
        give_up(attempt, errno);
    else if (weft_now() - attempt->started > CONNECT_SECONDS)
        give_up(attempt, ETIMEDOUT);
}

static bool is_greeted(struct weft_dialer *dialer, int index)
{
    struct attempt *attempt = &dialer->attempts[index];
    char greeting[WEFT_GREETING_BYTES];

    ssize_t got = recv(attempt->fd, greeting, sizeof(greeting), 0);
    if (got < 0 && errno == EAGAIN)
        return false;
    if (got == sizeof(greeting) && memcmp(greeting, WEFT_GREETING, sizeof(greeting)) == 0)
        return true;
    give_up(attempt, got > 0 ? EPROTO : got < 0 ? errno : ECONNRESET);
    if (got <= 0 && attempt->redials++ < REDIALS)
        start(dialer, index);
    return false;
}

static weft_status fail_listing_addresses(const struct weft_dialer *dialer)
{
    char tried[512] = "";
    char text[INET6_ADDRSTRLEN];

    for (int i = 0; i < dialer->address.count; i++) {
        int error = dialer->attempts[i].error;
        if (error == EMFILE || error == ENFILE)
            return weft_fail(WEFT_SYSTEM_ERROR, error, "cannot open a socket; raise ulimit -n");
        weft_append(tried, sizeof(tried), "%s%s (%s)", i ? ", " : "",
                    weft_ip_text(dialer->address.ips[i], text), strerror(error));
    }
    return weft_fail(WEFT_REMOTE_ERROR, 0,
                     "cannot connect to port %d of %s; check that the peer is running, and "
                     "socket.ifname and the firewall",
                     dialer->address.port, tried);
}

/* The secret is out on one connection at a time, or each end could settle on a different one. */
static int attempt_awaiting_greeting(const struct weft_dialer *dialer)
{
    for (int i = 0; i < dialer->started; i++)
        if (dialer->attempts[i].fd >= 0 && dialer->attempts[i].secret_sent)
            return i;
    return -1;
}

/* With a link down at either end, connect() fails at once or after a few seconds. */
static weft_status start_over_or_fail(struct weft_dialer *dialer)
{
    double now = weft_now();
    bool may_come_back = false;

    for (int i = 0; i < dialer->started; i++)
        may_come_back |=
            dialer->attempts[i].error == EHOSTUNREACH || dialer->attempts[i].error == ENETUNREACH;
    if (!may_come_back || now >= dialer->patient_until || weft_dialer_was_refused(dialer))
        return fail_listing_addresses(dialer);
    if (now - dialer->attempts[dialer->started - 1].started >= HEAD_START_SECONDS)
        dialer->started = 0;
    return WEFT_IN_PROGRESS;
}

weft_status weft_dialer_test(struct weft_dialer *dialer, int *fd)
{
    for (;;) {
        int waiting = attempt_awaiting_greeting(dialer);
        if (waiting >= 0 && is_greeted(dialer, waiting)) {
            *fd = dialer->attempts[waiting].fd;
            dialer->attempts[waiting].fd = -1;
            return WEFT_OK;
        }
        bool hopeful = false;
        for (int i = 0; i < dialer->started; i++) {
            if (attempt_awaiting_greeting(dialer) >= 0)
                return WEFT_IN_PROGRESS;
            if (dialer->attempts[i].fd >= 0)
                send_secret(dialer, &dialer->attempts[i]);
            hopeful |= dialer->attempts[i].fd >= 0;
        }
        if (dialer->started == dialer->address.count)
            return hopeful ? WEFT_IN_PROGRESS : start_over_or_fail(dialer);
        if (hopeful &&
            weft_now() - dialer->attempts[dialer->started - 1].started < HEAD_START_SECONDS)
            return WEFT_IN_PROGRESS;
        start(dialer, dialer->started++);
    }
}

int weft_dialer_watch(const struct weft_dialer *dialer, struct pollfd *fds)
{
    int waiting = attempt_awaiting_greeting(dialer);
    if (waiting >= 0) {
        fds[0] = (struct pollfd){ .fd = dialer->attempts[waiting].fd, .events = POLLIN };
        return 1;
    }
    for (int i = 0; i < dialer->started; i++)
        fds[i] = (struct pollfd){ .fd = dialer->attempts[i].fd, .events = POLLOUT };
    return dialer->started;
}

int weft_dialer_connected_socket(const struct weft_dialer *dialer)
{
    int waiting = attempt_awaiting_greeting(dialer);
    return waiting < 0 ? -1 : dialer->attempts[waiting].fd;
}

bool weft_dialer_was_refused(const struct weft_dialer *dialer)
{
    for (int i = 0; i < dialer->started; i++) {
        const struct attempt *attempt = &dialer->attempts[i];
        int error = attempt->fd < 0 ? attempt->error : 0;
        /* Another listener on that port drops the secret, or sends no greeting of ours. */
        if ((error == ECONNREFUSED || error == ECONNRESET || error == EPIPE || error == EPROTO) &&
            (dialer->is_local || !attempt->is_own_address))
            return true;
    }
    return false;
}

void weft_dialer_close(struct weft_dialer *dialer)
{
    if (!dialer)
        return;
    for (int i = 0; i < dialer->started; i++)
        weft_socket_close(dialer->attempts[i].fd);
    free(dialer);
}
