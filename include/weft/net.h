/*
 * Components of kind "net" carry messages over one-way links. The calls and their contract are
 * those of NCCL's net plugins. No call blocks.
 *
 * Threading: one caller at a time per link or listener; different ones are independent.
 * After an error from a link, it can only be closed.
 */
#ifndef WEFT_NET_H
#define WEFT_NET_H

#include <weft/component.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_NET_ABI 1
#define WEFT_NET_HANDLE_BYTES 128
#define WEFT_NET_MAX_RECVS 8      /* the most buffers in one receive */
#define WEFT_NET_MAX_REQUESTS 256 /* what a link must hold at once */
#define WEFT_NET_MAX_MEMBERS 8    /* of a fused device */
#define WEFT_NET_NOTE_BYTES 64    /* the most that goes with a put */

enum {
    WEFT_MEMORY_HOST = 1 << 0,
    WEFT_MEMORY_DEVICE = 1 << 1,
    WEFT_MEMORY_DMABUF = 1 << 2,
};

/** Strings belong to the component. */
struct weft_net_properties {
    size_t size; /* set by the caller, who has zeroed the rest */
    const char *name;
    const char *pci_path; /* in sysfs; NULL for a virtual device */
    unsigned memory;      /* WEFT_MEMORY_* that it sends and receives */
    int speed;            /* Mbit/s */
    int max_recvs;
    size_t max_bytes; /* of one message; at least 1 GiB */
    uint64_t guid;    /* equal for the ports of one card; 0 if unknown */
    int port;
    int max_links;       /* 0 if there is no limit to speak of */
    bool shares_regions; /* memory registered for one link costs the others nothing */
    bool has_rail;       /* the user gave the next two */
    int rail, plane;     /* -1 for one that was left out */
    int member_count;    /* 0 unless the device is fused */
    int members[WEFT_NET_MAX_MEMBERS];
    bool force_flush; /* receives need a flush even on a GPU that orders a NIC's writes */
};

/** One way that a link's data takes: from a port or interface here to one at the peer. */
struct weft_net_path {
    size_t size; /* set by the caller, who has zeroed the rest */
    char device[32], peer_device[32];
    char peer_host[64];
    bool usable;          /* false while it is down */
    double weight;        /* its share of the link's traffic, from 0 to 1 */
    double mbit;          /* the rate that it lately delivered at while busy; 0 if unmeasured */
    uint64_t bytes;       /* of this link */
    uint64_t retransmits; /* TCP segments, or on verbs the chunks that another path sent again */
    uint64_t failovers;   /* how often it was taken out of use */
};

/** What a sender needs to put into a range of the receiver's memory. It may be copied anywhere. */
struct weft_net_key {
    uint64_t opaque[8];
};

/** Where a put's data goes, and what the receiver is told. */
struct weft_net_put {
    struct weft_net_key key;
    uint64_t offset;  /* into the key's range */
    const void *note; /* host memory that needs no region; borrowed until the put is done */
    size_t note_bytes;
};

struct weft_net_ops {
    size_t size;
    bool within_host; /* reaches only ranks of the same host */

    weft_status (*devices)(void *context, int *count);

    /** WEFT_INVALID_USAGE for a device that does not exist. */
    weft_status (*properties)(void *context, int device, struct weft_net_properties *properties);

    /** The receiver listens, and fills @p handle for the sender. Each handle is distinct. */
    weft_status (*listen)(void *context, int device, void *handle, void **listener);

    /**
     * WEFT_OK with *link NULL means call again, with the same @p handle, in which connect may keep
     * its progress. A handle that listen did not make gives WEFT_INTERNAL_ERROR.
     */
    weft_status (*connect)(void *context, int device, void *handle, void **link);

    /** Release what an unfinished connect keeps in @p handle. NULL if it keeps nothing. */
    void (*cancel_connect)(void *context, void *handle);

    /** WEFT_OK with *link NULL means call again. The link outlives its listener. */
    weft_status (*accept)(void *listener, void **link);

    /** Both NULL if buffers need no registration. Deregistering NULL succeeds. */
    weft_status (*register_memory)(void *link, void *data, size_t bytes, unsigned memory,
                                   void **region);
    weft_status (*deregister_memory)(void *link, void *region);

    /**
     * Start a send; WEFT_OK with *request NULL means call again. @p data is borrowed until done.
     *
     * Sends go in order to the oldest open receive, each to its first unused buffer with an equal
     * @p tag. A send may finish before that receive exists. If there is no such buffer, either the
     * send never starts or the receiver's test gives WEFT_INVALID_USAGE; no data is delivered.
     * A send longer than its buffer is cut to fit.
     */
    weft_status (*send)(void *link, const void *data, size_t bytes, int tag, void *region,
                        void **request);

