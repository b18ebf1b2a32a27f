#include "comm/host_identity.h"

#include <unistd.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/system.h"

struct weft_host_identity weft_identify_host(const char *host_id)
{
    return (struct weft_host_identity){ .boot = weft_boot_key(),
                                        .network_stack = weft_network_stack_key(),
                                        .named_network = weft_network_key(),
                                        .user = geteuid(),
                                        .host_id = *host_id ? weft_hash_text(host_id) | 1 : 0 };
}

/*
 * Memory is passed over sockets of the network namespace, and to the same user only. Only their
 * names tell clones of a virtual machine from containers of one, unless a host_id vouches for them.
 */
uint64_t weft_host_key(const struct weft_host_identity *identity)
{
    bool is_vouched_for = identity->host_id && identity->network_stack;
    uint64_t network = is_vouched_for ? identity->network_stack : identity->named_network;

    return weft_hash_mix(weft_hash_mix(network, identity->user), identity->host_id);
}

static const char *reason_apart(const struct weft_host_identity *ours,
                                const struct weft_host_identity *theirs)
{
    bool shares_network = ours->network_stack == theirs->network_stack;

    if (!ours->host_id)
        return shares_network && ours->user == theirs->user
                   ? "their host names differ; give containers of one machine the same WEFT_HOST_ID"
                   : NULL;
    return shares_network ? "they run as different users; run them as one"
                          : "they are in different network namespaces; start the containers on "
                            "the host's network, or in one pod";
}

void weft_warn_if_kept_apart(const struct weft_host_identity *ours,
                             const struct weft_host_identity *theirs)
{
    if (!ours->network_stack || ours->boot != theirs->boot || ours->host_id != theirs->host_id ||
        weft_host_key(ours) == weft_host_key(theirs))
        return;
    const char *reason = reason_apart(ours, theirs);
    if (reason)
        weft_log(WEFT_LOG_WARN,
                 "some ranks of this machine use the network and not shared memory, as %s", reason);
}
