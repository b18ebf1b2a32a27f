/*
 * Only a client counts. The kernel's ib_register_peer_memory_client is there without one too, and
 * registering GPU addresses then fails.
 */
#include "net_ib/peer_memory.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>

bool verbs_has_peer_memory(const struct verbs_library *verbs)
{
    static const char *const clients[] = {
        "module/nvidia_peermem", "module/nv_peer_mem", "kernel/mm/memory_peers/*",
        "kernel/memory_peers/*", "memory_peers/*",
    };
    const char *sysfs = verbs->get_sysfs_path ? verbs->get_sysfs_path() : "/sys";
    char pattern[PATH_MAX];
    bool found = false;

    for (size_t i = 0; i < sizeof(clients) / sizeof(clients[0]) && !found; i++) {
        glob_t matches = { 0 };
        snprintf(pattern, sizeof(pattern), "%s/%s/", sysfs, clients[i]);
        found = glob(pattern, 0, NULL, &matches) == 0;
        globfree(&matches);
    }
    return found;
}
