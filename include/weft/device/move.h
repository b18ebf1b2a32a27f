/*
 * Loads, stores and copies of any alignment, all in aligned vectors of 16 bytes.
 *
 * A move is cut into vectors where its first destination has them, so the first and the last may be
 * partly outside it. A source that lies differently is shifted in registers. Loads may reach up to
 * 15 bytes past either end of a source, but never leave an aligned vector that holds some of it.
 */
#ifndef WEFT_DEVICE_MOVE_H
#define WEFT_DEVICE_MOVE_H

#include <weft/device/platform.h>

#define WEFT_WAYS 8 /* loads that a thread has in flight in a copy */
#define WEFT_TILE_BYTES (WEFT_WARP * WEFT_WAYS * 16)

typedef uint32_t weft_word __attribute__((may_alias));
typedef uint64_t weft_pair __attribute__((may_alias));

/** The warps that share a move, tile by tile, and which of them the caller's is. */
struct weft_warp_group {
    uint32_t index, warps;
};

/** Where in its aligned vector an address lies. */
WEFT_INLINE uint32_t weft_phase_of(const char *address)
{
    return (uint32_t)(uintptr_t)address % 16;
}

WEFT_INLINE const weft_vector *weft_vector_at(const char *address)
{
    return (const weft_vector *)(address - weft_phase_of(address));
}

/* A conditional on two elements would choose their address, and take the array out of registers. */
WEFT_INLINE uint32_t weft_choose(bool condition, uint32_t if_true, uint32_t if_false)
{
    return condition ? if_true : if_false;
}

/** The 16 bytes that begin @p shift bytes into @p low, and go on in @p high. */
WEFT_INLINE weft_vector weft_shift_vectors(weft_vector low, weft_vector high, uint32_t shift)
{
    uint32_t words[8] = { low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3] };
    weft_vector shifted;

    WEFT_FOR(i, 6)
        words[i] = weft_choose(shift & 8, words[i + 2], words[i]);
    WEFT_FOR(i, 5)
        words[i] = weft_choose(shift & 4, words[i + 1], words[i]);
    WEFT_FOR(i, 4)
        shifted[i] = weft_funnel_shift(words[i], words[i + 1], shift % 4 * 8);
    return shifted;
}

/*
 * The 16 bytes at @p offset into a source of @p bytes, in two steps, so that many first steps can
 * be in flight. The second then finds its vector in the cache, where the next lane has brought it.
 * The offset may be as low as -15. Bytes outside the source come as anything.
 */
WEFT_INLINE weft_vector weft_begin_shifted_load(const char *source, int32_t offset)
{
    return *weft_vector_at(source + (offset < 0 ? 0 : offset));
}

WEFT_INLINE weft_vector weft_end_shifted_load(weft_vector begun, const char *source, int32_t offset,
                                              uint32_t bytes)
{
    const char *last = source + weft_min((uint32_t)(offset + 15), bytes - 1);

    return weft_shift_vectors(begun, *weft_vector_at(last), weft_phase_of(source + offset));
}

/** Store the bytes of @p value from @p begin up to @p end, where @p to has them. */
WEFT_INLINE void weft_store_bytes(char *to, weft_vector value, uint32_t begin, uint32_t end)
{
    uint32_t edges = (uint32_t)(uintptr_t)to | begin | end;
    uint32_t wanted = (1U << end) - (1U << begin);

    if (edges % 8 == 0) {
        WEFT_FOR(i, 2)
            if (wanted >> 8 * i & 1)
                ((weft_pair *)to)[i] = value[2 * i] | (uint64_t)value[2 * i + 1] << 32;
    } else if (edges % 4 == 0) {
        WEFT_FOR(i, 4)
            if (wanted >> 4 * i & 1)
                ((weft_word *)to)[i] = value[i];
    } else {
        WEFT_FOR(at, 16)
            if (wanted >> at & 1)
                to[at] = (char)(value[at / 4] >> at % 4 * 8);
    }
}

/**
 * The same, for code that seldom needs it and would else have it many times. A function that is
 * not inlined must have no assembly, or AMD's compiler gives its callers a dynamic stack.
 */
WEFT_NOINLINE void weft_store_part(char *to, weft_vector value, uint32_t begin, uint32_t end)
{
    weft_store_bytes(to, value, begin, end);
}

/**
 * Every lane of the warp stores the vector after that of the lane before, at addresses that are not
 * aligned. Each lane takes over the end of the one before, and only the row's two ends are ragged.
 */
