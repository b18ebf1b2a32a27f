/* A survey as JSON. A "list" is one string of items with spaces between. */
#include "topo/survey.h"

#include <json-c/json.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/c_locale.h>

#include "topo/bandwidth.h"
#include "topo/merge.h"
#include "topo/nics.h"

#define CHANNELS_SHOWN 8

struct report {
    const struct survey *survey;
    const struct machine *machine;
    struct printbuf *text; /* being written */
    bool out_of_memory;
};

/* Adds to an object under @p key, or with none to an array. Returns @p value, borrowed. */
static json_object *put(struct report *report, json_object *to, const char *key, json_object *value)
{
    if (to && value &&
        (key ? json_object_object_add(to, key, value) : json_object_array_add(to, value)) == 0)
        return value;
    json_object_put(value);
    report->out_of_memory = true;
    return NULL;
}

static void put_int(struct report *report, json_object *to, const char *key, int64_t number)
{
    put(report, to, key, json_object_new_int64(number));
}

static void put_text(struct report *report, json_object *to, const char *key, const char *text)
{
    put(report, to, key, json_object_new_string(text));
}

static void put_bandwidth(struct report *report, json_object *to, float bandwidth)
{
    char text[32];
    snprintf(text, sizeof(text), "%g", bandwidth);
    put(report, to, "bandwidth", json_object_new_double_s(bandwidth, text));
}

__attribute__((format(printf, 2, 3))) static void add_item(struct report *report,
                                                           const char *format, ...)
{
    va_list arguments;
    char *item;

    va_start(arguments, format);
    if (vasprintf(&item, format, arguments) < 0)
        item = NULL;
    va_end(arguments);
    if (!item || sprintbuf(report->text, "%s%s", report->text->bpos ? " " : "", item) < 0)
        report->out_of_memory = true;
    free(item);
}

static void put_items(struct report *report, json_object *to, const char *key)
{
    put_text(report, to, key, report->text->buf);
    printbuf_reset(report->text);
}

static const char *port_name(const struct report *report, int index)
{
    return element_text(report->machine->ends[NODE_PORT].items[index]->element, ATTR_NAME);
}

static void describe_ports_from(struct report *report, json_object *json, const struct node *from)
{
    const struct machine *machine = report->machine;
    const struct node_list *ports = &machine->ends[NODE_PORT];
    int count = topo_local_set(machine, from, NODE_PORT, report->survey->local);

    for (int i = 0; i < count; i++)
        add_item(report, "%s", port_name(report, report->survey->local[i]));
    put_items(report, json, "local_nics");
    for (int i = 0; i < ports->count; i++)
        add_item(report, "%s", machine_path_name(machine, from->paths[NODE_PORT][i].type));
    put_items(report, json, "nic_path");
    for (int i = 0; i < ports->count; i++)
        add_item(report, "%g", from->paths[NODE_PORT][i].bandwidth);
    put_items(report, json, "nic_bw");
    for (int sending = 0; sending < 2 && from->kind == NODE_GPU; sending++) {
        for (int i = 0; i < ports->count; i++)
            add_item(report, "%d", machine_allows_gdr(machine, from, ports->items[i], sending));
        put_items(report, json, sending ? "gdr_send" : "gdr");
    }
}

static void describe_peers(struct report *report, json_object *json, const struct node *gpu)
{
    const struct machine *machine = report->machine;
    struct node *const *peers = machine->by_rank.items;
    int count = machine->by_rank.count;

    for (int i = 0; i < count; i++)
        add_item(report, "%s", machine_path_name(machine, path_between(gpu, peers[i])->type));
    put_items(report, json, "gpu_path");
    for (int i = 0; i < count; i++)
        add_item(report, "%g", path_between(gpu, peers[i])->bandwidth);
    put_items(report, json, "gpu_bw");
    for (int i = 0; i < count; i++)
        add_item(report, "%d", machine_allows_p2p(machine, gpu, peers[i]));
    put_items(report, json, "p2p");
    for (int i = 0; i < count; i++)
        add_item(report, "%d", machine_is_p2p_capable(gpu, peers[i]));
    put_items(report, json, "p2p_capable");
    for (int i = 0; i < count; i++)
        add_item(report, "%d", topo_peer_channels(machine, gpu, peers[i]));
    put_items(report, json, "peer_channels");
}

static void put_chosen(struct report *report, json_object *json, const struct nic_choice *choice)
{
    json_object *uses = put(report, json, "uses", json_object_new_array());
    for (int channel = 0; channel < choice->width; channel++)
        put_int(report, uses, NULL, topo_channel_port(choice, channel));
}

