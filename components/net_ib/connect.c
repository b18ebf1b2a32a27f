/*
 * On RoCE the move to RTR looks up the peer's MAC address, and times out while that is unknown,
 * as when many links are made at once.
 */
#include "net_ib/connect.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "net_ib/error.h"
#include "net_ib/qp.h"
#include "net_ib/rail.h"

/* Where another rail can start, and recovery adds this one later. */
#define RETRIES_WITH_A_SPARE 2

static void give_up(struct verbs_link *link, int qp, int error)
{
    char cause[256];

    snprintf(cause, sizeof(cause),
             "cannot connect (%s); check that both ports are up and reach each other, and "
             "gid_index and pkey_index",
             strerror(error));
    verbs_rail_failed(link, qp, cause);
}

/* Each timeout blocks for a while, so a rail gets only one. Returns whether there was any. */
static bool try_each(struct verbs_link *link, bool timed_out[])
{
    bool any = false;

    for (int i = 0; i < link->qp_count && link->failure == WEFT_OK; i++) {
        if (!link->usable[i] || timed_out[i] || link->qps[i].qp->state == IBV_QPS_RTS)
            continue;
        int error = verbs_qp_connect(link, i, link->peer.qps[i].number);
        if (error && error != ETIMEDOUT)
            give_up(link, i, error);
        for (int j = 0; error == ETIMEDOUT && j < link->qp_count; j++)
            timed_out[j] |= verbs_on_one_rail(&link->qps[i], &link->qps[j]);
        any |= error == ETIMEDOUT;
    }
    return any;
}

static int64_t retries_allowed(const struct verbs_link *link, const bool timed_out[])
{
    bool holds_up_own_rail = false;

    for (int i = 0; i < link->own_qp_count; i++)
        holds_up_own_rail |= timed_out[i];
    if (!holds_up_own_rail && verbs_has_own_rail(link))
        return 0;
    for (int i = 0; i < link->qp_count && link->failover && link->config->recovery; i++)
        if (link->usable[i] && !timed_out[i] && link->peer.qps[i].is_usable)
            return MIN(link->config->connect_retries, RETRIES_WITH_A_SPARE);
    return link->config->connect_retries;
}

weft_status verbs_connect_qps(struct verbs_link *link)
{
    bool timed_out[VERBS_MAX_QPS] = { false };

    if (verbs_clock(CLOCK_MONOTONIC) < link->connect_at)
        return WEFT_IN_PROGRESS;
    if (try_each(link, timed_out) && link->failure == WEFT_OK &&
        link->connect_retries++ < retries_allowed(link, timed_out)) {
        int64_t wait_ms = link->connect_retries * link->config->connect_retry_ms;
        link->services->log(WEFT_LOG_INFO, "connecting to %s timed out; trying again in %lld ms",
                            link->peer.host, (long long)wait_ms);
        link->connect_at = verbs_clock(CLOCK_MONOTONIC) + (uint64_t)wait_ms * 1000000;
        return WEFT_IN_PROGRESS;
    }
    for (int i = 0; i < link->qp_count && link->failure == WEFT_OK; i++)
        if (timed_out[i] && link->usable[i])
            give_up(link, i, ETIMEDOUT);
    return verbs_link_status(link);
}
