#include "wireup/lifelines.h"

#include <stdlib.h>

#include "base/error.h"

struct place {
    uint64_t network;
    int rank;
};

static int by_network_and_rank(const void *left, const void *right)
{
    const struct place *a = left;
    const struct place *b = right;

    if (a->network != b->network)
        return a->network < b->network ? -1 : 1;
    return a->rank - b->rank;
}

/*
 * A host's ranks take the other hosts in turn, so that between them they watch as many as they can.
 * Of two hosts, one dials the ranks 0 and 1 places further on and the other those 1 and 2 further,
 * so no pair comes twice.
 */
static void choose(const struct place *places, int *starts, int nranks, int rank,
                   int chosen[WEFT_DIALED_LIFELINES])
{
    int hosts = 0;
    int own_host = 0;
    int own_index = 0;

    for (int i = 0; i < nranks; i++) {
        if (i == 0 || places[i].network != places[i - 1].network)
            starts[hosts++] = i;
        if (places[i].rank == rank) {
            own_host = hosts - 1;
            own_index = i - starts[own_host];
        }
    }
    starts[hosts] = nranks;
    for (int i = 0; i < WEFT_DIALED_LIFELINES; i++) {
        chosen[i] = -1;
        if (hosts < 2)
            continue;
        int host = (own_host + 1 + (own_index * WEFT_DIALED_LIFELINES + i) % (hosts - 1)) % hosts;
        int index = (own_index + i + (host < own_host)) % (starts[host + 1] - starts[host]);
        chosen[i] = places[starts[host] + index].rank;
    }
}

weft_status weft_choose_lifelines(const struct weft_member *table, int nranks, int rank,
                                  int chosen[WEFT_DIALED_LIFELINES])
{
    struct place *places = calloc((size_t)nranks, sizeof(*places));
    int *starts = calloc((size_t)nranks + 1, sizeof(*starts)); /* of each host, among the places */
    bool has_memory = places && starts;

    if (has_memory) {
        for (int i = 0; i < nranks; i++)
            places[i] = (struct place){ .network = table[i].address.network, .rank = i };
        qsort(places, (size_t)nranks, sizeof(*places), by_network_and_rank);
        choose(places, starts, nranks, rank, chosen);
    }
    free(places);
    free(starts);
    return has_memory ? WEFT_OK : weft_fail_memory();
}
