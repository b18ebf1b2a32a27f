#include "wireup/rendezvous.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/system.h"
#include "base/text.h"
#include "wireup/channel.h"

#define MAX_CLIENTS 64
#define MISSED_REQUESTS 4 /* after which a rank that has joined is dialed, to see that it lives */
#define PROBE_SECONDS 0.5
#define LINGER_SECONDS 10.0 /* after a failure, for late ranks to hear of it */

struct client {
    struct weft_channel channel;
    int rank;                /* -1 until its first request */
    bool is_root_connection; /* our own connection, which takes the table to rank 0 */
    bool answered;
};

struct rendezvous {
    struct weft_listener *listener;
    struct client clients[MAX_CLIENTS];
    int nclients;

    int nranks, joined, told;
    char *flags; /* per rank: it has joined; then per rank: it knows of the failure */
    struct weft_member *table;
    double *asked_at; /* per rank */
    bool table_sent, dismissed;

    struct weft_dialer *probe;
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
    self->joined += !self->flags[rank];
    self->flags[rank] = true;
    self->table[rank] = join->member;
    self->asked_at[rank] = weft_now();
    return WEFT_OK;
}

static void handle_request(struct rendezvous *self, struct client *client,
                           const struct weft_frame *frame)
{
    struct weft_join join;

    client->rank = frame->header.from;
    self->dismissed |= frame->header.kind == WEFT_FRAME_DISMISS;
    if (frame->header.kind == WEFT_FRAME_FAILED) {
        fail(self, weft_fail((weft_status)frame->header.tag, 0, "%s", frame->data));
    } else if (frame->header.kind == WEFT_FRAME_JOIN && frame->header.bytes == sizeof(join)) {
        memcpy(&join, frame->data, sizeof(join));
        weft_status status = register_rank(self, client->rank, &join);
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
    return weft_channel_queue(&client->channel, header, text);
}

static void fail_for_death(struct rendezvous *self, int rank)
{
    fail(self, weft_fail(WEFT_REMOTE_ERROR, 0,
                         "rank %d has died or exited without destroying its communicator; see its "
                         "log on %.*s",
                         rank, WEFT_HOST_BYTES, self->table[rank].host));
}

/* Rank 0 sends its notices over every connection, this one too, until all ranks have the table. */
static bool serve_root(struct rendezvous *self, struct client *client)
{
    struct weft_frame *frame;
    weft_status status;

    while ((status = weft_channel_pump(&client->channel, &frame)) == WEFT_OK) {
        self->dismissed |= frame->header.kind == WEFT_FRAME_DISMISS;
        if (frame->header.kind == WEFT_FRAME_FAILED && !self->dismissed)
            fail(self, weft_fail((weft_status)frame->header.tag, 0, "%s", frame->data));
        free(frame);
    }
    if (status == WEFT_IN_PROGRESS || self->dismissed)
        return !self->dismissed && self->failure == WEFT_OK;
    if (client->channel.dialer || status != WEFT_REMOTE_ERROR)
        fail(self, weft_while(status, "rank 0 has died, or the rendezvous cannot reach it"));
    else
        fail_for_death(self, 0);
    return false;
}

/* False once the connection is done with. */
static bool serve(struct rendezvous *self, struct client *client)
{
    struct weft_frame *frame;
    weft_status status;

    if (client->is_root_connection)
        return serve_root(self, client);
    while ((status = weft_channel_pump(&client->channel, &frame)) == WEFT_OK) {
        handle_request(self, client, frame);
        free(frame);
        if (answer(self, client) != WEFT_OK)
            return false;
    }
    return status == WEFT_IN_PROGRESS &&
           !(client->answered && weft_channel_is_flushed(&client->channel));
}

/* Ranks that have stopped asking are dialed in turn. Only a refusal says that one is dead. */
static void probe_quiet_ranks(struct rendezvous *self)
{
    double now = weft_now();
    int fd = -1;

    if (self->probe) {
        weft_status status = weft_dialer_test(self->probe, &fd);
        if (status == WEFT_IN_PROGRESS && now - self->probed_at < PROBE_SECONDS)
            return;
        if (status == WEFT_REMOTE_ERROR && weft_dialer_was_refused(self->probe))
            fail_for_death(self, self->probed);
        weft_socket_close(fd);
        weft_dialer_close(self->probe);
        self->probe = NULL;
        self->asked_at[self->probed] = now;
    }
    if (self->table_sent || self->failure != WEFT_OK || now - self->probed_at < PROBE_SECONDS)
        return;
    self->probed_at = now;
    for (int i = 0; i < self->nranks && !self->probe; i++) {
        int rank = self->probed = (self->probed + 1) % self->nranks;
        if (self->flags[rank] &&
            now - self->asked_at[rank] > MISSED_REQUESTS * weft_join_interval(self->nranks))
            weft_dialer_open(&self->table[rank].address, &self->probe);
    }
}

static void send_table(struct rendezvous *self)
{
    struct client *root_connection = &self->clients[self->nclients++];
    struct weft_frame_header header = {
        .kind = WEFT_FRAME_MAIL,
        .from = -1,
        .tag = WEFT_TAG_DOWN,
        .bytes = (uint32_t)((size_t)self->nranks * sizeof(*self->table)),
    };

    *root_connection = (struct client){ .rank = -1, .is_root_connection = true };
    self->table_sent = true;
    weft_status status = weft_channel_dial(&root_connection->channel, &self->table[0].address);
    if (status == WEFT_OK)
        status = weft_channel_queue(&root_connection->channel, header, self->table);
    if (status != WEFT_OK)
        fail(self, status);
}

static void step(struct rendezvous *self)
{
    int fd;

    while (self->nclients < MAX_CLIENTS - 1 &&
           weft_listener_accept(self->listener, &fd) == WEFT_OK) {
        struct client *client = &self->clients[self->nclients++];
        *client = (struct client){ .rank = -1 };
        weft_channel_adopt(&client->channel, fd);
    }
    for (int i = 0; i < self->nclients;) {
        if (serve(self, &self->clients[i])) {
            i++;
        } else {
            weft_channel_close(&self->clients[i].channel);
            self->clients[i] = self->clients[--self->nclients];
        }
        if (self->nranks && self->joined == self->nranks && !self->table_sent && !self->failure)
            send_table(self);
    }
    probe_quiet_ranks(self);
}

static void wait_for_events(const struct rendezvous *self)
{
    struct pollfd fds[WEFT_LISTENER_FDS + MAX_CLIENTS * WEFT_DIALER_FDS];
    int count = 0;

    if (self->nclients < MAX_CLIENTS - 1)
        count = weft_listener_watch(self->listener, fds);
    for (int i = 0; i < self->nclients; i++)
        count += weft_channel_watch(&self->clients[i].channel, fds + count);
    poll(fds, (nfds_t)count, self->nranks || self->failure ? 50 : -1);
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
        weft_channel_close(&self->clients[i].channel);
    weft_dialer_close(self->probe);
    free(self->flags);
    free(self->table);
    free(self->asked_at);
    free(self);
    return NULL;
}

weft_status weft_rendezvous_open(struct weft_address *address)
{
    pthread_t thread;
    struct rendezvous *self = calloc(1, sizeof(*self));
    if (!self)
        return weft_fail_memory();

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
