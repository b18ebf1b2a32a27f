/* Builds the graph of a document. */
#include "topo/machine.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "topo/bandwidth.h"

#define VENDOR_BROADCOM 0x1000

weft_status machine_fail_memory(const struct machine *machine)
{
    machine->document->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot hold the graph of %s",
                                      machine->document->source);
    return WEFT_SYSTEM_ERROR;
}

/* Links of one type between the same nodes add up. */
static bool link_one_way(struct node *from, struct node *to, enum path_type type, float bandwidth,
                         bool may_repeat)
{
    struct link *link = may_repeat ? from->links : NULL;

    while (link && (link->to != to || link->type != type))
        link = link->next;
    if (!link) {
        link = malloc(sizeof(*link));
        if (!link)
            return false;
        *link = (struct link){ .to = to, .type = type, .next = from->links };
        from->links = link;
    }
    link->bandwidth += bandwidth;
    return true;
}

static bool link_both_ways(struct node *a, struct node *b, enum path_type type, float bandwidth,
                           bool may_repeat)
{
    return link_one_way(a, b, type, bandwidth, may_repeat) &&
           link_one_way(b, a, type, bandwidth, may_repeat);
}

static struct node *add_node(struct machine *machine, enum node_kind kind,
                             const struct element *element, struct node *parent, float uplink)
{
    struct node *node = &machine->nodes[machine->count];
    const struct element *pci = kind == NODE_GPU || kind == NODE_NIC ? element->parent : element;

    *node = (struct node){ .kind = kind,
                           .id = machine->count++,
                           .element = element,
                           .bus = topo_bus_number(element_text(pci, ATTR_BUSID)),
                           .parent = parent,
                           .uplink = uplink };
    if (kind < END_KINDS) {
        node->index = machine->ends[kind].count;
        machine->ends[kind].items[machine->ends[kind].count++] = node;
    }
    return node;
}

static bool is_gpu_class(const char *class)
{
    return topo_starts_with(class, "0x03") || topo_starts_with(class, "0x120000");
}

static void add_nic(struct machine *machine, const struct element *nic, struct node *parent,
                    float uplink)
{
    struct node *node = add_node(machine, NODE_NIC, nic, parent, uplink);

    EACH(net, nic)
        if (*element_text(net, ATTR_DEV))
            add_node(machine, NODE_PORT, net, node, topo_port_bandwidth(net));
}

static weft_status add_gpu(struct machine *machine, const struct element *gpu, struct node *parent)
{
    static const enum attribute needed[] = { ATTR_DEV, ATTR_SM, ATTR_GDR };
    const char *gcn = element_text(gpu, ATTR_GCN);
    float uplink = topo_pci_bandwidth(gpu->parent);

    if (element_number(gpu, ATTR_RANK, -1) < 0) {
        add_node(machine, NODE_SLOT, gpu->parent, parent, uplink);
        return WEFT_OK;
    }
    for (size_t i = 0; i < sizeof(needed) / sizeof(needed[0]); i++)
        if (!*element_text(gpu, needed[i]))
            return document_refuse(machine->document, gpu->line,
                                   "<gpu> lacks the attribute %s; add it",
                                   topo_attribute_names[needed[i]]);

    struct node *node = add_node(machine, NODE_GPU, gpu, parent, uplink);
    if (!*gcn)
        snprintf(node->arch, sizeof(node->arch), "sm_%ld", element_number(gpu, ATTR_SM, 0));
    else
        snprintf(node->arch, sizeof(node->arch), "%s%.*s", *gcn >= '0' && *gcn <= '9' ? "gfx" : "",
                 (int)strspn(gcn, "0123456789abcdefghijklmnopqrstuvwxyz"),
                 strcmp(gcn, "910") == 0 ? "90a" : gcn);
    if (node->index == 0)
        machine->nvidia = !*gcn;
    return WEFT_OK;
}

static bool is_broadcom(const struct element *pci, long device, long subsystem_family)
{
    return element_number(pci, ATTR_VENDOR, 0) == VENDOR_BROADCOM &&
           element_number(pci, ATTR_SUBSYSTEM_VENDOR, 0) == VENDOR_BROADCOM &&
           element_number(pci, ATTR_DEVICE, 0) == device &&
           element_number(pci, ATTR_SUBSYSTEM_DEVICE, 0) >> 12 == subsystem_family;
}

/* One Broadcom chip shows as two levels of switch. A parent takes in one level only. */
static bool is_same_chip(const struct node *parent, const struct element *pci)
{
    const struct element *above = parent->element;

    return parent->kind == NODE_SWITCH && pci->parent == above &&
           ((is_broadcom(above, 0xc010, 0xa) && is_broadcom(pci, 0xc010, 0xa)) ||
            (is_broadcom(above, 0xc030, 0) && is_broadcom(pci, 0xc030, 1)));
}

