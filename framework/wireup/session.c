#include "wireup/session.h"

#include <errno.h>
#include <stdio.h>
#include <sys/param.h>

#include "base/beacon.h"
#include "base/clock.h"

#define DIAL_SECONDS 2.5 /* a new dial notices a link's return sooner than TCP's backoff does */
#define FIRST_PAUSE_SECONDS 1e-3
#define LONGEST_PAUSE_SECONDS 0.25
#define STOPPED_SECONDS 1.5 /* between two steps of a dial, if this process was not running */
#define STRANGER_SECONDS 0.25
#define YOUNG_SECONDS 1.0 /* a lifeline's greeting may lie unread for this long */

static struct weft_connection *newest(const struct weft_session *session, bool is_lifeline,
                                      const struct weft_connection *other_than)
{
    struct weft_connection *each = session->connections;

    while (each && (each->is_lifeline != is_lifeline || each->has_hung_up || each == other_than))
        each = each->next;
    return each;
}

static void choose_carrier(struct weft_session *session)
{
    struct weft_connection *chosen = newest(session, false, NULL);

    if (chosen != session->carrier)
        session->epoch++;
    session->carrier = chosen;
}

void weft_session_hang_up(struct weft_session *session, struct weft_connection *connection)
{
    struct weft_frame_header header = { .kind = WEFT_FRAME_HANG_UP };

    if (connection->has_hung_up)
        return;
    if (weft_wire_queue(&connection->wire, header, NULL) != WEFT_OK)
        weft_wire_break(&connection->wire);
    weft_wire_flush(&connection->wire);
    connection->has_hung_up = true;
    choose_carrier(session);
}

void weft_session_hang_up_all(struct weft_session *session)
{
    for (struct weft_connection *each = session->connections; each; each = each->next)
        weft_session_hang_up(session, each);
    session->wants_lifeline = false;
}

/* Two processes may dial each other at once. The one with the higher number then gives way. */
static void drop_duplicate(struct weft_session *session, struct weft_connection *added)
{
    struct weft_connection *other = newest(session, added->is_lifeline, added);

    if (other && other->is_dialed != added->is_dialed && session->own_process > session->process)
        weft_session_hang_up(session, added->is_dialed ? added : other);
}

static void greet(struct weft_session *session, struct weft_connection *connection)
{
    struct weft_frame_header header = { .kind = WEFT_FRAME_HELLO,
                                        .tag = connection->is_lifeline,
                                        .reply_to = session->own_process };

    if (weft_wire_queue(&connection->wire, header, NULL) != WEFT_OK)
        weft_wire_break(&connection->wire);
    if (session->silence_limit)
        weft_socket_limit_silence(connection->wire.fd, session->silence_limit);
    if (connection->is_lifeline)
        session->lost_a_lifeline = false;
    drop_duplicate(session, connection);
    choose_carrier(session);
}

static struct weft_connection *add(struct weft_session *session, int fd)
{
    struct weft_connection *added = malloc(sizeof(*added));

    if (!added) {
        weft_socket_reset(fd);
        return NULL;
    }
    *added = (struct weft_connection){ .next = session->connections, .made_at = weft_now() };
    weft_wire_adopt(&added->wire, fd);
    session->connections = added;
    return added;
}

struct weft_connection *weft_session_accept(struct weft_session *session, int fd)
{
    struct weft_connection *added = add(session, fd);

    choose_carrier(session);
    return added;
}

void weft_session_take_over(struct weft_session *session, struct weft_session *newcomer,
                            bool is_lifeline)
{
    struct weft_connection *connection = newcomer->connections;

    newcomer->connections = newcomer->carrier = NULL;
    connection->next = session->connections;
    connection->is_lifeline = is_lifeline;
    connection->is_greeted = true;
    session->connections = connection;
    greet(session, connection);
}

void weft_session_limit_silence(struct weft_session *session, double host_timeout)
{
    double limit = host_timeout * WEFT_CONNECTION_SILENCE;

    if (session->silence_limit && session->silence_limit <= limit)
        return;
    session->silence_limit = limit;
    for (struct weft_connection *each = session->connections; each; each = each->next)
        weft_socket_limit_silence(each->wire.fd, limit);
}

bool weft_session_is_open(const struct weft_session *session)
{
    for (const struct weft_connection *each = session->connections; each; each = each->next)
        if (!each->is_lifeline)
            return true;
    return false;
}

bool weft_session_has_lifeline(const struct weft_session *session)
{
    const struct weft_connection *lifeline = newest(session, true, NULL);

    return lifeline && lifeline->is_greeted;
}

/* A proxy may close a connection too. Only a dial that fails shows that it was the process. */
bool weft_session_lacks_connection(const struct weft_session *session)
{
    return !session->carrier || session->was_closed ||
           (session->wants_lifeline && !newest(session, true, NULL));
}

static void close_dialer(struct weft_session *session)
{
    weft_dialer_close(session->dialer);
    session->dialer = NULL;
}

