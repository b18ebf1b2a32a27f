/* A checked stream of messages over one link of a net component. */
#ifndef WEFT_PERF_STREAM_H
#define WEFT_PERF_STREAM_H

#include <weft/net.h>

struct stream {
    const struct weft_net_ops *ops;
    void *link;
    bool sends, has_soft_nic;
    size_t bytes, depth;
    double seconds, interval;           /* of sending, and between reports; 0 for none */
    weft_status (*meet)(void *context); /* so that both clocks start together */
    void (*report)(void *context, double seconds, double megabits);
    void *context;

    /* The receiver's results. */
    uint64_t messages, wrong;
    double megabits;
};

/** Both ends call it. The sender sends for stream->seconds. */
weft_status stream_run(struct stream *stream);

#endif
