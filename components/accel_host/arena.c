#include "accel_host/arena.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/shm/segment.h"

struct range {
    uint64_t offset, bytes;
};

struct arena {
    int fd;
    pid_t owner; /* a forked child makes its own, and leaves the parent's pages alone */
    size_t holds;
    uint64_t end;
    struct range *gaps; /* below the end, by offset; there is room for one per hold */
    size_t ngaps;
    uint64_t last_id;
};

struct allocation {
    char *base;
    size_t bytes;
    struct arena *arena;
    uint64_t offset, id;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct arena *current;
static void *allocations; /* a search tree, by address */
static _Atomic size_t allocation_count;

static weft_status hold_locked(const struct weft_services *services, struct arena **arena)
{
    if (!current || current->owner != getpid()) {
        struct arena *made = calloc(1, sizeof(*made));
        if (!made)
            return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot create shared memory");
        weft_status status = segment_create(services, "weft-memory", &made->fd);
        if (status != WEFT_OK) {
            free(made);
            return status;
        }
        made->owner = getpid();
        current = made;
    }
    current->holds++;
    *arena = current;
    return WEFT_OK;
}

static void release_locked(struct arena *arena)
{
    if (--arena->holds)
        return;
    close(arena->fd);
    current = current == arena ? NULL : current;
    free(arena->gaps);
    free(arena);
}

weft_status arena_hold(const struct weft_services *services, struct arena **arena, int *fd)
{
    pthread_mutex_lock(&lock);
    weft_status status = hold_locked(services, arena);
    *fd = status == WEFT_OK ? current->fd : -1;
    pthread_mutex_unlock(&lock);
    return status;
}

void arena_release(struct arena *arena)
{
    pthread_mutex_lock(&lock);
    release_locked(arena);
    pthread_mutex_unlock(&lock);
}

/* Ranges that overlap count as equal, so any byte of an allocation finds it. */
static int compare_addresses(const void *first, const void *second)
{
    const struct allocation *a = first;
    const struct allocation *b = second;

    if ((uintptr_t)a->base + a->bytes <= (uintptr_t)b->base)
        return -1;
    return (uintptr_t)b->base + b->bytes <= (uintptr_t)a->base;
}

static struct allocation *find_locked(const void *pointer)
{
    struct allocation *const *found =
        tfind(&(struct allocation){ .base = (char *)pointer, .bytes = 1 }, &allocations,
              compare_addresses);

    return found ? *found : NULL;
}

static bool remember(const struct allocation *allocation)
{
    struct allocation *kept = malloc(sizeof(*kept));

    if (!kept)
        return false;
    *kept = *allocation;
    pthread_mutex_lock(&lock);
    bool is_kept = tsearch(kept, &allocations, compare_addresses);
    allocation_count += is_kept;
    pthread_mutex_unlock(&lock);
    if (!is_kept)
        free(kept);
    return is_kept;
}

/* The first gap that fits keeps the segment, which ulimit -f limits, as short as can be. */
static bool take_range(struct allocation *made)
{
    struct arena *arena = made->arena;
    struct range *gap = reallocarray(arena->gaps, arena->holds + 1, sizeof(*gap));
    if (!gap)
        return false;
    arena->gaps = gap;

    struct range *end = gap + arena->ngaps;
    while (gap < end && gap->bytes < made->bytes)
        gap++;
    made->id = ++arena->last_id;
    made->offset = gap < end ? gap->offset : arena->end;
    if (gap == end)
        arena->end += made->bytes;
    else if (gap->bytes > made->bytes)
        *gap = (struct range){ gap->offset + made->bytes, gap->bytes - made->bytes };
    else
        memmove(gap, gap + 1, (size_t)(arena->gaps + --arena->ngaps - gap) * sizeof(*gap));
    return true;
}

static void return_range(struct arena *arena, struct range freed)
{
    struct range *gaps = arena->gaps;
    size_t first = 0;

    while (first < arena->ngaps && gaps[first].offset + gaps[first].bytes < freed.offset)
        first++;
    size_t after = first;
    for (; after < arena->ngaps && gaps[after].offset <= freed.offset + freed.bytes; after++)
        freed = (struct range){ MIN(freed.offset, gaps[after].offset),
                                freed.bytes + gaps[after].bytes };
    if (freed.offset + freed.bytes == arena->end) {
        arena->end = freed.offset;
        arena->ngaps = first;
        return;
    }
    memmove(&gaps[first + 1], &gaps[after], (arena->ngaps - after) * sizeof(*gaps));
    gaps[first] = freed;
    arena->ngaps += first + 1 - after;
}

/* Punching the range frees its pages even though peers still have it mapped. */
static void discard(const struct allocation *allocation)
{
    if (allocation->base)
        munmap(allocation->base, allocation->bytes);
    bool has_range = allocation->id && allocation->arena->owner == getpid();
    if (has_range)
        fallocate(allocation->arena->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)allocation->offset, (off_t)allocation->bytes);
    pthread_mutex_lock(&lock);
    if (has_range)
        return_range(allocation->arena, (struct range){ allocation->offset, allocation->bytes });
    release_locked(allocation->arena);
    pthread_mutex_unlock(&lock);
}

weft_status arena_alloc(const struct weft_services *services, size_t bytes, void **pointer)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    struct allocation made = { .bytes = roundup(bytes, page) };
    void *base = NULL;

    if (bytes > (size_t)1 << 48)
        return services->fail(WEFT_INVALID_ARGUMENT, 0, "%zu bytes is more than any machine has",
                              bytes);
    pthread_mutex_lock(&lock);
    weft_status status = hold_locked(services, &made.arena);
    if (made.arena && !take_range(&made))
        status = services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot note an allocation");
    pthread_mutex_unlock(&lock);
    if (!made.arena)
        return status;

    if (status == WEFT_OK)
        status = segment_reserve(services, made.arena->fd, made.offset, made.bytes);
    if (status == WEFT_OK)
        status = segment_map(services, made.arena->fd, made.offset, made.bytes,
                             PROT_READ | PROT_WRITE, &base);
    made.base = base;
    if (status == WEFT_OK && !remember(&made))
        status = services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot note an allocation");
    if (status == WEFT_OK)
        *pointer = base;
    else
        discard(&made);
    return status;
}

weft_status arena_free(const struct weft_services *services, void *pointer)
{
    struct allocation found = { 0 };

    pthread_mutex_lock(&lock);
    struct allocation *kept = find_locked(pointer);
    if (kept && kept->base == pointer) {
        found = *kept;
        tdelete(kept, &allocations, compare_addresses);
        free(kept);
        allocation_count--;
    }
    pthread_mutex_unlock(&lock);

    if (!found.arena)
        return services->fail(WEFT_INVALID_ARGUMENT, 0,
                              "%p is not from weft_mem_alloc, or has been freed already", pointer);
    discard(&found);
    return WEFT_OK;
}

bool arena_share(const struct arena *arena, const void *pointer, size_t bytes,
                 struct weft_shared *shared)
{
    if (atomic_load_explicit(&allocation_count, memory_order_relaxed) == 0)
        return false;

    pthread_mutex_lock(&lock);
    const struct allocation *found = find_locked(pointer);
    bool holds = found && found->arena == arena &&
                 (uintptr_t)pointer + bytes <= (uintptr_t)found->base + found->bytes;
    if (holds) {
        *shared = (struct weft_shared){ found->id, (uintptr_t)found->base, found->bytes, { 0 } };
        memcpy(shared->handle, &found->offset, sizeof(found->offset));
    }
    pthread_mutex_unlock(&lock);
    return holds;
}
