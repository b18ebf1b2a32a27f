#include "topo/document.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *const topo_tag_names[TAGS] = { "system", "cpu",  "pci",    "gpu", "nic",
                                           "net",    "xgmi", "nvlink", "c2c", "pcilink" };

const char *const topo_attribute_names[ATTRIBUTES] = {
    [ATTR_VERSION] = "version",
    [ATTR_HYPERV] = "hyperv",
    [ATTR_FABRIC] = "fabric",
    [ATTR_NAME] = "name",
    [ATTR_HOST_HASH] = "host_hash",
    [ATTR_NUMAID] = "numaid",
    [ATTR_AFFINITY] = "affinity",
    [ATTR_BUSID] = "busid",
    [ATTR_CLASS] = "class",
    [ATTR_DEV] = "dev",
    [ATTR_SM] = "sm",
    [ATTR_GCN] = "gcn",
    [ATTR_ARCH] = "arch",
    [ATTR_VENDOR] = "vendor",
    [ATTR_FAMILYID] = "familyid",
    [ATTR_MODELID] = "modelid",
    [ATTR_DEVICE] = "device",
    [ATTR_SUBSYSTEM_VENDOR] = "subsystem_vendor",
    [ATTR_SUBSYSTEM_DEVICE] = "subsystem_device",
    [ATTR_LINK_SPEED] = "link_speed",
    [ATTR_LINK_WIDTH] = "link_width",
    [ATTR_RANK] = "rank",
    [ATTR_SPEED] = "speed",
    [ATTR_PORT] = "port",
    [ATTR_LATENCY] = "latency",
    [ATTR_GUID] = "guid",
    [ATTR_MAXCONN] = "maxconn",
    [ATTR_GDR] = "gdr",
    [ATTR_TARGET] = "target",
    [ATTR_COUNT] = "count",
    [ATTR_TCLASS] = "tclass",
    [ATTR_BW] = "bw",
    [ATTR_NO_P2P] = "no_p2p",
};

struct element *element_after(const struct element *element)
{
    if (element->first)
        return element->first;
    while (element && !element->next)
        element = element->parent;
    return element ? element->next : NULL;
}

struct element *element_child(const struct element *element, enum tag tag)
{
    struct element *child = element->first;
    while (child && child->tag != tag)
        child = child->next;
    return child;
}

const char *element_text(const struct element *element, enum attribute attribute)
{
    return element->values[attribute] ? element->values[attribute] : "";
}

long element_number(const struct element *element, enum attribute attribute, long fallback)
{
    const char *text = element_text(element, attribute);
    return *text ? strtol(text, NULL, 0) : fallback;
}

int64_t topo_bus_number(const char *text)
{
    static const struct {
        char end;
        int max_digits, bits;
    } fields[] = { { ':', 8, 0 }, { ':', 2, 8 }, { '.', 2, 8 }, { '\0', 1, 4 } };
    int64_t number = 0;

    for (size_t i = 0; i < sizeof(fields) / sizeof(fields[0]); i++) {
        int digits = 0;
        while (isxdigit((unsigned char)text[digits]))
            digits++;
        if (digits == 0 || digits > fields[i].max_digits || text[digits] != fields[i].end)
            return -1;
        number = number << fields[i].bits | strtoll(text, NULL, 16);
        text += digits + 1;
    }
    return number;
}

const char *topo_bus_text(int64_t number, char text[TOPO_BUS_ID_BYTES])
{
    snprintf(text, TOPO_BUS_ID_BYTES, "%04x:%02x:%02x.%x", (unsigned)(number >> 20),
             (unsigned)(number >> 12 & 0xff), (unsigned)(number >> 4 & 0xff),
             (unsigned)(number & 0xf));
    return text;
}

struct element *document_add(struct document *document, struct element *parent, enum tag tag)
{
    struct element *element = document->out_of_memory ? NULL : calloc(1, sizeof(*element));
    if (!element) {
        document->out_of_memory = true;
        return NULL;
    }
    element->tag = tag;
    element->parent = parent;
    if (!parent)
        return document->root = element;
    *(parent->last ? &parent->last->next : &parent->first) = element;
    return parent->last = element;
}

void document_set(struct document *document, struct element *element, enum attribute attribute,
                  const char *format, ...)
{
    va_list arguments;
    char *value;

    if (!element)
        return;
    va_start(arguments, format);
    if (vasprintf(&value, format, arguments) < 0) {
        document->out_of_memory = true;
    } else {
        free(element->values[attribute]);
        element->values[attribute] = value;
    }
    va_end(arguments);
}

void element_unset(struct element *element, enum attribute attribute)
{
    free(element->values[attribute]);
    element->values[attribute] = NULL;
}

void document_add_link(struct document *document, struct element *gpu, enum tag tag, int64_t target,
                       const char *class)
{
    char bus_id[TOPO_BUS_ID_BYTES];
    struct element *link = gpu->first;

    while (link && (link->tag != tag || strcmp(element_text(link, ATTR_TCLASS), class) != 0 ||
                    topo_bus_number(element_text(link, ATTR_TARGET)) != target))
        link = link->next;
    long count = link ? element_number(link, ATTR_COUNT, 0) : 0;
    link = link ? link : document_add(document, gpu, tag);
    document_set(document, link, ATTR_COUNT, "%ld", count + 1);
    document_set(document, link, ATTR_TCLASS, "%s", class);
    if (target >= 0)
        document_set(document, link, ATTR_TARGET, "%s", topo_bus_text(target, bus_id));
}

void document_fill(struct document *document, struct element *to, const struct element *from)
{
    for (enum attribute attribute = 0; to && attribute < ATTRIBUTES; attribute++)
        if (from->values[attribute] && !to->values[attribute])
            document_set(document, to, attribute, "%s", from->values[attribute]);
}

struct element *document_copy(struct document *document, struct element *parent,
                              const struct element *from)
{
    struct element *copy = document_add(document, parent, from->tag);
    if (!copy)
        return NULL;
    copy->line = from->line;
    document_fill(document, copy, from);
    EACH(child, from)
        document_copy(document, copy, child);
    return copy;
}

static void free_element(struct element *element)
{
    while (element->first) {
        struct element *child = element->first;
        element->first = child->next;
        free_element(child);
    }
    for (enum attribute attribute = 0; attribute < ATTRIBUTES; attribute++)
        free(element->values[attribute]);
    free(element);
}

void element_prune(struct element *element, bool (*is_unwanted)(const struct element *element))
{
    element->last = NULL;
    for (struct element **slot = &element->first; *slot;) {
        struct element *child = *slot;
        element_prune(child, is_unwanted);
        if (is_unwanted(child)) {
            *slot = child->next;
            free_element(child);
        } else {
            element->last = child;
            slot = &child->next;
        }
    }
}

weft_status document_status(const struct document *document)
{
    if (!document->out_of_memory)
        return WEFT_OK;
    document->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot hold the topology of %s",
                             document->source);
    return WEFT_SYSTEM_ERROR;
}

weft_status document_refuse(const struct document *document, unsigned long line, const char *format,
                            ...)
{
    va_list arguments;
    char cause[512];
    char place[32] = "";

    va_start(arguments, format);
    vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    if (line)
        snprintf(place, sizeof(place), ":%lu", line);
    document->services->fail(WEFT_INVALID_USAGE, 0, "%s%s: %s", document->source, place, cause);
    return WEFT_INVALID_USAGE;
}

void document_free(struct document *document)
{
    if (document->root)
        free_element(document->root);
    document->root = NULL;
}
