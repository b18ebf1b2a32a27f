#include "net_nccl/plugin.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

/* A plugin has one logger for the process, and keeps it beyond any one communicator. */
static void (*_Atomic core_log)(enum weft_log_level level, const char *format, ...);
static _Thread_local char last_warning[768];

static void logger(int level, unsigned long topics, const char *file, int line, const char *format,
                   ...)
{
    char text[sizeof(last_warning)];
    va_list arguments;

    (void)topics, (void)file, (void)line;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    /* RCCL's plugins count levels from one higher, so the level cannot tell a warning apart. */
    if (level <= NCCL_LEVEL_INFO)
        memcpy(last_warning, text, sizeof(text));
    core_log(level <= NCCL_LEVEL_INFO + 1 ? WEFT_LOG_INFO : WEFT_LOG_TRACE, "%s", text);
}

weft_status plugin_check(const struct plugin *plugin, const char *call, weft_status status)
{
    if (status == WEFT_OK)
        return WEFT_OK;
    plugin->services->fail(status, 0, "%s of the plugin %s failed: %s", call, plugin->name,
                           *last_warning ? last_warning : "it gave no reason; try NCCL_DEBUG=INFO");
    *last_warning = '\0';
    return status > WEFT_REMOTE_ERROR ? WEFT_SYSTEM_ERROR : status;
}

static void *open_library(const char *item, int length, char *error, size_t size)
{
    static const char *const forms[] = { "%.*s", "libnccl-net-%.*s.so", "librccl-net-%.*s.so" };
    char path[PATH_MAX];
    void *library = NULL;

    for (size_t i = 0; i < sizeof(forms) / sizeof(forms[0]) && !library; i++) {
        snprintf(path, sizeof(path), forms[i], length, item);
        library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
        const char *why = library ? NULL : dlerror();
        /* A file that is there, but cannot load, says more than those that are not. */
        if (why &&
            (!*error || strncmp(why, path, strlen(path)) != 0 || !strstr(why, "No such file")))
            snprintf(error, size, "%s", why);
    }
    return library;
}

weft_status plugin_load(struct plugin *plugin, const char *list, int newest)
{
    char error[512] = "";
    char symbol[32];
    void *library = NULL;
    const char *item = list;
    int length = 0;

    while (!library && *(item += length, item += strspn(item, ","))) {
        length = (int)strcspn(item, ",");
        library = open_library(item, length, error, sizeof(error));
    }
    if (!library)
        return plugin->services->fail(WEFT_SYSTEM_ERROR, 0, "%s", error);
    for (int version = newest; version >= PLUGIN_OLDEST && !plugin->table.any; version--) {
        snprintf(symbol, sizeof(symbol), "ncclNetPlugin_v%d", version);
        plugin->table.any = dlsym(library, symbol);
        plugin->version = version;
    }
    if (!plugin->table.any)
        return plugin->services->fail(WEFT_INVALID_USAGE, 0,
                                      "%.*s exports no ncclNetPlugin_v%d to v%d; get a build for "
                                      "NCCL 2.20 to 2.30",
                                      length, item, PLUGIN_OLDEST, newest);
    /* These stand at the same place in every version. */
    plugin->name = plugin->table.v8->name ? plugin->table.v8->name : "with no name";
    plugin->setup = &plugin->table.v8->setup;
    plugin->finish = &plugin->table.v8->finish;
    plugin->can_fuse = plugin->version >= 9 && plugin->table.v9->fuse;
    snprintf(plugin->detail, sizeof(plugin->detail), "%s, ABI v%d, from %.*s", plugin->name,
             plugin->version, length, item);
    return WEFT_OK;
}

/* Before version 11, NCCL calls init once in a process, and plugins count on that. */
static weft_status init_once(const struct plugin *plugin)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static const void *started[16];
    weft_status status = WEFT_OK;
    size_t at = 0;

    pthread_mutex_lock(&lock);
    while (at + 1 < sizeof(started) / sizeof(started[0]) && started[at] &&
           started[at] != plugin->table.any)
        at++;
    if (started[at] != plugin->table.any)
        status = plugin->version == 10 ? plugin->table.v10->init(logger, NULL)
                                       : plugin->table.v8->init(logger);
    if (status == WEFT_OK)
        started[at] = plugin->table.any;
    pthread_mutex_unlock(&lock);
    return status;
}

weft_status plugin_init(struct plugin *plugin)
{
    static _Atomic uint64_t communicators;
    struct nccl_net_config config = { NCCL_NET_UNSET };

    core_log = plugin->services->log;
    return plugin_check(
        plugin, "init",
        plugin->version < 11
            ? init_once(plugin)
            : plugin->table.v11->init(&plugin->context, ++communicators, &config, logger, NULL));
}

