#include "comm/subset.h"

#include "base/hash.h"
#include "wireup/id.h"
#include "wireup/tree.h"

struct member {
    int color, key, rank;
};

struct invitation {
    uint64_t members; /* a hash, so that ranks that disagree on them find out */
    int32_t status;
    weft_unique_id id;
};

static int by_key_and_rank(const void *left, const void *right)
{
    const struct member *a = left;
    const struct member *b = right;
    return a->key != b->key ? (a->key < b->key ? -1 : 1) : a->rank - b->rank;
}

/* The first member opens a rendezvous, and its id goes down a tree of the members alone. */
static weft_status invite(struct weft_comm *comm, const struct member *members,
                          struct weft_subset *subset)
{
    struct invitation invitation = { .members = 0 };
    uint64_t hash = 1;
    weft_status status;

    for (int i = 0; i < subset->nranks; i++) {
        hash = weft_hash_mix(hash, (uint64_t)members[i].rank);
        subset->rank = members[i].rank == comm->layout.rank ? i : subset->rank;
    }
    if (subset->rank == 0) {
        status = weft_id_open(comm->runtime, &invitation.id);
        invitation.members = hash;
    } else {
        status = weft_wireup_receive(&comm->wireup, members[weft_tree_parent(subset->rank)].rank,
                                     WEFT_TAG_INVITATION, &invitation, sizeof(invitation));
    }
    if (status == WEFT_OK && invitation.status != WEFT_OK)
        status = weft_fail(WEFT_REMOTE_ERROR, 0,
                           "another of the new communicator's ranks has failed; see its log");
    else if (status == WEFT_OK && invitation.members != hash)
        status =
            weft_fail(WEFT_INVALID_USAGE, 0,
                      "ranks %d and %d disagree on which ranks stay; pass the same list everywhere",
                      members[0].rank, comm->layout.rank);
    invitation.status = (int32_t)status;
    subset->id = invitation.id;
    for (int step = 1; step < weft_tree_size(subset->rank, subset->nranks); step *= 2) {
        weft_status sent =
            weft_control_send(comm->control, members[subset->rank + step].rank, WEFT_FRAME_MAIL,
                              WEFT_TAG_INVITATION, &invitation, sizeof(invitation));
        status = status == WEFT_OK ? sent : status;
    }
    return status;
}

weft_status weft_subset_by_color(struct weft_comm *comm, int color, int key,
                                 struct weft_subset *subset)
{
    struct member own = { color, key, comm->layout.rank };
    struct member *members = calloc((size_t)comm->layout.nranks, sizeof(*members));

    *subset = (struct weft_subset){ 0 };
    if (!members)
        return weft_fail_memory();
    weft_wireup_resume(&comm->wireup, comm->health.revoked);
    weft_status status = weft_wireup_all_gather(&comm->wireup, &own, members, sizeof(own));
    for (int rank = 0; rank < comm->layout.nranks && color != WEFT_SPLIT_NOCOLOR; rank++)
        if (members[rank].color == color)
            members[subset->nranks++] = (struct member){ color, members[rank].key, rank };
    qsort(members, (size_t)subset->nranks, sizeof(*members), by_key_and_rank);
    if (status == WEFT_OK && subset->nranks)
        status = invite(comm, members, subset);
    free(members);
    return status;
}

weft_status weft_subset_without(struct weft_comm *comm, const bool excluded[],
                                struct weft_subset *subset)
{
    struct member *members = calloc((size_t)comm->layout.nranks, sizeof(*members));

    *subset = (struct weft_subset){ 0 };
    if (!members)
        return weft_fail_memory();
    for (int rank = 0; rank < comm->layout.nranks; rank++)
        if (!excluded[rank])
            members[subset->nranks++].rank = rank;
    weft_wireup_resume(&comm->wireup, true);
    weft_status status = invite(comm, members, subset);
    free(members);
    return status;
}
