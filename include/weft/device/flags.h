/* Waits that can always be ended, and short messages that carry their flag beside the data. */
#ifndef WEFT_DEVICE_FLAGS_H
#define WEFT_DEVICE_FLAGS_H

#include <weft/device/move.h>

/** One wait. Start it as all zero. */
struct weft_spin {
    uint32_t turns;
    uint64_t since;
};

#define WEFT_SPINS_PER_CHECK 1024 /* a check crosses the bus */

/**
 * Call one at each turn of a wait, or at each 2^n. When it gives true, ask weft_spin_must_end().
 */
WEFT_INLINE bool weft_spin_is_long_by(struct weft_spin *spin, uint32_t turns)
{
    weft_relax();
    spin->turns += turns;
    return spin->turns % WEFT_SPINS_PER_CHECK == 0;
}

WEFT_INLINE bool weft_spin_is_long(struct weft_spin *spin)
{
    return weft_spin_is_long_by(spin, 1);
}

WEFT_INLINE bool weft_spin_must_end(struct weft_spin *spin, struct weft_watchdog watchdog)
{
    uint64_t now = weft_ticks();

    spin->since = spin->since ? spin->since : now;
    if (weft_load_relaxed(watchdog.abort_flag))
        return true;
    if (!watchdog.spin_limit || now - spin->since < watchdog.spin_limit)
        return false;
    weft_store_relaxed(watchdog.abort_flag, (uint32_t)WEFT_KERNEL_TIMED_OUT);
    return true;
}

/*
 * An LL line holds 8 bytes of data and two copies of a flag, so whoever sees the flag has the data
 * and needs no fence. Flags repeat, so lines must be zeroed once in WEFT_FLAG_LIFETIME uses.
 */
#ifndef WEFT_FLAG_LIFETIME /* a test may shorten it */
#define WEFT_FLAG_LIFETIME (1U << 30)
#endif
#define WEFT_LINES_AT_ONCE 4
#define WEFT_LINE_TILE_BYTES (WEFT_WARP * WEFT_LINES_AT_ONCE * 8)

WEFT_INLINE uint32_t weft_flag_of(uint64_t round)
{
    return (uint32_t)round | 1U << 31;
}

WEFT_INLINE weft_line weft_line_of(uint64_t data, uint32_t flag)
{
    return (weft_line){ (uint64_t)flag << 32 | (uint32_t)data, (uint64_t)flag << 32 | data >> 32 };
}

WEFT_INLINE bool weft_line_has(weft_line line, uint32_t flag)
{
    return line[0] >> 32 == flag && line[1] >> 32 == flag;
}

/** Store the line's data, or its first @p bytes if they are fewer. */
WEFT_INLINE void weft_store_pair(char *to, weft_line line, uint32_t bytes)
{
    if (bytes < 8) {
        weft_store_part(to, (weft_vector){ (uint32_t)line[0], (uint32_t)line[1] }, 0, bytes);
    } else if ((uintptr_t)to % 8 == 0) {
        *(weft_pair *)to = (uint32_t)line[0] | line[1] << 32;
    } else if ((uintptr_t)to % 4 == 0) {
        WEFT_FOR(i, 2)
            ((weft_word *)to)[i] = (uint32_t)line[i];
    } else {
        WEFT_FOR(at, 8)
            to[at] = (char)(line[at / 4] >> at % 4 * 8);
    }
}

#define WEFT_EACH_LINE(k, at, first, bytes)                                                        \
    WEFT_UNROLLED                                                                                  \
    for (uint32_t k = 0, (at) = (first); (k) < WEFT_LINES_AT_ONCE; (k)++, (at) += 8 * WEFT_WARP)   \
        if ((at) < (bytes))

