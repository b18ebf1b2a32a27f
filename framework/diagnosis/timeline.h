/* A rank's calls as Trace Event JSON. trace_file.h says how it gets to the disk. */
#ifndef WEFT_DIAGNOSIS_TIMELINE_H
#define WEFT_DIAGNOSIS_TIMELINE_H

#include "comm/task.h"

struct weft_timeline;

/** *timeline stays NULL unless log.timeline is set, and can be written. */
weft_status weft_timeline_open(const struct weft_comm *comm, struct weft_timeline **timeline);

/** @p task has run, or been @p enqueued as a kernel, from @p since until now. */
void weft_timeline_add(struct weft_timeline *timeline, const struct weft_task *task, double since,
                       bool enqueued);

/** These accept NULL. */
void weft_timeline_flush(struct weft_timeline *timeline);
void weft_timeline_close(struct weft_timeline *timeline);

#endif
