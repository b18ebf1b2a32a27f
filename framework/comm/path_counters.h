/* The health of this rank's paths to its peers, on the status page. */
#ifndef WEFT_COMM_PATH_COUNTERS_H
#define WEFT_COMM_PATH_COUNTERS_H

#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define WEFT_MAX_PATHS 512

/** What this rank sends to one peer through one NIC. */
struct weft_path_counters {
    int32_t peer;
    char device[28];
    _Atomic uint64_t bytes, retransmits, failovers;
    _Atomic uint64_t rate;   /* bytes per second that it delivers when busy; 0 if unknown */
    _Atomic uint32_t weight; /* its share of the traffic to the peer, in percent */
    _Atomic uint32_t is_down;
};

/* One writer at a time. The release of the count publishes a new entry's peer and device. */
struct weft_paths {
    _Atomic uint32_t count;
    struct weft_path_counters items[WEFT_MAX_PATHS];
};

/** The entry of that path, which is made on first use and never moves. NULL if all are taken. */
static inline struct weft_path_counters *weft_path_counters_for(struct weft_paths *paths, int peer,
                                                                const char *device)
{
    uint32_t count = atomic_load_explicit(&paths->count, memory_order_relaxed);
    struct weft_path_counters *path = paths->items;

    for (; path < paths->items + count; path++)
        if (path->peer == peer && strncmp(path->device, device, sizeof(path->device) - 1) == 0)
            return path;
    if (count == WEFT_MAX_PATHS)
        return NULL;
    path->peer = peer;
    snprintf(path->device, sizeof(path->device), "%s", device);
    atomic_store_explicit(&paths->count, count + 1, memory_order_release);
    return path;
}

#endif
