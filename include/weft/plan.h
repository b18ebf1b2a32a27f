/*
 * A plan is one rank's part in a collective: its sends, receives, copies and reductions. The core
 * runs it on any memory and network.
 *
 * Steps are added in order of stage. A stage's steps start in order, copies and reductions
 * finishing on the spot, and the next stage starts when all have finished. A send and its receive
 * must have the same stage and count, which is what keeps every plan free of deadlock. Between two
 * ranks, the messages of a stage match in the order in which they were added.
 *
 * The core cuts each step into slices and runs the stages once per slice, several slices at a time.
 * Places in the caller's buffers and in the workspace move with the slice. Each slice has a scratch
 * of its own. So no slice can use what another has made.
 *
 * That is enough for most algorithms. One that calls begin_pass() gets two things more.
 *
 * Passes run one after the other, and each has its own stages and slices. A pass may use all that
 * the earlier ones have left in the output and in the workspace.
 *
 * The chains of a pass do not wait for each other's stages, and on a GPU each has blocks of its
 * own. So one chain can go on sending while another waits for a message that has far to come. Each
 * chain has its own scratch. No chain may touch memory that another writes in the same pass. A
 * message within a host stays in its chain; one between hosts may be received in any.
 */
#ifndef WEFT_PLAN_H
#define WEFT_PLAN_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_PLAN_MAX_CHAINS 16
#define WEFT_PLAN_WORKSPACE_BYTES ((size_t)8 << 20)

enum weft_buffer {
    WEFT_BUFFER_SEND,
    WEFT_BUFFER_RECV,
    WEFT_BUFFER_SCRATCH,
    WEFT_BUFFER_WORKSPACE, /* only in a job of several hosts; it lasts for the whole call */
};

struct weft_place {
    enum weft_buffer buffer;
    bool partial;  /* holds partial results; outside the scratch only if they are no wider */
    size_t offset; /* bytes */
};

enum weft_step_kind {
    WEFT_STEP_SEND,   /* from[0] to peer */
    WEFT_STEP_RECV,   /* peer to `to` */
    WEFT_STEP_COPY,   /* from[0] to `to`; nothing if they are the same */
    WEFT_STEP_REDUCE, /* from[0..nfrom) to `to`; inputs are scaled by this rank's scalar */
};

struct weft_step {
    enum weft_step_kind kind;
    int stage;
    int peer;
    int nfrom;
    size_t count; /* elements; an empty send is still a message */
    struct weft_place to;
    const struct weft_place *from;
    int chain;

    /**
     * Of a reduction of floats: no source is an input, so none is scaled. Narrow floats that have
     * been reduced and rounded to their own type can be reduced further in this way.
     */
    bool is_scaled;
};

/** What the core must know to choose the slices of a pass. It must be the same on all ranks. */
struct weft_pass {
    size_t count;         /* of the longest step on any rank; 0 if the ranks cannot know it */
    int chains;           /* from 1 to the plan's max_chains */
    int peers;            /* on other hosts, that a rank sends to or receives from at one time */
    size_t element_bytes; /* of the widest element in a message */
    size_t scratch_bytes; /* that a chain needs for each element of a slice */
    size_t message_bytes; /* 0, or a limit for messages, if many ranks pass each one on */
};

struct weft_plan {
    size_t size;
    size_t scratch_bytes;
    size_t message_bytes; /* the preferred size of one slice's message */

    /** In elements, and alike on all ranks. begin_pass() sets it; without that, the algorithm. */
    size_t slice; /* starts as SIZE_MAX */

    void (*add)(struct weft_plan *plan, const struct weft_step *step); /* copies the step */

    int max_chains;

    /**
     * The steps that follow are those of a new pass. All ranks begin the same passes, and add no
     * step before the first. If it returns false, the core has no use for this pass's steps just
     * now, and they may be left out.
     */
    bool (*begin_pass)(struct weft_plan *plan, const struct weft_pass *pass);

    /**
     * Set it, alike on all ranks, if only steps of equal count share any data. The core may then
     * cut a short step into shorter slices, which helps where ranks cannot know each other's
     * counts.
     */
    bool slices_may_differ;
};

#ifdef __cplusplus
}
#endif

#endif
