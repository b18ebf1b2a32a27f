/* What the benchmark tells the net plugin, which NCCL and Weft both load, and asks of it. */
#ifndef WEFT_BENCH_CLUSTER_PLUGIN_H
#define WEFT_BENCH_CLUSTER_PLUGIN_H

#include <weft/weft.h>

#include "cluster/queues.h"

/** A thread sees one device: this NIC, under the name of this rail. */
struct seat {
    int nic, rail;
};

struct traffic {
    uint64_t messages, bytes;
};

/** Call it before a library loads the plugin. */
WEFT_EXPORT void plugin_open(struct nic_pinned *pinned, int mbits,
                             struct seat (*seat_of_thread)(void));

/**
 * The NICs' kernel cannot reach pageable memory, in which the headers of Weft's puts lie. After
 * this the CPU copies short messages between host buffers, once an empty one has crossed in their
 * place.
 */
WEFT_EXPORT void plugin_copy_short_messages(void);

/** All that @p nic has been given to send. */
WEFT_EXPORT struct traffic plugin_traffic(int nic);

#define PLUGIN_PING_BYTES 128

/** The us from posting a short message to its completion. It is copied onto itself. */
WEFT_EXPORT double plugin_ping(void *on_gpu, double deadline_us);

#endif
