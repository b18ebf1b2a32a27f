/*
 * A coll component that runs its calls itself: a broadcast within a host. The root puts one piece
 * at a time into its mailbox in shared memory, and waits until all the others have taken it.
 */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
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

struct announcement {
    struct weft_shared shared;
    uint64_t offset; /* of the mailbox in that allocation */
};

struct broadcaster {
    const struct weft_services *services;
    const struct weft_accel_ops *accel;
    void *accel_context;
    int rank, nranks;
    struct peer {
        struct mailbox *mailbox;
        void *mapped;
        size_t bytes;
    } * peers;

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
    *self = (struct broadcaster){ .services = services, .piece = 1 };
    *context = self;
    return WEFT_OK;
}

static void mailbox_close(void *context)
{
    struct broadcaster *self = context;

    for (int rank = 0; self->peers && rank < self->nranks; rank++)
        if (self->peers[rank].mapped)
            self->accel->unmap(self->accel_context, self->peers[rank].mapped,
                               self->peers[rank].bytes);
    if (self->peers && self->peers[self->rank].mailbox)
        self->accel->free(self->accel_context, self->peers[self->rank].mailbox);
    free(self->peers);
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

static weft_status map_peers(struct broadcaster *self, struct weft_team *team,
                             struct announcement *all)
{
    struct mailbox *own = self->peers[self->rank].mailbox;
    struct announcement mine = { 0 };

    own->posted = own->taken = 0;
    if (!self->accel->share(self->accel_context, own, sizeof(*own), &mine.shared))
        return self->services->fail(WEFT_INVALID_USAGE, 0, "the accelerator shares no memory");
    mine.offset = (uintptr_t)own - mine.shared.address;
    weft_status status = team->all_gather(team, &mine, all, sizeof(mine));
    for (int rank = 0; rank < self->nranks && status == WEFT_OK; rank++) {
        struct peer *peer = &self->peers[rank];
        if (rank == self->rank)
            continue;
        peer->bytes = all[rank].shared.bytes;
        status = self->accel->map(self->accel_context, rank, &all[rank].shared, &peer->mapped);
        if (status == WEFT_OK)
            peer->mailbox = (struct mailbox *)((char *)peer->mapped + all[rank].offset);
    }
    return status;
}

static weft_status mailbox_attach(void *context, struct weft_team *team,
                                  const struct weft_accel_ops *accel, void *accel_context)
{
    struct broadcaster *self = context;
    struct announcement *all = calloc((size_t)team->layout->nranks, sizeof(*all));

    self->accel = accel;
    self->accel_context = accel_context;
    self->rank = team->layout->rank;
    self->nranks = team->layout->nranks;
    self->peers = all ? calloc((size_t)self->nranks, sizeof(*self->peers)) : NULL;
    if (!self->peers) {
        free(all);
        return self->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot attach");
    }
    weft_status status = accel->meet_peers(accel_context, team);
    if (status == WEFT_OK)
        status = accel->alloc(accel_context, sizeof(struct mailbox),
                              (void **)&self->peers[self->rank].mailbox);
    if (status == WEFT_OK)
        status = map_peers(self, team, all);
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
    struct mailbox *own = self->peers[self->rank].mailbox;

    if (own->posted != self->piece) {
        own->signature = self->call->signature;
        memcpy(own->data, (const char *)self->call->send + self->done, bytes);
        atomic_store_explicit(&own->posted, self->piece, memory_order_release);
        progress->moved = true;
    }
    for (progress->peer = 0; progress->peer < self->nranks; progress->peer++)
        if (progress->peer != self->rank &&
            atomic_load_explicit(&self->peers[progress->peer].mailbox->taken,
                                 memory_order_acquire) < self->piece)
            return WEFT_IN_PROGRESS;
    memcpy((char *)self->call->recv + self->done, own->data, bytes);
    return WEFT_OK;
}

static weft_status take(struct broadcaster *self, size_t bytes, struct weft_progress *progress)
{
    const struct mailbox *roots = self->peers[self->call->root].mailbox;

    progress->peer = self->call->root;
    if (atomic_load_explicit(&roots->posted, memory_order_acquire) != self->piece)
        return WEFT_IN_PROGRESS;
    progress->mismatch = roots->signature != self->call->signature;
    if (progress->mismatch)
        return self->services->fail(WEFT_INVALID_USAGE, 0, "the root has made another call");
    memcpy((char *)self->call->recv + self->done, roots->data, bytes);
    atomic_store_explicit(&self->peers[self->rank].mailbox->taken, self->piece,
                          memory_order_release);
    return WEFT_OK;
}

/* One piece at most, so that the core can serve other ranks and notice an abort. */
static weft_status mailbox_progress(void *context, struct weft_progress *progress)
{
    struct broadcaster *self = context;
    size_t left = self->call->count * weft_type_size(self->call->type) - self->done;
    size_t bytes = left < PIECE_BYTES ? left : PIECE_BYTES;

    weft_status status = (self->rank == self->call->root ? give : take)(self, bytes, progress);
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
    .offer_size = sizeof(struct weft_offer),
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
