/* Reads a topology file, refusing what makes no sense while its line is still known. */
#include "topo/document.h"

#include <ctype.h>
#include <errno.h>
#include <expat.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "topo/bandwidth.h"

#define IN(tag) (1U << (tag))
#define FABRIC (IN(TAG_XGMI) | IN(TAG_NVLINK))

static const struct {
    unsigned parents;
    const char *words;
} nesting[TAGS] = {
    [TAG_SYSTEM] = { 0, "no other element" },
    [TAG_CPU] = { IN(TAG_SYSTEM), "<system>" },
    [TAG_PCI] = { IN(TAG_CPU) | IN(TAG_PCI), "<cpu> or <pci>" },
    [TAG_GPU] = { IN(TAG_PCI), "<pci>" },
    [TAG_NIC] = { IN(TAG_CPU) | IN(TAG_PCI), "<cpu> or <pci>" },
    [TAG_NET] = { IN(TAG_NIC), "<nic>" },
    [TAG_XGMI] = { IN(TAG_GPU), "<gpu>" },
    [TAG_NVLINK] = { IN(TAG_GPU), "<gpu>" },
    [TAG_C2C] = { IN(TAG_GPU), "<gpu>" },
    [TAG_PCILINK] = { IN(TAG_PCI), "<pci>" },
};

enum form {
    TEXT,
    NUMBER,
    BUS_ID
};

/* What is required here is what no live machine could supply. */
static const struct rule {
    unsigned tags;
    enum attribute attribute;
    enum form form;
    bool required;
    long min, max;
} rules[] = {
    { IN(TAG_SYSTEM), ATTR_VERSION, NUMBER, true, TOPO_NCCL_VERSION, TOPO_RCCL_VERSION },
    { IN(TAG_CPU), ATTR_NUMAID, NUMBER, true, -1, INT32_MAX },
    { IN(TAG_CPU), ATTR_FAMILYID, NUMBER, false, 0, INT32_MAX },
    { IN(TAG_CPU), ATTR_MODELID, NUMBER, false, 0, INT32_MAX },
    { IN(TAG_PCI), ATTR_BUSID, BUS_ID, true, 0, 0 },
    { IN(TAG_PCI), ATTR_LINK_WIDTH, NUMBER, false, 0, 255 },
    { IN(TAG_GPU) | IN(TAG_NET), ATTR_DEV, NUMBER, false, 0, INT32_MAX },
    { IN(TAG_GPU) | IN(TAG_NET), ATTR_GDR, NUMBER, false, 0, INT32_MAX },
    { IN(TAG_GPU), ATTR_RANK, NUMBER, false, -1, INT32_MAX },
    { IN(TAG_GPU), ATTR_SM, NUMBER, false, 0, INT32_MAX },
    { IN(TAG_NET), ATTR_SPEED, NUMBER, false, INT32_MIN, INT32_MAX },
    { FABRIC | IN(TAG_C2C), ATTR_COUNT, NUMBER, true, 0, 65535 },
    { FABRIC, ATTR_TCLASS, TEXT, true, 0, 0 },
    { IN(TAG_C2C), ATTR_BW, NUMBER, true, 0, INT32_MAX },
    { IN(TAG_PCILINK), ATTR_TARGET, BUS_ID, true, 0, 0 },
};

struct reader {
    struct document *document;
    XML_Parser parser;
    weft_status status;
    struct element *open;
    int depth;
    int known_depth; /* less than depth inside an element that is being passed over */
    int elements;
};

