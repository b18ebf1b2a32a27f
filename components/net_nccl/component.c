/* net_nccl: a vendor's net plugin for NCCL or RCCL, as a net component. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <unistd.h>

#include "net_nccl/plugin.h"

#define DEFAULT_PLUGINS "libnccl-net.so,librccl-net.so"
#define MANY_LINKS 65536
#define MAX_FUSED 256

struct nccl_config {
    const char *plugin, *name;
    int64_t max_version;
};

/** Its devices are the plugin's physical ones, then those fused here and by no other context. */
struct context {
    struct plugin plugin; /* first: a context is also a struct plugin */
    int fused_count;
    int fused[MAX_FUSED]; /* as the plugin numbers them */
};

/* Weft's calls on a link or request name no context, so each is wrapped. */
struct request {
    struct request *next_free;
    struct end *end;
    void *inner;
    int sizes;
    bool is_recv;
};

/** A link or a listener. */
struct end {
    const struct plugin *plugin;
    void *inner;
    struct request *free;
    size_t used;
    struct request requests[];
};

static void nccl_close(void *context)
{
    plugin_finalize(context);
    free(context);
}

static weft_status check_name(const struct plugin *plugin, const char *wanted)
{
    if (!*wanted || strcasecmp(wanted, "nccl") == 0 || strcasecmp(wanted, plugin->name) == 0)
        return WEFT_OK;
    return plugin->services->fail(WEFT_INVALID_USAGE, 0,
                                  "NCCL_NET is \"%s\", but the plugin is \"%s\"", wanted,
                                  plugin->name);
}

static int widest_receive(const struct nccl_properties_v12 *device)
{
    return MIN(MAX(device->max_recvs, 1), WEFT_NET_MAX_RECVS);
}

static weft_status check_devices(struct plugin *plugin)
{
    struct nccl_properties_v12 each;
    weft_status status = WEFT_OK;

    if (plugin->physical_devices < 1)
        return plugin->services->fail(WEFT_SYSTEM_ERROR, 0, "the plugin %s has no device",
                                      plugin->name);
    for (int i = 0; i < plugin->physical_devices && status == WEFT_OK; i++) {
        status = plugin_properties(plugin, i, &each);
        if (status == WEFT_OK)
            plugin->max_recvs = MAX(plugin->max_recvs, widest_receive(&each));
        if (status == WEFT_OK && each.max_bytes &&
            (!plugin->max_bytes || each.max_bytes < plugin->max_bytes))
            plugin->max_bytes = each.max_bytes;
        if (status == WEFT_OK && each.offload_type != NCCL_NET_DEVICE_HOST)
            status =
                plugin->services->fail(WEFT_INVALID_USAGE, 0,
                                       "the plugin %s needs NCCL's kernels to finish its receives "
                                       "(netDeviceType %d); use another, or NCCL_NET_PLUGIN=none",
                                       plugin->name, each.offload_type);
    }
    return status;
}

static weft_status start(struct plugin *plugin, const struct nccl_config *config)
{
    /* A table that init has yet to fill may get another name then. */
    weft_status named = check_name(plugin, config->name);
    if (named != WEFT_OK && plugin->table.v8->devices)
        return named;

    weft_status status = plugin_init(plugin);
    if (status == WEFT_OK) {
        named = named == WEFT_OK ? WEFT_OK : check_name(plugin, config->name);
        status = named == WEFT_OK ? check_devices(plugin) : named;
        if (status != WEFT_OK)
            plugin_finalize(plugin);
    }
    if (status != WEFT_OK && named == WEFT_OK)
        plugin->services->log(WEFT_LOG_WARN, "not using the net plugin %s; `weft info` says why",
                              plugin->library);
    return status;
}

static weft_status nccl_open(const struct weft_services *services, const void *settings,
                             void **context)
{
    const struct nccl_config *config = settings;

    if (strcasecmp(config->plugin, "none") == 0)
        return services->fail(WEFT_INVALID_USAGE, 0, "NCCL_NET_PLUGIN is none");
    struct context *self = calloc(1, sizeof(*self));
    if (!self)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot open");
    self->plugin.services = services;
    weft_status status =
        plugin_load(&self->plugin, *config->plugin ? config->plugin : DEFAULT_PLUGINS,
                    (int)config->max_version);
    if (status == WEFT_OK)
        status = start(&self->plugin, config);
    else if (status == WEFT_SYSTEM_ERROR && !*config->plugin)
        services->fail(status, 0, "NCCL_NET_PLUGIN is not set, and no libnccl-net.so loads");
    else
        services->log(WEFT_LOG_WARN, "not using the net plugin %s; `weft info` says why",
                      *config->plugin ? config->plugin : "libnccl-net.so");
    if (status == WEFT_OK)
        *context = self;
    else
        free(self);
    return status;
}

