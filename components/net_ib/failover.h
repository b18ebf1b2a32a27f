/* Moves traffic off failed QPs, and brings them back. */
#ifndef WEFT_VERBS_FAILOVER_H
#define WEFT_VERBS_FAILOVER_H

#include "net_ib/link.h"

/** A read of the peer's status over @p qp has completed. */
void verbs_status_arrived(struct verbs_link *link, int qp);

/** Finish the sends that the status of a receiver that has closed covers. */
void verbs_apply_final_status(struct verbs_link *link);

/** Move failed QPs on. @p read_status asks for the peer's status, which also tests every QP. */
void verbs_failover_progress(struct verbs_link *link, bool read_status);

#endif
