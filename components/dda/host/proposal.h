/*
 * The first round of a call that is a proposal (weft/proposal.h). Every rank reads every flag of
 * that round before it reads any data, so all see the same disagreement, and the call ends there.
 *
 * A rank may also leave the round before all have come. The round is then void, and each rank that
 * passes it says so in its segment. To withdraw, a rank marks itself undecided, fences, and looks
 * for a peer that has not arrived. A rank that has seen all flags fences, and then reads the marks.
 * One of the two sees the other, so no round is both void and run.
 *
 * No round is complete without every rank, so the void rounds that anyone has yet to pass follow
 * each other, and one range describes them. Their data is never read. A rank that is ahead writes
 * its slots again once all have reached the first of them, and so have finished reading.
 */
#ifndef WEFT_DDA_HOST_PROPOSAL_H
#define WEFT_DDA_HOST_PROPOSAL_H

#include "dda/host/state.h"

/**
 * What this rank adds to an uneven call's signature. The ranks' additions sum to zero if every
 * block has the same length at both ends.
 */
uint32_t dda_imbalance(const struct dda_host *host);

/** After a void round: whether this rank may write its slots. If not, @p peer is the reason. */
bool dda_peers_have_caught_up(struct dda_host *host, int *peer);

/** Give up a round in which this rank has published nothing. */
void dda_skip_round(struct dda_host *host);

static inline bool dda_gives_up(const struct dda_host *host)
{
    const struct weft_proposal *proposal = host->call->proposal;

    return proposal && proposal->may_withdraw && proposal->withdraws;
}

/** In place of await_round(). False until the proposal has its outcome. */
bool dda_await_outcome(struct dda_host *host, struct weft_progress *progress);

#endif
