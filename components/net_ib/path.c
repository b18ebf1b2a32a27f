#include "net_ib/path.h"

#include <stdio.h>

#include "net_ib/rail.h"

/* Rails are numbered in the order of their first QPs. */
static const struct verbs_qp *first_qp_of_rail(const struct verbs_link *link, int rail)
{
    for (const struct verbs_qp *qp = link->qps; qp < link->qps + link->qp_count; qp++) {
        const struct verbs_qp *first = link->qps;
        while (!verbs_on_one_rail(first, qp))
            first++;
        if (first == qp && rail-- == 0)
            return qp;
    }
    return NULL;
}

bool verbs_path(void *link, int index, struct weft_net_path *path)
{
    const struct verbs_link *self = link;
    const struct verbs_qp *first = first_qp_of_rail(self, index);
    int carriers = 0;
    int carriers_here = 0;

    if (!first)
        return false;
    const struct verbs_member *member = &self->members[first->member];
    const struct verbs_endpoint *peer = &self->peer.members[first->peer_member];
    snprintf(path->device, sizeof(path->device), "%s:%d", member->nic->name, member->port->number);
    snprintf(path->peer_device, sizeof(path->peer_device), "%s:%d", peer->name, peer->port);
    snprintf(path->peer_host, sizeof(path->peer_host), "%s", self->peer.host);
    for (const struct verbs_qp *qp = self->qps; qp < self->qps + self->qp_count; qp++) {
        bool is_usable = !qp->is_down;
        bool carries = is_usable && (qp < self->qps + self->own_qp_count || !carriers);
        carriers += carries;
        if (!verbs_on_one_rail(first, qp))
            continue;
        carriers_here += carries;
        path->usable |= is_usable;
        path->weight += qp->weight;
        path->mbit += qp->mbit;
        path->bytes += qp->bytes;
        path->retransmits += qp->resent;
    }
    path->failovers = first->failovers;
    if (!path->weight && carriers_here)
        path->weight = (double)carriers_here / carriers;
    return true;
}
