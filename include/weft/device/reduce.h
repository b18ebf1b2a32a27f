/*
 * Reductions of every type and operator, at any alignment, with the host's bits.
 *
 * A block's speed is that of its loads in flight, so each thread fills 16 slots at a time. The
 * slots form rows, each with a vector of every source: eight rows for two sources, and one for
 * sixteen. Only the folding of a row depends on the type.
 */
#ifndef WEFT_DEVICE_REDUCE_H
#define WEFT_DEVICE_REDUCE_H

#include <weft/device/arithmetic.h>
#include <weft/device/move.h>

#define WEFT_DEVICE_PRE_MUL_SUM WEFT_NUM_OPS        /* as WEFT_PRE_MUL_SUM */
#define WEFT_REDUCE_SLOTS (WEFT_WARP > 32 ? 8 : 16) /* a wider warp has as many bytes in flight */

/** A tile of a reduction is at least this long, so more warps than it has such would be idle. */
#define WEFT_REDUCE_TILE_BYTES WEFT_ROW_BYTES

/** What holds for all the reductions of a call. */
struct weft_reducer {
    uint64_t reciprocal;     /* what an average of floats multiplies by, as a partial result */
    const uint64_t *scalars; /* PreMulSum: operand i is scaled by scalars[i * scalar_stride] */
    uint32_t scalar_stride;
    uint32_t nranks;
    uint8_t type, op;
    bool fp8_is_fnuz;
};

/** As struct weft_reduction, with any number of destinations. It has at most 1 GiB. */
struct weft_operands {
    char *const *pointers; /* the sources and then the destinations, in shared memory */
    uint32_t count;
    uint32_t partials; /* a bit per source */
    uint8_t nfrom, nto;
    bool to_partial;
};

/** A call's scalar of @p size bytes: the one at @p address, or without that @p given. */
WEFT_INLINE uint64_t weft_read_scalar(uint64_t given, const char *address, uint32_t size)
{
    uint64_t scalar = address ? 0 : given;

    for (uint32_t i = 0; address && i < size; i++)
        scalar |= (uint64_t)(uint8_t)address[i] << 8 * i;
    return scalar;
}

WEFT_INLINE uint32_t weft_log_size_of(uint32_t type)
{
    if (type == WEFT_INT64 || type == WEFT_UINT64 || type == WEFT_FLOAT64)
        return 3;
    if (type == WEFT_INT32 || type == WEFT_UINT32 || type == WEFT_FLOAT32)
        return 2;
    return type == WEFT_FLOAT16 || type == WEFT_BFLOAT16;
}

/* fp8 takes four times the registers once it is widened, so it leaves half of the slots empty. */
WEFT_INLINE uint32_t weft_slots_for(bool is_fp8)
{
    return is_fp8 ? WEFT_REDUCE_SLOTS / 2 : WEFT_REDUCE_SLOTS;
}

WEFT_INLINE bool weft_is_fp8(uint32_t type)
{
    return type == WEFT_FLOAT8_E4M3 || type == WEFT_FLOAT8_E5M2;
}

/** How a reduction is cut into vectors, and those into slots. */
struct weft_tiling {
    uint32_t bytes;      /* of the widest operand */
    uint32_t phase;      /* the first vector begins so many bytes before it */
    uint32_t width;      /* of a row, in slots: a power of two */
    uint32_t slots;      /* in use */
    uint32_t tile_bytes; /* of the rows that a warp takes at a time */

    /*
     * A partial result of narrow floats is fp32. Beside one, a vector has four elements, and an
     * operand of the narrow type has offsets that are smaller by this shift. Otherwise it is 0.
     */
    uint32_t narrowing;

    bool is_plain; /* every source is in step with the vectors */
};

