/*
 * Reductions of every type and operator, at any alignment, with the host's bits.
 *
 * A block's speed is that of its loads in flight, so each thread fills 16 slots at a time. The
 * slots form rows, each with a vector of every source: eight rows for two sources, or two for
 * eight. Only the folding of the rows depends on the type. A block also runs out of instructions
 * soon, so the width of a row is a constant wherever slots are touched.
 */
#ifndef WEFT_DEVICE_REDUCE_H
#define WEFT_DEVICE_REDUCE_H

#include <weft/device/fold.h>
#include <weft/device/move.h>

/* A wider warp has as many bytes in flight with half the slots. */
#define WEFT_REDUCE_SLOTS (WEFT_WARP > 32 ? 8U : 16U)
#define WEFT_WIDEST_ROW (WEFT_REDUCE_SLOTS / 2)

/** A tile of a reduction is at least this long, so more warps than it has such would be idle. */
#define WEFT_REDUCE_TILE_BYTES WEFT_ROW_BYTES

/** As struct weft_reduction, with any number of destinations. It has at most 1 GiB. */
struct weft_operands {
    char *const *pointers; /* the sources and then the destinations, in shared memory */
    uint32_t count;
    uint32_t partials; /* a bit per source */
    uint8_t nfrom, nto;
    bool to_partial;
    bool is_common_sum; /* a constant, which leaves out the code of all but WEFT_COMMON_SUMS */
};

/** How a reduction is cut into vectors, and those into slots. */
struct weft_tiling {
    uint32_t bytes;      /* of the widest operand */
    uint32_t phase;      /* the first vector begins so many bytes before it */
    uint32_t width;      /* of a row, in slots */
    uint32_t tile_bytes; /* of the rows that a warp takes at a time */

    /*
     * A partial result of narrow floats is fp32. Beside one, a vector has four elements, and an
     * operand of the narrow type has offsets that are smaller by this shift. Otherwise it is 0.
     */
    uint32_t narrowing;

    bool is_plain; /* every source is in step with the vectors */
};

WEFT_INLINE uint32_t weft_width_for(uint32_t code, struct weft_operands operands)
{
#define WEFT_IS_CODE(family, kind) || code == WEFT_CODE_OF(family, kind)
    bool is_common = operands.is_common_sum WEFT_COMMON_SUMS(WEFT_IS_CODE);
#undef WEFT_IS_CODE

    if (operands.nfrom == 2 && (is_common || code % WEFT_OP_KINDS != WEFT_OP_TAKES_BITS))
        return 2;
    return is_common && operands.nfrom <= 4 ? 4 : WEFT_WIDEST_ROW;
}

WEFT_INLINE struct weft_tiling weft_tiling_of(uint32_t code, struct weft_operands operands,
                                              uint32_t warps)
{
    enum weft_family family = (enum weft_family)(code / WEFT_OP_KINDS);
    uint32_t log_size = weft_log_size_of(family);
    struct weft_tiling tiling = { .width = weft_width_for(code, operands) };

    if (weft_is_narrow(family) && (operands.partials || operands.to_partial))
        tiling.narrowing = 2 - log_size;
    /* If the sources lie alike, the vectors follow them, and only the results get shifted. */
    tiling.phase = weft_uniform(weft_phase_of(operands.pointers[0]));
    tiling.is_plain = !weft_any_is_shifted(operands.pointers, operands.nfrom, tiling.phase);
    if (!tiling.is_plain)
        tiling.phase = weft_uniform(weft_phase_of(operands.pointers[operands.nfrom]));
    if (tiling.narrowing || tiling.phase & ((1U << log_size) - 1)) {
        tiling.phase = 0;
        tiling.is_plain = false;
    }
    tiling.bytes = operands.count << (log_size + tiling.narrowing);

    /* A short reduction has fewer rows in a tile, so that all warps get one. */
    tiling.tile_bytes = WEFT_ROW_BYTES;
    WEFT_FOR(doubling, 3)
        if (warps * tiling.tile_bytes < tiling.bytes && operands.nfrom <= tiling.width &&
            tiling.width * tiling.tile_bytes < WEFT_REDUCE_SLOTS * WEFT_ROW_BYTES)
            tiling.tile_bytes *= 2;
    return tiling;
}

/** A lane's part of a tile. With more sources than a row takes, there is one row, in batches. */
struct weft_lane_tile {
    int32_t offset, left; /* of its first vector, and the bytes from there to the tile's end */
    uint32_t first_source;
};

