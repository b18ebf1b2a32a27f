#include "topo/nvml.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#define MOST_GPUS 64
#define MOST_LINKS 36

/* NVML's own numbers. Its calls return 0 on success. */
enum {
    LINK_SUPPORTS_P2P = 0,
    REMOTE_GPU = 0,
    REMOTE_POWER_CPU = 1,
    REMOTE_SWITCH = 2,
    P2P_READ = 0,
    P2P_WRITE = 1,
    P2P_OK = 0,
};

struct pci_info {
    char short_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
};

static struct {
    int (*init)(void);
    int (*count)(unsigned *count);
    int (*handle)(unsigned index, void **device);
    int (*pci)(void *device, struct pci_info *pci);
    int (*capability)(void *device, int *major, int *minor);
    int (*link_can)(void *device, unsigned link, int what, unsigned *answer);
    int (*link_state)(void *device, unsigned link, int *is_up);
    int (*link_remote)(void *device, unsigned link, struct pci_info *pci);
    int (*p2p)(void *device, void *peer, int access, int *status);
    int (*link_remote_type)(void *device, unsigned link, int *type); /* NULL in older drivers */
} nvml;

/* Each question is a system call, so a process asks them all once. */
static struct nvml_gpu {
    void *handle;
    int64_t bus;
    int sm;
    uint64_t refused; /* a bit for each GPU of this table */
    int nlinks;
    struct nvml_link {
        int type;
        int64_t bus;
    } links[MOST_LINKS];
} gpus[MOST_GPUS];
static int ngpus;

static bool load(void)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);

    if (!library)
        return false;
    nvml.link_remote_type = dlsym(library, "nvmlDeviceGetNvLinkRemoteDeviceType");
    return (nvml.init = dlsym(library, "nvmlInit_v2")) &&
           (nvml.count = dlsym(library, "nvmlDeviceGetCount_v2")) &&
           (nvml.handle = dlsym(library, "nvmlDeviceGetHandleByIndex_v2")) &&
           (nvml.pci = dlsym(library, "nvmlDeviceGetPciInfo_v3")) &&
           (nvml.capability = dlsym(library, "nvmlDeviceGetCudaComputeCapability")) &&
           (nvml.link_can = dlsym(library, "nvmlDeviceGetNvLinkCapability")) &&
           (nvml.link_state = dlsym(library, "nvmlDeviceGetNvLinkState")) &&
           (nvml.link_remote = dlsym(library, "nvmlDeviceGetNvLinkRemotePciInfo_v2")) &&
           (nvml.p2p = dlsym(library, "nvmlDeviceGetP2PStatus")) && nvml.init() == 0;
}

static int64_t bus_of(const struct pci_info *pci)
{
    return (int64_t)pci->domain << 20 | (pci->bus & 0xff) << 12 | (pci->device & 0xff) << 4;
}

static const struct nvml_gpu *gpu_at(int64_t bus)
{
    for (int i = 0; i < ngpus; i++)
        if (gpus[i].bus == bus)
            return &gpus[i];
    return NULL;
}

/* A switch may have no address that this machine sees, as in a virtual one. */
static void read_link(struct nvml_gpu *gpu, unsigned number)
{
    struct pci_info remote;
    struct nvml_link link;
    unsigned can = 0;
    int is_up = 0;

    if (nvml.link_can(gpu->handle, number, LINK_SUPPORTS_P2P, &can) != 0 || !can ||
        nvml.link_state(gpu->handle, number, &is_up) != 0 || !is_up)
        return;
    link.bus = nvml.link_remote(gpu->handle, number, &remote) == 0 ? bus_of(&remote) : -1;
    if (!nvml.link_remote_type || nvml.link_remote_type(gpu->handle, number, &link.type) != 0 ||
        link.type > REMOTE_SWITCH)
        link.type = gpu_at(link.bus) ? REMOTE_GPU : REMOTE_SWITCH;
    if (link.type != REMOTE_GPU || link.bus >= 0)
        gpu->links[gpu->nlinks++] = link;
}

/* With no answer, the accelerator's own check of peer access decides. */
static bool refuses(const struct nvml_gpu *gpu, const struct nvml_gpu *peer, int access)
{
    int status = P2P_OK;

    return gpu != peer && nvml.p2p(gpu->handle, peer->handle, access, &status) == 0 &&
           status != P2P_OK;
}

static void read_gpus(void)
{
    unsigned count = 0;

    if (!load() || nvml.count(&count) != 0)
        return;
    for (unsigned index = 0; index < count && ngpus < MOST_GPUS; index++) {
        struct nvml_gpu *gpu = &gpus[ngpus];
        struct pci_info pci;
        int version[2];
        if (nvml.handle(index, &gpu->handle) != 0 || nvml.pci(gpu->handle, &pci) != 0)
            continue;
        gpu->bus = bus_of(&pci);
        gpu->sm = nvml.capability(gpu->handle, &version[0], &version[1]) == 0
                      ? 10 * version[0] + version[1]
                      : 0;
        ngpus++;
    }
    for (struct nvml_gpu *gpu = gpus; gpu < gpus + ngpus; gpu++) {
        for (unsigned link = 0; link < MOST_LINKS; link++)
            read_link(gpu, link);
        for (int peer = 0; peer < ngpus; peer++)
            gpu->refused |= (uint64_t)(refuses(gpu, &gpus[peer], P2P_READ) ||
                                       refuses(gpu, &gpus[peer], P2P_WRITE))
                            << peer;
    }
}

bool nvml_describe_gpu(struct document *document, struct element *gpu)
{
    static const char *const classes[] = {
        [REMOTE_GPU] = "0x030200", [REMOTE_POWER_CPU] = "0x068001", [REMOTE_SWITCH] = "0x068000"
    };
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    char bus_id[TOPO_BUS_ID_BYTES];

    pthread_once(&once, read_gpus);
    const struct nvml_gpu *known = gpu_at(element_bus(gpu));
    if (!known)
        return false;
    document->services->log(WEFT_LOG_INFO, "NVML shows %d NVLinks of the sm_%d at %s",
                            known->nlinks, known->sm, topo_bus_text(known->bus, bus_id));
    if (!element_number(gpu, ATTR_SM, 0))
        document_set(document, gpu, ATTR_SM, "%d", known->sm);
    for (int i = element_child(gpu, TAG_NVLINK) ? known->nlinks : 0; i < known->nlinks; i++) {
        const struct nvml_link *link = &known->links[i];
        document_add_link(document, gpu, TAG_NVLINK, link->type == REMOTE_GPU ? link->bus : -1,
                          classes[(unsigned)link->type % 3]);
    }
    for (int peer = gpu->values[ATTR_NO_P2P] ? ngpus : 0; peer < ngpus; peer++)
        if (known->refused >> peer & 1)
            document_set(document, gpu, ATTR_NO_P2P, "%s%s%s", element_text(gpu, ATTR_NO_P2P),
                         gpu->values[ATTR_NO_P2P] ? "," : "",
                         topo_bus_text(gpus[peer].bus, bus_id));
    return true;
}
