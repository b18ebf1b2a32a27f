#ifndef WEFT_WIREUP_ID_H
#define WEFT_WIREUP_ID_H

#include "wireup/protocol.h"

/** Unpack an id, refusing one that this Weft did not make. */
weft_status weft_id_read(const weft_unique_id *packed, struct weft_id *id);

#endif
