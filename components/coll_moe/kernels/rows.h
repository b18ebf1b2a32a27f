/* Copies and sums the rows of the block's list. A warp takes one tile of one row at a time. */
#ifndef WEFT_MOE_KERNELS_ROWS_H
#define WEFT_MOE_KERNELS_ROWS_H

#include "block.h"
#include "coll_moe/values.h"

#define TILE_VECTORS 4 /* of each lane */
#define TILE_BYTES (TILE_VECTORS * WEFT_WARP * 16U)
#define TERMS_AT_ONCE 4

struct list {
    uint32_t rows, width; /* a row has so many pairs */
    uint32_t row_bytes, blocks;
};

#define EACH_TILE(item, list, tiles)                                                               \
    for (uint32_t item = weft_warp_index() * (list).blocks + weft_block_index();                   \
         (item) < (list).rows * (tiles); (item) += WEFT_WARPS * (list).blocks)

/* The vectors of a lane's part of a tile, from the one at byte @p first. */
#define EACH_VECTOR(vector, at, first, bytes)                                                      \
    WEFT_UNROLLED                                                                                  \
    for (uint32_t vector = 0, (at) = (first); (vector) < TILE_VECTORS;                             \
         (vector)++, (at) += WEFT_WARP * 16)                                                       \
        if ((at) < (bytes))

#ifdef WEFT_IS_GPU /* which then need not find out at each access what memory it is */
#define GLOBAL __attribute__((address_space(1)))
#else
#define GLOBAL
#endif
#define VECTOR_AT(address) (*(GLOBAL weft_vector *)(address))

struct pairs {
    char *const *pointers;
    uint32_t present; /* a bit for each that is not NULL */
    bool is_aligned;  /* so are all of them, and the row, in start and length */
};

/** Every lane of the warp calls it. */
WEFT_INLINE struct pairs pairs_of(struct list list, uint32_t row)
{
    struct pairs pairs = { .pointers = &BLOCK->pointers[row * list.width] };
    uintptr_t all_bits = (uintptr_t)BLOCK->rows[row] | list.row_bytes;

    for (uint32_t first = 0; first < list.width; first += WEFT_WARP) {
        uint32_t k = first + weft_lane_index();
        const char *pointer = k < list.width ? pairs.pointers[k] : NULL;
        pairs.present |= (uint32_t)weft_ballot(pointer != NULL) << first;
        all_bits |= (uintptr_t)pointer;
    }
    pairs.is_aligned = !weft_ballot(all_bits % 16 != 0);
    return pairs;
}