#define WEFT_EACH_SOURCE_IN_ROW(index, width)                                                      \
    WEFT_FOR(index, width)                                                                         \
        if ((width) == 2 || !(index) || tile.first_source + (index) < operands.nfrom)

#define WEFT_EACH_ROW_OF_LANE(row, width)                                                          \
    WEFT_FOR(row, WEFT_REDUCE_SLOTS / (width))                                                     \
        if ((int32_t)((row)*WEFT_ROW_BYTES) < tile.left)

WEFT_INLINE int32_t weft_row_offset(struct weft_lane_tile tile, uint32_t row)
{
    return tile.offset + (int32_t)(row * WEFT_ROW_BYTES);
}

WEFT_INLINE void weft_fill_shifted(uint32_t width, struct weft_operands operands,
                                   struct weft_tiling tiling, struct weft_lane_tile tile,
                                   weft_vector *slots)
{
    WEFT_FOR(step, 2) {
        WEFT_EACH_SOURCE_IN_ROW(i, width) {
            uint32_t source = weft_uniform(tile.first_source) + i;
            uint32_t shift = operands.partials >> source & 1 ? 0 : tiling.narrowing;
            const char *from = operands.pointers[source];
            if (step && !shift && weft_phase_of(from) == tiling.phase)
                continue;
            WEFT_EACH_ROW_OF_LANE(row, width) {
                int32_t offset = weft_row_offset(tile, row) >> shift;
                weft_vector *slot = &slots[row * width + i];
                *slot = step ? weft_end_shifted_load(*slot, from, offset, tiling.bytes >> shift)
                             : weft_begin_shifted_load(from, offset);
            }
        }
    }
}

WEFT_INLINE void weft_fill_slots(uint32_t width, struct weft_operands operands,
                                 struct weft_tiling tiling, struct weft_lane_tile tile,
                                 weft_vector *slots)
{
    if (__builtin_expect(!tiling.is_plain, false)) {
        weft_fill_shifted(width, operands, tiling, tile, slots);
        return;
    }
    WEFT_EACH_SOURCE_IN_ROW(i, width) {
        const char *from = operands.pointers[tile.first_source + i] + tile.offset;
        WEFT_EACH_ROW_OF_LANE(row, width)
            slots[row * width + i] = ((const weft_vector *)from)[row * WEFT_WARP];
    }
}

/* A row leaves its result in its first slot. Between batches, its values wait in the second row. */
WEFT_INLINE void weft_fold_slots(struct weft_arithmetic math, uint32_t width,
                                 const struct weft_reducer *reducer, struct weft_operands operands,
                                 struct weft_tiling tiling, struct weft_lane_tile tile,
                                 struct weft_divisor ranks, weft_vector *slots)
{
    WEFT_FOR(row, WEFT_REDUCE_SLOTS / width) {
        bool has_batches = width == WEFT_WIDEST_ROW && row == 0;
        struct weft_values so_far = { { 0 } };

        if (row && row * WEFT_ROW_BYTES >= tiling.tile_bytes)
            continue;
        WEFT_FOR(word, has_batches ? weft_words_of(math.family) : 0)
            so_far.words[word] = slots[width + word / 4][word % 4];
        WEFT_EACH_SOURCE_IN_ROW(i, width) {
            uint32_t source = has_batches ? tile.first_source + i : i;
            struct weft_term term = { slots[row * width + i], source, !i && !source,
                                      operands.partials >> source & 1 };
            weft_fold(math, reducer, term, &so_far);
        }
        if (has_batches && tile.first_source + width < operands.nfrom) {
            WEFT_FOR(word, weft_words_of(math.family))
                slots[width + word / 4][word % 4] = so_far.words[word];
        } else {
            slots[row * width] = operands.to_partial ? weft_first_words(&so_far)
                                                     : weft_result_of(math, &so_far, ranks);
        }
    }
}

/* Says that the slots without a result need not outlive the calls before it, which would spill. */
WEFT_INLINE void weft_drop_sources(uint32_t width, weft_vector *slots)
{
    WEFT_FOR(index, WEFT_REDUCE_SLOTS)
        if (index % width)
            slots[index] = (weft_vector){ 0 };
}

