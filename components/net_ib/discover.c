#include "net_ib/discover.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_RULES 32
#define ANY (-1)

struct rule {
    char name[IBV_SYSFS_NAME_MAX];
    int port, rail, plane;
};

struct filter {
    bool excludes, exact;
    int count;
    struct rule rules[MAX_RULES];
};

struct scan {
    const struct weft_services *services;
    const struct verbs_config *config;
    const struct verbs_library *verbs;
    struct verbs_port *ports;
    int port_count;
};

static bool parse_rule(const char **cursor, struct rule *rule)
{
    int *fields[] = { &rule->port, &rule->rail, &rule->plane };
    size_t length = strcspn(*cursor, ":,");
    const char *at = *cursor + length;

    snprintf(rule->name, sizeof(rule->name), "%.*s", (int)length, *cursor);
    for (size_t i = 0; i < sizeof(fields) / sizeof(fields[0]); i++) {
        char *end;
        *fields[i] = ANY;
        if (*at != ':')
            continue;
        long value = strtol(++at, &end, 10);
        if (value < 0 || value > INT16_MAX)
            return false;
        *fields[i] = end == at ? ANY : (int)value;
        at = end;
    }
    *cursor = at;
    return length < sizeof(rule->name) && (!*at || *at == ',');
}

static bool parse_filter(const char *text, struct filter *filter)
{
    filter->excludes = *text == '^';
    text += filter->excludes;
    filter->exact = *text == '=';
    text += filter->exact;
    for (filter->count = 0; *(text += strspn(text, ", ")); filter->count++)
        if (filter->count == MAX_RULES || !parse_rule(&text, &filter->rules[filter->count]))
            return false;
    return true;
}

static const struct rule *rule_for(const struct filter *filter, const char *name, int port)
{
    for (const struct rule *rule = filter->rules; rule < filter->rules + filter->count; rule++)
        if (strncmp(name, rule->name, strlen(rule->name) + filter->exact) == 0 &&
            (rule->port == ANY || port == ANY || rule->port == port))
            return rule;
    return NULL;
}

/* A path that ends in "bb:dd.f" loses its function, and for virtual functions its device too. */
static void locate(struct verbs_port *port, const struct ibv_device *device, bool merge_vfs)
{
    char link[PATH_MAX];

    snprintf(link, sizeof(link), "%s/device", device->ibdev_path);
    port->function_path = realpath(link, NULL);
    port->pci_path = port->function_path ? strdup(port->function_path) : NULL;
    char *end = port->pci_path ? strchr(port->pci_path, '\0') : NULL;
    if (!end || end - port->pci_path < 5 || end[-2] != '.' || end[-5] != ':')
        return;
    end[-1] = '0';
    if (merge_vfs)
        end[-3] = end[-4] = '0';
}

/* Returns why the port cannot be used, or NULL. */
static const char *examine(const struct verbs_config *config, struct verbs_port *port)
{
    if (verbs_nic_query_port(port->nic, port->number, &port->attr, &port->speed) != 0)
        return "does not answer";
    if (port->attr.state != IBV_PORT_ACTIVE)
        return "is down";
    if (port->attr.link_layer != IBV_LINK_LAYER_INFINIBAND &&
        port->attr.link_layer != IBV_LINK_LAYER_ETHERNET)
        return "is neither InfiniBand nor RoCE";
    if (!verbs_gid_choose(port->nic, port->number, &port->attr, config, &port->gid))
        return config->gid_index < 0 ? "has no GID" : "has no GID at gid_index";
    return NULL;
}

static void note(char *notes, size_t size, const char *name, int port, const char *fault)
{
    size_t used = strlen(notes);
    snprintf(notes + used, size - used, port == ANY ? "%s%s" : "%s%s:%d", used ? ", " : "", name,
             port);
    used = strlen(notes);
    snprintf(notes + used, size - used, " %s", fault);
}

