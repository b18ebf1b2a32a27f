#include "comm/placement.h"

#include <sched.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/hash.h"
#include "comm/nets.h"

#define MBITS_PER_GB 8000

/* This rank's host, as the topo component is told of it. */
struct local_ranks {
    struct weft_comm *comm;
    const struct weft_module *topo;
    struct weft_topo_job job;
    int *ranks; /* the communicator's number for each of the job's */
    int own;
    bool only_explains; /* so the NICs stay as they were chosen */
};

/* A net's devices, of which some may be fused. */
struct devices {
    const struct weft_module *net;
    struct weft_topo_port *ports;
    int *numbers; /* the net's, per port */
    int count;
};

struct weft_module *weft_topo_of(const struct weft_runtime *runtime)
{
    size_t cursor = 0;
    return weft_runtime_next(runtime, WEFT_KIND_TOPO, &cursor);
}

weft_status weft_fail_no_topo(const struct weft_runtime *runtime)
{
    weft_status status = weft_runtime_require(runtime, WEFT_KIND_TOPO);
    return status != WEFT_OK ? status
                             : weft_fail(WEFT_INVALID_USAGE, 0,
                                         "no topo component is in use; see `weft info`, and build "
                                         "Weft with hwloc and expat");
}

/* -1 unless this thread is confined to one node. */
static int own_numa_node(void)
{
    unsigned node;
    cpu_set_t cpus;
    char path[64];

    if (syscall(SYS_getcpu, NULL, &node, NULL) != 0 ||
        sched_getaffinity(0, sizeof(cpus), &cpus) != 0)
        return -1;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &cpus))
            continue;
        snprintf(path, sizeof(path), "/sys/devices/system/node/node%u/cpu%zu", node, cpu);
        if (access(path, F_OK) != 0)
            return -1;
    }
    return (int)node;
}

void weft_seat_find(const struct weft_accel *accel, struct weft_topo_seat *seat)
{
    const char *bus_id = accel->properties.bus_id;

    *seat = (struct weft_topo_seat){ .numa = own_numa_node() };
    snprintf(seat->bus_id, sizeof(seat->bus_id), "%s", bus_id ? bus_id : "");
}

static weft_status describe_port(const struct weft_module *net, int device,
                                 struct weft_topo_port *port)
{
    struct weft_net_properties properties = { .size = sizeof(properties) };

    weft_status status = net->ops.net.properties(net->context, device, &properties);
    *port = (struct weft_topo_port){ .name = properties.name ? properties.name : net->name,
                                     .pci_path = properties.pci_path,
                                     .speed = properties.speed,
                                     .gdr = properties.memory &
                                            (WEFT_MEMORY_DEVICE | WEFT_MEMORY_DMABUF) };
    return status;
}

weft_status weft_ports_list(const struct weft_module *net, struct weft_topo_port **ports,
                            int *count)
{
    *ports = NULL;
    weft_status status = net->ops.net.devices(net->context, count);
    if (status != WEFT_OK)
        return status;
    if (*count < 1) {
        weft_fail(WEFT_INVALID_USAGE, 0, "%s has no device; leave it out with WEFT_NET=^%s",
                  net->name, net->name);
        return WEFT_INVALID_USAGE;
    }
    *ports = calloc((size_t)*count, sizeof(**ports));
    if (!*ports) {
        weft_fail_memory();
        return WEFT_SYSTEM_ERROR;
    }
    for (int i = 0; i < *count && status == WEFT_OK; i++)
        status = describe_port(net, i, &(*ports)[i]);
    return status;
}

/* Only a rank's first survey may dump, so that the file has the ports as they are before fusing. */
static weft_status survey_with(struct local_ranks *local, const struct devices *devices,
                               void **survey)
{
    local->job.ports = devices ? devices->ports : NULL;
    local->job.nports = devices ? devices->count : 0;
    local->job.can_fuse = devices && devices->net->ops.net.fuse;
    weft_status status = local->topo->ops.topo.survey(local->topo->context, &local->job, survey);
    local->job.may_dump = false;
    return status;
}

