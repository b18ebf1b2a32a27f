/* The search for paths: fewest hops, and among those the most bandwidth. */
#include "topo/machine.h"

#include <stdlib.h>
#include <sys/param.h>

#include "topo/bandwidth.h"

struct search {
    const struct machine *machine;
    struct path *best; /* by node */
    const struct node **queue;
    int queued;
};

static void arrive(struct search *search, const struct node *node, const struct path *before,
                   enum path_type type, float bandwidth)
{
    struct path *best = &search->best[node->id];
    struct path path = { MIN(before->bandwidth, bandwidth), (uint16_t)(before->hops + 1),
                         (uint8_t)MAX(before->type, type) };

    if (best->type == PATH_DIS)
        search->queue[search->queued++] = node;
    else if (path.hops > best->hops || path.bandwidth < best->bandwidth ||
             (path.bandwidth == best->bandwidth && path.type >= best->type))
        return;
    *best = path;
}

/* A GPU forwards nothing, except that NVIDIA's pass a neighbour's traffic to another neighbour. */
static void pass_through_gpu(struct search *search, const struct node *gpu)
{
    const struct path *here = &search->best[gpu->id];

    if (!search->machine->nvidia || here->hops != 1 || here->type != PATH_FABRIC ||
        search->queue[0]->kind != NODE_GPU)
        return;
    for (const struct link *link = gpu->links; link; link = link->next)
        if (link->type == PATH_FABRIC && link->to->kind == NODE_GPU)
            arrive(search, link->to, here, PATH_NVB, link->bandwidth);
} /* NOLINT(clang-analyzer-unix.Malloc): machine_route frees the search's arrays */

static void search_from(struct search *search, const struct node *source)
{
    const struct node_list *cpus = &search->machine->ends[NODE_CPU];

    for (int i = 0; i < search->machine->count; i++)
        search->best[i] = (struct path){ .type = PATH_DIS };
    search->best[source->id] = (struct path){ TOPO_LOCAL_BANDWIDTH, 0, PATH_LOC };
    search->queue[0] = source;
    search->queued = 1;

    for (int next = 0; next < search->queued; next++) {
        const struct node *node = search->queue[next];
        const struct path *here = &search->best[node->id];
        if (node->kind == NODE_GPU && node != source) {
            pass_through_gpu(search, node);
            continue;
        }
        for (const struct link *link = node->links; link; link = link->next)
            arrive(search, link->to, here, link->type, link->bandwidth);
        /* All CPUs are neighbours, so a second step between them never helps. */
        for (int i = 0; node->kind == NODE_CPU && here->type != PATH_SYS && i < cpus->count; i++)
            arrive(search, cpus->items[i], here, PATH_SYS, node->uplink);
    }
}

static struct path *keep_paths(const struct search *search, struct node *source, struct path *row)
{
    for (enum node_kind kind = 0; kind < END_KINDS; kind++) {
        const struct node_list *ends = &search->machine->ends[kind];
        source->paths[kind] = row;
        for (int i = 0; i < ends->count; i++)
            *row++ = search->best[ends->items[i]->id];
    }
    return row;
}

weft_status machine_route(struct machine *machine)
{
    size_t nodes = (size_t)machine->count;
    size_t ends = 0;
    struct search search = { .machine = machine,
                             .best = calloc(nodes, sizeof(struct path)),
                             .queue = (const struct node **)calloc(nodes, sizeof(void *)) };

    for (enum node_kind kind = 0; kind < END_KINDS; kind++)
        ends += (size_t)machine->ends[kind].count;
    struct path *row = machine->path_table = calloc(ends * ends + 1, sizeof(*row));
    bool has_room = row && search.best && search.queue;

    for (struct node *node = machine->nodes; has_room && node < machine->nodes + nodes; node++) {
        if (node->kind >= END_KINDS)
            continue;
        search_from(&search, node);
        row = keep_paths(&search, node, row);
    }
    free(search.best);
    free((void *)search.queue);
    return has_room ? WEFT_OK : machine_fail_memory(machine);
}
