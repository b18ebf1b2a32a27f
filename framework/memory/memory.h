/* The one owner of a communicator's peer memory, its registrations and what its graphs hold. */
#ifndef WEFT_MEMORY_MEMORY_H
#define WEFT_MEMORY_MEMORY_H

#include "memory/graphs.h"
#include "memory/mr_cache.h"
#include "memory/window.h"

/** All zero is ready for use. */
struct weft_memory {
    struct weft_mr_cache mr_cache;
    struct weft_windows windows;
    struct weft_graphs graphs;
};

#endif
