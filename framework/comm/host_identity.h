/* Which ranks count as being on one host, and so share memory. */
#ifndef WEFT_COMM_HOST_IDENTITY_H
#define WEFT_COMM_HOST_IDENTITY_H

#include <stdint.h>

/** Plain bytes. All but the user are hashes. */
struct weft_host_identity {
    uint64_t boot, network_stack; /* as in base/system.h */
    uint64_t named_network;       /* the network stack and the host name */
    uint64_t user;
    uint64_t host_id; /* 0 if the setting is empty */
};

struct weft_host_identity weft_identify_host(const char *host_id);

/** Equal for the ranks of one host. */
uint64_t weft_host_key(const struct weft_host_identity *identity);

/** Say why two ranks use the network, where their user would expect shared memory. */
void weft_warn_if_kept_apart(const struct weft_host_identity *ours,
                             const struct weft_host_identity *theirs);

#endif
