/* Turns what hwloc knows, of this machine or from an export, into a document. */
#include "topo/document.h"

#include <errno.h>
#include <hwloc.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "topo/bandwidth.h"

#define VENDOR_AMD 0x1002
#define VENDOR_NVIDIA 0x10de

struct import {
    struct document *document;
    hwloc_topology_t topology;
    bool live;
    bool has_verbs;
    int gpus, ports;
};

static const char *info_above(hwloc_obj_t object, const char *name)
{
    const char *value = NULL;
    for (; object && !value; object = object->parent)
        value = hwloc_obj_get_info_by_name(object, name);
    return value;
}

static void add_x86_model(struct document *document, struct element *cpu, hwloc_obj_t core)
{
    const char *vendor = info_above(core, "CPUVendor");
    const char *family = info_above(core, "CPUFamilyNumber");
    const char *model = info_above(core, "CPUModelNumber");
    int number = family ? (int)strtol(family, NULL, 10) & 0xfff : 0;

    document_set(document, cpu, ATTR_VENDOR, "%s", vendor ? vendor : "unknown");
    /* The files count an extended family in sixteens, where the vendors count it in ones. */
    document_set(document, cpu, ATTR_FAMILYID, "%d",
                 number > 15 ? 15 + 16 * (number - 15) : number);
    document_set(document, cpu, ATTR_MODELID, "%d",
                 model ? (int)strtol(model, NULL, 10) & 0xfff : 0);
}

static void set_affinity(struct document *document, struct element *cpu, hwloc_const_cpuset_t set)
{
    document_set(document, cpu, ATTR_AFFINITY, "%s", "");
    for (int word = hwloc_bitmap_last(set) / 32; word >= 0 && !document->out_of_memory; word--) {
        const char *before = element_text(cpu, ATTR_AFFINITY);
        unsigned bits = 0;
        for (unsigned bit = 0; bit < 32; bit++)
            bits |= (unsigned)hwloc_bitmap_isset(set, 32 * (unsigned)word + bit) << bit;
        document_set(document, cpu, ATTR_AFFINITY, "%s%s%08x", before, *before ? "," : "", bits);
    }
}

static void add_cpu(struct import *import, hwloc_obj_t numa)
{
    struct document *document = import->document;
    hwloc_obj_t core = hwloc_get_next_obj_inside_cpuset_by_type(import->topology, numa->cpuset,
                                                                HWLOC_OBJ_PU, NULL);
    const char *arch = info_above(numa, "Architecture");
    struct element *cpu = numa->userdata = document_add(document, document->root, TAG_CPU);

    document_set(document, cpu, ATTR_NUMAID, "%d", MAX((int)numa->os_index, -1));
    set_affinity(document, cpu, numa->cpuset);
    if (arch && strncmp(arch, "ppc64", 5) == 0) {
        document_set(document, cpu, ATTR_ARCH, "ppc64");
    } else if (arch && strcmp(arch, "aarch64") == 0) {
        document_set(document, cpu, ATTR_ARCH, "arm64");
    } else {
        document_set(document, cpu, ATTR_ARCH, "%s", arch ? arch : "unknown");
        add_x86_model(document, cpu,
                      core ? core : hwloc_get_obj_by_type(import->topology, HWLOC_OBJ_PU, 0));
    }
}

static struct element *cpu_of(const struct import *import, hwloc_obj_t device)
{
    hwloc_obj_t near = hwloc_get_non_io_ancestor_obj(import->topology, device);
    hwloc_obj_t numa = hwloc_get_numanode_obj_by_os_index(
        import->topology, (unsigned)hwloc_bitmap_first(near->nodeset));
    return numa && numa->userdata ? numa->userdata : import->document->root->first;
}

static bool is_pci(hwloc_obj_t object)
{
    return object && (object->type == HWLOC_OBJ_PCI_DEVICE ||
                      (object->type == HWLOC_OBJ_BRIDGE &&
                       object->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI));
}

/* A bridge's upstream attributes lie where a device's do. */
static const char *bus_id_of(hwloc_obj_t object, char text[TOPO_BUS_ID_BYTES])
{
    const struct hwloc_pcidev_attr_s *pci = &object->attr->pcidev;
    return topo_bus_text(
        (int64_t)pci->domain << 20 | pci->bus << 12 | pci->dev << 4 | (pci->func & 0xf), text);
}

