/* A machine as a graph, and the best path between any two of its GPUs, ports and CPUs. */
#ifndef WEFT_TOPO_MACHINE_H
#define WEFT_TOPO_MACHINE_H

#include "topo/config.h"
#include "topo/document.h"

/* GPUs, ports and NUMA nodes together. The table of paths grows with the square of their number. */
#define TOPO_MAX_ENDS 4096

enum node_kind {
    NODE_GPU, /* these three are the ends of paths */
    NODE_PORT,
    NODE_CPU,
    NODE_SWITCH,
    NODE_NIC,
    NODE_FABRIC, /* all NVSwitches as one */
    NODE_SLOT,   /* a GPU or NIC that the file places but does not describe */
    NODE_KINDS
};

#define END_KINDS (NODE_CPU + 1)

struct link {
    struct node *to;
    enum path_type type;
    float bandwidth;
    struct link *next;
};

struct path {
    float bandwidth;
    uint16_t hops;
    uint8_t type; /* enum path_type */
};

struct node {
    enum node_kind kind;
    int id;    /* in machine->nodes */
    int index; /* among the ends of its kind */
    const struct element *element;
    int64_t bus;         /* -1 if it has none */
    struct node *parent; /* in the PCI tree, with flattened switches left out */
    float uplink;
    struct link *links; /* without those between CPUs, which all pairs have */

    struct path *paths[END_KINDS]; /* from an end, by kind and index */
    struct node *cpu;              /* a GPU's own */
    char arch[24];                 /* a GPU's */
};

struct node_list {
    struct node **items;
    int count;
};

/** Borrows its document. */
struct machine {
    const struct document *document;
    bool nvidia; /* NCCL's rules hold where the two libraries differ */
    struct node *nodes;
    int count;
    struct node_list ends[END_KINDS]; /* in document order */
    struct node_list by_rank;
    struct node *fabric;
    struct path *path_table;

    struct rules rules;
    bool relayed; /* some path is PXN */
};

static inline struct path *path_between(const struct node *from, const struct node *to)
{
    return &from->paths[to->kind][to->index];
}

/** The nodes and links. @p machine starts as all zero, and is to be freed either way. */
weft_status machine_build(struct machine *machine, const struct document *document);

/** Find the paths, then adjust them to machine->rules. */
weft_status machine_route(struct machine *machine);
weft_status machine_adjust(struct machine *machine, int nhosts);

weft_status machine_fail_memory(const struct machine *machine);
void machine_free(struct machine *machine);

/* Decisions */

const char *machine_path_name(const struct machine *machine, enum path_type type);
enum path_type machine_p2p_level(const struct machine *machine);
bool machine_is_p2p_capable(const struct node *gpu, const struct node *peer); /* however far */
bool machine_allows_p2p(const struct machine *machine, const struct node *gpu,
                        const struct node *peer);
bool machine_allows_gdr(const struct machine *machine, const struct node *gpu,
                        const struct node *port, bool sending);

#endif
