#include "nccl/windows.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#define CHUNK_BYTES ((size_t)2 << 20)
#define PAGES_PER_CHUNK (CHUNK_BYTES / sizeof(struct page))
#define SLOTS_PER_CHUNK (PAGES_PER_CHUNK * WINDOWS_PER_TABLE)
#define MOST_CHUNKS 4 /* enough for all the windows that a communicator can have */

/** On the GPU. */
struct page {
    struct window_record records[WINDOWS_PER_TABLE];
    struct window_table table;
    char padding[248];
};

struct slot {
    weft_window *window; /* NULL if it is free */
    void *own_buffer;    /* of a device communicator */
};

/** A communicator's records. Pages are used in order, and each one's table links to the next. */
struct directory {
    struct directory *next;
    weft_comm *comm;
    struct weft_extension_services with;
    struct page *chunks[MOST_CHUNKS];
    struct slot *slots;
    size_t nslots, first_free; /* no slot before that one is free */
    bool has_device_comm, has_scattered_window;
};

struct registration {
    weft_comm *comm;
    weft_window *window;
    ncclWindow_t *handle;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct directory *directories;

static void lock_directories(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_directories(void)
{
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock_directories, unlock_directories, unlock_directories);
}

static struct page *page_of(const struct directory *self, size_t slot)
{
    return self->chunks[slot / SLOTS_PER_CHUNK] + slot % SLOTS_PER_CHUNK / WINDOWS_PER_TABLE;
}

static weft_status upload(const struct directory *self, void *to, const void *from, size_t bytes)
{
    return self->with.accel->memory->upload(self->with.accel->context, to, from, bytes);
}

static void close_directory(void *argument)
{
    struct directory *self = argument;
    struct directory **at = &directories;

    lock_directories();
    while (*at != self)
        at = &(*at)->next;
    *at = self->next;
    unlock_directories();
    for (size_t i = 0; i < self->nslots; i++)
        weft_mem_free(self->slots[i].own_buffer);
    for (size_t i = 0; i < MOST_CHUNKS && self->chunks[i]; i++)
        self->with.accel->memory->free(self->with.accel->context, self->chunks[i]);
    free(self->slots);
    free(self);
}

/* All the rest that take a directory need the lock. */

static struct directory *find_directory(const weft_comm *comm)
{
    struct directory *self = directories;

    while (self && self->comm != comm)
        self = self->next;
    return self;
}

static struct directory *directory_of(weft_comm *comm, const struct weft_extension_services *with)
{
    struct directory *self = find_directory(comm);

    if (self || !(self = calloc(1, sizeof(*self))))
        return self;
    if (weft_comm_at_close(comm, close_directory, self) != WEFT_OK) {
        free(self);
        return NULL;
    }
    *self = (struct directory){ .next = directories, .comm = comm, .with = *with };
    directories = self;
    return self;
}

static weft_status lack_memory(const struct weft_extension_services *with)
{
    return with->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot list a window for kernels");
}

static weft_status add_page(struct directory *self)
{
    static const struct window_table empty;
    const struct weft_accel *accel = self->with.accel;
    size_t first = self->nslots;
    struct page **chunk = &self->chunks[first / SLOTS_PER_CHUNK];

    struct slot *slots = realloc(self->slots, (first + WINDOWS_PER_TABLE) * sizeof(*slots));
    if (!slots)
        return lack_memory(&self->with);
    self->slots = slots;
    weft_status status =
        *chunk ? WEFT_OK : accel->memory->alloc(accel->context, CHUNK_BYTES, (void **)chunk);
    if (status != WEFT_OK)
        return status;
    void *table = &page_of(self, first)->table;
    status = upload(self, table, &empty, sizeof(empty));
    if (status == WEFT_OK && first)
        status = upload(self, (void *)&page_of(self, first - 1)->table.next, (void *)&table,
                        sizeof(table));
    while (status == WEFT_OK && self->nslots < first + WINDOWS_PER_TABLE)
        slots[self->nslots++] = (struct slot){ 0 };
    return status;
}

static weft_status write_entry(const struct directory *self, size_t slot, struct window_entry entry)
{
    return upload(self, &page_of(self, slot)->table.entries[slot % WINDOWS_PER_TABLE], &entry,
                  sizeof(entry));
}

static weft_status add_window(struct directory *self, weft_window *window, bool is_of_device_comm,
                              struct published_window *published)
{
    while (self->first_free < self->nslots && self->slots[self->first_free].window)
        self->first_free++;
    size_t slot = self->first_free;
    weft_status status = slot < self->nslots ? WEFT_OK : add_page(self);
    if (status != WEFT_OK)
        return status;
    struct window_record *record = &page_of(self, slot)->records[slot % WINDOWS_PER_TABLE];
    status = upload(self, record, &published->record, sizeof(*record));
    if (status == WEFT_OK)
        status =
            write_entry(self, slot, (struct window_entry){ window->buffer, window->bytes, record });
    if (status != WEFT_OK)
        return status;
    self->slots[slot] = (struct slot){ window, is_of_device_comm ? window->buffer : NULL };
    published->handle = (ncclWindow_t)record;
    published->table = &self->chunks[0]->table;

