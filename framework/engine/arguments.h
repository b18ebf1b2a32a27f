#ifndef WEFT_ENGINE_ARGUMENTS_H
#define WEFT_ENGINE_ARGUMENTS_H

#include "engine/task.h"

/** Check a task as the application gave it, and resolve its operator. */
weft_status weft_check_arguments(struct weft_task *task);

/** Promise the host buffers of a checked call to the communicator's pins, until it ends. */
void weft_promise_buffers(const struct weft_task *task);

/** Refuse buffers that the communicator's GPU cannot reach, and note how peers reach the input. */
weft_status weft_examine_buffers(struct weft_task *task);

#endif
