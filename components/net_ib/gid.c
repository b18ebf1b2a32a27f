#include "net_ib/gid.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ADDRESSABLE_GIDS 256 /* an address handle has one byte for the index */
#define IPV4_PREFIX_BITS 96

static const struct verbs_range ipv4 = { { [10] = 0xff, [11] = 0xff }, IPV4_PREFIX_BITS };
static const struct verbs_range link_local = { { 0xfe, 0x80 }, 10 };
static const struct verbs_range unset = { { 0 }, 128 };

/* From worst to best. A routable address of the other family beats a link-local one. */
enum score {
    USELESS,
    PRESENT,
    RIGHT_VERSION,
    ROUTABLE,
    RIGHT_FAMILY,
    IDEAL
};

bool verbs_range_parse(const char *text, struct verbs_range *range)
{
    const char *slash = strchr(text, '/');
    char address[INET6_ADDRSTRLEN];
    char *end;

    *range = (struct verbs_range){ .bits = 0 };
    if (!slash)
        return !*text;
    snprintf(address, sizeof(address), "%.*s", (int)(slash - text), text);
    if (inet_pton(AF_INET6, address, range->address) != 1) {
        *range = ipv4;
        if (inet_pton(AF_INET, address, range->address + IPV4_PREFIX_BITS / 8) != 1)
            return false;
    }
    long bits = strtol(slash + 1, &end, 10);
    if (end == slash + 1 || *end || bits < 0 || bits > 128 - range->bits)
        return false;
    range->bits += (int)bits;
    return true;
}

bool verbs_range_holds(const struct verbs_range *range, const union ibv_gid *gid)
{
    size_t whole = (size_t)range->bits / 8;
    int rest = range->bits % 8;

    return memcmp(range->address, gid->raw, whole) == 0 &&
           (!rest || (range->address[whole] ^ gid->raw[whole]) >> (8 - rest) == 0);
}

bool verbs_gid_is_ipv4(const union ibv_gid *gid)
{
    return verbs_range_holds(&ipv4, gid);
}

const char *verbs_gid_text(const union ibv_gid *gid, char text[INET6_ADDRSTRLEN])
{
    if (verbs_gid_is_ipv4(gid))
        return inet_ntop(AF_INET, gid->raw + IPV4_PREFIX_BITS / 8, text, INET6_ADDRSTRLEN);
    return inet_ntop(AF_INET6, gid->raw, text, INET6_ADDRSTRLEN);
}

uint16_t verbs_gid_flid(const union ibv_gid *gid)
{
    return (uint16_t)(gid->raw[4] << 8 | gid->raw[5]);
}

static bool read_gid(const struct verbs_nic *nic, uint8_t port, int64_t index,
                     struct ibv_gid_entry *entry)
{
    return nic->verbs.query_gid(nic->context, port, (uint32_t)index, entry, 0, sizeof(*entry)) ==
               0 &&
           !verbs_range_holds(&unset, &entry->gid);
}

static enum score score_of(const struct ibv_gid_entry *entry, const struct verbs_config *config,
                           const struct verbs_range *range)
{
    bool right_version = entry->gid_type ==
                         (config->roce_version == 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1);

    if (verbs_range_holds(&link_local, &entry->gid) || !verbs_range_holds(range, &entry->gid))
        return right_version ? RIGHT_VERSION : PRESENT;
    if (verbs_gid_is_ipv4(&entry->gid) == (config->address_family == VERBS_IPV4))
        return right_version ? IDEAL : RIGHT_FAMILY;
    return right_version ? ROUTABLE : PRESENT;
}

bool verbs_gid_choose(const struct verbs_nic *nic, uint8_t port, const struct ibv_port_attr *attr,
                      const struct verbs_config *config, struct ibv_gid_entry *chosen)
{
    enum score best = USELESS;
    struct verbs_range range;
    struct ibv_gid_entry entry;

    if (attr->link_layer != IBV_LINK_LAYER_ETHERNET)
        return (read_gid(nic, port, config->flid_gid_index, chosen) &&
                verbs_gid_flid(&chosen->gid)) ||
               read_gid(nic, port, 0, chosen);
    if (config->gid_index >= 0)
        return read_gid(nic, port, config->gid_index, chosen);

    verbs_range_parse(config->address_range, &range);
    for (int i = 0; i < attr->gid_tbl_len && i < ADDRESSABLE_GIDS && best != IDEAL; i++) {
        enum score score =
            read_gid(nic, port, i, &entry) ? score_of(&entry, config, &range) : USELESS;
        if (score > best) {
            best = score;
            *chosen = entry;
        }
    }
    return best != USELESS;
}

/* How many leading bits they share, or -1 if a peer of the one could not talk to the other. */
static int likeness(const struct ibv_gid_entry *a, const struct ibv_gid_entry *b)
{
    struct verbs_range prefix = { .bits = 128 };

    if (a->gid_type != b->gid_type || verbs_gid_is_ipv4(&a->gid) != verbs_gid_is_ipv4(&b->gid) ||
        verbs_range_holds(&link_local, &a->gid) != verbs_range_holds(&link_local, &b->gid))
        return -1;
    memcpy(prefix.address, a->gid.raw, sizeof(prefix.address));
    while (!verbs_range_holds(&prefix, &b->gid))
        prefix.bits--;
    return prefix.bits;
}

bool verbs_gid_is_in_place(const struct verbs_nic *nic, uint8_t port,
                           const struct ibv_gid_entry *entry)
{
    struct ibv_gid_entry now;
    return read_gid(nic, port, entry->gid_index, &now) && likeness(entry, &now) == 128;
}

bool verbs_gid_relocate(const struct verbs_nic *nic, uint8_t port, const struct ibv_port_attr *attr,
                        const struct verbs_config *config, struct ibv_gid_entry *entry)
{
    const struct ibv_gid_entry wanted = *entry;
    struct verbs_range range;
    struct ibv_gid_entry other;
    int best = -1;

    if (verbs_gid_is_in_place(nic, port, entry))
        return true;
    if (!verbs_range_parse(config->address_range, &range) ||
        !verbs_range_holds(&range, &wanted.gid))
        range.bits = 0;
    for (int i = 0; i < attr->gid_tbl_len && i < ADDRESSABLE_GIDS; i++) {
        if (read_gid(nic, port, i, &other) && verbs_range_holds(&range, &other.gid) &&
            likeness(&wanted, &other) > best) {
            best = likeness(&wanted, &other);
            *entry = other;
        }
    }
    return best >= 0;
}
