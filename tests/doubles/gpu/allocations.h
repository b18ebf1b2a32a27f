/* The double's record of what is mapped where. */
#ifndef WEFT_TESTS_GPU_ALLOCATIONS_H
#define WEFT_TESTS_GPU_ALLOCATIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct allocation {
    char *base;
    size_t bytes;
    int fd; /* -1 unless it is a device's own */
    bool on_host;
    uint64_t id;
    struct physical *physical; /* if it is virtual memory */
    size_t reserved_bytes;     /* likewise: of the reservation that it lies in */
};

/** Gives it an id that no other has had. */
void double_add_allocation(struct allocation allocation);

/** @p found must be all zero. With @p take, the allocation leaves the record. */
bool double_find(const void *pointer, bool take, struct allocation *found);

#endif
