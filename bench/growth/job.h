/* Two ranks that one thread drives, and the things that they keep open. */
#ifndef WEFT_BENCH_GROWTH_JOB_H
#define WEFT_BENCH_GROWTH_JOB_H

#include <weft/one_sided.h>

#include "gpu/timing.h"

#define RANKS 2
#define PIECE_BYTES 16384 /* long enough for a peer or a NIC to use it where it lies */

struct item {
    char *memory;
    void *registration;
    weft_window *window;
    weft_request *request;
    weft_red_op op;
};

struct job {
    bool on_gpu;
    size_t count;
    weft_comm *comms[RANKS];
    weft_stream streams[RANKS];
    char *pieces[RANKS]; /* one for each item */
    struct item *items[RANKS];
};

/** A kind of thing that a rank can have many of. Each call is for both ranks. */
struct holding {
    void (*open)(struct job *job, size_t index);
    void (*close)(struct job *job, size_t index);
    void (*use)(struct job *job, size_t index);
};

extern const struct holding requests, operators, allocations, registrations, windows;

/* Each passes job->count messages, and is timed as a whole. */
void receive_in_reverse(struct job *job);
void send_in_reverse(struct job *job);
void queue_receives(struct job *job);

static inline void ok(weft_status status)
{
    need(status == WEFT_OK, weft_get_last_error(NULL));
}

#endif
