/* Asks the GPUs' drivers for what hwloc seldom knows: NVLink and xGMI links, and P2P's limits. */
#ifndef WEFT_TOPO_FABRIC_H
#define WEFT_TOPO_FABRIC_H

#include "topo/document.h"

/**
 * For a document of this machine. A GPU that has links keeps them. The root's `fabric` is left
 * "unknown" only if some GPU has neither links nor a driver that answers.
 */
void document_find_fabric(struct document *document, bool warns_if_unknown);

#endif