static const char *nccl_detail(void *context)
{
    return ((struct plugin *)context)->detail;
}

static weft_status nccl_devices(void *context, int *count)
{
    const struct context *self = context;

    *count = self->plugin.physical_devices + self->fused_count;
    return WEFT_OK;
}

/* Turns *device into the plugin's number for it. */
static weft_status translate(const struct context *self, int *device)
{
    int fused = *device - self->plugin.physical_devices;

    if (*device < 0 || fused >= self->fused_count)
        return self->plugin.services->fail(WEFT_INVALID_USAGE, 0, "%s has no device %d",
                                           self->plugin.name, *device);
    *device = fused < 0 ? *device : self->fused[fused];
    return WEFT_OK;
}

static weft_status nccl_properties(void *context, int device, struct weft_net_properties *out)
{
    const struct plugin *plugin = context;
    struct nccl_properties_v12 theirs;

    weft_status status = translate(context, &device);
    if (status == WEFT_OK)
        status = plugin_properties(plugin, device, &theirs);
    if (status != WEFT_OK)
        return status;
    struct weft_net_properties ours = {
        .size = out->size,
        .name = theirs.name,
        .pci_path = theirs.pci_path,
        .memory = (unsigned)theirs.memory,
        .speed = theirs.speed,
        .max_recvs = widest_receive(&theirs),
        .max_bytes = theirs.max_bytes ? MIN(theirs.max_bytes, INT_MAX) : INT_MAX,
        .guid = theirs.guid,
        .port = theirs.port,
        .max_links = theirs.max_links < MANY_LINKS ? theirs.max_links : 0,
        .shares_regions = theirs.shares_regions,
        .force_flush = theirs.force_flush,
        .has_rail = theirs.rail != NCCL_NET_UNSET || theirs.plane != NCCL_NET_UNSET,
        .rail = theirs.rail,
        .plane = theirs.plane,
        .member_count =
            theirs.members.count > 1 ? MIN(theirs.members.count, WEFT_NET_MAX_MEMBERS) : 0,
    };
    if (!plugin->setup->register_dmabuf)
        ours.memory &= ~(unsigned)WEFT_MEMORY_DMABUF;
    memcpy(ours.members, theirs.members.devices, sizeof(ours.members));
    memcpy(out, &ours, MIN(out->size, sizeof(ours)));
    return WEFT_OK;
}

static weft_status nccl_fuse(void *context, int count, const int members[], int *device)
{
    struct context *self = context;

    if (self->fused_count == MAX_FUSED)
        return self->plugin.services->fail(
            WEFT_INVALID_USAGE, 0, "there are %d fused devices already; reuse one", MAX_FUSED);
    weft_status status =
        plugin_fuse(&self->plugin, count, members, &self->fused[self->fused_count]);
    if (status == WEFT_OK)
        *device = self->plugin.physical_devices + self->fused_count++;
    return status;
}

/* Takes @p inner, unless it is NULL, and gives it to @p close if memory is short. */
static weft_status wrap(const struct plugin *plugin, void *inner, size_t requests,
                        weft_status (*close)(void *), void **wrapped)
{
    struct end *end = inner ? calloc(1, sizeof(*end) + requests * sizeof(struct request)) : NULL;

    *wrapped = end;
    if (end) {
        end->plugin = plugin;
        end->inner = inner;
    } else if (inner) {
        close(inner);
        return plugin->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot make a link");
    }
    return WEFT_OK;
}

static weft_status nccl_listen(void *context, int device, void *handle, void **listener)
{
    const struct plugin *plugin = context;
    void *inner = NULL;

    weft_status status = translate(context, &device);
    if (status == WEFT_OK)
        status = plugin_listen(plugin, device, handle, &inner);
    return status != WEFT_OK ? status
                             : wrap(plugin, inner, 0, plugin->finish->close_listen, listener);
}

