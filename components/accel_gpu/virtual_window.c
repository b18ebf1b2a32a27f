/*
 * Maps the windows that are virtual memory. Each rank of the host gets a slot of addresses, a whole
 * number of 4 GiB after the last, so that a kernel finds any peer's buffer by one multiplication.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "accel_gpu/seconds.h"
#include "accel_gpu/virtual.h"
#include "common/shm/fd_channel.h"

#define STRIDE_UNIT ((size_t)1 << 32)
#define PATIENCE_SECONDS 1.0

/** Addresses for many windows: each takes the same part of every slot. None is used twice. */
struct gpu_arena {
    char *base;
    size_t stride, bytes, used;
    int windows;
};

/** A rank's buffer, as it tells the others of it. */
struct offer {
    struct fd_channel_address channel;
    char *buffer;
    struct gpu_piece whole; /* of no bytes unless it is virtual */
    uint64_t bytes;
    uint64_t can_map;
};

/** Goes with each descriptor. One with no bytes says that the rest will not come. */
struct piece_note {
    int64_t rank;
    uint64_t offset, bytes;
};

struct slot {
    char *start; /* where the rank's first piece goes; NULL if it is not to be mapped */
    struct gpu_mapped mapped;
    bool is_awaited;
};

struct virtual_window {
    struct gpu_arena *arena;
    struct slot slots[]; /* by rank */
};

struct exchange {
    struct gpu *gpu;
    struct weft_team *team;
    const bool *wanted;
    struct offer *offers;
    struct fd_channel *channel;
    struct virtual_window *made;
    size_t grain;
    int awaited;
};

/* A window may be deregistered while another is being registered in the background. */
static pthread_mutex_t arenas_lock = PTHREAD_MUTEX_INITIALIZER;

static bool is_local(const struct weft_layout *layout, int rank)
{
    return layout->host_of[rank] == layout->host_of[layout->rank];
}

static bool is_in_process(const struct weft_layout *layout, int rank)
{
    return layout->process_of[rank] == layout->process_of[layout->rank];
}

/* Addresses. The first two need the lock. */

static struct gpu_arena *take_addresses(struct gpu *gpu, size_t slots, size_t bytes, size_t grain,
                                        char **first)
{
    struct gpu_arena *arena = gpu->arena;

    if (!arena || bytes > arena->stride - arena->used) {
        if (!(arena = calloc(1, sizeof(*arena))))
            return NULL;
        arena->stride = roundup(bytes, STRIDE_UNIT);
        arena->bytes = slots * arena->stride;
        if (gpu_driver.reserve_addresses((void **)&arena->base, arena->bytes, grain, NULL, 0)) {
            free(arena);
            return NULL;
        }
        gpu->arena = arena;
    }
    *first = arena->base + arena->used;
    arena->used += bytes;
    arena->windows++;
    return arena;
}

static void give_addresses_back(struct gpu *gpu, struct gpu_arena *arena)
{
    if (!arena || --arena->windows)
        return;
    if (gpu->arena == arena)
        gpu->arena = NULL;
    gpu_driver.free_addresses(arena->base, arena->bytes);
    free(arena);
}

/* The whole grains of a rank's pieces that come before its buffer. */
static size_t lead_of(const struct offer *offer, size_t grain)
{
    return (size_t)(offer->buffer - offer->whole.base) / grain * grain;
}