/* The group of port @p first gives way to one device. The numbers of the others become -1. */
static weft_status fuse_group(struct devices *devices, int first, const int leader[], bool listed,
                              int members[])
{
    const struct weft_module *net = devices->net;
    const char *name = devices->ports[first].name;
    int count = 0;
    int fused;

    for (int port = 0; port < devices->count; port++)
        if (leader[port] == first)
            members[count++] = port;
    if (count < 2)
        return WEFT_OK;
    weft_status status = net->ops.net.fuse(net->context, count, members, &fused);
    if (status != WEFT_OK && listed)
        return weft_while(status, "%s cannot fuse the list that has %s", net->name, name);
    if (status != WEFT_OK) {
        weft_log(WEFT_LOG_INFO, "not fusing %s with its neighbours: %s", name, weft_error_text());
        return WEFT_OK;
    }
    for (int i = 0; i < count; i++)
        devices->numbers[members[i]] = i ? -1 : fused;
    return describe_port(net, fused, &devices->ports[members[0]]);
}

static weft_status fuse_devices(struct local_ranks *local, struct devices *devices)
{
    const struct weft_topo_ops *ops = &local->topo->ops.topo;
    int count = devices->count;
    int *leader = calloc(2 * (size_t)count, sizeof(int));
    bool *listed = calloc((size_t)count, sizeof(bool));
    void *survey = NULL;

    weft_status status =
        leader && listed ? survey_with(local, devices, &survey) : weft_fail_memory();
    if (status == WEFT_OK && leader && listed) {
        status = ops->group_ports(survey, leader, listed);
        ops->release(survey);
        for (int first = 0; local->job.can_fuse && first < count && status == WEFT_OK; first++)
            status = fuse_group(devices, first, leader, listed[first], leader + count);
    }
    devices->count = 0;
    for (int port = 0; port < count; port++) {
        devices->ports[devices->count] = devices->ports[port];
        devices->numbers[devices->count] = devices->numbers[port];
        devices->count += devices->numbers[port] >= 0;
    }
    free(leader);
    free(listed);
    return status;
}

static struct weft_nic nic_of(const struct weft_topo_port *port, int device, bool receives,
                              bool sends)
{
    struct weft_nic nic = { .device = device, .gdr = { receives, sends } };
    snprintf(nic.name, sizeof(nic.name), "%s", port->name);
    return nic;
}

static int device_of(const struct devices *devices, int port)
{
    return devices->numbers ? devices->numbers[port] : port;
}

static weft_status check_port(const struct local_ranks *local, const struct devices *devices,
                              int port)
{
    if (port >= 0 && port < devices->count)
        return WEFT_OK;
    return weft_fail(WEFT_INTERNAL_ERROR, 0, "%s chose port %d of %d; report it to its makers",
                     local->topo->path, port, devices->count);
}

static weft_status add_standbys(const struct local_ranks *local, const struct devices *devices,
                                const struct weft_topo_nics *chosen, struct weft_nics *nics)
{
    for (int i = 0; i < MIN(chosen->standby_count, WEFT_MAX_STANDBYS); i++) {
        int port = chosen->standbys[i];
        weft_status status = check_port(local, devices, port);
        if (status != WEFT_OK)
            return status;
        nics->standbys[nics->standby_count++] =
            nic_of(&devices->ports[port], device_of(devices, port), false, false);
    }
    return WEFT_OK;
}

/* A rail is a port's place among those of its host, unless the user has numbered them. */
static int rail_of(const struct devices *devices, int port)
{
    struct weft_net_properties properties = { .size = sizeof(properties) };

    if (devices->net)
        devices->net->ops.net.properties(devices->net->context, device_of(devices, port),
                                         &properties);
    return properties.has_rail && properties.rail >= 0 ? properties.rail : port;
}

static void count_port(const struct weft_topo_port *port, int rail, struct weft_nics *nics)
{
    nics->rail = nics->count ? nics->rail : rail;
    nics->mbits += MAX(port->speed, 0);
    nics->key += (uint32_t)weft_hash_text(port->name);
}

