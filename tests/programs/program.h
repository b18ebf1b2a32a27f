/*
 * A program for several ranks, made from a seed.
 *
 * It starts as one sequence of events, such as a collective or a message, in which each rank has
 * its calls. Ranks that made them one by one would never deadlock, even if every call waited for
 * all of its peers. Each driver, which is a thread with one or two ranks, then gets a script that
 * groups, reorders and delays its calls in its own way, under two rules:
 *
 * - Calls that match in order keep their order.
 * - Nothing waits for an event while the driver has yet to start a call of that or an earlier one.
 *
 * So the earliest event that has not ended always has all its calls started, and the program ends.
 */
#ifndef WEFT_PROGRAMS_PROGRAM_H
#define WEFT_PROGRAMS_PROGRAM_H

#include <stdio.h>

#include "reference/trial.h"

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

#define MOST_RANKS 12
#define MOST_COMMS 3
#define MOST_WINDOWS 6
#define MOST_CALLS 8192
#define MOST_VOLLEYS 128
#define PUTS_PER_VOLLEY 4
#define STREAMS 2 /* of each rank and kind. The next number is the NULL stream */
#define NONE (-1)

/** What can be left out of programs, to narrow a failure down. */
enum feature {
    FEATURE_HOST,
    FEATURE_GPU,
    FEATURE_VERBS,
    FEATURE_TAGS,
    FEATURE_UP_TO,
    FEATURE_TIMEOUTS,
    FEATURE_PUTS,
    FEATURE_SUSPENSION,
    FEATURE_MIXED_GROUPS,
    FEATURE_GRAPHS,
    FEATURE_CALLBACKS,
    FEATURE_THREADS,
    FEATURE_LONG_PAUSES,
    FEATURE_SIGNALS,
    FEATURES
};

struct place {
    int driver, process, host, device;
};

struct communicator {
    int size;
    int ranks[MOST_RANKS]; /* the program's rank of each member */
    bool on_gpu;
    bool is_split; /* from the first, which has all ranks */
    bool has_hook;
};

struct window {
    int comm;
    size_t bytes;
    bool is_shared, is_symmetric;
};

/** Puts that may overlap, from one rank to one stretch of a window. One wait takes them all. */
struct volley {
    int window, from, to, signal;
    size_t signals;
    size_t offset, bytes;
    int count;
    struct put {
        size_t offset, bytes; /* within the stretch */
        uint64_t seed;
    } puts[PUTS_PER_VOLLEY];
};

enum call_kind {
    /* These move data. */
    CALL_COLLECTIVE,
    CALL_SEND,
    CALL_RECV,
    CALL_PUT,
    CALL_SIGNAL,
    CALL_WAIT,
    /* These may be in a group too. */
    CALL_SUSPEND,
    CALL_RESUME,
    CALL_REGISTER,
    /* These stand alone. */
    CALL_STRAY, /* a tagged receive that may wait for ever, and has no send */
    CALL_DEREGISTER,
    CALL_DESTROY,
    CALL_MEET, /* the other threads of the process, outside Weft */
    CALL_BEGIN_CAPTURE,
    CALL_END_CAPTURE,
    CALL_REPLAY,
    CALL_DROP_GRAPH,
};

enum memory {
    MEMORY_PLAIN,
    MEMORY_SHARED, /* from weft_mem_alloc() */
    MEMORY_REGISTERED,
    MEMORY_WINDOW,
};

struct call {
    enum call_kind kind;
    int event;
    int comm, rank; /* the program's numbers */
    int member, peer;
    struct trial trial; /* of a message, only the type, the count and the seed */

    bool is_tagged;
    uint64_t tag;
    size_t room;      /* if not 0, a receive takes up to so many elements */
    int fan_in;       /* the first receive of messages that share a tag, or NONE */
    unsigned senders; /* of those, a bit for each member */

    int window; /* that it opens, closes, puts into or waits on; or NONE */
    int volley, signal;
    size_t offset;

    enum memory memory;
    int home;     /* the window that its buffers are in, or NONE */
    size_t place; /* there, or in the rank's memory on the GPU */
    size_t skew;  /* bytes off alignment */

    bool is_captured;
    int lead;     /* it starts up to so many calls early */
    double pause; /* before it, in seconds */
    int stream;
};

enum starter {
    BY_DRIVER,
    BY_THREAD,   /* a new one */
    BY_CALLBACK, /* of the unit before it */
};

enum manner {
    MANNER_PLAIN, /* a call, or a group that weft_group_end() ends */
    MANNER_WAIT,  /* the others are requests */
    MANNER_TEST,
    MANNER_WAIT_FOR,
    MANNER_NOTIFY,
};

/** Calls that start together. */
struct unit {
    int first, count; /* of the script's calls */
    int groups;       /* that are open around them */
    double timeout;   /* of the group, or NONE */
    enum starter starter;
    enum manner manner;
};

struct step {
    int unit;
    bool finishes; /* or else starts it */
};

struct script {
    int ncalls, nunits, nsteps;
    struct call *calls[MOST_CALLS];
    struct unit units[MOST_CALLS];
    struct step steps[2 * MOST_CALLS];
};

struct program {
    uint64_t seed;
    unsigned features;
    int most_events;

    int nranks, ndrivers, nprocesses;
    struct place places[MOST_RANKS];
    const char *gpu; /* the vendor, or NULL */
    bool shares_gpu, uses_verbs, is_blocking;
    bool has_shm, pins_fifos; /* pinned FIFOs are shared only where the net is shm */
    bool has_signals;         /* whose handler holds the drivers up at random points */
    char settings[512];       /* members of a JSON object */

    int ncomms, nwindows, nvolleys, ncalls;
    struct communicator comms[MOST_COMMS];
    struct window windows[MOST_WINDOWS];
    struct volley volleys[MOST_VOLLEYS];
    struct call calls[MOST_CALLS];
    size_t gpu_bytes[MOST_RANKS];

    struct script scripts[MOST_RANKS];
};

/* The stages, in order. The program starts as zero but for its first three members. */
void generate_layout(struct program *program);
void generate_events(struct program *program);
void generate_script(struct program *program, int driver);

void print_program(const struct program *program, FILE *out);
void print_call(const struct program *program, const struct call *call, FILE *out);
void print_step(const struct program *program, int driver, int step, FILE *out);

static inline bool has_feature(const struct program *program, enum feature feature)
{
    return program->features >> feature & 1;
}

static inline bool moves_data(const struct call *call)
{
    return call->kind <= CALL_WAIT;
}

static inline bool stands_alone(const struct call *call)
{
    return call->kind >= CALL_STRAY;
}

static inline bool is_on_gpu(const struct program *program, const struct call *call)
{
    return program->comms[call->comm].on_gpu;
}

#endif
