#include "wireup/redial.h"

#include <errno.h>
#include <sys/param.h>

#include "base/clock.h"
#include "wireup/notices.h"

#define DIAL_SECONDS 2.5 /* a new dial notices a link's return sooner than TCP's backoff does */
#define PAUSE_SECONDS 0.25
#define STOPPED_SECONDS 1.5 /* between two steps of a dial, if this process was not running */

static double silence_limit(const struct weft_control *control)
{
    return control->setup.host_timeout * WEFT_CONNECTION_SILENCE;
}

void weft_connection_know_peer(struct weft_control *control, struct weft_connection *connection)
{
    control->peers[connection->peer].was_connected = true;
    control->peers[connection->peer].fell_silent = false;
    weft_socket_limit_silence(connection->channel.fd, silence_limit(control));
}

void weft_connection_establish(struct weft_control *control, struct weft_connection *connection)
{
    connection->is_established = true;
    if (connection->peer != WEFT_NO_RANK) {
        weft_connection_know_peer(control, connection);
        weft_connection_notify(control, connection, WEFT_FRAME_ACK,
                               control->peers[connection->peer].received, NULL, 0);
    }
    weft_notices_repeat(control, connection);
    if (connection->carries_mail && weft_connection_take_mail(control, connection) != WEFT_OK)
        weft_notice_failure(control, WEFT_SYSTEM_ERROR);
    if (control->closing_since || control->peers[control->setup.rank].presence == WEFT_LEFT)
        weft_connection_notify(control, connection, WEFT_FRAME_GOODBYE, 0, NULL, 0);
}

/* The ranks of one host fall silent together, and need not be waited for in turn. */
static void cut_off_host(struct weft_control *control, int peer)
{
    const struct weft_member *table = control->table;
    uint64_t network = table[peer].address.network;

    weft_notice_departure(control, peer, WEFT_CUT_OFF);
    if (network == table[control->setup.rank].address.network)
        return;
    for (int rank = 0; rank < control->setup.nranks; rank++)
        if (table[rank].address.network == network)
            weft_notice_departure(control, rank, WEFT_CUT_OFF);
}

/* A rank that refuses after a network split may have gone on with the other side. */
static enum weft_presence meaning_of_refusal(const struct weft_control *control,
                                             const struct weft_peer *peer)
{
    if (peer->fell_silent || (control->cut_off_count && !peer->was_connected))
        return WEFT_CUT_OFF;
    return peer->was_connected || control->names ? WEFT_DEAD : WEFT_ABSENT;
}

static bool has_other(const struct weft_control *control, const struct weft_connection *connection)
{
    for (size_t i = 0; i < control->connections.count; i++) {
        const struct weft_connection *each = control->connections.items[i];
        if (each != connection && each->peer == connection->peer && each->is_established)
            return true;
    }
    return false;
}

/* Returns false, for the caller to drop @p connection. */
static bool hand_over(struct weft_control *control, const struct weft_connection *connection)
{
    struct weft_connection *other = weft_connection_find(control, connection->peer, connection);

    if (connection->carries_mail && weft_connection_take_mail(control, other) != WEFT_OK)
        weft_notice_failure(control, WEFT_SYSTEM_ERROR);
    return false;
}

static bool dial_failed(struct weft_control *control, struct weft_connection *connection,
                        weft_status status, double now)
{
    struct weft_peer *peer = &control->peers[connection->peer];
    bool was_refused =
        connection->channel.dialer && weft_dialer_was_refused(connection->channel.dialer);

    weft_channel_close(&connection->channel);
    connection->dial_at = now + PAUSE_SECONDS;
    if (has_other(control, connection))
        return hand_over(control, connection); /* which has its last words, if it has gone */
    if (was_refused) {
        if (!peer->dial_error && status == WEFT_REMOTE_ERROR)
            peer->dial_error = strdup(weft_error_text());
        weft_notice_departure(control, connection->peer, meaning_of_refusal(control, peer));
        return false;
    }
    /* Ranks that have never met, and have no route to each other, need not wait for one. */
    bool is_first_contact = !control->is_created && !control->names && !control->setup.is_patient &&
                            !peer->was_connected;
    if (status == WEFT_SYSTEM_ERROR || (status == WEFT_REMOTE_ERROR && is_first_contact))
        weft_notice_failure(control,
                            weft_while(status, "cannot reach rank %d on %s", connection->peer,
                                       control->table[connection->peer].host));
    return !control->closing_since;
}

bool weft_connection_dial(struct weft_control *control, struct weft_connection *connection)
{
    struct weft_channel *channel = &connection->channel;
    struct weft_peer *peer = &control->peers[connection->peer];
    weft_status status = WEFT_IN_PROGRESS;
    double now = weft_now();

    if (weft_is_gone(peer->presence) ||
        (control->closing_since && !connection->must_deliver && !peer->unacknowledged))
        return false;
    /* The time for which this process was stopped is no silence of another's host. */
    if (now - connection->stepped_at > STOPPED_SECONDS) {
        connection->answered_at += now - connection->stepped_at;
        connection->dial_at = MIN(connection->dial_at + now - connection->stepped_at, now);
    }
    connection->stepped_at = now;
    if (!control->table) {
        connection->answered_at = now;
        return !control->closing_since;
    }
    if (!channel->dialer && now >= connection->dial_at) {
        connection->dial_at = now;
        status = weft_channel_dial(channel, &control->table[connection->peer].address);
    }
    if (channel->dialer)
        status = weft_dialer_test(channel->dialer, &channel->fd);
    if (status == WEFT_OK) {
        weft_dialer_close(channel->dialer);
        channel->dialer = NULL;
        weft_connection_establish(control, connection);
        return true;
    }

    /* A kernel answers for a process that is stopped, which may take as long as it likes. */
    int fd = channel->dialer ? weft_dialer_connected_socket(channel->dialer) : -1;
    if (fd >= 0) {
        weft_socket_limit_silence(fd, silence_limit(control));
        connection->answered_at = now - MIN(weft_socket_silence(fd), silence_limit(control));
        connection->dial_at = now;
        return true;
    }
    bool is_over =
        status != WEFT_IN_PROGRESS || (channel->dialer && now - connection->dial_at > DIAL_SECONDS);
    if (is_over && !dial_failed(control, connection, status, now))
        return false;
    if (now - connection->answered_at < control->setup.host_timeout * WEFT_HOST_SILENCE)
        return true;
    if (has_other(control, connection))
        return hand_over(control, connection);
    cut_off_host(control, connection->peer);
    return false;
}

bool weft_connection_ended(struct weft_control *control, struct weft_connection *connection)
{
    int error = connection->channel.error;
    double silence = 0;

    if (connection->peer == WEFT_NO_RANK || control->closing_since ||
        weft_is_gone(control->peers[connection->peer].presence))
        return false;
    if (error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH) {
        control->peers[connection->peer].fell_silent = !has_other(control, connection);
        silence = MIN(weft_socket_silence(connection->channel.fd), 2 * silence_limit(control));
    }
    if (weft_connection_find(control, connection->peer, connection))
        return hand_over(control, connection);
    weft_channel_close(&connection->channel);
    connection->is_established = false;
    connection->carries_mail = true;
    connection->dial_at = 0;
    connection->stepped_at = weft_now();
    connection->answered_at = connection->stepped_at - silence;
    return weft_connection_dial(control, connection);
}
