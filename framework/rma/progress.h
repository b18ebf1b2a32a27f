/* Moves the pieces of puts between the rings, the links and the windows. Hold the lock. */
#ifndef WEFT_RMA_PROGRESS_H
#define WEFT_RMA_PROGRESS_H

#include "rma/state.h"

/** Never blocks. After an error, progress->peer is the rank that it concerns. */
weft_status weft_rma_progress(struct weft_rma *rma, struct weft_progress *progress);

/** Drop what has come for a window and is not yet in it. Its signals stay. No kernel may run. */
void weft_rma_drop_pieces(struct weft_rma *rma, uint32_t window);

#endif
