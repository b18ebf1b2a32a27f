/* One way to get a layer's tokens to their experts and back. All ranks are threads, on one GPU. */
#ifndef WEFT_BENCH_MOE_CONTENDER_H
#define WEFT_BENCH_MOE_CONTENDER_H

#include "moe/trial.h"

#define MOST_RANKS 8
#define BLOCKS_OF_A_RANK 16 /* so that those of all ranks fit on the GPU at once */

struct rank {
    struct moe_trial trial; /* whose tokens, ids and weights all contenders take */
    weft_stream stream;
    weft_comm *comm;
    weft_moe *moe;
    void *nccl;  /* its ncclComm_t, if the contender needs one */
    void *state; /* the contender's */
};

/** What each token has been multiplied by when it is back, since the experts change nothing. */
enum factor {
    BY_TRIAL, /* the trial checks it instead */
    ALL_RANKS,
    ITS_RANKS,
    ITS_WEIGHTS,
};

struct contender {
    const char *name;
    enum factor factor;
    enum weft_moe_layout layout;
    bool is_in_place;

    /* Each may be NULL. All ranks call them at once. The sums go to the trial's combine.tokens. */
    void (*open)(struct rank *self);
    void (*dispatch)(struct rank *self);
    void (*combine)(struct rank *self);
    void (*close)(struct rank *self);
};

/** Each list ends with a NULL name. The last is there only in a build with NCCL EP. */
extern const struct contender nccl_contenders[], nccl_ep_contenders[];

/** Wait until all ranks' threads are here. */
void meet_threads(void);

/** Wait until all ranks' streams are idle. */
void meet(const struct rank *self);

/** Load NCCL, and make a communicator for each of @p count ranks. */
void nccl_create(const char *path, struct rank *ranks, int count);

#endif
