#include "topo/merge.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_in_use(const struct element *element)
{
    return (element->tag == TAG_GPU && element_number(element, ATTR_RANK, -1) >= 0) ||
           (element->tag == TAG_NET && *element_text(element, ATTR_DEV));
}

const char *document_lack(const struct document *document, unsigned long *line)
{
    bool has_device = false;

    for (const struct element *each = document->root; each; each = element_after(each)) {
        *line = each->line;
        has_device |= is_in_use(each);
        if (each->tag == TAG_CPU && !each->values[ATTR_ARCH])
            return "a <cpu> has no arch";
        if (each->tag == TAG_PCI && (!each->values[ATTR_CLASS] || !each->values[ATTR_LINK_SPEED] ||
                                     !each->values[ATTR_LINK_WIDTH]))
            return "a <pci> has no class, link_speed or link_width";
    }
    *line = 0;
    return has_device ? NULL : "it has no <gpu> with a rank and no <net> with a dev";
}

static struct element *find_pci(const struct document *document, int64_t bus)
{
    struct element *each = bus < 0 ? NULL : document->root;
    while (each && (each->tag != TAG_PCI || topo_bus_number(element_text(each, ATTR_BUSID)) != bus))
        each = element_after(each);
    return each;
}

static struct element *find_net(const struct document *document, const char *name)
{
    struct element *each = document->root;
    while (each && (each->tag != TAG_NET || strcmp(element_text(each, ATTR_NAME), name) != 0))
        each = element_after(each);
    return each;
}

/* A fused port, "a+b", is where its first member is. */
static struct element *find_first_member(const struct document *document, const char *name)
{
    char first[128];
    snprintf(first, sizeof(first), "%.*s", (int)strcspn(name, "+"), name);
    return find_net(document, first);
}

/* The element of @p document that stands for the same NUMA node or PCI device as @p element. */
static struct element *find_match(const struct document *document, const struct element *element)
{
    if (element->tag == TAG_PCI)
        return find_pci(document, topo_bus_number(element_text(element, ATTR_BUSID)));
    EACH(cpu, document->root)
        if (element_number(cpu, ATTR_NUMAID, 0) == element_number(element, ATTR_NUMAID, 0))
            return cpu;
    return NULL;
}

bool document_covers(const struct document *document, const struct weft_topo_job *job)
{
    for (int i = 0; job->ports && i < job->nports; i++)
        if (!find_net(document, job->ports[i].name) &&
            !find_first_member(document, job->ports[i].name))
            return false;
    for (int i = 0; i < job->nranks; i++)
        if (*job->seats[i].bus_id && !find_pci(document, topo_bus_number(job->seats[i].bus_id)))
            return false;
    return true;
}

static struct element *graft(struct document *document, const struct element *live)
{
    struct element *match = find_match(document, live);
    if (match)
        return match;
    match = document_add(
        document, live->tag == TAG_CPU ? document->root : graft(document, live->parent), live->tag);
    document_fill(document, match, live);
    return match;
}

static void merge_gpu(struct document *document, struct element *pci, const struct element *live)
{
    struct element *gpu = element_child(pci, TAG_GPU);

    if (!gpu)
        gpu = document_add(document, pci, TAG_GPU);
    document_fill(document, gpu, live);
    if (gpu && !gpu->first)
        EACH(link, live)
            document_copy(document, gpu, link);
}

static void merge_nic(struct document *document, struct element *pci, const struct element *live)
{
    struct element *nic = element_child(pci, TAG_NIC);

    if (!nic)
        nic = document_add(document, pci, TAG_NIC);
    EACH(port, live) {
        struct element *net = find_net(document, element_text(port, ATTR_NAME));
        document_fill(document, net ? net : document_add(document, nic, TAG_NET), port);
    }
}

/* A NUMA node that only the file has is still made of this machine's processors. */
static void complete(struct document *document, struct element *element,
                     const struct document *live)
{
    const struct element *match = find_match(live, element);
    bool has_affinity = match || element->values[ATTR_AFFINITY];

    if (match && match->tag == TAG_PCI)
        element_unset(element, ATTR_CLASS);
    if (match || element->tag == TAG_CPU)
        document_fill(document, element, match ? match : live->root->first);
    if (!has_affinity)
        element_unset(element, ATTR_AFFINITY);
    if (element->tag != TAG_PCI || match)
        return;
    if (!element->values[ATTR_CLASS] && element_child(element, TAG_PCI))
        document_set(document, element, ATTR_CLASS, "0x060400");
    if (!element->values[ATTR_LINK_SPEED])
        document_set(document, element, ATTR_LINK_SPEED, "%s", "");
    if (!element->values[ATTR_LINK_WIDTH])
        document_set(document, element, ATTR_LINK_WIDTH, "0");
}

void document_merge(struct document *document, const struct document *live)
{
    document_fill(document, document->root, live->root);
    for (struct element *each = document->root; each; each = element_after(each)) {
        if (each->tag == TAG_CPU || each->tag == TAG_PCI)
            complete(document, each, live);
        else
            element_unset(each, each->tag == TAG_NET ? ATTR_DEV : ATTR_RANK);
    }
    for (const struct element *each = live->root; each; each = element_after(each)) {
        bool is_device = each->tag == TAG_GPU || each->tag == TAG_NIC;
        struct element *pci = is_device ? graft(document, each->parent) : NULL;
        if (each->tag == TAG_CPU)
            graft(document, each);
        else if (pci)
            (each->tag == TAG_GPU ? merge_gpu : merge_nic)(document, pci, each);
    }
}

