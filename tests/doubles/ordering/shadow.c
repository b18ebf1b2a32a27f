#include "doubles/ordering/shadow.h"

#include <stdlib.h>

#define PAGE_BYTES 1024
#define BUCKETS 65521

struct page {
    struct page *next;
    uintptr_t number;
    struct shadow bytes[PAGE_BYTES];
};

static struct page *buckets[BUCKETS];

struct shadow *shadow_of(const volatile void *address)
{
    static struct page *last;
    uintptr_t number = (uintptr_t)address / PAGE_BYTES;

    if (!last || last->number != number) {
        struct page **link = &buckets[number % BUCKETS];
        while (*link && (*link)->number != number)
            link = &(*link)->next;
        if (!*link && !(*link = calloc(1, sizeof(**link))))
            abort();
        last = *link;
        last->number = number;
    }
    return &last->bytes[(uintptr_t)address % PAGE_BYTES];
}
