/* What the memory model knows of each byte that a kernel has touched. */
#ifndef WEFT_TESTS_ORDERING_SHADOW_H
#define WEFT_TESTS_ORDERING_SHADOW_H

#include <stdbool.h>
#include <stdint.h>

#define HOST 0 /* as a writer; it stands for other processes and NICs too */

enum byte_state {
    SHOWN,  /* `value` is what memory had at the last look */
    FRESH,  /* a kernel has just stored it, and `value` is still the old one */
    HIDDEN, /* memory has the old value again until a fence, and `value` is the new one */
};

struct shadow {
    const struct release *release; /* that a flag which begins here passes on */
    uint32_t time, writer;         /* of the last store */
    uint32_t code;                 /* that made it, as an offset in this library */
    uint32_t looked_at;            /* by the host's clock */
    uint8_t value, state;
    bool is_data; /* a kernel has stored it, and not as a flag */
};

/** The caller holds the model's lock. It starts as all zero. */
struct shadow *shadow_of(const volatile void *address);

#endif
