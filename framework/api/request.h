/* Batches on the host that their caller does not wait for. */
#ifndef WEFT_API_REQUEST_H
#define WEFT_API_REQUEST_H

#include "exec/host/batch.h"

/** Issue a checked batch that has no streams. On success it is left empty. */
weft_status weft_request_start(struct weft_batch *batch, weft_request **request);

/**
 * Run a checked batch on the NULL stream of communicators that must not block. If that takes long,
 * it goes on in the background, and they and this say WEFT_IN_PROGRESS.
 */
weft_status weft_run_without_blocking(struct weft_batch *batch);

#endif
