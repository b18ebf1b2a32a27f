/* topo: the machine's graph, from hwloc or from a file, and RCCL's decisions over it. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "topo/nics.h"
#include "topo/standby.h"
#include "topo/survey.h"

/* Where a hypervisor describes the machine to NCCL. */
#define VIRTUAL_MACHINE_FILE "/var/run/nvidia-topologyd/virtualTopology.xml"

static void topo_close(void *context)
{
    document_free(&((struct topo *)context)->template);
    free(context);
}

/* Upstream passes over a file that it cannot open, but not over one that it cannot parse. */
static weft_status read_template(struct topo *topo)
{
    const char *file = *topo->config->file ? topo->config->file : VIRTUAL_MACHINE_FILE;
    bool is_readable = access(file, R_OK) == 0;
    int error = errno;
    bool alias;
    const char *place = topo->services->origin(topo->services, "topo.file", &alias);

    topo->template = (struct document){ .services = topo->services, .source = file };
    if (!is_readable && alias)
        topo->services->log(WEFT_LOG_WARN,
                            "%s: cannot open %s (%s); examining this machine instead", place, file,
                            strerror(error));
    if (!is_readable && (alias || !*topo->config->file))
        return WEFT_OK;
    weft_status status = document_read_file(&topo->template);
    return status == WEFT_INVALID_USAGE && is_readable ? WEFT_INVALID_ARGUMENT : status;
}

static weft_status topo_open(const struct weft_services *services, const void *config,
                             void **context)
{
    struct topo *topo = calloc(1, sizeof(*topo));
    char policy[POLICY_NAME_BYTES];

    if (!topo)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot open");
    topo->services = services;
    topo->config = config;

    /* The file is read now, so that a fault in it shows in the smallest job too. */
    weft_status status = topo_read_rules(services, config, &topo->rules);
    if (status == WEFT_OK)
        status = read_template(topo);
    if (status != WEFT_OK) {
        topo_close(topo);
        return status;
    }
    snprintf(topo->detail, sizeof(topo->detail), "%s, policy %s",
             topo->template.root ? "from topo.file" : "from hwloc",
             topo_policy_name(topo->rules.policy, policy));
    *context = topo;
    return WEFT_OK;
}

static const char *topo_detail(void *context)
{
    return ((struct topo *)context)->detail;
}

static void topo_release(void *survey)
{
    if (survey)
        survey_clear(survey);
    free(survey);
}

static weft_status topo_survey(void *context, const struct weft_topo_job *job, void **made)
{
    const struct topo *topo = context;
    struct survey *survey = malloc(sizeof(*survey));
    weft_status status = WEFT_OK;

    if (!survey)
        return topo->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot survey the machine");
    *survey = (struct survey){ .topo = topo, .job = job };
    if (job->may_dump && *topo->config->dump_file) {
        status = survey_prepare(survey);
        if (status == WEFT_OK)
            status =
                document_write(&survey->document, topo->config->dump_file,
                               job->nranks || topo_is_from_alias(topo->services, "topo.dump_file"));
    }
    if (status != WEFT_OK)
        topo_release(survey);
    *made = status == WEFT_OK ? survey : NULL;
    return status;
}

static weft_status topo_inventory(void *context, struct weft_topo_inventory *inventory)
{
    struct survey *survey = context;
    const struct machine *machine = &survey->machine;

    weft_status status = survey_prepare(survey);
    if (status != WEFT_OK)
        return status;
    inventory->ngpus = machine->by_rank.count;
    inventory->gpus = survey->gpus;
    inventory->arch = inventory->ngpus ? machine->by_rank.items[0]->arch : "";
    inventory->nports = machine->ends[NODE_PORT].count;
    inventory->ports = survey->port_facts;
    return WEFT_OK;
}

static bool is_on_gpu(const struct survey *survey, int rank)
{
    return topo_bus_number(survey->job->seats[rank].bus_id) >= 0;
}

/* The rank's GPU, or the NUMA node of a rank on the host. */
static const struct node *node_of(const struct survey *survey, int rank)
{
    const struct node_list *cpus = &survey->machine.ends[NODE_CPU];
    int numa = survey->job->seats[rank].numa;

    if (is_on_gpu(survey, rank))
        return survey->machine.by_rank.items[rank];
    if (numa < 0)
        return cpus->items[(int64_t)rank * cpus->count / survey->job->nranks];
    for (int i = 0; i < cpus->count; i++)
        if (element_number(cpus->items[i]->element, ATTR_NUMAID, 0) == numa)
            return cpus->items[i];
    return cpus->items[0];
}

static int first_local_port(const struct survey *survey, const struct node *node)
{
    return topo_local_set(&survey->machine, node, NODE_PORT, survey->local) ? survey->local[0] : -1;
}

static struct nic_choice choose(const struct survey *survey, int rank)
{
    const struct machine *machine = &survey->machine;
    const struct node *node = node_of(survey, rank);
    int turn = 0;
    int sharers = 0;