static weft_status examine_port(const struct local_ranks *local, void *survey,
                                const struct devices *devices, int port, struct weft_nic *nic)
{
    struct weft_topo_reach reach = { .size = sizeof(reach) };

    weft_status status = check_port(local, devices, port);
    if (status != WEFT_OK)
        return status;
    if (devices->ports[port].gdr && *local->job.seats[local->own].bus_id)
        status = local->topo->ops.topo.reach_port(survey, local->own, port, &reach);
    *nic = nic_of(&devices->ports[port], device_of(devices, port), reach.direct, reach.capable);
    return status;
}

static weft_status list_rails(const struct local_ranks *local, void *survey,
                              const struct devices *devices, struct weft_nics *nics)
{
    weft_status status = WEFT_OK;

    for (int port = 0; port < MIN(devices->count, WEFT_MAX_RAILS) && status == WEFT_OK; port++) {
        struct weft_rail_nic *each = &nics->of_host[nics->of_host_count++];
        each->rail = rail_of(devices, port);
        status = examine_port(local, survey, devices, port, &each->nic);
    }
    return status;
}

static weft_status add_nic(const struct local_ranks *local, void *survey,
                           const struct devices *devices, int port, struct weft_nics *nics)
{
    struct weft_nic nic;

    weft_status status = examine_port(local, survey, devices, port, &nic);
    if (status != WEFT_OK)
        return status;
    count_port(&devices->ports[port], rail_of(devices, port), nics);

    /* Sorted at both ends, a rail joins two NICs of one number, which may have a network alone. */
    int at = nics->count++;
    for (; at > 0 && nics->items[at - 1].device > nic.device; at--)
        nics->items[at] = nics->items[at - 1];
    nics->items[at] = nic;
    return WEFT_OK;
}

/* NULL @p devices means the ports of the job's file. */
static weft_status ask_for_nics(struct local_ranks *local, const struct weft_module *net,
                                const struct devices *devices, struct weft_nics *nics)
{
    struct weft_topo_nics chosen = { .size = sizeof(chosen) };
    struct weft_topo_inventory inventory = { .size = sizeof(inventory) };
    struct devices of_file = { 0 };
    void *survey;

    weft_status status = survey_with(local, devices, &survey);
    if (status != WEFT_OK)
        return status;
    if (!devices) {
        status = local->topo->ops.topo.inventory(survey, &inventory);
        of_file.ports = (struct weft_topo_port *)inventory.ports;
        of_file.count = inventory.nports;
        devices = &of_file;
    }
    if (status == WEFT_OK)
        status = local->topo->ops.topo.nics(survey, local->own, &chosen);
    int count = status == WEFT_OK ? MIN(chosen.count, WEFT_MAX_RAILS) : 0;
    int ports[WEFT_MAX_RAILS] = { 0 };
    if (count < chosen.count && status == WEFT_OK)
        weft_log(WEFT_LOG_WARN, "a rank uses at most %d of its %d NICs; fuse some with topo.fuse",
                 WEFT_MAX_RAILS, chosen.count);
    for (int i = 0; i < count; i++)
        ports[i] = chosen.ports[i];
    snprintf(nics->reason, sizeof(nics->reason), "%s", chosen.reason ? chosen.reason : "");
    if (status == WEFT_OK && local->comm->runtime->core.separate_rails)
        status = list_rails(local, survey, devices, nics);
    else if (status == WEFT_OK && net->ops.net.bond) /* a standby would be on another rail */
        status = add_standbys(local, devices, &chosen, nics);
    for (int i = 0; i < MAX(count, devices->count > 0) && status == WEFT_OK; i++)
        status = add_nic(local, survey, devices, ports[i], nics);
    local->topo->ops.topo.release(survey);
    return status;
}

static weft_status choose_nics(struct local_ranks *local, const struct weft_module *net,
                               struct weft_nics *nics)
{
    struct devices devices = { .net = net };
    bool within_host = net->ops.net.within_host;

