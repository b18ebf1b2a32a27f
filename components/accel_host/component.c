/* accel_host: ordinary memory, and the CPU's vector units. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "accel_host/arena.h"
#include "accel_host/kernels.h"
#include "accel_host/peer_arenas.h"
#include "common/shm/fd_channel.h"

enum isa {
    ISA_AUTO,
    ISA_AVX512,
    ISA_AVX2,
    ISA_PORTABLE,
    ISA_NEON
};

struct host_config {
    int isa;
};

struct host {
    const struct weft_services *services;
    const struct host_kernels *kernels;
    struct arena *arena;
    int npeers;
    int *peer_fds;
};

/* NULL if this CPU lacks @p isa. */
static const struct host_kernels *kernels_for(enum isa isa)
{
#ifdef __x86_64__
    if ((isa == ISA_AUTO || isa == ISA_AVX512) && __builtin_cpu_supports("avx512f") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
        return &host_kernels_avx512;
    /* Every CPU with AVX2 and FMA has F16C too, which not every compiler can ask about. */
    if ((isa == ISA_AUTO || isa == ISA_AVX2) && __builtin_cpu_supports("avx2") &&
        __builtin_cpu_supports("fma"))
        return &host_kernels_avx2;
#elif defined(__aarch64__)
    if (isa == ISA_AUTO || isa == ISA_NEON)
        return &host_kernels_neon;
#endif
    return isa == ISA_AUTO || isa == ISA_PORTABLE ? &host_kernels_portable : NULL;
}

static weft_status host_open(const struct weft_services *services, const void *config,
                             void **context)
{
    const struct host_kernels *kernels = kernels_for(((const struct host_config *)config)->isa);
    if (!kernels)
        return services->fail(WEFT_INVALID_USAGE, 0,
                              "this CPU lacks the instructions that accel.host.isa asks for; set "
                              "it to auto");
    struct host *host = malloc(sizeof(*host));
    if (!host)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot open");
    *host = (struct host){ .services = services, .kernels = kernels };
    *context = host;
    return WEFT_OK;
}

static void host_close(void *context)
{
    struct host *host = context;

    for (int i = 0; i < host->npeers; i++)
        if (host->peer_fds[i] >= 0)
            peer_arena_release(host->peer_fds[i]);
    if (host->arena)
        arena_release(host->arena);
    free(host->peer_fds);
    free(host);
}

static const char *host_detail(void *context)
{
    return ((struct host *)context)->kernels->name;
}

static void host_properties(void *context, struct weft_accel_properties *properties)
{
    (void)context;
    properties->arch = "host";
    properties->host_memory = true;
}

static weft_status host_alloc(void *context, size_t bytes, void **pointer)
{
    return arena_alloc(((struct host *)context)->services, bytes, pointer);
}

static weft_status host_free(void *context, void *pointer)
{
    return arena_free(((struct host *)context)->services, pointer);
}

static void host_copy(void *context, void *to, const void *from, size_t bytes, bool streaming)
{
    if (streaming)
        ((struct host *)context)->kernels->copy_streaming(to, from, bytes);
    else
        memmove(to, from, bytes);
}

static void host_reduce(void *context, const struct weft_reduction *reduction)
{
    ((struct host *)context)->kernels->reduce(reduction);
}

static weft_status host_meet_peers(void *context, struct weft_team *team)
{
    struct host *host = context;
    int fd;

    if (host->peer_fds)
        return WEFT_OK; /* another component has asked already */
    host->peer_fds = calloc((size_t)team->layout->nranks, sizeof(int));
    if (!host->peer_fds)
        return host->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot exchange shared memory");
    weft_status status = arena_hold(host->services, &host->arena, &fd);
    if (status != WEFT_OK)
        return status;

    status = fd_channel_exchange(host->services, team, fd, host->peer_fds);
    host->npeers = team->layout->nranks;
    for (int i = 0; i < host->npeers; i++)
        if (host->peer_fds[i] >= 0)
            host->peer_fds[i] = peer_arena_adopt(host->peer_fds[i]);
    return status;
}

static bool host_share(void *context, const void *pointer, size_t bytes, struct weft_shared *shared)
{
    return arena_share(((struct host *)context)->arena, pointer, bytes, shared);
}

static weft_status host_map(void *context, int rank, const struct weft_shared *shared, void **base)
{
    const struct host *host = context;

    if (rank < 0 || rank >= host->npeers || host->peer_fds[rank] < 0)
        return host->services->fail(WEFT_INTERNAL_ERROR, 0, "rank %d is not a peer on this host",
                                    rank);
    return peer_arena_map(host->services, host->peer_fds[rank], shared, base);
}

/* The view that holds it serves the peer's other allocations too. */
static void host_unmap(void *context, void *base, size_t bytes)
{
    (void)context;
    (void)base;
    (void)bytes;
}

static const struct weft_memory_ops memory_ops = {
    .alloc = host_alloc,
    .free = host_free,
    .meet_peers = host_meet_peers,
    .share = host_share,
    .map = host_map,
    .unmap = host_unmap,
};

static const struct weft_cpu_ops cpu_ops = {
    .copy = host_copy,
    .reduce = host_reduce,
};

static const char *host_architectures(void)
{
    return "host";
}

static const struct weft_accel_ops host_ops = {
    .size = sizeof(host_ops),
    .properties = host_properties,
    .memory = &memory_ops,
    .cpu = &cpu_ops,
    .architectures = host_architectures,
};

static const struct weft_param host_params[] = {
    { .name = "isa",
      .type = WEFT_PARAM_CHOICE,
      .offset = offsetof(struct host_config, isa),
      .default_text = "auto",
      .choices = "auto,avx512,avx2,portable,neon",
      .help = "The instructions that reductions use; all give the same bits." },
    { 0 },
};

WEFT_EXPORT const struct weft_component weft_component_accel_host = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_ACCEL_ABI,
    .kind = "accel",
    .name = "host",
    .priority = 10,
    .summary = "host memory, reduced with the CPU's vector units",
    .params = host_params,
    .param_size = sizeof(host_params[0]),
    .config_size = sizeof(struct host_config),
    .open = host_open,
    .close = host_close,
    .detail = host_detail,
    .ops = &host_ops,
};
