#include "plugin/adapter.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/param.h>
#include <unistd.h>
#include <weft/instance.h>
#include <weft/net.h>

#define MAX_BYTES INT_MAX /* test reports sizes as int */
#define MANY_LINKS 65536

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_instance *net;
static pid_t opener;
static _Atomic int held; /* contexts, listeners and links */
static const struct weft_net_ops *ops;
static nccl_logger *_Atomic host_log;
static _Atomic int level_shift;
static const char *_Atomic plugin_name;

weft_status adapter_refuse(weft_status status, const char *cause)
{
    nccl_logger *logger = host_log;

    if (logger)
        logger(NCCL_LEVEL_WARN + level_shift, ~0UL, __FILE__, __LINE__, "NET/%s: %s", plugin_name,
               cause);
    return status;
}

static weft_status report(weft_status status)
{
    return status == WEFT_OK ? WEFT_OK : adapter_refuse(status, weft_get_last_error(NULL));
}

static weft_status check_open(void)
{
    return net ? WEFT_OK : adapter_refuse(WEFT_INVALID_USAGE, "init has not succeeded");
}

weft_status adapter_init(const struct adapter_identity *identity, int version, nccl_logger *logger)
{
    if (logger) {
        plugin_name = identity->name;
        level_shift = identity->is_for_rccl && version >= 11;
        host_log = logger;
    }
    pthread_mutex_lock(&lock);
    opener = net ? opener : getpid();
    weft_status status = net ? WEFT_OK : weft_instance_open("net", identity->component, NULL, &net);
    ops = net ? net->ops : NULL;
    pthread_mutex_unlock(&lock);
    if (net && logger)
        logger(NCCL_LEVEL_INFO + level_shift, NCCL_TOPIC_INIT | NCCL_TOPIC_NET, __FILE__, __LINE__,
               "NET/%s: Weft " WEFT_VERSION " through ABI v%d, on %s", plugin_name, version,
               net->component->detail(net->context));
    return report(status);
}

void adapter_hold(int change)
{
    held += change;
}

/* This also runs at exit, when the host's threads may be at work, and in a forked child. */
__attribute__((destructor)) static void unload(void)
{
    if (held || opener != getpid())
        return;
    weft_instance_close(net);
    net = NULL;
}

static weft_status report_new(weft_status status, void *const *made)
{
    held += status == WEFT_OK && *made;
    return report(status);
}

static weft_status close_with(void (*call)(void *), void *made)
{
    call(made);
    held--;
    return WEFT_OK;
}

weft_status adapter_devices(int *count)
{
    return net ? report(ops->devices(net->context, count)) : check_open();
}

weft_status adapter_properties(int device, struct nccl_properties_v12 *properties)
{
    struct weft_net_properties ours = { .size = sizeof(ours) };

    weft_status status = net ? report(ops->properties(net->context, device, &ours)) : check_open();
    if (status != WEFT_OK)
        return status;
    *properties = (struct nccl_properties_v12){
        .name = ours.name,
        .pci_path = ours.pci_path,
        .guid = ours.guid ? ours.guid : (uint64_t)device, /* NCCL takes equal ones for one card */
        .memory = (int)ours.memory,
        .shares_regions = ours.shares_regions,
        .force_flush = ours.force_flush,
        .speed = ours.speed,
        .port = ours.port,
        .max_links = ours.max_links ? ours.max_links : MANY_LINKS,
        /* Ranks that share a link count on a send waiting until its tag is asked for. */
        .max_recvs = ops->tag_was_refused ? ours.max_recvs : 1,
        .members = { 1, { device } },
        .max_bytes = MIN(ours.max_bytes, MAX_BYTES),
        .max_collective_bytes = MIN(ours.max_bytes, MAX_BYTES),
        .max_batch = 1,
        .rail = (int16_t)(ours.has_rail ? ours.rail : NCCL_NET_UNSET),
        .plane = (int16_t)(ours.has_rail ? ours.plane : NCCL_NET_UNSET),
    };
    for (int i = 0; i < ours.member_count; i++) {
        properties->members.devices[i] = ours.members[i];
        properties->members.count = i + 1;
    }
    return WEFT_OK;
}

weft_status adapter_fuse(int *device, int count, const int members[], int most)
{
    if (!net)
        return check_open();
    if (count > most)
        return adapter_refuse(WEFT_INVALID_USAGE, "this ABI cannot fuse so many devices");
    return report(ops->fuse(net->context, count, members, device));
}

