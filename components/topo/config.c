#include "topo/config.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#define FIELD(member) .name = #member, .offset = offsetof(struct topo_config, member)

const struct weft_param topo_params[] = {
    { FIELD(file), .type = WEFT_PARAM_TEXT, .aliases = "NCCL_TOPO_FILE",
      .help = "RCCL, NCCL or hwloc XML for this machine; what it leaves out is discovered." },
    { FIELD(dump_file), .type = WEFT_PARAM_TEXT, .aliases = "NCCL_TOPO_DUMP_FILE",
      .help = "Where rank 0, or `weft topo`, writes the topology that it used." },
    { FIELD(netdevs_policy), .type = WEFT_PARAM_TEXT, .default_text = "AUTO",
      .aliases = "NCCL_NETDEVS_POLICY",
      .help = "How many of its nearest NICs a rank uses: AUTO (its share), ALL or MAX:N." },
    { FIELD(standby_nics), .type = WEFT_PARAM_BOOL, .default_text = "true",
      .help = "Whether the host's other NICs stand in when all of a rank's own have failed." },
    { FIELD(p2p_level), .type = WEFT_PARAM_TEXT, .aliases = "NCCL_P2P_LEVEL",
      .help = "The farthest path, LOC to SYS, over which ranks access each other's memory." },
    { FIELD(p2p_disable), .type = WEFT_PARAM_INT, .default_text = "0", .max = 1,
      .aliases = "NCCL_P2P_DISABLE", .help = "1 means LOC, whatever p2p_level says." },
    { FIELD(gdr_level), .type = WEFT_PARAM_TEXT, .aliases = "NCCL_NET_GDR_LEVEL",
      .help = "The farthest path, LOC to SYS, over which a NIC accesses GPU memory." },
    { FIELD(gdr_read), .type = WEFT_PARAM_INT, .default_text = "-1", .min = -1, .max = 1,
      .aliases = "NCCL_NET_GDR_READ",
      .help = "Whether a NIC may also send from GPU memory: 0, 1, or -1 to go by the GPU." },
    { FIELD(gdr_c2c), .type = WEFT_PARAM_BOOL, .default_text = "true",
      .aliases = "NCCL_NET_GDR_C2C", .help = "Whether the default gdr_level includes P2C." },
    { FIELD(pxn_disable), .type = WEFT_PARAM_BOOL, .default_text = "true",
      .aliases = "NCCL_PXN_DISABLE",
      .help = "If false, `weft topo` shows paths through a relay GPU. Sends never relay." },
    { FIELD(pxn_c2c), .type = WEFT_PARAM_BOOL, .default_text = "false", .aliases = "NCCL_PXN_C2C",
      .help = "Whether a relay may reach its NIC at P2C." },
    { FIELD(channel_bandwidth), .type = WEFT_PARAM_INT, .default_text = "14", .min = 1,
      .max = 10000, .aliases = "NCCL_P2P_PER_CHANNEL_NET_BW",
      .help = "GB/s per channel, for the channel counts of `weft topo`." },
    { FIELD(net_channels), .type = WEFT_PARAM_INT, .default_text = "0", .max = 10000,
      .aliases = "NCCL_NCHANNELS_PER_NET_PEER",
      .help = "Replaces the channels per network peer of `weft topo`; 0 computes them." },
    { FIELD(merge_level), .type = WEFT_PARAM_CHOICE, .default_text = "PORT",
      .choices = "LOC,PORT,PIX,PXB,PHB,SYS", .aliases = "NCCL_NET_MERGE_LEVEL",
      .help = "NICs this near each other are fused into one; PORT is one card, LOC fuses none." },
    { FIELD(merge_max), .type = WEFT_PARAM_INT, .default_text = "4", .min = 1, .max = 64,
      .help = "The most NICs that merge_level fuses into one." },
    { FIELD(fuse), .type = WEFT_PARAM_LIST, .aliases = "NCCL_NET_FORCE_MERGE",
      .help = "NICs to fuse whatever their distance; each item is like mlx5_0+mlx5_1." },
    { 0 },
};

const char *topo_path_name(enum path_type type, bool nvidia)
{
    static const char *const names[] = { "LOC", "XGMI", "NVB", "C2C", "PIX", "PXB",
                                         "P2C", "PXN",  "PHB", "SYS", "DIS" };
    return type == PATH_FABRIC && nvidia ? "NVL" : names[type];
}

