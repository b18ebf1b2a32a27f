#ifndef WEFT_API_ARGUMENTS_H
#define WEFT_API_ARGUMENTS_H

#include "comm/task.h"

/** Check a task as the application gave it, and resolve its operator. */
weft_status weft_check_arguments(struct weft_task *task);

/** Keep the host buffers of a checked call in the communicator's mr_cache, until it ends. */
void weft_register_for_call(const struct weft_task *task);

/** Refuse buffers that the communicator's GPU cannot reach, and note how peers reach the input. */
weft_status weft_examine_buffers(struct weft_task *task);

#endif
