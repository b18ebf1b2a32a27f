#include "accel_gpu/virtual.h"

#include <stdlib.h>
#include <sys/param.h>
#include <weft/range_tree.h>

struct allocation {
    struct weft_range_node range; /* first */
    struct gpu_piece piece;
    uint64_t handle;
    bool peers_reach;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_range_node *allocations;

static struct gpu_virtual_properties properties_of(const struct gpu *gpu)
{
    return (struct gpu_virtual_properties){
        .type = GPU_ALLOCATION_PINNED,
        .handle_types = GPU_HANDLE_DESCRIPTOR,
        .location = { GPU_LOCATION_DEVICE, gpu->device->ordinal },
    };
}

size_t gpu_grain(const struct gpu *gpu)
{
    struct gpu_virtual_properties properties = properties_of(gpu);
    size_t grain = 0;

    if (!gpu_load_virtual_calls() || !gpu_vendor.has_virtual_memory(gpu->device) ||
        gpu_driver.granularity(&grain, &properties, GPU_GRANULARITY_LEAST) != 0)
        return 0;
    return grain;
}

static int allow(int ordinal, struct gpu_piece piece)
{
    struct gpu_access access = { { GPU_LOCATION_DEVICE, ordinal }, GPU_ACCESS_READ_WRITE };

    return gpu_driver.set_access(piece.base, piece.bytes, &access, 1);
}

static int map_handle(const struct gpu *gpu, uint64_t handle, struct gpu_piece place)
{
    int error = gpu_driver.map(place.base, place.bytes, 0, handle, 0);

    if (error)
        return error;
    error = allow(gpu->device->ordinal, place);
    if (error)
        gpu_driver.unmap(place.base, place.bytes);
    return error;
}

/* Peer access, which ranks enable as they meet, covers only plain memory. */
static bool allow_peers(const struct gpu *gpu, struct gpu_piece piece)
{
    int count = 0;
    bool are_allowed = gpu_driver.device_count(&count) == 0;

    for (int peer = 0; peer < count; peer++) {
        int can = 0;
        if (peer != gpu->device->ordinal &&
            gpu_driver.can_access(&can, peer, gpu->device->ordinal) == 0 && can)
            are_allowed &= allow(peer, piece) == 0;
    }
    return are_allowed;
}

static int create_and_map(const struct gpu *gpu, struct allocation *made)
{
    struct gpu_virtual_properties properties = properties_of(gpu);

    properties.is_for_rdma = gpu_vendor.offers_virtual_rdma(gpu->device);
    int error = gpu_driver.create(&made->handle, made->piece.bytes, &properties, 0);
    if (error)
        return error;
    error = map_handle(gpu, made->handle, made->piece);
    if (error)
        gpu_driver.release(made->handle);
    return error;
}

int gpu_alloc_virtual(const struct gpu *gpu, size_t bytes, void **pointer)
{
    size_t grain = gpu_grain(gpu);
    struct allocation *made = grain && bytes <= SIZE_MAX / 2 ? calloc(1, sizeof(*made)) : NULL;

    if (!made)
        return GPU_OUT_OF_MEMORY;
    struct gpu_piece *piece = &made->piece;
    piece->bytes = roundup(bytes, grain);
    int error = gpu_driver.reserve_addresses((void **)&piece->base, piece->bytes, grain, NULL, 0);
    if (!error && (error = create_and_map(gpu, made)))
        gpu_driver.free_addresses(piece->base, piece->bytes);
    if (error) {
        free(made);
        return error;
    }
    made->peers_reach = allow_peers(gpu, *piece);
    *pointer = piece->base;
    pthread_mutex_lock(&lock);
    weft_range_add(&allocations, &made->range, piece->base, piece->bytes);
    pthread_mutex_unlock(&lock);
    return 0;
}

static struct allocation *allocation_at(const void *pointer)
{
    pthread_mutex_lock(&lock);
    struct weft_range_node *found = weft_range_covering(allocations, pointer, 0);
    pthread_mutex_unlock(&lock);
    return (struct allocation *)found;
}

bool gpu_is_own_virtual(const void *pointer, bool *peers_reach)
{
    const struct allocation *found = allocation_at(pointer);

    *peers_reach = found && found->peers_reach;
    return found != NULL;
}

/* Synchronizing the device would end any thread's capture, so it is the last resort. */
static void await_kernels(void)
{
    void *plain;

    if (gpu_driver.alloc(&plain, 1) == 0) {
        gpu_driver.free(plain);
        return;
    }
    gpu_vendor.forget_error();
    gpu_driver.synchronize_device();
}

int gpu_free_virtual(void *pointer)
{
    struct allocation *found = allocation_at(pointer);

    if (!found)
        return 0;
    pthread_mutex_lock(&lock);
    weft_range_remove(&allocations, &found->range);
    pthread_mutex_unlock(&lock);

    await_kernels();
    int error = gpu_driver.unmap(found->piece.base, found->piece.bytes);
    error = error ? error : gpu_driver.release(found->handle);
    error = error ? error : gpu_driver.free_addresses(found->piece.base, found->piece.bytes);
    free(found);
    return error;
}

static bool find_piece(const char *inside, struct gpu_piece *piece)
{
    uint64_t handle;

    if (gpu_driver.retain(&handle, inside) != 0)
        return false;
    gpu_driver.release(handle);
    return gpu_driver.address_range((void **)&piece->base, &piece->bytes, inside) == 0;
}

/* The array grows by doubling, so it is full whenever the count is 0 or a power of two. */
static bool make_room(struct gpu_piece **items, size_t count)
{
    if (count & (count - 1))
        return true;
    struct gpu_piece *more = realloc(*items, MAX(2 * count, 1) * sizeof(**items));
    *items = more ? more : *items;
    return more != NULL;
}

bool gpu_find_pieces(const struct gpu *gpu, const void *buffer, size_t bytes,
                     struct gpu_pieces *pieces)
{
    const char *next = buffer;

