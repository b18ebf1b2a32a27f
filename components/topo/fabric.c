#include "topo/fabric.h"

#include "topo/kfd.h"
#include "topo/nvml.h"

static bool is_used_gpu(const struct element *element)
{
    return element->tag == TAG_GPU && element_number(element, ATTR_RANK, -1) >= 0;
}

static bool has_several_gpus(const struct document *document)
{
    const struct element *first = NULL;

    for (const struct element *each = document->root; each; each = element_after(each)) {
        if (is_used_gpu(each) && first && element_bus(each) != element_bus(first))
            return true;
        first = is_used_gpu(each) ? each : first;
    }
    return false;
}

void document_find_fabric(struct document *document, bool warns_if_unknown)
{
    bool is_known = true;

    if (!has_several_gpus(document))
        return;
    for (struct element *each = document->root; each; each = element_after(each))
        if (is_used_gpu(each))
            is_known &= kfd_describe_gpu(document, each) ||
                        (!*element_text(each, ATTR_GCN) && nvml_describe_gpu(document, each)) ||
                        each->first;
    if (is_known)
        element_unset(document->root, ATTR_FABRIC);
    else if (warns_if_unknown && document->root->values[ATTR_FABRIC])
        document->services->log(
            WEFT_LOG_WARN,
            "neither NVML (libnvidia-ml.so.1) nor /sys/class/kfd says how the GPUs are joined, so "
            "P2P goes by PCI distance; if they have NVLink or xGMI, set NCCL_P2P_LEVEL=SYS");
}
