/* The GPU that this process would use, and the NIC that a job would give it. */
#ifndef WEFT_CONFORMANCE_GPU_NIC_H
#define WEFT_CONFORMANCE_GPU_NIC_H

#include <weft/instance.h>
#include <weft/net.h>

struct gpu_nic {
    char net[32], name[64];
    bool gdr_receive, gdr_send; /* what the topology allows */
};

/** NULL if there is no GPU, or the settings choose the host. */
struct weft_instance *gpu_open_accel(void);

/** False if no net leads to other hosts. */
bool gpu_nic_find(struct gpu_nic *nic);

/** The device of @p net that is, or is the first port of, @p nic; 0 if it has none such. */
int gpu_nic_device(const struct gpu_nic *nic, const struct weft_net_ops *net, void *context);

#endif
