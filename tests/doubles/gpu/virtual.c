/*
 * Virtual memory management, as cuda.h describes it. A piece lasts until its last handle is
 * released and its last mapping is gone. A new mapping has no access, and unmapping waits for no
 * kernel.
 */
#pragma GCC diagnostic ignored "-Wunused-parameter" /* the signatures are not ours to choose */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "doubles/gpu/allocations.h"
#include "doubles/gpu/double.h"

#define GRAIN ((size_t)2 << 20)
#define UNBACKED (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
#define PINNED 1
#define ON_DEVICE 1
#define POSIX_DESCRIPTOR 1
#define READ_WRITE 3

/* The start of CUmemAllocationProp, and CUmemAccessDesc. */
struct properties {
    int type, handle_types, location_type, device;
};
struct access {
    int location_type, device, flags;
};

struct physical {
    _Atomic int references;
    int fd, handle_types;
    size_t bytes;
};

struct reservation {
    struct reservation *next;
    char *base;
    size_t bytes;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct reservation *reservations;

static void add_reservation(char *base, size_t bytes)
{
    struct reservation *made = malloc(sizeof(*made));

    if (!made)
        abort();
    pthread_mutex_lock(&lock);
    *made = (struct reservation){ reservations, base, bytes };
    reservations = made;
    pthread_mutex_unlock(&lock);
    gpu_double.reservations++;
}

/* Gives its bytes, or 0 if the address is in none. With @p take, it leaves the record. */
static size_t find_reservation(const char *inside, bool take)
{
    struct reservation **at = &reservations;

    pthread_mutex_lock(&lock);
    while (*at && (uintptr_t)inside - (uintptr_t)(*at)->base >= (*at)->bytes)
        at = &(*at)->next;
    struct reservation *found = *at;
    size_t bytes = found ? found->bytes : 0;
    if (found && take) {
        *at = found->next;
        free(found);
        gpu_double.reservations--;
    }
    pthread_mutex_unlock(&lock);
    return bytes;
}

static int add_physical(struct physical **handle, int fd, int handle_types)
{
    *handle = fd < 0 ? NULL : malloc(sizeof(**handle));
    if (!*handle)
        return DOUBLE_OUT_OF_MEMORY;
    **handle = (struct physical){ 1, fd, handle_types, (size_t)lseek(fd, 0, SEEK_END) };
    gpu_double.pieces++;
    return 0;
}

CALL(cuMemGetAllocationGranularity, hipMemGetAllocationGranularity,
     (size_t * grain, const struct properties *properties, int which))
{
    *grain = GRAIN;
    return properties->type == PINNED ? 0 : DOUBLE_INVALID;
}

CALL(cuMemCreate, hipMemCreate,
     (struct physical * *handle, size_t bytes, const struct properties *properties, uint64_t flags))
{
    char litter[4096];

    if (!bytes || bytes % GRAIN || flags || properties->type != PINNED ||
        properties->location_type != ON_DEVICE)
        return DOUBLE_INVALID;
    int fd = bytes < (size_t)1 << 36 && !double_fails() ? memfd_create("gpu", MFD_CLOEXEC) : -1;
    memset(litter, 0xd7, sizeof(litter));
    if (fd >= 0 && (ftruncate(fd, (off_t)bytes) != 0 || write(fd, litter, sizeof(litter)) < 0))
        abort();
    return add_physical(handle, fd, properties->handle_types);
}

CALL(cuMemRelease, hipMemRelease, (struct physical * handle))
{
    if (--handle->references)
        return 0;
    close(handle->fd);
    free(handle);
    gpu_double.pieces--;
    return 0;
}

CALL(cuMemRetainAllocationHandle, hipMemRetainAllocationHandle,
     (struct physical * *handle, const void *pointer))
{
    struct allocation found = { 0 };

    if (!double_find(pointer, false, &found) || !found.physical)
        return DOUBLE_INVALID;
    *handle = found.physical;
    found.physical->references++;
    return 0;
}

CALL(cuMemExportToShareableHandle, hipMemExportToShareableHandle,
     (int *fd, struct physical *handle, int type, uint64_t flags))
{
    if (type != POSIX_DESCRIPTOR || !(handle->handle_types & type) || flags)
        return DOUBLE_INVALID;
    *fd = fcntl(handle->fd, F_DUPFD_CLOEXEC, 0);
    return *fd < 0 ? DOUBLE_OUT_OF_MEMORY : 0;
}

CALL(cuMemImportFromShareableHandle, hipMemImportFromShareableHandle,
     (struct physical * *handle, intptr_t fd, int type))
{
    if (type != POSIX_DESCRIPTOR || getenv("GPU_DOUBLE_REFUSES_IPC"))
        return DOUBLE_INVALID;
    return add_physical(handle, fcntl((int)fd, F_DUPFD_CLOEXEC, 0), 0);
}

CALL(cuMemAddressReserve, hipMemAddressReserve,
     (char **base, size_t bytes, size_t alignment, void *hint, uint64_t flags))
{
    if (!bytes || bytes % GRAIN || alignment > GRAIN || flags)
        return DOUBLE_INVALID;
    char *start = mmap(NULL, bytes + GRAIN, PROT_NONE, UNBACKED, -1, 0);
    if (start == MAP_FAILED)
        return DOUBLE_OUT_OF_MEMORY;
    size_t before = -(uintptr_t)start % GRAIN;
    munmap(start, before);
    munmap(start + before + bytes, GRAIN - before);
    *base = start + before;
    add_reservation(*base, bytes);
    return 0;
}

CALL(cuMemAddressFree, hipMemAddressFree, (char *base, size_t bytes))
{
    for (size_t at = 0; at < bytes; at += GRAIN)
        if (double_find(base + at, false, &(struct allocation){ 0 }))
            return DOUBLE_INVALID;
    return find_reservation(base, true) != bytes || munmap(base, bytes) ? DOUBLE_INVALID : 0;
}

CALL(cuMemMap, hipMemMap,
     (char *base, size_t bytes, size_t offset, struct physical *handle, uint64_t flags))
{
    size_t reserved_bytes = find_reservation(base, false);

    if (!reserved_bytes || (uintptr_t)base % GRAIN || bytes != handle->bytes || offset || flags)
        return DOUBLE_INVALID;
    for (size_t at = 0; at < bytes; at += GRAIN)
        if (double_find(base + at, false, &(struct allocation){ 0 }))
            return DOUBLE_INVALID;
    if (double_fails() ||
        mmap(base, bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, handle->fd, 0) == MAP_FAILED)
        return DOUBLE_OUT_OF_MEMORY;
    handle->references++;
    double_add_allocation((struct allocation){ .base = base,
                                               .bytes = bytes,
                                               .fd = handle->fd,
                                               .physical = handle,
                                               .reserved_bytes = reserved_bytes });
    return 0;
}

CALL(cuMemSetAccess, hipMemSetAccess,
     (char *base, size_t bytes, const struct access *access, size_t count))
{
    if (!double_find(base, false, &(struct allocation){ 0 }) || count != 1 ||
        access->location_type != ON_DEVICE || access->flags != READ_WRITE)
        return DOUBLE_INVALID;
    return mprotect(base, bytes, PROT_READ | PROT_WRITE) ? DOUBLE_INVALID : 0;
}

CALL(cuMemUnmap, hipMemUnmap, (char *base, size_t bytes))
{
    struct allocation found = { 0 };

    if (!double_find(base, false, &found) || !found.physical || found.base != base ||
        found.bytes != bytes || !double_find(base, true, &found))
        return DOUBLE_INVALID;
    if (mmap(base, bytes, PROT_NONE, UNBACKED | MAP_FIXED, -1, 0) == MAP_FAILED)
        abort();
    gpu_double.allocations--;
    return cuMemRelease(found.physical);
}

CALL(cuCtxSynchronize, hipDeviceSynchronize, (void))
{
    double_synchronize();
    return 0;
}