WEFT_INLINE struct weft_tiling weft_tiling_of(uint32_t type, struct weft_operands operands,
                                              uint32_t warps)
{
    uint32_t log_size = weft_log_size_of(type);
    bool is_narrow = log_size < 2 && type != WEFT_INT8 && type != WEFT_UINT8;
    struct weft_tiling tiling = { .phase = weft_uniform(
                                      weft_phase_of(operands.pointers[operands.nfrom])) };

    if (is_narrow && (operands.partials || operands.to_partial))
        tiling.narrowing = 2 - log_size;
    if (tiling.narrowing || tiling.phase & ((1U << log_size) - 1))
        tiling.phase = 0;
    tiling.bytes = operands.count << (log_size + tiling.narrowing);
    tiling.is_plain =
        !weft_any_is_shifted(operands.pointers, operands.nfrom, tiling.phase) && !tiling.narrowing;
    tiling.width = operands.nfrom > 2 ? 2U << (31 - __builtin_clz(operands.nfrom - 1U)) : 2;

    /* A short reduction has fewer rows in a tile, so that all warps get one. */
    tiling.tile_bytes = WEFT_ROW_BYTES;
    uint32_t most = weft_slots_for(weft_is_fp8(type));
    for (tiling.slots = (uint32_t)weft_min(tiling.width, most);
         tiling.slots < most && warps * tiling.tile_bytes < tiling.bytes; tiling.slots *= 2)
        tiling.tile_bytes *= 2;
    return tiling;
}

/** What one of a lane's slots holds. A row of many sources fills them several times. */
struct weft_slot {
    int32_t offset;
    uint32_t source;
};

/* The slot @p count after this one, which may be in the next row. */
WEFT_INLINE struct weft_slot weft_slot_after(struct weft_tiling tiling, struct weft_slot slot,
                                             uint32_t count)
{
    slot.source = weft_uniform(slot.source) + count;
    if (slot.source == tiling.width)
        slot = (struct weft_slot){ .offset = slot.offset + WEFT_ROW_BYTES, .source = 0 };
    return slot;
}

/* Every second slot, as far as the tile goes. The one after it is in the same row. */
#define WEFT_EACH_PAIR_OF_SLOTS(index, slot, first)                                                \
    (slot) = (first);                                                                              \
    WEFT_UNROLLED                                                                                  \
    for (uint32_t index = 0; (index) < WEFT_REDUCE_SLOTS;                                          \
         (index) += 2, (slot) = weft_slot_after(tiling, slot, 2))                                  \
        if ((index) < tiling.slots && (slot).source < operands.nfrom)

/* Both, if the second has a source. */
#define WEFT_EACH_OF_PAIR(second, slot)                                                            \
    WEFT_FOR(second, 2)                                                                            \
        if (!(second) || (slot).source + 1 < operands.nfrom)

/* Likewise, where this lane's vector lies within the operands. */
#define WEFT_EACH_TO_LOAD(second, slot)                                                            \
    WEFT_EACH_OF_PAIR(second, slot)                                                                \
        if ((slot).offset < (int32_t)tiling.bytes)

WEFT_INLINE uint32_t weft_narrowing_of(struct weft_operands operands, struct weft_tiling tiling,
                                       uint32_t source)
{
    return operands.partials >> source & 1 ? 0 : tiling.narrowing;
}

WEFT_INLINE void weft_fill_slots(struct weft_operands operands, struct weft_tiling tiling,
                                 struct weft_slot first, weft_vector *slots)
{
    struct weft_slot slot;

    if (tiling.is_plain) {
        WEFT_EACH_PAIR_OF_SLOTS(index, slot, first)
            WEFT_EACH_TO_LOAD(i, slot)
                slots[index + i] =
                    *(const weft_vector *)(operands.pointers[slot.source + i] + slot.offset);
        return;
    }
    WEFT_EACH_PAIR_OF_SLOTS(index, slot, first) {
        WEFT_EACH_TO_LOAD(i, slot)
            slots[index + i] = weft_begin_shifted_load(
                operands.pointers[slot.source + i],
                slot.offset >> weft_narrowing_of(operands, tiling, slot.source + i));
    }
    WEFT_EACH_PAIR_OF_SLOTS(index, slot, first) {
        WEFT_EACH_TO_LOAD(i, slot) {
            const char *source = operands.pointers[weft_uniform(slot.source) + i];
            uint32_t shift = weft_narrowing_of(operands, tiling, slot.source + i);
            if (weft_phase_of(source + (slot.offset >> shift)))
                slots[index + i] = weft_end_shifted_load(
                    slots[index + i], source, slot.offset >> shift, tiling.bytes >> shift);
        }
    }
}