    if (local->job.file && !within_host)
        return ask_for_nics(local, net, NULL, nics);
    weft_status status = weft_ports_list(net, &devices.ports, &devices.count);
    if (status == WEFT_OK && (within_host || !local->topo)) {
        bool gdr = within_host && devices.ports[0].gdr;
        count_port(&devices.ports[0], 0, nics);
        nics->items[nics->count++] = nic_of(&devices.ports[0], 0, gdr, gdr);
        snprintf(nics->reason, sizeof(nics->reason), "%s",
                 within_host ? "" : "with no topo component, it is the first device");
    } else if (status == WEFT_OK) {
        devices.numbers = calloc((size_t)devices.count, sizeof(int));
        for (int i = 0; devices.numbers && i < devices.count; i++)
            devices.numbers[i] = i;
        status = devices.numbers ? fuse_devices(local, &devices) : weft_fail_memory();
        if (status == WEFT_OK && devices.numbers)
            status = ask_for_nics(local, net, &devices, nics);
    }
    if (status == WEFT_OK && !local->only_explains)
        status = weft_nics_bond(net, nics);
    free(devices.ports);
    free(devices.numbers);
    return status == WEFT_OK ? status : weft_while(status, "cannot choose NICs for %s", net->name);
}

static void note_nics(struct weft_verdict *verdict, const struct weft_nics *nics)
{
    verdict->nic_key = nics->key;
    verdict->location.rail = nics->rail;
    verdict->location.nic_mbits = nics->mbits;
}

/* With no job running, nobody else says which NICs the host's other ranks would get on @p net. */
static weft_status foresee_nics(const struct local_ranks *local, const struct weft_module *net)
{
    struct weft_nics *nics = malloc(sizeof(*nics));
    struct local_ranks other = *local;
    weft_status status = nics ? WEFT_OK : weft_fail_memory();

    for (other.own = 0; nics && other.own < local->job.nranks && status == WEFT_OK; other.own++) {
        memset(nics, 0, sizeof(*nics));
        status = choose_nics(&other, net, nics);
        note_nics(&local->comm->placement->verdicts[local->ranks[other.own]], nics);
    }
    free(nics);
    return status;
}

static weft_status choose_all_nics(struct local_ranks *local)
{
    const struct weft_comm *comm = local->comm;
    struct weft_placement *placement = comm->placement;
    int own = comm->layout.rank;
    weft_status status = WEFT_OK;

    for (int peer = 0; peer < comm->layout.nranks && status == WEFT_OK; peer++) {
        const struct weft_module *net = peer == own ? NULL : weft_net_between(comm, peer);
        int index = net ? weft_listed_index(comm->nets_of[own].names, net) : -1;
        if (index < 0 || placement->nics[index].count)
            continue;
        local->comm->registers |= net->ops.net.register_memory != NULL;
        status = choose_nics(local, net, &placement->nics[index]);
        placement->verdicts[own].widths[index] = (uint8_t)placement->nics[index].count;
    }

    int remote = 0;
    while (remote < comm->layout.nranks && comm->host_of[remote] == comm->host_of[own])
        remote++;
    const struct weft_module *net =
        remote < comm->layout.nranks ? weft_net_between(comm, remote) : NULL;
    if (!net || status != WEFT_OK)
        return status;
    note_nics(&placement->verdicts[own], weft_nics_on(comm, net));
    return local->only_explains ? foresee_nics(local, net) : WEFT_OK;
}

static bool driver_allows(const struct local_ranks *local, int rank, int peer)
{
    const struct weft_accel *accel = &local->comm->accel;
    const struct weft_topo_seat *seats = local->job.seats;

    return local->job.file || rank != local->own || !accel->memory->can_reach ||
           strcmp(seats[rank].bus_id, seats[peer].bus_id) == 0 ||
           accel->memory->can_reach(accel->context, seats[peer].bus_id);
}

static void note_fabric_peer(struct weft_verdict *verdict, int peer, double bandwidth)
{
    int *slowest = &verdict->location.peer_mbits;
    int mbits = (int)(bandwidth * MBITS_PER_GB);

    verdict->lowest_peer = MIN(verdict->lowest_peer, peer);
    if (mbits > 0 && (!*slowest || mbits < *slowest))
        *slowest = mbits;
}

