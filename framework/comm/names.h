#ifndef WEFT_COMM_NAMES_H
#define WEFT_COMM_NAMES_H

#include <weft/coll.h>

#include "comm/record.h"

#define WEFT_CALL_TEXT_BYTES 256

/* Each gives "unknown" for a value out of range, as one from a peer may be. */
const char *weft_collective_name(unsigned collective);
const char *weft_type_name(unsigned type);
const char *weft_op_name(unsigned op);

/** As "reduce(count 8, int8, sum, root 0)". */
void weft_record_text(const struct weft_record *record, char text[WEFT_CALL_TEXT_BYTES]);

/** The same, and then ", collective number 7". */
void weft_numbered_record_text(const struct weft_record *record, char text[WEFT_CALL_TEXT_BYTES]);

#endif