#define EACH_PRESENT(k, present)                                                                   \
    for (uint32_t left_##k = (present), k;                                                         \
         left_##k && ((k) = (uint32_t)__builtin_ctz(left_##k), true); left_##k &= left_##k - 1)

WEFT_INLINE void copy_rows(struct list list)
{
    uint32_t tiles = (list.row_bytes + TILE_BYTES - 1) / TILE_BYTES;

    EACH_TILE(item, list, tiles) {
        uint32_t start = item % tiles * TILE_BYTES;
        const char *from = BLOCK->rows[item / tiles];
        struct pairs pairs = pairs_of(list, item / tiles);

        if (!pairs.is_aligned) {
            WEFT_EACH_IN_WARP(i, weft_min(TILE_BYTES, list.row_bytes - start)) {
                char byte = from[start + i];
                EACH_PRESENT(k, pairs.present)
                    pairs.pointers[k][start + i] = byte;
            }
            continue;
        }
        uint32_t first = start + 16 * weft_lane_index();
        weft_vector values[TILE_VECTORS] = { { 0 } };
        EACH_VECTOR(vector, at, first, list.row_bytes)
            values[vector] = VECTOR_AT(from + at);
        EACH_PRESENT(k, pairs.present) {
            char *to = pairs.pointers[k];
            EACH_VECTOR(vector, at, first, list.row_bytes)
                VECTOR_AT(to + at) = values[vector];
        }
    }
}

/* Sums */

WEFT_INLINE uint32_t values_in_vector(uint32_t type)
{
    return type == WEFT_FLOAT32 ? 4 : 8;
}

WEFT_INLINE float value_in(uint32_t type, weft_vector vector, uint32_t index)
{
    if (type == WEFT_FLOAT32)
        return weft_as_float(vector[index % 4]);
    if (type == WEFT_BFLOAT16 && index % 2)
        return weft_as_float(vector[index / 2] & 0xffff0000U);
    return moe_widen(type, vector[index / 2] >> index % 2 * 16);
}

WEFT_INLINE weft_vector vector_of(uint32_t type, const float values[8])
{
    weft_vector vector = { 0 };

    WEFT_FOR(i, 4)
        vector[i] = type == WEFT_FLOAT32
                        ? weft_float_bits(values[i])
                        : weft_round_two(type == WEFT_BFLOAT16, weft_float_bits(values[2 * i]),
                                         weft_float_bits(values[2 * i + 1]));
    return vector;
}

WEFT_INLINE void sum_tile(uint32_t type, char *to, struct pairs pairs, const float *weights,
                          uint32_t first, uint32_t bytes)
{
    float sums[TILE_VECTORS][8] = { { 0 } };

    while (pairs.present) {
        weft_vector terms[TERMS_AT_ONCE][TILE_VECTORS] = { { { 0 } } };
        uint32_t taken = pairs.present;

        WEFT_FOR(term, TERMS_AT_ONCE) {
            if (!pairs.present)
                continue;
            const char *from = pairs.pointers[__builtin_ctz(pairs.present)];
            EACH_VECTOR(vector, at, first, bytes)
                terms[term][vector] = VECTOR_AT(from + at);
            pairs.present &= pairs.present - 1;
        }
        WEFT_FOR(term, TERMS_AT_ONCE) {
            if (!taken)
                continue;
            float weight = weights ? weights[__builtin_ctz(taken)] : 1;
            WEFT_FOR(vector, TILE_VECTORS)
                WEFT_FOR(i, values_in_vector(type))
                    sums[vector][i] += weight * value_in(type, terms[term][vector], i);
            taken &= taken - 1;
        }
    }
    EACH_VECTOR(vector, at, first, bytes)
        VECTOR_AT(to + at) = vector_of(type, sums[vector]);
}

WEFT_INLINE void sum_tile_by_values(uint32_t type, char *to, struct pairs pairs,
                                    const float *weights, uint32_t start, uint32_t bytes)
{
    uint32_t value_bytes = 16 / values_in_vector(type);

    WEFT_EACH_IN_WARP(i, weft_min(TILE_BYTES, bytes - start) / value_bytes) {
        float sum = 0;
        EACH_PRESENT(k, pairs.present)
            sum += (weights ? weights[k] : 1) * moe_load_value(type, pairs.pointers[k] + start, i);
        moe_store_value(type, to + start, i, sum);
    }
}

WEFT_INLINE void sum_rows_as(uint32_t type, struct list list, bool is_weighted)
{
    uint32_t tiles = (list.row_bytes + TILE_BYTES - 1) / TILE_BYTES;

    EACH_TILE(item, list, tiles) {
        uint32_t row = item / tiles;
        uint32_t start = item % tiles * TILE_BYTES;
        const float *weights = is_weighted ? &BLOCK->weights[row * list.width] : NULL;
        struct pairs pairs = pairs_of(list, row);

        if (pairs.is_aligned)
            sum_tile(type, BLOCK->rows[row], pairs, weights, start + 16 * weft_lane_index(),
                     list.row_bytes);
        else
            sum_tile_by_values(type, BLOCK->rows[row], pairs, weights, start, list.row_bytes);
    }
}

WEFT_INLINE void sum_rows(uint32_t type, struct list list, bool is_weighted)
{
    if (type == WEFT_BFLOAT16)
        sum_rows_as(WEFT_BFLOAT16, list, is_weighted);
    else if (type == WEFT_FLOAT16)
        sum_rows_as(WEFT_FLOAT16, list, is_weighted);
    else
        sum_rows_as(WEFT_FLOAT32, list, is_weighted);
}

#endif