static void add_ports(struct scan *scan, const struct filter *filter, struct ibv_device *device,
                      char *notes, size_t size)
{
    static const char *const unwanted = "is ruled out by hca (NCCL_IB_HCA)";
    const struct rule *rule = rule_for(filter, device->name, ANY);
    struct verbs_nic *nic;

    if (filter->count && (filter->excludes ? rule && rule->port == ANY : !rule)) {
        note(notes, size, device->name, ANY, unwanted);
        return;
    }
    /* iWARP's ports say Ethernet too, but connect only through the connection manager. */
    if (device->transport_type != IBV_TRANSPORT_IB) {
        note(notes, size, device->name, ANY, "is neither InfiniBand nor RoCE");
        return;
    }
    if (verbs_nic_acquire(scan->services, scan->verbs, device, &nic) != WEFT_OK) {
        note(notes, size, device->name, ANY, "cannot be opened");
        return;
    }
    for (int number = 1; number <= nic->attr.phys_port_cnt && scan->port_count < VERBS_MAX_PORTS;
         number++) {
        rule = rule_for(filter, device->name, number);
        struct verbs_port port = { .nic = nic,
                                   .number = (uint8_t)number,
                                   .rail = rule ? rule->rail : ANY,
                                   .plane = rule ? rule->plane : ANY };
        bool wanted = !filter->count || (rule != NULL) != filter->excludes;
        const char *fault = wanted ? examine(scan->config, &port) : unwanted;
        if (fault) {
            note(notes, size, device->name, number, fault);
        } else if (verbs_nic_acquire(scan->services, scan->verbs, device, &port.nic) == WEFT_OK) {
            locate(&port, device, scan->config->merge_vfs);
            scan->ports[scan->port_count++] = port;
        }
    }
    verbs_nic_release(nic);
}

static int by_address(const void *left, const void *right)
{
    const struct verbs_port *a = left;
    const struct verbs_port *b = right;

    int order =
        strcmp(a->function_path ? a->function_path : "", b->function_path ? b->function_path : "");
    if (!order)
        order = strverscmp(a->nic->name, b->nic->name);
    return order ? order : a->number - b->number;
}

static void number_ports(struct scan *scan)
{
    struct verbs_port *ports = scan->ports;

    if (scan->config->pci_order)
        qsort(ports, (size_t)scan->port_count, sizeof(*ports), by_address);
    for (int i = 0; i < scan->port_count; i++) {
        ports[i].pci_port = ports[i].number;
        for (int j = 0; j < i && ports[i].pci_path; j++)
            ports[i].pci_port +=
                ports[j].pci_path && strcmp(ports[j].pci_path, ports[i].pci_path) == 0;
    }
}

weft_status verbs_discover(const struct weft_services *services, const struct verbs_config *config,
                           const struct verbs_library *verbs,
                           struct verbs_port ports[VERBS_MAX_PORTS], int *port_count)
{
    struct scan scan = { services, config, verbs, ports, 0 };
    struct filter filter;
    char notes[512] = "";
    int count = 0;

    struct ibv_device **devices = verbs->get_device_list(&count);
    if (!devices)
        return services->fail(WEFT_SYSTEM_ERROR, errno == ENOSYS ? 0 : errno,
                              "no RDMA device: the kernel offers no verbs");
    bool understood = parse_filter(config->hca, &filter);
    for (int i = 0; i < count && understood; i++)
        add_ports(&scan, &filter, devices[i], notes, sizeof(notes));
    verbs->free_device_list(devices);
    number_ports(&scan);

    *port_count = scan.port_count;
    if (scan.port_count)
        return WEFT_OK;
    if (count == 0)
        return services->fail(WEFT_SYSTEM_ERROR, 0, "no RDMA device");
    if (!understood)
        snprintf(notes, sizeof(notes),
                 "hca (NCCL_IB_HCA) is \"%s\"; write up to %d of name[:port[:rail[:plane]]]",
                 config->hca, MAX_RULES);
    /* A job that goes on over TCP beside idle RDMA hardware is slow, and must say why. */
    services->log(WEFT_LOG_WARN, "no RDMA port can be used: %s", notes);
    return services->fail(WEFT_INVALID_USAGE, 0, "no RDMA port can be used: %s", notes);
}
