#include "device_api/buffers.h"

#include <dlfcn.h>
#include <sys/param.h>

void *rank_stream;

static int device;

static void choose_device(struct rank *self)
{
    device = self->rank % gpu_open_client();
    REQUIRE(client_bind(device) && client_stream(&rank_stream));
}

void run_on_gpus(const char *vendor, struct job job)
{
    setenv("GPU_DOUBLE_DEVICES", "2", 1);
    gpu_choose(vendor);
    job.prepare = choose_device;
    job_run(job);
}

static bool is_hip(void)
{
    return strcmp(getenv("WEFT_ACCEL"), "hip") == 0;
}

/* These calls of the two vendors differ only in their prefix. */
static void *driver_call(const char *name)
{
    const char *path = getenv(is_hip() ? "WEFT_ACCEL_HIP_LIBRARY" : "WEFT_ACCEL_CUDA_LIBRARY");
    void *library = dlopen(path ? path : is_hip() ? "libamdhip64.so" : "libcuda.so.1", RTLD_NOW);
    void *call = dlsym(library, test_format("%s%s", is_hip() ? "hip" : "cu", name));

    REQUIRE(library && call);
    return call;
}

void buffer_map(struct buffer buffer)
{
    int (*create)(uint64_t *, size_t, const int *, uint64_t) = driver_call("MemCreate");
    int (*map)(void *, size_t, size_t, uint64_t, uint64_t) = driver_call("MemMap");
    int (*release)(uint64_t) = driver_call("MemRelease");
    int (*allow)(void *, size_t, const int *, size_t) = driver_call("MemSetAccess");
    _Alignas(8) const int properties[8] = { 1, buffer.kind != PRIVATE, 1, device };
    const int access[3] = { 1, device, 3 };

    for (char *at = buffer.base; at < buffer.base + buffer.bytes; at += PIECE_BYTES) {
        uint64_t handle;
        REQUIRE(create(&handle, PIECE_BYTES, properties, 0) == 0);
        REQUIRE(map(at, PIECE_BYTES, 0, handle, 0) == 0 && release(handle) == 0);
        REQUIRE(allow(at, PIECE_BYTES, access, 1) == 0);
    }
}

void buffer_unmap(struct buffer buffer)
{
    int (*unmap)(void *, size_t) = driver_call("MemUnmap");

    for (char *at = buffer.base; at < buffer.base + buffer.bytes; at += PIECE_BYTES)
        REQUIRE(unmap(at, PIECE_BYTES) == 0);
}

void load_pytorch_stand_in(void)
{
    REQUIRE(dlopen(test_format("%s/tests/fixtures/libc10_cuda.so", test_build_dir()), RTLD_NOW));
}

/* As ExpandableSegment in PyTorch's c10/cuda/CUDACachingAllocator.cpp. */
static size_t bytes_of_segment(void)
{
    int (*total_memory)(size_t *, int) =
        driver_call(is_hip() ? "DeviceTotalMem" : "DeviceTotalMem_v2");
    size_t total;

    REQUIRE(total_memory(&total, device) == 0);
    return howmany(total * 9 / 8, PIECE_BYTES) * PIECE_BYTES;
}

struct buffer buffer_new(enum buffer_kind kind, size_t bytes)
{
    int (*reserve)(char **, size_t, size_t, void *, uint64_t) = driver_call("MemAddressReserve");
    struct buffer made = { .kind = kind, .bytes = roundup(bytes, PIECE_BYTES) };

    if (kind == PLAIN) {
        REQUIRE(client_alloc(CLIENT_DEVICE, made.bytes, (void **)&made.base));
    } else if (kind == WEFTS) {
        REQUIRE_OK(weft_mem_alloc_on((void **)&made.base, bytes, device));
    } else {
        made.reserved_bytes = kind == EXPANDABLE ? bytes_of_segment() : made.bytes;
        REQUIRE(reserve(&made.base, made.reserved_bytes, 0, NULL, 0) == 0);
        buffer_map(made);
    }
    return made;
}

void buffer_free(struct buffer buffer)
{
    int (*free_addresses)(void *, size_t) = driver_call("MemAddressFree");

    if (buffer.kind == PLAIN) {
        REQUIRE(client_free(CLIENT_DEVICE, buffer.base));
    } else if (buffer.kind == WEFTS) {
        REQUIRE_OK(weft_mem_free(buffer.base));
    } else {
        buffer_unmap(buffer);
        REQUIRE(free_addresses(buffer.base, buffer.reserved_bytes) == 0);
    }
}

void fill_words(void *on_gpu, size_t bytes, int first, int step)
{
    int *words = malloc(bytes);

    REQUIRE(words);
    for (size_t i = 0; i < bytes / sizeof(int); i++)
        words[i] = first + step * (int)i;
    REQUIRE(client_copy(on_gpu, words, bytes, rank_stream) && client_synchronize(rank_stream));
    free(words);
}

bool holds_words(const void *on_gpu, size_t bytes, int first, int step)
{
    int *words = malloc(bytes);
    size_t wrong = 0;

    REQUIRE(words && client_copy(words, on_gpu, bytes, rank_stream) &&
            client_synchronize(rank_stream));
    for (size_t i = 0; i < bytes / sizeof(int); i++)
        wrong += words[i] != first + step * (int)i;
    free(words);
    return !wrong;
}

void meet(const struct rank *self)
{
    REQUIRE_OK(weft_barrier(self->comm, rank_stream));
    REQUIRE(client_synchronize(rank_stream));
}
