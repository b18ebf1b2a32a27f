#ifndef WEFT_API_ARGUMENTS_H
#define WEFT_API_ARGUMENTS_H

#include "comm/task.h"

/** Check a task as the application gave it, and resolve its operator. */
weft_status weft_check_arguments(struct weft_task *task);

#endif