static void describe_policies(struct report *report, json_object *json, const struct node *gpu)
{
    const struct machine *machine = report->machine;
    const int policies[] = { POLICY_AUTO, POLICY_ALL, 1, 2, machine->rules.policy };
    json_object *channels = put(report, json, "channels", json_object_new_object());
    json_object *by_bandwidth = put(report, json, "nics_by_bw", json_object_new_object());
    json_object *net_channels = put(report, json, "net_channels", json_object_new_object());
    struct nic_choice choice = { 0 };
    char text[POLICY_NAME_BYTES];
    float sum;

    for (size_t i = 0; i < sizeof(policies) / sizeof(policies[0]); i++) {
        const char *name = topo_policy_name(policies[i], text);
        choice = topo_choose_for_gpu(machine, gpu, policies[i], report->survey->local);
        for (int channel = 0; choice.count && channel < CHANNELS_SHOWN; channel++)
            add_item(report, "%s", port_name(report, topo_channel_port(&choice, channel)));
        put_items(report, channels, name);
        put_int(report, by_bandwidth, name, topo_count_by_bandwidth(gpu, &choice, &sum));
        put_int(report, net_channels, name, topo_net_channels(machine, gpu, &choice));
    }
    put_int(report, json, "local_gpus", choice.sharers);
    put_chosen(report, json, &choice);
}

static void describe_gpu(struct report *report, json_object *json, const struct node *gpu)
{
    put_int(report, json, "rank", element_number(gpu->element, ATTR_RANK, 0));
    put_int(report, json, "dev", element_number(gpu->element, ATTR_DEV, 0));
    put_int(report, json, "node", gpu->id);
    describe_ports_from(report, json, gpu);
    describe_peers(report, json, gpu);
    describe_policies(report, json, gpu);
}

static void describe_cpu(struct report *report, json_object *json, const struct node *cpu)
{
    put_int(report, json, "numa", element_number(cpu->element, ATTR_NUMAID, 0));
    put_int(report, json, "node", cpu->id);
    describe_ports_from(report, json, cpu);
    struct nic_choice alone =
        topo_choose_for_host(report->machine, cpu, 0, 1, report->survey->local);
    put_chosen(report, json, &alone);
}

static const char *slot_name(const struct element *pci)
{
    const char *class = element_text(pci, ATTR_CLASS);
    return !*class ? "slot" : topo_starts_with(class, "0x02") ? "NIC slot" : "GPU slot";
}

static void describe_node(struct report *report, json_object *json, const struct node *node)
{
    static const char *const kinds[NODE_KINDS] = { "gpu", "port",   "cpu", "switch",
                                                   "nic", "fabric", "slot" };
    static const char *const names[NODE_KINDS] = {
        [NODE_SWITCH] = "switch", [NODE_NIC] = "NIC", [NODE_FABRIC] = "NVSwitch"
    };
    const struct element *element = node->element;
    const struct element *pci =
        node->kind == NODE_GPU || node->kind == NODE_NIC ? element->parent : element;

    put_text(report, json, "kind", kinds[node->kind]);
    if (node->kind == NODE_GPU)
        add_item(report, "GPU %ld", element_number(element, ATTR_RANK, 0));
    else if (node->kind == NODE_CPU)
        add_item(report, "NUMA %ld", element_number(element, ATTR_NUMAID, 0));
    else if (node->kind == NODE_PORT)
        add_item(report, "%s", element_text(element, ATTR_NAME));
    else
        add_item(report, "%s", node->kind == NODE_SLOT ? slot_name(element) : names[node->kind]);
    put_items(report, json, "name");
    put_text(report, json, "bus_id", element_text(pci, ATTR_BUSID));
    put_text(report, json, "model",
             node->kind != NODE_CPU         ? node->arch
             : element->values[ATTR_VENDOR] ? element->values[ATTR_VENDOR]
                                            : element_text(element, ATTR_ARCH));
    put_int(report, json, "parent", node->parent ? node->parent->id : -1);
    if (node->kind != NODE_FABRIC && node->uplink != TOPO_LOCAL_BANDWIDTH)
        put_bandwidth(report, json, node->uplink);
}

/* Those that the tree does not show, each direction by itself. */
static void describe_links(struct report *report, json_object *list, const struct node *node)
{
    for (const struct link *link = node->links; link; link = link->next) {
        bool joins_switches = link->type == PATH_LOC && node->kind == NODE_SWITCH;
        if (link->type != PATH_FABRIC && link->type != PATH_C2C && !joins_switches)
            continue;
        json_object *json = put(report, list, NULL, json_object_new_object());
        put_int(report, json, "from", node->id);
        put_int(report, json, "to", link->to->id);
        put_text(report, json, "type", machine_path_name(report->machine, link->type));
        put_bandwidth(report, json, link->bandwidth);
    }
}

