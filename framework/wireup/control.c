#include "wireup/control.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/system.h"
#include "wireup/notices.h"
#include "wireup/redial.h"

#define FLUSH_SECONDS 1.0
#define TICK_SECONDS 1.0
#define DIAL_TICK_SECONDS 0.05

static void ask_owner(struct weft_control *control, struct weft_connection *connection,
                      const struct weft_frame *question)
{
    size_t bytes = 0;

    /* Only this thread removes connections, so that one stays. */
    pthread_mutex_unlock(&control->lock);
    void *answer = control->setup.answer(control->setup.owner, question, &bytes);
    pthread_mutex_lock(&control->lock);
    if (answer && connection->peer == WEFT_NO_RANK)
        weft_connection_notify(control, connection, WEFT_FRAME_MAIL, question->header.tag, answer,
                               bytes);
    else if (answer)
        weft_connection_post(control, connection->peer, WEFT_FRAME_MAIL, question->header.tag,
                             answer, bytes);
    free(answer);
}

static void answer(struct weft_control *control, struct weft_connection *connection,
                   const struct weft_frame *question)
{
    struct weft_exchange exchange = control->exchange;

    if (question->header.tag != WEFT_TAG_EXCHANGE || connection->peer == WEFT_NO_RANK) {
        ask_owner(control, connection, question);
        return;
    }
    exchange.excludes_asker = control->peers[connection->peer].is_excluded;
    weft_connection_post(control, connection->peer, WEFT_FRAME_MAIL, WEFT_TAG_EXCHANGE, &exchange,
                         sizeof(exchange));
}

static void handle_frame(struct weft_control *control, struct weft_connection *connection,
                         struct weft_frame *frame)
{
    struct weft_frame_header *header = &frame->header;

    if (connection->peer == WEFT_NO_RANK && header->from >= 0 &&
        header->from < control->setup.nranks && header->from != control->setup.rank) {
        connection->peer = header->from;
        weft_connection_know_peer(control, connection);
    }
    header->from = connection->peer;
    struct weft_peer *peer = header->from == WEFT_NO_RANK ? NULL : &control->peers[header->from];
    if (peer && peer->presence == WEFT_CUT_OFF) {
        free(frame); /* it speaks for the other side of a split */
        return;
    }
    if (header->kind == WEFT_FRAME_MAIL &&
        weft_connection_accept_mail(control, connection, frame)) {
        *control->mail_end = frame;
        control->mail_end = &frame->next;
        weft_control_signal(control);
        return;
    }
    if (header->kind == WEFT_FRAME_QUESTION &&
        weft_connection_accept_mail(control, connection, frame))
        answer(control, connection, frame);
    else if (peer && header->kind == WEFT_FRAME_ACK)
        weft_peer_acknowledge(peer, header->tag);
    else if (peer)
        weft_notice_receive(control, frame);
    free(frame);
}

/* Returns whether to keep the connection. */
static bool serve(struct weft_control *control, struct weft_connection *connection)
{
    struct weft_frame *frame;
    weft_status status;

    if (!connection->is_established && !weft_connection_dial(control, connection))
        return false;
    if (!connection->is_established)
        return true;
    while ((status = weft_channel_pump(&connection->channel, &frame)) == WEFT_OK)
        handle_frame(control, connection, frame);
    if (status == WEFT_SYSTEM_ERROR)
        weft_notice_failure(control, status);
    return status == WEFT_IN_PROGRESS || weft_connection_ended(control, connection);
}

static void accept_peers(struct weft_control *control)
{
    weft_status status = WEFT_OK;
    int fd = -1;

    while (status == WEFT_OK) {
        status = weft_listener_accept(control->listener, &fd);
        struct weft_connection *added =
            status == WEFT_OK ? weft_connection_add(control, WEFT_NO_RANK, fd) : NULL;
        if (added)
            weft_connection_establish(control, added);
        else if (status == WEFT_OK)
            status = weft_fail_memory();
    }
    /* The listener stays open, since its refusal would say that this rank has died. */
    control->cannot_accept = status != WEFT_IN_PROGRESS;
    if (control->cannot_accept)
        weft_notice_failure(control, status);
}

