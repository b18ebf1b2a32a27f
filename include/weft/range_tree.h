/*
 * For caches of registrations: finds a range of addresses that covers another, among ranges that
 * may overlap. It is a treap: a search tree by start, and a heap by a hash, which balances it.
 */
#ifndef WEFT_RANGE_TREE_H
#define WEFT_RANGE_TREE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/** Its item holds it. A tree is a pointer to its root, and NULL is empty. */
struct weft_range_node {
    uintptr_t start, end;
    uintptr_t furthest_end; /* in its subtree */
    struct weft_range_node *children[2];
};

static inline uint64_t weft_range_priority_of(const struct weft_range_node *range)
{
    uint64_t hash = (uintptr_t)range * 0x9e3779b97f4a7c15U;

    return (hash ^ hash >> 32) * 0x9e3779b97f4a7c15U;
}

static inline bool weft_range_comes_after(const struct weft_range_node *a,
                                          const struct weft_range_node *b)
{
    return a->start != b->start ? a->start > b->start : (uintptr_t)a > (uintptr_t)b;
}

static inline struct weft_range_node *weft_range_update(struct weft_range_node *root)
{
    root->furthest_end = root->end;
    for (int side = 0; side < 2; side++)
        if (root->children[side] && root->children[side]->furthest_end > root->furthest_end)
            root->furthest_end = root->children[side]->furthest_end;
    return root;
}

static inline void weft_range_add(struct weft_range_node **tree, struct weft_range_node *range,
                                  const void *data, size_t bytes)
{
    struct weft_range_node *root = *tree;

    range->start = (uintptr_t)data;
    range->end = range->start + bytes;
    range->children[0] = range->children[1] = NULL;
    if (!root) {
        *tree = weft_range_update(range);
        return;
    }
    if (root->furthest_end < range->end)
        root->furthest_end = range->end;
    bool side = weft_range_comes_after(range, root);
    weft_range_add(&root->children[side], range, data, bytes);
    if (root->children[side] == range &&
        weft_range_priority_of(range) > weft_range_priority_of(root)) {
        root->children[side] = range->children[!side];
        range->children[!side] = weft_range_update(root);
        *tree = weft_range_update(range);
    }
}

/* All of @p first comes before all of @p second. */
static inline struct weft_range_node *weft_range_join(struct weft_range_node *first,
                                                      struct weft_range_node *second)
{
    if (!first || !second)
        return first ? first : second;
    if (weft_range_priority_of(first) > weft_range_priority_of(second)) {
        first->children[1] = weft_range_join(first->children[1], second);
        return weft_range_update(first);
    }
    second->children[0] = weft_range_join(first, second->children[0]);
    return weft_range_update(second);
}

static inline void weft_range_remove(struct weft_range_node **tree, struct weft_range_node *range)
{
    struct weft_range_node *root = *tree;

    if (!root)
        return;
    if (root == range) {
        *tree = weft_range_join(range->children[0], range->children[1]);
        return;
    }
    weft_range_remove(&root->children[weft_range_comes_after(range, root)], range);
    if (root->furthest_end == range->end)
        weft_range_update(root);
}

/** Of those that start by @p data, the one that reaches furthest; NULL if that ends too soon. */
static inline struct weft_range_node *weft_range_covering(struct weft_range_node *tree,
                                                          const void *data, size_t bytes)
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

#endif
