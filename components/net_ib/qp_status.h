/* What each end tells the other of its QPs. failover.c says how the two act on it. */
#ifndef WEFT_VERBS_QP_STATUS_H
#define WEFT_VERBS_QP_STATUS_H

#include "net_ib/link.h"

static inline bool verbs_qp_is_stopped(const struct verbs_qp *qp)
{
    return qp->epoch & 1;
}

/** Epochs wrap around. */
static inline int verbs_epochs_since(uint16_t epoch, uint16_t earlier)
{
    return (int16_t)(uint16_t)(epoch - earlier);
}

static inline int verbs_peer_lead(const struct verbs_qp *qp)
{
    return verbs_epochs_since(qp->peer_epoch, qp->epoch);
}

/** Of the status of all QPs. */
static inline size_t verbs_status_bytes(const struct verbs_link *link)
{
    return (size_t)link->qp_count * sizeof(struct verbs_qp_status);
}

void verbs_publish_status(struct verbs_link *link, int qp);

/** Publish, and have the peer's doorbell rung. */
void verbs_announce_status(struct verbs_link *link, int qp);

/** Take in a copy of the peer's status. */
void verbs_apply_peer_status(struct verbs_link *link, const struct verbs_qp_status status[]);

/** Send what has been announced over the link's socket too, which may be the only way left. */
void verbs_tell_status(struct verbs_link *link);

/** Take in what has come by the socket. The status of a peer that has closed is only kept. */
void verbs_hear_status(struct verbs_link *link);

/** Close the link's socket, after a receiver has sent its status over it. */
void verbs_send_final_status(struct verbs_link *link);

#endif
