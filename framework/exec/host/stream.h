#ifndef WEFT_EXEC_HOST_STREAM_H
#define WEFT_EXEC_HOST_STREAM_H

#include "exec/host/batch.h"

/**
 * Issue @p batch and queue it on all its streams; it runs when it is first on every one. On success
 * the batch is left empty. If it blocks its caller, this returns when it has run, with its result.
 * @p ended, unless it is NULL, is called on a stream's thread once it has run.
 */
weft_status weft_streams_launch(struct weft_batch *batch, void (*ended)(struct weft_batch *batch));

#endif