    /** One request for @p count buffers; more than max_recvs gives WEFT_INTERNAL_ERROR. */
    weft_status (*recv)(void *link, int count, void *const data[], const size_t bytes[],
                        const int tags[], void *const regions[], void **request);

    /**
     * Drive the request's link. Once *done, the request is freed and @p bytes, unless NULL, has one
     * size per buffer. Requests may be tested in any order. A lost peer is WEFT_REMOTE_ERROR.
     * A component that is within_host may leave it to the core to find that a peer was killed.
     */
    weft_status (*test)(void *request, bool *done, size_t bytes[]);

    /* These accept NULL, and links with untested requests. Finished sends are still delivered. */
    void (*close_send)(void *link);
    void (*close_recv)(void *link);
    void (*close_listen)(void *listener);

    /** Append a device that spreads its links over @p members. NULL if devices cannot be fused. */
    weft_status (*fuse)(void *context, int count, const int members[], int *device);

    /* The rest may be 0 or NULL. */

    /** Host buffers up to this size may come with a NULL region; the component copies them. */
    size_t unregistered_bytes;

    /** Whether the last send did not start because the oldest receive does not take its tag. */
    bool (*tag_was_refused)(void *link);

    /** As connect, in a traffic class of the fabric; -1 is the default one. */
    weft_status (*connect_in_class)(void *context, int device, int traffic_class, void *handle,
                                    void **link);

    /** Register the device memory at @p data, which lies @p offset into the DMA-BUF @p fd. */
    weft_status (*register_dmabuf)(void *link, void *data, size_t bytes, uint64_t offset, int fd,
                                   void **region);

    /**
     * Make what a finished receive wrote to device memory visible to the device. WEFT_OK with
     * *request NULL means that nothing is left to do. Its test writes no sizes.
     */
    weft_status (*flush)(void *link, int count, void *const data[], const size_t bytes[],
                         void *const regions[], void **request);

    /** A further table of this component, such as WEFT_CAST_EXTENSION; NULL if it has none such. */
    const void *(*extension)(const char *name);

    /**
     * Describe the link's path @p index, counted from 0; false if there is none such. Any thread
     * may call this while the link is open.
     */
    bool (*path)(void *link, int index, struct weft_net_path *path);

    /**
     * The link in the other direction that shares a connection with @p link, which came from
     * connect or accept. Ask at most once, and close both. The two have one caller at a time.
     */
    void *(*reverse)(void *link);

    /**
     * Append the device that a rank makes all its links on. As fuse, but no member is itself fused,
     * and the last @p standbys of them, best first, carry data only while none of the others can.
     * It may leave standbys out, and its properties are those of the others. The caller keeps a
     * DMA-BUF open while it is registered, so a standby need not register it until then.
     *
     * Without this call the core uses fuse, and failing that gives messages to the devices in turn.
     */
    weft_status (*bond)(void *context, int count, int standbys, const int members[], int *device);

    /**
     * Tell a receiving link, before it registers anything, that its writes to device memory may
     * have relaxed PCI ordering: no flush follows them, or this GPU's flushes cover them too.
     */
    void (*relax_writes)(void *link);

    /** As send, but the next send is likely to follow at once, so this may wait for it or a test.
     */
    weft_status (*send_more)(void *link, const void *data, size_t bytes, int tag, void *region,
                             void **request);

    /**
     * On a receiving link, let the sender put into a range of @p region, until that is
     * deregistered. After an error the link still works, and the data must be sent.
     */
    weft_status (*expose)(void *link, void *data, size_t bytes, void *region,
                          struct weft_net_key *key);

    /**
     * A one-sided send, which needs expose. It takes its turn among the sends, and matches a
     * receive of one buffer. That buffer gets only the note, and the receive is done once the data
     * is in the exposed range. Of puts that overlap, the later one's data stays. One that does not
     * fit the range gives WEFT_INVALID_ARGUMENT.
     */
    weft_status (*put)(void *link, const void *data, size_t bytes, int tag, void *region,
                       const struct weft_net_put *put, void **request);

    /**
     * Whether it would open with these settings on a machine that has RDMA NICs. `weft explain`
     * asks when it is given such a machine's file, and the component has declined to open here.
     */
    bool (*would_open_with_rdma)(const void *config);

    /**
     * Making a link or a region may wait for the GPU's kernels. The core then makes those of a
     * collective, a send or a receive before it launches the kernel, and on another thread.
     */
    bool waits_for_gpu;
};

#ifdef __cplusplus
}
#endif

#endif
