#include "conformance/symbols.h"

#include <stdlib.h>
#include <string.h>

#include "conformance/check.h"

/* It is 5 modulo 8, so its powers repeat only after 2^62 of them. */
#define RATIO 0xd1342543de82ef95U

uint64_t symbol_stride(uint64_t elements)
{
    uint64_t power = 1;

    for (uint64_t square = RATIO; elements; elements /= 2, square *= square)
        if (elements % 2)
            power *= square;
    return power;
}

static void reserve(struct symbols *memory, size_t count)
{
    if (count < memory->room)
        return;
    memory->room = count + count / 4 + 4;
    memory->runs = reallocarray(memory->runs, memory->room, sizeof(*memory->runs));
    REQUIRE(memory->runs);
}

void symbols_clear(struct symbols *memory)
{
    reserve(memory, 0);
    memory->count = 0;
    memory->runs[0] = (struct symbol_run){ .start = 0 };
}

void symbols_append(struct symbols *memory, struct symbol_run run, uint64_t cells)
{
    if (!cells)
        return;
    reserve(memory, memory->count + 1);
    run.start = symbols_length(memory);
    memory->runs[memory->count++] = run;
    memory->runs[memory->count] = (struct symbol_run){ .start = run.start + cells };
}

/* Make the @p old runs from index @p at on into @p new ones, which are left unset. */
static void resize(struct symbols *memory, size_t at, size_t old, size_t new)
{
    if (old == new)
        return;
    reserve(memory, memory->count - old + new);
    memmove(&memory->runs[at + new], &memory->runs[at + old],
            (memory->count + 1 - at - old) * sizeof(*memory->runs));
    memory->count = memory->count - old + new;
}

size_t symbols_cut(struct symbols *memory, uint64_t cell)
{
    size_t low = 0;

    if (cell <= memory->count && memory->runs[cell].start == cell)
        return cell;
    for (size_t high = memory->count; low < high;) {
        size_t middle = high - (high - low) / 2;
        if (memory->runs[middle].start <= cell)
            low = middle;
        else
            high = middle - 1;
    }
    struct symbol_run rest = memory->runs[low];
    if (rest.start == cell)
        return low;
    if (rest.fingerprint) {
        uint64_t cells = rest.part + (cell - rest.start);
        rest.fingerprint *= symbol_stride(cells / rest.width);
        rest.part = cells % rest.width & 7;
    }
    rest.start = cell;
    resize(memory, low + 1, 0, 1);
    memory->runs[low + 1] = rest;
    return low + 1;
}

void symbols_write(struct symbols *memory, uint64_t cell, const struct symbols *from)
{
    size_t first = symbols_cut(memory, cell);
    size_t end = symbols_cut(memory, cell + symbols_length(from));

    resize(memory, first, end - first, from->count);
    for (size_t i = 0; i < from->count; i++) {
        memory->runs[first + i] = from->runs[i];
        memory->runs[first + i].start += cell;
    }
}
