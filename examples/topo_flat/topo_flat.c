/* A topo component for a machine in which all is equally near. Ranks take turns at the ports. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft/topo.h>

struct flat_config {
    bool p2p;
};

struct flat {
    const struct weft_services *services;
    const struct flat_config *config;
};

struct survey {
    const struct flat *flat;
    const struct weft_topo_job *job;
    int nports;
    int chosen[]; /* the answer of nics() */
};

static weft_status flat_open(const struct weft_services *services, const void *config,
                             void **context)
{
    struct flat *flat = malloc(sizeof(*flat));

    if (!flat)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot open");
    *flat = (struct flat){ services, config };
    *context = flat;
    return WEFT_OK;
}

static weft_status flat_survey(void *context, const struct weft_topo_job *job, void **made)
{
    const struct flat *flat = context;
    int nports = job->ports ? job->nports : 0; /* it finds none by itself */

    if (job->file)
        return flat->services->fail(WEFT_INVALID_USAGE, 0,
                                    "flat reads no file; set WEFT_TOPO=topo");
    struct survey *survey = malloc(sizeof(*survey) + (size_t)nports * sizeof(int));
    if (!survey)
        return flat->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot survey the machine");
    *survey = (struct survey){ flat, job, nports };
    *made = survey;
    return WEFT_OK;
}

static weft_status flat_inventory(void *context, struct weft_topo_inventory *inventory)
{
    const struct survey *survey = context;

    inventory->arch = "";
    inventory->nports = survey->nports;
    inventory->ports = survey->job->ports;
    return WEFT_OK;
}

/* Of n ranks, rank r has ports r, r + n, r + 2n and so on. If ports are fewer, ranks share them. */
static weft_status flat_nics(void *context, int rank, struct weft_topo_nics *nics)
{
    struct survey *survey = context;
    int *chosen = survey->chosen;

    for (int port = survey->nports ? rank % survey->nports : 0; port < survey->nports;
         port += survey->job->nranks)
        chosen[nics->count++] = port;
    nics->ports = chosen;
    nics->reason = "ranks take turns at the ports";
    return WEFT_OK;
}

static weft_status flat_reach_peer(void *context, int rank, int peer, struct weft_topo_reach *reach)
{
    const struct survey *survey = context;

    reach->path = rank == peer ? "LOC" : "PHB";
    reach->capable = true;
    reach->direct = survey->flat->config->p2p;
    return WEFT_OK;
}

static weft_status flat_reach_port(void *context, int rank, int port, struct weft_topo_reach *reach)
{
    const struct weft_topo_job *job = ((const struct survey *)context)->job;
    bool has_gpu = job->seats[rank].bus_id[0] != '\0';

    reach->path = "PHB";
    reach->direct = reach->capable = has_gpu && job->ports[port].gdr;
    return WEFT_OK;
}

static weft_status flat_group_ports(void *context, int leader[], bool listed[])
{
    for (int port = 0; port < ((const struct survey *)context)->nports; port++) {
        leader[port] = port;
        listed[port] = false;
    }
    return WEFT_OK;
}

static void write_string(FILE *json, const char *text)
{
    fputc('"', json);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        fprintf(json, *c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
    fputc('"', json);
}

/* Node 0 is the CPU, and node 1 + p is port p. */
static weft_status flat_describe(void *context, char **text)
{
    const struct survey *survey = context;
    size_t bytes;

    FILE *json = open_memstream(text, &bytes);
    if (!json)
        return survey->flat->services->fail(WEFT_SYSTEM_ERROR, errno,
                                            "cannot describe the machine");
    fputs("{\"source\": \"this machine\", \"policy\": \"turns\", \"ranks\": [],\n", json);
    fputs("\"nodes\": [{\"kind\": \"cpu\", \"name\": \"NUMA 0\", \"parent\": -1}", json);
    for (int port = 0; port < survey->nports; port++) {
        fputs(",\n{\"kind\": \"port\", \"parent\": 0, \"name\": ", json);
        write_string(json, survey->job->ports[port].name);
        fputc('}', json);
    }
    fputs("],\n\"nic_nodes\": [", json);
    for (int port = 0; port < survey->nports; port++)
        fprintf(json, "%s%d", port ? ", " : "", 1 + port);
    fputs("],\n\"numa_nodes\": [{\"node\": 0, \"nic_path\": \"", json);
    for (int port = 0; port < survey->nports; port++)
        fputs(port ? " PHB" : "PHB", json);
    fputs("\", \"uses\": [", json);
    for (int port = 0; port < survey->nports; port++)
        fprintf(json, "%s%d", port ? ", " : "", port);
    fputs("]}]}", json);
    return fclose(json) == 0 ? WEFT_OK
                             : survey->flat->services->fail(WEFT_SYSTEM_ERROR, errno,
                                                            "cannot describe the machine");
}

static const struct weft_topo_ops ops = {
    .size = sizeof(ops),
    .survey = flat_survey,
    .release = free,
    .inventory = flat_inventory,
    .nics = flat_nics,
    .reach_peer = flat_reach_peer,
    .reach_port = flat_reach_port,
    .group_ports = flat_group_ports,
    .describe = flat_describe,
};

static const struct weft_param params[] = {
    { .name = "p2p",
      .type = WEFT_PARAM_BOOL,
      .offset = offsetof(struct flat_config, p2p),
      .default_text = "true",
      .help = "Whether the ranks of a host access each other's memory." },
    { 0 },
};

WEFT_EXPORT const struct weft_component weft_component_topo_flat = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_TOPO_ABI,
    .kind = "topo",
    .name = "flat",
    .priority = 5,
    .summary = "an example: all is equally near",
    .params = params,
    .param_size = sizeof(params[0]),
    .config_size = sizeof(struct flat_config),
    .open = flat_open,
    .close = free,
    .ops = &ops,
};
