/* Whether a GPU's driver lets ibv_reg_mr take GPU addresses. */
#ifndef WEFT_VERBS_PEER_MEMORY_H
#define WEFT_VERBS_PEER_MEMORY_H

#include "net_ib/library.h"

bool verbs_has_peer_memory(const struct verbs_library *verbs);

#endif
