/* Which QPs are in use. A rail is the QPs between one port here and one at the peer. */
#ifndef WEFT_VERBS_RAIL_H
#define WEFT_VERBS_RAIL_H

#include "net_ib/link.h"

#define VERBS_RECOVERY_NS 200000000U /* between tries to bring a failed rail back */

static inline bool verbs_is_scheduled(const struct verbs_link *link, int qp)
{
    return link->schedule && qp < link->own_qp_count;
}

/** Whether a rail is usable that is no standby's. */
static inline bool verbs_has_own_rail(const struct verbs_link *link)
{
    for (int i = 0; i < link->own_qp_count; i++)
        if (link->usable[i])
            return true;
    return false;
}

bool verbs_on_one_rail(const struct verbs_qp *a, const struct verbs_qp *b);
void verbs_set_usable(struct verbs_link *link, int qp, bool usable);

/** The next usable QP in turn; a standby's if there is no other, and -1 in an outage. */
int verbs_link_next_qp(struct verbs_link *link);

/** Post @p count work requests, the last one signaled. A refusal fails the rail or the link. */
void verbs_rail_post(struct verbs_link *link, int qp, struct ibv_send_wr *first, int count);

/** Take the rail of @p qp out of use, or fail the link if that cannot be done. */
void verbs_rail_failed(struct verbs_link *link, int qp, const char *cause);

/** As that, for each rail of a port here. */
void verbs_member_failed(struct verbs_link *link, int member, const char *cause);

/** As that, but the last rail is kept: its retries may outlast the outage. */
void verbs_port_failed(struct verbs_link *link, int member);

/** Fail a link that has had no rail for too long. */
void verbs_check_outage(struct verbs_link *link, uint64_t now);

/** Nothing more will arrive on a QP that was stopped. */
void verbs_qp_drained(struct verbs_link *link, int qp);

#endif
