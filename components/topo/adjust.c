/* The P2P and GDR decisions, and the detours that they force on paths. */
#include "topo/machine.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "topo/bandwidth.h"
#include "topo/nics.h"

const char *machine_path_name(const struct machine *machine, enum path_type type)
{
    return topo_path_name(type, machine->nvidia);
}

static const struct element *first_cpu(const struct machine *machine)
{
    return machine->ends[NODE_CPU].items[0]->element;
}

enum path_type machine_p2p_level(const struct machine *machine)
{
    const struct element *cpu = first_cpu(machine);

    if (machine->rules.p2p_level != PATH_UNSET)
        return machine->rules.p2p_level;
    if (machine->nvidia)
        return topo_cpu_is_amd(cpu) && machine->by_rank.count <= 2 ? PATH_SYS : PATH_PXB;
    bool slow_across_roots = topo_cpu_is_intel(cpu) || topo_cpu_is_zhaoxin(cpu) ||
                             strcmp(element_text(cpu, ATTR_ARCH), "arm64") == 0;
    return slow_across_roots ? PATH_PXB : PATH_SYS;
}

static bool refuses(const struct node *gpu, const struct node *peer)
{
    char bus_id[TOPO_BUS_ID_BYTES];

    return strcasestr(element_text(gpu->element, ATTR_NO_P2P), topo_bus_text(peer->bus, bus_id));
}

bool machine_is_p2p_capable(const struct node *gpu, const struct node *peer)
{
    return !refuses(gpu, peer) && !refuses(peer, gpu);
}

bool machine_allows_p2p(const struct machine *machine, const struct node *gpu,
                        const struct node *peer)
{
    return path_between(gpu, peer)->type <= machine_p2p_level(machine) &&
           machine_is_p2p_capable(gpu, peer);
}

/* On Rome and Milan, slots whose bus numbers share the high digit are on one root complex. */
static bool shares_amd_root(const struct machine *machine, const struct node *gpu,
                            const struct node *nic)
{
    if (machine->nvidia || gpu->parent != gpu->cpu || nic->parent != gpu->cpu || nic->bus < 0 ||
        (gpu->bus >> 16 & 0xf) != (nic->bus >> 16 & 0xf))
        return false;
    const struct element *cpu = first_cpu(machine);
    long family = element_number(cpu, ATTR_FAMILYID, 0);
    return topo_cpu_is_amd(cpu) &&
           (family == 175 || (family == 143 && element_number(cpu, ATTR_MODELID, 0) >= 49));
}

/* Before Ampere, NCCL lets a NIC read a GPU only where no other GPU competes for its PCI link. */
static bool may_be_read(const struct machine *machine, const struct node *gpu)
{
    if (machine->rules.gdr_read >= 0)
        return machine->rules.gdr_read;
    if (!machine->nvidia || element_number(gpu->element, ATTR_SM, 0) >= 80)
        return true;
    for (int i = 0; i < machine->by_rank.count; i++)
        if (gpu->paths[NODE_GPU][i].type == PATH_FABRIC)
            return true;
    return machine->by_rank.count == 1;
}

bool machine_allows_gdr(const struct machine *machine, const struct node *gpu,
                        const struct node *port, bool sending)
{
    enum path_type level = machine->rules.gdr_level;
    enum path_type type = path_between(gpu, port)->type;

    if (!element_number(gpu->element, ATTR_GDR, 0) || !element_number(port->element, ATTR_GDR, 0) ||
        (sending && !may_be_read(machine, gpu)))
        return false;
    if (level == PATH_UNSET && shares_amd_root(machine, gpu, port->parent))
        level = PATH_PHB;
    else if (level == PATH_UNSET)
        level = machine->rules.gdr_c2c ? PATH_P2C : PATH_PXB;
    return type == PATH_PXN || type <= level; /* a relay is chosen only if it has GDR */
}

static void reroute(const struct node *from, const struct node *via, const struct node *to)
{
    const struct path *first = path_between(from, via);
    const struct path *second = path_between(via, to);

    *path_between(from, to) =
        (struct path){ MIN(first->bandwidth, second->bandwidth),
                       (uint16_t)(first->hops + second->hops), MAX(first->type, second->type) };
}

static void retype(const struct node *gpu, const struct node *port, enum path_type type)
{
    path_between(gpu, port)->type = path_between(port, gpu)->type = (uint8_t)type;
}

static void mark_c2c_ports(const struct machine *machine, const struct node *gpu, int *local)
{
    if (path_between(gpu, gpu->cpu)->type != PATH_C2C)
        return;
    int count = topo_local_set(machine, gpu, NODE_PORT, local);
    for (int i = 0; i < count; i++)
        if (gpu->paths[NODE_PORT][local[i]].type == PATH_PHB)
            retype(gpu, machine->ends[NODE_PORT].items[local[i]], PATH_P2C);
}

