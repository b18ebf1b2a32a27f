/* The JSON of weft_inspect_topology(), as its two renderings read it. */
#ifndef WEFT_TOPO_MACHINE_JSON_H
#define WEFT_TOPO_MACHINE_JSON_H

#include <string.h>

#include "json_text.h"

static inline json_object *node_at(json_object *machine, long id)
{
    return item_of(machine, "nodes", (size_t)id);
}

/** The node of the port at @p index in the machine's NIC order. */
static inline long port_node(json_object *machine, json_object *index)
{
    return json_object_get_int(item_of(machine, "nic_nodes", (size_t)json_object_get_int(index)));
}

/** Calls @p visit for each node, parents first. False if memory is short. */
bool topo_walk(json_object *machine, void (*visit)(void *context, long id, int depth),
               void *context);

void topo_print_text(json_object *machine);
void topo_print_svg(json_object *machine);

#endif