static weft_status check_contents(const struct machine *machine, const struct element *pci)
{
    const char *class = element_text(pci, ATTR_CLASS);
    const struct element *first = NULL;

    EACH(child, pci) {
        const char *tag = topo_tag_names[child->tag];
        if (child->tag == TAG_PCILINK)
            continue;
        first = first ? first : child;
        if (child->tag != first->tag)
            return document_refuse(machine->document, child->line,
                                   "<%s> shares its <pci> with a <%s>; give each its own", tag,
                                   topo_tag_names[first->tag]);
        if (*class && ((child->tag == TAG_GPU && !is_gpu_class(class)) ||
                       (child->tag == TAG_NIC && !topo_starts_with(class, "0x02"))))
            return document_refuse(machine->document, child->line,
                                   "<%s> is in a <pci> of class %.20s; that of a GPU starts with "
                                   "0x03 or 0x120000, that of a NIC with 0x02",
                                   tag, class);
    }
    return WEFT_OK;
}

static weft_status add_pci(struct machine *machine, const struct element *pci, struct node *parent)
{
    const char *class = element_text(pci, ATTR_CLASS);
    float uplink = topo_pci_bandwidth(pci);
    weft_status status = check_contents(machine, pci);

    if (!pci->first && (!*class || is_gpu_class(class) || topo_starts_with(class, "0x02")))
        add_node(machine, NODE_SLOT, pci, parent, uplink);
    else if (!element_child(pci, TAG_GPU) && !element_child(pci, TAG_NIC) &&
             !is_same_chip(parent, pci))
        parent = add_node(machine, NODE_SWITCH, pci, parent, uplink);

    for (const struct element *child = pci->first; child && status == WEFT_OK; child = child->next)
        if (child->tag == TAG_PCI)
            status = add_pci(machine, child, parent);
        else if (child->tag == TAG_GPU)
            status = add_gpu(machine, child, parent);
        else if (child->tag == TAG_NIC)
            add_nic(machine, child, parent, uplink);
    return status;
}

static weft_status add_cpu(struct machine *machine, const struct element *cpu)
{
    struct node *node = add_node(machine, NODE_CPU, cpu, NULL, topo_cpu_bandwidth(cpu));
    weft_status status = WEFT_OK;

    for (const struct element *child = cpu->first; child && status == WEFT_OK; child = child->next)
        if (child->tag == TAG_PCI)
            status = add_pci(machine, child, node);
        else
            add_nic(machine, child, node, TOPO_LOCAL_BANDWIDTH);
    return status;
}

static enum path_type uplink_type(const struct node *node)
{
    if (node->kind == NODE_PORT)
        return PATH_LOC;
    if (node->parent->kind == NODE_CPU)
        return PATH_PHB;
    return node->kind == NODE_SWITCH ? PATH_PXB : PATH_PIX;
}

static bool link_fabric(struct machine *machine, struct node *gpu, const struct element *link)
{
    const char *far_end = element_text(link, ATTR_TCLASS);
    int64_t target = topo_bus_number(element_text(link, ATTR_TARGET));
    float count = (float)element_number(link, ATTR_COUNT, 0);
    float bandwidth =
        count * (link->tag == TAG_XGMI
                     ? topo_xgmi_bandwidth(gpu->arch)
                     : topo_nvlink_bandwidth(element_number(gpu->element, ATTR_SM, 0)));

    if (link->tag == TAG_C2C)
        bandwidth = count * (float)element_number(link, ATTR_BW, 0) / 1000;
    if (bandwidth == 0)
        return true;
    if (link->tag == TAG_C2C || topo_starts_with(far_end, "0x068001"))
        return link_both_ways(gpu, gpu->cpu, link->tag == TAG_C2C ? PATH_C2C : PATH_FABRIC,
                              bandwidth, true);
    if (!is_gpu_class(far_end)) {
        if (!machine->fabric)
            machine->fabric = add_node(machine, NODE_FABRIC, link, NULL, 0);
        return link_both_ways(gpu, machine->fabric, PATH_FABRIC, bandwidth, true);
    }
    for (int i = 0; target != gpu->bus && i < machine->ends[NODE_GPU].count; i++) {
        struct node *peer = machine->ends[NODE_GPU].items[i];
        if (peer->bus == target && !link_one_way(gpu, peer, PATH_FABRIC, bandwidth, true))
            return false;
    }
    return true;
}

static weft_status link_gpu(struct machine *machine, struct node *gpu)
{
    bool linked = true;

    for (gpu->cpu = gpu; gpu->cpu->parent;)
        gpu->cpu = gpu->cpu->parent;
    for (int i = 0; i < gpu->index; i++) {
        struct node *other = machine->ends[NODE_GPU].items[i];
        if (other->element->parent == gpu->element->parent)
            linked = linked && link_both_ways(gpu, other, PATH_LOC, TOPO_LOCAL_BANDWIDTH, false);
        else if (other->bus == gpu->bus)
            return document_refuse(machine->document, gpu->element->parent->line,
                                   "the GPU of line %lu has this busid too; give each its own",
                                   other->element->parent->line);
    }
    EACH(link, gpu->element) {
        if (is_gpu_class(element_text(link, ATTR_TCLASS)) &&
            topo_bus_number(element_text(link, ATTR_TARGET)) < 0)
            return document_refuse(machine->document, link->line,
                                   "<%s> to a GPU needs a target like 0000:1a:00.0",
                                   topo_tag_names[link->tag]);
        linked = linked && link_fabric(machine, gpu, link);
    }
    return linked ? WEFT_OK : machine_fail_memory(machine);
}

