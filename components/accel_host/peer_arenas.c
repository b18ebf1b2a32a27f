#include "accel_host/peer_arenas.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

struct peer_arena {
    struct peer_arena *next;
    ino_t inode;
    int fd;
    size_t holds;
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
    } else if ((arena = malloc(sizeof(*arena)))) { /* if not, it simply is not shared */
        *arena = (struct peer_arena){ known, file.st_ino, fd, 1 };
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
        free(arena);
        close(fd);
    }
    pthread_mutex_unlock(&lock);
}
