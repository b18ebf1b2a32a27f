/* Host memory that the GPUs of several processes reach, for those that cannot reach each other. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "accel_gpu/gpu.h"
#include "accel_gpu/near_gpu.h"
#include "common/shm/fd_channel.h"
#include "common/shm/segment.h"

struct gpu_segment {
    void *base;
    size_t bytes;
    bool is_pinned;
};

static weft_status pin_segment(const struct gpu *gpu, int fd, struct gpu_segment *segment,
                               void **on_device)
{
    size_t bytes = (size_t)lseek(fd, 0, SEEK_END);
    void *base;

    weft_status status = segment_map(gpu->services, fd, 0, bytes, PROT_READ | PROT_WRITE, &base);
    if (status != WEFT_OK)
        return status;
    struct gpu_scope scope = gpu_enter(gpu);
    int error = scope.error ? scope.error : gpu_driver.pin(base, bytes, GPU_PINNED_PORTABLE_MAPPED);
    *segment = (struct gpu_segment){ base, bytes, !error };
    error = error ? error : gpu_driver.pinned_address(on_device, base, 0);
    gpu_leave(scope);
    return gpu_check(gpu, error, "pin shared memory");
}

weft_status gpu_share_pinned(void *context, struct weft_team *team, size_t bytes,
                             const bool *wanted, void **segments)
{
    struct gpu *gpu = context;
    const struct weft_layout *layout = team->layout;
    int own = -1;

    gpu_unshare_pinned(gpu);
    gpu->segments = calloc((size_t)layout->nranks, sizeof(*gpu->segments));
    int *fds = calloc((size_t)layout->nranks, sizeof(int));
    if (!gpu->segments || !fds) {
        free(fds);
        return gpu->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot share pinned memory");
    }
    weft_status status = segment_create(gpu->services, "weft-fifos", &own);
    if (status == WEFT_OK && bytes) {
        struct gpu_visit visit = gpu_go_near(gpu);
        status = segment_reserve(gpu->services, own, 0, bytes);
        gpu_go_home(&visit);
    }
    bool has_fds = status == WEFT_OK;
    if (has_fds)
        status = fd_channel_exchange(gpu->services, team, own, fds);
    for (int rank = 0; has_fds && rank < layout->nranks; rank++) {
        bool is_own = rank == layout->rank;
        if (status == WEFT_OK && (is_own ? bytes > 0 : wanted[rank]))
            status =
                pin_segment(gpu, is_own ? own : fds[rank], &gpu->segments[rank], &segments[rank]);
        if (fds[rank] >= 0)
            close(fds[rank]);
    }
    if (own >= 0)
        close(own);
    free(fds);
    return status;
}

void gpu_unshare_pinned(struct gpu *gpu)
{
    for (int rank = 0; gpu->segments && rank < gpu->layout->nranks; rank++) {
        const struct gpu_segment *segment = &gpu->segments[rank];
        if (segment->is_pinned) {
            struct gpu_scope scope = gpu_enter(gpu);
            gpu_driver.unpin(segment->base);
            gpu_leave(scope);
        }
        if (segment->base)
            munmap(segment->base, segment->bytes);
    }
    free(gpu->segments);
}
