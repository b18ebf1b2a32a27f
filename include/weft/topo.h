/*
 * Components of kind "topo" know how a host's CPUs, GPUs and NICs are joined, and decide from that
 * which NICs a rank uses and whose memory it may reach.
 *
 * Answers depend only on the job, the settings and the machine, so that the ranks of a host, which
 * each make a survey of their own, agree.
 *
 * Threading: one caller at a time per survey; different ones are independent.
 */
#ifndef WEFT_TOPO_H
#define WEFT_TOPO_H

#include <weft/component.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_TOPO_ABI 1

/** Where a rank runs. Plain bytes, fit to send to a peer. */
struct weft_topo_seat {
    char bus_id[20]; /* of its GPU, as "0000:1a:00.0"; empty for a rank on the host */
    int32_t numa;    /* of a rank on the host; -1 spreads the ranks evenly over the nodes */
};

/** A device of a net component. */
struct weft_topo_port {
    const char *name;
    const char *pci_path; /* in sysfs; NULL for a virtual device */
    int speed;            /* Mbit/s */
    bool gdr;             /* it can send and receive GPU memory */
};

/** One host's part of a job. Ranks and ports are named by their index here. */
struct weft_topo_job {
    size_t size;
    const char *file; /* NULL for this machine; otherwise another one, taken as the file has it */
    int nhosts;
    int nranks; /* on this host; 0 looks at the machine alone, with all its GPUs */
    const struct weft_topo_seat *seats;
    int nports;
    const struct weft_topo_port *ports; /* NULL takes the machine's own */
    bool can_fuse;                      /* the net of these ports can */
    bool may_dump;                      /* set in one process of a job */
};

/** Arrays and strings belong to the survey. */
struct weft_topo_inventory {
    size_t size; /* set by the caller, who has zeroed the rest */
    int ngpus;
    const struct weft_topo_seat *gpus; /* in rank order */
    const char *arch;                  /* of the first: "gfx942", "sm_90" */
    int nports;
    const struct weft_topo_port *ports;
};

/** Valid until the survey's next call. */
struct weft_topo_nics {
    size_t size;      /* set by the caller, who has zeroed the rest */
    int count;        /* 0 only if there is no port */
    const int *ports; /* each at most once */
    const char *reason;

    /* Other ports, best first, that may stand in if all of those fail. */
    int standby_count;
    const int *standbys;
};

/**
 * How a rank stands to a peer or to a port. Two peers get the same flags for each other, and are
 * capable if they are direct. A port is direct only if it has `gdr` and the rank a GPU, and capable
 * only if it is direct.
 */
struct weft_topo_reach {
    size_t size;      /* set by the caller, who has zeroed the rest */
    const char *path; /* "PIX", "SYS", ... */
    double bandwidth; /* GB/s; 0 if not known */
    bool direct;      /* a peer: near enough for P2P; a port: may receive into the GPU */
    bool capable;     /* a peer: P2P works, however far; a port: may also send from the GPU */
};

struct weft_topo_ops {
    size_t size;

    /** Borrows @p job until release(). The machine is examined only when an answer needs it. */
    weft_status (*survey)(void *context, const struct weft_topo_job *job, void **survey);
    void (*release)(void *survey);

    weft_status (*inventory)(void *survey, struct weft_topo_inventory *inventory);

    /** The ports that @p rank spreads its traffic over, in the order to take them. */
    weft_status (*nics)(void *survey, int rank, struct weft_topo_nics *nics);

    weft_status (*reach_peer)(void *survey, int rank, int peer, struct weft_topo_reach *reach);
    weft_status (*reach_port)(void *survey, int rank, int port, struct weft_topo_reach *reach);

    /**
     * Which ports should become one device. Per port, @p leader gets the first port of its group,
     * and @p listed whether the user named it, so that failing to fuse it is an error. The job must
     * have ports. Without can_fuse, each is its own leader.
     */
    weft_status (*group_ports)(void *survey, int leader[], bool listed[]);

    /**
     * The machine and the decisions about it, as `weft topo --json` prints them. To free(). It is
     * one JSON object with these members, of which those with a ? may be absent, and any of its
     * own:
     *
     *   source      text: a file's name, or "this machine"
     *   policy      text: the rule by which ports are chosen
     *   nodes       the machine as a tree: { kind, name, parent, bus_id?, model?, bandwidth? }. The
     *               kind is "cpu", "gpu", "port" or any other word; the parent is an index into
     *               nodes, or -1; the bandwidth, to the parent, is a number of GB/s
     *   nic_nodes   for each port of inventory(), the index of its node
     *   ranks       for each GPU of inventory(): { node, nic_path, gdr?, uses }
     *   numa_nodes  the same for each NUMA node; at least one
     *   links?      those that the tree does not show: { from, to, type, bandwidth }
     *   notes?      sentences for the reader
     *
     * nic_path and gdr are text with a word for each of nic_nodes, such as "PIX SYS" and "1 0".
     * uses is an array of indexes into nic_nodes.
     */
    weft_status (*describe)(void *survey, char **json);
};

#ifdef __cplusplus
}
#endif

#endif
