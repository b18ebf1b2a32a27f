#include "base/hash_table.h"

#include <stdlib.h>

#include "base/hash.h"

#define FEWEST_BUCKETS 16

/* Where the oldest with @p key is linked in, or would be. */
static struct weft_hash_node **link_to(const struct weft_hash_table *table, struct weft_key key)
{
    uint64_t hash = weft_hash_mix(weft_hash_mix(0, key.high), key.low);
    struct weft_hash_node **link = &table->buckets[hash & (table->nbuckets - 1)];

    while (*link && ((*link)->key.high != key.high || (*link)->key.low != key.low))
        link = &(*link)->in_bucket;
    return link;
}

static bool grow(struct weft_hash_table *table)
{
    struct weft_hash_table grown = { .nkeys = table->nkeys };

    grown.nbuckets = table->nbuckets ? 4 * table->nbuckets : FEWEST_BUCKETS;
    grown.buckets = (struct weft_hash_node **)calloc(grown.nbuckets, sizeof(void *));
    if (!grown.buckets)
        return false;
    for (size_t i = 0; i < table->nbuckets; i++) {
        for (struct weft_hash_node *node = table->buckets[i], *next; node; node = next) {
            next = node->in_bucket;
            node->in_bucket = NULL;
            *link_to(&grown, node->key) = node;
        }
    }
    free((void *)table->buckets);
    *table = grown;
    return true;
}

bool weft_hash_add(struct weft_hash_table *table, struct weft_hash_node *node, struct weft_key key)
{
    if (2 * table->nkeys >= table->nbuckets && !grow(table))
        return false;
    struct weft_hash_node **link = link_to(table, key);
    struct weft_hash_node *oldest = *link;

    *node = (struct weft_hash_node){ .key = key, .older = node, .younger = node };
    if (!oldest) {
        *link = node;
        table->nkeys++;
        return true;
    }
    node->older = oldest->older;
    node->younger = oldest;
    oldest->older->younger = node;
    oldest->older = node;
    return true;
}

struct weft_hash_node *weft_hash_find(const struct weft_hash_table *table, struct weft_key key)
{
    return table->nkeys ? *link_to(table, key) : NULL;
}

void weft_hash_remove(struct weft_hash_table *table, struct weft_hash_node *node)
{
    struct weft_hash_node **link = link_to(table, node->key);

    if (node->younger == node) {
        *link = node->in_bucket;
        table->nkeys--;
        return;
    }
    node->older->younger = node->younger;
    node->younger->older = node->older;
    if (*link == node) {
        node->younger->in_bucket = node->in_bucket;
        *link = node->younger;
    }
}

void weft_hash_free_all(struct weft_hash_table *table)
{
    for (size_t i = 0; i < table->nbuckets; i++) {
        for (struct weft_hash_node *node = table->buckets[i], *next; node; node = next) {
            next = node->in_bucket;
            free(node);
        }
    }
    free((void *)table->buckets);
}
