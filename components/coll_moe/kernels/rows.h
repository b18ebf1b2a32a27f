/* Copies and sums rows. A warp takes one tile of one row at a time. */
#ifndef WEFT_MOE_KERNELS_ROWS_H
#define WEFT_MOE_KERNELS_ROWS_H

#include "block.h"
#include "coll_moe/values.h"

#define WARP_BYTES (WEFT_WARP * 16U) /* of a vector for each lane */
#define TILE_VECTORS 4               /* of each lane */
#define TILE_BYTES (TILE_VECTORS * WARP_BYTES)
#define VECTOR_AT(address) (*(GLOBAL weft_vector *)(address))

/* No call reads a row twice, so it need not push the entries out of the cache. */
WEFT_INLINE weft_vector load_vector(const char *from)
{
    return weft_load_once((const weft_vector *)from);
}

/** A warp's way through its share of some rows' tiles. */
struct cursor {
    uint32_t row, tile;
    uint32_t row_step, tile_step, tiles;
};

WEFT_INLINE struct cursor first_of_tiles(struct team team, uint32_t tiles)
{
    uint32_t warp = weft_warp_index() * team.size + team.index;
    uint32_t warps = WEFT_WARPS * team.size;

    return (struct cursor){ warp / tiles, warp % tiles, warps / tiles, warps % tiles, tiles };
}

WEFT_INLINE struct cursor first_tile(arguments *launch, struct team team)
{
    return first_of_tiles(team, (launch->row_bytes + TILE_BYTES - 1) / TILE_BYTES);
}

WEFT_INLINE struct cursor next_tile(struct cursor at)
{
    at.row += at.row_step;
    at.tile += at.tile_step;
    if (at.tile >= at.tiles) {
        at.tile -= at.tiles;
        at.row++;
    }
    return at;
}

#define EACH_TILE(at, first, rows)                                                                 \
    WEFT_NOT_UNROLLED                                                                              \
    for (struct cursor at = (first); (at).row < (rows); (at) = next_tile(at))

/** A warp takes whole rows. */
#define EACH_ROW(at, team, rows) EACH_TILE(at, first_of_tiles(team, 1), rows)

/** A lane's part of a tile: where in the row it begins, and how much of the row is left there. */
struct part {
    uint32_t first;
    int32_t bytes_left;
};

WEFT_INLINE struct part part_of(uint32_t tile, uint32_t row_bytes)
{
    uint32_t first = tile * TILE_BYTES + 16 * weft_lane_index();

    return (struct part){ first, (int32_t)(row_bytes - first) };
}

#define EACH_VECTOR(vector, part)                                                                  \
    WEFT_FOR(vector, TILE_VECTORS)                                                                 \
        if ((int32_t)((vector)*WARP_BYTES) < (part).bytes_left)

/** Whether the rows that follow each other from @p rows, and their entries, are whole vectors. */
WEFT_INLINE bool are_aligned(const void *rows, uint32_t row_bytes)
{
    return ((uintptr_t)rows | row_bytes) % 16 == 0;
}

