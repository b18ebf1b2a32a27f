/* Memory that stays registered, through which short messages are copied. */
#ifndef WEFT_MEMORY_BOUNCE_H
#define WEFT_MEMORY_BOUNCE_H

#include <stdbool.h>
#include <stddef.h>

#define WEFT_BOUNCE_BYTES (2U << 20)
#define WEFT_BOUNCE_UNIT_BYTES 4096U
#define WEFT_BOUNCE_UNITS (WEFT_BOUNCE_BYTES / WEFT_BOUNCE_UNIT_BYTES)

struct weft_bounce_pool {
    _Alignas(WEFT_BOUNCE_UNIT_BYTES) char bytes[WEFT_BOUNCE_BYTES];
    bool is_taken[WEFT_BOUNCE_UNITS];
};

/** To free with free(). NULL if memory is short. */
struct weft_bounce_pool *weft_bounce_pool_new(void);

/** NULL if there is no room. */
char *weft_bounce_take(struct weft_bounce_pool *pool, size_t bytes);
void weft_bounce_give_back(struct weft_bounce_pool *pool, const char *buffer, size_t bytes);

#endif
