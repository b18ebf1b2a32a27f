/* The component's settings, and the rules that they come to. */
#ifndef WEFT_TOPO_CONFIG_H
#define WEFT_TOPO_CONFIG_H

#include <limits.h>
#include <weft/topo.h>

/* Nearest first. */
enum path_type {
    PATH_LOC,
    PATH_FABRIC, /* xGMI or NVLink */
    PATH_NVB,
    PATH_C2C,
    PATH_PIX,
    PATH_PXB,
    PATH_P2C,
    PATH_PXN,
    PATH_PHB,
    PATH_SYS,
    PATH_DIS,
    PATH_UNSET, /* as a level */
};

enum merge_level {
    MERGE_NONE,
    MERGE_CARD,
    MERGE_PIX,
    MERGE_PXB,
    MERGE_PHB,
    MERGE_SYS,
};

/* Any other policy is the N of MAX:N. */
#define POLICY_AUTO 0
#define POLICY_ALL INT_MAX
#define POLICY_NAME_BYTES 16

struct topo_config {
    const char *file, *dump_file;
    const char *netdevs_policy;
    bool standby_nics;
    const char *p2p_level, *gdr_level;
    int64_t p2p_disable;
    int64_t gdr_read;
    bool gdr_c2c;
    bool pxn_disable, pxn_c2c;
    int64_t channel_bandwidth, net_channels;
    int merge_level;
    int64_t merge_max;
    const char *fuse;
};

struct rules {
    int policy;
    enum path_type p2p_level, gdr_level;
    int gdr_read; /* -1 if unset */
    bool gdr_c2c;
    bool pxn, pxn_c2c;
    int channel_bandwidth, net_channels;
};

extern const struct weft_param topo_params[];

/** A bad value fails, unless it is in an NCCL variable: then it warns and counts as unset. */
weft_status topo_read_rules(const struct weft_services *services, const struct topo_config *config,
                            struct rules *rules);

/** Whether the value of @p key, such as "topo.file", is from one of NCCL's variables. */
bool topo_is_from_alias(const struct weft_services *services, const char *key);

const char *topo_path_name(enum path_type type, bool nvidia);
const char *topo_policy_name(int policy, char name[POLICY_NAME_BYTES]);

#endif
