/* Loads, stores and copies of any alignment. */
#ifndef WEFT_DEVICE_MOVE_H
#define WEFT_DEVICE_MOVE_H

#include <weft/device/platform.h>

#define WEFT_WAYS 8 /* loads that a thread has in flight in a copy */
#define WEFT_TILE_BYTES (WEFT_WARP * WEFT_WAYS * 16)

typedef uint32_t weft_word __attribute__((may_alias));
typedef uint16_t weft_half_word __attribute__((may_alias));

/** The warps that share a move, tile by tile, and which of them the caller's is. */
struct weft_warp_group {
    uint32_t index, warps;
};

WEFT_NOINLINE weft_vector weft_load_ragged(const char *from, uint32_t bytes)
{
    weft_vector value = { 0 };

    WEFT_UNROLLED
    for (uint32_t i = 0; i < 4; i++) {
        if ((uintptr_t)from % 4 == 0 && 4 * i + 4 <= bytes) {
            value[i] = ((const weft_word *)from)[i];
            continue;
        }
        WEFT_UNROLLED
        for (uint32_t at = 4 * i; at < 4 * i + 4; at++)
            value[i] |= at < bytes ? (uint32_t)(uint8_t)from[at] << at % 4 * 8 : 0;
    }
    return value;
}

WEFT_NOINLINE void weft_store_ragged(char *to, weft_vector value, uint32_t bytes)
{
    WEFT_UNROLLED
    for (uint32_t i = 0; i < 4; i++) {
        if ((uintptr_t)to % 4 == 0 && 4 * i + 4 <= bytes) {
            ((weft_word *)to)[i] = value[i];
            continue;
        }
        WEFT_UNROLLED
        for (uint32_t at = 4 * i; at < 4 * i + 4; at++)
            if (at < bytes)
                to[at] = (char)(value[i] >> at % 4 * 8);
    }
}

/* These two touch the first 16 of @p bytes, or all if there are fewer. */
WEFT_INLINE weft_vector weft_load(const char *from, uint32_t bytes)
{
    return (uintptr_t)from % 16 == 0 && bytes >= 16 ? *(const weft_vector *)from
                                                    : weft_load_ragged(from, bytes);
}

WEFT_INLINE void weft_store(char *to, weft_vector value, uint32_t bytes)
{
    if ((uintptr_t)to % 16 == 0 && bytes >= 16)
        *(weft_vector *)to = value;
    else
        weft_store_ragged(to, value, bytes);
}

/* All of a tile's loads are issued before its first store. */
#define WEFT_COPY_UNITS(type, ways, load, pointers, nto, units, group)                             \
    for (uint32_t at = (group).index * WEFT_WARP * (ways) + weft_lane_index(); at < (units);       \
         at += (group).warps * WEFT_WARP * (ways)) {                                               \
        const __typeof__(type) *from = (const __typeof__(type) *)(pointers)[0] + at;               \
        type values[ways] = { (type){ 0 } };                                                       \
        WEFT_UNROLLED                                                                              \
        for (uint32_t k = 0; k < (ways); k++)                                                      \
            if (k * WEFT_WARP < (units)-at)                                                        \
                values[k] = load(from + k * WEFT_WARP);                                            \
        WEFT_NOT_UNROLLED                                                                          \
        for (uint32_t each = 1; each <= (nto); each++) {                                           \
            __typeof__(type) *to = (__typeof__(type) *)(pointers)[each] + at;                      \
            WEFT_UNROLLED                                                                          \
            for (uint32_t k = 0; k < (ways); k++)                                                  \
                if (k * WEFT_WARP < (units)-at)                                                    \
                    to[k * WEFT_WARP] = values[k];                                                 \
        }                                                                                          \
    }

/** The low bits of all @p count addresses together. */
WEFT_INLINE uint32_t weft_misalignment(char *const *pointers, uint32_t count)
{
    uint32_t bits = 0;

    for (uint32_t i = 0; i < count; i++)
        bits |= (uint32_t)(uintptr_t)pointers[i];
    return bits % 16;
}

/* Returns how many bytes that leaves done. */
WEFT_NOINLINE uint32_t weft_copy_unaligned(char *const *pointers, uint32_t nto, uint32_t bytes,
                                           struct weft_warp_group group)
{
    uint32_t misalignment = weft_misalignment(pointers, 1 + nto);

    if (misalignment % 4 == 0) {
        WEFT_COPY_UNITS(weft_word, 16, *, pointers, nto, bytes / 4, group)
        return bytes / 4 * 4;
    }
    if (misalignment % 2 == 0) {
        WEFT_COPY_UNITS(weft_half_word, 16, *, pointers, nto, bytes / 2, group)
        return bytes / 2 * 2;
    }
    WEFT_COPY_UNITS(char, 16, *, pointers, nto, bytes, group)
    return bytes;
}

/** Like weft_copy(). With @p is_read_once, the source leaves the cache before anything else. */
WEFT_INLINE void weft_copy_with_hint(char *const *pointers, uint32_t nto, uint32_t bytes,
                                     struct weft_warp_group group, bool is_read_once)
{
    uint32_t done = bytes / 16 * 16;

    if (weft_misalignment(pointers, 1 + nto))
        done = weft_copy_unaligned(pointers, nto, bytes, group);
    else if (is_read_once)
        WEFT_COPY_UNITS(weft_vector, WEFT_WAYS, weft_load_once, pointers, nto, bytes / 16, group)
    else
        WEFT_COPY_UNITS(weft_vector, WEFT_WAYS, *, pointers, nto, bytes / 16, group)
    if (done == bytes || group.index)
        return;
    WEFT_EACH_IN_WARP(i, bytes - done) {
        char value = pointers[0][done + i];
        for (uint32_t each = 1; each <= nto; each++)
            pointers[each][done + i] = value;
    }
}

/** Copy pointers[0] to each of the @p nto that follow it. Every lane of the warp group calls it. */
WEFT_INLINE void weft_copy(char *const *pointers, uint32_t nto, uint32_t bytes,
                           struct weft_warp_group group)
{
    weft_copy_with_hint(pointers, nto, bytes, group, false);
}

#endif
