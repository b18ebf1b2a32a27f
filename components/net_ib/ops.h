/* The calls of weft/net.h on a link, and the table of all calls. */
#ifndef WEFT_VERBS_OPS_H
#define WEFT_VERBS_OPS_H

#include "net_ib/flush.h"
#include "net_ib/lifecycle.h"
#include "net_ib/path.h"
#include "net_ib/setup.h"

weft_status verbs_register(void *link, void *data, size_t bytes, unsigned memory, void **region);
weft_status verbs_register_dmabuf(void *link, void *data, size_t bytes, uint64_t offset, int fd,
                                  void **region);
weft_status verbs_deregister(void *link, void *region);
void verbs_relax_writes(void *link);

weft_status verbs_send(void *link, const void *data, size_t bytes, int tag, void *region,
                       void **request);
weft_status verbs_expose(void *link, void *data, size_t bytes, void *region,
                         struct weft_net_key *key);
weft_status verbs_put(void *link, const void *data, size_t bytes, int tag, void *region,
                      const struct weft_net_put *put, void **request);
bool verbs_tag_was_refused(void *link);
weft_status verbs_recv(void *link, int count, void *const data[], const size_t bytes[],
                       const int tags[], void *const regions[], void **request);
weft_status verbs_test(void *request, bool *done, size_t bytes[]);

/* clang-format off */
#define VERBS_OPS                                                                                  \
    .size = sizeof(struct weft_net_ops), .devices = verbs_devices, .properties = verbs_properties, \
    .listen = verbs_listen, .connect = verbs_connect, .cancel_connect = verbs_cancel_connect,      \
    .accept = verbs_accept, .register_memory = verbs_register,                                     \
    .deregister_memory = verbs_deregister, .send = verbs_send, .recv = verbs_recv,                 \
    .test = verbs_test, .close_send = verbs_link_close, .close_recv = verbs_link_close,            \
    .close_listen = verbs_close_listen, .fuse = verbs_fuse, .would_open_with_rdma = verbs_would_open,                                        \
    .unregistered_bytes = VERBS_STAGING_BYTES, .tag_was_refused = verbs_tag_was_refused,           \
    .connect_in_class = verbs_connect_in_class, .register_dmabuf = verbs_register_dmabuf,          \
    .flush = verbs_flush, .path = verbs_path, .bond = verbs_bond,                                  \
    .relax_writes = verbs_relax_writes, .expose = verbs_expose, .put = verbs_put
/* clang-format on */

#endif
