#ifndef WEFT_DIAGNOSIS_SIGN_H
#define WEFT_DIAGNOSIS_SIGN_H

#include "comm/task.h"

/** Number a collective and keep its record, even if it is empty, so that ranks stay in step. */
void weft_task_sign(struct weft_task *task);

#endif