static long read_sysfs(hwloc_obj_t object, const char *leaf)
{
    char bus_id[TOPO_BUS_ID_BYTES];
    char text[96];

    snprintf(text, sizeof(text), "/sys/bus/pci/devices/%s/%s", bus_id_of(object, bus_id), leaf);
    FILE *file = fopen(text, "re");
    long number = file && fgets(text, sizeof(text), file) ? strtol(text, NULL, 10) : 0;
    if (file)
        fclose(file);
    return number == 255 ? 0 : number; /* what a device without a real link reports */
}

/* The lower of what the two ends can do. hwloc has the current speed, which drops when idle. */
static long link_limit(hwloc_obj_t object, const char *leaf)
{
    long own = read_sysfs(object, leaf);
    long above = is_pci(object->parent) ? read_sysfs(object->parent, leaf) : 0;
    return above ? MIN(own, above) : own;
}

/* An export has only the product of speed and width, so take the widest link that gives it. */
static void guess_link(float gigabytes, const struct pci_generation **best, long *best_width)
{
    float best_error = INFINITY;

    for (long width = 16; width >= 1 && gigabytes > 0; width /= 2)
        for (const struct pci_generation *each = topo_pci_generations; each->name; each++) {
            float error = fabsf(logf(each->wire_lane * (float)width / gigabytes));
            if (error < best_error - 0.03F) {
                best_error = error;
                *best = each;
                *best_width = width;
            }
        }
}

static void set_link(const struct import *import, struct element *pci, hwloc_obj_t object)
{
    const struct pci_generation *generation = NULL;
    long transfers = import->live ? link_limit(object, "max_link_speed") : 0;
    long width = import->live ? link_limit(object, "max_link_width") : 0;

    for (const struct pci_generation *each = topo_pci_generations; each->name; each++)
        if (strtol(each->name, NULL, 10) == transfers)
            generation = each;
    if (!generation)
        guess_link(object->attr->pcidev.linkspeed, &generation, &width);
    document_set(import->document, pci, ATTR_LINK_SPEED, "%s", generation ? generation->name : "");
    document_set(import->document, pci, ATTR_LINK_WIDTH, "%ld", width);
}

/* A switch is its upstream port, two levels above what hangs from it; root ports are nothing. */
static struct element *pci_element(const struct import *import, hwloc_obj_t object)
{
    struct document *document = import->document;
    const struct hwloc_pcidev_attr_s *ids = &object->attr->pcidev;
    char bus_id[TOPO_BUS_ID_BYTES];

    if (object->userdata)
        return object->userdata;
    bool switched = is_pci(object->parent) && is_pci(object->parent->parent);
    struct element *parent =
        switched ? pci_element(import, object->parent->parent) : cpu_of(import, object);
    struct element *pci = object->userdata = document_add(document, parent, TAG_PCI);
    document_set(document, pci, ATTR_BUSID, "%s", bus_id_of(object, bus_id));
    document_set(document, pci, ATTR_CLASS, "0x%04x00", ids->class_id);
    document_set(document, pci, ATTR_VENDOR, "0x%04x", ids->vendor_id);
    document_set(document, pci, ATTR_DEVICE, "0x%04x", ids->device_id);
    document_set(document, pci, ATTR_SUBSYSTEM_VENDOR, "0x%04x", ids->subvendor_id);
    document_set(document, pci, ATTR_SUBSYSTEM_DEVICE, "0x%04x", ids->subdevice_id);
    set_link(import, pci, object);
    return pci;
}

static bool is_gpu(hwloc_obj_t device)
{
    const struct hwloc_pcidev_attr_s *ids = &device->attr->pcidev;
    return (ids->vendor_id == VENDOR_AMD || ids->vendor_id == VENDOR_NVIDIA) &&
           (ids->class_id >> 8 == 0x03 || ids->class_id == 0x1200);
}

/* The number that the vendor's tools give it, if the export has that. */
static int device_number(hwloc_obj_t device, int fallback)
{
    for (hwloc_obj_t os = device->io_first_child; os; os = os->next_sibling)
        if (os->name && (strncmp(os->name, "rsmi", 4) == 0 || strncmp(os->name, "nvml", 4) == 0))
            return (int)strtol(os->name + 4, NULL, 10) & 0xffff;
    return fallback;
}

