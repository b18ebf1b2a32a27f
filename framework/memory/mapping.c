#include "memory/mapping.h"

#include <sys/mman.h>
#include <sys/param.h>

#include "comm/placement.h"

#define REFUSED 1 /* in place of an address */

/** A rank's buffer, as it tells the others of it. */
struct weft_mapping {
    struct weft_shared allocation; /* the id is 0 if it cannot be shared */
    uint64_t address, bytes;
    void *base; /* where this rank has mapped the allocation, or NULL */
};

static bool is_local(const struct weft_comm *comm, int peer)
{
    return comm->host_of[peer] == comm->host_of[comm->layout.rank];
}

bool weft_can_reach(const struct weft_comm *comm, int peer, enum weft_reach reach)
{
    if (reach == WEFT_REACH_NONE || !is_local(comm, peer))
        return false;
    if (comm->layout.host_memory)
        return !comm->layout.p2p_too_far;
    return (reach == WEFT_REACH_NEAR ? comm->placement->is_direct
                                     : comm->placement->is_capable)[peer];
}

static int greatest_common_divisor(int a, int b)
{
    return b ? greatest_common_divisor(b, a % b) : a;
}

int weft_team_size(const struct weft_comm *comm)
{
    int size = comm->layout.nranks;

    if ((comm->layout.host_memory ? comm->layout.p2p_too_far : comm->layout.p2p_incapable) ||
        !comm->runtime->core.windows)
        return 1;
    for (int rank = 1; rank < comm->layout.nranks; rank++)
        if (comm->host_of[rank] != comm->host_of[rank - 1])
            size = greatest_common_divisor(size, rank);
    return size;
}

static void find_flat_base(const struct weft_comm *comm, char *const *addresses,
                           struct weft_window *window)
{
    int size = weft_team_size(comm);
    char *const *team = addresses + comm->layout.rank - comm->layout.rank % size;

    window->flat = size > 1 ? team[0] : window->buffer;
    window->stride = size > 1 ? (uintptr_t)team[1] - (uintptr_t)team[0] : 0;
    for (int i = 1; i < size; i++)
        if (!team[i] || (uintptr_t)team[i] - (uintptr_t)team[i - 1] != window->stride ||
            (uint32_t)window->stride)
            window->flat = NULL;
}

weft_status weft_map_virtual(struct weft_comm *comm, struct weft_window *window,
                             struct weft_mappings *mappings)
{
    const struct weft_accel *accel = &comm->accel;
    enum weft_reach reach = weft_reach_of_applications(comm);
    int nranks = comm->layout.nranks;
    bool *wanted = calloc((size_t)nranks, sizeof(*wanted));
    char **addresses = (char **)calloc((size_t)nranks, sizeof(*addresses));
    weft_status status = wanted && addresses ? WEFT_OK : weft_fail_memory();

    for (int rank = 0; wanted && rank < nranks; rank++)
        wanted[rank] = rank != comm->layout.rank && weft_can_reach(comm, rank, reach);
    if (status == WEFT_OK && accel->memory->map_virtual && reach != WEFT_REACH_NONE)
        status =
            accel->memory->map_virtual(accel->context, &comm->team, window->buffer, window->bytes,
                                       wanted, addresses, &mappings->of_virtual);
    if (status == WEFT_OK && wanted && addresses) {
        for (int rank = 0; rank < nranks; rank++)
            if (wanted[rank])
                window->peers[rank].here = addresses[rank];
        find_flat_base(comm, addresses, window);
    }
    free(wanted);
    free((void *)addresses);
    return status;
}

static weft_status exchange(struct weft_comm *comm, struct weft_team *team, enum weft_reach reach,
                            const struct weft_window *window, struct weft_mapping *all)
{
    const struct weft_accel *accel = &comm->accel;
    const struct weft_layout *layout = &comm->layout;
    struct weft_mapping own = { .address = (uintptr_t)window->buffer, .bytes = window->bytes };
    bool shares = layout->host_memory ? layout->nprocesses > layout->nhosts &&
                                            weft_can_reach(comm, layout->rank, reach)
                                      : reach != WEFT_REACH_NONE;

    weft_status status =
        shares && layout->host_memory ? accel->memory->meet_peers(accel->context, team) : WEFT_OK;
    if (status != WEFT_OK)
        return status;
    if (!shares || !window->buffer ||
        !accel->memory->share(accel->context, window->buffer, window->bytes, &own.allocation))
        own.allocation.id = 0;
    return team->all_gather(team, &own, all, sizeof(own));
}