/* A device may lie below its PCI function in sysfs, as virtio's do. */
static int64_t bus_in_path(const char *path)
{
    int64_t bus = -1;
    char part[32];

    while (path && *path) {
        size_t length = strcspn(path, "/");
        snprintf(part, sizeof(part), "%.*s", (int)length, path);
        bus = topo_bus_number(part) < 0 ? bus : topo_bus_number(part);
        path += length + (path[length] == '/');
    }
    return bus;
}

static struct element *add_net(struct document *document, const struct weft_topo_port *port)
{
    struct element *pci = find_pci(document, bus_in_path(port->pci_path));
    const struct element *member = find_first_member(document, port->name);
    struct element *nic = member ? member->parent : pci ? element_child(pci, TAG_NIC) : NULL;

    if (pci && !nic && !pci->first)
        nic = document_add(document, pci, TAG_NIC);
    if (!nic)
        nic = document_add(document, document->root->first, TAG_NIC);
    struct element *net = document_add(document, nic, TAG_NET);
    if (member && member->line && member->values[ATTR_GDR])
        document_set(document, net, ATTR_GDR, "%s", member->values[ATTR_GDR]);
    document_set(document, net, ATTR_NAME, "%s", port->name);
    return net;
}

void document_use_ports(struct document *document, const struct weft_topo_job *job)
{
    if (!job->ports || !document->root)
        return;
    for (struct element *each = document->root; each; each = element_after(each))
        if (each->tag == TAG_NET)
            element_unset(each, ATTR_DEV);
    for (int i = 0; i < job->nports; i++) {
        const struct weft_topo_port *port = &job->ports[i];
        struct element *net = find_net(document, port->name);
        if (net && !net->line && !net->values[ATTR_DEV])
            element_unset(net, ATTR_GDR);
        if (!net || net->values[ATTR_DEV]) /* the ports of a card may share its name */
            net = add_net(document, port);
        if (!net)
            return;
        /* A file's word stands; what came from hwloc was a guess. */
        document_set(document, net, ATTR_DEV, "%d", i);
        if (!net->line || !net->values[ATTR_SPEED])
            document_set(document, net, ATTR_SPEED, "%d", port->speed);
        if (!port->gdr || !net->values[ATTR_GDR])
            document_set(document, net, ATTR_GDR, "%d", port->gdr);
    }
}

/* A sandbox may hide the PCI bus. The job's GPU exists all the same, in a place unknown. */
static struct element *add_unseen_gpu(struct document *document, struct element *pci,
                                      const char *bus_id)
{
    document->services->log(WEFT_LOG_INFO, "%s shows no GPU at %s", document->source, bus_id);
    if (!document->root)
        return NULL;
    if (!pci) {
        pci = document_add(document, document->root->first, TAG_PCI);
        document_set(document, pci, ATTR_BUSID, "%s", bus_id);
        document_set(document, pci, ATTR_CLASS, "0x030000");
        document_set(document, pci, ATTR_LINK_SPEED, "%s", "");
        document_set(document, pci, ATTR_LINK_WIDTH, "0");
    }
    document_set(document, document->root, ATTR_FABRIC, "unknown");
    int others = 0;
    for (const struct element *each = document->root; each; each = element_after(each))
        others += each->tag == TAG_GPU;
    struct element *gpu = document_add(document, pci, TAG_GPU);
    document_set(document, gpu, ATTR_DEV, "%d", others);
    document_set(document, gpu, ATTR_SM, "0");
    document_set(document, gpu, ATTR_GDR, "1");
    return gpu;
}

void document_use_gpus(struct document *document, const struct weft_topo_job *job)
{
    if (job->nranks == 0 || topo_bus_number(job->seats[0].bus_id) < 0)
        return;
    for (struct element *each = document->root; each; each = element_after(each))
        element_unset(each, ATTR_RANK);
    for (int rank = 0; rank < job->nranks; rank++) {
        struct element *pci = find_pci(document, topo_bus_number(job->seats[rank].bus_id));
        struct element *first = pci ? element_child(pci, TAG_GPU) : NULL;
        struct element *gpu = first;
        while (gpu && (gpu->tag != TAG_GPU || gpu->values[ATTR_RANK]))
            gpu = gpu->next;
        if (!gpu)
            gpu = first ? document_copy(document, pci, first)
                        : add_unseen_gpu(document, pci, job->seats[rank].bus_id);
        document_set(document, gpu, ATTR_RANK, "%d", rank);
    }
}

static bool is_unused(const struct element *element)
{
    if (element->tag == TAG_GPU || element->tag == TAG_NET)
        return !is_in_use(element);
    if (element->tag != TAG_PCI && element->tag != TAG_NIC)
        return false;
    EACH(child, element)
        if (child->tag != TAG_PCILINK)
            return false;
    return true;
}

void document_drop_unused(struct document *document)
{
    element_prune(document->root, is_unused);
}

static bool is_of_another_host(const struct element *element)
{
    return element->tag == TAG_CPU &&
           strtoull(element_text(element, ATTR_HOST_HASH), NULL, 16) !=
               strtoull(element_text(element->parent->first, ATTR_HOST_HASH), NULL, 16);
}

bool document_keep_first_host(struct document *document)
{
    bool several = false;

    EACH(cpu, document->root)
        several |= is_of_another_host(cpu);
    if (several)
        element_prune(document->root, is_of_another_host);
    return several;
}
