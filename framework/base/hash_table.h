/*
 * Finds items by a key of two words, through nodes that the items hold. Items of one key form a
 * queue, so that finding the oldest costs the same however many there are.
 */
#ifndef WEFT_BASE_HASH_TABLE_H
#define WEFT_BASE_HASH_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct weft_key {
    uint64_t high, low;
};

struct weft_hash_node {
    struct weft_key key;
    struct weft_hash_node *in_bucket;       /* of the oldest: the oldest of the next key */
    struct weft_hash_node *older, *younger; /* a ring of those with its key */
};

/** All zero is empty. Free `buckets` to release it. */
struct weft_hash_table {
    struct weft_hash_node **buckets;
    size_t nbuckets, nkeys;
};

/** False if memory is short. */
bool weft_hash_add(struct weft_hash_table *table, struct weft_hash_node *node, struct weft_key key);

/** The oldest with @p key, or NULL. */
struct weft_hash_node *weft_hash_find(const struct weft_hash_table *table, struct weft_key key);

void weft_hash_remove(struct weft_hash_table *table, struct weft_hash_node *node);

/** Frees the table and its items, which must begin with their nodes and differ in their keys. */
void weft_hash_free_all(struct weft_hash_table *table);

#endif