/* For rows of which every lane has a whole vector. */
WEFT_INLINE void weft_store_rows(uint32_t width, char *to, struct weft_lane_tile tile,
                                 weft_vector *slots)
{
    if (__builtin_expect(!weft_uniform(weft_phase_of(to + tile.offset)), true)) {
        WEFT_EACH_ROW_OF_LANE(row, width)
            ((weft_vector *)(to + tile.offset))[row * WEFT_WARP] = slots[row * width];
    } else {
        WEFT_EACH_ROW_OF_LANE(row, width)
            weft_store_shifted_row(to + weft_row_offset(tile, row), slots[row * width],
                                   weft_lane_index());
        weft_drop_sources(width, slots);
    }
}

WEFT_INLINE void weft_store_results(uint32_t width, struct weft_operands operands,
                                    struct weft_tiling tiling, struct weft_lane_tile tile,
                                    weft_vector *slots)
{
    uint32_t shift = operands.to_partial ? 0 : tiling.narrowing;
    bool is_ragged =
        tile.offset < 0 || (uint32_t)tile.left + 16 * weft_lane_index() < tiling.tile_bytes;
    bool are_whole = !weft_ballot(is_ragged) && !shift;

    WEFT_NOT_UNROLLED
    for (uint32_t each = 0; each < operands.nto; each++) {
        char *to = operands.pointers[operands.nfrom + each];
        if (__builtin_expect(are_whole, true)) {
            weft_store_rows(width, to, tile, slots);
        } else {
            WEFT_EACH_ROW_OF_LANE(row, width)
                weft_store_within(to, tiling.bytes >> shift, weft_row_offset(tile, row) >> shift,
                                  slots[row * width], 16U >> shift);
            weft_drop_sources(width, slots);
        }
    }
}

#define WEFT_FOLD_CASE(family, kind)                                                               \
    case WEFT_CODE_OF(family, kind):                                                               \
        weft_fold_slots(WEFT_MATH_OF(family, kind, reducer), width, reducer, operands, tiling,     \
                        tile, ranks, slots);                                                       \
        return;

/* It is read anew for each tile, or all that follows from it, for any type, would fill registers.
 */
WEFT_INLINE struct weft_reducer weft_uniform_reducer(const struct weft_reducer *reducer)
{
    struct weft_reducer own = *reducer;

    own.type = (uint8_t)weft_uniform(own.type);
    own.op = (uint8_t)weft_uniform(own.op);
    own.fp8_is_fnuz = weft_uniform(own.fp8_is_fnuz);
    own.scalar_stride = weft_uniform(own.scalar_stride);
    own.nranks = weft_uniform(own.nranks);
    return own;
}

/* Each width has code only for the arithmetic that weft_width_for() gives it. */
WEFT_INLINE void weft_fold_by_type(uint32_t width, const struct weft_reducer *reducer,
                                   struct weft_operands operands, struct weft_tiling tiling,
                                   struct weft_lane_tile tile, struct weft_divisor ranks,
                                   weft_vector *slots)
{
    uint32_t code = weft_code_of(reducer);

    switch (code) {
        WEFT_COMMON_SUMS(WEFT_FOLD_CASE)
    default:
        break;
    }
    if (operands.is_common_sum)
        return;
    switch (width == 2 || width == WEFT_WIDEST_ROW ? code : UINT32_MAX) {
        WEFT_OTHER_ARITHMETIC(WEFT_FOLD_CASE)
    default:
        break;
    }
    switch (width == WEFT_WIDEST_ROW ? code : UINT32_MAX) {
        WEFT_BIT_ARITHMETIC(WEFT_FOLD_CASE)
    default:
        break;
    }
}

WEFT_INLINE bool weft_is_plain_sum(uint32_t width, const struct weft_reducer *reducer,
                                   struct weft_operands operands, struct weft_tiling tiling)
{
    return reducer->op == WEFT_SUM && tiling.is_plain && operands.nfrom <= width;
}

/*
 * The same steps as below, for the whole tiles of the sums that most calls are. With all those
 * choices made, the loop is short enough to keep up with memory. Returns where the rest starts.
 */