static void add_gpu(struct import *import, hwloc_obj_t device)
{
    static const struct {
        unsigned vendor, first, last;
        const char *gcn;
        int sm;
    } models[] = {
        { VENDOR_AMD, 0x66a0, 0x66af, "gfx906", 0 }, { VENDOR_AMD, 0x7388, 0x7390, "gfx908", 0 },
        { VENDOR_AMD, 0x7408, 0x7410, "gfx90a", 0 }, { VENDOR_AMD, 0x74a0, 0x74bf, "gfx942", 0 },
        { VENDOR_AMD, 0x75a0, 0x75bf, "gfx950", 0 }, { VENDOR_AMD, 0, 0xffff, "gfx", 0 },
        { VENDOR_NVIDIA, 0x15f0, 0x15ff, NULL, 60 }, { VENDOR_NVIDIA, 0x1d80, 0x1dff, NULL, 70 },
        { VENDOR_NVIDIA, 0x2080, 0x20ff, NULL, 80 }, { VENDOR_NVIDIA, 0x2200, 0x22ff, NULL, 86 },
        { VENDOR_NVIDIA, 0x2300, 0x237f, NULL, 90 }, { VENDOR_NVIDIA, 0x2900, 0x29ff, NULL, 100 },
        { VENDOR_NVIDIA, 0, 0xffff, NULL, 0 },
    };
    struct document *document = import->document;
    const struct hwloc_pcidev_attr_s *ids = &device->attr->pcidev;
    struct element *gpu = document_add(document, pci_element(import, device), TAG_GPU);
    int number = device_number(device, import->gpus++);
    size_t model = 0;

    while (models[model].vendor != ids->vendor_id || ids->device_id < models[model].first ||
           ids->device_id > models[model].last)
        model++;
    document_set(document, gpu, ATTR_DEV, "%d", number);
    document_set(document, gpu, ATTR_RANK, "%d", number);
    document_set(document, gpu, ATTR_SM, "%d", models[model].sm);
    document_set(document, gpu, ATTR_GDR, "1");
    if (models[model].gcn) {
        document_set(document, gpu, ATTR_GCN, "%s", models[model].gcn);
        document_set(document, gpu, ATTR_ARCH, "0");
    } else {
        document_set(document, document->root, ATTR_VERSION, "%d", TOPO_NCCL_VERSION);
    }
}

static bool is_port(hwloc_obj_t os, bool verbs)
{
    return os->type == HWLOC_OBJ_OS_DEVICE && os->name &&
           os->attr->osdev.type == (verbs ? HWLOC_OBJ_OSDEV_OPENFABRICS : HWLOC_OBJ_OSDEV_NETWORK);
}

/* hwloc knows no port's speed. The slot's is the best guess, and tells a service port apart. */
static void add_nic(struct import *import, hwloc_obj_t device)
{
    struct document *document = import->document;
    struct element *pci = pci_element(import, device);
    struct element *nic = document_add(document, pci, TAG_NIC);

    for (hwloc_obj_t os = device->io_first_child; os && nic; os = os->next_sibling) {
        if (!is_port(os, import->has_verbs))
            continue;
        struct element *net = document_add(document, nic, TAG_NET);
        document_set(document, net, ATTR_NAME, "%s", os->name);
        document_set(document, net, ATTR_DEV, "%d", import->ports++);
        document_set(document, net, ATTR_SPEED, "%d", (int)(8000 * topo_pci_bandwidth(pci)));
        document_set(document, net, ATTR_GDR, "%d", import->has_verbs);
    }
}

static hwloc_obj_t device_above(hwloc_obj_t object)
{
    while (object && object->type != HWLOC_OBJ_PCI_DEVICE)
        object = object->parent;
    return object;
}

/* Of one link, on hwloc's scale. */
#define XGMI_LINK_MEGABYTES 50000
#define NVLINK_MEGABYTES 25000

static void add_fabric_link(const struct import *import, enum tag tag, hwloc_obj_t from,
                            hwloc_obj_t to, uint64_t megabytes)
{
    struct document *document = import->document;
    hwloc_obj_t source = device_above(from);
    hwloc_obj_t target = device_above(to);
    uint64_t per_link = tag == TAG_XGMI ? XGMI_LINK_MEGABYTES : NVLINK_MEGABYTES;
    char bus_id[TOPO_BUS_ID_BYTES];

    struct element *gpu =
        source && source->userdata ? element_child(source->userdata, TAG_GPU) : NULL;
    if (!gpu || source == target || !megabytes)
        return;
    struct element *link = document_add(document, gpu, tag);
    document_set(document, link, ATTR_COUNT, "%d", (int)MIN(MAX(megabytes / per_link, 1), 255));
    document_set(document, link, ATTR_TCLASS, "%s",
                 !target          ? "0x068001"
                 : is_gpu(target) ? "0x030000"
                                  : "0x068000");
    if (target)
        document_set(document, link, ATTR_TARGET, "%s", bus_id_of(target, bus_id));
}

