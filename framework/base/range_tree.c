/* A treap: a search tree by start, and a heap by a hash, which keeps it about balanced. */
#include "base/range_tree.h"

#include <stdbool.h>

#include "base/hash.h"

static uint64_t priority_of(const struct weft_range_node *range)
{
    return weft_hash_mix(weft_hash_mix(1, (uintptr_t)range), 0);
}

static bool comes_after(const struct weft_range_node *a, const struct weft_range_node *b)
{
    return a->start != b->start ? a->start > b->start : (uintptr_t)a > (uintptr_t)b;
}

static struct weft_range_node *update(struct weft_range_node *root)
{
    root->furthest_end = root->end;
    for (int side = 0; side < 2; side++)
        if (root->children[side] && root->children[side]->furthest_end > root->furthest_end)
            root->furthest_end = root->children[side]->furthest_end;
    return root;
}

void weft_range_add(struct weft_range_node **tree, struct weft_range_node *range, const void *data,
                    size_t bytes)
{
    struct weft_range_node *root = *tree;

    *range = (struct weft_range_node){ .start = (uintptr_t)data, .end = (uintptr_t)data + bytes };
    if (!root) {
        *tree = update(range);
        return;
    }
    bool side = comes_after(range, root);
    weft_range_add(&root->children[side], range, data, bytes);
    struct weft_range_node *child = root->children[side];
    if (priority_of(child) > priority_of(root)) {
        root->children[side] = child->children[!side];
        child->children[!side] = update(root);
        root = child;
    }
    *tree = update(root);
}

/* All of @p first comes before all of @p second. */
static struct weft_range_node *join(struct weft_range_node *first, struct weft_range_node *second)
{
    if (!first || !second)
        return first ? first : second;
    if (priority_of(first) > priority_of(second)) {
        first->children[1] = join(first->children[1], second);
        return update(first);
    }
    second->children[0] = join(first, second->children[0]);
    return update(second);
}

void weft_range_remove(struct weft_range_node **tree, struct weft_range_node *range)
{
    struct weft_range_node *root = *tree;

    if (root == range) {
        *tree = join(range->children[0], range->children[1]);
        return;
    }
    weft_range_remove(&root->children[comes_after(range, root)], range);
    update(root);
}

struct weft_range_node *weft_range_covering(struct weft_range_node *tree, const void *data,
                                            size_t bytes)
{
    struct weft_range_node *best = NULL; /* that range, or a subtree that holds it */
    uintptr_t furthest = 0;

    while (tree) {
        struct weft_range_node *earlier = tree->children[0];
        if (tree->start > (uintptr_t)data) {
            tree = earlier;
            continue;
        }
        if (earlier && earlier->furthest_end > furthest) {
            best = earlier;
            furthest = earlier->furthest_end;
        }
        if (tree->end > furthest) {
            best = tree;
            furthest = tree->end;
        }
        tree = tree->children[1];
    }
    if (!best || furthest <= (uintptr_t)data || bytes > furthest - (uintptr_t)data)
        return NULL;
    while (best->end != furthest)
        best = best->children[!best->children[0] || best->children[0]->furthest_end != furthest];
    return best;
}
