/*
 * Runs all ranks' plans on symbols in place of data. An element is the sum of a 64-bit fingerprint
 * for each input in it, so a result that lacks one, or has one twice, has the wrong fingerprint.
 * A rank's scalar multiplies the fingerprints that it scales.
 *
 * Memory is held in cells. A cell is the longest run of elements that no step or slice divides, so
 * a large call with round numbers costs no more than a small one.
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
    size_t message_bytes;
    size_t most_cells; /* that the ranks' buffers may take */
};

/** What plan_fault() returns for a call that needs more than most_cells. */
extern const char plan_too_large[];

/**
 * NULL if every message has its partner in its own stage, which rules out deadlock, no step races
 * with a transfer, and every result is right. Otherwise what is wrong, until the next call.
 */
const char *plan_fault(const struct plan_case *subject);

#endif
