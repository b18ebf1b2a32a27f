#include "wireup/rendezvous.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/system.h"
#include "base/text.h"
#include "wireup/channel.h"

#define MAX_VISITORS 64
#define LINGER_SECONDS 10.0 /* after a failure, for late ranks to hear of it */

struct visitor {
    struct weft_channel channel;
    int rank;        /* -1 until it is heard */
    bool is_courier; /* our own connection, which takes the table to rank 0 */
    bool answered;
};

struct rendezvous {
    struct weft_listener *listener;
    struct visitor visitors[MAX_VISITORS];
    int nvisitors;

    int nranks, joined, told;
    char *
        seats; /* per rank: whether it has joined; then per rank: whether it knows of the failure */
    struct weft_address *table;
    bool table_sent, table_delivered, dismissed;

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

static weft_status seat(struct rendezvous *self, int rank, const struct weft_join *join)
{
    if (join->nranks < 1 || join->nranks > WEFT_MAX_RANKS || rank < 0 || rank >= join->nranks)
        return weft_fail(WEFT_INTERNAL_ERROR, 0, "the rendezvous got a damaged message");
    if (self->nranks == 0) {
        free(self->seats); /* an earlier rank may have got only one of the two */
        free(self->table);
        self->seats = calloc((size_t)join->nranks, 2);
        self->table = calloc((size_t)join->nranks, sizeof(*self->table));
        if (!self->seats || !self->table)
            return weft_fail_memory();
        self->nranks = join->nranks;
    }
    if (join->nranks != self->nranks)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "rank %d says that there are %d ranks, and an earlier one %d; pass the "
                         "same nranks everywhere",
                         rank, join->nranks, self->nranks);
    if (self->seats[rank] && memcmp(&self->table[rank], &join->address, sizeof(join->address)) != 0)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "two callers claim rank %d; give each its own, and use an id only once",
                         rank);
    self->joined += !self->seats[rank];
    self->seats[rank] = true;
    self->table[rank] = join->address;
    return WEFT_OK;
}

static void hear(struct rendezvous *self, struct visitor *visitor, const struct weft_frame *frame)
{
    struct weft_join join;

    visitor->rank = frame->header.from;
    self->dismissed |= frame->header.kind == WEFT_FRAME_DISMISS;
    if (frame->header.kind == WEFT_FRAME_FAILED) {
        fail(self, weft_fail((weft_status)frame->header.tag, 0, "%s", frame->data));
    } else if (frame->header.kind == WEFT_FRAME_JOIN && frame->header.bytes == sizeof(join)) {
        memcpy(&join, frame->data, sizeof(join));
        weft_status status = seat(self, visitor->rank, &join);
        if (status != WEFT_OK)
            fail(self, status);
    }
}

static weft_status answer(struct rendezvous *self, struct visitor *visitor)
{
    struct weft_frame_header header = { .kind = WEFT_FRAME_WAITING, .from = -1 };
    char missing[256] = "";
    const char *text = missing;

    weft_append_ranges(missing, sizeof(missing), self->seats, self->nranks, false);
    if (self->failure != WEFT_OK) {
        header.kind = WEFT_FRAME_FAILED;
        header.tag = self->failure;
        text = self->cause;
        if (visitor->rank >= 0 && visitor->rank < self->nranks) {
            self->told += !self->seats[self->nranks + visitor->rank];
            self->seats[self->nranks + visitor->rank] = true;
        }
    }
    header.bytes = (uint32_t)strlen(text);
    visitor->answered = true;
    return weft_channel_queue(&visitor->channel, header, text);
}

/* False once the visit is over. */
static bool serve(struct rendezvous *self, struct visitor *visitor)
{
    struct weft_frame *frame;
    weft_status status;
    bool carries_table = visitor->is_courier;

    /* Rank 0 tells its news to every connection, the courier's too. That makes no visitor of it. */
    while ((status = weft_channel_pump(&visitor->channel, &frame)) == WEFT_OK) {
        if (!carries_table)
            hear(self, visitor, frame);
        free(frame);
        if (!carries_table && answer(self, visitor) != WEFT_OK)
            return false;
    }
    bool over = visitor->answered && weft_channel_is_flushed(&visitor->channel);
    if (carries_table && over)
        self->table_delivered = true;
    else if (carries_table && status != WEFT_IN_PROGRESS)
        fail(self, weft_while(status, "the rendezvous cannot reach rank 0"));
    return status == WEFT_IN_PROGRESS && !over;
}

static void send_table(struct rendezvous *self)
{
    struct visitor *courier = &self->visitors[self->nvisitors++];
    struct weft_frame_header header = {
        .kind = WEFT_FRAME_MAIL,
        .from = -1,
        .tag = WEFT_TAG_DOWN,
        .bytes = (uint32_t)((size_t)self->nranks * sizeof(*self->table)),
    };

    *courier = (struct visitor){ .rank = -1, .is_courier = true, .answered = true };
    self->table_sent = true;
    weft_status status = weft_channel_dial(&courier->channel, &self->table[0]);
    if (status == WEFT_OK)
        status = weft_channel_queue(&courier->channel, header, self->table);
    if (status != WEFT_OK)
        fail(self, status);
}

static void step(struct rendezvous *self)
{
    int fd;

    while (self->nvisitors < MAX_VISITORS - 1 &&
           weft_listener_accept(self->listener, &fd) == WEFT_OK) {
        struct visitor *visitor = &self->visitors[self->nvisitors++];
        *visitor = (struct visitor){ .rank = -1 };
        weft_channel_adopt(&visitor->channel, fd);
    }
    for (int i = 0; i < self->nvisitors;) {
        if (serve(self, &self->visitors[i])) {
            i++;
        } else {
            weft_channel_close(&self->visitors[i].channel);
            self->visitors[i] = self->visitors[--self->nvisitors];
        }
        if (self->nranks && self->joined == self->nranks && !self->table_sent && !self->failure)
            send_table(self);
    }
}

static void wait_for_news(const struct rendezvous *self)
{
    struct pollfd fds[WEFT_LISTENER_FDS + MAX_VISITORS * WEFT_DIALER_FDS];
    int count = 0;

    if (self->nvisitors < MAX_VISITORS - 1)
        count = weft_listener_watch(self->listener, fds);
    for (int i = 0; i < self->nvisitors; i++)
        count += weft_channel_watch(&self->visitors[i].channel, fds + count);
    poll(fds, (nfds_t)count, self->table_sent || self->failure ? 50 : -1);
}

static bool is_over(const struct rendezvous *self)
{
    if (self->failure == WEFT_OK)
        return self->table_delivered || (self->dismissed && self->nvisitors == 0);
    return (self->nranks && self->told == self->nranks && self->nvisitors == 0) ||
           weft_now() - self->failed_at > LINGER_SECONDS;
}

static void *run(void *argument)
{
    struct rendezvous *self = argument;

    for (step(self); !is_over(self); step(self))
        wait_for_news(self);
    weft_listener_close(self->listener);
    for (int i = 0; i < self->nvisitors; i++)
        weft_channel_close(&self->visitors[i].channel);
    free(self->seats);
    free(self->table);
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
        status = weft_thread_start(&thread, "weft-meet", run, self);
    if (status != WEFT_OK) {
        weft_listener_close(self->listener);
        free(self);
        return status;
    }
    pthread_detach(thread);
    return WEFT_OK;
}