static bool link_switch(struct machine *machine, struct node *node)
{
    EACH(link, node->element) {
        int64_t target = topo_bus_number(element_text(link, ATTR_TARGET));
        struct node *end = machine->nodes + machine->count;
        struct node *other = link->tag == TAG_PCILINK ? machine->nodes : end;
        while (other < end && (other->kind != NODE_SWITCH || other->bus != target))
            other++;
        if (other < end && !link_one_way(node, other, PATH_LOC, TOPO_LOCAL_BANDWIDTH, false))
            return false;
    }
    return true;
}

static weft_status link_nodes(struct machine *machine)
{
    weft_status status = WEFT_OK;

    for (int i = 0; i < machine->count && status == WEFT_OK; i++) {
        struct node *node = &machine->nodes[i];
        if ((node->parent &&
             !link_both_ways(node, node->parent, uplink_type(node), node->uplink, false)) ||
            (node->kind == NODE_SWITCH && !link_switch(machine, node)))
            status = machine_fail_memory(machine);
        else if (node->kind == NODE_GPU)
            status = link_gpu(machine, node);
    }
    return status;
}

static int by_number(const void *left, const void *right, void *attribute)
{
    const struct node *a = *(struct node *const *)left;
    const struct node *b = *(struct node *const *)right;
    long first = element_number(a->element, *(enum attribute *)attribute, 0);
    long second = element_number(b->element, *(enum attribute *)attribute, 0);

    return first == second ? a->id - b->id : first < second ? -1 : 1;
}

/* Leaves the ends of @p kind in machine->by_rank, sorted by @p attribute. */
static weft_status sort_distinct(struct machine *machine, enum node_kind kind,
                                 enum attribute attribute)
{
    struct node **sorted = machine->by_rank.items;
    int count = machine->by_rank.count = machine->ends[kind].count;

    memcpy((void *)sorted, (void *)machine->ends[kind].items, (size_t)count * sizeof(void *));
    qsort_r((void *)sorted, (size_t)count, sizeof(void *), by_number, &attribute);
    for (int i = 1; i < count; i++) {
        const struct element *earlier = sorted[i - 1]->element;
        long number = element_number(earlier, attribute, 0);
        if (element_number(sorted[i]->element, attribute, 0) == number)
            return document_refuse(machine->document, sorted[i]->element->line,
                                   "%s %ld is on line %lu too; give each <%s> its own",
                                   topo_attribute_names[attribute], number, earlier->line,
                                   topo_tag_names[earlier->tag]);
    }
    return WEFT_OK;
}

static weft_status make_room(struct machine *machine)
{
    size_t elements = 0;
    size_t ends = 0;

    for (const struct element *each = machine->document->root; each; each = element_after(each)) {
        elements++;
        ends += each->tag == TAG_GPU || each->tag == TAG_NET || each->tag == TAG_CPU;
        if (ends > TOPO_MAX_ENDS)
            return document_refuse(
                machine->document, each->line,
                "more than %d GPUs, ports and NUMA nodes; describe one host only", TOPO_MAX_ENDS);
    }
    machine->nodes = calloc(elements + 1, sizeof(*machine->nodes));
    machine->by_rank.items = (struct node **)calloc((END_KINDS + 1) * ends + 1, sizeof(void *));
    if (!machine->nodes || !machine->by_rank.items)
        return machine_fail_memory(machine);
    for (size_t kind = 0; kind < END_KINDS; kind++)
        machine->ends[kind].items = machine->by_rank.items + (kind + 1) * ends;
    return WEFT_OK;
}

weft_status machine_build(struct machine *machine, const struct document *document)
{
    machine->document = document;
    weft_status status = make_room(machine);
    for (const struct element *cpu = document->root->first; cpu && status == WEFT_OK;
         cpu = cpu->next)
        status = add_cpu(machine, cpu);
    if (status == WEFT_OK)
        status = sort_distinct(machine, NODE_CPU, ATTR_NUMAID);
    if (status == WEFT_OK)
        status = sort_distinct(machine, NODE_GPU, ATTR_RANK);
    return status == WEFT_OK ? link_nodes(machine) : status;
}

void machine_free(struct machine *machine)
{
    for (int i = 0; i < machine->count; i++)
        while (machine->nodes[i].links) {
            struct link *link = machine->nodes[i].links;
            machine->nodes[i].links = link->next;
            free(link);
        }
    free(machine->nodes);
    free((void *)machine->by_rank.items);
    free(machine->path_table);
    *machine = (struct machine){ 0 };
}
