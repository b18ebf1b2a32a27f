/* Real communicators that use the component under test, and calls on them with known results. */
#ifndef WEFT_CONFORMANCE_JOB_H
#define WEFT_CONFORMANCE_JOB_H

#include <json-c/json.h>

#include "conformance/suite.h"
#include "reference/trial.h"

#define TRIAL_JOB_MAX_RANKS 9

struct member {
    const struct trial_job *job;
    int rank;
    weft_comm *comm;
    weft_stream stream;
    char *buffers[2]; /* for the input and the output */
    char *on_gpu[2];
    unsigned turn; /* counts its calls, to vary them alike on all ranks */
};

struct trial_job {
    int nranks, hosts;
    bool as_processes;    /* or else threads */
    const char *gpu;      /* the make, or NULL for the host */
    const char *settings; /* JSON members */
    size_t most_bytes;    /* of a rank's buffer */
    const char *label;    /* starts each failure's message */
    void (*run)(struct member *self);
    void *argument;
    bool keeps_accel; /* on the host too, WEFT_ACCEL chooses */
    unsigned may_die; /* a bit per rank */
};

/** Returns when all ranks have ended. */
void trial_job_run(const struct trial_job *job);

/** weft_inspect_comm(), to release with json_object_put(). */
json_object *member_inspect(const struct member *self);

/** Whether @p component has an offer for @p call, as in "put_signal". */
bool member_is_served(const struct member *self, const char *call, const char *component);

/**
 * Make the call whose kind, type, operator and count @p trial has, @p skew bytes off alignment, and
 * check all its output and the bytes around. Roots and being in place take turns.
 */
void member_try(struct member *self, struct trial trial, size_t skew);

/** The count at which a rank's larger buffer has at most @p bytes. */
size_t member_count_for(const struct member *self, const struct trial *trial, uint64_t bytes);

/**
 * The accelerator of this machine's first GPU if it is cuda or hip, which a job can use; or NULL.
 */
const char *gpu_for_jobs(void);

#endif