weft_status adapter_listen(int device, void *handle, void **listener)
{
    return net ? report_new(ops->listen(net->context, device, handle, listener), listener)
               : check_open();
}

weft_status adapter_connect(int device, int traffic_class, void *handle, void **link)
{
    if (!net)
        return check_open();
    if (!ops->connect_in_class)
        return report_new(ops->connect(net->context, device, handle, link), link);
    return report_new(ops->connect_in_class(net->context, device, traffic_class, handle, link),
                      link);
}

static bool serves_nvidia_gpus(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);

    if (driver)
        dlclose(driver);
    return driver != NULL;
}

weft_status adapter_accept(void *listener, void **link, void **offload)
{
    (void)offload;
    weft_status status = ops->accept(listener, link);
    if (status == WEFT_OK && *link && ops->relax_writes && serves_nvidia_gpus())
        ops->relax_writes(*link); /* as NCCL's own transport does */
    return report_new(status, link);
}

weft_status adapter_register(void *link, void *data, size_t bytes, int memory, void **region)
{
    *region = NULL;
    if (ops->register_memory)
        return report(ops->register_memory(link, data, bytes, (unsigned)memory, region));
    if (!data || memory != NCCL_MEMORY_HOST)
        return adapter_refuse(WEFT_INVALID_ARGUMENT, "only host memory can be registered");
    return WEFT_OK;
}

weft_status adapter_register_dmabuf(void *link, void *data, size_t bytes, int memory,
                                    uint64_t offset, int fd, void **region)
{
    if (fd < 0)
        return adapter_register(link, data, bytes, memory, region);
    if (!ops->register_dmabuf)
        return adapter_refuse(WEFT_INVALID_ARGUMENT, "only host memory can be registered");
    return report(ops->register_dmabuf(link, data, bytes, offset, fd, region));
}

weft_status adapter_deregister(void *link, void *region)
{
    return region ? report(ops->deregister_memory(link, region)) : WEFT_OK;
}

weft_status adapter_send(void *link, void *data, size_t bytes, int tag, void *region, void *profile,
                         void **request)
{
    (void)profile;
    if (bytes > MAX_BYTES)
        return adapter_refuse(WEFT_INVALID_ARGUMENT, "a message is over maxP2pBytes; split it");
    return report(ops->send(link, data, bytes, tag, region, request));
}

weft_status adapter_recv(void *link, int count, void **data, size_t *bytes, int *tags,
                         void **regions, void **profiles, void **request)
{
    (void)profiles;
    return report(ops->recv(link, count, data, bytes, tags, regions, request));
}

weft_status adapter_flush(void *link, int count, void **data, int *bytes, void **regions,
                          void **request)
{
    size_t sizes[WEFT_NET_MAX_RECVS];

    *request = NULL;
    if (count > WEFT_NET_MAX_RECVS)
        return adapter_refuse(WEFT_INTERNAL_ERROR, "a flush has more buffers than maxRecvs");
    if (!ops->flush)
        return WEFT_OK;
    for (int i = 0; i < count; i++)
        sizes[i] = (size_t)MAX(bytes[i], 0);
    return report(ops->flush(link, count, data, sizes, regions, request));
}

weft_status adapter_test(void *request, int *done, int *bytes)
{
    size_t sizes[WEFT_NET_MAX_RECVS];
    bool is_done = false;

    /* The host has room for only as many sizes as the request writes. */
    for (int i = 0; i < WEFT_NET_MAX_RECVS; i++)
        sizes[i] = SIZE_MAX;
    weft_status status = ops->test(request, &is_done, sizes);
    *done = is_done;
    for (int i = 0; is_done && bytes && i < WEFT_NET_MAX_RECVS && sizes[i] != SIZE_MAX; i++)
        bytes[i] = (int)sizes[i];
    return report(status);
}

weft_status adapter_close_send(void *link)
{
    return link ? close_with(ops->close_send, link) : WEFT_OK;
}

weft_status adapter_close_recv(void *link)
{
    return link ? close_with(ops->close_recv, link) : WEFT_OK;
}

weft_status adapter_close_listen(void *listener)
{
    return listener ? close_with(ops->close_listen, listener) : WEFT_OK;
}
