/* A plugin of any version, behind the calls of the newest. */
#ifndef WEFT_NET_NCCL_PLUGIN_H
#define WEFT_NET_NCCL_PLUGIN_H

#include <weft/net.h>

#include "common/nccl/net_abi.h"

#define PLUGIN_OLDEST 8
#define PLUGIN_NEWEST 12

struct plugin {
    const struct weft_services *services;
    int version;
    const char *name;
    union {
        const void *any;
        const struct nccl_net_v8 *v8;
        const struct nccl_net_v9 *v9;
        const struct nccl_net_v10 *v10;
        const struct nccl_net_v11 *v11;
        const struct nccl_net_v12 *v12;
    } table;
    const struct nccl_net_setup *setup;
    const struct nccl_net_finish *finish;
    void *context;
    size_t max_bytes; /* of a message, on any of its devices; 0 if it does not say */
    int max_recvs;
    int physical_devices; /* that it had before any communicator fused some */
    char library[192], detail[256];
};

/** Find the newest table, up to @p newest, in the first library of @p list that loads. */
weft_status plugin_load(struct plugin *plugin, const char *list, int newest);

/** Only after this is the table complete. On failure there is nothing to finalize. */
weft_status plugin_init(struct plugin *plugin);
void plugin_finalize(const struct plugin *plugin);

/** Record what the plugin last logged as the cause, unless @p status is WEFT_OK. */
weft_status plugin_check(const struct plugin *plugin, const char *call, weft_status status);

weft_status plugin_devices(const struct plugin *plugin, int *count);
weft_status plugin_properties(const struct plugin *plugin, int device,
                              struct nccl_properties_v12 *properties);

/** A device of the plugin with these members, which is made unless there is one. */
weft_status plugin_fuse(const struct plugin *plugin, int count, const int members[], int *device);
weft_status plugin_listen(const struct plugin *plugin, int device, void *handle, void **listener);
weft_status plugin_connect(const struct plugin *plugin, int device, void *handle, void **link);
weft_status plugin_send(const struct plugin *plugin, void *link, void *data, size_t bytes, int tag,
                        void *region, void **request);
weft_status plugin_recv(const struct plugin *plugin, void *link, int count, void **data,
                        size_t *bytes, int *tags, void **regions, void **request);

#endif
