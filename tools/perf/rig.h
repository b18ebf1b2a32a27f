/* A rank's buffers and stream, on the host or on a GPU, where the host keeps a copy to check. */
#ifndef WEFT_PERF_RIG_H
#define WEFT_PERF_RIG_H

#include "perf/options.h"

struct rig {
    const struct perf_options *options;
    weft_comm *comm;
    int device; /* or WEFT_DEVICE_HOST */
    weft_stream stream;
    size_t bytes;
    char *on_host[2], *in_use[2]; /* the send buffer, then the receive buffer */
    weft_window *windows[2];
};

/* Each says what is wrong, unless the library has. */
weft_status rig_open(struct rig *rig);
weft_status rig_register(struct rig *rig);
void rig_close(struct rig *rig);

void rig_place(const struct rig *rig, struct trial *trial, size_t skew);

/** Copy the buffers of a placed trial to the GPU, or back. */
weft_status rig_mirror(const struct rig *rig, const struct trial *trial, bool to_device);

/** Wait for the stream, and return any failure of the communicator. */
weft_status rig_finish(const struct rig *rig);

/** Send or receive a few bytes of host memory, through the receive buffer. */
weft_status rig_pass(const struct rig *rig, void *data, size_t bytes, int peer, bool sends);

#endif