static void serve_all(struct weft_control *control)
{
    for (size_t i = 0; i < control->connections.count;) {
        struct weft_connection *connection = control->connections.items[i];
        if ((connection->is_established && connection->is_quiet) || serve(control, connection)) {
            i++;
            continue;
        }
        control->connections.items[i] = control->connections.items[--control->connections.count];
        weft_channel_close(&connection->channel);
        free(connection);
    }
}

/* Returns whether every connection is established and has sent all. */
static bool flush_all(struct weft_control *control)
{
    bool is_settled = true;

    for (size_t i = 0; i < control->connections.count; i++) {
        struct weft_connection *connection = control->connections.items[i];
        weft_channel_flush(&connection->channel);
        is_settled &= connection->is_established && weft_channel_is_flushed(&connection->channel);
    }
    return is_settled;
}

/* Sleeps without the lock, and marks the connections on which nothing has happened. */
static void wait_for_events(struct weft_control *control, double seconds)
{
    size_t polled = control->connections.count;
    size_t count = 0;

    if (!WEFT_RESERVE(control->fds, 1 + WEFT_LISTENER_FDS + polled * WEFT_DIALER_FDS))
        polled = 0;
    struct pollfd *fds = control->fds.items;
    for (size_t i = 0; i < polled; i++) {
        struct weft_connection *connection = control->connections.items[i];
        connection->polled_at = count;
        count += (size_t)weft_channel_watch(&connection->channel, fds + count);
    }
    if (fds && polled == control->connections.count) {
        fds[count++] = (struct pollfd){ .fd = control->doorbell, .events = POLLIN };
        if (!control->cannot_accept)
            count += (size_t)weft_listener_watch(control->listener, fds + count);
    }
    if (!count || control->cannot_accept)
        seconds = DIAL_TICK_SECONDS;
    pthread_mutex_unlock(&control->lock);
    bool has_polled = poll(fds, count, (int)(seconds * 1000) + 1) >= 0;
    pthread_mutex_lock(&control->lock);
    for (size_t i = 0; i < control->connections.count; i++) {
        struct weft_connection *connection = control->connections.items[i];
        connection->is_quiet = has_polled && i < polled && connection->is_established &&
                               !fds[connection->polled_at].revents;
    }
}

static void *run(void *argument)
{
    struct weft_control *control = argument;
    double tick_at = weft_now() + TICK_SECONDS;
    int failed_count = 0;
    eventfd_t rings;

    pthread_mutex_lock(&control->lock);
    for (;;) {
        eventfd_read(control->doorbell, &rings);
        accept_peers(control);
        serve_all(control);
        double now = weft_now();
        if (now >= tick_at || failed_count != control->failed_count) {
            weft_notices_conclude(control, now);
            failed_count = control->failed_count;
            tick_at = now + TICK_SECONDS;
            if (control->is_created && !control->closing_since) {
                pthread_mutex_unlock(&control->lock);
                control->setup.tick(control->setup.owner);
                pthread_mutex_lock(&control->lock);
            }
        }
        bool is_settled = flush_all(control);
        if (control->closing_since && (is_settled || now - control->closing_since > FLUSH_SECONDS))
            break;
        wait_for_events(control, is_settled ? tick_at - now : DIAL_TICK_SECONDS);
    }
    pthread_mutex_unlock(&control->lock);
    return NULL;
}

static void release(struct weft_control *control)
{
    for (size_t i = 0; i < control->connections.count; i++) {
        weft_channel_close(&control->connections.items[i]->channel);
        free(control->connections.items[i]);
    }
    weft_listener_close(control->listener);
    for (int rank = 0; control->peers && rank < control->setup.nranks; rank++) {
        weft_frames_free(control->peers[rank].unacknowledged);
        free(control->peers[rank].dial_error);
    }
    for (size_t i = 0; i < WEFT_KEPT_ABANDONMENTS; i++)
        free(control->abandoned[i]);
    weft_frames_free(control->mail);
    if (control->doorbell >= 0)
        close(control->doorbell);
    free((void *)control->connections.items);
    free(control->fds.items);
    free(control->peers);
    free(control->names);
    free(control->table);
    free(control);
}

