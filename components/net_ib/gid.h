/* Which of a port's GIDs to speak from. */
#ifndef WEFT_VERBS_GID_H
#define WEFT_VERBS_GID_H

#include <netinet/in.h>

#include "net_ib/config.h"
#include "net_ib/nic.h"

/** The leading bits of an IPv6 address, or of IPv4 mapped into one. No bits match everything. */
struct verbs_range {
    uint8_t address[16];
    int bits;
};

/** Parse "address/bits", or an empty text. */
bool verbs_range_parse(const char *text, struct verbs_range *range);
bool verbs_range_holds(const struct verbs_range *range, const union ibv_gid *gid);

bool verbs_gid_is_ipv4(const union ibv_gid *gid);
const char *verbs_gid_text(const union ibv_gid *gid, char text[INET6_ADDRSTRLEN]);

/** The LID by which other InfiniBand subnets reach the port, or 0. */
uint16_t verbs_gid_flid(const union ibv_gid *gid);

/** False if the port has none that the settings allow. */
bool verbs_gid_choose(const struct verbs_nic *nic, uint8_t port, const struct ibv_port_attr *attr,
                      const struct verbs_config *config, struct ibv_gid_entry *chosen);

/** Whether @p entry is still at its index. */
bool verbs_gid_is_in_place(const struct verbs_nic *nic, uint8_t port,
                           const struct ibv_gid_entry *entry);

/**
 * Find @p entry again, whose index changes when its interface restarts. If it is gone, find the one
 * of its kind that is most like it. False if there is none.
 */
bool verbs_gid_relocate(const struct verbs_nic *nic, uint8_t port, const struct ibv_port_attr *attr,
                        const struct verbs_config *config, struct ibv_gid_entry *entry);

#endif