    if (is_on_gpu(survey, rank))
        return topo_choose_for_gpu(machine, node, machine->rules.policy, survey->local);
    int first = first_local_port(survey, node);
    for (int other = 0; other < survey->job->nranks; other++) {
        const struct node *theirs = node_of(survey, other);
        if (theirs == node || first_local_port(survey, theirs) == first) {
            turn += other < rank;
            sharers++;
        }
    }
    return topo_choose_for_host(machine, node, turn, sharers, survey->local);
}

static weft_status topo_nics(void *context, int rank, struct weft_topo_nics *nics)
{
    static const int only_port = 0;
    struct survey *survey = context;
    char policy[POLICY_NAME_BYTES];

    if (survey->job->ports && survey->job->nports == 1) {
        nics->count = 1;
        nics->ports = &only_port;
        nics->reason = "it is the only NIC";
        return WEFT_OK;
    }
    weft_status status = survey_prepare(survey);
    if (status != WEFT_OK)
        return status;

    struct nic_choice choice = choose(survey, rank);
    for (int channel = 0; channel < choice.width; channel++)
        survey->chosen[channel] = survey->port_numbers[topo_channel_port(&choice, channel)];
    snprintf(survey->reason, sizeof(survey->reason),
             "%s gives %d of %d local NIC%s, shared by %d %s%s",
             topo_policy_name(survey->machine.rules.policy, policy), choice.width, choice.count,
             choice.count == 1 ? "" : "s", choice.sharers, is_on_gpu(survey, rank) ? "GPU" : "rank",
             choice.sharers == 1 ? "" : "s");
    nics->count = choice.width;
    nics->ports = survey->chosen;
    nics->reason = choice.count ? survey->reason : "the machine has no NIC";
    if (!survey->topo->config->standby_nics)
        return WEFT_OK;

    int *standbys = survey->chosen + choice.width;
    nics->standby_count = topo_standbys(&survey->machine, node_of(survey, rank), &choice, standbys);
    for (int i = 0; i < nics->standby_count; i++)
        standbys[i] = survey->port_numbers[standbys[i]];
    nics->standbys = standbys;
    return WEFT_OK;
}

static void fill_path(const struct survey *survey, const struct node *from, const struct node *to,
                      struct weft_topo_reach *reach)
{
    reach->path = machine_path_name(&survey->machine, path_between(from, to)->type);
    reach->bandwidth = path_between(from, to)->bandwidth;
}

static weft_status topo_reach_peer(void *context, int rank, int peer, struct weft_topo_reach *reach)
{
    struct survey *survey = context;
    const struct weft_topo_seat *seats = survey->job->seats;
    int64_t bus = topo_bus_number(seats[rank].bus_id);

    /* Ranks on the host, and ranks that share a GPU, need no look at the machine. */
    reach->capable = true;
    if (bus < 0 || bus == topo_bus_number(seats[peer].bus_id)) {
        bool together = seats[rank].numa >= 0 && seats[rank].numa == seats[peer].numa;
        enum path_type type = bus >= 0 || rank == peer ? PATH_LOC : together ? PATH_PHB : PATH_SYS;
        reach->path = topo_path_name(type, false);
        reach->direct = type <= survey->topo->rules.p2p_level;
        return WEFT_OK;
    }
    weft_status status = survey_prepare(survey);
    if (status != WEFT_OK)
        return status;
    fill_path(survey, node_of(survey, rank), node_of(survey, peer), reach);
    reach->capable = machine_is_p2p_capable(node_of(survey, rank), node_of(survey, peer));
    reach->direct =
        machine_allows_p2p(&survey->machine, node_of(survey, rank), node_of(survey, peer));
    return WEFT_OK;
}

static weft_status topo_reach_port(void *context, int rank, int port, struct weft_topo_reach *reach)
{
    struct survey *survey = context;

    weft_status status = survey_prepare(survey);
    if (status != WEFT_OK)
        return status;
    const struct node *from = node_of(survey, rank);
    const struct node *to = survey->ports[port];
    fill_path(survey, from, to, reach);
    if (from->kind == NODE_GPU) {
        reach->direct = machine_allows_gdr(&survey->machine, from, to, false);
        reach->capable = machine_allows_gdr(&survey->machine, from, to, true);
    }
    return WEFT_OK;
}

static const struct weft_topo_ops topo_ops = {
    .size = sizeof(topo_ops),
    .survey = topo_survey,
    .release = topo_release,
    .inventory = topo_inventory,
    .nics = topo_nics,
    .reach_peer = topo_reach_peer,
    .reach_port = topo_reach_port,
    .group_ports = topo_group_ports,
    .describe = topo_describe,
};

WEFT_EXPORT const struct weft_component weft_component_topo_topo = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_TOPO_ABI,
    .kind = "topo",
    .name = "topo",
    .priority = 50,
    .summary = "NICs, P2P and GDR by the machine's graph",
    .params = topo_params,
    .param_size = sizeof(struct weft_param),
    .config_size = sizeof(struct topo_config),
    .open = topo_open,
    .close = topo_close,
    .detail = topo_detail,
    .ops = &topo_ops,
};
