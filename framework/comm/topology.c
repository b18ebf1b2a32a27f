/* The machine as the topo component sees it, with no job running. */
#include <weft/inspect.h>
#include <weft/utf8.h>

#include "comm/placement.h"

/* On this machine, the ports are the devices of the net that would join it to others. */
static weft_status list_own_ports(struct weft_runtime *runtime, struct weft_topo_job *job,
                                  struct weft_topo_port **ports)
{
    const struct weft_module *net;
    size_t cursor = 0;

    weft_status status = weft_runtime_find_interfaces(runtime);
    if (status != WEFT_OK)
        return status;
    weft_runtime_open(runtime, WEFT_KIND_NET);
    while ((net = weft_runtime_next(runtime, WEFT_KIND_NET, &cursor)) && net->ops.net.within_host)
        continue;
    status = net ? weft_ports_list(net, ports, &job->nports) : WEFT_OK;
    job->ports = *ports;
    return status;
}

static weft_status describe_machine(struct weft_runtime *runtime, const char *file, char **json)
{
    struct weft_topo_job job = { .size = sizeof(job), .file = file, .nhosts = 1, .may_dump = true };
    struct weft_topo_port *ports = NULL;
    void *survey = NULL;

    weft_runtime_open(runtime, WEFT_KIND_TOPO);
    const struct weft_module *topo = weft_topo_of(runtime);
    if (!topo)
        return weft_fail_no_topo(runtime);
    weft_status status = file ? WEFT_OK : list_own_ports(runtime, &job, &ports);
    if (status == WEFT_OK)
        status = topo->ops.topo.survey(topo->context, &job, &survey);
    if (status == WEFT_OK) {
        status = topo->ops.topo.describe(survey, json);
        topo->ops.topo.release(survey);
    }
    if (status == WEFT_OK)
        weft_utf8_mend(*json);
    free(ports);
    return status;
}

weft_status weft_inspect_topology(const char *file, char **json)
{
    struct weft_runtime *runtime;

    if (!json)
        return weft_report_null(__func__, "json");
    weft_status status = weft_runtime_load(NULL, &runtime);
    if (status == WEFT_OK)
        status = describe_machine(runtime, file, json);
    weft_runtime_free(runtime);
    return weft_report(status);
}
