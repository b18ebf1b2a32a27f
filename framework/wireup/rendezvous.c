#include "wireup/rendezvous.h"

#include <stdio.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/interfaces.h"
#include "base/log.h"
#include "base/system.h"
#include "base/text.h"
#include "wireup/release.h"
#include "wireup/session.h"

#define MAX_CLIENTS 64
#define MISSED_REQUESTS 4 /* after which a rank that has joined is dialed, to see that it lives */
#define PROBE_SECONDS 0.5
#define PAUSE_SECONDS 0.25
#define LINGER_SECONDS 10.0 /* after a failure, for late ranks to hear of it */

struct client {
    struct weft_wire wire;
    int rank; /* -1 until its first request */
    bool answered;
};

struct rendezvous {
    struct weft_listener *listener;
    uint64_t first_release_mark;
    struct client clients[MAX_CLIENTS];
    int nclients;

    int nranks, joined, told;
    char *flags; /* per rank: it has joined; then per rank: it knows of the failure */
    struct weft_member *table;
    double *asked_at; /* per rank */
    double host_timeout;
    bool table_sent, dismissed;

    struct weft_wire root; /* takes the table to rank 0 */
    double root_heard_at, root_dial_at;

    struct weft_wire probe;
    int probed;
    double probed_at;

    weft_status failure;
    char cause[WEFT_MESSAGE_BYTES];
    double failed_at;
};

/* The first failure stands; its cause is this thread's last error. */
static void fail(struct rendezvous *self, weft_status status)
{
    if (self->failure != WEFT_OK)
        return;
    self->failure = status;
    self->failed_at = weft_now();
    snprintf(self->cause, sizeof(self->cause), "%s", weft_error_text());
}

static weft_status register_rank(struct rendezvous *self, int rank, const struct weft_join *join)
{
    if (join->nranks < 1 || join->nranks > WEFT_MAX_RANKS || rank < 0 || rank >= join->nranks)
        return weft_fail(WEFT_INTERNAL_ERROR, 0, "the rendezvous got a damaged message");
    if (self->nranks == 0) {
        free(self->flags); /* an earlier rank may have got only some of them */
        free(self->table);
        free(self->asked_at);
        self->asked_at = calloc((size_t)join->nranks, sizeof(*self->asked_at));
        self->flags = calloc((size_t)join->nranks, 2);
        self->table = calloc((size_t)join->nranks, sizeof(*self->table));
        if (!self->flags || !self->table || !self->asked_at)
            return weft_fail_memory();
        self->nranks = join->nranks;
    }
    if (join->nranks != self->nranks)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "rank %d says that there are %d ranks, and an earlier one %d; pass the "
                         "same nranks everywhere",
                         rank, join->nranks, self->nranks);
    if (self->flags[rank] && memcmp(&self->table[rank], &join->member, sizeof(join->member)) != 0)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "two callers claim rank %d; give each its own, and use an id only once",
                         rank);
    self->host_timeout = MAX(self->host_timeout, join->host_timeout);
    self->joined += !self->flags[rank];
    self->flags[rank] = true;
    self->table[rank] = join->member;
    self->asked_at[rank] = weft_now();
    return WEFT_OK;
}

static void handle_request(struct rendezvous *self, struct client *client,
                           const struct weft_frame *frame)
{
    struct weft_join join = { .release = 0 };
    char who[2 * WEFT_HOST_BYTES];

    client->rank = frame->header.from;
    self->dismissed |= frame->header.kind == WEFT_FRAME_DISMISS;
    if (frame->header.kind == WEFT_FRAME_FAILED) {
        fail(self, weft_fail((weft_status)frame->header.tag, 0, "%s", frame->data));
    } else if (frame->header.kind == WEFT_FRAME_JOIN) {
        memcpy(&join, frame->data, MIN(frame->header.bytes, sizeof(join)));
        snprintf(who, sizeof(who), "rank %d on %.*s", client->rank, WEFT_HOST_BYTES, join.host);
        weft_status status = join.release == WEFT_VERSION_CODE
                                 ? register_rank(self, client->rank, &join)
                                 : weft_fail_mixed(who, join.release);
        if (status != WEFT_OK)
            fail(self, status);
    }
}