/* Widen and scale one source's vector, and combine it with the sources before it. */
WEFT_INLINE void weft_fold(struct weft_arithmetic math, const struct weft_reducer *reducer,
                           uint32_t partials, uint32_t source, weft_vector raw,
                           struct weft_values *so_far)
{
    enum weft_family family = math.family;
    bool is_partial = partials >> source & 1;
    struct weft_values values;

    weft_widen(math, raw, &values);
    if (weft_is_narrow(family) && is_partial)
        WEFT_FOR(i, 4)
            values.words[i] = raw[i];
    if (!is_partial &&
        (math.op == WEFT_DEVICE_PRE_MUL_SUM || (math.op == WEFT_AVG && !weft_is_integer(family)))) {
        uint64_t factor =
            math.op == WEFT_AVG
                ? reducer->reciprocal
                : weft_factor_of(math, reducer->scalars[source * reducer->scalar_stride]);
        WEFT_MAP_UNITS(family, &values, weft_multiply(family, unit, factor))
    }
    if (weft_is_integer(family) && math.op >= WEFT_LAND)
        WEFT_MAP_UNITS(family, &values, weft_truth_of(family, unit))
    if (source)
        weft_combine(math, so_far, &values);
    WEFT_FOR(i, weft_words_of(family))
        so_far->words[i] = values.words[i];
}

WEFT_INLINE weft_vector weft_result_of(struct weft_arithmetic math, struct weft_values *values,
                                       bool is_partial, struct weft_divisor ranks)
{
    if (is_partial)
        return weft_first_words(values);
    if (weft_is_integer(math.family) && math.op == WEFT_AVG)
        WEFT_MAP_UNITS(math.family, values, weft_divide(math, unit, ranks))
    return weft_pack(math, values);
}

/** What a lane keeps from one batch of slots to the next. */
struct weft_folding {
    struct weft_values so_far;
    struct weft_divisor ranks;
};

/* A row leaves its result in the last pair that has a source. */
WEFT_INLINE void weft_fold_slots(struct weft_arithmetic math, const struct weft_reducer *reducer,
                                 struct weft_operands operands, struct weft_tiling tiling,
                                 struct weft_slot first, weft_vector *slots,
                                 struct weft_folding *folding)
{
    uint32_t most = weft_slots_for(math.family == WEFT_FAMILY_FLOAT_8);
    struct weft_slot slot;

    WEFT_EACH_PAIR_OF_SLOTS(index, slot, first) {
        if (index >= most)
            continue;
        WEFT_EACH_OF_PAIR(i, slot)
            weft_fold(math, reducer, operands.partials, slot.source + i, slots[index + i],
                      &folding->so_far);
        if (slot.source + 2 >= operands.nfrom)
            slots[index] =
                weft_result_of(math, &folding->so_far, operands.to_partial, folding->ranks);
    }
    WEFT_FOR(index, WEFT_REDUCE_SLOTS - most) /* so that their registers are free meanwhile */
        slots[most + index] = (weft_vector){ 0 };
}

WEFT_INLINE void weft_fold_slots_by_type(const struct weft_reducer *reducer,
                                         struct weft_operands operands, struct weft_tiling tiling,
                                         struct weft_slot first, weft_vector *slots,
                                         struct weft_folding *folding)
{
    uint32_t type = reducer->type;

#define FOLD_AS(family)                                                                            \
    weft_fold_slots(                                                                               \
        (struct weft_arithmetic){ WEFT_FAMILY_##family, type, reducer->op, reducer->fp8_is_fnuz }, \
        reducer, operands, tiling, first, slots, folding)
    if (type == WEFT_FLOAT32)
        FOLD_AS(FLOAT_32);
    else if (type == WEFT_BFLOAT16)
        FOLD_AS(BFLOAT);
    else if (type == WEFT_FLOAT16)
        FOLD_AS(HALF);
    else if (type == WEFT_FLOAT64)
        FOLD_AS(FLOAT_64);
    else if (type == WEFT_INT8 || type == WEFT_UINT8)
        FOLD_AS(INT_8);
    else if (type == WEFT_INT32 || type == WEFT_UINT32)
        FOLD_AS(INT_32);
    else if (type == WEFT_INT64 || type == WEFT_UINT64)
        FOLD_AS(INT_64);
    else
        FOLD_AS(FLOAT_8);
#undef FOLD_AS
}

WEFT_INLINE void weft_store_results(struct weft_operands operands, struct weft_tiling tiling,
                                    struct weft_slot first, const weft_vector *slots)
{
    uint32_t shift = operands.to_partial ? 0 : tiling.narrowing;
    uint32_t left = tiling.bytes - (uint32_t)first.offset;
    bool has_ragged_end = left < tiling.tile_bytes && left % WEFT_ROW_BYTES < 16 && left % 16;
    bool are_whole = first.offset >= 0 && !has_ragged_end && !shift;
    struct weft_slot slot;

