#include "topo/standby.h"

/* A port that is more than so many times slower than a rank's own is taken for a management port.
 */
#define MOST_SLOWER 8

static bool is_chosen(const struct nic_choice *choice, int port)
{
    for (int channel = 0; channel < choice->width; channel++)
        if (topo_channel_port(choice, channel) == port)
            return true;
    return false;
}

/*
 * Where the rank's own port has GDR, a standby gets GPU memory too. The default GDR level only says
 * where that stops being fast, so it keeps no standby out; a level that the user has set does.
 */
static bool may_stand_in(const struct machine *machine, const struct node *from,
                         const struct node *own, const struct node *other)
{
    enum path_type type = path_between(from, other)->type;

    if (type == PATH_DIS || element_number(other->element, ATTR_SPEED, 0) <
                                element_number(own->element, ATTR_SPEED, 0) / MOST_SLOWER)
        return false;
    if (from->kind != NODE_GPU || !machine_allows_gdr(machine, from, own, false))
        return true;
    return element_number(other->element, ATTR_GDR, 0) &&
           (machine->rules.gdr_level == PATH_UNSET || type <= machine->rules.gdr_level);
}

/* Equal ones are in order from the rank's own port on, so that ranks fall back on different ones.
 */
int topo_standbys(const struct machine *machine, const struct node *from,
                  const struct nic_choice *choice, int *found)
{
    const struct node_list *ports = &machine->ends[NODE_PORT];
    const struct path *paths = from->paths[NODE_PORT];
    int own = choice->width ? topo_channel_port(choice, 0) : 0;
    int count = 0;

    for (int step = 1; choice->width && step < ports->count; step++) {
        int port = (own + step) % ports->count;
        if (is_chosen(choice, port) ||
            !may_stand_in(machine, from, ports->items[own], ports->items[port]))
            continue;
        int at = count++;
        for (; at > 0 && topo_is_better_path(&paths[port], &paths[found[at - 1]]); at--)
            found[at] = found[at - 1];
        found[at] = port;
    }
    return count;
}
