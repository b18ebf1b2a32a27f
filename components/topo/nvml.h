/* NVIDIA's management library, which is loaded only where there are several of its GPUs. */
#ifndef WEFT_TOPO_NVML_H
#define WEFT_TOPO_NVML_H

#include "topo/document.h"

/** Whether NVML knows @p gpu. If so, add what it lacks: its model, links and refused peers. */
bool nvml_describe_gpu(struct document *document, struct element *gpu);

#endif
