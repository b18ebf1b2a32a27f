#include "transfer/landing.h"

#include "base/clock.h"
#include "base/system.h"
#include "memory/memory.h"

#define MOST_PARKED_BYTES ((size_t)1 << 30)
/* Buffers that no receive takes, so that stalled senders block nobody. */
#define KEPT_FOR_PARKED 2
#define HEAD_START_SECONDS 1e-4 /* for a kernel that is waiting anyway */

#define PIECE_AT(node) WEFT_CONTAINER(node, struct weft_landing_work, in_list)

weft_status weft_lander_open(struct weft_lander *self, struct weft_comm *comm, uint64_t *lock)
{
    const struct weft_accel *accel = &comm->accel;
    struct weft_extent buffers = { .bytes = WEFT_LANDING_DEPTH * WEFT_LANDING_BYTES,
                                   .memory = WEFT_MEMORY_HOST };

    self->comm = comm;
    weft_status status = accel->memory->reserve(accel->context, WEFT_SPACE_PINNED,
                                                buffers.bytes + sizeof(struct weft_landing_ring),
                                                (void **)&self->pinned);
    if (status != WEFT_OK)
        return status;
    self->for_kernels =
        (struct weft_landing){ .ring = (struct weft_landing_ring *)(self->pinned + buffers.bytes),
                               .lock = lock,
                               .abort_flag = accel->properties.abort_flag };
    for (; self->spares < WEFT_LANDING_DEPTH; self->spares++)
        self->spare[self->spares] = self->pinned + self->spares * WEFT_LANDING_BYTES;
    buffers.data = self->pinned;
    return weft_mr_cache_add(&comm->memory->mr_cache, buffers, &self->registration);
}

static uint64_t emptied(const struct weft_lander *self)
{
    return __atomic_load_n(&self->for_kernels.ring->emptied, __ATOMIC_ACQUIRE);
}

static bool has_work(const struct weft_lander *self)
{
    return !self->must_stop && !weft_accel_is_aborted(&self->comm->accel.properties) &&
           __atomic_load_n(&self->for_kernels.ring->filled, __ATOMIC_ACQUIRE) != emptied(self);
}

static void *land(void *argument)
{
    struct weft_lander *self = argument;
    const struct weft_accel *accel = &self->comm->accel;
    weft_status status = WEFT_OK;

    while (status == WEFT_OK && !self->must_stop) {
        weft_semaphore_wait(&self->wake, NULL);
        while (status == WEFT_OK && has_work(self)) {
            uint64_t before = emptied(self);
            weft_sleep(HEAD_START_SECONDS);
            if (emptied(self) == before)
                status = accel->gpu->land(accel->context, &self->for_kernels);
        }
        self->is_awake = false;
    }
    if (status != WEFT_OK)
        weft_control_fail(self->comm->control, status);
    return NULL;
}

static weft_status wake_thread(struct weft_lander *self)
{
    if (!self->has_thread) {
        weft_status status = weft_thread_start(&self->thread, "weft-lander", land, self);
        if (status != WEFT_OK)
            return status;
        self->has_thread = true;
    }
    self->is_awake = true;
    weft_semaphore_post(&self->wake);
    return WEFT_OK;
}

weft_status weft_lander_take(struct weft_lander *self, size_t bytes,
                             struct weft_landing_work **taken)
{
    bool parks = !bytes || self->to_show || self->spares <= KEPT_FOR_PARKED;

    if (parks && self->parked_bytes + bytes + sizeof(**taken) > MOST_PARKED_BYTES)
        return WEFT_IN_PROGRESS;
    struct weft_landing_work *piece = malloc(sizeof(*piece));
    char *buffer = piece && parks && bytes ? malloc(bytes) : NULL;
    if (!piece || (parks && bytes && !buffer)) {
        free(piece);
        return weft_fail_memory();
    }
    *piece = (struct weft_landing_work){
        .work = { .data = parks ? buffer : self->spare[--self->spares], .bytes = bytes },
        .is_parked = parks,
    };
    if (parks)
        self->parked_bytes += bytes + sizeof(*piece);
    weft_list_append(&self->receiving, &piece->in_list);
    *taken = piece;
    return WEFT_OK;
}

void weft_lander_add(struct weft_lander *self, struct weft_landing_work *piece)
{
    weft_list_remove(&self->receiving, &piece->in_list);
    weft_list_append(&self->received, &piece->in_list);
    if (!self->to_show)
        self->to_show = &piece->in_list;
}

static void free_buffer(struct weft_lander *self, struct weft_landing_work *piece)
{
    if (piece->is_parked) {
        free(piece->work.data);
        self->parked_bytes -= piece->work.bytes + sizeof(*piece);
    } else {
        self->spare[self->spares++] = piece->work.data;
    }
}

/* Each entry of the ring has a pinned buffer, so the ring has room for whatever has one. */
static bool show(struct weft_lander *self, struct weft_landing_work *piece)
{
    struct weft_landing_ring *ring = self->for_kernels.ring;

    if (piece->is_parked && !self->spares)
        return false;
    if (piece->is_parked) {
        char *buffer = memcpy(self->spare[--self->spares], piece->work.data, piece->work.bytes);
        free_buffer(self, piece);
        piece->work.data = buffer;
        piece->is_parked = false;
    }
    ring->pieces[ring->filled % WEFT_LANDING_DEPTH] =
        (struct weft_landing_piece){ .pointers = { piece->work.data, piece->to },
                                     .bytes = piece->work.bytes };
    piece->number = ring->filled + 1;
    __atomic_store_n(&ring->filled, piece->number, __ATOMIC_RELEASE);
    return true;
}

weft_status weft_lander_progress(struct weft_lander *self)
{
    while (self->to_show &&
           (!PIECE_AT(self->to_show)->work.bytes || show(self, PIECE_AT(self->to_show))))
        self->to_show = self->to_show->next;
    return self->received.first && !self->is_awake && has_work(self) ? wake_thread(self) : WEFT_OK;
}

struct weft_landing_work *weft_lander_landed(const struct weft_lander *self)
{
    struct weft_list_node *oldest = self->received.first;

    return oldest && oldest != self->to_show && PIECE_AT(oldest)->number <= emptied(self)
               ? PIECE_AT(oldest)
               : NULL;
}

void weft_lander_retire(struct weft_lander *self, struct weft_landing_work *piece)
{
    weft_list_remove(&self->received, &piece->in_list);
    if (piece->work.bytes)
        weft_window_let_go(piece->window);
    free_buffer(self, piece);
    free(piece);
}

void weft_lander_drop(struct weft_lander *self)
{
    self->must_stop = true;
    while (self->receiving.first)
        weft_lander_add(self, PIECE_AT(self->receiving.first));
    while (self->received.first)
        weft_lander_retire(self, PIECE_AT(self->received.first));
    self->to_show = NULL;
}

void weft_lander_stop(struct weft_lander *self)
{
    if (!self->has_thread)
        return;
    self->must_stop = true;
    weft_semaphore_post(&self->wake);
    pthread_join(self->thread, NULL);
    self->has_thread = false;
}

void weft_lander_free(struct weft_lander *self)
{
    if (!self->comm)
        return;
    weft_mr_cache_remove(&self->comm->memory->mr_cache, self->registration);
    self->comm->accel.memory->release(self->comm->accel.context, WEFT_SPACE_PINNED, self->pinned);
}