static weft_status answer(struct rendezvous *self, struct client *client)
{
    struct weft_frame_header header = { .kind = WEFT_FRAME_WAITING, .from = -1 };
    char missing[256] = "";
    const char *text = missing;

    weft_append_ranges(missing, sizeof(missing), self->flags, self->nranks, false);
    if (self->failure != WEFT_OK) {
        header.kind = WEFT_FRAME_FAILED;
        header.tag = self->failure;
        text = self->cause;
        if (client->rank >= 0 && client->rank < self->nranks) {
            self->told += !self->flags[self->nranks + client->rank];
            self->flags[self->nranks + client->rank] = true;
        }
    }
    header.bytes = (uint32_t)strlen(text);
    client->answered = true;
    return weft_wire_queue(&client->wire, header, text);
}

static bool is_open(const struct weft_wire *wire)
{
    return wire->dialer || wire->fd >= 0;
}

static weft_status call_on(const struct rendezvous *self, int rank, struct weft_wire *wire,
                           struct weft_frame_header header, const void *data)
{
    header.from = -1;
    header.to = self->table[rank].mailbox;
    weft_status status = weft_wire_dial(wire, &self->table[rank].address);
    return status == WEFT_OK ? weft_wire_queue(wire, header, data) : status;
}

/* Takes a rank's notices, and finds out if it is gone. WEFT_IN_PROGRESS while the wire lasts. */
static weft_status listen_to(struct rendezvous *self, int rank, struct weft_wire *wire)
{
    struct weft_frame *frame;
    weft_status status;
    bool has_hung_up = false;

    while ((status = weft_wire_pump(wire, &frame)) == WEFT_OK) {
        self->dismissed |= frame->header.kind == WEFT_FRAME_DISMISS;
        has_hung_up |= frame->header.kind == WEFT_FRAME_HANG_UP;
        if (frame->header.kind == WEFT_FRAME_FAILED && !self->dismissed)
            fail(self, weft_fail((weft_status)frame->header.tag, 0, "%s", frame->data));
        free(frame);
    }
    bool was_refused =
        status == WEFT_REMOTE_ERROR && wire->dialer && weft_dialer_was_refused(wire->dialer);
    if ((has_hung_up || was_refused) && !self->dismissed)
        fail(self, weft_fail(WEFT_REMOTE_ERROR, 0,
                             "rank %d has died or exited without destroying its communicator%s; "
                             "see its log on %.*s",
                             rank, was_refused ? ", or a firewall rejects it" : "", WEFT_HOST_BYTES,
                             self->table[rank].host));
    return status;
}

/* Rank 0 sends its notices here too, until all ranks have the table. An outage is waited out. */
static void serve_root(struct rendezvous *self)
{
    struct weft_frame_header header = {
        .kind = WEFT_FRAME_MAIL,
        .tag = WEFT_TAG_DOWN,
        .bytes = (uint32_t)((size_t)self->nranks * sizeof(*self->table)),
    };
    struct weft_wire *root = &self->root;
    weft_status status = WEFT_OK;
    double now = weft_now();

    if (!self->nranks || self->joined < self->nranks || self->failure != WEFT_OK ||
        now < self->root_dial_at)
        return;
    if (!self->table_sent)
        self->root_heard_at = now;
    self->table_sent = true;
    if (!is_open(root))
        status = call_on(self, 0, root, header, self->table);
    if (status == WEFT_OK)
        status = listen_to(self, 0, root);
    int fd = root->dialer ? weft_dialer_connected_socket(root->dialer) : root->fd;
    if (fd >= 0 && status == WEFT_IN_PROGRESS) {
        weft_socket_limit_silence(fd, self->host_timeout * WEFT_CONNECTION_SILENCE);
        self->root_heard_at = now;
    }
    if (status == WEFT_IN_PROGRESS || self->dismissed)
        return;
    bool may_return = status == WEFT_REMOTE_ERROR &&
                      (!root->dialer || weft_dialer_met_outage(root->dialer)) &&
                      now - self->root_heard_at < self->host_timeout;
    if (!may_return)
        fail(self, weft_while(status, "rank 0 has died, or the rendezvous cannot reach it"));
    self->root_dial_at = now + (root->dialer ? PAUSE_SECONDS : 0);
    weft_wire_close(root);
}

/* False once the connection is done with. */
static bool serve(struct rendezvous *self, struct client *client)
{
    struct weft_frame *frame;
    weft_status status;

    while ((status = weft_wire_pump(&client->wire, &frame)) == WEFT_OK) {
        handle_request(self, client, frame);
        free(frame);
        if (answer(self, client) != WEFT_OK)
            return false;
    }
    return status == WEFT_IN_PROGRESS && !(client->answered && weft_wire_is_flushed(&client->wire));
}

