/*
 * Runs a group that has both jobs, such as a suspension, and calls that move data.
 *
 * One thread may hold several ranks, so the jobs that must meet have to run side by side. The group
 * therefore runs in rounds. Round k has each communicator's calls that precede its job number k,
 * and then all the jobs of that number.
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
