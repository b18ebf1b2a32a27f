#include <stdlib.h>

#include "topo/view.h"

struct walk {
    long *first_child, *next_sibling; /* by node, plus 1; 0 is none */
    void (*visit)(void *context, long id, int depth);
    void *context;
};

static void descend(const struct walk *walk, long parent, int depth)
{
    for (long child = walk->first_child[parent]; child; child = walk->next_sibling[child]) {
        walk->visit(walk->context, child - 1, depth);
        descend(walk, child, depth + 1);
    }
}

bool topo_walk(json_object *machine, void (*visit)(void *context, long id, int depth),
               void *context)
{
    long count = (long)length_of(machine, "nodes");
    long *links = calloc(2 * ((size_t)count + 1), sizeof(long));
    if (!links)
        return false;
    struct walk walk = { links, links + count + 1, visit, context };

    for (long id = count; id > 0; id--) {
        long parent = number_of(node_at(machine, id - 1), "parent") + 1;
        if (parent < 0 || parent > count)
            continue;
        walk.next_sibling[id] = walk.first_child[parent];
        walk.first_child[parent] = id;
    }
    descend(&walk, 0, 0);
    free(links);
    return true;
}