static weft_status judge_peers(const struct local_ranks *local, void *survey, int rank)
{
    struct weft_verdict *verdict = &local->comm->placement->verdicts[local->ranks[rank]];

    for (int peer = 0; peer < local->job.nranks; peer++) {
        struct weft_topo_reach reach = { sizeof(reach), .direct = !survey, .capable = !survey };
        if (peer == rank)
            continue;
        weft_status status =
            survey ? local->topo->ops.topo.reach_peer(survey, rank, peer, &reach) : WEFT_OK;
        if (status != WEFT_OK)
            return status;
        bool is_capable = reach.capable && driver_allows(local, rank, peer);
        if (rank == local->own) {
            local->comm->placement->is_capable[local->ranks[peer]] = is_capable;
            local->comm->placement->is_direct[local->ranks[peer]] = is_capable && reach.direct;
        }
        if (!*local->job.seats[rank].bus_id || (is_capable && reach.direct))
            note_fabric_peer(verdict, local->ranks[peer], reach.bandwidth);
        if (verdict->incapable >= 0)
            continue;
        if (!is_capable) {
            verdict->incapable = local->ranks[peer];
        } else if (!reach.direct && verdict->too_far < 0) {
            verdict->too_far = local->ranks[peer];
            snprintf(verdict->path, sizeof(verdict->path), "%s", reach.path ? reach.path : "?");
        }
    }
    return WEFT_OK;
}

static weft_status judge_p2p(struct local_ranks *local, bool for_host)
{
    void *survey = NULL;

    weft_status status = local->topo ? survey_with(local, NULL, &survey) : WEFT_OK;
    if (status != WEFT_OK)
        return status;
    for (int rank = 0; rank < local->job.nranks && status == WEFT_OK; rank++)
        if (for_host || rank == local->own)
            status = judge_peers(local, survey, rank);
    if (local->topo)
        local->topo->ops.topo.release(survey);
    return status;
}

/* Each rank of another host is taken to be like the rank here that has the same place. */
static void foresee_other_hosts(const struct local_ranks *local)
{
    const struct weft_layout *layout = &local->comm->layout;
    struct weft_verdict *verdicts = local->comm->placement->verdicts;

    for (int rank = 0, first = 0; rank < layout->nranks; rank++) {
        if (layout->host_of[rank] != layout->host_of[first])
            first = rank;
        if (layout->host_of[rank] == layout->host_of[layout->rank])
            continue;
        const struct weft_verdict *twin =
            &verdicts[local->ranks[(rank - first) % local->job.nranks]];
        verdicts[rank].lowest_peer = first + twin->lowest_peer - local->ranks[0];
        verdicts[rank].first_of_host = first;
        verdicts[rank].nic_key = twin->nic_key;
        verdicts[rank].location = twin->location;
    }
}

weft_status weft_place(struct weft_comm *comm, const struct weft_topo_seat *seats, const char *file,
                       bool for_host)
{
    const struct weft_layout *layout = &comm->layout;
    size_t nranks = (size_t)layout->nranks;
    struct weft_topo_seat *here = calloc(nranks, sizeof(*here));
    struct local_ranks local = { .comm = comm,
                                 .topo = weft_topo_of(comm->runtime),
                                 .job = { .size = sizeof(local.job),
                                          .file = file,
                                          .nhosts = layout->nhosts,
                                          .seats = here,
                                          .may_dump = layout->rank == 0 && !for_host },
                                 .ranks = calloc(nranks, sizeof(int)),
                                 .only_explains = for_host };

    comm->placement = calloc(1, sizeof(*comm->placement) +
                                    nranks * (sizeof(struct weft_verdict) +
                                              sizeof(struct weft_location) + 2 * sizeof(bool)));
    if (!here || !local.ranks || !comm->placement) {
        free(here);
        free(local.ranks);
        return weft_fail_memory();
    }
    comm->placement->locations = (struct weft_location *)(comm->placement->verdicts + nranks);
    comm->placement->is_direct = (bool *)(comm->placement->locations + nranks);
    comm->placement->is_capable = comm->placement->is_direct + nranks;
    for (int rank = 0; rank < layout->nranks; rank++) {
        comm->placement->verdicts[rank] = (struct weft_verdict){
            .too_far = -1, .incapable = -1, .lowest_peer = rank, .location.rail = -1
        };
        if (layout->host_of[rank] != layout->host_of[layout->rank])
            continue;
        local.own = rank == layout->rank ? local.job.nranks : local.own;
        local.ranks[local.job.nranks] = rank;
        comm->placement->verdicts[rank].first_of_host = local.ranks[0];
        here[local.job.nranks] = seats[rank];
        here[local.job.nranks++].bus_id[sizeof(here->bus_id) - 1] = '\0';
    }
    weft_status status = choose_all_nics(&local);
    if (status == WEFT_OK)
        status = judge_p2p(&local, for_host);
    if (status == WEFT_OK && for_host)
        foresee_other_hosts(&local);
    free(here);
    free(local.ranks);
    return status;
}

