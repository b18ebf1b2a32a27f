/*
 * Collectives that run only if all ranks agree on them. They are for a layer that has another way
 * to make a call, as Weft's component for Open MPI has. Agreeing takes no extra time: it travels
 * with the call's first flag.
 */
#ifndef WEFT_PROPOSAL_H
#define WEFT_PROPOSAL_H

#include <stdbool.h>
#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * All ranks get the same outcome, and the communicator goes on. A call that has not run may have
 * copied this rank's own block to the output, and has written nothing else.
 */
enum weft_outcome {
    WEFT_AGREED,    /* the call has run */
    WEFT_DIFFERED,  /* all ranks came, with different labels, calls or counts */
    WEFT_WITHDRAWN, /* a rank gave up before the last one came */
};

struct weft_proposal {
    uint64_t label;    /* ranks must agree on it too; 0 makes calls ordinary ones */
    bool may_withdraw; /* and on this */
    bool withdraws;    /* the wait hook sets it to give up; each call clears it first */
    enum weft_outcome outcome;
};

/**
 * Make a communicator's collectives proposals. Each reads *proposal as it starts, and sets the
 * outcome there, so make one at a time. A NULL @p proposal ends that. No thread may be in @p comm.
 * *is_possible is the same on all ranks. It is false, and the calls stay ordinary, unless `dda`
 * serves them all on the host.
 */
WEFT_EXPORT weft_status weft_comm_set_proposal(weft_comm *comm, struct weft_proposal *proposal,
                                               bool *is_possible);

#ifdef __cplusplus
}
#endif

#endif
