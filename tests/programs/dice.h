/* Seeded choices. Each stage of a program has dice of its own, so that the others do not shift. */
#ifndef WEFT_PROGRAMS_DICE_H
#define WEFT_PROGRAMS_DICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct dice {
    uint64_t state;
};

static inline uint64_t scramble(uint64_t bits)
{
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

static inline struct dice dice_for(uint64_t seed, uint64_t stage)
{
    return (struct dice){ scramble(scramble(seed) + stage) };
}

static inline uint64_t roll(struct dice *dice)
{
    return scramble(dice->state += 0x9e3779b97f4a7c15U);
}

/** From 0 to @p choices - 1. */
static inline int pick(struct dice *dice, size_t choices)
{
    return (int)(roll(dice) % choices);
}

static inline bool chance(struct dice *dice, int percent)
{
    return pick(dice, 100) < percent;
}

/** From 1 to 2 to the power of @p bits, with each order of magnitude as likely as another. */
static inline size_t pick_size(struct dice *dice, int bits)
{
    return 1 + (size_t)pick(dice, (size_t)2 << pick(dice, bits));
}

static inline void shuffle(struct dice *dice, int *items, int count)
{
    for (int i = count - 1; i > 0; i--) {
        int other = pick(dice, i + 1);
        int item = items[i];
        items[i] = items[other];
        items[other] = item;
    }
}

#endif
