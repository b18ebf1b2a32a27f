/*
 * The meeting point that an id names. Ranks report their addresses over short connections; when
 * all have, rank 0 gets the table and the rendezvous closes.
 */
#ifndef WEFT_WIREUP_RENDEZVOUS_H
#define WEFT_WIREUP_RENDEZVOUS_H

#include "wireup/protocol.h"

/**
 * Serve at @p address, on a thread that ends by itself. A port of 0 is filled in. @p
 * first_release_mark is the id's.
 */
weft_status weft_rendezvous_open(struct weft_address *address, uint64_t first_release_mark);

#endif
