#include "wireup/control.h"

#include <errno.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/system.h"
#include "base/text.h"

#define FLUSH_SECONDS 1.0
#define DIAL_TICK_MS 50
#define UNKNOWN_PEER (-1)

struct connection {
    struct weft_channel channel;
    int peer;
    bool said_goodbye;
};

struct departure {
    int peer;
    char *how;
};

/* The lock covers everything below it. Only the thread reads, writes and closes sockets. */
struct weft_control {
    struct weft_control_setup setup;
    pthread_t thread;
    int doorbell; /* wakes the thread */
    struct weft_listener *listener;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct weft_address *table;
    WEFT_ARRAY(struct connection) connections;
    WEFT_ARRAY(struct departure) departures;
    struct weft_frame *mail, **mail_end;
    double closing_since; /* 0 while open */
};

static void ring_doorbell(const struct weft_control *control)
{
    eventfd_write(control->doorbell, 1);
}

static weft_status queue(const struct weft_control *control, struct connection *connection,
                         enum weft_frame_kind kind, uint32_t tag, const void *data, size_t bytes)
{
    struct weft_frame_header header = { kind, control->setup.rank, tag, (uint32_t)bytes };
    return weft_channel_queue(&connection->channel, header, data);
}

static void send_to_all(struct weft_control *control, enum weft_frame_kind kind, uint32_t tag,
                        const char *text)
{
    /* One that cannot be queued is still noticed, when the connection closes. */
    for (size_t i = 0; i < control->connections.count; i++)
        queue(control, &control->connections.items[i], kind, tag, text, strlen(text));
    ring_doorbell(control);
}

/* False if this kind of error was known already. */
static bool set_error(struct weft_control *control, struct weft_error_state *state,
                      weft_status status, const char *text)
{
    if (weft_error_status(state) != WEFT_OK)
        return false;
    snprintf(state->text, sizeof(state->text), "%s", text);
    atomic_store_explicit(&state->status, status, memory_order_release);
    pthread_cond_broadcast(&control->changed);
    return true;
}

static void broadcast_loss(struct weft_control *control, const char *text)
{
    if (set_error(control, &control->setup.health->loss, WEFT_REMOTE_ERROR, text))
        send_to_all(control, WEFT_FRAME_LOST, 0, text);
}

static void fail_locked(struct weft_control *control, weft_status status)
{
    char text[WEFT_MESSAGE_BYTES] = "";

    if (!set_error(control, &control->setup.health->failure, status, weft_error_text()))
        return;
    weft_append(text, sizeof(text), "rank %d on %s reports: %s", control->setup.rank,
                weft_host_name(), weft_error_text());
    send_to_all(control, WEFT_FRAME_FAILED, status, text);
}

static const struct departure *departure_of(const struct weft_control *control, int peer)
{
    for (size_t i = 0; i < control->departures.count; i++)
        if (control->departures.items[i].peer == peer)
            return &control->departures.items[i];
    return NULL;
}

static void note_departure(struct weft_control *control, int peer, const char *how)
{
    if (!departure_of(control, peer) && WEFT_RESERVE(control->departures, 1))
        control->departures.items[control->departures.count++] =
            (struct departure){ peer, strdup(how) };
}

static void answer(struct weft_control *control, struct connection *connection,
                   const struct weft_frame *question)
{
    char reply[WEFT_ANSWER_BYTES];
    size_t bytes =
        control->setup.answer(control->setup.owner, question->data, question->header.bytes, reply);
    queue(control, connection, WEFT_FRAME_MAIL, question->header.tag, reply, bytes);
}

static void handle_frame(struct weft_control *control, struct connection *connection,
                         struct weft_frame *frame)
{
    const struct weft_frame_header *header = &frame->header;
    weft_status status = weft_status_from_peer(header->tag);

    if (header->from >= 0 && header->from < control->setup.nranks)
        connection->peer = header->from;
    if (header->kind == WEFT_FRAME_MAIL) {
        *control->mail_end = frame;
        control->mail_end = &frame->next;
        pthread_cond_broadcast(&control->changed);
        return;
    }
    if (header->kind == WEFT_FRAME_QUESTION) {
        answer(control, connection, frame);
    } else if (header->kind == WEFT_FRAME_LOST) {
        broadcast_loss(control, frame->data);
    } else if (header->kind == WEFT_FRAME_FAILED) {
        if (set_error(control, &control->setup.health->failure, status, frame->data))
            send_to_all(control, WEFT_FRAME_FAILED, status, frame->data);
    } else if (header->kind == WEFT_FRAME_GOODBYE) {
        connection->said_goodbye = true;
        note_departure(control, connection->peer, "it has destroyed its communicator");
    }
    free(frame);
}

