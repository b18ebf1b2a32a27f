#include "net_ib/address.h"

#include <string.h>

#include "net_ib/qp_status.h"

static bool query_active_port(const struct verbs_member *member, struct ibv_port_attr *attr)
{
    return !member->nic->is_dead &&
           verbs_nic_query_port(member->nic, member->port->number, attr, NULL) == 0 &&
           attr->state == IBV_PORT_ACTIVE;
}

bool verbs_port_is_up(const struct verbs_member *member)
{
    struct ibv_port_attr attr;
    return query_active_port(member, &attr);
}

bool verbs_address_is_stale(const struct verbs_member *member)
{
    struct ibv_port_attr attr;

    return !verbs_gid_is_in_place(member->nic, member->port->number, &member->gid) ||
           (query_active_port(member, &attr) && attr.lid != member->lid);
}

/* The search starts from the port's first GID, so that the port goes back to that if it can. */
bool verbs_address_renew(struct verbs_link *link, int member)
{
    struct verbs_member *self = &link->members[member];
    struct ibv_gid_entry found = self->port->gid;
    struct ibv_port_attr attr;

    if (!query_active_port(self, &attr))
        return false;
    if (!verbs_gid_relocate(self->nic, self->port->number, &attr, link->config, &found)) {
        found = self->gid;
        if (!verbs_gid_relocate(self->nic, self->port->number, &attr, link->config, &found))
            return false;
    }
    bool is_new =
        attr.lid != self->lid || memcmp(&found.gid, &self->gid.gid, sizeof(found.gid)) != 0;
    self->gid = found;
    self->lid = attr.lid;
    for (int i = 0; is_new && i < link->qp_count; i++)
        if (link->qps[i].member == member)
            verbs_announce_status(link, i);
    return true;
}
