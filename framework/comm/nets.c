#include "comm/nets.h"

#include <sys/param.h>

#include "base/hash.h"

uint32_t weft_listed_name(const struct weft_module *module)
{
    return (uint32_t)weft_hash_text(module->name) | 1;
}

int weft_listed_index(const uint32_t names[WEFT_MAX_LISTED], const struct weft_module *module)
{
    uint32_t name = weft_listed_name(module);
    for (int i = 0; i < WEFT_MAX_LISTED; i++)
        if (names[i] == name)
            return i;
    return -1;
}

void weft_list_nets(const struct weft_runtime *runtime, struct weft_nets *nets)
{
    const struct weft_module *net;
    size_t cursor = 0;

    for (int i = 0;
         i < WEFT_MAX_LISTED && (net = weft_runtime_next(runtime, WEFT_KIND_NET, &cursor)); i++) {
        nets->names[i] = weft_listed_name(net);
        nets->priorities[i] = (uint16_t)net->priority;
        nets->preferences[i] = net->preference;
    }
}

struct weft_module *weft_net_between(const struct weft_comm *comm, int peer)
{
    const struct weft_nets *ours = &comm->nets_of[comm->layout.rank];
    const struct weft_nets *theirs = &comm->nets_of[peer];
    bool same_host = comm->host_of[peer] == comm->host_of[comm->layout.rank];
    struct weft_module *best = NULL;
    struct weft_module *net;
    int best_priority = -1;
    size_t cursor = 0;

    while ((net = weft_runtime_next(comm->runtime, WEFT_KIND_NET, &cursor))) {
        int here = weft_listed_index(ours->names, net);
        int there = weft_listed_index(theirs->names, net);
        if (here < 0 || there < 0 || (net->ops.net.within_host && !same_host))
            continue;
        int priority = MIN(ours->priorities[here], theirs->priorities[there]);
        if (!same_host) /* a preference of either rank outweighs any priority */
            priority += MAX(ours->preferences[here], theirs->preferences[there]) << 16;
        if (!best || priority > best_priority ||
            (priority == best_priority && strcmp(net->name, best->name) < 0)) {
            best = net;
            best_priority = priority;
        }
    }
    return best;
}
