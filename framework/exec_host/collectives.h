/* Runs a communicator's collectives, one at a time and in the order of their issue. */
#ifndef WEFT_EXEC_HOST_COLLECTIVES_H
#define WEFT_EXEC_HOST_COLLECTIVES_H

#include "exec_host/completion.h"
#include "exec_host/plan_runner.h"

/** All zero is ready for use. */
struct weft_collectives {
    struct weft_task_queue queue;
    struct weft_task *running; /* the first of the queue, once it has started */
    int peer;                  /* that it waits for */
    double since;              /* only for a timeline */
    struct weft_plan_runner plans;
    struct weft_proposal *proposal; /* the application's, or NULL */
};

/** Never blocks, except briefly to explain the error that it returns. */
weft_status weft_collectives_progress(struct weft_collectives *self, bool *moved);

#endif
