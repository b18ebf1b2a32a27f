/* A rank's buffers and stream, on the host or on a GPU, where the host keeps a copy to check. */
#ifndef WEFT_PERF_BUFFERS_H
#define WEFT_PERF_BUFFERS_H

#include "perf/options.h"

struct buffers {
    const struct perf_options *options;
    weft_comm *comm;
    int device; /* or WEFT_DEVICE_HOST */
    weft_stream stream;
    size_t bytes;
    char *on_host[2], *in_use[2]; /* the send buffer, then the receive buffer */
    weft_window *windows[2];
};

/* Each says what is wrong, unless the library has. */
weft_status buffers_open(struct buffers *buffers);
weft_status buffers_register(struct buffers *buffers);
void buffers_close(struct buffers *buffers);

void buffers_place(const struct buffers *buffers, struct trial *trial, size_t skew);

/** Copy the buffers of a placed trial to the GPU, or back. */
weft_status buffers_mirror(const struct buffers *buffers, const struct trial *trial,
                           bool to_device);

/** Wait for the stream, and return any failure of the communicator. */
weft_status buffers_finish(const struct buffers *buffers);

/** Send or receive a few bytes of host memory, through the receive buffer. */
weft_status buffers_pass(const struct buffers *buffers, void *data, size_t bytes, int peer,
                         bool sends);

#endif