/* Returns false if the driver refuses. */
static bool map_peer(const struct weft_comm *comm, int rank, struct weft_mapping *theirs,
                     char **here)
{
    const struct weft_accel *accel = &comm->accel;
    bool on_host = comm->layout.host_memory;
    void *base;

    if (on_host && comm->process_of[rank] == comm->process_of[comm->layout.rank]) {
        *here = (char *)(uintptr_t)theirs->address; /* NOLINT(performance-no-int-to-ptr) */
        return true;
    }
    if (!theirs->allocation.id)
        return true;
    if (accel->memory->map(accel->context, rank, &theirs->allocation, &base) != WEFT_OK) {
        weft_log(WEFT_LOG_WARN, "%s; meanwhile their data goes through host memory",
                 weft_error_text());
        return false;
    }
    theirs->base = base;
    /* The host's accelerator maps for reading only. */
    if (!on_host || mprotect(base, theirs->allocation.bytes, PROT_READ | PROT_WRITE) == 0)
        *here = (char *)base + (theirs->address - theirs->allocation.address);
    return true;
}

/** A row for each rank: where it has mapped each rank of its host, in their order. */
struct addresses {
    int *local_rank, *host_size; /* by rank, and by host */
    size_t width;
    uint64_t *rows;
};

static bool make_addresses(const struct weft_comm *comm, struct addresses *table)
{
    size_t nranks = (size_t)comm->layout.nranks;

    table->local_rank = calloc(2 * nranks, sizeof(int));
    if (!table->local_rank)
        return false;
    table->host_size = table->local_rank + nranks;
    table->width = 1;
    for (size_t rank = 0; rank < nranks; rank++) {
        table->local_rank[rank] = table->host_size[comm->host_of[rank]]++;
        table->width = MAX(table->width, (size_t)table->local_rank[rank] + 1);
    }
    table->rows = calloc(nranks * table->width, sizeof(uint64_t));
    return table->rows != NULL;
}

static void note_refusal(const struct weft_comm *comm, const struct addresses *table, int rank,
                         int local_rank, struct weft_mappings *mappings)
{
    int peer = 0;

    while (comm->host_of[peer] != comm->host_of[rank] || table->local_rank[peer] != local_rank)
        peer++;
    mappings->has_refusal = true;
    mappings->refused = rank;
    mappings->refuser = peer;
}

static void read_addresses(const struct weft_comm *comm, const struct addresses *table,
                           struct weft_window *window, struct weft_mappings *mappings)
{
    int own = table->local_rank[comm->layout.rank];

    for (int rank = 0; rank < comm->layout.nranks; rank++) {
        const uint64_t *row = table->rows + (size_t)rank * table->width;
        for (int i = 0; i < table->host_size[comm->host_of[rank]]; i++) {
            mappings->has_gaps |= row[i] <= REFUSED && i != table->local_rank[rank];
            if (row[i] == REFUSED && !mappings->has_refusal)
                note_refusal(comm, table, rank, i, mappings);
        }
        if (is_local(comm, rank) && row[own] != REFUSED)
            window->peers[rank].there = row[own];
    }
    window->is_mapped_by_all = comm->layout.nhosts == 1 && !mappings->has_gaps;
}

weft_status weft_map_peers(struct weft_comm *comm, struct weft_team *team, enum weft_reach reach,
                           struct weft_window *window, struct weft_mappings *mappings)
{
    const struct weft_layout *layout = &comm->layout;
    struct addresses table = { 0 };

    mappings->by_rank = calloc((size_t)layout->nranks, sizeof(*mappings->by_rank));
    if (!mappings->by_rank || (!layout->host_memory && !make_addresses(comm, &table))) {
        free(table.local_rank);
        return weft_fail_memory();
    }
    uint64_t *own_row = table.rows ? table.rows + (size_t)layout->rank * table.width : NULL;
    weft_status status = exchange(comm, team, reach, window, mappings->by_rank);
    for (int rank = 0; rank < layout->nranks && status == WEFT_OK; rank++) {
        struct weft_window_peer *peer = &window->peers[rank];
        bool is_refused = rank != layout->rank && !peer->here &&
                          weft_can_reach(comm, rank, reach) &&
                          !map_peer(comm, rank, &mappings->by_rank[rank], &peer->here);
        peer->bytes = mappings->by_rank[rank].bytes;
        if (own_row && is_local(comm, rank))
            own_row[table.local_rank[rank]] = is_refused ? REFUSED : (uintptr_t)peer->here;
    }
    if (status == WEFT_OK && own_row)
        status = team->all_gather(team, own_row, table.rows, table.width * sizeof(uint64_t));
    if (status == WEFT_OK && own_row)
        read_addresses(comm, &table, window, mappings);
    free(table.local_rank);
    free(table.rows);
    return status;
}

void weft_unmap_peers(const struct weft_comm *comm, struct weft_mappings *mappings)
{
    for (int rank = 0; mappings->by_rank && rank < comm->layout.nranks; rank++) {
        const struct weft_mapping *mapping = &mappings->by_rank[rank];
        if (mapping->base)
            comm->accel.memory->unmap(comm->accel.context, mapping->base,
                                      mapping->allocation.bytes);
    }
    free(mappings->by_rank);
    if (mappings->of_virtual)
        comm->accel.memory->unmap_virtual(comm->accel.context, mappings->of_virtual);
    *mappings = (struct weft_mappings){ 0 };
}
