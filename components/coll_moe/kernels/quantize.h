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
                            struct pairs pairs, uint32_t part)
{
    weft_vector narrow = { 0 };

    WEFT_FOR(word, 4) {
        weft_vector four = { 0 };
        WEFT_FOR(i, 4)
            four[i] = weft_float_bits(values[4 * word + i] * factor);
        narrow[word] = weft_to_fp8(four, WEFT_FLOAT8_E4M3, shape->fp8_is_fnuz);
    }
    EACH_PRESENT(k, pairs.present) {
        char *to = pairs.pointers[k] + part * 16;
        if (pairs.is_aligned)
            VECTOR_AT(to) = narrow;
        else
            weft_store_part(to, narrow, 0, (uint32_t)weft_min(16, shape->hidden - part * 16));
    }
}

/** The rows are this rank's tokens, and the list has their places. Scales go into the notes. */
WEFT_INLINE void quantize_rows(const struct moe_call *call, struct list list)
{
    const struct moe_shape *shape = &call->shape;
    uint32_t tiles = (shape->hidden + FP8_PARTS_OF_TILE * 16 - 1) / (FP8_PARTS_OF_TILE * 16);
    uint32_t *magnitudes = BLOCK->magnitudes[weft_warp_index()];
    float top = moe_largest_fp8(shape->fp8_is_fnuz);

    EACH_TILE(item, list, tiles) {
        uint32_t row = item / tiles;
        uint32_t first = item % tiles * FP8_PARTS_OF_TILE;
        struct pairs pairs = pairs_of(list, row);
        float values[16];

        WEFT_EACH_IN_WARP(i, FP8_PARTS_OF_TILE) {
            uint32_t largest = weft_float_bits(MOE_LEAST_MAGNITUDE);
            load_part(shape, values, BLOCK->rows[row], first + i, pairs.is_aligned);
            WEFT_FOR(each, 16)
                largest = moe_larger(largest, values[each]);
            magnitudes[i] = largest;
        }
        weft_sync_warp();
        WEFT_EACH_IN_WARP(i, weft_min(FP8_PARTS_OF_TILE, (shape->hidden + 15) / 16 - first)) {
            uint32_t largest = 0;
            WEFT_FOR(each, FP8_PARTS_OF_SCALE)
                largest = moe_larger(largest,
                                     weft_as_float(magnitudes[i - i % FP8_PARTS_OF_SCALE + each]));
            load_part(shape, values, BLOCK->rows[row], first + i, pairs.is_aligned);
            store_part(shape, values, top / weft_as_float(largest), pairs, first + i);

            /* The lanes that share a scale share out the storing of it. */
            uint32_t scale = MOE_NOTE_SCALES(shape) + (first + i) / FP8_PARTS_OF_SCALE;
            uint32_t sharers =
                (uint32_t)weft_min(FP8_PARTS_OF_SCALE, (shape->hidden + 15) / 16 -
                                                           (first + i - i % FP8_PARTS_OF_SCALE));
            for (uint32_t k = i % FP8_PARTS_OF_SCALE; k < list.width; k += sharers) {
                uint32_t place = BLOCK->places[row * list.width + k];
                if (!moe_is_repeat(place))
                    moe_note(
                        moe_entries_at(call, BLOCK->buffers, shape->rank, moe_target_at(place)),
                        moe_slot_at(place))[scale] = weft_float_bits(weft_as_float(largest) / top);
            }
        }
        weft_sync_warp();
    }
}

#endif
