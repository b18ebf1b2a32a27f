/* What a communicator's control thread does for diagnosis. The owner is the communicator. */
#ifndef WEFT_DIAGNOSIS_RESPONDER_H
#define WEFT_DIAGNOSIS_RESPONDER_H

#include "wireup/wire.h"

void *weft_respond(void *owner, const struct weft_frame *question, size_t *bytes);
void weft_respond_to_tick(void *owner);

#endif
