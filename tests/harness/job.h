/* Jobs of several ranks, a process or a thread each. */
#ifndef WEFT_TESTS_JOB_H
#define WEFT_TESTS_JOB_H

#include <json-c/json.h>

#include "harness/harness.h"
#include "reference/trial.h"

struct rank {
    int rank, nranks;
    weft_unique_id id;
    weft_comm *comm; /* destroyed afterwards, unless the test sets it to NULL */
    const void *argument;
};

struct job {
    int nranks;
    const char *settings;
    void (*run)(struct rank *self);
    const void *argument;

    void (*prepare)(struct rank *self); /* runs first, before there is an id; may be NULL */
    void (*drive)(void *argument);      /* runs in the parent, once the ranks exist; may be NULL */
    bool creates_itself;                /* run() gets no communicator */
    bool as_threads;                    /* of the calling process, with no prepare() */
    unsigned may_die;                   /* a bit per rank */
};

/** Returns when all ranks have ended. One that fails takes the others with it. */
void job_run(struct job job);

weft_status job_create(struct rank *self, const char *settings);

/** Check that this process holds no more than it did, or comes to within @p seconds. */
bool job_expect_resources(struct resources before, double seconds);

/** weft_inspect_comm(), to release with json_object_put(). */
json_object *job_inspect(weft_comm *comm);

/** "component/algorithm" of the last collective. */
const char *job_last_algorithm(weft_comm *comm);

/** GPU memory that trials take their buffers from, and the host's copy that they are checked in. */
struct arena {
    char *base, *mirror;
    size_t bytes, used;
};

/** A trial with buffers that have guard bytes on both sides. */
struct guarded_trial {
    struct trial trial;
    bool mem_alloc;
    size_t skew; /* bytes off alignment */
    bool late_scalar;
    struct arena *arena; /* NULL on the host */
    char *blocks[2];
    size_t sizes[2];
};

void guarded_begin(struct guarded_trial *guarded, const struct rank *self);

/** Check the result and the guards, and free the buffers. */
bool guarded_end(struct guarded_trial *guarded);

/** Begin, call on the NULL stream, and end. */
void job_try(const struct rank *self, struct guarded_trial guarded);

/* Network namespaces, for jobs on several hosts. They vanish with the test. */

/** A new namespace with its loopback up. Skips the test if there can be none. */
int namespace_create(void);
void namespace_enter(int namespace);

/** A veth pair called @p name at both ends, with the addresses SUBNET.1/24 and SUBNET.2/24. */
void namespace_connect(int first, int second, const char *name, const char *subnet);

/** By an interface of the namespace that this process is in. */
long namespace_bytes_received(const char *interface);

#endif