WEFT_INLINE uint32_t weft_sum_whole_tiles(enum weft_family family, uint32_t width,
                                          struct weft_operands operands, struct weft_tiling tiling,
                                          uint32_t start, uint32_t warps)
{
    struct weft_arithmetic math = { .family = family, .kind = WEFT_OP_ADDS, .op = WEFT_SUM };
    weft_vector slots[WEFT_REDUCE_SLOTS];

    if (operands.nfrom > width)
        __builtin_unreachable();
    tiling.is_plain = true;
    operands.partials = 0;
    operands.to_partial = false;
    WEFT_FOR(index, WEFT_REDUCE_SLOTS)
        slots[index] = (weft_vector){ 0 };
    for (; start + tiling.tile_bytes <= tiling.bytes + tiling.phase;
         start += warps * tiling.tile_bytes) {
        struct weft_lane_tile tile = { (int32_t)(start - tiling.phase + 16 * weft_lane_index()),
                                       (int32_t)tiling.tile_bytes, 0 };

        weft_fill_slots(width, operands, tiling, tile, slots);
        weft_fold_slots(math, width, NULL, operands, tiling, tile, (struct weft_divisor){ 0 },
                        slots);
        WEFT_NOT_UNROLLED
        for (uint32_t each = 0; each < operands.nto; each++)
            weft_store_rows(width, operands.pointers[operands.nfrom + each], tile, slots);
    }
    return start;
}

WEFT_INLINE void weft_reduce_tiles(uint32_t width, const struct weft_reducer *reducer,
                                   struct weft_operands operands, struct weft_tiling tiling,
                                   struct weft_warp_group group)
{
    struct weft_reducer own = weft_uniform_reducer(reducer);
    bool has_ragged_start = tiling.phase && group.index == 0;
    uint32_t rest = (has_ragged_start ? group.warps : group.index) * tiling.tile_bytes;

#define WEFT_SUM_IF(family, kind)                                                                  \
    if (weft_family_of(own.type) == WEFT_FAMILY_##family)                                          \
        rest = weft_sum_whole_tiles(WEFT_FAMILY_##family, width, operands, tiling, rest,           \
                                    group.warps);
    if (weft_is_plain_sum(width, &own, operands, tiling)) {
        WEFT_COMMON_SUMS(WEFT_SUM_IF)
    }
#undef WEFT_SUM_IF
    uint32_t start = has_ragged_start ? 0 : rest;
    if (start >= tiling.bytes + tiling.phase)
        return;

    struct weft_divisor ranks = weft_divisor_of(&own);
    struct weft_lane_tile tile = { .first_source = 0 };
    weft_vector slots[WEFT_REDUCE_SLOTS];
    WEFT_FOR(index, WEFT_REDUCE_SLOTS)
        slots[index] = (weft_vector){ 0 };
    while (start < tiling.bytes + tiling.phase) {
        tile.offset = (int32_t)(start - tiling.phase + 16 * weft_lane_index());
        tile.left = (int32_t)tiling.bytes - tile.offset;
        if (tile.left > (int32_t)tiling.tile_bytes)
            tile.left = (int32_t)tiling.tile_bytes;
        weft_fill_slots(width, operands, tiling, tile, slots);
        own = weft_uniform_reducer(reducer);
        weft_fold_by_type(width, &own, operands, tiling, tile, ranks, slots);
        if (width == WEFT_WIDEST_ROW && tile.first_source + width < operands.nfrom) {
            tile.first_source += width;
            continue;
        }
        weft_store_results(width, operands, tiling, tile, slots);
        start = start < rest ? rest : start + group.warps * tiling.tile_bytes;
        tile.first_source = 0;
    }
}

/** Every lane of the warp group calls it. It is large, so a kernel should call it in one place. */
WEFT_INLINE void weft_reduce_operands(const struct weft_reducer *reducer,
                                      struct weft_operands operands, struct weft_warp_group group)
{
    operands.count = weft_uniform(operands.count);
    operands.nfrom = (uint8_t)weft_uniform(operands.nfrom);
    operands.nto = (uint8_t)weft_uniform(operands.nto);
    if (!__builtin_constant_p(operands.partials)) {
        operands.partials = weft_uniform(operands.partials);
        operands.to_partial = weft_uniform(operands.to_partial);
    }
    group = (struct weft_warp_group){ weft_uniform(group.index), weft_uniform(group.warps) };
    if (!operands.count)
        return;

    struct weft_tiling tiling =
        weft_tiling_of(weft_uniform(weft_code_of(reducer)), operands, group.warps);
    if (tiling.width == 2)
        weft_reduce_tiles(2, reducer, operands, tiling, group);
    else if (tiling.width == WEFT_WIDEST_ROW)
        weft_reduce_tiles(WEFT_WIDEST_ROW, reducer, operands, tiling, group);
    else if (WEFT_WIDEST_ROW > 4)
        weft_reduce_tiles(4, reducer, operands, tiling, group);
}

#endif
