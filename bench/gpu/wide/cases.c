#include "gpu/wide/cases.h"

#include <math.h>
#include <sys/param.h>

#include "gpu/lists.h"

#define DRAWN_CASES 48
#define GROUP_CALLS 32
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

const char *const pattern_names[PATTERNS] = { "all_reduce", "reduce_scatter", "reduce",
                                              "all_gather", "all_to_all",     "broadcast",
                                              "send_next",  "send_all",       "gather",
                                              "scatter",    "all_to_allv" };
const char *const type_names[WEFT_NUM_TYPES] = { "int8",  "uint8",  "int32",   "uint32",
                                                 "int64", "uint64", "fp16",    "fp32",
                                                 "fp64",  "bf16",   "fp8e4m3", "fp8e5m2" };
const char *const op_names[WEFT_NUM_OPS] = { "sum", "prod", "max", "min", "avg" };

static struct bench_case *add(struct cases *cases, const char *set, enum pattern pattern,
                              int nranks, size_t bytes)
{
    struct bench_case *added = &cases->items[cases->count++];

    *added = (struct bench_case){ .set = set,
                                  .pattern = pattern,
                                  .type = WEFT_FLOAT32,
                                  .op = WEFT_SUM,
                                  .nranks = nranks,
                                  .bytes = bytes,
                                  .calls = 1 };
    return added;
}

static void add_grid(struct cases *cases, int nranks)
{
    for (enum pattern pattern = 0; pattern <= SEND_ALL; pattern++)
        for (size_t bytes = KIB; bytes < 4 * MOST_BYTES; bytes *= 4)
            add(cases, "grid", pattern, nranks, MIN(bytes, MOST_BYTES));
}

static void add_types(struct cases *cases, int nranks)
{
    for (weft_datatype type = 0; type < WEFT_NUM_TYPES; type++) {
        for (weft_red_op op = 0; op < WEFT_NUM_OPS; op++) {
            struct bench_case *added = add(cases, "types", ALL_REDUCE, nranks, 32 * MIB);
            added->type = type;
            added->op = op;
        }
    }
}

static void add_offsets(struct cases *cases, int nranks)
{
    for (enum pattern pattern = 0; pattern < PATTERNS; pattern++)
        add(cases, "offsets", pattern, nranks, 32 * MIB + 100)->offset = 1;
}

static void add_groups(struct cases *cases, int nranks)
{
    static const enum pattern patterns[] = { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, BROADCAST,
                                             SEND_NEXT };

    for (size_t i = 0; i < sizeof(patterns) / sizeof(patterns[0]); i++)
        for (size_t bytes = 4 * KIB; bytes <= MIB; bytes *= 16)
            add(cases, "groups", patterns[i], nranks, bytes)->calls = GROUP_CALLS;
}

/* A number below @p count. */
static unsigned draw(uint64_t *state, unsigned count)
{
    return (unsigned)(scramble(++*state) % count);
}

static void add_drawn(struct cases *cases, int nranks, uint64_t seed)
{
    uint64_t state = scramble(seed) + (uint64_t)nranks * 1000003;

    for (int i = 0; i < DRAWN_CASES; i++) {
        size_t bytes = (size_t)exp2(8 + 19 * draw(&state, 10000) / 1e4);
        struct bench_case *added = add(cases, "drawn", draw(&state, PATTERNS), nranks, bytes);
        added->type = draw(&state, WEFT_NUM_TYPES);
        added->op = added->pattern <= REDUCE ? draw(&state, WEFT_NUM_OPS) : WEFT_SUM;
        added->root = (int)draw(&state, (unsigned)nranks);
        added->offset = draw(&state, 2) ? draw(&state, 16) : 0;
        added->in_place = added->pattern <= ALL_GATHER && draw(&state, 2);
        if (!draw(&state, 4))
            added->calls =
                (int)MIN(2 + draw(&state, GROUP_CALLS - 1), MAX(MOST_BYTES / 2 / bytes, 1));
    }
}

void list_cases(struct cases *cases, const char *sets, int nranks, uint64_t seed)
{
    cases->count = 0;
    if (is_listed(sets, "grid"))
        add_grid(cases, nranks);
    if (is_listed(sets, "types"))
        add_types(cases, nranks);
    if (is_listed(sets, "offsets"))
        add_offsets(cases, nranks);
    if (is_listed(sets, "groups"))
        add_groups(cases, nranks);
    if (is_listed(sets, "drawn"))
        add_drawn(cases, nranks, seed);
}
