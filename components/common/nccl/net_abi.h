/*
 * The binary interface of NCCL's and RCCL's net plugins, versions 8 to 12. A plugin exports one
 * table per version, as the data symbol ncclNetPlugin_vN. Results have weft_status's values.
 */
#ifndef WEFT_COMMON_NCCL_NET_ABI_H
#define WEFT_COMMON_NCCL_NET_ABI_H

#include <weft/weft.h>

#define NCCL_NET_HANDLE_BYTES 128
#define NCCL_NET_MAX_REQUESTS 32 /* that a host may count on, per link */
#define NCCL_NET_UNSET (-1)      /* a traffic class, rail, plane or attribute */

#define NCCL_NET_DEVICE_HOST 0 /* the offload_type of a device that needs no help from kernels */

/* A host may put this in *request before irecv, when it does not need the completion. */
#define NCCL_NET_OPTIONAL_COMPLETION ((void *)1)

enum {
    NCCL_MEMORY_HOST = 1,
    NCCL_MEMORY_DEVICE = 2,
    NCCL_MEMORY_DMABUF = 4,
};

/* RCCL puts an ERROR in front of these from some 2.27 release on, so that each is one higher. */
enum {
    NCCL_LEVEL_VERSION = 1,
    NCCL_LEVEL_WARN,
    NCCL_LEVEL_INFO,
    NCCL_LEVEL_ABORT,
    NCCL_LEVEL_TRACE,
};

enum {
    NCCL_TOPIC_INIT = 0x1,
    NCCL_TOPIC_NET = 0x10,
    NCCL_TOPIC_ENV = 0x80,
};

typedef void nccl_logger(int level, unsigned long topics, const char *file, int line,
                         const char *format, ...);
typedef weft_status nccl_profiler(void **event, int type, void *handle, int64_t plugin, void *data);

struct nccl_net_config {
    int traffic_class;
};

struct nccl_net_attributes {
    struct {
        int32_t most_peers, fewest_peers, most_flows, fewest_flows;
    } send, recv;
    uint32_t operation, algorithm, protocol;
};

/* Properties */

struct nccl_members_v9 {
    int count;
    int devices[4];
};

struct nccl_members_v12 {
    int count;
    int devices[8];
};

#define NCCL_PROPERTIES_HEAD                                                                       \
    const char *name, *pci_path;                                                                   \
    uint64_t guid;                                                                                 \
    int memory, shares_regions

#define NCCL_PROPERTIES_BODY                                                                       \
    int speed, port;                                                                               \
    float latency;                                                                                 \
    int max_links, max_recvs, offload_type, offload_version

struct nccl_properties_v8 {
    NCCL_PROPERTIES_HEAD;
    NCCL_PROPERTIES_BODY;
};

/** Also version 10's. */
struct nccl_properties_v9 {
    NCCL_PROPERTIES_HEAD;
    int force_flush;
    NCCL_PROPERTIES_BODY;
    struct nccl_members_v9 members;
    size_t max_bytes, max_collective_bytes;
};

struct nccl_properties_v11 {
    NCCL_PROPERTIES_HEAD;
    int force_flush;
    NCCL_PROPERTIES_BODY;
    struct nccl_members_v9 members;
    size_t max_bytes, max_collective_bytes;
    int max_batch;
};

struct nccl_properties_v12 {
    NCCL_PROPERTIES_HEAD;
    int force_flush;
    NCCL_PROPERTIES_BODY;
    struct nccl_members_v12 members;
    size_t max_bytes, max_collective_bytes;
    int max_batch;
    int16_t rail, plane;
};

/* Tables. Two runs of calls are the same in every version. */

struct nccl_net_setup {
    /* On AINIC hosts, `offload` here and in connect points to something smaller: never touch it. */
    weft_status (*accept)(void *listener, void **link, void **offload);
    weft_status (*register_memory)(void *link, void *data, size_t bytes, int memory, void **region);
    weft_status (*register_dmabuf)(void *link, void *data, size_t bytes, int memory,
                                   uint64_t offset, int fd, void **region);
    weft_status (*deregister_memory)(void *link, void *region);
};

struct nccl_net_finish {
    weft_status (*flush)(void *link, int count, void **data, int *bytes, void **regions,
                         void **request);
    weft_status (*test)(void *request, int *done, int *bytes);
    weft_status (*close_send)(void *link);
    weft_status (*close_recv)(void *link);
    weft_status (*close_listen)(void *listener);
    weft_status (*offload_region)(void *link, void *region, void **on_device); /* or NULL */
    weft_status (*recv_consumed)(void *link, int count, void *request);        /* or NULL */
};