void plugin_finalize(const struct plugin *plugin)
{
    if (plugin->version >= 11 && plugin->table.v11->finalize)
        plugin->table.v11->finalize(plugin->context);
}

weft_status plugin_devices(const struct plugin *plugin, int *count)
{
    return plugin_check(plugin, "devices", plugin->table.v8->devices(count));
}

weft_status plugin_properties(const struct plugin *plugin, int device,
                              struct nccl_properties_v12 *properties)
{
    struct nccl_properties_v8 v8 = { 0 };
    struct nccl_properties_v11 v11 = { .max_bytes = INT_MAX }; /* version 9's begins it */
    weft_status status;

    *properties = (struct nccl_properties_v12){ .rail = NCCL_NET_UNSET, .plane = NCCL_NET_UNSET };
    if (plugin->version == 12)
        return plugin_check(plugin, "getProperties",
                            plugin->table.v12->properties(device, properties));
    if (plugin->version == 8) {
        status = plugin->table.v8->properties(device, &v8);
        memcpy(&v11, &v8, offsetof(struct nccl_properties_v8, speed));
        memcpy((char *)&v11 + offsetof(struct nccl_properties_v11, speed),
               (char *)&v8 + offsetof(struct nccl_properties_v8, speed),
               offsetof(struct nccl_properties_v11, members) -
                   offsetof(struct nccl_properties_v11, speed));
    } else {
        status = plugin->table.v11->properties(device, &v11);
    }
    memcpy(properties, &v11, offsetof(struct nccl_properties_v11, members) + sizeof(v11.members));
    properties->max_bytes = v11.max_bytes;
    return plugin_check(plugin, "getProperties", status);
}

weft_status plugin_fuse(const struct plugin *plugin, int count, const int members[], int *device)
{
    struct nccl_members_v12 wanted = { .count = count }; /* version 9's begins it */
    int most = !plugin->can_fuse ? 0 : plugin->version == 12 ? 8 : 4;

    if (count < 1 || count > most)
        return plugin->services->fail(WEFT_INVALID_USAGE, 0, "the plugin %s fuses up to %d devices",
                                      plugin->name, most);
    memcpy(wanted.devices, members, (size_t)count * sizeof(int));
    return plugin_check(plugin, "makeVDevice", plugin->table.v12->fuse(device, &wanted));
}

weft_status plugin_listen(const struct plugin *plugin, int device, void *handle, void **listener)
{
    memset(handle, 0, NCCL_NET_HANDLE_BYTES);
    return plugin_check(plugin, "listen",
                        plugin->version >= 11
                            ? plugin->table.v11->listen(plugin->context, device, handle, listener)
                            : plugin->table.v8->listen(device, handle, listener));
}

weft_status plugin_connect(const struct plugin *plugin, int device, void *handle, void **link)
{
    struct nccl_net_config config = { NCCL_NET_UNSET };
    void *offload = NULL;
    weft_status status;

    if (plugin->version >= 11)
        status = plugin->table.v11->connect(plugin->context, device, handle, link, &offload);
    else if (plugin->version == 10)
        status = plugin->table.v10->connect(device, &config, handle, link, &offload);
    else
        status = plugin->table.v8->connect(device, handle, link, &offload);
    return plugin_check(plugin, "connect", status);
}

weft_status plugin_send(const struct plugin *plugin, void *link, void *data, size_t bytes, int tag,
                        void *region, void **request)
{
    weft_status status;

    if (plugin->version >= 10)
        status = plugin->table.v10->send(link, data, bytes, tag, region, NULL, request);
    else if (plugin->version == 9)
        status = plugin->table.v9->send(link, data, bytes, tag, region, request);
    else
        status = plugin->table.v8->send(link, data, (int)MIN(bytes, INT_MAX), tag, region, request);
    return plugin_check(plugin, "isend", status);
}

weft_status plugin_recv(const struct plugin *plugin, void *link, int count, void **data,
                        size_t *bytes, int *tags, void **regions, void **request)
{
    void *profiles[WEFT_NET_MAX_RECVS] = { NULL };
    int narrow[WEFT_NET_MAX_RECVS];
    weft_status status;

    for (int i = 0; i < count; i++)
        narrow[i] = (int)MIN(bytes[i], INT_MAX);
    if (plugin->version >= 10)
        status =
            plugin->table.v10->recv(link, count, data, bytes, tags, regions, profiles, request);
    else if (plugin->version == 9)
        status = plugin->table.v9->recv(link, count, data, bytes, tags, regions, request);
    else
        status = plugin->table.v8->recv(link, count, data, narrow, tags, regions, request);
    return plugin_check(plugin, "irecv", status);
}