const char *topo_policy_name(int policy, char name[POLICY_NAME_BYTES])
{
    if (policy == POLICY_AUTO || policy == POLICY_ALL)
        return policy == POLICY_AUTO ? "AUTO" : "ALL";
    snprintf(name, POLICY_NAME_BYTES, "MAX:%d", policy);
    return name;
}

bool topo_is_from_alias(const struct weft_services *services, const char *key)
{
    bool alias;
    services->origin(services, key, &alias);
    return alias;
}

static weft_status reject(const struct weft_services *services, const char *key, const char *text,
                          const char *wanted, const char *fallback)
{
    bool alias;
    const char *place = services->origin(services, key, &alias);

    if (!alias)
        return services->fail(WEFT_INVALID_ARGUMENT, 0, "%s: %s must be %s, not \"%.76s\"", place,
                              key, wanted, text);
    services->log(WEFT_LOG_WARN, "%s must be %s, not \"%.76s\"; using %s", place, wanted, text,
                  fallback);
    return WEFT_OK;
}

#define WORD_BYTES 80

/* Without the spaces around it. One that is too long stays too long for any word. */
static const char *trim(const char *text, char word[WORD_BYTES])
{
    size_t length = strlen(text += strspn(text, " \t"));

    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    snprintf(word, WORD_BYTES, "%.*s", (int)length, text);
    return word;
}

static weft_status read_policy(const struct weft_services *services, const char *text, int *policy)
{
    static const char key[] = "topo.netdevs_policy";
    char *end = NULL;
    long most = strncasecmp(text, "MAX:", 4) == 0 ? strtol(text + 4, &end, 10) : 0;

    *policy = POLICY_AUTO;
    if (strcasecmp(text, "ALL") == 0)
        *policy = POLICY_ALL;
    else if (most > 0 && (!*end || topo_is_from_alias(services, key)))
        *policy = (int)MIN(most, POLICY_ALL - 1);
    else if (*text && strcasecmp(text, "AUTO") != 0)
        return reject(services, key, text, "AUTO, ALL or MAX:N with N above 0", "AUTO");
    return WEFT_OK;
}

static weft_status read_level(const struct weft_services *services, const char *key,
                              const char *text, enum path_type *level)
{
    static const enum path_type legacy[] = { PATH_LOC, PATH_PIX, PATH_PXB, PATH_PHB, PATH_SYS };
    char *end;
    unsigned long number = strtoul(text, &end, topo_is_from_alias(services, key) ? 0 : 10);

    *level = PATH_UNSET;
    if (isdigit((unsigned char)*text) && (!*end || topo_is_from_alias(services, key)))
        *level = legacy[MIN(number, 4)];
    for (enum path_type type = PATH_LOC; type <= PATH_SYS; type++)
        if (strcasecmp(text, topo_path_name(type, false)) == 0 ||
            strcasecmp(text, topo_path_name(type, true)) == 0)
            *level = type;
    if (*level != PATH_UNSET || !*text)
        return WEFT_OK;
    return reject(services, key, text,
                  "LOC, XGMI, NVL, NVB, C2C, PIX, PXB, P2C, PXN, PHB, SYS or 0 to 4",
                  "the default");
}

weft_status topo_read_rules(const struct weft_services *services, const struct topo_config *config,
                            struct rules *rules)
{
    *rules = (struct rules){ .gdr_read = (int)config->gdr_read,
                             .gdr_c2c = config->gdr_c2c,
                             .pxn = !config->pxn_disable,
                             .pxn_c2c = config->pxn_c2c,
                             .channel_bandwidth = (int)config->channel_bandwidth,
                             .net_channels = (int)config->net_channels };

    char word[WORD_BYTES];
    weft_status status = read_policy(services, trim(config->netdevs_policy, word), &rules->policy);
    if (status == WEFT_OK)
        status = read_level(services, "topo.p2p_level", trim(config->p2p_level, word),
                            &rules->p2p_level);
    if (status == WEFT_OK)
        status = read_level(services, "topo.gdr_level", trim(config->gdr_level, word),
                            &rules->gdr_level);
    if (config->p2p_disable)
        rules->p2p_level = PATH_LOC;
    return status;
}
