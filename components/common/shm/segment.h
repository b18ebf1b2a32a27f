/* Shared memory in a memfd, so that it needs no /dev/shm and dies with its last user. */
#ifndef WEFT_COMMON_SEGMENT_H
#define WEFT_COMMON_SEGMENT_H

#include <weft/component.h>

/** An empty segment that can grow but never shrink, so that no mapping of it can fault. */
weft_status segment_create(const struct weft_services *services, const char *name, int *fd);

/** Back a range with memory now, so that a shortage is an error and not a later signal. */
weft_status segment_reserve(const struct weft_services *services, int fd, uint64_t offset,
                            size_t bytes);

/** Create a segment and reserve its first @p bytes. A failure leaves nothing open. */
weft_status segment_create_reserved(const struct weft_services *services, const char *name,
                                    size_t bytes, int *fd);

/** Map a range, which must lie within the segment. Release it with munmap(). */
weft_status segment_map(const struct weft_services *services, int fd, uint64_t offset, size_t bytes,
                        int protection, void **base);

/** Moves @p fd off the number of a closed standard stream, whose output would land in it. */
int segment_lift_descriptor(int fd);

#endif
