#include "net_nccl/plugin.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* A plugin has one logger for the process, and keeps it beyond any one communicator. */
static void (*_Atomic core_log)(enum weft_log_level level, const char *format, ...);
static _Thread_local char last_warning[768];

/* NCCL runs init, finalize and makeVDevice for one communicator at a time. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/** A table whose init has succeeded. Its library stays loaded. */
static struct started {
    struct started *next;
    const void *table;
    int physical_devices;
} * started;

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
    if (status != WEFT_OK)
        plugin->services->fail(status, 0, "%s of the plugin %s failed: %s", call, plugin->name,
                               *last_warning ? last_warning
                                             : "it gave no reason; try NCCL_DEBUG=INFO");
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

static void read_name(struct plugin *plugin)
{
    plugin->name = plugin->table.v8->name ? plugin->table.v8->name : "with no name";
    snprintf(plugin->detail, sizeof(plugin->detail), "%s, ABI v%d, from %s", plugin->name,
             plugin->version, plugin->library);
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
    plugin->setup = &plugin->table.v8->setup;
    plugin->finish = &plugin->table.v8->finish;
    snprintf(plugin->library, sizeof(plugin->library), "%.*s", length, item);
    read_name(plugin);
    return WEFT_OK;
}

/* Before version 11, NCCL calls init once in a process, and plugins count on that. */
static weft_status call_init(struct plugin *plugin, bool is_first)
{
    static uint64_t communicators;
    struct nccl_net_config config = { NCCL_NET_UNSET };

    if (plugin->version >= 11)
        return plugin->table.v11->init(&plugin->context, ++communicators, &config, logger, NULL);
    if (!is_first)
        return WEFT_OK;
    return plugin->version == 10 ? plugin->table.v10->init(logger, NULL)
                                 : plugin->table.v8->init(logger);
}

static void call_finalize(const struct plugin *plugin)
{
    if (plugin->version >= 11 && plugin->table.v11->finalize)
        plugin->table.v11->finalize(plugin->context);
}

static weft_status start(struct plugin *plugin)
{
    struct started *record = started;

    while (record && record->table != plugin->table.any)
        record = record->next;
    weft_status status = plugin_check(plugin, "init", call_init(plugin, !record));
    if (status != WEFT_OK)
        return status;
    read_name(plugin);
    if (!record) {
        record = calloc(1, sizeof(*record));
        if (!record) {
            call_finalize(plugin);
            return plugin->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot open");
        }
        *record = (struct started){ .next = started, .table = plugin->table.any };
        started = record;
    }
    if (record->physical_devices < 1)
        status = plugin_devices(plugin, &record->physical_devices);
    plugin->physical_devices = record->physical_devices;
    if (status != WEFT_OK)
        call_finalize(plugin);
    return status;
}

weft_status plugin_init(struct plugin *plugin)
{
    core_log = plugin->services->log;
    pthread_mutex_lock(&lock);
    weft_status status = start(plugin);
    pthread_mutex_unlock(&lock);
    return status;
}

void plugin_finalize(const struct plugin *plugin)
{
    pthread_mutex_lock(&lock);
    call_finalize(plugin);
    pthread_mutex_unlock(&lock);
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

/* A plugin keeps its fused devices for good, and has room for only so many. */
static weft_status find_or_fuse(const struct plugin *plugin, struct nccl_members_v12 *wanted,
                                int *device)
{
    struct nccl_properties_v12 each;
    int count = 0;

    weft_status status = plugin_devices(plugin, &count);
    for (*device = plugin->physical_devices; *device < count && status == WEFT_OK; ++*device) {
        status = plugin_properties(plugin, *device, &each);
        if (status == WEFT_OK && each.members.count == wanted->count &&
            memcmp(each.members.devices, wanted->devices, (size_t)wanted->count * sizeof(int)) == 0)
            return WEFT_OK;
    }
    return status != WEFT_OK
               ? status
               : plugin_check(plugin, "makeVDevice", plugin->table.v12->fuse(device, wanted));
}

weft_status plugin_fuse(const struct plugin *plugin, int count, const int members[], int *device)
{
    struct nccl_members_v12 wanted = { .count = count }; /* version 9's begins it */
    bool can_fuse = plugin->version >= 9 && plugin->table.v9->fuse;
    int most = !can_fuse ? 0 : plugin->version == 12 ? 8 : 4;

    if (count < 1 || count > most)
        return plugin->services->fail(WEFT_INVALID_USAGE, 0, "the plugin %s fuses up to %d devices",
                                      plugin->name, most);
    for (int i = 0; i < count; i++) {
        if (members[i] < 0 || members[i] >= plugin->physical_devices)
            return plugin->services->fail(WEFT_INVALID_USAGE, 0,
                                          "cannot fuse device %d of %s; there are 0 to %d",
                                          members[i], plugin->name, plugin->physical_devices - 1);
        wanted.devices[i] = members[i];
    }
    pthread_mutex_lock(&lock);
    weft_status status = find_or_fuse(plugin, &wanted, device);
    pthread_mutex_unlock(&lock);
    return status;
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
