#include <string.h>
#include <unistd.h>
#include <weft/accel.h>

#include "conformance/gpu_nic.h"
#include "doctor/checks.h"

#define TOPIC "GPU network"
#define TRIAL_BYTES (2 << 20)
#define NO_PEER_MEMORY "the NIC has no peer-memory client (nvidia_peermem, or amdkfd's)"

static bool exports_dmabufs(const struct weft_instance *accel)
{
    const struct weft_accel_ops *ops = accel->ops;
    void *memory = NULL;
    uint64_t offset;
    int fd = -1;

    bool exports = ops->memory->export_dmabuf &&
                   ops->memory->reserve(accel->context, WEFT_SPACE_EXCHANGE, TRIAL_BYTES,
                                        &memory) == WEFT_OK &&
                   ops->memory->export_dmabuf(accel->context, memory, TRIAL_BYTES, &fd, &offset);
    if (exports)
        close(fd);
    ops->memory->release(accel->context, WEFT_SPACE_EXCHANGE, memory);
    return exports;
}

static void judge(const struct gpu_nic *nic, unsigned memory, bool exports)
{
    const char *no_dmabuf =
        !(memory & WEFT_MEMORY_DMABUF)
            ? "the NIC's driver takes no DMA-BUF (it needs Linux 5.12 and rdma-core 34)"
        : !exports ? "the GPU's driver exports no DMA-BUF"
                   : NULL;
    const char *direct = no_dmabuf ? "peer memory" : "DMA-BUF";

    if (strcmp(nic->net, "tcp") == 0)
        say(FINE, TOPIC, "host staging over %s, as TCP cannot reach GPU memory", nic->name);
    else if (no_dmabuf && !(memory & WEFT_MEMORY_DEVICE))
        say(WARNING, TOPIC, "host staging over %s, as %s and " NO_PEER_MEMORY, nic->name,
            no_dmabuf);
    else if (!nic->gdr_receive)
        say(WARNING, TOPIC,
            "host staging over %s; %s would work, but the path to the GPU is beyond the GDR level; "
            "see `weft topo`, and NCCL_NET_GDR_LEVEL",
            nic->name, direct);
    else
        say(FINE, TOPIC, "%s over %s%s%s%s", direct, nic->name, no_dmabuf ? ", as " : "",
            no_dmabuf ? no_dmabuf : "",
            nic->gdr_send ? ""
                          : "; sends are staged on the host (NCCL_NET_GDR_READ=1 changes that)");
}

void check_gpu_network(void)
{
    struct weft_net_properties properties = { .size = sizeof(properties) };
    struct weft_instance *accel = gpu_open_accel();
    struct weft_instance *net = NULL;
    struct gpu_nic nic;

    if (accel && gpu_nic_find(&nic) && weft_instance_open("net", nic.net, NULL, &net) == WEFT_OK) {
        const struct weft_net_ops *ops = net->ops;
        ops->properties(net->context, gpu_nic_device(&nic, ops, net->context), &properties);
        judge(&nic, properties.memory, exports_dmabufs(accel));
    }
    weft_instance_close(net);
    weft_instance_close(accel);
}
