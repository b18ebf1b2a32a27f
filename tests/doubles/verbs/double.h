/*
 * A libibverbs whose devices all live in this process, for what Soft-RoCE cannot show: InfiniBand
 * addressing, eight ports, odd GID tables, DMA-BUF and verbs that fail. Tests change
 * `verbs_double`.
 */
#ifndef WEFT_TESTS_VERBS_DOUBLE_H
#define WEFT_TESTS_VERBS_DOUBLE_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#define DOUBLE_DEVICES 8
#define DOUBLE_GIDS 8

struct double_device {
    char name[16];
    struct ibv_port_attr port;
    struct ibv_gid_entry gids[DOUBLE_GIDS]; /* an entry of all zeros cannot be read */
    int mbit; /* that its wire really delivers, whatever the port claims; 0 is no limit */
    bool is_iwarp;
    uint32_t ece_options;   /* that it supports; with none, it has no ECE */
    int neighbour_timeouts; /* so many more moves to RTR give ETIMEDOUT, as RoCE's lookup does */
    bool has_event;
    enum ibv_event_type event;
    struct ibv_qp *event_qp; /* NULL for an event of the port */
};

struct verbs_double {
    int device_count;
    struct double_device devices[DOUBLE_DEVICES];

    bool has_separate_rails; /* a device reaches only itself, which stands for its whole rail */

    /* The named verb fails with this errno after so many more successes. */
    const char *failing;
    int error, spared;
    enum ibv_wc_status next_completion; /* of a write with an immediate */
    size_t max_mr_bytes;                /* 0 is no limit */
    const char *unpinnable;             /* an address whose page cannot be registered */

    /* As irdma: RESET leaves a QP in error, and running out of retries is also a fatal event. */
    bool like_irdma;

    /* A kernel whose fork takes registered pages from the NIC, unless ibv_fork_init ran. */
    bool old_kernel;
    bool fork_initialized;

    /*
     * What any DMA-BUF covers, from its start. A write into it lands only when the same NIC reads
     * from it; one with relaxed ordering only if a write without has followed.
     */
    char *gpu_memory;
    size_t gpu_bytes;
    bool every_dmabuf_is_gpu_memory; /* in how writes land */
    const char *sysfs;               /* NULL is /sys */

    int qps, cqs, mrs, pds; /* in being */
    int relaxed_registrations, strict_dmabuf_registrations;
    int registrations, dmabuf_registrations, reads, inline_writes;
    struct ibv_ah_attr last_path;
    uint32_t last_ece_options; /* that a QP reached RTR with */
    uint64_t bytes_written[DOUBLE_DEVICES];
    uint64_t bytes_registered[DOUBLE_DEVICES];
};

#endif