#define EACH_PRESENT(k, present)                                                                   \
    WEFT_NOT_UNROLLED                                                                              \
    for (uint32_t left_##k = (present), k;                                                         \
         left_##k && ((k) = (uint32_t)__builtin_ctz(left_##k), true); left_##k &= left_##k - 1)

/* Copies */

struct tile {
    weft_vector vectors[TILE_VECTORS];
};

WEFT_INLINE void load_tile(struct tile *tile, const char *row, uint32_t index, uint32_t row_bytes)
{
    struct part part = part_of(index, row_bytes);

    EACH_VECTOR(vector, part)
        tile->vectors[vector] = load_vector(row + part.first + vector * WARP_BYTES);
}

WEFT_INLINE void store_tile(char *row, const struct tile *tile, struct part part)
{
    EACH_VECTOR(vector, part)
        VECTOR_AT(row + part.first + vector * WARP_BYTES) = tile->vectors[vector];
}

WEFT_INLINE void copy_tile_by_bytes(char *to, const char *from, uint32_t index, uint32_t row_bytes)
{
    uint32_t start = index * TILE_BYTES;

    WEFT_NOT_UNROLLED
    WEFT_EACH_IN_WARP(i, smaller(TILE_BYTES, row_bytes - start))
        to[start + i] = from[start + i];
}

/** A bit for each of a row's @p top_k pointers that is not NULL. Every lane of the warp calls it.
 */
WEFT_INLINE uint32_t present_among(char *const *pointers, uint32_t top_k)
{
    uint32_t present = 0;

    for (uint32_t first = 0; first < smaller(top_k, WEFT_MOE_MAX_TOP_K); first += WEFT_WARP) {
        uint32_t k = first + weft_lane_index();
        present |= (uint32_t)weft_ballot(k < top_k && pointers[k]) << first;
    }
    return present;
}

/** The rows of a chunk, which are copied to the pointers of the block's list. */
struct list {
    const char *base;
    uint32_t pitch, rows;
    const uint32_t *indexes; /* of the rows from `base` on, or NULL if they follow each other */
    bool is_aligned;
};

WEFT_INLINE const char *row_of(struct list list, uint32_t row)
{
    return list.base + (uint64_t)(list.indexes ? list.indexes[row] : row) * list.pitch;
}

/** If the list is aligned, @p tile is the @p first one, loaded while the list was made. */
WEFT_INLINE void copy_list(arguments *launch, struct list list, struct cursor first,
                           struct tile *tile)
{
    uint32_t top_k = launch->call.shape.top_k;

    EACH_TILE(at, first, list.rows) {
        char *const *pointers = &BLOCK->pointers[at.row * top_k];
        uint32_t present = present_among(pointers, top_k);
        struct cursor next = next_tile(at);

        if (UNLIKELY(!list.is_aligned)) {
            EACH_PRESENT(k, present)
                copy_tile_by_bytes(pointers[k], row_of(list, at.row), at.tile, launch->row_bytes);
            continue;
        }
        struct part part = part_of(at.tile, launch->row_bytes);
        EACH_PRESENT(k, present)
            store_tile(pointers[k], tile, part);
        if (next.row < list.rows)
            load_tile(tile, row_of(list, next.row), next.tile, launch->row_bytes);
    }
}

/* Sums. Each lane keeps what belongs to the id with its index, so no list is needed. */

#define IDS_OF_LANE ((WEFT_MOE_MAX_TOP_K + WEFT_WARP - 1) / WEFT_WARP) /* 1 on a GPU */
#define EACH_ID_OF_LANE(i, top_k)                                                                  \
    WEFT_UNROLLED                                                                                  \
    for (uint32_t i = 0; (i) < IDS_OF_LANE && (!(i) || (i)*WEFT_WARP < (top_k)); (i)++)

WEFT_INLINE uint32_t k_of_lane(uint32_t i)
{
    return i * WEFT_WARP + weft_lane_index();
}

/** A word for each id of a row. */
struct words {
    uint32_t of[IDS_OF_LANE];
};

/** Those past the last id are MOE_NOWHERE. */
WEFT_INLINE void load_words(struct words *words, const uint32_t *table, uint32_t row,
                            uint32_t top_k)
{
    EACH_ID_OF_LANE(i, top_k) {
        words->of[i] = MOE_NOWHERE;
        if (k_of_lane(i) < top_k)
            words->of[i] = WORD_AT(table + row * top_k + k_of_lane(i));
    }
}

WEFT_INLINE uint32_t word_of(const struct words *words, uint32_t k)
{
    return weft_shuffle(words->of[k / WEFT_WARP % IDS_OF_LANE], k % WEFT_WARP);
}

/** The rows that are summed into one, in the order of their ids. */
struct terms {
    struct words low, high; /* of their addresses */
    struct words weights;
    uint32_t present; /* a bit for each id that has a row */
    bool are_weighted;
};

/** Every lane of the warp calls it. @p row may be NULL. */
WEFT_INLINE void set_term(struct terms *terms, uint32_t i, const char *row)
{
    terms->low.of[i] = (uint32_t)(uintptr_t)row;
    terms->high.of[i] = (uint32_t)((uintptr_t)row >> 32);
    terms->present |= (uint32_t)weft_ballot(row != NULL) << i * WEFT_WARP;
}

WEFT_INLINE const char *row_of_term(const struct terms *terms, uint32_t k)
{
    uint64_t high = word_of(&terms->high, k);

    return (const char *)(uintptr_t)(high << 32 | word_of(&terms->low, k));
}

WEFT_INLINE float weight_of_term(const struct terms *terms, uint32_t k)
{
    return terms->are_weighted ? weft_as_float(word_of(&terms->weights, k)) : 1;
}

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

#define TERMS_AT_ONCE 4

WEFT_INLINE void sum_tile_as(uint32_t type, char *to, const struct terms *terms, struct part part)
{
    float sums[TILE_VECTORS][8] = { { 0 } };
    uint32_t unloaded = terms->present;

    WEFT_NOT_UNROLLED
    while (unloaded) {
        weft_vector loaded[TERMS_AT_ONCE][TILE_VECTORS] = { { { 0 } } };
        uint32_t unsummed = unloaded;

        WEFT_FOR(term, TERMS_AT_ONCE) {
            if (!unloaded)
                continue;
            const char *from = row_of_term(terms, (uint32_t)__builtin_ctz(unloaded)) + part.first;
            EACH_VECTOR(vector, part)
                loaded[term][vector] = load_vector(from + vector * WARP_BYTES);
            unloaded &= unloaded - 1;
        }
        WEFT_FOR(term, TERMS_AT_ONCE) {
            if (!unsummed)
                continue;
            float weight = weight_of_term(terms, (uint32_t)__builtin_ctz(unsummed));
            WEFT_FOR(vector, TILE_VECTORS)
                WEFT_FOR(i, values_in_vector(type))
                    sums[vector][i] += weight * value_in(type, loaded[term][vector], i);
            unsummed &= unsummed - 1;
        }
    }
    EACH_VECTOR(vector, part)
        VECTOR_AT(to + part.first + vector * WARP_BYTES) = vector_of(type, sums[vector]);
}

WEFT_INLINE void sum_tile_by_values(uint32_t type, char *to, const struct terms *terms,
                                    struct range bytes)
{
    uint32_t values = (bytes.end - bytes.first) / (type == WEFT_FLOAT32 ? 4 : 2);

    WEFT_NOT_UNROLLED
    for (uint32_t first = 0; first < values; first += WEFT_WARP) {
        uint32_t i = smaller(first + weft_lane_index(), values - 1); /* all lanes must shuffle */
        float sum = 0;

        EACH_PRESENT(k, terms->present) {
            const char *from = row_of_term(terms, k) + bytes.first;
            sum += weight_of_term(terms, k) * moe_load_value(type, from, i);
        }
        if (first + weft_lane_index() < values)
            moe_store_value(type, to + bytes.first, i, sum);
    }
}

WEFT_INLINE void sum_tile(arguments *launch, char *to, const struct terms *terms, uint32_t tile,
                          bool is_aligned)
{
    struct part part = part_of(tile, launch->row_bytes);
    uint32_t type = launch->call.shape.type;
    uint32_t start = tile * TILE_BYTES;

    if (UNLIKELY(!is_aligned))
        sum_tile_by_values(type, to, terms,
                           (struct range){ start, smaller(start + TILE_BYTES, launch->row_bytes) });
    else if (LIKELY(type == WEFT_BFLOAT16))
        sum_tile_as(WEFT_BFLOAT16, to, terms, part);
    else if (type == WEFT_FLOAT16)
        sum_tile_as(WEFT_FLOAT16, to, terms, part);
    else
        sum_tile_as(WEFT_FLOAT32, to, terms, part);
}

#endif
