/*
 * A machine in the words of NCCL's topology XML. Every source is read into this form, so merging,
 * dumping and building the graph each exist once.
 */
#ifndef WEFT_TOPO_DOCUMENT_H
#define WEFT_TOPO_DOCUMENT_H

#include <weft/topo.h>

#define TOPO_MAX_FILE_BYTES (16 << 20)
#define TOPO_MAX_DEPTH 64
#define TOPO_MAX_ELEMENTS 200000

#define TOPO_BUS_ID_BYTES 24

#define TOPO_NCCL_VERSION 1
#define TOPO_RCCL_VERSION 2

enum tag {
    TAG_SYSTEM,
    TAG_CPU,
    TAG_PCI,
    TAG_GPU,
    TAG_NIC,
    TAG_NET,
    TAG_XGMI,
    TAG_NVLINK,
    TAG_C2C,
    TAG_PCILINK,
    TAGS
};

enum attribute {
    ATTR_VERSION,
    ATTR_HYPERV,
    ATTR_FABRIC, /* "unknown": the GPUs may have links that the source cannot see */
    ATTR_NAME,
    ATTR_HOST_HASH,
    ATTR_NUMAID,
    ATTR_AFFINITY,
    ATTR_BUSID,
    ATTR_CLASS,
    ATTR_DEV,
    ATTR_SM,
    ATTR_GCN,
    ATTR_ARCH,
    ATTR_VENDOR,
    ATTR_FAMILYID,
    ATTR_MODELID,
    ATTR_DEVICE,
    ATTR_SUBSYSTEM_VENDOR,
    ATTR_SUBSYSTEM_DEVICE,
    ATTR_LINK_SPEED,
    ATTR_LINK_WIDTH,
    ATTR_RANK,
    ATTR_SPEED,
    ATTR_PORT,
    ATTR_LATENCY,
    ATTR_GUID,
    ATTR_MAXCONN,
    ATTR_GDR,
    ATTR_TARGET,
    ATTR_COUNT,
    ATTR_TCLASS,
    ATTR_BW,
    ATTR_NO_P2P, /* of a GPU: the bus ids, by commas, of those whose memory it cannot access */
    ATTRIBUTES
};

extern const char *const topo_tag_names[TAGS];
extern const char *const topo_attribute_names[ATTRIBUTES];

struct element {
    enum tag tag;
    unsigned long line; /* 0 if it is not from a file */
    struct element *parent, *first, *last, *next;
    char *values[ATTRIBUTES]; /* NULL if absent */
};

/** Editing never fails on the spot: it accepts NULL elements, and document_status() tells. */
struct document {
    const struct weft_services *services;
    const char *source; /* a path or "this machine", for messages; borrowed */
    bool from_hwloc;
    bool out_of_memory;
    struct element *root;
};

#define EACH(child, parent)                                                                        \
    for (struct element * (child) = (parent) ? (parent)->first : NULL; (child);                    \
         (child) = (child)->next)

/** The element after @p element in document order. */
struct element *element_after(const struct element *element);

/** The first child with @p tag, or NULL. */
struct element *element_child(const struct element *element, enum tag tag);

/** "" if absent. */
const char *element_text(const struct element *element, enum attribute attribute);
long element_number(const struct element *element, enum attribute attribute, long fallback);

/** Domain, bus, device and function as the digits of one hex number; -1 if it is no bus id. */
int64_t topo_bus_number(const char *text);
const char *topo_bus_text(int64_t number, char text[TOPO_BUS_ID_BYTES]);

/** That of the <pci> that holds @p element. */
static inline int64_t element_bus(const struct element *element)
{
    return topo_bus_number(element_text(element->parent, ATTR_BUSID));
}

/** With no @p parent, it becomes the root of an empty document. */
struct element *document_add(struct document *document, struct element *parent, enum tag tag);
void document_set(struct document *document, struct element *element, enum attribute attribute,
                  const char *format, ...) __attribute__((format(printf, 4, 5)));
void element_unset(struct element *element, enum attribute attribute);

/** Count one more link from @p gpu to the bus number @p target, or to no device if that is -1. */
void document_add_link(struct document *document, struct element *gpu, enum tag tag, int64_t target,
                       const char *class);

/** Give @p to the attributes that only @p from has. */
void document_fill(struct document *document, struct element *to, const struct element *from);

/** Add a copy of @p from and all it holds. */
struct element *document_copy(struct document *document, struct element *parent,
                              const struct element *from);

/** Remove each descendant that @p is_unwanted picks, children ahead of their parent. */
void element_prune(struct element *element, bool (*is_unwanted)(const struct element *element));

weft_status document_status(const struct document *document);

/** Fail with the document's name and @p line in front. */
weft_status document_refuse(const struct document *document, unsigned long line, const char *format,
                            ...) __attribute__((format(printf, 3, 4)));

void document_free(struct document *document);

/* The sources and the dump. A reader fills an empty document, which is to be freed either way. */

/** Read document->source: RCCL's or NCCL's XML, or an export of hwloc. */
weft_status document_read_file(struct document *document);

/** Read hwloc's export @p xml, or with NULL examine this machine. */
weft_status document_read_hwloc(struct document *document, const char *xml, size_t bytes);

/** With @p may_fail, a failure only warns. */
weft_status document_write(const struct document *document, const char *path, bool may_fail);

#endif