static weft_status nccl_connect(void *context, int device, void *handle, void **link)
{
    const struct plugin *plugin = context;
    void *inner = NULL;

    *link = NULL;
    weft_status status = translate(context, &device);
    if (status == WEFT_OK)
        status = plugin_connect(plugin, device, handle, &inner);
    if (status != WEFT_OK)
        return status;
    return wrap(plugin, inner, WEFT_NET_MAX_REQUESTS, plugin->finish->close_send, link);
}

static weft_status nccl_accept(void *listener, void **link)
{
    const struct end *end = listener;
    const struct plugin *plugin = end->plugin;
    void *inner = NULL;
    void *offload = NULL;

    *link = NULL;
    weft_status status =
        plugin_check(plugin, "accept", plugin->setup->accept(end->inner, &inner, &offload));
    if (status != WEFT_OK)
        return status;
    return wrap(plugin, inner, WEFT_NET_MAX_REQUESTS, plugin->finish->close_recv, link);
}

static weft_status nccl_register(void *link, void *data, size_t bytes, unsigned memory,
                                 void **region)
{
    const struct end *end = link;
    return plugin_check(
        end->plugin, "regMr",
        end->plugin->setup->register_memory(end->inner, data, bytes, (int)memory, region));
}

/* NCCL passes whole pages, and plugins hand the offset to the kernel as it is. */
static weft_status nccl_register_dmabuf(void *link, void *data, size_t bytes, uint64_t offset,
                                        int fd, void **region)
{
    const struct end *end = link;
    size_t page = (size_t)getpagesize();
    size_t into_page = (uintptr_t)data % page;

    if (!end->plugin->setup->register_dmabuf)
        return nccl_register(link, data, bytes, WEFT_MEMORY_DEVICE, region);
    return plugin_check(end->plugin, "regMrDmaBuf",
                        end->plugin->setup->register_dmabuf(
                            end->inner, (char *)data - into_page, roundup(into_page + bytes, page),
                            NCCL_MEMORY_DEVICE, offset - offset % page, fd, region));
}

static weft_status nccl_deregister(void *link, void *region)
{
    const struct end *end = link;
    return region ? plugin_check(end->plugin, "deregMr",
                                 end->plugin->setup->deregister_memory(end->inner, region))
                  : WEFT_OK;
}

static weft_status check_room(const struct end *end, int count, void **request)
{
    *request = NULL;
    if (count >= 1 && count <= end->plugin->max_recvs &&
        (end->free || end->used < WEFT_NET_MAX_REQUESTS))
        return WEFT_OK;
    return end->plugin->services->fail(WEFT_INTERNAL_ERROR, 0,
                                       "a link holds at most %d requests of 1 to %d buffers",
                                       WEFT_NET_MAX_REQUESTS, end->plugin->max_recvs);
}

/* Wraps what the plugin has left in *request. */
static weft_status keep(struct end *end, weft_status status, int sizes, void **request)
{
    if (status != WEFT_OK || !*request)
        return status;
    struct request *kept = end->free ? end->free : &end->requests[end->used++];
    end->free = kept->next_free;
    *kept = (struct request){ .end = end, .inner = *request, .sizes = sizes };
    *request = kept;
    return WEFT_OK;
}

static weft_status nccl_send(void *link, const void *data, size_t bytes, int tag, void *region,
                             void **request)
{
    struct end *end = link;

    weft_status status = check_room(end, 1, request);
    if (end->plugin->max_bytes && bytes > end->plugin->max_bytes)
        status = end->plugin->services->fail(
            WEFT_INVALID_ARGUMENT, 0,
            "the plugin %s takes messages of up to %zu bytes (maxP2pBytes), and this has %zu; "
            "lower engine.message_bytes",
            end->plugin->name, end->plugin->max_bytes, bytes);
    if (status == WEFT_OK)
        status = plugin_send(end->plugin, end->inner, (void *)data, bytes, tag, region, request);
    return keep(end, status, 1, request);
}

static weft_status nccl_recv(void *link, int count, void *const data[], const size_t bytes[],
                             const int tags[], void *const regions[], void **request)
{
    struct end *end = link;

    weft_status status = check_room(end, count, request);
    if (status == WEFT_OK)
        status = plugin_recv(end->plugin, end->inner, count, (void **)data, (size_t *)bytes,
                             (int *)tags, (void **)regions, request);
    status = keep(end, status, count, request);
    if (status == WEFT_OK && *request)
        ((struct request *)*request)->is_recv = true;
    return status;
}

