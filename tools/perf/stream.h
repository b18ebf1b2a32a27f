/* A checked stream of messages over one link of a net component. */
#ifndef WEFT_PERF_STREAM_H
#define WEFT_PERF_STREAM_H

#include <weft/instance.h>
#include <weft/net.h>

/** For the communicator that coordinates streams: TCP over any interface that works. */
#define STREAM_CONTROL_SETTINGS                                                                    \
    "{\"net\": {\"select\": \"Socket\", \"tcp\": {\"merge_nics\": true}}, \"topo\": {\"fuse\": "   \
    "\"\"}, "                                                                                      \
    "\"wait\": {\"warning\": 0}}"

struct stream {
    const struct weft_net_ops *ops;
    void *link;
    bool sends, has_soft_nic;
    size_t bytes, depth;
    double seconds, interval;           /* of sending, and between reports; 0 for none */
    double patience;                    /* seconds without progress, then WEFT_TIMEOUT; 0 for any */
    weft_status (*meet)(void *context); /* so that both clocks start together; may be NULL */
    void (*report)(void *context, double seconds, double megabits);
    void *context;

    /* The receiver's results. */
    uint64_t messages, wrong;
    double megabits;
};

/** Open the net @p name, or the best, with each port a device of its own that takes no detour. */
weft_status stream_open_ports(const char *name, struct weft_instance **net);

/**
 * Make stream->link: connect to @p handle, or accept on @p listener, which is then closed. It gives
 * up if @p comm fails.
 */
weft_status stream_connect(struct stream *stream, void *context, int device, void *handle,
                           void *listener, weft_comm *comm);
void stream_close(struct stream *stream);

/** Both ends call it. The sender sends for stream->seconds. */
weft_status stream_run(struct stream *stream);

#endif
