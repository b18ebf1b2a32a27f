/* Makes and connects queue pairs. Calls that return an int return an errno. */
#ifndef WEFT_VERBS_QP_H
#define WEFT_VERBS_QP_H

#include "net_ib/link.h"

struct ibv_qp *verbs_rc_create(struct verbs_link *link, int member, struct ibv_qp_cap *cap);
void verbs_rc_destroy(const struct verbs_link *link, struct ibv_qp **qp); /* may be NULL; will be */
int verbs_rc_connect(const struct verbs_link *link, int member, struct ibv_qp *qp,
                     const struct verbs_endpoint *peer, uint32_t peer_qp, uint32_t psn,
                     struct ibv_ece *ece);
void verbs_endpoint_of(const struct verbs_link *link, int member, struct verbs_endpoint *endpoint);

/** A queue pair fit for place @p qp of the link, or NULL with errno set. */
struct ibv_qp *verbs_qp_create(struct verbs_link *link, int qp);
int verbs_qp_connect(struct verbs_link *link, int qp, uint32_t peer_qp);
void verbs_qp_set_state(struct verbs_link *link, int qp, enum ibv_qp_state state);
int verbs_qp_post_recvs(struct verbs_link *link, int qp, int count);

/** Fill a request that moves @p bytes between this end's control block and the peer's. */
void verbs_qp_address_control(const struct verbs_link *link, int qp, const void *local,
                              const void *as_at_peer, size_t bytes, struct ibv_send_wr *wr);

/** The first QP on @p member, or the link's first if that has none. */
int verbs_qp_of_member(const struct verbs_link *link, int member);

/** "mlx5_0:1 (address) to mlx5_2:1 (address) on host" */
const char *verbs_qp_name(const struct verbs_link *link, int qp, char *text, size_t size);

#endif
