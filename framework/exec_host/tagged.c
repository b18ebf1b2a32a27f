#include "exec_host/tagged.h"

#include <inttypes.h>

#include "comm/names.h"

struct weft_inbox {
    struct weft_task reader; /* of an envelope, into its own */
    bool is_reading;
    size_t wanted; /* by posted receives that name this peer */
};

struct weft_unexpected {
    struct weft_unexpected *next;
    struct weft_task reader;
    struct weft_task *claimant;
    char data[];
};

static bool matches(const struct weft_task *task, const struct weft_task *reader)
{
    return task->envelope.tag == reader->envelope.tag &&
           (task->call.root == WEFT_ANY_PEER || task->call.root == reader->call.root);
}

/* Make @p task the receive of the message whose envelope @p reader has. */
static weft_status bind_to(struct weft_task *task, const struct weft_task *reader)
{
    const struct weft_envelope *sent = &reader->envelope;

    if (sent->count != task->call.count || sent->type != task->call.type)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "rank %d receives %zu elements of %s with tag %" PRIu64 ", but rank %d "
                         "sends %" PRIu64 " of %s; make the two agree",
                         task->comm->layout.rank, task->call.count, weft_type_name(task->call.type),
                         sent->tag, reader->call.root, sent->count,
                         weft_type_name((unsigned)sent->type));
    task->call.root = reader->call.root;
    if (task->source)
        *task->source = reader->call.root;
    return WEFT_OK;
}

static size_t *wanted_count(struct weft_tagged *self, const struct weft_task *task)
{
    return task->call.root == WEFT_ANY_PEER ? &self->from_any
                                            : &self->inboxes[task->call.root].wanted;
}

weft_status weft_tagged_post(struct weft_tagged *self, struct weft_task *task)
{
    if (!self->inboxes &&
        !(self->inboxes = calloc((size_t)task->comm->layout.nranks, sizeof(*self->inboxes))))
        return weft_fail_memory();
    for (struct weft_unexpected *each = self->unexpected; each; each = each->next) {
        if (each->claimant || !matches(task, &each->reader))
            continue;
        weft_status status = bind_to(task, &each->reader);
        if (status == WEFT_OK) {
            each->claimant = task;
            self->claimed++;
        }
        return status;
    }
    weft_task_push(&self->posted, task);
    ++*wanted_count(self, task);
    return WEFT_OK;
}

static struct weft_task reader_for(struct weft_comm *comm, int peer, size_t count, unsigned type)
{
    struct weft_task reader = weft_p2p_task(comm, false, peer, count, type);

    reader.is_tagged = true;
    return reader;
}

static weft_status keep_unexpected(struct weft_tagged *self, struct weft_p2p *p2p,
                                   const struct weft_task *reader)
{
    const struct weft_envelope *sent = &reader->envelope;
    size_t size = sent->type < WEFT_NUM_TYPES ? weft_type_size((weft_datatype)sent->type) : 0;

    if (!size || sent->count > PTRDIFF_MAX / size)
        return weft_fail(WEFT_INTERNAL_ERROR, 0, "rank %d sent a damaged envelope",
                         reader->call.root);
    struct weft_unexpected *kept = malloc(sizeof(*kept) + sent->count * size);
    if (!kept)
        return weft_fail_memory();
    *kept = (struct weft_unexpected){ .reader = reader_for(reader->comm, reader->call.root,
                                                           sent->count, (unsigned)sent->type) };
    kept->reader.envelope = *sent;
    kept->reader.call.recv = kept->data;
    *(self->unexpected ? self->unexpected_end : &self->unexpected) = kept;
    self->unexpected_end = &kept->next;
    return weft_p2p_post(p2p, &kept->reader);
}

static weft_status open_envelope(struct weft_tagged *self, struct weft_p2p *p2p,
                                 const struct weft_task *reader)
{
    struct weft_task *previous = NULL;
    struct weft_task *task = self->posted.first;

    for (; task && !matches(task, reader); task = task->next)
        previous = task;
    if (!task)
        return keep_unexpected(self, p2p, reader);

    struct weft_task *next = task->next;
    --*wanted_count(self, task);
    weft_status status = bind_to(task, reader);
    if (status == WEFT_OK)
        status = weft_p2p_post(p2p, task);
    if (status != WEFT_OK)
        return status;
    *(previous ? &previous->next : &self->posted.first) = next;
    self->posted.last = next ? self->posted.last : previous;
    return WEFT_OK;
}

static weft_status tend_inbox(struct weft_tagged *self, struct weft_p2p *p2p,
                              struct weft_comm *comm, int peer, bool *moved)
{
    struct weft_inbox *inbox = &self->inboxes[peer];

    if (inbox->wanted && weft_p2p_has_closed(p2p, peer))
        return weft_fail(WEFT_REMOTE_ERROR, 0,
                         "rank %d waits for a tagged message from rank %d, which has closed its "
                         "link; see its log",
                         comm->layout.rank, peer);
    if (inbox->is_reading && inbox->reader.has_ended) {
        inbox->is_reading = false;
        *moved = true;
        weft_status status = open_envelope(self, p2p, &inbox->reader);
        if (status != WEFT_OK)
            return status;
    }
    if (inbox->is_reading || !(inbox->wanted || self->from_any))
        return WEFT_OK;
    inbox->reader = reader_for(comm, peer, sizeof(struct weft_envelope), WEFT_UINT8);
    inbox->reader.call.recv = &inbox->reader.envelope;
    inbox->is_reading = *moved = true;
    return weft_p2p_post(p2p, &inbox->reader);
}

static void deliver_claimed(struct weft_tagged *self, bool *moved)
{
    for (struct weft_unexpected **at = &self->unexpected, *each; self->claimed && (each = *at);) {
        struct weft_task *task = each->claimant;
        if (!task || !each->reader.has_ended || weft_task_is_held(task)) {
            at = &each->next;
            continue;
        }
        if (task->call.count)
            memcpy(task->call.recv, each->data, task->call.count * weft_type_size(task->call.type));
        *at = each->next;
        self->unexpected_end = *at ? self->unexpected_end : at;
        self->claimed--;
        free(each);
        weft_task_end(task, WEFT_OK);
        *moved = true;
    }
}

weft_status weft_tagged_progress(struct weft_tagged *self, struct weft_p2p *p2p,
                                 struct weft_comm *comm, bool *moved)
{
    weft_status status = WEFT_OK;

    deliver_claimed(self, moved);
    for (int peer = 0; self->posted.first && peer < comm->layout.nranks && status == WEFT_OK;
         peer++)
        if (peer != comm->layout.rank)
            status = tend_inbox(self, p2p, comm, peer, moved);
    return status;
}

void weft_tagged_cancel(struct weft_tagged *self, struct weft_task_queue *dropped)
{
    for (struct weft_task *task; (task = weft_task_pop(&self->posted));)
        weft_task_push(dropped, task);
    for (struct weft_unexpected *each = self->unexpected; each; each = each->next) {
        if (each->claimant)
            weft_task_push(dropped, each->claimant);
        each->claimant = NULL;
    }
    self->claimed = 0;
}

void weft_tagged_free(struct weft_tagged *self)
{
    for (struct weft_unexpected *each = self->unexpected, *next; each; each = next) {
        next = each->next;
        free(each);
    }
    free(self->inboxes);
}