static weft_status nccl_flush(void *link, int count, void *const data[], const size_t bytes[],
                              void *const regions[], void **request)
{
    struct end *end = link;
    int narrow[WEFT_NET_MAX_RECVS];

    weft_status status = check_room(end, count, request);
    if (status != WEFT_OK || !end->plugin->finish->flush)
        return status;
    for (int i = 0; i < count; i++)
        narrow[i] = (int)MIN(bytes[i], INT_MAX);
    status = end->plugin->finish->flush(end->inner, count, (void **)data, narrow, (void **)regions,
                                        request);
    return keep(end, plugin_check(end->plugin, "iflush", status), 0, request);
}

static weft_status nccl_test(void *request, bool *done, size_t bytes[])
{
    struct request *kept = request;
    struct end *end = kept->end;
    int sizes[WEFT_NET_MAX_RECVS] = { 0 };
    int finished = 0;

    weft_status status =
        plugin_check(end->plugin, "test", end->plugin->finish->test(kept->inner, &finished, sizes));
    *done = status == WEFT_OK && finished;
    if (!*done)
        return status;
    for (int i = 0; bytes && i < kept->sizes; i++)
        bytes[i] = (size_t)MAX(sizes[i], 0);
    kept->next_free = end->free;
    end->free = kept;
    /* NCCL tells every plugin that asks. The data is in the caller's buffer, so that is now. */
    if (kept->is_recv && end->plugin->finish->recv_consumed)
        status =
            plugin_check(end->plugin, "irecvConsumed",
                         end->plugin->finish->recv_consumed(end->inner, kept->sizes, kept->inner));
    return status;
}

#define CLOSER(call)                                                                               \
    static void nccl_##call(void *wrapped)                                                         \
    {                                                                                              \
        struct end *end = wrapped;                                                                 \
        if (end)                                                                                   \
            end->plugin->finish->call(end->inner);                                                 \
        free(end);                                                                                 \
    }

CLOSER(close_send)
CLOSER(close_recv)
CLOSER(close_listen)

static const struct weft_net_ops nccl_ops = {
    .size = sizeof(nccl_ops),
    .devices = nccl_devices,
    .properties = nccl_properties,
    .listen = nccl_listen,
    .connect = nccl_connect,
    .accept = nccl_accept,
    .register_memory = nccl_register,
    .deregister_memory = nccl_deregister,
    .send = nccl_send,
    .recv = nccl_recv,
    .test = nccl_test,
    .close_send = nccl_close_send,
    .close_recv = nccl_close_recv,
    .close_listen = nccl_close_listen,
    .fuse = nccl_fuse,
    .register_dmabuf = nccl_register_dmabuf,
    .flush = nccl_flush,
    .waits_for_gpu = true, /* aws-ofi-nccl allocates, copies and synchronizes in those calls */
};

#define FIELD(member) .name = #member, .offset = offsetof(struct nccl_config, member)

static const struct weft_param nccl_params[] = {
    { FIELD(plugin), .type = WEFT_PARAM_LIST, .aliases = "NCCL_NET_PLUGIN",
      .help = "Libraries to try, each as it is and as libnccl-net-NAME.so; empty tries "
              "libnccl-net.so, and none nothing." },
    { FIELD(name), .type = WEFT_PARAM_TEXT, .aliases = "NCCL_NET",
      .help = "Use the plugin only if its table has this name." },
    { FIELD(max_version), .type = WEFT_PARAM_INT, .default_text = "12", .min = PLUGIN_OLDEST,
      .max = PLUGIN_NEWEST, .help = "The newest of the plugin's tables to use." },
    { 0 },
};

WEFT_EXPORT const struct weft_component weft_component_net_nccl = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_NET_ABI,
    .kind = "net",
    .name = "nccl",
    .alias = WEFT_ANY_ALIAS,
    .priority = 70,
    .summary = "a net plugin for NCCL or RCCL",
    .params = nccl_params,
    .param_size = sizeof(nccl_params[0]),
    .config_size = sizeof(struct nccl_config),
    .open = nccl_open,
    .close = nccl_close,
    .detail = nccl_detail,
    .ops = &nccl_ops,
};
