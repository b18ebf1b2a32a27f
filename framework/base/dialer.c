#include "base/socket.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/handshake.h"
#include "base/interfaces.h"
#include "base/log.h"
#include "base/system.h"

#define HEAD_START_SECONDS 0.25 /* that an address has on the next */
#define CONNECT_SECONDS 2.5     /* a new attempt sees a link's return before TCP's backoff does */
#define REDIALS 3

/* Each goes on by itself, so that a stranger on one address cannot keep a dialer from the others.
 */
struct attempt {
    int fd; /* -1 once it has failed */
    int error;
    int redials;
    bool is_connected;   /* and the opening is out */
    bool is_own_address; /* such as that of a bridge, which every host has */
    double started;
    size_t received;
    struct weft_handshake handshake;
};

struct weft_dialer {
    struct weft_address address;
    const struct weft_interface *source; /* or NULL */
    bool is_tied;                        /* to that interface, for any peer */
    bool is_local, is_patient;
    double heard_at; /* once connected, a slow peer may take as long as it likes */
    int started;
    struct attempt attempts[WEFT_MAX_ADDRESSES];
};

/* A component's dial does not say whose it is, so all have the patience of the most patient. */
static _Atomic double patience = 30;

void weft_dialers_outlast(double seconds)
{
    double known = patience;

    while (known < seconds && !atomic_compare_exchange_weak(&patience, &known, seconds))
        continue;
}

weft_status weft_dialer_open(const struct weft_address *address, struct weft_dialer **dialer)
{
    static const uint8_t loopback[16] = { [10] = 0xff, [11] = 0xff, [12] = 127, [15] = 1 };

    if (address->count < 1 || address->count > WEFT_MAX_ADDRESSES)
        return weft_fail(WEFT_INTERNAL_ERROR, 0, "a peer's address is damaged");
    struct weft_dialer *made = calloc(1, sizeof(*made));
    if (!made)
        return weft_fail_memory();
    made->address = *address;
    made->heard_at = weft_now();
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
        (*dialer)->is_patient = true;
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
    attempt->is_connected = false;
    attempt->received = 0;
    attempt->fd = weft_socket_open(peer.any.sa_family);
    if (attempt->fd >= 0)
        choose_source(attempt->fd, dialer, dialer->address.ips[index]);
    if (attempt->fd < 0 || (connect(attempt->fd, &peer.any, length) != 0 && errno != EINPROGRESS)) {
        give_up(attempt, errno);
        return;
    }
    weft_socket_tune(attempt->fd);
    attempt->is_own_address = weft_ip_is_loopback(dialer->address.ips[index]) ||
                              has_source(attempt->fd, dialer->address.ips[index]);
}

static weft_status send_opening(const struct weft_dialer *dialer, struct attempt *attempt)
{
    struct weft_handshake *handshake = &attempt->handshake;
    struct pollfd socket = { .fd = attempt->fd, .events = POLLOUT };
    uint8_t peer[16] = { 0 };

    if (poll(&socket, 1, 0) == 0) {
        if (weft_now() - attempt->started > CONNECT_SECONDS)
            give_up(attempt, ETIMEDOUT);
        return WEFT_OK;
    }
    weft_ips_of_socket(attempt->fd, (uint8_t[16]){ 0 }, peer); /* if that fails, so does sending */
    weft_status status =
        weft_handshake_open(handshake, &dialer->address, peer, attempt->is_own_address);
    if (status != WEFT_OK)
        return status;
    ssize_t sent = send(attempt->fd, &handshake->opening, sizeof(handshake->opening), MSG_NOSIGNAL);
    attempt->is_connected = sent == sizeof(handshake->opening);
    if (!attempt->is_connected && (sent >= 0 || errno != EAGAIN))
        give_up(attempt, sent < 0 ? errno : ENOBUFS);
    return WEFT_OK;
}

/* The first send after the other end has closed still succeeds, so that cannot tell. */
static bool has_hung_up(int fd)
{
    return poll(&(struct pollfd){ .fd = fd, .events = POLLRDHUP }, 1, 0) > 0;
}