/* Ranks that have stopped asking are called on in turn. Silence is no sign that one is dead. */
static void probe_quiet_ranks(struct rendezvous *self)
{
    double now = weft_now();

    if (is_open(&self->probe)) {
        if (listen_to(self, self->probed, &self->probe) == WEFT_IN_PROGRESS &&
            now - self->probed_at < PROBE_SECONDS)
            return;
        weft_wire_close(&self->probe);
        self->asked_at[self->probed] = now;
    }
    if (self->table_sent || self->failure != WEFT_OK || now - self->probed_at < PROBE_SECONDS)
        return;
    self->probed_at = now;
    for (int i = 0; i < self->nranks && !is_open(&self->probe); i++) {
        int rank = self->probed = (self->probed + 1) % self->nranks;
        if (self->flags[rank] &&
            now - self->asked_at[rank] > MISSED_REQUESTS * weft_join_interval(self->nranks))
            call_on(self, rank, &self->probe, (struct weft_frame_header){ .kind = WEFT_FRAME_ACK },
                    NULL);
    }
}

static void turn_first_release_away(struct rendezvous *self)
{
    char who[2 * INET6_ADDRSTRLEN];
    char text[INET6_ADDRSTRLEN];
    uint8_t ip[16] = { 0 };

    for (int fd; (fd = weft_listener_take_marked(self->listener, self->first_release_mark)) >= 0;) {
        weft_ips_of_socket(fd, (uint8_t[16]){ 0 }, ip);
        snprintf(who, sizeof(who), "a rank at %s", weft_ip_text(ip, text));
        fail(self, weft_fail_mixed(who, 0));
        weft_tell_first_release_rank(fd);
    }
}

static void step(struct rendezvous *self)
{
    int fd;

    while (self->nclients < MAX_CLIENTS && weft_listener_accept(self->listener, &fd) == WEFT_OK) {
        struct client *client = &self->clients[self->nclients++];
        *client = (struct client){ .rank = -1 };
        weft_wire_adopt(&client->wire, fd);
    }
    for (int i = 0; i < self->nclients;) {
        if (serve(self, &self->clients[i])) {
            i++;
        } else {
            weft_wire_close(&self->clients[i].wire);
            self->clients[i] = self->clients[--self->nclients];
        }
    }
    if (self->first_release_mark)
        turn_first_release_away(self);
    serve_root(self);
    probe_quiet_ranks(self);
}

static void wait_for_events(const struct rendezvous *self)
{
    struct pollfd fds[WEFT_LISTENER_FDS + MAX_CLIENTS + WEFT_DIALER_FDS];
    int count = 0;

    if (self->nclients < MAX_CLIENTS)
        count = weft_listener_watch(self->listener, fds);
    for (int i = 0; i < self->nclients; i++)
        count += weft_wire_watch(&self->clients[i].wire, fds + count);
    bool is_idle = count == 1 && !self->nranks && !self->failure;
    count += weft_wire_watch(&self->root, fds + count);
    poll(fds, (nfds_t)count, is_idle ? -1 : 50);
}

static bool is_over(const struct rendezvous *self)
{
    if (self->failure == WEFT_OK)
        return self->dismissed && (self->table_sent || self->nclients == 0);
    return (self->nranks && self->told == self->nranks && self->nclients == 0) ||
           weft_now() - self->failed_at > LINGER_SECONDS;
}

static void *run(void *argument)
{
    struct rendezvous *self = argument;

    for (step(self); !is_over(self); step(self))
        wait_for_events(self);
    weft_listener_close(self->listener);
    for (int i = 0; i < self->nclients; i++)
        weft_wire_close(&self->clients[i].wire);
    weft_wire_close(&self->root);
    weft_wire_close(&self->probe);
    free(self->flags);
    free(self->table);
    free(self->asked_at);
    free(self);
    return NULL;
}

weft_status weft_rendezvous_open(struct weft_address *address, uint64_t first_release_mark)
{
    pthread_t thread;
    struct rendezvous *self = calloc(1, sizeof(*self));
    if (!self)
        return weft_fail_memory();
    self->root.fd = self->probe.fd = -1;
    self->first_release_mark = first_release_mark;

    weft_status status = weft_listener_open(address, &self->listener);
    if (status == WEFT_OK)
        status = weft_thread_start(&thread, "weft-rendezvous", run, self);
    if (status != WEFT_OK) {
        weft_listener_close(self->listener);
        free(self);
        return status;
    }
    pthread_detach(thread);
    return WEFT_OK;
}