/* The number of the NIC of an earlier rank that shares @p rank's, or else -1. */
static int shared_nic(const struct weft_comm *comm, int rank, int first_of_host)
{
    const struct weft_placement *placement = comm->placement;

    for (int other = rank - 1; other >= MAX(first_of_host, 0); other--)
        if (comm->host_of[other] == comm->host_of[rank] &&
            placement->verdicts[other].nic_key == placement->verdicts[rank].nic_key)
            return placement->locations[other].nic;
    return -1;
}

/* Domains and NICs are numbered in the order of their first ranks. */
static void number_locations(struct weft_comm *comm)
{
    struct weft_placement *placement = comm->placement;
    int domains = 0;
    int nics = 0;

    for (int rank = 0; rank < comm->layout.nranks; rank++) {
        const struct weft_verdict *verdict = &placement->verdicts[rank];
        struct weft_location *location = &placement->locations[rank];

        *location = verdict->location;
        location->domain = verdict->lowest_peer >= 0 && verdict->lowest_peer < rank
                               ? placement->locations[verdict->lowest_peer].domain
                               : domains++;
        location->nic = location->rail < 0 ? -1 : shared_nic(comm, rank, verdict->first_of_host);
        if (location->rail >= 0 && location->nic < 0)
            location->nic = nics++;
    }
    comm->layout.location_of = placement->locations;
}

/* By the architecture, since `weft explain` also asks about machines other than this one. */
static bool is_symmetric_by_default(const struct weft_comm *comm)
{
    const struct weft_module *accel = weft_runtime_accel_for(comm->runtime, comm->layout.arch);

    return accel && accel->ops.accel.is_symmetric_by_default &&
           accel->ops.accel.is_symmetric_by_default();
}

void weft_placement_conclude(struct weft_comm *comm)
{
    struct weft_placement *placement = comm->placement;
    struct weft_layout *layout = &comm->layout;

    number_locations(comm);

    const struct weft_core_config *core = &comm->runtime->core;
    layout->symmetric = !layout->host_memory && layout->nhosts == 1 && core->windows &&
                        (core->cumem < 0 ? is_symmetric_by_default(comm) : core->cumem > 0);
    if (layout->host_memory && core->shm_disable)
        layout->p2p_too_far = "shm_disable (NCCL_SHM_DISABLE) is set";
    for (int rank = 0; rank < layout->nranks; rank++) {
        const struct weft_verdict *verdict = &placement->verdicts[rank];
        if (verdict->incapable >= 0 && !layout->p2p_incapable) {
            snprintf(placement->incapable, sizeof(placement->incapable),
                     "the GPU of rank %d cannot access that of rank %d", rank, verdict->incapable);
            layout->p2p_too_far = layout->p2p_incapable = placement->incapable;
            layout->symmetric = false;
        } else if (verdict->too_far >= 0 && !layout->p2p_too_far) {
            snprintf(placement->too_far, sizeof(placement->too_far),
                     "the path from rank %d to rank %d is %.3s, beyond the P2P level "
                     "(NCCL_P2P_LEVEL, NCCL_P2P_DISABLE)",
                     rank, verdict->too_far, verdict->path);
            layout->p2p_too_far = placement->too_far;
        }
    }
}

const struct weft_nics *weft_nics_on(const struct weft_comm *comm, const struct weft_module *net)
{
    return &comm->placement->nics[weft_listed_index(comm->nets_of[comm->layout.rank].names, net)];
}
