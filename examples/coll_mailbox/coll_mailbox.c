/*
 * A coll component that runs its calls itself: a broadcast within a host. The root puts one piece
 * at a time into its mailbox in shared memory, and waits until all the others have taken it.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <weft/coll.h>

#define PIECE_BYTES 262144

/*
 * Only its owner writes it. All ranks number the pieces alike, from 1. The release of `posted`
 * hands signature and data to the readers, and the release of each reader's `taken` hands them
 * back.
 */
struct mailbox {
    _Atomic uint64_t posted, taken;
    uint32_t signature;
    char data[PIECE_BYTES];
};

/* Where another process of this user can open a mailbox. */
struct address {
    char path[48];
};

struct broadcaster {
    const struct weft_services *services;
    int rank, nranks;
    int fd;                     /* of its own mailbox */
    struct mailbox **mailboxes; /* by rank. A mapping outlives its owner, who may finish first. */

    const struct weft_call *call;
    size_t done;    /* bytes of it */
    uint64_t piece; /* the one under way */
};

static weft_status mailbox_open(const struct weft_services *services, const void *config,
                                void **context)
{
    struct broadcaster *self = malloc(sizeof(*self));

    (void)config;
    if (!self)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot open");
    *self = (struct broadcaster){ .services = services, .fd = -1, .piece = 1 };
    *context = self;
    return WEFT_OK;
}

static void mailbox_close(void *context)
{
    struct broadcaster *self = context;

    for (int rank = 0; self->mailboxes && rank < self->nranks; rank++)
        if (self->mailboxes[rank])
            munmap(self->mailboxes[rank], sizeof(struct mailbox));
    if (self->fd >= 0)
        close(self->fd);
    free((void *)self->mailboxes);
    free(self);
}

static weft_status mailbox_offer(void *context, const struct weft_layout *layout,
                                 struct weft_offers *offers)
{
    const struct broadcaster *self = context;

    if (layout->nhosts > 1 || !layout->host_memory || layout->p2p_too_far)
        return self->services->fail(WEFT_INVALID_USAGE, 0, "the ranks share no host memory");
    offers->add(offers, &(struct weft_offer){ .collective = WEFT_BROADCAST,
                                              .name = "pieces",
                                              .max_bytes = WEFT_SIZE_UNLIMITED });
    return WEFT_OK;
}

static weft_status map_mailbox(struct broadcaster *self, int rank, const struct address *address)
{
    int fd = open(address->path, O_RDWR | O_CLOEXEC);
    void *base =
        fd < 0 ? MAP_FAILED
               : mmap(NULL, sizeof(struct mailbox), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    int error = errno;

    if (fd >= 0)
        close(fd);
    if (base == MAP_FAILED)
        return self->services->fail(WEFT_SYSTEM_ERROR, error, "cannot map the mailbox of rank %d",
                                    rank);
    self->mailboxes[rank] = base;
    return WEFT_OK;
}

static weft_status mailbox_attach(void *context, struct weft_comm_services *comm)
{
    struct weft_team *team = comm->team;
    struct broadcaster *self = context;
    struct address *all = calloc((size_t)team->layout->nranks, sizeof(*all));
    struct address own = { "" };

    self->rank = team->layout->rank;
    self->nranks = team->layout->nranks;
    self->mailboxes = (struct mailbox **)calloc((size_t)self->nranks, sizeof(void *));
    self->fd = memfd_create("mailbox", MFD_CLOEXEC);
    if (!all || !self->mailboxes || self->fd < 0 || ftruncate(self->fd, sizeof(struct mailbox))) {
        free(all);
        return self->services->fail(WEFT_SYSTEM_ERROR, errno, "cannot make a mailbox");
    }
    snprintf(own.path, sizeof(own.path), "/proc/%d/fd/%d", getpid(), self->fd);
    weft_status status = team->all_gather(team, &own, all, sizeof(own));
    for (int rank = 0; rank < self->nranks && status == WEFT_OK; rank++)
        status = map_mailbox(self, rank, &all[rank]);
    free(all);
    return status;
}

static void mailbox_start(void *context, int algorithm, const struct weft_call *call)
{
    struct broadcaster *self = context;

    (void)algorithm;
    self->call = call;
    self->done = 0;
}

static weft_status give(struct broadcaster *self, size_t bytes, struct weft_progress *progress)
{
    struct mailbox *own = self->mailboxes[self->rank];

    if (own->posted != self->piece) {
        own->signature = self->call->signature;
        memcpy(own->data, (const char *)self->call->send + self->done, bytes);
        atomic_store_explicit(&own->posted, self->piece, memory_order_release);
        progress->moved = true;
    }
    for (progress->peer = 0; progress->peer < self->nranks; progress->peer++)
        if (progress->peer != self->rank &&
            atomic_load_explicit(&self->mailboxes[progress->peer]->taken, memory_order_acquire) <
                self->piece)
            return WEFT_IN_PROGRESS;
    memcpy((char *)self->call->recv + self->done, own->data, bytes);
    return WEFT_OK;
}

static weft_status take(struct broadcaster *self, size_t bytes, struct weft_progress *progress)
{
    const struct mailbox *roots = self->mailboxes[self->call->root];

    progress->peer = self->call->root;
    if (atomic_load_explicit(&roots->posted, memory_order_acquire) != self->piece)
        return WEFT_IN_PROGRESS;
    progress->mismatch = roots->signature != self->call->signature;
    if (progress->mismatch)
        return self->services->fail(WEFT_INVALID_USAGE, 0, "the root has made another call");
    memcpy((char *)self->call->recv + self->done, roots->data, bytes);
    atomic_store_explicit(&self->mailboxes[self->rank]->taken, self->piece, memory_order_release);
    return WEFT_OK;
}

/* One piece at most, so that the core can serve other ranks and notice an abort. */
static weft_status mailbox_progress(void *context, const struct weft_call *call,
                                    struct weft_progress *progress)
{
    struct broadcaster *self = context;
    size_t left = call->count * weft_type_size(call->type) - self->done;
    size_t bytes = left < PIECE_BYTES ? left : PIECE_BYTES;

    weft_status status = (self->rank == call->root ? give : take)(self, bytes, progress);
    if (status != WEFT_OK)
        return status;
    self->piece++;
    self->done += bytes;
    progress->moved = true;
    return bytes == left ? WEFT_OK : WEFT_IN_PROGRESS;
}

static const struct weft_coll_ops ops = {
    .size = sizeof(ops),
    .offer = mailbox_offer,
    .attach = mailbox_attach,
    .start = mailbox_start,
    .progress = mailbox_progress,
};

WEFT_EXPORT const struct weft_component weft_component_coll_mailbox = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_COLL_ABI,
    .kind = "coll",
    .name = "mailbox",
    .priority = 5,
    .summary = "an example: broadcast through shared memory",
    .open = mailbox_open,
    .close = mailbox_close,
    .ops = &ops,
};
