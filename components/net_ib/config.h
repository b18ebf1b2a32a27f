/* The parameters that every verbs transport has. Their struct must begin its configuration. */
#ifndef WEFT_VERBS_CONFIG_H
#define WEFT_VERBS_CONFIG_H

#include <weft/cast.h>
#include <weft/component.h>

#define VERBS_MAX_QPS WEFT_CAST_MAX_QPS

enum verbs_family {
    VERBS_IPV4,
    VERBS_IPV6
};

struct verbs_config {
    const char *library, *hca, *address_range;
    bool disable, merge_nics, merge_vfs, pci_order;
    int64_t gid_index, roce_version, flid_gid_index;
    int address_family;
    bool subnet_aware;
    int64_t subnet_bits;
    int64_t qps_per_connection;
    bool split_data;
    uint64_t split_threshold;
    int64_t timeout, retry_count, pkey_index;
    int64_t connect_retries, connect_retry_ms;
    int64_t service_level, traffic_class, cts_traffic_class;
    int64_t adaptive_routing;
    uint64_t adaptive_threshold;
    bool relaxed_ordering, relaxed_gpu_writes, ece, inline_cts, flush_disable, async_errors;
    int64_t assume_peer_memory;
    bool failover, recovery;
};

/* clang-format off */
#define VERBS_PARAM(member, kind, fallback, variables, ...)                                        \
    { .name = #member, .type = WEFT_PARAM_##kind, .offset = offsetof(struct verbs_config, member), \
      .default_text = (fallback), .aliases = (variables), __VA_ARGS__ }

