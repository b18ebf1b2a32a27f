/*
 * Runs all ranks' plans on symbols in place of data. An element is the sum of a 64-bit fingerprint
 * for each input in it, so a result that lacks one, or has one twice, has the wrong fingerprint.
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
    struct weft_call call; /* of fp32, with no buffers */
    bool in_place;
};

/**
 * NULL if every message has its partner in its own stage, which rules out deadlock, no step races
 * with a transfer, and every result is right. Otherwise what is wrong, until the next call.
 */
const char *plan_fault(const struct plan_case *subject);

#endif