weft_status weft_control_set_table(struct weft_control *control, const struct weft_member *table)
{
    size_t nranks = (size_t)control->setup.nranks;
    struct weft_member *copy = calloc(nranks, sizeof(*copy));

    if (!copy)
        return weft_fail_memory();
    memcpy(copy, table, nranks * sizeof(*copy));
    for (size_t rank = 0; rank < nranks; rank++)
        copy[rank].host[WEFT_HOST_BYTES - 1] = '\0';
    control->table = copy;
    return WEFT_OK;
}

static weft_status start(struct weft_control *control, const struct weft_member *table,
                         const int *names)
{
    size_t nranks = (size_t)control->setup.nranks;

    control->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (control->doorbell < 0)
        return weft_fail(WEFT_SYSTEM_ERROR, errno, "cannot make an eventfd; check ulimit -n");
    control->peers = calloc(nranks, sizeof(*control->peers));
    control->names = names ? calloc(nranks, sizeof(int)) : NULL;
    if (!control->peers || (names && !control->names))
        return weft_fail_memory();
    if (names)
        memcpy(control->names, names, nranks * sizeof(int));
    weft_status status = table ? weft_control_set_table(control, table) : WEFT_OK;
    pthread_mutex_lock(&control->lock); /* the thread reads its own id */
    if (status == WEFT_OK)
        status = weft_thread_start(&control->thread, "weft-control", run, control);
    pthread_mutex_unlock(&control->lock);
    return status;
}

weft_status weft_control_open(const struct weft_control_setup *setup,
                              struct weft_listener *listener, const struct weft_member *table,
                              const int *names, struct weft_control **control)
{
    struct weft_control *made = malloc(sizeof(*made));
    if (!made) {
        weft_listener_close(listener);
        return weft_fail_memory();
    }
    *made = (struct weft_control){ .setup = *setup,
                                   .listener = listener,
                                   .lock = PTHREAD_MUTEX_INITIALIZER,
                                   .changed = PTHREAD_COND_INITIALIZER,
                                   .mail_end = &made->mail,
                                   .first_failed = -1 };
    *control = made; /* before the thread can answer for the owner */
    weft_status status = start(made, table, names);
    if (status != WEFT_OK) {
        *control = NULL;
        release(made);
    }
    return status;
}

const struct weft_member *weft_control_table(const struct weft_control *control)
{
    return control->table;
}

void weft_control_dismiss_rendezvous(struct weft_control *control)
{
    pthread_mutex_lock(&control->lock);
    weft_connections_notify(control, WEFT_FRAME_DISMISS, 0, NULL, 0);
    pthread_mutex_unlock(&control->lock);
}

weft_status weft_control_send(struct weft_control *control, int peer, enum weft_frame_kind kind,
                              uint32_t tag, const void *data, size_t bytes)
{
    if (bytes > WEFT_MAX_FRAME_BYTES)
        return weft_fail(WEFT_INTERNAL_ERROR, 0, "a control message of %zu bytes is over 1 GiB",
                         bytes);
    pthread_mutex_lock(&control->lock);
    weft_status status = weft_connection_post(control, peer, kind, tag, data, bytes);
    pthread_mutex_unlock(&control->lock);
    return status;
}

static struct weft_frame **find_mail(struct weft_control *control, int peer, uint32_t tag)
{
    struct weft_frame **at = &control->mail;

    while (*at && ((*at)->header.from != peer || (*at)->header.tag != tag))
        at = &(*at)->next;
    return at;
}

static struct weft_frame *take_mail(struct weft_control *control, int peer, uint32_t tag)
{
    struct weft_frame **at = find_mail(control, peer, tag);
    struct weft_frame *frame = *at;

    if (frame && !(*at = frame->next))
        control->mail_end = at;
    return frame;
}

weft_status weft_control_take(struct weft_control *control, int peer, uint32_t tag, void *data,
                              size_t bytes)
{
    struct weft_frame *mail = weft_control_receive(control, peer, tag, 0);

    if (!mail)
        return WEFT_IN_PROGRESS;
    bool fits = mail->header.bytes == bytes;
    if (fits && bytes)
        memcpy(data, mail->data, bytes);
    free(mail);
    return fits ? WEFT_OK
                : weft_fail(WEFT_INTERNAL_ERROR, 0, "a message from rank %d has the wrong length",
                            peer);
}

