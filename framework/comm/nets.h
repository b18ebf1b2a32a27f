/* Which net component joins two ranks, from the lists that all ranks exchange. */
#ifndef WEFT_COMM_NETS_H
#define WEFT_COMM_NETS_H

#include "comm/comm.h"

/** How a component is named on a rank's info. Never 0. */
uint32_t weft_listed_name(const struct weft_module *module);

/** The index of @p module in a rank info's @p names, or -1. */
int weft_listed_index(const uint32_t names[WEFT_MAX_LISTED], const struct weft_module *module);

/** Fill @p nets, which is all zero, with the open net components. */
void weft_list_nets(const struct weft_runtime *runtime, struct weft_nets *nets);

/** Both ends get the same answer. NULL if nothing joins them. */
struct weft_module *weft_net_between(const struct weft_comm *comm, int peer);

#endif