static void note(struct report *report, json_object *notes, bool applies, const char *text)
{
    if (applies)
        put_text(report, notes, NULL, text);
}

static void describe_notes(struct report *report, json_object *notes, bool has_links)
{
    const struct survey *survey = report->survey;
    const struct machine *machine = report->machine;
    bool from_hwloc = survey->document.from_hwloc;
    bool has_ports = machine->ends[NODE_PORT].count > 0;
    unsigned long line;
    const char *lack = document_lack(&survey->document, &line);

    if (lack && survey->job->file && !from_hwloc) {
        add_item(report, "The file is partial: %s", lack);
        if (line)
            add_item(report, "(line %lu)", line);
        sprintbuf(report->text, ". As NCCL_TOPO_FILE it is completed from the machine it is on.");
        put_items(report, notes, NULL);
    }
    note(report, notes, survey->merged, "The file was merged with this machine.");
    note(report, notes, survey->other_hosts_dropped,
         "The file has several hosts; only the first is used.");
    note(report, notes, machine->by_rank.count == 0, "There is no GPU with a rank.");
    note(report, notes, !has_ports, "There is no network port.");
    note(report, notes, from_hwloc && has_ports && !survey->job->ports,
         "hwloc lacks the ports' speeds; each is taken to fill its PCI link.");
    note(report, notes, from_hwloc && machine->by_rank.count > 0,
         "hwloc lacks whether the GPUs can do GDR; they are taken to.");
    note(report, notes,
         survey->document.root->values[ATTR_FABRIC] && machine->by_rank.count > 1 && !has_links,
         "Nothing says whether xGMI or NVLink joins the GPUs, so paths between them follow PCI.");
    note(report, notes, machine->relayed,
         "PXN paths show what relaying would give. Jobs do not relay.");
}

static void describe_machine(struct report *report, json_object *root)
{
    const struct machine *machine = report->machine;
    char policy[POLICY_NAME_BYTES];

    put_text(report, root, "source", machine->document->source);
    put_text(report, root, "policy", topo_policy_name(machine->rules.policy, policy));
    put_text(report, root, "p2p_level", machine_path_name(machine, machine_p2p_level(machine)));
    json_object *notes = put(report, root, "notes", json_object_new_array());
    for (int i = 0; i < machine->ends[NODE_PORT].count; i++)
        add_item(report, "%s", port_name(report, i));
    put_items(report, root, "nics");

    json_object *list = put(report, root, "ranks", json_object_new_array());
    for (int i = 0; i < machine->by_rank.count; i++)
        describe_gpu(report, put(report, list, NULL, json_object_new_object()),
                     machine->by_rank.items[i]);
    list = put(report, root, "numa_nodes", json_object_new_array());
    for (int i = 0; i < machine->ends[NODE_CPU].count; i++)
        describe_cpu(report, put(report, list, NULL, json_object_new_object()),
                     machine->ends[NODE_CPU].items[i]);
    list = put(report, root, "nic_nodes", json_object_new_array());
    for (int i = 0; i < machine->ends[NODE_PORT].count; i++)
        put_int(report, list, NULL, machine->ends[NODE_PORT].items[i]->id);
    list = put(report, root, "nodes", json_object_new_array());
    for (int i = 0; i < machine->count; i++)
        describe_node(report, put(report, list, NULL, json_object_new_object()),
                      &machine->nodes[i]);
    list = put(report, root, "links", json_object_new_array());
    for (int i = 0; i < machine->count; i++)
        describe_links(report, list, &machine->nodes[i]);
    describe_notes(report, notes, list && json_object_array_length(list) > 0);
}

weft_status topo_describe(void *context, char **json)
{
    WEFT_USE_C_LOCALE();
    int flags = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
    struct survey *survey = context;

    weft_status status = survey_prepare(survey);
    if (status != WEFT_OK)
        return status;
    struct report report = { survey, &survey->machine, printbuf_new(), false };
    json_object *root = json_object_new_object();

    *json = NULL;
    if (report.text && root) {
        describe_machine(&report, root);
        const char *text = json_object_to_json_string_ext(root, flags);
        *json = text && !report.out_of_memory ? strdup(text) : NULL;
    }
    json_object_put(root);
    printbuf_free(report.text);
    return *json ? WEFT_OK : machine_fail_memory(&survey->machine);
}
