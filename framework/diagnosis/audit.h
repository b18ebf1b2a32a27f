/*
 * Finds mismatches that stall nobody, as when two ranks both only send. Each rank compares its
 * calls with those of its parent in the tree now and then, and with more ranks as it leaves.
 */
#ifndef WEFT_DIAGNOSIS_AUDIT_H
#define WEFT_DIAGNOSIS_AUDIT_H

#include "comm/comm.h"

/** For the control thread, about once a second. A mismatch fails the communicator. */
void weft_audit_step(struct weft_comm *comm);

/**
 * After the last call has ended. It waits only a moment for a rank, but sits out a link's outage.
 */
weft_status weft_audit_finish(struct weft_comm *comm);

#endif
