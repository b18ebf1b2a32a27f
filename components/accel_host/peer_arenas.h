/* Keeps one descriptor per peer's arena, however many communicators share that peer. */
#ifndef WEFT_ACCEL_HOST_PEER_ARENAS_H
#define WEFT_ACCEL_HOST_PEER_ARENAS_H

/** Takes @p fd, and returns a descriptor of the same segment. */
int peer_arena_adopt(int fd);

void peer_arena_release(int fd);

#endif
