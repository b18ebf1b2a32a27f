#ifndef WEFT_COMM_AGREE_H
#define WEFT_COMM_AGREE_H

#include "comm/comm.h"
#include "wireup/wireup.h"

/** Collective: learn the layout, keep the common components, choose NICs, build the table. */
weft_status weft_agree(struct weft_comm *comm, struct weft_wireup *wireup);

#endif