/* How many GPUs have a port @p distance away; with @p apply, those paths become PXB. */
static int pair_by_bus(const struct machine *machine, int64_t distance, bool apply)
{
    int paired = 0;

    for (int g = 0; g < machine->by_rank.count; g++) {
        const struct node *gpu = machine->by_rank.items[g];
        bool found = false;
        for (int p = 0; p < machine->ends[NODE_PORT].count; p++) {
            const struct node *port = machine->ends[NODE_PORT].items[p];
            if (port->parent->bus < 0 || llabs(port->parent->bus - gpu->bus) != distance)
                continue;
            found = true;
            if (apply)
                path_between(gpu, port)->type = PATH_PXB;
        }
        paired += found;
    }
    return paired;
}

/* Hyper-V hides the switches, but numbers a GPU and the NIC beside it a fixed distance apart. */
static void restore_hyperv_pairs(const struct machine *machine, int nhosts)
{
    static const int64_t distances[] = { 0x100000, 0x1000, 0xff00000 };
    int gpus = machine->by_rank.count;

    if (!element_number(machine->document->root, ATTR_HYPERV, 0) || gpus == 0 ||
        !topo_cpu_is_intel(first_cpu(machine)) ||
        (nhosts <= 1 && (gpus != 8 || machine->ends[NODE_PORT].count != 8)))
        return;
    const char *arch = machine->by_rank.items[0]->arch;
    if (strcmp(arch, "gfx942") != 0 && strcmp(arch, "gfx950") != 0)
        return;
    for (size_t i = 0; i < sizeof(distances) / sizeof(distances[0]); i++)
        if (pair_by_bus(machine, distances[i], false) == gpus) {
            pair_by_bus(machine, distances[i], true);
            return;
        }
}

/* The first of the port's local GPUs to be given it, channel by channel, if it can relay. */
static const struct node *relay_of(const struct machine *machine, const struct node *port,
                                   int *gpus, int *ports)
{
    const struct node *relay = NULL;
    int earliest = machine->ends[NODE_PORT].count;
    int count = topo_local_set(machine, port, NODE_GPU, gpus);

    for (int i = 0; i < count && earliest > 0; i++) {
        const struct node *gpu = machine->ends[NODE_GPU].items[gpus[i]];
        struct nic_choice choice = topo_choose_for_gpu(machine, gpu, machine->rules.policy, ports);
        for (int channel = 0; channel < MIN(choice.width, earliest); channel++)
            if (topo_channel_port(&choice, channel) == port->index) {
                earliest = channel;
                relay = gpu;
            }
    }
    enum path_type farthest = machine->rules.pxn_c2c ? PATH_P2C : PATH_PXB;
    bool fit = relay && path_between(relay, port)->type <= farthest &&
               machine_allows_gdr(machine, relay, port, true);
    return fit ? relay : NULL;
}

static void adjust_port(struct machine *machine, const struct node *port, const struct node *relay)
{
    for (int i = 0; i < machine->ends[NODE_GPU].count; i++) {
        const struct node *gpu = machine->ends[NODE_GPU].items[i];
        struct path *path = path_between(gpu, port);
        if (relay && path_between(gpu, relay)->type == PATH_FABRIC &&
            (path_between(relay, port)->bandwidth > path->bandwidth || path->type >= PATH_PHB)) {
            reroute(gpu, relay, port);
            path->type = PATH_PXN;
            machine->relayed = true;
        }
        if (path->type < PATH_PHB && !machine_allows_gdr(machine, gpu, port, false)) {
            reroute(gpu, gpu->cpu, port);
            reroute(port, gpu->cpu, gpu);
        }
    }
}

weft_status machine_adjust(struct machine *machine, int nhosts)
{
    const struct node_list *gpus = &machine->ends[NODE_GPU];
    const struct node_list *ports = &machine->ends[NODE_PORT];
    int *scratch = calloc((size_t)gpus->count + (size_t)ports->count + 1, sizeof(int));
    enum path_type p2p_level = machine_p2p_level(machine);

    if (!scratch)
        return machine_fail_memory(machine);
    for (int i = 0; i < gpus->count; i++) {
        for (int peer = 0; peer < gpus->count; peer++)
            if (gpus->items[i]->paths[NODE_GPU][peer].type > p2p_level ||
                !machine_is_p2p_capable(gpus->items[i], gpus->items[peer]))
                reroute(gpus->items[i], gpus->items[peer]->cpu, gpus->items[peer]);
        mark_c2c_ports(machine, gpus->items[i], scratch);
    }
    restore_hyperv_pairs(machine, nhosts);
    for (int i = 0; i < ports->count; i++)
        adjust_port(machine, ports->items[i],
                    machine->rules.pxn
                        ? relay_of(machine, ports->items[i], scratch, scratch + gpus->count)
                        : NULL);
    free(scratch);
    return WEFT_OK;
}
