/*
 * Registered memory. A device's cache holds a registration only while somebody holds a region in
 * it, so none can outlive its buffer and then serve another that got the same address.
 */
#ifndef WEFT_VERBS_MEMORY_H
#define WEFT_VERBS_MEMORY_H

#include <weft/net.h>
#include <weft/range_tree.h>

#include "net_ib/nic.h"

struct verbs_registration {
    struct weft_range_node range; /* whole pages; first, so that the cache's node is the whole */
    struct verbs_nic *nic;
    struct ibv_mr *mr;
    unsigned access;
    size_t users;
};

struct verbs_buffer {
    const void *data;
    size_t bytes;
    unsigned memory;
    int dmabuf; /* if memory is WEFT_MEMORY_DMABUF */
    uint64_t dmabuf_offset;
    bool may_be_read_only;
    bool relaxed_ordering;
};

/** A buffer on the first so many members of a device. */
struct verbs_region {
    struct verbs_buffer buffer;
    int count;
    struct verbs_registration *members[WEFT_NET_MAX_MEMBERS];
};

/** Register the region's buffer on its next member. Returns an errno. */
int verbs_region_extend(struct verbs_region *region, struct verbs_nic *nic);

/** As that, but a failure is recorded, and releases the whole region. */
weft_status verbs_region_add(const struct weft_services *services, struct verbs_region *region,
                             struct verbs_nic *nic);

void verbs_region_release(struct verbs_region *region);

bool verbs_region_holds(const struct verbs_region *region, const void *data, size_t bytes);

/** "the locked-memory limit is ...", for the errors of calls that pin memory. */
const char *verbs_locked_memory_advice(char *text, size_t size);

#endif
