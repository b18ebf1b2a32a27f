/*
 * The process's shareable memory: ranges of one segment. Peers get its descriptor once, when a
 * communicator is made, and can then map any later allocation without the owner's help.
 */
#ifndef WEFT_ACCEL_HOST_ARENA_H
#define WEFT_ACCEL_HOST_ARENA_H

#include <weft/accel.h>

struct arena;

/** The segment stays open, and so the same, until every hold is released. */
weft_status arena_hold(const struct weft_services *services, struct arena **arena, int *fd);
void arena_release(struct arena *arena);

weft_status arena_alloc(const struct weft_services *services, size_t bytes, void **pointer);
weft_status arena_free(const struct weft_services *services, void *pointer);

/** As share() in struct weft_accel_ops, for the allocations of @p arena. The handle is their
 * offset. */
bool arena_share(const struct arena *arena, const void *pointer, size_t bytes,
                 struct weft_shared *shared);

#endif