    self->has_device_comm |= is_of_device_comm;
    self->has_scattered_window |= !window->flat;
    if (self->has_device_comm && self->has_scattered_window)
        self->with.services->log(
            WEFT_LOG_WARN, "kernels cannot use one of the windows through NCCL's device API; "
                           "on every rank, take its buffer from ncclMemAlloc, at the same offset");
    return WEFT_OK;
}

static struct directory *find_slot(ncclWindow_t handle, size_t *slot)
{
    for (struct directory *each = directories; each; each = each->next) {
        for (size_t i = 0; i < MOST_CHUNKS && each->chunks[i]; i++) {
            size_t offset = (uintptr_t)handle - (uintptr_t)each->chunks[i];
            size_t in_page = offset % sizeof(struct page);
            size_t index = in_page / sizeof(struct window_record);
            if (offset >= CHUNK_BYTES || in_page % sizeof(struct window_record) ||
                index >= WINDOWS_PER_TABLE)
                continue;
            *slot = i * SLOTS_PER_CHUNK + offset / sizeof(struct page) * WINDOWS_PER_TABLE + index;
            return *slot < each->nslots && each->slots[*slot].window ? each : NULL;
        }
    }
    return NULL;
}

weft_status publish_window(weft_comm *comm, const struct weft_extension_services *services,
                           weft_window *window, bool is_of_device_comm,
                           struct published_window *published)
{
    ncclTeam_t team = pncclTeamLsa((ncclComm_t)comm);

    published->record =
        (struct window_record){ .on_host = window,
                                .flat = window->flat,
                                .team_rank = team.rank,
                                .rank = pncclTeamWorld((ncclComm_t)comm).rank,
                                .stride_in_4g =
                                    window->flat ? (uint32_t)(window->stride >> 32) : 0 };
    lock_directories();
    struct directory *self = directory_of(comm, services);
    weft_status status =
        self ? add_window(self, window, is_of_device_comm, published) : lack_memory(services);
    unlock_directories();
    return status;
}

static struct slot slot_of(ncclWindow_t handle)
{
    size_t slot;

    lock_directories();
    const struct directory *self = find_slot(handle, &slot);
    struct slot found = self ? self->slots[slot] : (struct slot){ (weft_window *)handle, NULL };
    unlock_directories();
    return found;
}

bool has_windows(const weft_comm *comm)
{
    lock_directories();
    bool has = find_directory(comm) != NULL;
    unlock_directories();
    return has;
}

weft_window *window_of(ncclWindow_t handle)
{
    return slot_of(handle).window;
}

weft_status withdraw_window(weft_comm *comm, ncclWindow_t handle, bool is_of_device_comm)
{
    struct slot found = slot_of(handle);
    size_t slot;

    if ((found.own_buffer != NULL) != is_of_device_comm)
        return weft_refuse_call(
            WEFT_INVALID_ARGUMENT,
            is_of_device_comm
                ? "ncclDevCommDestroy: that is no device communicator, or it has been destroyed"
                : "ncclCommWindowDeregister: the window is a device communicator's");
    weft_status status = weft_comm_window_deregister(comm, found.window);
    if (status != WEFT_OK)
        return status;
    lock_directories();
    struct directory *self = find_slot(handle, &slot);
    if (self) {
        write_entry(self, slot,
                    (struct window_entry){ 0 }); /* fails only on a GPU that has failed */
        self->slots[slot] = (struct slot){ 0 };
        self->first_free = slot < self->first_free ? slot : self->first_free;
    }
    unlock_directories();
    return self ? weft_mem_free(found.own_buffer) : WEFT_OK;
}

static weft_status finish_registration(void *argument, const struct weft_extension_services *with)
{
    struct registration *registration = argument;
    struct published_window published = { 0 };

    weft_status status =
        with && registration->window
            ? publish_window(registration->comm, with, registration->window, false, &published)
            : WEFT_OK;
    if (published.handle)
        *registration->handle = published.handle;
    free(registration);
    return status;
}

/* Later versions' flags are hints too. */
DEFINE(ncclResult_t, CommWindowRegister, ncclComm_t comm, void *buffer, size_t bytes,
       ncclWindow_t *window, int flags)
{
    int device = WEFT_DEVICE_HOST;

    flags &= WEFT_WINDOW_SYMMETRIC;
    if (window)
        *window = NULL;
    weft_status status = comm && window ? weft_comm_device(COMM, &device) : WEFT_OK;
    if (status != WEFT_OK)
        return refuse(status, "ncclCommWindowRegister: %s", weft_get_last_error(NULL));
    if (device < 0)
        return result_of(
            weft_comm_window_register(COMM, buffer, bytes, (weft_window **)window, flags));
    struct registration *registration = malloc(sizeof(*registration));
    if (!registration)
        return refuse(WEFT_SYSTEM_ERROR, "ncclCommWindowRegister: out of memory");
    *registration = (struct registration){ .comm = COMM, .handle = window };

    weft_group_start();
    status = weft_comm_window_register(COMM, buffer, bytes, &registration->window, flags);
    if (status == WEFT_OK)
        status = weft_comm_take_turn(COMM, finish_registration, registration);
    else
        free(registration);
    weft_status ended = weft_group_end();
    return result_of(status == WEFT_OK ? ended : status);
}

DEFINE(ncclResult_t, CommWindowDeregister, ncclComm_t comm, ncclWindow_t window)
{
    return result_of(withdraw_window(COMM, window, false));
}
