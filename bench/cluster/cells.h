/*
 * The cells of a table of results, as the benchmark and the simulation name them: a layout, a
 * pattern with its type, and a size. Each function ends the program if its text makes no sense.
 */
#ifndef WEFT_BENCH_CLUSTER_CELLS_H
#define WEFT_BENCH_CLUSTER_CELLS_H

#include <stdbool.h>
#include <stddef.h>
#include <weft/op.h>

#define MAX_SIZES 64

/** The ranks are spread evenly, and the first hosts take those left over, as in `weft explain`. */
struct layout {
    int nranks, nhosts;
};

/** A pattern with its type. A send goes from each rank to the next host. */
struct call_kind {
    const char *name; /* NULL after the last */
    enum weft_collective collective;
    weft_datatype type;
};

extern const struct call_kind call_kinds[];

struct sizes {
    size_t count;
    size_t bytes[MAX_SIZES];
};

/** "4x2" is four hosts of two ranks, and "3+3+2" lists each host's. */
struct layout read_layout(const char *text);

int ranks_on_host(struct layout layout, int host);

/** The least that the busiest NIC must carry one way, for each byte of a call. The root is rank 0.
 */
double least_nic_share(struct layout layout, enum weft_collective collective);

/** A list of their names, or NULL. */
void check_kinds(const char *list);

/** A list such as "1K,48K,4M". */
struct sizes read_sizes(const char *text);

_Noreturn void refuse(const char *what, const char *text);

#endif
