/* One net component as the calls of an NCCL plugin, in their newest form. */
#ifndef WEFT_COMPAT_ADAPTER_H
#define WEFT_COMPAT_ADAPTER_H

#include <stdbool.h>

#include "common/nccl/net_abi.h"

/** Each library compiles tables.c with its own. */
struct adapter_identity {
    const char *component, *name;
    bool is_for_rccl;
};

/**
 * Opens the component at the first success. It and its fused devices outlive communicators and end
 * with the library, for NCCL takes all the devices of a library it has just loaded to be ports.
 */
weft_status adapter_init(const struct adapter_identity *identity, int version, nccl_logger *logger);

/** Count a context that the host gets (1) or gives back (-1). */
void adapter_hold(int change);

/** Tell the host's log of @p cause. Returns @p status. */
weft_status adapter_refuse(weft_status status, const char *cause);

weft_status adapter_devices(int *count);
weft_status adapter_properties(int device, struct nccl_properties_v12 *properties);
weft_status adapter_fuse(int *device, int count, const int members[], int most);

weft_status adapter_listen(int device, void *handle, void **listener);
weft_status adapter_connect(int device, int traffic_class, void *handle, void **link);
weft_status adapter_accept(void *listener, void **link, void **offload);

weft_status adapter_register(void *link, void *data, size_t bytes, int memory, void **region);
weft_status adapter_register_dmabuf(void *link, void *data, size_t bytes, int memory,
                                    uint64_t offset, int fd, void **region);
weft_status adapter_deregister(void *link, void *region);

nccl_send_v10 adapter_send;
nccl_recv_v10 adapter_recv;
weft_status adapter_flush(void *link, int count, void **data, int *bytes, void **regions,
                          void **request);
weft_status adapter_test(void *request, int *done, int *bytes);

weft_status adapter_close_send(void *link);
weft_status adapter_close_recv(void *link);
weft_status adapter_close_listen(void *listener);

#endif