static void handle_disconnect(struct weft_control *control, const struct connection *connection,
                              weft_status status)
{
    char text[WEFT_MESSAGE_BYTES] = "";

    if (status != WEFT_REMOTE_ERROR) {
        fail_locked(control, status);
    } else if (connection->channel.dialer) {
        /* It may have left in good order before we ever spoke. */
        note_departure(control, connection->peer, weft_error_text());
    } else if (connection->peer != UNKNOWN_PEER && !departure_of(control, connection->peer)) {
        weft_append(text, sizeof(text),
                    "rank %d has died or exited without destroying its communicator: %s; see its "
                    "own log",
                    connection->peer, weft_error_text());
        broadcast_loss(control, text);
        note_departure(control, connection->peer, "it has died; see its own log");
    }
}

/* False once the connection has ended. */
static bool serve(struct weft_control *control, struct connection *connection)
{
    struct weft_frame *frame;
    weft_status status;

    while ((status = weft_channel_pump(&connection->channel, &frame)) == WEFT_OK)
        handle_frame(control, connection, frame);
    if (status != WEFT_IN_PROGRESS && !connection->said_goodbye)
        handle_disconnect(control, connection, status);
    return status == WEFT_IN_PROGRESS;
}

/* A rank that connects late must still learn what has been spread. */
static void send_current_state(struct weft_control *control, struct connection *connection)
{
    const struct weft_health *health = control->setup.health;

    if (weft_error_status(&health->loss) != WEFT_OK)
        queue(control, connection, WEFT_FRAME_LOST, 0, health->loss.text,
              strlen(health->loss.text));
    if (control->closing_since)
        queue(control, connection, WEFT_FRAME_GOODBYE, 0, NULL, 0);
}

static void accept_peers(struct weft_control *control)
{
    weft_status status = WEFT_OK;
    int fd = -1;

    while (control->listener && status == WEFT_OK) {
        status = WEFT_RESERVE(control->connections, 1)
                     ? weft_listener_accept(control->listener, &fd)
                     : weft_fail_memory();
        if (status == WEFT_OK) {
            struct connection *added = &control->connections.items[control->connections.count++];
            *added = (struct connection){ .peer = UNKNOWN_PEER };
            weft_channel_adopt(&added->channel, fd);
            send_current_state(control, added);
        } else if (status != WEFT_IN_PROGRESS) {
            fail_locked(control, status);
            weft_listener_close(control->listener); /* or it would stay readable for ever */
            control->listener = NULL;
        }
    }
}

/* Returns whether everything queued has been sent. */
static bool serve_all(struct weft_control *control)
{
    struct connection *all = control->connections.items;
    size_t count = control->connections.count;
    bool flushed = true;

    for (size_t i = 0; i < count;) {
        if (serve(control, &all[i])) {
            i++;
            continue;
        }
        weft_channel_close(&all[i].channel);
        /* The order stays, because a peer's mail always takes its oldest connection. */
        memmove(&all[i], &all[i + 1], (--count - i) * sizeof(*all));
        control->connections.count = count;
    }
    for (size_t i = 0; i < count; i++)
        flushed &= weft_channel_is_flushed(&all[i].channel);
    return flushed;
}

static void *run(void *argument)
{
    struct weft_control *control = argument;
    WEFT_ARRAY(struct pollfd) fds = { 0 };
    eventfd_t rings;

    pthread_mutex_lock(&control->lock);
    for (;;) {
        eventfd_read(control->doorbell, &rings);
        accept_peers(control);
        bool flushed = serve_all(control);
        if (control->closing_since &&
            (flushed || weft_now() - control->closing_since > FLUSH_SECONDS))
            break;

        size_t count = 0;
        if (WEFT_RESERVE(fds,
                         1 + WEFT_LISTENER_FDS + control->connections.count * WEFT_DIALER_FDS)) {
            fds.items[count++] = (struct pollfd){ .fd = control->doorbell, .events = POLLIN };
            if (control->listener)
                count += (size_t)weft_listener_watch(control->listener, fds.items + count);
            for (size_t i = 0; i < control->connections.count; i++)
                count += (size_t)weft_channel_watch(&control->connections.items[i].channel,
                                                    fds.items + count);
        }
        pthread_mutex_unlock(&control->lock);
        poll(fds.items, count, flushed && count ? -1 : DIAL_TICK_MS);
        pthread_mutex_lock(&control->lock);
    }
    pthread_mutex_unlock(&control->lock);
    free(fds.items);
    return NULL;
}

static void release(struct weft_control *control)
{
    weft_listener_close(control->listener);
    for (size_t i = 0; i < control->connections.count; i++)
        weft_channel_close(&control->connections.items[i].channel);
    for (size_t i = 0; i < control->departures.count; i++)
        free(control->departures.items[i].how);
    for (struct weft_frame *frame = control->mail, *next; frame; frame = next) {
        next = frame->next;
        free(frame);
    }
    if (control->doorbell >= 0)
        close(control->doorbell);
    free(control->connections.items);
    free(control->departures.items);
    free(control->table);
    free(control);
}