    WEFT_NOT_UNROLLED
    for (uint32_t each = 0; each < operands.nto; each++) {
        char *to = operands.pointers[operands.nfrom + each];
        if (are_whole && weft_phase_of(to) == tiling.phase) {
            WEFT_EACH_PAIR_OF_SLOTS(index, slot, first)
                if (slot.source + 2 >= operands.nfrom && slot.offset < (int32_t)tiling.bytes)
                    *(weft_vector *)(to + slot.offset) = slots[index];
            continue;
        }
        WEFT_EACH_PAIR_OF_SLOTS(index, slot, first)
            if (slot.source + 2 >= operands.nfrom && slot.offset < (int32_t)tiling.bytes)
                weft_store_within(to, tiling.bytes >> shift, slot.offset >> shift, slots[index],
                                  16U >> shift);
    }
}

WEFT_INLINE void weft_reduce_tiles(const struct weft_reducer *reducer,
                                   struct weft_operands operands, struct weft_warp_group group)
{
    struct weft_tiling tiling = weft_tiling_of(reducer->type, operands, group.warps);
    struct weft_folding folding = { .ranks.divisor = reducer->nranks };
    uint32_t first_source = 0;

    if (reducer->op == WEFT_AVG && reducer->type <= WEFT_UINT64)
        folding.ranks.inverse = UINT64_MAX / reducer->nranks;
    for (uint32_t start = group.index * tiling.tile_bytes; start < tiling.bytes + tiling.phase;) {
        struct weft_slot first = { (int32_t)(start - tiling.phase + 16 * weft_lane_index()),
                                   first_source };
        weft_vector slots[WEFT_REDUCE_SLOTS];

        WEFT_FOR(index, WEFT_REDUCE_SLOTS)
            slots[index] = (weft_vector){ 0 };
        weft_fill_slots(operands, tiling, first, slots);
        weft_fold_slots_by_type(reducer, operands, tiling, first, slots, &folding);
        first_source += tiling.slots;
        if (first_source < operands.nfrom)
            continue;
        weft_store_results(operands, tiling, first, slots);
        start += group.warps * tiling.tile_bytes;
        first_source = 0;
    }
}

/** Every lane of the warp group calls it. It is large, so a kernel should call it in few places. */
WEFT_INLINE void weft_reduce_operands(const struct weft_reducer *reducer,
                                      struct weft_operands operands, struct weft_warp_group group)
{
    struct weft_reducer own = *reducer;

    own.type = (uint8_t)weft_uniform(own.type);
    own.op = (uint8_t)weft_uniform(own.op);
    operands.count = weft_uniform(operands.count);
    if (!__builtin_constant_p(operands.partials))
        operands.partials = weft_uniform(operands.partials);
    operands.nfrom = (uint8_t)weft_uniform(operands.nfrom);
    operands.nto = (uint8_t)weft_uniform(operands.nto);
    if (!__builtin_constant_p(operands.to_partial))
        operands.to_partial = weft_uniform(operands.to_partial);
    group = (struct weft_warp_group){ weft_uniform(group.index), weft_uniform(group.warps) };
    if (operands.count)
        weft_reduce_tiles(&own, operands, group);
}

/** The sum of two vectors of the family's floats. */
WEFT_INLINE weft_vector weft_add_vectors(enum weft_family family, weft_vector a, weft_vector b)
{
    struct weft_arithmetic math = { .family = family, .op = WEFT_SUM };
    struct weft_values first, second;

    weft_widen(math, a, &first);
    weft_widen(math, b, &second);
    weft_combine(math, &first, &second);
    return weft_pack(math, &second);
}

#endif
