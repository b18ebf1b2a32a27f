#ifndef WEFT_WIREUP_ID_H
#define WEFT_WIREUP_ID_H

#include "wireup/protocol.h"

/** Unpack an id, refusing one that this Weft did not make. */
weft_status weft_id_read(const weft_unique_id *packed, struct weft_id *id);

struct weft_runtime;

/** Open a rendezvous on the interfaces of @p runtime. */
weft_status weft_id_open(const struct weft_runtime *runtime, weft_unique_id *id);

/** Close the rendezvous of an id that will not be used, if it can be reached. */
void weft_id_dismiss(const weft_unique_id *id);

#endif
