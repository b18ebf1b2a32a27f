#include "topo/survey.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft/c_locale.h>

#include "topo/fabric.h"
#include "topo/merge.h"

#define LIVE_SOURCE "this machine"

/* Discovery takes longer than all else in making a communicator, so a process does it once. */
static weft_status discover(const struct weft_services *services, const struct document **found)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct document live; /* never changes once it has a root */
    weft_status status = WEFT_OK;

    pthread_mutex_lock(&lock);
    if (!live.root) {
        live = (struct document){ .services = services, .source = LIVE_SOURCE };
        services->log(WEFT_LOG_INFO, "examining this machine with hwloc");
        status = document_read_hwloc(&live, NULL, 0);
        if (status != WEFT_OK)
            document_free(&live);
        live.services = NULL;
    }
    pthread_mutex_unlock(&lock);
    *found = &live;
    return status;
}

static weft_status gather_this_machine(struct survey *survey)
{
    const struct document *template = &survey->topo->template;
    struct document *document = &survey->document;
    const struct document *live;
    unsigned long line;

    document->source = template->root ? template->source : LIVE_SOURCE;
    document->from_hwloc = !template->root || template->from_hwloc;
    if (template->root) {
        document_copy(document, NULL, template->root);
        if (document->out_of_memory)
            return document_status(document);
        survey->other_hosts_dropped = document_keep_first_host(document);
        if (!document_lack(document, &line) && document_covers(document, survey->job))
            return WEFT_OK;
    }
    weft_status status = discover(document->services, &live);
    if (status != WEFT_OK)
        return status;
    survey->merged = template->root != NULL;
    if (survey->merged)
        document_merge(document, live);
    else
        document_copy(document, NULL, live->root);
    return document_status(document);
}

static void name_nameless_ports(struct document *document)
{
    for (struct element *each = document->root; each; each = element_after(each))
        if (each->tag == TAG_NET && !*element_text(each, ATTR_NAME))
            document_set(document, each, ATTR_NAME, "net%ld", element_number(each, ATTR_DEV, 0));
}

static weft_status gather(struct survey *survey)
{
    const struct weft_topo_job *job = survey->job;
    struct document *document = &survey->document;

    *document = (struct document){ .services = survey->topo->services, .source = job->file };
    weft_status status = job->file ? document_read_file(document) : gather_this_machine(survey);
    if (status != WEFT_OK)
        return status;
    survey->other_hosts_dropped |= document_keep_first_host(document);
    name_nameless_ports(document);
    document_use_ports(document, job);
    document_use_gpus(document, job);
    if (!job->file)
        document_find_fabric(document, survey->topo->rules.p2p_level == PATH_UNSET);
    /* Someone else's template is shown whole, since nothing says which of its slots are filled. */
    if (!job->file || document->from_hwloc)
        document_drop_unused(document);
    return document_status(document);
}

static weft_status list_devices(struct survey *survey)
{
    const struct machine *machine = &survey->machine;
    size_t nports = (size_t)machine->ends[NODE_PORT].count;

    survey->ports = (const struct node **)calloc(nports + 1, sizeof(void *));
    survey->port_facts = calloc(nports + 1, sizeof(*survey->port_facts));
    survey->port_numbers = calloc(3 * nports + 1, sizeof(int));
    survey->gpus = calloc((size_t)machine->by_rank.count + 1, sizeof(*survey->gpus));
    if (!survey->ports || !survey->port_facts || !survey->port_numbers || !survey->gpus)
        return machine_fail_memory(machine);
    survey->local = survey->port_numbers + nports;
    survey->chosen = survey->local + nports;

    for (size_t i = 0; i < nports; i++) {
        const struct node *port = machine->ends[NODE_PORT].items[i];
        long number = survey->job->ports ? element_number(port->element, ATTR_DEV, 0) : port->index;
        survey->port_numbers[i] = (int)number;
        survey->ports[number] = port;
        survey->port_facts[number] =
            (struct weft_topo_port){ .name = element_text(port->element, ATTR_NAME),
                                     .speed = (int)element_number(port->element, ATTR_SPEED, 0),
                                     .gdr = element_number(port->element, ATTR_GDR, 0) != 0 };
    }
    for (int i = 0; i < machine->by_rank.count; i++)
        snprintf(survey->gpus[i].bus_id, sizeof(survey->gpus[i].bus_id), "%s",
                 element_text(machine->by_rank.items[i]->element->parent, ATTR_BUSID));
    return WEFT_OK;
}

weft_status survey_prepare(struct survey *survey)
{
    WEFT_USE_C_LOCALE();
    struct machine *machine = &survey->machine;

    if (survey->ready)
        return WEFT_OK;
    machine->rules = survey->topo->rules;
    machine->rules.pxn &= survey->job->nranks == 0; /* no job can relay */

    weft_status status = gather(survey);
    if (status == WEFT_OK)
        status = machine_build(machine, &survey->document);
    if (status == WEFT_OK)
        status = machine_route(machine);
    if (status == WEFT_OK)
        status = machine_adjust(machine, survey->job->nhosts);
    if (status == WEFT_OK)
        status = list_devices(survey);
    if (status != WEFT_OK)
        survey_clear(survey);
    survey->ready = status == WEFT_OK;
    return status;
}

void survey_clear(struct survey *survey)
{
    machine_free(&survey->machine);
    document_free(&survey->document);
    free((void *)survey->ports);
    free(survey->port_facts);
    free(survey->port_numbers);
    free(survey->gpus);
    *survey = (struct survey){ .topo = survey->topo, .job = survey->job };
}
