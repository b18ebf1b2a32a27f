#include "coll_plan/hosts.h"

#include <stdlib.h>
#include <sys/param.h>

struct seat {
    int rank, host, rail;
    int turn; /* how many lower ranks have its NIC */
};

static int by_host_and_rail(const void *left, const void *right)
{
    const struct seat *a = left;
    const struct seat *b = right;

    if (a->host != b->host)
        return a->host - b->host;
    if (a->turn != b->turn)
        return a->turn - b->turn;
    return a->rail != b->rail ? a->rail - b->rail : a->rank - b->rank;
}

/* @p users has a zero for each rank. Where the NICs are not known, each host has one. */
static void sort_seats(const struct weft_layout *layout, struct seat *seats, int *users)
{
    for (int rank = 0; rank < layout->nranks; rank++) {
        const struct weft_location *location =
            layout->location_of ? &layout->location_of[rank] : NULL;
        int nic = location && location->nic >= 0 ? location->nic : layout->host_of[rank];

        seats[rank] = (struct seat){ .rank = rank,
                                     .host = layout->host_of[rank],
                                     .rail = location ? location->rail : 0,
                                     .turn = users[nic]++ };
    }
    qsort(seats, (size_t)layout->nranks, sizeof(*seats), by_host_and_rail);
}

static void fill_in(struct hosts *hosts, const struct seat *seats, int nranks)
{
    for (int host = 0, end = 0; host < hosts->count; host++) {
        int exits = 0;
        int nics = 0;

        for (hosts->first[host] = end; end < nranks && seats[end].host == host; end++) {
            hosts->members[end] = seats[end].rank;
            exits += hosts->of[(seats[end].rank + 1) % nranks] != host;
            hosts->are_in_order &= hosts->of[end] == host;
            nics += seats[end].turn == 0;
        }
        hosts->fewest = MIN(hosts->fewest, end - hosts->first[host]);
        hosts->most = MAX(hosts->most, end - hosts->first[host]);
        hosts->most_exits = MAX(hosts->most_exits, exits);
        hosts->fewest_nics = MIN(hosts->fewest_nics, MAX(nics, 1));
    }
    hosts->first[hosts->count] = nranks;
}

bool hosts_list(struct hosts *hosts, const struct weft_layout *layout)
{
    size_t nranks = (size_t)layout->nranks;
    struct seat *seats = calloc(nranks, sizeof(*seats));
    struct hosts made = { .count = layout->nhosts,
                          .fewest = layout->nranks,
                          .fewest_nics = layout->nranks,
                          .are_in_order = true,
                          .of = layout->host_of,
                          .first = calloc((size_t)layout->nhosts + 1, sizeof(int)),
                          .members = calloc(nranks, sizeof(int)) };
    bool has_room = seats && made.first && made.members;

    if (has_room) {
        sort_seats(layout, seats, made.members);
        fill_in(&made, seats, layout->nranks);
    }
    hosts_free(hosts);
    *hosts = made;
    free(seats);
    return has_room;
}

void hosts_free(struct hosts *hosts)
{
    free(hosts->first);
    free(hosts->members);
}