void weft_session_stop_dialing(struct weft_session *session)
{
    close_dialer(session);
    session->dial_at = session->pause = session->stepped_at = 0;
    session->has_failed_dial = session->was_refused = session->has_ended = false;
}

static weft_status add_dialed(struct weft_session *session, int fd)
{
    struct weft_connection *added = add(session, fd);

    weft_session_stop_dialing(session);
    session->was_closed = false;
    if (!added)
        return weft_fail_memory();
    added->is_dialed = true;
    added->is_lifeline = session->carrier != NULL;
    greet(session, added);
    return WEFT_OK;
}

static void note_failed_dial(struct weft_session *session, weft_status status)
{
    bool is_local = session->dialer && weft_dialer_is_local(session->dialer);

    session->has_failed_dial = true;
    session->was_refused = session->dialer && weft_dialer_was_refused(session->dialer);
    if (status != WEFT_SYSTEM_ERROR)
        session->has_ended = is_local ? weft_beacon_is_gone(session->process) : session->was_closed;
    snprintf(session->dial_error, sizeof(session->dial_error), "%s",
             status == WEFT_IN_PROGRESS ? "it does not answer" : weft_error_text());
    close_dialer(session);
    session->pause = MIN(MAX(2 * session->pause, FIRST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS);
    session->dial_at = weft_now() + session->pause;
}

/* The time for which this process was stopped is no silence of another's host. */
static void discount_own_stop(struct weft_session *session, double now)
{
    if (session->stepped_at && now - session->stepped_at > STOPPED_SECONDS)
        session->answered_at = session->dial_at = now;
    session->stepped_at = now;
}

/* A process that is known to have ended does not live on because something accepts for it. */
static bool is_held_by_stranger(const struct weft_session *session, int fd)
{
    if (weft_socket_silence(fd) < STRANGER_SECONDS)
        return false;
    return weft_dialer_is_local(session->dialer)
               ? weft_beacon_is_gone(session->process)
               : session->was_closed && weft_dialer_was_refused(session->dialer);
}

weft_status weft_session_dial(struct weft_session *session, const struct weft_address *address)
{
    weft_status status = WEFT_IN_PROGRESS;
    double now = weft_now();
    int fd = -1;

    discount_own_stop(session, now);
    if (!session->dialer && now < session->dial_at)
        return WEFT_OK;
    if (!session->dialer) {
        session->dial_at = now;
        status = weft_dialer_open(address, &session->dialer);
    }
    if (session->dialer)
        status = weft_dialer_test(session->dialer, &fd);
    if (status == WEFT_OK)
        return add_dialed(session, fd);

    /* A kernel answers for a process that is stopped, which may take as long as it likes. */
    fd = status == WEFT_IN_PROGRESS ? weft_dialer_connected_socket(session->dialer) : -1;
    if (fd >= 0 && !is_held_by_stranger(session, fd)) {
        weft_socket_limit_silence(fd, session->silence_limit);
        session->answered_at = now - MIN(weft_socket_silence(fd), session->silence_limit);
        session->dial_at = now;
        session->was_refused = false;
    } else if (fd >= 0 || status != WEFT_IN_PROGRESS || now - session->dial_at > DIAL_SECONDS) {
        note_failed_dial(session, status);
    }
    return status == WEFT_SYSTEM_ERROR ? status : WEFT_OK;
}

static void note_break(struct weft_session *session, const struct weft_connection *connection)
{
    int error = connection->wire.error;

    if (connection->is_greeted && !error) {
        weft_session_stop_dialing(session); /* one that began sooner says nothing of this */
        session->was_closed = true;
    } else if (connection->is_greeted && connection->is_lifeline) {
        session->lost_a_lifeline |= weft_now() - connection->made_at > YOUNG_SECONDS;
    }
    if (!connection->is_lifeline &&
        (error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH))
        session->answered_at -=
            MIN(weft_socket_silence(connection->wire.fd), 2 * session->silence_limit);
}

void weft_session_drop(struct weft_session *session, struct weft_connection *connection,
                       bool has_broken)
{
    struct weft_connection **at = &session->connections;

    if (!connection->is_lifeline)
        session->answered_at = weft_now();
    if (connection->peer_has_hung_up)
        session->lost_a_lifeline &= !connection->is_lifeline;
    else if (has_broken)
        note_break(session, connection);
    while (*at != connection)
        at = &(*at)->next;
    *at = connection->next;
    choose_carrier(session);
    /* A close in good order without that word would say that this process has ended. */
    if (!connection->has_hung_up || !weft_wire_is_flushed(&connection->wire))
        weft_wire_break(&connection->wire);
    weft_wire_close(&connection->wire);
    free(connection);
}

void weft_session_free(struct weft_session *session)
{
    weft_session_hang_up_all(session);
    while (session->connections)
        weft_session_drop(session, session->connections, false);
    close_dialer(session);
    free(session);
}
