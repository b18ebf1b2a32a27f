/* The plans that Weft would run for a call, reduced to what takes time. */
#ifndef WEFT_BENCH_SIMULATION_PLANS_H
#define WEFT_BENCH_SIMULATION_PLANS_H

#include "api/explain.h"
#include "cluster/cells.h"
#include "comm/task.h"
#include "exec/gpu/fifos.h"

struct job {
    struct weft_simulated_job simulated;
    struct weft_fifos *fifos;
    struct layout layout;
};

struct step {
    size_t count;
    size_t most_message_bytes;
    struct step *partner; /* of a transfer; NULL if that step is not simulated */
    struct rank *rank;
    uint32_t *messages; /* for each group: those sent, or those that have arrived */
    uint32_t *taken;    /* for each group, of a receive */
    uint32_t worker;    /* the first of those that wait for it, one for each group */
    int peer, stage;
    int distance;           /* of the peer: the proxy sends to the nearest first */
    uint32_t number;        /* in the order of adding */
    uint16_t loads, stores; /* bytes, by a block, for each element */
    uint8_t kind, chain;
    uint8_t size; /* of an element in a message */
    bool is_net;
};

/** A group is the blocks of a chain whose slices cross the net as one message. */
struct pass {
    struct step *steps; /* by chain, stage and distance */
    uint32_t *counters; /* that the steps point into, once it runs */
    size_t chain_starts[WEFT_PLAN_MAX_CHAINS + 1];
    bool streams[WEFT_PLAN_MAX_CHAINS]; /* the chain's stages run side by side, and know no waves */
    size_t slice, longest;              /* elements */
    uint32_t chains, groups;            /* groups of each chain */
    uint32_t width;                     /* blocks of each group */
    uint32_t slices_per_wave;
};

struct plan {
    WEFT_ARRAY(struct pass) passes;
};

/** Each host is the one that @p machine describes, in XML. */
void job_open(struct job *job, struct layout layout, const char *machine);

/** A call of about @p bytes with its algorithm. The count is 0 if the size is too small. */
struct weft_task job_task(struct job *job, enum weft_collective collective, weft_datatype type,
                          size_t bytes);

struct plan plan_write(struct job *job, const struct weft_task *task, int rank);
void plan_free(struct plan *plan);

static inline size_t pass_steps(const struct pass *pass)
{
    return pass->chain_starts[pass->chains];
}

static inline size_t pass_waves(const struct pass *pass)
{
    size_t wave = pass->slice * pass->width * pass->groups * pass->slices_per_wave;

    return wave ? (pass->longest + wave - 1) / wave : 0;
}

static inline bool step_is_transfer(const struct step *step)
{
    return step->kind == WEFT_STEP_SEND || step->kind == WEFT_STEP_RECV;
}

#endif
