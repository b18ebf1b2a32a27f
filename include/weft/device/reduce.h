/* Reductions of every type and operator, at any alignment, with the host's bits. */
#ifndef WEFT_DEVICE_REDUCE_H
#define WEFT_DEVICE_REDUCE_H

#include <weft/device/sum.h>

#define WEFT_BATCH 4 /* sources */

/* A partial result of narrow floats is fp32, so a thread's lanes fill several vectors. */
WEFT_INLINE void weft_move_wide(struct weft_arithmetic math, char *data, uint32_t bytes,
                                uint64_t lanes[8], bool stores)
{
    uint32_t growth = 4 / weft_size_of(math.family);

    WEFT_FOR(part, growth > 1 ? 2 : 1) {
        uint32_t left = bytes * growth > 16 * part ? bytes * growth - 16 * part : 0;
        weft_vector raw = stores ? (weft_vector){ 0 } : weft_load(data + 16 * part, left);
        WEFT_FOR(i, 4) {
            if (stores)
                raw[i] = (uint32_t)lanes[4 * part + i];
            else
                lanes[4 * part + i] = raw[i];
        }
        if (stores)
            weft_store(data + 16 * part, raw, left);
    }
}

/* All the loads of a batch are issued before the first is used. */
WEFT_INLINE void weft_load_batch(enum weft_family family, struct weft_operands operands,
                                 uint32_t first, uint32_t at, uint32_t wide,
                                 weft_vector batch[WEFT_BATCH])
{
    WEFT_FOR(k, WEFT_BATCH)
        if (first + k < operands.nfrom && !(wide >> (first + k) & 1))
            batch[k] =
                weft_load_four(operands.pointers[first + k] + at, 0, weft_unit_bytes(family) == 16);
}

WEFT_INLINE void weft_store_results(struct weft_arithmetic math, struct weft_operands operands,
                                    uint32_t at, uint32_t left, uint64_t sums[8])
{
    bool widens = weft_is_narrow(math.family) && operands.to_partial;
    weft_vector packed = widens ? (weft_vector){ 0 } : weft_pack(math, sums, !operands.to_partial);

    WEFT_NOT_UNROLLED
    for (uint32_t each = 0; each < operands.nto; each++) {
        char *to = operands.pointers[operands.nfrom + each];
        if (widens)
            weft_move_wide(math, to + (size_t)at * 4 / weft_size_of(math.family), left, sums, true);
        else if (left == 8 && (uintptr_t)(to + at) % 8 == 0)
            *(weft_half_vector *)(to + at) = (weft_half_vector){ packed[0], packed[1] };
        else
            weft_store(to + at, packed, left);
    }
}

WEFT_INLINE void weft_reduce_family(enum weft_family family, const struct weft_reducer *reducer,
                                    struct weft_operands operands, struct weft_warp_group group,
                                    bool aligned)
{
    uint32_t size = weft_size_of(family);
    bool is_signed =
        reducer->type == WEFT_INT8 || reducer->type == WEFT_INT32 || reducer->type == WEFT_INT64;
    struct weft_arithmetic math = { family, reducer->op, reducer->nranks,
                                    (uint64_t)is_signed << (8 * size - 1),
                                    weft_format_of(reducer->type, reducer->fp8_is_fnuz) };
    uint32_t wide = weft_is_narrow(family) ? operands.partials : 0;
    uint32_t bytes = operands.count * size;
    uint32_t unit = weft_unit_bytes(family);
    uint32_t done = 0;

    if ((family == WEFT_FAMILY_FLOAT_32 || size == 2) && aligned &&
        (math.op == WEFT_SUM || math.op >= WEFT_AVG)) {
        weft_sum(family, reducer, operands, group);
        done = bytes / 16 * 16;
    }
    for (uint32_t at = done + unit * (group.index * WEFT_WARP + weft_lane_index()); at < bytes;
         at += unit * WEFT_WARP * group.warps) {
        uint32_t left = (uint32_t)weft_min(bytes - at, unit);
        uint64_t sums[8] = { 0 };
        uint64_t values[8];
        uint64_t scale = 0;
        weft_vector batch[WEFT_BATCH] = { { 0 } };

        WEFT_NOT_UNROLLED
        for (uint32_t source = 0; source < operands.nfrom; source++) {
            if (aligned && left == unit && source % WEFT_BATCH == 0)
                weft_load_batch(family, operands, source, at, wide, batch);
            else if ((!aligned || left < unit) && !(wide >> source & 1))
                batch[0] = weft_load_ragged(operands.pointers[source] + at, left);
            if (wide >> source & 1)
                weft_move_wide(math, operands.pointers[source] + (size_t)at * 4 / size, left,
                               values, false);
            else
                WEFT_EACH_ELEMENT(i)
                    values[i] = weft_widen(math, weft_element_of(batch[0], size, i));
            if (weft_scale_of(math, reducer, operands, source, &scale))
                WEFT_EACH_ELEMENT(i)
                    values[i] = weft_add_or_multiply(family, true, values[i], scale);
            weft_fold(math, source == 0, sums, values);
            WEFT_FOR(k, WEFT_BATCH - 1)
                batch[k] = batch[k + 1];
        }
        weft_store_results(math, operands, at, left, sums);
    }
}

/** A tile of a reduction is at least this long, so more warps than it has such would be idle. */
#define WEFT_REDUCE_TILE_BYTES (WEFT_WARP * 8)

/** Every lane of the warp group calls it. It is large, so a kernel should call it in one place. */
WEFT_INLINE void weft_reduce_operands(const struct weft_reducer *reducer,
                                      struct weft_operands operands, struct weft_warp_group group)
{
    bool aligned = !weft_misalignment(operands.pointers, (uint32_t)operands.nfrom + operands.nto);
    uint32_t type = reducer->type;

    if (type == WEFT_FLOAT32)
        weft_reduce_family(WEFT_FAMILY_FLOAT_32, reducer, operands, group, aligned);
    else if (type == WEFT_BFLOAT16)
        weft_reduce_family(WEFT_FAMILY_BFLOAT, reducer, operands, group, aligned);
    else if (type == WEFT_FLOAT16)
        weft_reduce_family(WEFT_FAMILY_HALF, reducer, operands, group, aligned);
    else if (type == WEFT_FLOAT64)
        weft_reduce_family(WEFT_FAMILY_FLOAT_64, reducer, operands, group, aligned);
    else if (type <= WEFT_UINT8)
        weft_reduce_family(WEFT_FAMILY_INT_8, reducer, operands, group, aligned);
    else if (type <= WEFT_UINT32)
        weft_reduce_family(WEFT_FAMILY_INT_32, reducer, operands, group, aligned);
    else if (type <= WEFT_UINT64)
        weft_reduce_family(WEFT_FAMILY_INT_64, reducer, operands, group, aligned);
    else
        weft_reduce_family(WEFT_FAMILY_FLOAT_8, reducer, operands, group, aligned);
}

#endif
