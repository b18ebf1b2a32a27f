/*
 * Memory that holds symbols in place of data, at a cost that does not depend on its length.
 *
 * An element is the sum of a 64-bit fingerprint for each input in it. The fingerprint of an input
 * is that of the one before it times a constant, and so the same holds for any sum of inputs. A run
 * of elements that were all made alike is therefore described by its first.
 *
 * Positions count cells, which are as large as an element of the call's type. A partial result may
 * be wider, and takes several.
 */
#ifndef WEFT_CONFORMANCE_SYMBOLS_H
#define WEFT_CONFORMANCE_SYMBOLS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct symbol_run {
    uint64_t start;       /* it ends where the next one starts */
    uint64_t fingerprint; /* 0 until something is written */
    int16_t low, high;    /* it is those ranks' inputs, folded from the left; or low is negative */
    uint32_t lent : 24;   /* the latest turn in which a transfer had it */
    uint32_t being_written : 1, partial : 1;
    uint32_t width : 3; /* cells in an element */
    uint32_t part : 3;  /* of its first element, that lie before the run */
};

/** The runs in order. One more, which is not counted, has the length as its start. */
struct symbols {
    struct symbol_run *runs;
    size_t count, room;
};

/** What the fingerprint of an element is multiplied by, to give that of the one so many later. */
uint64_t symbol_stride(uint64_t elements);

/** Make it empty. It starts all zero. */
void symbols_clear(struct symbols *memory);
void symbols_append(struct symbols *memory, struct symbol_run run, uint64_t cells);

/** The index of the run that starts at @p cell, which is made if need be. Those before stay put. */
size_t symbols_cut(struct symbols *memory, uint64_t cell);

/** Put all of @p from into @p memory, from @p cell on. */
void symbols_write(struct symbols *memory, uint64_t cell, const struct symbols *from);

static inline uint64_t symbols_length(const struct symbols *memory)
{
    return memory->runs[memory->count].start;
}

#endif