    *pieces = (struct gpu_pieces){ 0 };
    bool is_virtual = buffer && bytes && !gpu_vendor.peers_reach(buffer) && gpu_grain(gpu);
    while (is_virtual && (size_t)(next - (const char *)buffer) < bytes) {
        struct gpu_piece piece;
        is_virtual = find_piece(next, &piece) && make_room(&pieces->items, pieces->count);
        if (is_virtual) {
            pieces->items[pieces->count++] = piece;
            pieces->whole.base = pieces->items->base;
            pieces->whole.bytes += piece.bytes;
            next = piece.base + piece.bytes;
        }
    }
    gpu_vendor.forget_error();
    if (!is_virtual) {
        free(pieces->items);
        *pieces = (struct gpu_pieces){ 0 };
    }
    return is_virtual;
}

int gpu_export_piece(const struct gpu_piece *piece, int *fd)
{
    uint64_t handle;

    int error = gpu_driver.retain(&handle, piece->base);
    if (error)
        return error;
    error = gpu_driver.export_handle(fd, handle, GPU_HANDLE_DESCRIPTOR, 0);
    gpu_driver.release(handle);
    return error;
}

/* Releases @p handle, since the mapping keeps the memory. */
static int add_mapping(const struct gpu *gpu, uint64_t handle, struct gpu_piece place,
                       struct gpu_mapped *mapped)
{
    int error = make_room(&mapped->items, mapped->count) ? map_handle(gpu, handle, place)
                                                         : GPU_OUT_OF_MEMORY;

    gpu_driver.release(handle);
    if (!error) {
        mapped->items[mapped->count++] = place;
        mapped->bytes += place.bytes;
    }
    return error;
}

int gpu_import_piece(const struct gpu *gpu, int fd, struct gpu_piece place,
                     struct gpu_mapped *mapped)
{
    uint64_t handle;

    int error = gpu_driver.import_handle(&handle, fd, GPU_HANDLE_DESCRIPTOR);
    return error ? error : add_mapping(gpu, handle, place, mapped);
}

int gpu_alias_piece(const struct gpu *gpu, void *piece, struct gpu_piece place,
                    struct gpu_mapped *mapped)
{
    uint64_t handle;

    int error = gpu_driver.retain(&handle, piece);
    return error ? error : add_mapping(gpu, handle, place, mapped);
}

void gpu_unmap_pieces(struct gpu_mapped *mapped)
{
    for (size_t i = 0; i < mapped->count; i++)
        gpu_driver.unmap(mapped->items[i].base, mapped->items[i].bytes);
    free(mapped->items);
    *mapped = (struct gpu_mapped){ 0 };
}
