/* The cases of the wide benchmark: a fixed grid, and more that are drawn from a seed. */
#ifndef WEFT_BENCH_GPU_WIDE_CASES_H
#define WEFT_BENCH_GPU_WIDE_CASES_H

#include <stdbool.h>
#include <stdint.h>
#include <weft/weft.h>

#define MOST_RANKS 8
#define MOST_BYTES ((size_t)128 << 20)
#define BUFFER_BYTES (MOST_BYTES + ((size_t)2 << 20))
#define MOST_CASES 1024

enum pattern {
    ALL_REDUCE,
    REDUCE_SCATTER,
    REDUCE,
    ALL_GATHER,
    ALL_TO_ALL,
    BROADCAST,
    SEND_NEXT, /* and receive from the last */
    SEND_ALL,  /* grouped sends and receives with every rank */
    GATHER,
    SCATTER,
    ALL_TO_ALLV,
    PATTERNS
};

extern const char *const pattern_names[PATTERNS], *const type_names[WEFT_NUM_TYPES],
                                                      *const op_names[WEFT_NUM_OPS];

struct bench_case {
    const char *set; /* "grid", "types", "offsets", "groups" or "drawn" */
    enum pattern pattern;
    weft_datatype type;
    weft_red_op op;
    int nranks, root;
    size_t bytes;  /* about those of a rank's larger buffer, in each call */
    size_t offset; /* of both buffers, in elements */
    int calls;     /* in one group */
    bool in_place;
};

struct cases {
    struct bench_case items[MOST_CASES];
    size_t count;
};

/** @p sets lists those wanted, with commas. */
void list_cases(struct cases *cases, const char *sets, int nranks, uint64_t seed);

static inline uint64_t scramble(uint64_t number)
{
    number = (number ^ number >> 30) * 0xbf58476d1ce4e5b9U + 1;
    number = (number ^ number >> 27) * 0x94d049bb133111ebU;
    return number ^ number >> 31;
}

#endif