static struct hwloc_distances_s *matrix_named(const struct import *import, const char *name)
{
    struct hwloc_distances_s *matrix = NULL;
    unsigned count = 1;
    bool found = hwloc_distances_get_by_name(import->topology, name, &count, &matrix, 0) == 0;
    return found && count ? matrix : NULL;
}

/* GPUs of an xGMI hive that no link joins reach each other through a third, as if over one link. */
static void add_fabric(const struct import *import, enum tag tag, const char *name)
{
    struct hwloc_distances_s *bandwidths = matrix_named(import, name);
    struct hwloc_distances_s *hops = tag == TAG_XGMI ? matrix_named(import, "XGMIHops") : NULL;
    size_t count = bandwidths ? bandwidths->nbobjs : 0;

    for (size_t i = 0; i < count * count; i++) {
        hwloc_obj_t from = bandwidths->objs[i / count];
        hwloc_obj_t to = bandwidths->objs[i % count];
        hwloc_uint64_t there = 1;
        hwloc_uint64_t back;
        if (hops)
            hwloc_distances_obj_pair_values(hops, from, to, &there, &back);
        hwloc_uint64_t megabytes = bandwidths->values[i];
        add_fabric_link(import, tag, from, to, there > 1 ? XGMI_LINK_MEGABYTES : megabytes);
    }
    if (hops)
        hwloc_distances_release(import->topology, hops);
    if (bandwidths)
        hwloc_distances_release(import->topology, bandwidths);
}

static void convert(struct import *import)
{
    struct document *document = import->document;
    hwloc_topology_t topology = import->topology;
    const char *bios = info_above(hwloc_get_root_obj(topology), "DMIBIOSVersion");
    hwloc_obj_t each = NULL;

    document_set(document, document_add(document, NULL, TAG_SYSTEM), ATTR_VERSION, "%d",
                 TOPO_RCCL_VERSION);
    if (bios && strstr(bios, "Hyper-V UEFI Release") == bios)
        document_set(document, document->root, ATTR_HYPERV, "1");
    while ((each = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, each)))
        add_cpu(import, each);
    while ((each = hwloc_get_next_osdev(topology, each)))
        import->has_verbs |= is_port(each, true) && device_above(each);
    while (!document->out_of_memory && (each = hwloc_get_next_pcidev(topology, each))) {
        if (is_gpu(each))
            add_gpu(import, each);
        else if (each->attr->pcidev.class_id >> 8 == 0x02)
            add_nic(import, each);
    }
    /* hwloc gives all links one speed, so on this machine it is left to the driver. */
    if (!import->live)
        add_fabric(import, TAG_XGMI, "XGMIBandwidth");
    add_fabric(import, TAG_NVLINK, "NVLinkBandwidth");
    if (import->gpus > 1)
        document_set(document, document->root, ATTR_FABRIC, "unknown");
}

static int load(const struct import *import, const char *xml, size_t bytes)
{
    /* These start GPU runtimes or call on X servers, and add nothing that is used here. */
    static const char *const unwanted[] = { "cuda", "opencl", "gl", "levelzero" };
    hwloc_topology_t topology = import->topology;

    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_ALL);
    if (xml && hwloc_topology_set_xmlbuffer(topology, xml, (int)bytes + 1) != 0)
        return -1;
    for (size_t i = 0; !xml && i < sizeof(unwanted) / sizeof(unwanted[0]); i++)
        hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      unwanted[i]);
    /* This one would move the calling thread from core to core. */
    if (!xml)
        hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    return hwloc_topology_load(topology);
}

weft_status document_read_hwloc(struct document *document, const char *xml, size_t bytes)
{
    struct import import = { .document = document };
    weft_status status;

    document->from_hwloc = true;
    if (hwloc_topology_init(&import.topology) != 0)
        return document->services->fail(WEFT_SYSTEM_ERROR, errno, "cannot start hwloc");
    if (load(&import, xml, bytes) == 0) {
        import.live = hwloc_topology_is_thissystem(import.topology);
        convert(&import);
        status = document_status(document);
    } else if (xml) {
        status = document_refuse(document, 0,
                                 "hwloc refuses this export (HWLOC_XML_VERBOSE=1 says why); export "
                                 "the machine again with lstopo 2");
    } else {
        status = document->services->fail(WEFT_SYSTEM_ERROR, errno,
                                          "hwloc cannot examine this machine; give a complete "
                                          "topo.file, or set WEFT_TOPO=^topo");
    }
    hwloc_topology_destroy(import.topology);
    return status;
}
