#include "topo/kfd.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define MOST_NODES 256 /* CPUs, and the partitions of GPUs */
#define MOST_LINKS 256
#define LINK_TYPE_XGMI 11

static struct kfd_node {
    int64_t bus; /* -1 for a CPU, and for a GPU that a container hides */
    long target_version;
    uint8_t links_to[MOST_NODES];
} nodes[MOST_NODES];

/* Files of "NAME NUMBER" lines. As hwloc does, this looks below HWLOC_FSROOT. */
static bool read_properties(const char *folder, const char *const names[], long values[])
{
    const char *root = secure_getenv("HWLOC_FSROOT");
    char line[PATH_MAX];
    bool has_any = false;

    snprintf(line, sizeof(line), "%s/sys/class/kfd/kfd/topology/nodes/%s/properties",
             root ? root : "", folder);
    FILE *file = fopen(line, "re");
    while (file && fgets(line, sizeof(line), file)) {
        size_t length = strcspn(line, " ");
        for (size_t i = 0; names[i]; i++)
            if (strlen(names[i]) == length && strncmp(line, names[i], length) == 0)
                values[i] = strtol(line + length, NULL, 10);
        has_any = true;
    }
    if (file)
        fclose(file);
    return has_any;
}

/*
 * One entry stands for all the links to a peer, and its least bandwidth is that of one. A peer that
 * the hive reaches through another GPU has no bandwidths, and counts as having one link.
 */
static uint8_t count_links(long least, long most)
{
    return (uint8_t)(least > 0 && most > least ? MIN(most / least, UINT8_MAX) : 1);
}

static void read_node(int number)
{
    static const char *const of_node[] = { "simd_count",         "domain",
                                           "location_id",        "io_links_count",
                                           "gfx_target_version", NULL };
    static const char *const of_link[] = { "type", "node_to", "min_bandwidth", "max_bandwidth",
                                           NULL };
    struct kfd_node *node = &nodes[number];
    long values[5] = { 0 };
    char folder[48];

    snprintf(folder, sizeof(folder), "%d", number);
    node->bus = -1;
    if (!read_properties(folder, of_node, values) || !values[0])
        return;
    /* The location is bus, device and function in 8, 5 and 3 bits; the last is the partition's. */
    node->bus = (values[1] & 0xffffffff) << 20 | (values[2] >> 8 & 0xff) << 12 |
                (values[2] >> 3 & 0x1f) << 4;
    node->target_version = values[4];
    for (long i = 0; i < values[3] && i < MOST_LINKS; i++) {
        long link[4] = { 0, -1 };
        snprintf(folder, sizeof(folder), "%d/io_links/%ld", number, i);
        if (read_properties(folder, of_link, link) && link[0] == LINK_TYPE_XGMI && link[1] >= 0 &&
            link[1] < MOST_NODES)
            node->links_to[link[1]] = count_links(link[2], link[3]);
    }
}

static void read_nodes(void)
{
    for (int number = 0; number < MOST_NODES; number++)
        read_node(number);
}

static bool has_link_to(const struct element *gpu, int64_t bus)
{
    EACH(link, gpu)
        if (topo_bus_number(element_text(link, ATTR_TARGET)) == bus)
            return true;
    return false;
}

bool kfd_describe_gpu(struct document *document, struct element *gpu)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int64_t bus = element_bus(gpu) & ~(int64_t)0xf;
    const struct kfd_node *node = nodes;
    bool has_links = gpu->first != NULL;

    pthread_once(&once, read_nodes);
    while (node < nodes + MOST_NODES && node->bus != bus)
        node++;
    if (node == nodes + MOST_NODES)
        return false;
    long version = node->target_version; /* 90402 is gfx942 */
    if (version && strlen(element_text(gpu, ATTR_GCN)) <= strlen("gfx"))
        document_set(document, gpu, ATTR_GCN, "gfx%ld%lx%lx", version / 10000, version / 100 % 100,
                     version % 100);
    /* The document may name a partition by its function, so its own GPUs are the targets. */
    for (const struct element *peer = document->root; peer && !has_links;
         peer = element_after(peer))
        for (int far = 0; peer->tag == TAG_GPU && far < MOST_NODES; far++)
            if (nodes[far].bus == (element_bus(peer) & ~(int64_t)0xf) &&
                element_bus(peer) != element_bus(gpu) && !has_link_to(gpu, element_bus(peer)))
                for (int i = 0; i < node->links_to[far]; i++)
                    document_add_link(document, gpu, TAG_XGMI, element_bus(peer), "0x030000");
    return true;
}
