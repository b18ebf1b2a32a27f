/*
 * Which ranks watch each other over a lifeline. The ranks of one host need none, having beacons.
 * But they may all die at once, so every rank is watched from other hosts: by about four ranks,
 * which in a small job is all that there are.
 */
#ifndef WEFT_WIREUP_LIFELINES_H
#define WEFT_WIREUP_LIFELINES_H

#include "wireup/protocol.h"

#define WEFT_DIALED_LIFELINES 2

/** The ranks that @p rank dials a lifeline to, or -1. Each end watches the other. */
weft_status weft_choose_lifelines(const struct weft_member *table, int nranks, int rank,
                                  int chosen[WEFT_DIALED_LIFELINES]);

#endif
