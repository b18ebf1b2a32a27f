#include "cluster/cells.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "gpu/lists.h"

#define MOST_RANKS (1 << 16)

const struct call_kind call_kinds[] = {
    { "all_reduce", WEFT_ALL_REDUCE, WEFT_FLOAT32 },
    { "all_reduce_bf16", WEFT_ALL_REDUCE, WEFT_BFLOAT16 },
    { "reduce_scatter", WEFT_REDUCE_SCATTER, WEFT_FLOAT32 },
    { "reduce_scatter_bf16", WEFT_REDUCE_SCATTER, WEFT_BFLOAT16 },
    { "all_gather", WEFT_ALL_GATHER, WEFT_FLOAT32 },
    { "broadcast", WEFT_BROADCAST, WEFT_FLOAT32 },
    { "reduce", WEFT_REDUCE, WEFT_FLOAT32 },
    { "all_to_all", WEFT_ALL_TO_ALL, WEFT_FLOAT32 },
    { "gather", WEFT_GATHER, WEFT_FLOAT32 },
    { "scatter", WEFT_SCATTER, WEFT_FLOAT32 },
    { "send", WEFT_SEND_RECV, WEFT_FLOAT32 },
    { 0 },
};

void refuse(const char *what, const char *text)
{
    fprintf(stderr, "\"%s\" is not %s\n", text, what);
    _Exit(2);
}

int ranks_on_host(struct layout layout, int host)
{
    return layout.nranks / layout.nhosts + (host < layout.nranks % layout.nhosts);
}

double least_nic_share(struct layout layout, enum weft_collective collective)
{
    double fewest = ranks_on_host(layout, layout.nhosts - 1);
    double at_root = ranks_on_host(layout, 0);

    switch (collective) {
    case WEFT_ALL_REDUCE: /* each element crosses 2(H - 1) times, and leaves every host */
        return MAX(2.0 * (layout.nhosts - 1) / layout.nranks, 1 / fewest);
    case WEFT_BROADCAST:
    case WEFT_REDUCE:
        return 1 / fewest;
    case WEFT_ALL_TO_ALL:
        return 1 - fewest / layout.nranks;
    case WEFT_GATHER:
    case WEFT_SCATTER:
        return (1 - at_root / layout.nranks) / at_root;
    case WEFT_SEND_RECV:
        return 1;
    default:
        return (1 - fewest / layout.nranks) / fewest;
    }
}

void check_kinds(const char *list)
{
    size_t known = 0;

    for (const struct call_kind *each = call_kinds; each->name; each++)
        if (is_listed(list, each->name))
            known++;
    if (list && known != list_length(list))
        refuse("a list of patterns, such as all_reduce,reduce_scatter_bf16", list);
}

/* 0 if there is none, or it is too large. */
static int read_count(char **at)
{
    long count = strtol(*at, at, 10);

    return count > 0 && count <= MOST_RANKS ? (int)count : 0;
}

struct layout read_layout(const char *text)
{
    char *at = (char *)text;
    int first = read_count(&at);
    struct layout layout = { .nranks = first, .nhosts = 1 };
    bool is_even = first > 0;

    if (*at == 'x') {
        at++;
        int each = read_count(&at);
        is_even = is_even && each && each <= MOST_RANKS / first;
        layout = (struct layout){ .nranks = is_even ? first * each : 0, .nhosts = first };
    } else {
        for (int last = first; *at == '+' && layout.nranks <= MOST_RANKS; layout.nhosts++) {
            at++;
            int next = read_count(&at);
            is_even = is_even && next && next <= last && next >= first - 1;
            layout.nranks += next;
            last = next;
        }
    }
    if (*at || !is_even || layout.nhosts < 2)
        refuse("a layout of two hosts or more, such as 4x2, or 3+3+2 with the fuller hosts first "
               "and no more than one rank fuller",
               text);
    return layout;
}

struct sizes read_sizes(const char *text)
{
    static const char units[] = "KMG";
    struct sizes sizes = { 0 };
    char *at = (char *)text;

    do {
        size_t bytes = (size_t)read_count(&at);
        const char *unit = *at ? strchr(units, *at) : NULL;
        if (unit) {
            bytes <<= 10 * (unit - units + 1);
            at++;
        }
        if (!bytes || (*at && *at != ',') || sizes.count == MAX_SIZES)
            refuse("a list of up to 64 sizes, such as 1K,48K,4M", text);
        sizes.bytes[sizes.count++] = bytes;
    } while (*at++);
    return sizes;
}