/* The buffers begin in the same grain of their slots, wherever they lie in their pieces. */
static void place_slots(struct exchange *self)
{
    const struct weft_layout *layout = self->team->layout;
    size_t slots = 0, lead = 0, rest = 0;
    char *next = NULL;

    for (int rank = 0; rank < layout->nranks; rank++) {
        const struct offer *offer = &self->offers[rank];
        slots += is_local(layout, rank);
        if (is_local(layout, rank) && offer->whole.bytes) {
            lead = MAX(lead, lead_of(offer, self->grain));
            rest = MAX(rest, offer->whole.bytes - lead_of(offer, self->grain));
        }
    }
    if (!rest)
        return;
    pthread_mutex_lock(&arenas_lock);
    self->made->arena =
        take_addresses(self->gpu, slots, roundup(lead + rest, self->grain), self->grain, &next);
    pthread_mutex_unlock(&arenas_lock);
    for (int rank = 0; self->made->arena && rank < layout->nranks; rank++) {
        const struct offer *offer = &self->offers[rank];
        struct slot *slot = &self->made->slots[rank];
        if (!is_local(layout, rank))
            continue;
        if (offer->whole.bytes && (self->wanted[rank] || rank == layout->rank)) {
            slot->start = next + lead - lead_of(offer, self->grain);
            slot->is_awaited = !is_in_process(layout, rank) && self->channel;
            self->awaited += slot->is_awaited;
        }
        next += self->made->arena->stride;
    }
}

/* Pieces */

static void warn(const struct gpu *gpu, const char *doing, int error)
{
    gpu->services->log(WEFT_LOG_WARN, "cannot %s the virtual memory of a window: %s gives %s",
                       doing, gpu_vendor.title, gpu_vendor.error_name(error));
}

static void alias_rank(const struct exchange *self, const struct offer *offer, struct slot *slot)
{
    struct gpu_pieces pieces;
    int error = 0;

    gpu_find_pieces(self->gpu, offer->buffer, offer->bytes, &pieces);
    for (size_t i = 0; i < pieces.count && !error; i++) {
        struct gpu_piece place = { slot->start + slot->mapped.bytes, pieces.items[i].bytes };
        error = gpu_alias_piece(self->gpu, pieces.items[i].base, place, &slot->mapped);
    }
    if (error)
        warn(self->gpu, "map", error);
    free(pieces.items);
}

/* Returns whether one had come. */
static bool take_piece(struct exchange *self)
{
    struct piece_note note;
    int fd;

    if (!self->channel || fd_channel_take_note(self->channel, &note, sizeof(note), &fd) != WEFT_OK)
        return false;
    struct slot *slot = &self->made->slots[note.rank];
    if (slot->is_awaited) {
        struct gpu_piece place = { slot->start + note.offset, note.bytes };
        int error = note.bytes ? gpu_import_piece(self->gpu, fd, place, &slot->mapped) : 0;
        if (error)
            warn(self->gpu, "import", error);
        slot->is_awaited =
            note.bytes && !error && slot->mapped.bytes < self->offers[note.rank].whole.bytes;
        self->awaited -= !slot->is_awaited;
    }
    if (fd >= 0)
        close(fd);
    return true;
}

/* Taking goes on meanwhile, because the kernel limits the descriptors in flight. */
static void send_to_peers(struct exchange *self, struct piece_note note, int fd)
{
    const struct weft_layout *layout = self->team->layout;

    for (int rank = 0; rank < layout->nranks; rank++) {
        if (!self->wanted[rank] || is_in_process(layout, rank) || !self->offers[rank].can_map)
            continue;
        double until = gpu_seconds() + PATIENCE_SECONDS;
        while (fd_channel_send_note(self->gpu->services, &self->offers[rank].channel, &note,
                                    sizeof(note), fd) == WEFT_IN_PROGRESS &&
               gpu_seconds() < until)
            if (!take_piece(self))
                usleep(100);
    }
    while (take_piece(self))
        continue;
}

static void send_pieces(struct exchange *self, const struct gpu_pieces *pieces)
{
    struct piece_note note = { .rank = self->team->layout->rank };

    for (size_t i = 0; i < pieces->count; i++, note.offset += note.bytes) {
        int fd = -1;
        int error = gpu_export_piece(&pieces->items[i], &fd);
        note.bytes = error ? 0 : pieces->items[i].bytes;
        send_to_peers(self, note, error ? -1 : fd);
        if (error) {
            warn(self->gpu, "export", error);
            return;
        }
        close(fd);
    }
}

/*
 * A peer may be slow, or unable to reach this rank's socket. Meeting it tells which, since it has
 * then sent all that it can.
 */
