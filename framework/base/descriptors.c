#include "base/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"

/* Components close their sockets themselves, so a number may have gone to another file since. */
struct identity {
    dev_t device;
    ino_t inode; /* 0 if the descriptor was never Weft's */
};

uint32_t weft_process_generation = 1;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static WEFT_ARRAY(struct identity) by_number;

static int open_placeholder(void)
{
    return open("/", O_PATH | O_CLOEXEC);
}

void weft_reserve_standard_descriptors(void)
{
    int fd = 0;

    while (fd >= 0 && fd <= STDERR_FILENO)
        fd = open_placeholder();
    if (fd >= 0)
        close(fd);
}

void weft_make_room_for_descriptors(int count)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || (rlim_t)count < limit.rlim_cur / 4)
        return;
    limit.rlim_cur = MIN(limit.rlim_cur + (rlim_t)count, limit.rlim_max);
    setrlimit(RLIMIT_NOFILE, &limit);
}

void weft_private_descriptor_begin(void)
{
    pthread_mutex_lock(&lock);
}

static void remember(int fd)
{
    size_t number = (size_t)fd;
    struct stat file;

    if (fstat(fd, &file) != 0 ||
        (number >= by_number.count && !WEFT_RESERVE(by_number, number + 1 - by_number.count)))
        return;
    while (by_number.count <= number)
        by_number.items[by_number.count++] = (struct identity){ 0 };
    by_number.items[number] = (struct identity){ file.st_dev, file.st_ino };
}

int weft_private_descriptor_end(int fd)
{
    int low = fd >= 0 && fd <= STDERR_FILENO ? fd : -1;

    if (low >= 0)
        fd = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int error = errno;
    if (low >= 0)
        close(low);
    if (fd >= 0)
        remember(fd);
    pthread_mutex_unlock(&lock);
    errno = error;
    return fd;
}

static void unlock(void)
{
    pthread_mutex_unlock(&lock);
}

/* The number stays taken, in case a component of the parent's closes it later. */
static void close_in_child(void)
{
    int placeholder = by_number.count ? open_placeholder() : -1;
    struct stat file;

    for (int fd = 0; fd < (int)by_number.count; fd++) {
        const struct identity *known = &by_number.items[fd];
        if (known->inode && fstat(fd, &file) == 0 && file.st_ino == known->inode &&
            file.st_dev == known->device && dup3(placeholder, fd, O_CLOEXEC) < 0)
            close(fd);
    }
    if (placeholder >= 0)
        close(placeholder);
    by_number.count = 0;
    weft_process_generation++;
    unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(weft_private_descriptor_begin, unlock, close_in_child);
}