/** The rows of a parameter table, given the defaults in which the transports differ. */
#define VERBS_PARAMS(default_qps, default_split)                                                   \
    VERBS_PARAM(disable, BOOL, "false", "NCCL_IB_DISABLE", .help = "Use no RDMA device."),         \
    VERBS_PARAM(library, TEXT, "libibverbs.so.1", "NCCL_IBVERBS_LIB",                              \
        .help = "The verbs library to load."),                                                     \
    VERBS_PARAM(hca, LIST, "", "NCCL_IB_HCA",                                                      \
        .help = "Ports to use, as prefix[:port[:rail[:plane]]]; a leading ^ excludes, then a "     \
                "leading = matches whole names."),                                                 \
    VERBS_PARAM(pci_order, BOOL, "true", "NCCL_IB_DEVICE_PCI_ORDER",                               \
        .help = "Number the devices by PCI address, not in the driver's order."),                  \
    VERBS_PARAM(merge_nics, BOOL, "true", "NCCL_IB_MERGE_NICS",                                    \
        .help = "Allow several ports to be fused into one device."),                               \
    VERBS_PARAM(merge_vfs, BOOL, "true", "NCCL_IB_MERGE_VFS",                                      \
        .help = "Count a card's virtual functions as ports of that card."),                        \
    VERBS_PARAM(gid_index, INT, "-1", "NCCL_IB_GID_INDEX", .min = -1, .max = 255,                  \
        .help = "The RoCE GID to use; -1 picks a routable one for each port."),                    \
    VERBS_PARAM(roce_version, INT, "2", "NCCL_IB_ROCE_VERSION_NUM", .min = 1, .max = 2,            \
        .help = "The RoCE version to prefer when picking a GID."),                                 \
    VERBS_PARAM(address_family, CHOICE, "AF_INET", "NCCL_IB_ADDR_FAMILY",                          \
        .choices = "AF_INET,AF_INET6", .help = "The address family to prefer when picking a GID."),\
    VERBS_PARAM(address_range, TEXT, "", "NCCL_IB_ADDR_RANGE",                                     \
        .help = "Pick a GID within this address/bits."),                                           \
    VERBS_PARAM(flid_gid_index, INT, "1", "NCCL_IB_ROUTABLE_FLID_GID_INDEX", .max = 255,           \
        .help = "The InfiniBand GID that holds the LID for other subnets."),                       \
    VERBS_PARAM(subnet_aware, BOOL, "false", "NCCL_IB_SUBNET_AWARE_ROUTING",                       \
        .help = "A RoCE receiver swaps each port for one on the sender's subnet."),                \
    VERBS_PARAM(subnet_bits, INT, "24", "NCCL_IB_SUBNET_PREFIX_LEN", .min = 1, .max = 32,          \
        .help = "The length of an IPv4 subnet's prefix, for subnet_aware."),                       \
    VERBS_PARAM(qps_per_connection, INT, default_qps, "NCCL_IB_QPS_PER_CONNECTION", .min = 1,      \
        .max = VERBS_MAX_QPS, .help = "Queue pairs per link and port; the sender's value counts."),\
    VERBS_PARAM(split_data, BOOL, default_split, "NCCL_IB_SPLIT_DATA_ON_QPS",                      \
        .help = "Spread a message over all of its link's queue pairs."),                           \
    VERBS_PARAM(split_threshold, SIZE, "128", "RCCL_IB_SPLIT_DATA_THRESHOLD",                      \
        .help = "A smaller message is never split evenly."),                                       \
    VERBS_PARAM(timeout, INT, "20", "NCCL_IB_TIMEOUT", .max = 31,                                  \
        .help = "Wait 4.096 us times 2 to this power for an acknowledgement; 0 for ever."),        \
    VERBS_PARAM(retry_count, INT, "7", "NCCL_IB_RETRY_CNT", .max = 7,                              \
        .help = "Timeouts to sit out before a rail counts as failed."),                            \
    VERBS_PARAM(connect_retries, INT, "34", "NCCL_IB_MQP_RETRY_CNT", .max = 10000,                 \
        .help = "Times to try again when connecting a queue pair times out."),                     \
    VERBS_PARAM(connect_retry_ms, INT, "100", "NCCL_IB_MQP_RETRY_SLEEP_MSEC", .max = 60000,        \
        .help = "Wait this long before the first of those, and as much longer before each next."), \
    VERBS_PARAM(pkey_index, INT, "0", "NCCL_IB_PKEY", .max = 65535,                                \
        .help = "The index of the partition key."),                                                \
    VERBS_PARAM(service_level, INT, "-1", "NCCL_IB_SL", .min = -1, .max = 15,                      \
        .help = "The service level; -1 takes the communicator's class, or 0."),                    \
    VERBS_PARAM(traffic_class, INT, "-1", "NCCL_IB_TC", .min = -1, .max = 255,                     \
        .help = "The traffic class; -1 takes the communicator's class, or 0."),                    \
    VERBS_PARAM(cts_traffic_class, INT, "-1", "NCCL_IB_FIFO_TC", .min = -1, .max = 255,            \
        .help = "The traffic class of clear-to-send messages; -1 takes that of the data."),        \
    VERBS_PARAM(adaptive_routing, INT, "-1", "NCCL_IB_ADAPTIVE_ROUTING", .min = -2, .max = 1,      \
        .help = "1 lets the fabric reorder large writes; below 0, only on InfiniBand."),           \
    VERBS_PARAM(adaptive_threshold, SIZE, "8K", "NCCL_IB_AR_THRESHOLD",                            \
        .help = "Adaptive routing applies to larger messages."),                                   \
    VERBS_PARAM(relaxed_ordering, BOOL, "true", "NCCL_IB_PCI_RELAXED_ORDERING",                    \
        .help = "Register buffers with relaxed PCI ordering where the device has it."),            \
    VERBS_PARAM(relaxed_gpu_writes, BOOL, "false", "NCCL_IB_PCI_RELAXED_ORDERING",                 \
        .help = "Relax receives into GPU memory even where a flush may then pass them."),          \
    VERBS_PARAM(ece, BOOL, "true", "NCCL_IB_ECE_ENABLE",                                           \
        .help = "Negotiate the vendor's enhanced connection options."),                            \
    VERBS_PARAM(inline_cts, BOOL, "false", "NCCL_IB_USE_INLINE",                                   \
        .help = "Put clear-to-send messages in the work request itself."),                         \
    VERBS_PARAM(flush_disable, BOOL, "false", "NCCL_GDR_FLUSH_DISABLE",                            \
        .help = "Do not read back after receiving into GPU memory."),                              \
    VERBS_PARAM(assume_peer_memory, INT, "0", "RCCL_FORCE_ENABLE_GDRDMA", .min = -1, .max = 1,     \
        .help = "1 registers GPU addresses even if sysfs shows no peer-memory client."),           \
    VERBS_PARAM(async_errors, BOOL, "true", "NCCL_IB_RETURN_ASYNC_EVENTS",                         \
        .help = "Fail links on a fatal event of their device, and not only log it."),              \
    VERBS_PARAM(failover, BOOL, "true", "NCCL_IB_RESILIENCY_PORT_FAILOVER",                        \
        .help = "Move a failed rail's traffic to the other rails, or to a standby."),              \
    VERBS_PARAM(recovery, BOOL, "true", "NCCL_IB_RESILIENCY_PORT_RECOVERY",                        \
        .help = "Use a failed rail again when it returns.")
/* clang-format on */

#endif