static weft_status take_the_rest(struct exchange *self)
{
    for (double until = gpu_seconds() + PATIENCE_SECONDS; self->awaited && gpu_seconds() < until;) {
        if (take_piece(self))
            until = gpu_seconds() + PATIENCE_SECONDS;
        else
            fd_channel_wait(self->channel, 10);
    }
    char *all = malloc((size_t)self->team->layout->nranks);
    weft_status status =
        all ? self->team->all_gather(self->team, "", all, 1)
            : self->gpu->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot map a window");
    free(all);
    while (status == WEFT_OK && take_piece(self))
        continue;
    return status;
}

static bool has_other_process(const struct weft_layout *layout)
{
    for (int rank = 0; rank < layout->nranks; rank++)
        if (is_local(layout, rank) && !is_in_process(layout, rank))
            return true;
    return false;
}

static weft_status trade(struct exchange *self, const struct gpu_pieces *pieces)
{
    const struct weft_layout *layout = self->team->layout;
    bool has_virtual = false;

    if (self->grain)
        place_slots(self);
    if (has_other_process(layout))
        send_pieces(self, pieces);
    for (int rank = 0; rank < layout->nranks; rank++) {
        has_virtual |= self->offers[rank].whole.bytes != 0;
        if (self->made->slots[rank].start && is_in_process(layout, rank))
            alias_rank(self, &self->offers[rank], &self->made->slots[rank]);
    }
    return has_virtual && layout->nprocesses > layout->nhosts ? take_the_rest(self) : WEFT_OK;
}

static void give_addresses(const struct exchange *self, char **addresses)
{
    for (int rank = 0; rank < self->team->layout->nranks; rank++) {
        const struct offer *offer = &self->offers[rank];
        struct slot *slot = &self->made->slots[rank];
        if (slot->start && slot->mapped.bytes == offer->whole.bytes)
            addresses[rank] = slot->start + (offer->buffer - offer->whole.base);
        else
            gpu_unmap_pieces(&slot->mapped);
    }
}

weft_status gpu_map_virtual(void *context, struct weft_team *team, void *buffer, size_t bytes,
                            const bool *wanted, char **addresses, void **mapping)
{
    struct gpu *gpu = context;
    size_t nranks = (size_t)team->layout->nranks;
    struct exchange self = {
        .gpu = gpu,
        .team = team,
        .wanted = wanted,
        .offers = calloc(nranks, sizeof(struct offer)),
        .made = calloc(1, sizeof(struct virtual_window) + nranks * sizeof(struct slot)),
    };
    struct offer own = { .buffer = buffer, .bytes = bytes };
    struct gpu_pieces pieces = { 0 };

    *mapping = self.made;
    if (!self.offers || !self.made) {
        free(self.offers);
        return gpu->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot map a window");
    }
    struct gpu_scope scope = gpu_enter(gpu);
    self.grain = scope.error ? 0 : gpu_grain(gpu);
    if (self.grain && gpu_find_pieces(gpu, buffer, bytes, &pieces))
        own.whole = pieces.whole;
    own.can_map = self.grain && has_other_process(team->layout) &&
                  fd_channel_open(gpu->services, &own.channel, &self.channel) == WEFT_OK;

    weft_status status = team->all_gather(team, &own, self.offers, sizeof(own));
    if (status == WEFT_OK)
        status = trade(&self, &pieces);
    if (status == WEFT_OK)
        give_addresses(&self, addresses);
    gpu_vendor.forget_error();
    gpu_leave(scope);
    fd_channel_close(self.channel);
    free(pieces.items);
    free(self.offers);
    return status;
}

void gpu_unmap_virtual(void *context, void *mapping)
{
    struct gpu *gpu = context;
    struct virtual_window *window = mapping;
    struct gpu_scope scope = gpu_enter(gpu);

    for (int rank = 0; rank < gpu->layout->nranks; rank++)
        gpu_unmap_pieces(&window->slots[rank].mapped);
    pthread_mutex_lock(&arenas_lock);
    give_addresses_back(gpu, window->arena);
    pthread_mutex_unlock(&arenas_lock);
    gpu_leave(scope);
    free(window);
}
