/*
 * Decides when Weft takes a communicator over. The ranks vote at a few calls, whose numbers are
 * fixed. If Weft already serves the group, that is all it takes. Starting it for a group takes
 * milliseconds, so that waits until every rank has seen enough use.
 */
#ifndef WEFT_OMPI_TAKEOVER_H
#define WEFT_OMPI_TAKEOVER_H

#include "module.h"

void takeover_init(struct module *self);

/**
 * For each call while the module has no lease. Returns whether it has one now. @p all_meet says
 * that no rank can end the call before all have begun it, in any MPI.
 */
bool takeover_consider(struct module *self, bool all_meet);

/** Count the bytes of a call that Weft would have served. */
void takeover_count_use(struct module *self, size_t bytes);

/** Collective, in a call that all ranks meet in: replace a lease that has ended. */
bool takeover_renew(struct module *self);

#endif
