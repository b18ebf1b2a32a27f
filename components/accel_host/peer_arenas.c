#include "accel_host/peer_arenas.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define SHORTEST_VIEW ((uint64_t)16 << 20)
#define VIEWS 36

struct peer_arena {
    struct peer_arena *next;
    ino_t inode;
    int fd;
    size_t holds;
    uint64_t known_bytes; /* it cannot shrink */
    char *views[VIEWS];   /* each from its start, and twice as long as the one before */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct peer_arena *known;

int peer_arena_adopt(int fd)
{
    struct stat file;

    if (fstat(fd, &file) != 0)
        return fd;
    pthread_mutex_lock(&lock);
    struct peer_arena *arena = known;
    while (arena && arena->inode != file.st_ino)
        arena = arena->next;
    if (arena) {
        close(fd);
        fd = arena->fd;
        arena->holds++;
    } else if ((arena = malloc(sizeof(*arena)))) { /* if not, peer_arena_map() says so */
        *arena = (struct peer_arena){ known, file.st_ino, fd, .holds = 1 };
        known = arena;
    }
    pthread_mutex_unlock(&lock);
    return fd;
}

void peer_arena_release(int fd)
{
    pthread_mutex_lock(&lock);
    struct peer_arena **at = &known;
    while (*at && (*at)->fd != fd)
        at = &(*at)->next;
    struct peer_arena *arena = *at;
    if (!arena || --arena->holds == 0) {
        *at = arena ? arena->next : NULL;
        for (int i = 0; arena && i < VIEWS; i++)
            if (arena->views[i])
                munmap(arena->views[i], SHORTEST_VIEW << i);
        free(arena);
        close(fd);
    }
    pthread_mutex_unlock(&lock);
}

static weft_status map_view(const struct weft_services *services, struct peer_arena *arena,
                            uint64_t offset, uint64_t bytes, void **base)
{
    struct stat file;
    uint64_t end;
    int view = 0;

    bool overflows = __builtin_add_overflow(offset, bytes, &end);
    if (end > arena->known_bytes && fstat(arena->fd, &file) == 0)
        arena->known_bytes = (uint64_t)file.st_size;
    while (view < VIEWS && SHORTEST_VIEW << view < end)
        view++;
    if (overflows || end > arena->known_bytes || view == VIEWS)
        return services->fail(WEFT_INTERNAL_ERROR, 0,
                              "a peer's shared memory is smaller than it says");
    if (!arena->views[view]) {
        void *mapped = mmap(NULL, SHORTEST_VIEW << view, PROT_READ, MAP_SHARED, arena->fd, 0);
        if (mapped == MAP_FAILED)
            return services->fail(
                WEFT_SYSTEM_ERROR, errno,
                "cannot map a peer's shared memory; check ulimit -v and vm.max_map_count");
        arena->views[view] = mapped;
    }
    *base = arena->views[view] + offset;
    return WEFT_OK;
}

weft_status peer_arena_map(const struct weft_services *services, int fd,
                           const struct weft_shared *shared, void **base)
{
    uint64_t offset;

    memcpy(&offset, shared->handle, sizeof(offset));
    pthread_mutex_lock(&lock);
    struct peer_arena *arena = known;
    while (arena && arena->fd != fd)
        arena = arena->next;
    weft_status status =
        arena ? map_view(services, arena, offset, shared->bytes, base)
              : services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot note a peer's shared memory");
    pthread_mutex_unlock(&lock);
    return status;
}
