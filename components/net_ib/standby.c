#include "net_ib/standby.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "net_ib/qp.h"
#include "net_ib/rail.h"

struct end {
    const struct verbs_endpoint *members;
    int count, own_count;
};

/* Ports of one name are taken to be on one switch, as they are in a cluster wired in rails. */
static int find_namesake(const struct verbs_endpoint *port, const struct verbs_endpoint *among,
                         int count)
{
    for (int i = 0; i < count; i++)
        if (strncmp(port->name, among[i].name, sizeof(port->name)) == 0 &&
            port->port == among[i].port)
            return i;
    return -1;
}

/* One on the standby's own switch, or else one that does not fail with the switches of its end. */
static int partner_of_standby(const struct end *here, const struct end *there)
{
    int namesake = find_namesake(&here->members[here->own_count], there->members, there->count);

    if (namesake >= 0)
        return namesake;
    for (int i = there->count - 1; i >= 0; i--)
        if (find_namesake(&there->members[i], here->members, here->own_count) < 0)
            return i;
    return there->count - 1;
}

int verbs_standby_rails(const struct verbs_link *link, struct verbs_rail rails[2])
{
    struct verbs_endpoint endpoints[WEFT_NET_MAX_MEMBERS] = { 0 };
    const struct end ours = { endpoints, link->member_count, link->own_member_count };
    const struct end theirs = { link->peer.members, (int)link->peer.member_count,
                                (int)(link->peer.member_count - link->peer.has_standby) };
    int count = 0;

    for (int i = 0; i < link->member_count; i++)
        verbs_endpoint_of(link, i, &endpoints[i]);
    for (int turn = 0; turn < 2 && link->failover; turn++) {
        bool is_ours = link->sends == (turn == 0); /* the sender's first */
        const struct end *end = is_ours ? &ours : &theirs;
        if (end->count == end->own_count)
            continue;
        int partner = partner_of_standby(end, is_ours ? &theirs : &ours);
        struct verbs_rail rail = { .member = is_ours ? end->own_count : partner,
                                   .peer_member = is_ours ? partner : end->own_count };
        if (!count || rail.member != rails[0].member || rail.peer_member != rails[0].peer_member)
            rails[count++] = rail;
    }
    return count;
}

bool verbs_standby_is_idle(const struct verbs_link *link)
{
    for (int i = 0; i < link->own_qp_count; i++)
        if (link->qps[i].failovers)
            return false;
    return true;
}

bool verbs_standby_register(struct verbs_link *link, int member, const struct verbs_part *part)
{
    struct verbs_region *region = part->region;
    struct verbs_nic *nic = link->members[member].nic;
    char cause[128];

    if (!region || (member < region->count && region->members[member]->nic == nic))
        return true;
    int error = member == region->count ? verbs_region_extend(region, nic) : EINVAL;
    if (!error)
        return true;
    snprintf(cause, sizeof(cause), "the standby cannot register a buffer (%s); check `ulimit -l`",
             strerror(error));
    link->members[member].is_unfit = true;
    link->wants_standby_keys = false;
    verbs_member_failed(link, member, cause);
    return false;
}
