/*
 * Remote memory access: puts, signals and waits. Where a rank has mapped a peer's window, it writes
 * there itself. Otherwise it stages the data, piece by piece, for a link that the peer's thread
 * serves.
 */
#ifndef WEFT_RMA_RMA_H
#define WEFT_RMA_RMA_H

#include "rma/state.h"

bool weft_rma_is_possible(const struct weft_comm *comm);

/** Collective on GPUs. It does nothing the second time, or where these calls are not possible. */
weft_status weft_rma_open(struct weft_comm *comm);

/** Let peers put into @p window. */
weft_status weft_rma_add_window(struct weft_comm *comm, struct weft_window *window);

/** The communicator's calls must have ended. */
void weft_rma_remove_window(struct weft_comm *comm, const struct weft_window *window);

/** Stop it while the control thread still runs. Both accept a communicator that has none. */
void weft_rma_stop(struct weft_comm *comm);
void weft_rma_close(struct weft_comm *comm);

#endif
