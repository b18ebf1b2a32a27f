/* One call with known inputs and a known result; inputs.h says how closely it must match. */
#ifndef WEFT_REFERENCE_TRIAL_H
#define WEFT_REFERENCE_TRIAL_H

#include "reference/numbers.h"

enum trial_kind {
    TRIAL_ALL_REDUCE,
    TRIAL_REDUCE_SCATTER,
    TRIAL_REDUCE,
    TRIAL_BROADCAST,
    TRIAL_GATHER,
    TRIAL_SCATTER,
    TRIAL_ALL_GATHER,
    TRIAL_ALL_TO_ALL,
    TRIAL_ALL_TO_ALLV, /* blocks of none to all of `count`, with gaps between */
    TRIAL_SEND_RECV,   /* round a ring */
    TRIAL_BARRIER,
    TRIAL_ALL_GATHERV, /* these four have blocks like all-to-allv's */
    TRIAL_REDUCE_SCATTERV,
    TRIAL_GATHERV,
    TRIAL_SCATTERV,
    TRIAL_KINDS
};

struct trial_shape {
    const char *name;
    bool sends_blocks, receives_blocks; /* one per rank, not one in all */
    bool reduces, has_root, works_in_place;
};

extern const struct trial_shape trial_shapes[TRIAL_KINDS];

struct trial {
    enum trial_kind kind;
    weft_datatype type;
    weft_red_op op; /* up to NUMBER_MUL_SUM, or for integers WEFT_LXOR */
    int root;
    size_t count; /* as the call takes it */
    bool in_place;
    uint64_t seed;
    double max_error; /* of the offer that serves it, as in struct weft_offer */

    weft_comm *comm;
    int rank, nranks;
    int nhosts;        /* with more than one, narrow floats may be rounded between levels */
    char *send, *recv; /* set by trial_place() */

    uintptr_t send_shift, recv_shift; /* from those to the copies that the call gets, on a GPU */
    void *scalar_at; /* if not NULL, the operator's scalar is read there as it runs */
};

size_t trial_send_bytes(const struct trial *trial);
size_t trial_recv_bytes(const struct trial *trial);

/** Use these buffers. In place, only @p recv is used, and must hold the larger of the two sizes. */
void trial_place(struct trial *trial, char *send, char *recv);

/** Write the input, and poison the output. */
void trial_fill(const struct trial *trial);

weft_status trial_call(const struct trial *trial, weft_stream stream);

/** Output elements that are wrong, and bytes that have changed though they should not. */
size_t trial_count_wrong(const struct trial *trial);

static inline bool trial_is_lossy(const struct trial *trial)
{
    return trial->max_error > 0 && number_is_float(trial->type);
}

static inline bool trial_is_uneven(enum trial_kind kind)
{
    return kind == TRIAL_ALL_TO_ALLV || kind >= TRIAL_ALL_GATHERV;
}

/** What @p from sends to @p to in an uneven call. */
size_t trial_uneven_count(const struct trial *trial, int from, int to);

uint64_t trial_scalar(const struct trial *trial, int rank);

#endif
