/* A doubly linked list through nodes that its items hold. */
#ifndef WEFT_BASE_LIST_H
#define WEFT_BASE_LIST_H

#include <stddef.h>

/** The structure of @p type whose @p member is at @p pointer. */
#define WEFT_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/** The first item of a list, or NULL. */
#define WEFT_FIRST(list, type, member)                                                             \
    ((list)->first ? WEFT_CONTAINER((list)->first, type, member) : NULL)

struct weft_list_node {
    struct weft_list_node *previous, *next;
};

/** All zero is empty. */
struct weft_list {
    struct weft_list_node *first, *last;
};

static inline void weft_list_append(struct weft_list *list, struct weft_list_node *node)
{
    *node = (struct weft_list_node){ .previous = list->last };
    *(list->last ? &list->last->next : &list->first) = node;
    list->last = node;
}

static inline void weft_list_prepend(struct weft_list *list, struct weft_list_node *node)
{
    *node = (struct weft_list_node){ .next = list->first };
    *(list->first ? &list->first->previous : &list->last) = node;
    list->first = node;
}

static inline void weft_list_remove(struct weft_list *list, struct weft_list_node *node)
{
    *(node == list->first ? &list->first : &node->previous->next) = node->next;
    *(node == list->last ? &list->last : &node->next->previous) = node->previous;
}

#endif