struct nccl_net_v8 {
    const char *name;
    weft_status (*init)(nccl_logger *logger);
    weft_status (*devices)(int *count);
    weft_status (*properties)(int device, struct nccl_properties_v8 *properties);
    weft_status (*listen)(int device, void *handle, void **listener);
    weft_status (*connect)(int device, void *handle, void **link, void **offload);
    struct nccl_net_setup setup;
    weft_status (*send)(void *link, void *data, int bytes, int tag, void *region, void **request);
    weft_status (*recv)(void *link, int count, void **data, int *bytes, int *tags, void **regions,
                        void **request);
    struct nccl_net_finish finish;
};

struct nccl_net_v9 {
    const char *name;
    weft_status (*init)(nccl_logger *logger);
    weft_status (*devices)(int *count);
    weft_status (*properties)(int device, struct nccl_properties_v9 *properties);
    weft_status (*listen)(int device, void *handle, void **listener);
    weft_status (*connect)(int device, void *handle, void **link, void **offload);
    struct nccl_net_setup setup;
    weft_status (*send)(void *link, void *data, size_t bytes, int tag, void *region,
                        void **request);
    weft_status (*recv)(void *link, int count, void **data, size_t *bytes, int *tags,
                        void **regions, void **request);
    struct nccl_net_finish finish;
    weft_status (*fuse)(int *device, struct nccl_members_v9 *members); /* or NULL */
};

typedef weft_status nccl_send_v10(void *link, void *data, size_t bytes, int tag, void *region,
                                  void *profile, void **request);
typedef weft_status nccl_recv_v10(void *link, int count, void **data, size_t *bytes, int *tags,
                                  void **regions, void **profiles, void **request);

struct nccl_net_v10 {
    const char *name;
    weft_status (*init)(nccl_logger *logger, nccl_profiler *profiler);
    weft_status (*devices)(int *count);
    weft_status (*properties)(int device, struct nccl_properties_v9 *properties);
    weft_status (*listen)(int device, void *handle, void **listener);
    weft_status (*connect)(int device, struct nccl_net_config *config, void *handle, void **link,
                           void **offload);
    struct nccl_net_setup setup;
    nccl_send_v10 *send;
    nccl_recv_v10 *recv;
    struct nccl_net_finish finish;
    weft_status (*fuse)(int *device, struct nccl_members_v9 *members);
};

/* From version 11 on, init is called once per communicator and gives it a context. */
#define NCCL_NET_TABLE(properties_version, members_version)                                        \
    const char *name;                                                                              \
    weft_status (*init)(void **context, uint64_t id, struct nccl_net_config *config,               \
                        nccl_logger *logger, nccl_profiler *profiler);                             \
    weft_status (*devices)(int *count);                                                            \
    weft_status (*properties)(int device, struct nccl_properties_##properties_version *out);       \
    weft_status (*listen)(void *context, int device, void *handle, void **listener);               \
    weft_status (*connect)(void *context, int device, void *handle, void **link, void **offload);  \
    struct nccl_net_setup setup;                                                                   \
    nccl_send_v10 *send;                                                                           \
    nccl_recv_v10 *recv;                                                                           \
    struct nccl_net_finish finish;                                                                 \
    weft_status (*fuse)(int *device, struct nccl_members_##members_version *members);              \
    weft_status (*finalize)(void *context);                                                        \
    weft_status (*set_attributes)(void *context, struct nccl_net_attributes *attributes)

struct nccl_net_v11 {
    NCCL_NET_TABLE(v11, v9);
};

struct nccl_net_v12 {
    NCCL_NET_TABLE(v12, v12);
};

_Static_assert(sizeof(struct nccl_net_v8) == 152 && sizeof(struct nccl_net_v9) == 160 &&
                   sizeof(struct nccl_net_v10) == 160 && sizeof(struct nccl_net_v11) == 176 &&
                   sizeof(struct nccl_net_v12) == 176,
               "the tables have NCCL's sizes");
_Static_assert(sizeof(struct nccl_properties_v8) == 64 &&
                   sizeof(struct nccl_properties_v9) == 104 &&
                   sizeof(struct nccl_properties_v11) == 112 &&
                   sizeof(struct nccl_properties_v12) == 128 &&
                   offsetof(struct nccl_properties_v12, rail) == 124 &&
                   sizeof(struct nccl_net_attributes) == 44,
               "the structures have NCCL's sizes");

#endif
