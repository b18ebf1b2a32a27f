/* Keeps one descriptor per peer's arena, however many communicators share that peer. */
#ifndef WEFT_ACCEL_HOST_PEER_ARENAS_H
#define WEFT_ACCEL_HOST_PEER_ARENAS_H

#include <weft/accel.h>

/** Takes @p fd, and returns a descriptor of the same segment. */
int peer_arena_adopt(int fd);

void peer_arena_release(int fd);

/**
 * Where this process sees what arena_share() described, given the owner's adopted segment. It stays
 * mapped until that is released, so asking again, or for a neighbour, takes no system call.
 */
weft_status peer_arena_map(const struct weft_services *services, int fd,
                           const struct weft_shared *shared, void **base);

#endif
