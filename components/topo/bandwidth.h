/* What each kind of link carries, in GB/s. The figures are RCCL's and NCCL's, not the wire's. */
#ifndef WEFT_TOPO_BANDWIDTH_H
#define WEFT_TOPO_BANDWIDTH_H

#include "topo/document.h"

#define TOPO_LOCAL_BANDWIDTH 5000.0F

struct pci_generation {
    const char *name; /* as sysfs has it */
    float lane, wire_lane;
};

/** Ends with a NULL name. */
extern const struct pci_generation topo_pci_generations[];

/** Of the link from a <pci> to its parent. */
float topo_pci_bandwidth(const struct element *pci);
float topo_port_bandwidth(const struct element *net);

/** Of the links from a <cpu> to the others. */
float topo_cpu_bandwidth(const struct element *cpu);

/** Of one link of a GPU. */
float topo_xgmi_bandwidth(const char *arch);
float topo_nvlink_bandwidth(long sm);

bool topo_cpu_is_amd(const struct element *cpu);
bool topo_cpu_is_intel(const struct element *cpu);
bool topo_cpu_is_zhaoxin(const struct element *cpu);

bool topo_starts_with(const char *text, const char *prefix);

/** NULL unless @p speed is one, as in "32 GT/s", "32.0GT/s PCIe" or "32". */
const struct pci_generation *topo_pci_generation_of(const char *speed);

#endif
