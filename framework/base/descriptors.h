/* Keeps Weft's descriptors out of the way of what the application does with its own. */
#ifndef WEFT_BASE_DESCRIPTORS_H
#define WEFT_BASE_DESCRIPTORS_H

#include <stdint.h>

/**
 * Occupy those of descriptors 0 to 2 that are closed, with one that still refuses reads and
 * writes. Otherwise a socket or shared memory would get the number, and then the program's output.
 */
void weft_reserve_standard_descriptors(void);

/** Raise the soft limit, as far as allowed, if Weft's @p count more would take much of it. */
void weft_make_room_for_descriptors(int count);

/**
 * A forked child would keep a dead rank's connections open. So a descriptor that is made between
 * these two calls is closed in children. The second accepts -1, and returns @p fd with errno kept.
 */
void weft_private_descriptor_begin(void);
int weft_private_descriptor_end(int fd);

#define WEFT_PRIVATE_DESCRIPTOR(call)                                                              \
    (weft_private_descriptor_begin(), weft_private_descriptor_end(call))

/** Never 0, and another number in a forked child. */
extern uint32_t weft_process_generation;

#endif