weft_status weft_control_open(const struct weft_control_setup *setup, struct weft_control **control)
{
    struct weft_control *made = malloc(sizeof(*made));
    if (!made)
        return weft_fail_memory();
    *made = (struct weft_control){ .setup = *setup,
                                   .doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                                   .lock = PTHREAD_MUTEX_INITIALIZER,
                                   .changed = PTHREAD_COND_INITIALIZER,
                                   .mail_end = &made->mail };

    weft_status status = made->doorbell < 0 ? weft_fail(WEFT_SYSTEM_ERROR, errno,
                                                        "cannot make an eventfd; check ulimit -n")
                                            : weft_listener_open(setup->address, &made->listener);
    if (status == WEFT_OK)
        status = weft_thread_start(&made->thread, "weft-control", run, made);
    if (status != WEFT_OK) {
        release(made);
        return status;
    }
    *control = made;
    return WEFT_OK;
}

void weft_control_set_table(struct weft_control *control, struct weft_address *table)
{
    pthread_mutex_lock(&control->lock);
    control->table = table;
    pthread_mutex_unlock(&control->lock);
}

static weft_status connection_to(struct weft_control *control, int peer, struct connection **found)
{
    for (size_t i = 0; i < control->connections.count; i++) {
        *found = &control->connections.items[i];
        if ((*found)->peer == peer)
            return WEFT_OK;
    }
    if (!WEFT_RESERVE(control->connections, 1))
        return weft_fail_memory();
    *found = &control->connections.items[control->connections.count];
    **found = (struct connection){ .peer = peer };
    weft_status status = weft_channel_dial(&(*found)->channel, &control->table[peer]);
    control->connections.count += status == WEFT_OK;
    return status;
}

weft_status weft_control_send(struct weft_control *control, int peer, enum weft_frame_kind kind,
                              uint32_t tag, const void *data, size_t bytes)
{
    struct connection *connection = NULL;
    weft_status status = WEFT_OK;

    if (bytes > WEFT_MAX_FRAME_BYTES)
        return weft_fail(WEFT_INTERNAL_ERROR, 0, "a control message of %zu bytes is over 1 GiB",
                         bytes);
    pthread_mutex_lock(&control->lock);
    if (!departure_of(control, peer))
        status = connection_to(control, peer, &connection);
    if (status == WEFT_OK && connection)
        status = queue(control, connection, kind, tag, data, bytes);
    pthread_mutex_unlock(&control->lock);
    ring_doorbell(control);
    return status;
}

static struct weft_frame *take_mail(struct weft_control *control, int peer, uint32_t tag)
{
    for (struct weft_frame **at = &control->mail; *at; at = &(*at)->next) {
        struct weft_frame *frame = *at;
        if (frame->header.from != peer || frame->header.tag != tag)
            continue;
        *at = frame->next;
        if (!*at)
            control->mail_end = at;
        return frame;
    }
    return NULL;
}

struct weft_frame *weft_control_receive(struct weft_control *control, int peer, uint32_t tag,
                                        double seconds)
{
    struct timespec until = weft_timespec(weft_now() + seconds);
    struct weft_frame *frame;

    pthread_mutex_lock(&control->lock);
    while (!(frame = take_mail(control, peer, tag)) && seconds > 0 &&
           weft_error_status(&control->setup.health->failure) == WEFT_OK &&
           pthread_cond_clockwait(&control->changed, &control->lock, CLOCK_MONOTONIC, &until) == 0)
        continue;
    pthread_mutex_unlock(&control->lock);
    return frame;
}

bool weft_control_has_left(struct weft_control *control, int peer, char how[WEFT_MESSAGE_BYTES])
{
    pthread_mutex_lock(&control->lock);
    const struct departure *departure = departure_of(control, peer);
    if (departure)
        snprintf(how, WEFT_MESSAGE_BYTES, "%s", departure->how ? departure->how : "it has left");
    pthread_mutex_unlock(&control->lock);
    return departure != NULL;
}

void weft_control_fail(struct weft_control *control, weft_status status)
{
    pthread_mutex_lock(&control->lock);
    fail_locked(control, status);
    pthread_mutex_unlock(&control->lock);
}

void weft_control_abort(struct weft_control *control, const char *how)
{
    char text[WEFT_MESSAGE_BYTES] = "";

    weft_append(text, sizeof(text), "rank %d on %s has %s its communicator", control->setup.rank,
                weft_host_name(), how);
    pthread_mutex_lock(&control->lock);
    set_error(control, &control->setup.health->failure, WEFT_INVALID_USAGE, text);
    broadcast_loss(control, text);
    pthread_mutex_unlock(&control->lock);
}

void weft_control_close(struct weft_control *control)
{
    if (!control)
        return;
    pthread_mutex_lock(&control->lock);
    control->closing_since = weft_now();
    send_to_all(control, WEFT_FRAME_GOODBYE, 0, "");
    pthread_mutex_unlock(&control->lock);
    pthread_join(control->thread, NULL);
    release(control);
}
