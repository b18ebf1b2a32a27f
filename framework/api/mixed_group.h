/*
 * Runs a group that has both jobs, such as a suspension, and calls that move data.
 *
 * They run in the order in which they were made, as they do on a rank that has no group. But one
 * thread may hold several ranks, and list all calls of one before those of the next. Their jobs
 * that wait for each other form a meeting, and run side by side. Each call keeps its place among
 * the jobs of its own rank.
 */
#ifndef WEFT_API_MIXED_GROUP_H
#define WEFT_API_MIXED_GROUP_H

#include "api/async_job.h"
#include "exec/host/batch.h"

typedef weft_status weft_batch_launcher(struct weft_batch *batch);

/** Takes @p jobs, and runs each to its end. They have noted how many calls came before them. */
weft_status weft_run_mixed_group(struct weft_async_job *jobs, const struct weft_batch *on_host,
                                 const struct weft_batch *on_gpus, weft_batch_launcher *launch);

#endif