WEFT_NOINLINE void weft_store_shifted_row(char *to, weft_vector value, uint32_t lane)
{
    uint32_t phase = weft_phase_of(to);
    weft_vector before;

    WEFT_FOR(i, 4)
        before[i] = weft_shuffle_up(value[i]);
    if (lane != 0)
        *(weft_vector *)(to - phase) = weft_shift_vectors(before, value, 16 - phase);
    if (lane == 0 || lane == WEFT_WARP - 1)
        weft_store_bytes(to, value, lane == 0 ? 0 : 16 - phase,
                         lane == WEFT_WARP - 1 ? 16 : 16 - phase);
}

/** Store at @p offset as much of the first @p length bytes as lies within the @p bytes of @p to. */
WEFT_INLINE void weft_store_within(char *to, uint32_t bytes, int32_t offset, weft_vector value,
                                   uint32_t length)
{
    uint32_t end = (uint32_t)weft_min(length, bytes - (uint32_t)offset);

    if (offset >= 0 && end == 16 && !weft_phase_of(to + offset))
        *(weft_vector *)(to + offset) = value;
    else
        weft_store_part(to + offset, value, offset < 0 ? (uint32_t)-offset : 0, end);
}

/** Whether any of @p count addresses has another @p phase. Every lane of the warp calls it. */
WEFT_INLINE bool weft_any_is_shifted(char *const *pointers, uint32_t count, uint32_t phase)
{
    bool is_shifted = false;

    WEFT_EACH_IN_WARP(i, count)
        is_shifted |= weft_phase_of(pointers[i]) != phase;
    return weft_ballot(is_shifted);
}

#define WEFT_ROW_BYTES (WEFT_WARP * 16) /* a vector for each lane */

/* The rows of a lane's tile, from the one at @p first, that begin within @p bytes. */
#define WEFT_EACH_ROW(row, offset, first, bytes)                                                   \
    WEFT_UNROLLED                                                                                  \
    for (int32_t row = 0, (offset) = (first); (row) < WEFT_WAYS;                                   \
         (row)++, (offset) += WEFT_ROW_BYTES)                                                      \
        if ((offset) < (int32_t)(bytes))

/** Like weft_copy(). With @p is_read_once, the source leaves the cache before anything else. */
WEFT_INLINE void weft_copy_with_hint(char *const *pointers, uint32_t nto, uint32_t bytes,
                                     struct weft_warp_group group, bool is_read_once)
{
    const char *from = pointers[0];
    uint32_t phase = weft_phase_of(pointers[1]);
    uint32_t start = group.index * WEFT_TILE_BYTES + 16 * weft_lane_index();

    for (int32_t first = (int32_t)(start - phase); bytes && first < (int32_t)bytes;
         first += (int32_t)(group.warps * WEFT_TILE_BYTES)) {
        weft_vector values[WEFT_WAYS] = { { 0 } };

        if (weft_phase_of(from) != phase) {
            WEFT_EACH_ROW(row, offset, first, bytes)
                values[row] = weft_begin_shifted_load(from, offset);
            WEFT_EACH_ROW(row, offset, first, bytes)
                values[row] = weft_end_shifted_load(values[row], from, offset, bytes);
        } else if (is_read_once) {
            WEFT_EACH_ROW(row, offset, first, bytes)
                values[row] = weft_load_once((const weft_vector *)(from + first) + row * WEFT_WARP);
        } else {
            WEFT_EACH_ROW(row, offset, first, bytes)
                values[row] = ((const weft_vector *)(from + first))[row * WEFT_WARP];
        }

        uint32_t left = bytes - (uint32_t)first;
        bool has_ragged_end = left < WEFT_TILE_BYTES && left % WEFT_ROW_BYTES < 16 && left % 16;
        WEFT_NOT_UNROLLED
        for (uint32_t each = 1; each <= nto; each++) {
            char *to = pointers[each];
            if (first >= 0 && !has_ragged_end && weft_phase_of(to) == phase) {
                WEFT_EACH_ROW(row, offset, first, bytes)
                    ((weft_vector *)(to + first))[row * WEFT_WARP] = values[row];
            } else {
                WEFT_EACH_ROW(row, offset, first, bytes)
                    weft_store_within(to, bytes, offset, values[row], 16);
            }
        }
    }
}

/**
 * Copy up to 1 GiB from pointers[0] to each of the @p nto that follow it. Every lane of the warp
 * group calls it. A destination that is aligned otherwise than the first is written slowly.
 */
WEFT_INLINE void weft_copy(char *const *pointers, uint32_t nto, uint32_t bytes,
                           struct weft_warp_group group)
{
    weft_copy_with_hint(pointers, nto, bytes, group, false);
}

#endif
