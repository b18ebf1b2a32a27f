/* Loads, stores and copies of any alignment. */
#ifndef WEFT_GPU_MOVE_H
#define WEFT_GPU_MOVE_H

#include "common/gpu/kernels/platform.h"

#define WAYS 8 /* loads that a thread has in flight */

typedef uint32_t word __attribute__((may_alias));

static __attribute__((noinline)) vec load_ragged(const char *from, uint32_t bytes)
{
    vec value = { 0 };

    UNROLLED
    for (uint32_t i = 0; i < 4; i++) {
        if ((uintptr_t)from % 4 == 0 && 4 * i + 4 <= bytes) {
            value[i] = ((const word *)from)[i];
            continue;
        }
        UNROLLED
        for (uint32_t at = 4 * i; at < 4 * i + 4; at++)
            value[i] |= at < bytes ? (uint32_t)(uint8_t)from[at] << at % 4 * 8 : 0;
    }
    return value;
}

static __attribute__((noinline)) void store_ragged(char *to, vec value, uint32_t bytes)
{
    UNROLLED
    for (uint32_t i = 0; i < 4; i++) {
        if ((uintptr_t)to % 4 == 0 && 4 * i + 4 <= bytes) {
            ((word *)to)[i] = value[i];
            continue;
        }
        UNROLLED
        for (uint32_t at = 4 * i; at < 4 * i + 4; at++)
            if (at < bytes)
                to[at] = (char)(value[i] >> at % 4 * 8);
    }
}

/* These two touch the first 16 of @p bytes, or all if there are fewer. */
INLINE vec load(const char *from, uint32_t bytes)
{
    return (uintptr_t)from % 16 == 0 && bytes >= 16 ? *(const vec *)from : load_ragged(from, bytes);
}

INLINE void store(char *to, vec value, uint32_t bytes)
{
    if ((uintptr_t)to % 16 == 0 && bytes >= 16)
        *(vec *)to = value;
    else
        store_ragged(to, value, bytes);
}

struct span {
    char *to;
    const char *from;
    uint32_t bytes;
};

/* What is aligned and whole of each span goes here, with no call between the loads. */
INLINE void move_bodies(const struct span *spans, uint32_t count)
{
    uint32_t shift = count > 4 ? 3 : count > 2 ? 2 : count - 1; /* fewer spans go deeper */
    uint32_t longest = 0;
    uint32_t vectors[WAYS];
    const vec *from[WAYS];
    vec *to[WAYS];

    UNROLLED
    for (uint32_t k = 0; k < WAYS; k++) {
        uint32_t index = k & ((1U << shift) - 1);
        struct span span = spans[index < count ? index : 0];
        uint32_t whole = index < count && ((uintptr_t)span.to | (uintptr_t)span.from) % 16 == 0
                             ? span.bytes / 16
                             : 0;
        uint32_t skipped = (uint32_t)smaller((k >> shift) * THREADS, whole);
        vectors[k] = whole - skipped;
        from[k] = (const vec *)span.from + skipped;
        to[k] = (vec *)span.to + skipped;
        longest = vectors[k] > longest ? vectors[k] : longest;
    }
    for (uint32_t at = thread_index(); at < longest; at += (WAYS >> shift) * THREADS) {
        vec values[WAYS] = { { 0 } };
        UNROLLED
        for (uint32_t k = 0; k < WAYS; k++)
            if (at < vectors[k])
                values[k] = from[k][at];
        UNROLLED
        for (uint32_t k = 0; k < WAYS; k++)
            if (at < vectors[k])
                to[k][at] = values[k];
    }
}

/** The whole block copies all @p count spans, side by side so that their latencies overlap. */
INLINE void move_spans(const struct span *spans, uint32_t count, bool any_ragged)
{
    for (uint32_t first = 0; first < count; first += WAYS)
        move_bodies(spans + first, (uint32_t)smaller(count - first, WAYS));
    for (uint32_t i = 0; any_ragged && i < count; i++) {
        struct span span = spans[i];
        uint32_t done = ((uintptr_t)span.to | (uintptr_t)span.from) % 16 ? 0 : span.bytes / 16 * 16;
        for (uint32_t at = done + 16 * thread_index(); at < span.bytes; at += 16 * THREADS)
            store(span.to + at, load(span.from + at, span.bytes - at), span.bytes - at);
    }
}

INLINE bool is_ragged(struct span span)
{
    return span.bytes && ((uintptr_t)span.to | (uintptr_t)span.from | span.bytes) % 16;
}

#endif
