#include "comm/subset.h"

#include "wireup/consensus.h"

struct candidate {
    int32_t color, key, rank, unused;
    struct weft_member member;
};

static int by_key_and_rank(const void *left, const void *right)
{
    const struct candidate *a = left;
    const struct candidate *b = right;
    return a->key != b->key ? (a->key < b->key ? -1 : 1) : a->rank - b->rank;
}

/* One whose settings are bad listens all the same, to tell the others why it fails. */
static weft_status listen_for(const struct weft_comm *comm, struct weft_comm *made)
{
    const struct weft_runtime *runtime =
        made->runtime && made->runtime->services.interface_count ? made->runtime : comm->runtime;

    made->wireup.setup.host_timeout = comm->wireup.setup.host_timeout;
    made->wireup.origin = &comm->health;
    return weft_wireup_listen(&made->wireup, runtime->interfaces,
                              runtime->services.interface_count);
}

static weft_status reserve(struct weft_subset *subset, int most)
{
    subset->old_ranks = calloc((size_t)most, sizeof(*subset->old_ranks));
    subset->table = calloc((size_t)most, sizeof(*subset->table));
    return subset->old_ranks && subset->table ? WEFT_OK : weft_fail_memory();
}

static void add(struct weft_subset *subset, const struct weft_comm *comm, int old_rank,
                const struct weft_member *member)
{
    if (old_rank == comm->layout.rank)
        subset->rank = subset->nranks;
    if (member)
        subset->table[subset->nranks] = *member;
    subset->old_ranks[subset->nranks++] = old_rank;
}

static weft_status gather_by_color(struct weft_comm *comm, struct candidate *own,
                                   struct weft_subset *subset)
{
    struct candidate *all = calloc((size_t)comm->layout.nranks, sizeof(*all));
    size_t count = 0;

    if (!all)
        return weft_fail_memory();
    weft_status status = weft_wireup_all_gather(&comm->wireup, own, all, sizeof(*own));
    all[own->rank] = *own;
    for (int rank = 0; rank < comm->layout.nranks && own->color != WEFT_SPLIT_NOCOLOR; rank++) {
        all[rank].rank = rank; /* an index is not taken from a peer */
        if (all[rank].color == own->color)
            all[count++] = all[rank];
    }
    qsort(all, count, sizeof(*all), by_key_and_rank);
    for (size_t i = 0; i < count && status == WEFT_OK; i++)
        add(subset, comm, all[i].rank, &all[i].member);
    free(all);
    return status;
}

weft_status weft_subset_by_color(struct weft_comm *comm, int color, int key, struct weft_comm *made,
                                 struct weft_subset *subset)
{
    struct candidate own = { .color = color, .key = key, .rank = comm->layout.rank };

    weft_wireup_resume(&comm->wireup, comm->health.revoked);
    weft_status status = reserve(subset, comm->layout.nranks);
    if (status == WEFT_OK && made && (status = listen_for(comm, made)) == WEFT_OK)
        own.member = made->wireup.own;
    if (status == WEFT_OK)
        status = gather_by_color(comm, &own, subset);
    weft_wireup_end(&comm->wireup, status);
    return status;
}

weft_status weft_subset_without(struct weft_comm *comm, const bool excluded[],
                                struct weft_comm *made, struct weft_subset *subset)
{
    weft_status status = reserve(subset, comm->layout.nranks);
    if (status != WEFT_OK)
        return status;
    for (int rank = 0; rank < comm->layout.nranks; rank++)
        if (!excluded[rank])
            add(subset, comm, rank, NULL);
    weft_wireup_resume_among(&comm->wireup, subset->old_ranks, subset->nranks, excluded);
    status = listen_for(comm, made);
    if (status == WEFT_OK)
        status = weft_wireup_all_gather(&comm->wireup, &made->wireup.own, subset->table,
                                        sizeof(*subset->table));
    weft_wireup_end(&comm->wireup, status);
    return status;
}

weft_status weft_subset_of_survivors(struct weft_comm *comm, struct weft_comm *made,
                                     struct weft_subset *subset)
{
    struct weft_survivor *survivors = NULL;
    weft_status status = WEFT_IN_PROGRESS;
    int count = 0;

    while (status == WEFT_IN_PROGRESS && (status = listen_for(comm, made)) == WEFT_OK)
        status = weft_gather_survivors(&comm->wireup, &made->wireup.own, &survivors, &count);
    if (status == WEFT_OK)
        status = reserve(subset, count);
    subset->rank = -1;
    for (int i = 0; i < count && status == WEFT_OK; i++)
        add(subset, comm, survivors[i].rank, &survivors[i].member);
    free(survivors);
    if (status == WEFT_OK && subset->rank < 0)
        status = weft_fail(WEFT_REMOTE_ERROR, 0,
                           "the others have given up rank %d; check its links", comm->layout.rank);
    return status;
}

void weft_subset_free(struct weft_subset *subset)
{
    free(subset->old_ranks);
    free(subset->table);
    *subset = (struct weft_subset){ 0 };
}
