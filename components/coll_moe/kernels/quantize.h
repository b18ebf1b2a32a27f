/* Turns the rows of the block's list into fp8 as it copies them. A part is 16 values. */
#ifndef WEFT_MOE_KERNELS_QUANTIZE_H
#define WEFT_MOE_KERNELS_QUANTIZE_H

#include "rows.h"

WEFT_INLINE void load_whole_part(uint32_t type, float values[16], const char *row, uint32_t part)
{
    uint32_t each = values_in_vector(type);

    WEFT_FOR(vector, 16 / each) {
        weft_vector loaded = VECTOR_AT(row + (part * 16 / each + vector) * 16);
        WEFT_FOR(i, each)
            values[vector * each + i] = value_in(type, loaded, i);
    }
}

/* Values past the row's end are 0. */
WEFT_INLINE void load_part(const struct moe_shape *shape, float values[16], const char *row,
                           uint32_t part, bool is_aligned)
{
    if (!is_aligned || part * 16 >= shape->hidden) {
        WEFT_FOR(i, 16)
            values[i] =
                part * 16 + i < shape->hidden ? moe_load_value(shape->type, row, part * 16 + i) : 0;
    } else if (shape->type == WEFT_BFLOAT16) {
        load_whole_part(WEFT_BFLOAT16, values, row, part);
    } else if (shape->type == WEFT_FLOAT16) {
        load_whole_part(WEFT_FLOAT16, values, row, part);
    } else {
        load_whole_part(WEFT_FLOAT32, values, row, part);
    }
}

WEFT_INLINE void store_part(const struct moe_shape *shape, const float values[16], float factor,
                            char *const *pointers, uint32_t present, uint32_t part)
{
    weft_vector narrow = { 0 };

    WEFT_FOR(word, 4) {
        weft_vector four = { 0 };
        WEFT_FOR(i, 4)
            four[i] = weft_float_bits(values[4 * word + i] * factor);
        narrow[word] = weft_to_fp8(four, WEFT_FLOAT8_E4M3, shape->fp8_is_fnuz);
    }
    EACH_PRESENT(k, present) {
        char *to = pointers[k] + part * 16;
        if (shape->hidden % 16 == 0)
            VECTOR_AT(to) = narrow;
        else
            weft_store_part(to, narrow, 0, (uint32_t)weft_min(16, shape->hidden - part * 16));
    }
}

/** The rows are this rank's tokens. Their scales go into the list's notes. */
WEFT_INLINE void quantize_list(arguments *launch, struct list list, struct team team)
{
    const struct moe_shape *shape = &launch->call.shape;
    uint32_t parts = (shape->hidden + 15) / 16;
    uint32_t *magnitudes = BLOCK->magnitudes[weft_warp_index()];
    float top = moe_largest_fp8(shape->fp8_is_fnuz);

    EACH_TILE(at, first_of_tiles(team, (parts - 1) / FP8_PARTS_OF_TILE + 1), list.rows) {
        uint32_t first = at.tile * FP8_PARTS_OF_TILE;
        const char *row = row_of(list, at.row);
        char *const *pointers = &BLOCK->pointers[at.row * shape->top_k];
        uint32_t present = present_among(pointers, shape->top_k);
        float values[16];

        WEFT_NOT_UNROLLED
        WEFT_EACH_IN_WARP(i, FP8_PARTS_OF_TILE) {
            uint32_t largest = weft_float_bits(MOE_LEAST_MAGNITUDE);
            load_part(shape, values, row, first + i, list.is_aligned);
            WEFT_FOR(each, 16)
                largest = moe_larger(largest, values[each]);
            magnitudes[i] = largest;
        }
        weft_sync_warp();
        WEFT_NOT_UNROLLED
        WEFT_EACH_IN_WARP(i, smaller(FP8_PARTS_OF_TILE, parts - first)) {
            uint32_t largest = 0;
            WEFT_FOR(each, FP8_PARTS_OF_SCALE)
                largest = moe_larger(largest,
                                     weft_as_float(magnitudes[i - i % FP8_PARTS_OF_SCALE + each]));
            load_part(shape, values, row, first + i, list.is_aligned);
            store_part(shape, values, top / weft_as_float(largest), pointers, present, first + i);

            /* The lanes that share a scale share out the storing of it. */
            uint32_t scale = MOE_NOTE_SCALES(shape) + (first + i) / FP8_PARTS_OF_SCALE;
            uint32_t sharers =
                smaller(FP8_PARTS_OF_SCALE, parts - (first + i - i % FP8_PARTS_OF_SCALE));
            WEFT_NOT_UNROLLED
            for (uint32_t k = i % FP8_PARTS_OF_SCALE; k < shape->top_k; k += sharers)
                if (present >> k & 1)
                    WORD_AT(BLOCK->notes[at.row * shape->top_k + k] + scale) =
                        weft_float_bits(weft_as_float(largest) / top);
        }
        weft_sync_warp();
    }
}

#endif
