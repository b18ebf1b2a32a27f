/*
 * Runs all ranks' plans on symbols in place of data, so a result that lacks an input, or has one
 * twice, has the wrong fingerprint. A rank's scalar multiplies the fingerprints that it scales.
 * The time goes by the steps and the slices, and not by the call's length.
 */
#ifndef WEFT_CONFORMANCE_PLAN_CHECK_H
#define WEFT_CONFORMANCE_PLAN_CHECK_H

#include <weft/coll.h>

#define PLAN_CHECK_SCRATCH_BYTES (2 << 20)

struct plan_case {
    const struct weft_coll_ops *ops;
    void *context;
    struct weft_layout layout;
    struct weft_offer offer;
    struct weft_call call; /* with no buffers */
    bool in_place;
    size_t message_bytes, scratch_bytes;
    int max_chains;
    size_t most_steps; /* of all ranks in all slices */
};

/** What plan_fault() returns for a call that takes more than most_steps. */
extern const char plan_too_large[];

/**
 * NULL if every message has its partner in its own stage, which rules out deadlock, no step races
 * with a transfer, chains and slices are independent, and every result is right. Otherwise what is
 * wrong, until the next call.
 */
const char *plan_fault(const struct plan_case *subject);

#endif