bool weft_control_peek(struct weft_control *control, int peer, uint32_t tag, void *data,
                       size_t bytes)
{
    pthread_mutex_lock(&control->lock);
    const struct weft_frame *frame = *find_mail(control, peer, tag);
    bool is_there = frame && frame->header.bytes == bytes;
    if (is_there)
        memcpy(data, frame->data, bytes);
    pthread_mutex_unlock(&control->lock);
    return is_there;
}

struct weft_frame *weft_control_receive(struct weft_control *control, int peer, uint32_t tag,
                                        double seconds)
{
    struct timespec until = weft_timespec(seconds > 0 ? weft_now() + seconds : 0);
    struct weft_frame *frame;

    pthread_mutex_lock(&control->lock);
    while (!(frame = take_mail(control, peer, tag)) && seconds > 0 &&
           (peer < 0 || !weft_is_gone(control->peers[peer].presence)) &&
           weft_error_status(&control->setup.health->failure) == WEFT_OK &&
           pthread_cond_clockwait(&control->changed, &control->lock, CLOCK_MONOTONIC, &until) == 0)
        continue;
    pthread_mutex_unlock(&control->lock);
    return frame;
}

uint64_t weft_control_events(struct weft_control *control)
{
    pthread_mutex_lock(&control->lock);
    uint64_t events = control->events;
    pthread_mutex_unlock(&control->lock);
    return events;
}

void weft_control_wait(struct weft_control *control, uint64_t seen, double seconds)
{
    struct timespec until = weft_timespec(weft_now() + MAX(seconds, 0));

    pthread_mutex_lock(&control->lock);
    while (control->events == seen &&
           pthread_cond_clockwait(&control->changed, &control->lock, CLOCK_MONOTONIC, &until) == 0)
        continue;
    pthread_mutex_unlock(&control->lock);
}

void weft_control_watch(struct weft_control *control, int peer)
{
    pthread_mutex_lock(&control->lock);
    if (peer != control->setup.rank && !weft_is_gone(control->peers[peer].presence))
        weft_connection_to(control, peer);
    pthread_mutex_unlock(&control->lock);
}

bool weft_control_is_connected(struct weft_control *control, int peer)
{
    pthread_mutex_lock(&control->lock);
    const struct weft_peer *state = &control->peers[peer];
    bool is_connected = state->was_connected && !weft_is_gone(state->presence);
    pthread_mutex_unlock(&control->lock);
    return is_connected;
}

bool weft_control_is_out_of_reach(struct weft_control *control, int peer)
{
    int unacknowledged = 0;

    pthread_mutex_lock(&control->lock);
    const struct weft_connection *found = weft_connection_find(control, peer, NULL);
    if (found && found->is_established)
        ioctl(found->channel.fd, TIOCOUTQ, &unacknowledged);
    else if (found)
        unacknowledged =
            !found->channel.dialer || weft_dialer_connected_socket(found->channel.dialer) < 0;
    bool is_out = unacknowledged && !weft_is_gone(control->peers[peer].presence);
    pthread_mutex_unlock(&control->lock);
    return is_out;
}

void weft_control_set_exchange(struct weft_control *control, const struct weft_exchange *exchange,
                               const bool excluded[])
{
    pthread_mutex_lock(&control->lock);
    control->exchange = *exchange;
    for (int rank = 0; excluded && rank < control->setup.nranks; rank++)
        control->peers[rank].is_excluded = excluded[rank];
    pthread_mutex_unlock(&control->lock);
}

void weft_control_get_exchange(struct weft_control *control, struct weft_exchange *exchange)
{
    pthread_mutex_lock(&control->lock);
    *exchange = control->exchange;
    pthread_mutex_unlock(&control->lock);
}

void weft_control_close(struct weft_control *control)
{
    if (!control)
        return;
    pthread_mutex_lock(&control->lock);
    control->closing_since = weft_now();
    weft_connections_notify(control, WEFT_FRAME_GOODBYE, 0, NULL, 0);
    weft_control_ring(control);
    pthread_mutex_unlock(&control->lock);
    pthread_join(control->thread, NULL);
    release(control);
}