/* In any letter case, and whether words are joined by an underscore, a hyphen or nothing. */
static bool is_same_name(const char *a, const char *b)
{
    for (;; a++, b++) {
        a += strspn(a, "_-");
        b += strspn(b, "_-");
        if (!*a || tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return !*a && !*b;
    }
}

static int index_of(const char *const names[], int count, const char *name)
{
    int index = 0;
    while (index < count && !is_same_name(names[index], name))
        index++;
    return index;
}

/* What NCCL and RCCL write into their dumps, and no decision here needs. */
static void pass_over(const struct document *document, const char *what, const char *name)
{
    static const char *const harmless[] = { "coll",    "gin",  "rma",   "net",    "keep",   "local",
                                            "mlopart", "rail", "plane", "railid", "planeid" };
    const int count = (int)(sizeof(harmless) / sizeof(harmless[0]));

    if (index_of(harmless, count, name) == count)
        document->services->log(
            WEFT_LOG_WARN, "%s: the %s \"%.40s\" is unknown, and has no effect; check its spelling",
            document->source, what, name);
}

/* Decimal even after a leading zero, unless it starts with 0x. 16.0 is 16, and so is a width of
 * x16. */
static bool read_integer(const char *text, enum attribute attribute, long long *number)
{
    char *end;

    text += attribute == ATTR_LINK_WIDTH && tolower((unsigned char)*text) == 'x';
    *number = strtoll(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
    if (*end == '.' && strspn(end + 1, "0") < 3) /* 1.000 is a thousand to some */
        end += 1 + strspn(end + 1, "0");
    return end != text && !*end;
}

/* NCCL runs with a speed that it does not know, so that only warns. */
static void check_link_speed(const struct document *document, const struct element *pci)
{
    const char *speed = element_text(pci, ATTR_LINK_SPEED);

    if (*speed && !topo_starts_with(speed, "unknown") && !topo_pci_generation_of(speed))
        document->services->log(
            WEFT_LOG_WARN,
            "%s:%lu: link_speed \"%.40s\" is no speed of PCIe, such as \"32 GT/s\"; taking 8 GT/s",
            document->source, pci->line, speed);
}

static weft_status check_rule(struct document *document, struct element *element,
                              const struct rule *rule)
{
    const char *tag = topo_tag_names[element->tag];
    const char *name = topo_attribute_names[rule->attribute];
    const char *text = element_text(element, rule->attribute);
    long long number = 0;

    if (!*text)
        return rule->required ? document_refuse(document, element->line,
                                                "<%s> lacks the attribute %s; add it", tag, name)
                              : WEFT_OK;
    if (rule->form == BUS_ID && topo_bus_number(text) < 0)
        return document_refuse(document, element->line,
                               "%s of <%s> must be a bus id like 0000:1a:00.0, not \"%.40s\"", name,
                               tag, text);
    if (rule->form == NUMBER &&
        (!read_integer(text, rule->attribute, &number) || number < rule->min || number > rule->max))
        return document_refuse(document, element->line,
                               "%s of <%s> must be an integer from %ld to %ld, not \"%.40s\"", name,
                               tag, rule->min, rule->max, text);
    if (rule->form == NUMBER)
        document_set(document, element, rule->attribute, "%lld", number);
    return WEFT_OK;
}

/* Spaces around a value mean nothing, except in the vendor string that CPUs really report. */
static void keep_value(struct document *document, struct element *element, const char *name,
                       const char *value)
{
    enum attribute attribute = (enum attribute)index_of(topo_attribute_names, ATTRIBUTES, name);

    if (attribute == ATTRIBUTES) {
        pass_over(document, "attribute", name);
        return;
    }
    size_t length = strlen(value);
    if (attribute != ATTR_VENDOR) {
        value += strspn(value, " ");
        for (length = strlen(value); length && value[length - 1] == ' ';)
            length--;
    }
    bool lacks_prefix = (attribute == ATTR_CLASS || attribute == ATTR_TCLASS) && length == 6 &&
                        strspn(value, "0123456789abcdefABCDEF") == 6;
    if (attribute == ATTR_ARCH && strncasecmp(value, "aarch64", 7) == 0)
        document_set(document, element, attribute, "arm64");
    else
        document_set(document, element, attribute, "%s%.*s", lacks_prefix ? "0x" : "", (int)length,
                     value);
    for (char *c = element->values[attribute];
         c && *c && (attribute == ATTR_ARCH || attribute == ATTR_GCN); c++)
        *c = (char)tolower((unsigned char)*c);
}

static weft_status open_element(struct reader *reader, enum tag tag, const char **pairs)
{
    struct document *document = reader->document;
    unsigned long line = XML_GetCurrentLineNumber(reader->parser);

    if (reader->open && !(nesting[tag].parents & IN(reader->open->tag)))
        return document_refuse(document, line, "<%s> is inside <%s>, but belongs in %s",
                               topo_tag_names[tag], topo_tag_names[reader->open->tag],
                               nesting[tag].words);
    if (++reader->elements > TOPO_MAX_ELEMENTS)
        return document_refuse(document, line, "more than %d elements; describe one host only",
                               TOPO_MAX_ELEMENTS);
    struct element *element = document_add(document, reader->open, tag);
    if (!element)
        return document_status(document);
    element->line = line;
    reader->open = element;
    reader->known_depth++;
    for (; *pairs; pairs += 2)
        keep_value(document, element, pairs[0], pairs[1]);
    check_link_speed(document, element);

    weft_status status = document_status(document);
    for (size_t i = 0; i < sizeof(rules) / sizeof(rules[0]) && status == WEFT_OK; i++)
        if (rules[i].tags & IN(tag))
            status = check_rule(document, element, &rules[i]);
    return status;
}

static const char *value_in(const char **pairs, const char *name)
{
    while (*pairs && strcmp(*pairs, name) != 0)
        pairs += 2;
    return *pairs ? pairs[1] : NULL;
}

/* hwloc trusts its own exports, and crashes on an object that has only some of its sets. */
static weft_status check_hwloc_object(const struct reader *reader, const char **pairs)
{
    static const char *const needed[] = { "type", "cpuset", "complete_cpuset", "nodeset",
                                          "complete_nodeset" };
    static const char *const setless[] = { "Bridge", "PCIDev", "OSDev", "Misc" };
    const char *type = value_in(pairs, "type");
    size_t count = type && index_of(setless, 4, type) < 4 ? 1 : 5;

    for (size_t i = 0; i < count; i++)
        if (!value_in(pairs, needed[i]))
            return document_refuse(reader->document, XML_GetCurrentLineNumber(reader->parser),
                                   "<object> lacks the attribute %s; export the machine again with "
                                   "lstopo 2",
                                   needed[i]);
    return WEFT_OK;
}

static weft_status take_element(struct reader *reader, const char *name, const char **pairs)
{
    struct document *document = reader->document;
    unsigned long line = XML_GetCurrentLineNumber(reader->parser);
    enum tag tag = (enum tag)index_of(topo_tag_names, TAGS, name);

    if (reader->depth > TOPO_MAX_DEPTH)
        return document_refuse(
            document, line, "elements nest more than %d deep; check the end tags", TOPO_MAX_DEPTH);
    if (reader->depth == 1 && tag != TAG_SYSTEM) {
        document->from_hwloc = strcmp(name, "topology") == 0;
        if (!document->from_hwloc)
            return document_refuse(document, line,
                                   "the root is <%.40s>; a topology has <system> (RCCL, NCCL) or "
                                   "<topology> (hwloc)",
                                   name);
    }
    if (document->from_hwloc)
        return strcmp(name, "object") == 0 ? check_hwloc_object(reader, pairs) : WEFT_OK;
    if (tag == TAGS && reader->known_depth == reader->depth - 1)
        pass_over(document, "element", name);
    if (tag == TAGS || reader->known_depth != reader->depth - 1)
        return WEFT_OK;
    return open_element(reader, tag, pairs);
}

static void on_start(void *data, const char *name, const char **pairs)
{
    struct reader *reader = data;

    reader->depth++;
    if (reader->status == WEFT_OK)
        reader->status = take_element(reader, name, pairs);
    if (reader->status != WEFT_OK)
        XML_StopParser(reader->parser, XML_FALSE);
}

static void on_end(void *data, const char *name)
{
    struct reader *reader = data;
    (void)name;

    if (reader->depth-- == reader->known_depth) {
        reader->known_depth--;
        reader->open = reader->open->parent;
    }
}

static weft_status refuse_syntax(const struct reader *reader, const char *text, size_t bytes)
{
    const struct document *document = reader->document;
    unsigned long line = XML_GetCurrentLineNumber(reader->parser);
    enum XML_Error error = XML_GetErrorCode(reader->parser);
    bool cut = error == XML_ERROR_NO_ELEMENTS || error == XML_ERROR_UNCLOSED_TOKEN ||
               error == XML_ERROR_PARTIAL_CHAR;

    if (bytes == 0)
        return document_refuse(document, line, "the file is empty; copy or dump it again");
    if (cut)
        return document_refuse(document, line,
                               "the file ends before its XML does, so it is truncated; copy or "
                               "dump it again");
    if (error == XML_ERROR_TAG_MISMATCH && reader->open && reader->depth == reader->known_depth)
        return document_refuse(document, line,
                               "mismatched tag: <%s> of line %lu is still open; close it first",
                               topo_tag_names[reader->open->tag], reader->open->line);
    size_t at = (size_t)XML_GetCurrentByteIndex(reader->parser);
    bool is_encoding = error == XML_ERROR_UNKNOWN_ENCODING || error == XML_ERROR_INCORRECT_ENCODING;
    bool is_foreign = at < bytes && (unsigned char)text[at] >= 0x80;
    return document_refuse(
        document, line, "%s at column %lu; %s", XML_ErrorString(error),
        XML_GetCurrentColumnNumber(reader->parser) + 1,
        is_encoding ? "save the file as UTF-8, and declare no other encoding"
        : is_foreign
            ? "that character is not ASCII: use plain quotes and spaces, and save the file as UTF-8"
            : "correct the XML there");
}

/* NCCL passes over anything up to the first -->, where XML allows neither -- nor another encoding.
 */
static weft_status blank_comments(const struct document *document, char *text, size_t bytes)
{
    const char *end = text + bytes;

    for (char *at = text; (at = memmem(at, (size_t)(end - at), "<!--", 4));) {
        const char *close = memmem(at + 4, (size_t)(end - at - 4), "-->", 3);
        if (!close) {
            unsigned long line = 1;
            while (at-- > text)
                line += *at == '\n';
            return document_refuse(document, line, "this comment never ends; close it with -->");
        }
        for (; at < close + 3; at++)
            if (*at != '\n' && *at != '\r')
                *at = ' ';
    }
    return WEFT_OK;
}

static weft_status parse(struct document *document, const char *text, size_t bytes)
{
    struct reader reader = { .document = document, .parser = XML_ParserCreate(NULL) };

    document->out_of_memory |= !reader.parser;
    if (!reader.parser)
        return document_status(document);
    XML_SetUserData(reader.parser, &reader);
    XML_SetElementHandler(reader.parser, on_start, on_end);
    if (XML_Parse(reader.parser, text, (int)bytes, XML_TRUE) != XML_STATUS_OK &&
        reader.status == WEFT_OK)
        reader.status = refuse_syntax(&reader, text, bytes);
    XML_ParserFree(reader.parser);

    if (reader.status != WEFT_OK)
        return reader.status;
    if (document->from_hwloc)
        return document_read_hwloc(document, text, bytes);
    if (!document->root->first)
        return document_refuse(document, document->root->line,
                               "<system> holds no <cpu>; a machine needs at least one");
    return WEFT_OK;
}

weft_status document_read_file(struct document *document)
{
    const struct weft_services *services = document->services;
    weft_status status;

    FILE *file = fopen(document->source, "re");
    if (!file)
        return services->fail(WEFT_INVALID_USAGE, errno, "cannot open the topology file %s",
                              document->source);
    char *text = malloc(TOPO_MAX_FILE_BYTES + 1); /* only the pages that get read cost anything */
    size_t bytes = text ? fread(text, 1, TOPO_MAX_FILE_BYTES + 1, file) : 0;
    if (!text || ferror(file)) {
        status = services->fail(WEFT_INVALID_USAGE, errno, "cannot read the topology file %s",
                                document->source);
    } else if (bytes > TOPO_MAX_FILE_BYTES) {
        status = document_refuse(document, 0, "larger than %d MiB; describe one host only",
                                 TOPO_MAX_FILE_BYTES >> 20);
    } else {
        text[bytes] = '\0';
        status = blank_comments(document, text, bytes);
        if (status == WEFT_OK)
            status = parse(document, text, bytes);
    }
    free(text);
    fclose(file);
    return status;
}