/* Returns whether the listener has shown the secret, and has been sent the proof. */
static bool take_answer(struct weft_dialer *dialer, int index)
{
    struct attempt *attempt = &dialer->attempts[index];
    struct weft_handshake *handshake = &attempt->handshake;

    ssize_t got = recv(attempt->fd, (char *)&handshake->answer + attempt->received,
                       sizeof(handshake->answer) - attempt->received, 0);
    if (got > 0)
        attempt->received += (size_t)got;
    if (got < 0 ? errno == EAGAIN : got > 0 && attempt->received < sizeof(handshake->answer))
        return false;
    if (got > 0 && !weft_handshake_prove(handshake, &dialer->address)) {
        give_up(attempt, EPROTO);
        return false;
    }
    if (got > 0 && has_hung_up(attempt->fd))
        got = 0;
    if (got > 0 && send(attempt->fd, handshake->proof, sizeof(handshake->proof), MSG_NOSIGNAL) ==
                       sizeof(handshake->proof))
        return true;
    give_up(attempt, got == 0 ? ECONNRESET : errno);
    if (attempt->redials++ < REDIALS) /* a crowded listener may have pushed it out */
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

/* With a link down at either end, connect() fails at once or after a few seconds. */
static bool is_outage(int error)
{
    return error == EHOSTUNREACH || error == ENETUNREACH || error == EHOSTDOWN ||
           error == ENETDOWN || error == ETIMEDOUT;
}

static bool will_try_again(const struct weft_dialer *dialer, const struct attempt *attempt)
{
    if (!is_outage(attempt->error) || weft_now() - dialer->heard_at > patience)
        return false;
    return attempt->error == ETIMEDOUT || weft_dialer_connected_socket(dialer) >= 0 ||
           (dialer->is_patient && !weft_dialer_was_refused(dialer));
}

/* WEFT_REMOTE_ERROR, with no message, once the attempt has failed for good. */
static weft_status step(struct weft_dialer *dialer, int index)
{
    struct attempt *attempt = &dialer->attempts[index];

    if (attempt->fd < 0 && will_try_again(dialer, attempt) &&
        weft_now() - attempt->started >= HEAD_START_SECONDS)
        start(dialer, index);
    if (attempt->fd >= 0 && attempt->is_connected) {
        dialer->heard_at = weft_now();
        if (take_answer(dialer, index))
            return WEFT_OK;
    }
    weft_status status =
        attempt->fd >= 0 && !attempt->is_connected ? send_opening(dialer, attempt) : WEFT_OK;
    if (status != WEFT_OK)
        return status;
    return attempt->fd >= 0 || will_try_again(dialer, attempt) ? WEFT_IN_PROGRESS
                                                               : WEFT_REMOTE_ERROR;
}

static bool is_next_address_due(const struct weft_dialer *dialer)
{
    if (dialer->started == 0)
        return true;
    const struct attempt *last = &dialer->attempts[dialer->started - 1];
    return last->fd < 0 || weft_now() - last->started >= HEAD_START_SECONDS;
}

weft_status weft_dialer_test(struct weft_dialer *dialer, int *fd)
{
    bool is_hopeful = false;

    for (int i = 0; i < dialer->address.count; i++) {
        if (i == dialer->started && !is_next_address_due(dialer))
            return WEFT_IN_PROGRESS;
        if (i == dialer->started)
            start(dialer, dialer->started++);
        weft_status status = step(dialer, i);
        if (status == WEFT_OK) {
            *fd = dialer->attempts[i].fd;
            dialer->attempts[i].fd = -1;
        }
        if (status == WEFT_OK || status == WEFT_SYSTEM_ERROR)
            return status;
        is_hopeful |= status == WEFT_IN_PROGRESS;
    }
    return is_hopeful ? WEFT_IN_PROGRESS : fail_listing_addresses(dialer);
}

int weft_dialer_watch(const struct weft_dialer *dialer, struct pollfd *fds)
{
    for (int i = 0; i < dialer->started; i++)
        fds[i] = (struct pollfd){ .fd = dialer->attempts[i].fd,
                                  .events = dialer->attempts[i].is_connected ? POLLIN : POLLOUT };
    return dialer->started;
}

int weft_dialer_connected_socket(const struct weft_dialer *dialer)
{
    for (int i = 0; i < dialer->started; i++)
        if (dialer->attempts[i].fd >= 0 && dialer->attempts[i].is_connected)
            return dialer->attempts[i].fd;
    return -1;
}

bool weft_dialer_met_outage(const struct weft_dialer *dialer)
{
    for (int i = 0; i < dialer->started; i++)
        if (dialer->attempts[i].fd < 0 && is_outage(dialer->attempts[i].error))
            return !weft_dialer_was_refused(dialer);
    return false;
}

bool weft_dialer_was_dropped(const struct weft_dialer *dialer)
{
    for (int i = 0; i < dialer->started; i++)
        if (dialer->attempts[i].redials > REDIALS)
            return true;
    return false;
}

bool weft_dialer_is_local(const struct weft_dialer *dialer)
{
    return dialer->is_local;
}

bool weft_dialer_was_refused(const struct weft_dialer *dialer)
{
    for (int i = 0; i < dialer->started; i++) {
        const struct attempt *attempt = &dialer->attempts[i];
        int error = attempt->fd < 0 ? attempt->error : 0;
        /* Another listener on that port drops the opening, or sends no answer of ours. */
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
