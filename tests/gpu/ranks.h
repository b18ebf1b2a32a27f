/* GPU ranks as threads, with a stream and a buffer each, joined by a chosen kind of FIFO. */
#ifndef WEFT_TESTS_GPU_RANKS_H
#define WEFT_TESTS_GPU_RANKS_H

#include "exec/gpu/fifos.h"
#include "harness/gpu.h"

#define RANK_BYTES (8 << 20)
#define MAX_GPU_RANKS 4
#define PLANS "{'coll': {'select': 'plan'}}"

extern struct gpu_rank {
    void *stream;
    char *buffer, *mirror; /* on the GPU, and pinned */
} own[MAX_GPU_RANKS];

void equip(const char *make);

/** In place, in the rank's buffer. */
weft_status all_reduce(const struct rank *self, size_t count, weft_datatype type);

/** Wait for the rank's stream, and give the communicator's error. */
weft_status outcome(const struct rank *self);

/** Run the job once for each enum weft_path, by plans. It needs only nranks, run and argument. */
void run_on_each_path(struct job job);

#endif