/* A lane's part of a tile. As in weft/device/move.h, it loads only what is aligned. */
WEFT_INLINE void weft_load_pairs(uint64_t pairs[WEFT_LINES_AT_ONCE], const char *from,
                                 uint32_t first, uint32_t bytes)
{
    uint32_t shift = (uint32_t)(uintptr_t)from % 8;
    const weft_pair *aligned = (const weft_pair *)(from - shift);
    uint64_t next[WEFT_LINES_AT_ONCE] = { 0 };

    WEFT_EACH_LINE(k, at, first, bytes)
        pairs[k] = (aligned + first / 8)[k * WEFT_WARP];
    if (__builtin_expect(!shift, true))
        return;
    WEFT_EACH_LINE(k, at, first + 8, bytes + shift)
        next[k] = aligned[at / 8];
    WEFT_FOR(k, WEFT_LINES_AT_ONCE)
        pairs[k] = pairs[k] >> 8 * shift | next[k] << (64 - 8 * shift);
}

WEFT_INLINE void weft_store_pairs(char *to, const uint64_t pairs[WEFT_LINES_AT_ONCE],
                                  uint32_t first, uint32_t bytes)
{
    if (__builtin_expect(((uintptr_t)to | bytes) % 8 == 0, true)) {
        WEFT_EACH_LINE(k, at, first, bytes)
            ((weft_pair *)(to + first))[k * WEFT_WARP] = pairs[k];
    } else {
        WEFT_EACH_LINE(k, at, first, bytes)
            weft_store_pair(to + at, weft_line_of(pairs[k], 0), bytes - at);
    }
}

WEFT_INLINE void weft_send_lines(weft_line *to, const char *from, uint32_t bytes, uint32_t flag,
                                 struct weft_warp_group group)
{
    for (uint32_t first = group.index * WEFT_LINE_TILE_BYTES + 8 * weft_lane_index(); first < bytes;
         first += group.warps * WEFT_LINE_TILE_BYTES) {
        uint64_t data[WEFT_LINES_AT_ONCE] = { 0 };

        weft_load_pairs(data, from, first, bytes);
        WEFT_EACH_LINE(k, at, first, bytes)
            weft_store_line(to + at / 8, weft_line_of(data[k], flag));
    }
}

/** False if one of this lane's LL lines has not come in @p polls looks. It may then be tried again.
 */
WEFT_INLINE bool weft_try_lines(char *to, const weft_line *from, uint32_t bytes, uint32_t flag,
                                struct weft_warp_group group, uint32_t polls)
{
    WEFT_NOT_UNROLLED
    for (uint32_t first = group.index * WEFT_LINE_TILE_BYTES + 8 * weft_lane_index(); first < bytes;
         first += group.warps * WEFT_LINE_TILE_BYTES) {
        weft_line lines[WEFT_LINES_AT_ONCE];

        /* The check has no condition, or the compiler would let one load wait for another. */
        WEFT_FOR(k, WEFT_LINES_AT_ONCE)
            lines[k] = weft_line_of(0, flag);
        WEFT_NOT_UNROLLED
        for (;; weft_relax()) {
            uint32_t wrong_bits = 0;
            WEFT_EACH_LINE(k, at, first, bytes)
                lines[k] = weft_load_line(from + first / 8 + k * WEFT_WARP);
            WEFT_FOR(k, WEFT_LINES_AT_ONCE)
                wrong_bits |=
                    ((uint32_t)(lines[k][0] >> 32) ^ flag) | ((uint32_t)(lines[k][1] >> 32) ^ flag);
            if (!weft_opaque(wrong_bits))
                break;
            if (!--polls)
                return false;
        }
        uint64_t pairs[WEFT_LINES_AT_ONCE];
        WEFT_FOR(k, WEFT_LINES_AT_ONCE)
            pairs[k] = (uint32_t)lines[k][0] | lines[k][1] << 32;
        weft_store_pairs(to, pairs, first, bytes);
    }
    return true;
}

/** False if this lane had to give up. */
WEFT_INLINE bool weft_receive_lines(char *to, const weft_line *from, uint32_t bytes, uint32_t flag,
                                    struct weft_warp_group group, struct weft_watchdog watchdog)
{
    struct weft_spin spin = { 0, 0 };

    while (!weft_try_lines(to, from, bytes, flag, group, WEFT_SPINS_PER_CHECK))
        if (weft_spin_must_end(&spin, watchdog))
            return false;
    return true;
}

#endif
