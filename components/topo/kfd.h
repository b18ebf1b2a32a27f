/* What AMD's kernel driver shows in sysfs. */
#ifndef WEFT_TOPO_KFD_H
#define WEFT_TOPO_KFD_H

#include "topo/document.h"

/** Whether the driver knows @p gpu. If so, and it has no links yet, add its xGMI links. */
bool kfd_describe_gpu(struct document *document, struct element *gpu);

#endif
