#include "common/shm/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

int segment_lift_descriptor(int fd)
{
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    int higher = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
    return higher;
}

weft_status segment_create(const struct weft_services *services, const char *name, int *fd)
{
    *fd = segment_lift_descriptor(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (*fd < 0)
        return services->fail(WEFT_SYSTEM_ERROR, errno,
                              "cannot create shared memory; check ulimit -n");
    fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK);
    return WEFT_OK;
}

weft_status segment_reserve(const struct weft_services *services, int fd, uint64_t offset,
                            size_t bytes)
{
    struct sysinfo machine;
    struct rlimit file_size;
    int error;

    /* The kernel would answer these two by killing something. */
    if (sysinfo(&machine) == 0 && bytes / machine.mem_unit > machine.totalram + machine.totalswap)
        return services->fail(WEFT_SYSTEM_ERROR, 0,
                              "cannot reserve %zu shared bytes, more than this machine has", bytes);
    if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && offset + bytes > file_size.rlim_cur)
        return services->fail(WEFT_SYSTEM_ERROR, 0,
                              "cannot reserve %zu shared bytes; raise ulimit -f", bytes);
    while ((error = posix_fallocate(fd, (off_t)offset, (off_t)bytes)) == EINTR)
        continue;
    if (error)
        return services->fail(WEFT_SYSTEM_ERROR, error,
                              "cannot reserve %zu shared bytes; check the job's memory limit",
                              bytes);
    return WEFT_OK;
}

weft_status segment_create_reserved(const struct weft_services *services, const char *name,
                                    size_t bytes, int *fd)
{
    weft_status status = segment_create(services, name, fd);
    if (status != WEFT_OK)
        return status;
    status = segment_reserve(services, *fd, 0, bytes);
    if (status != WEFT_OK)
        close(*fd);
    return status;
}

weft_status segment_map(const struct weft_services *services, int fd, uint64_t offset, size_t bytes,
                        int protection, void **base)
{
    struct stat file;

    if (fstat(fd, &file) != 0 || offset > (uint64_t)file.st_size ||
        bytes > (uint64_t)file.st_size - offset)
        return services->fail(WEFT_INTERNAL_ERROR, 0,
                              "a peer's shared memory is smaller than it says");
    void *mapped = mmap(NULL, bytes, protection, MAP_SHARED, fd, (off_t)offset);
    if (mapped == MAP_FAILED)
        return services->fail(WEFT_SYSTEM_ERROR, errno,
                              "cannot map %zu shared bytes; check ulimit -v and vm.max_map_count",
                              bytes);
    *base = mapped;
    return WEFT_OK;
}
