#ifndef WEFT_COMM_NAMES_H
#define WEFT_COMM_NAMES_H

#include <weft/coll.h>

/* Each gives "unknown" for a value out of range, as one from a peer may be. */
const char *weft_collective_name(unsigned collective);
const char *weft_type_name(unsigned type);
const char *weft_op_name(unsigned op);

#endif
