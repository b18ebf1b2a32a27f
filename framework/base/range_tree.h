/* Finds a range of addresses that covers another, among ranges that may overlap. */
#ifndef WEFT_BASE_RANGE_TREE_H
#define WEFT_BASE_RANGE_TREE_H

#include <stddef.h>
#include <stdint.h>

/** Its item holds it. A tree is a pointer to its root, and NULL is empty. */
struct weft_range_node {
    uintptr_t start, end;
    uintptr_t furthest_end; /* in its subtree */
    struct weft_range_node *children[2];
};

void weft_range_add(struct weft_range_node **tree, struct weft_range_node *range, const void *data,
                    size_t bytes);
void weft_range_remove(struct weft_range_node **tree, struct weft_range_node *range);

/** Of the ranges that start at or before @p data, the one that reaches furthest; NULL if it ends
 * too soon. */
struct weft_range_node *weft_range_covering(struct weft_range_node *tree, const void *data,
                                            size_t bytes);

#endif
