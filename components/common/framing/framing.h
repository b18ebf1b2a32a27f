/*
 * Tagged messages over a byte stream: the send, recv and test of a net component whose link is a
 * pipe. Sends do not wait for their receives.
 */
#ifndef WEFT_COMMON_FRAMING_H
#define WEFT_COMMON_FRAMING_H

#include <sys/uio.h>
#include <weft/net.h>

struct framed_link;

/** Each moves what it can without blocking, perhaps nothing, and says how much in *moved. */
struct pipe_ops {
    weft_status (*write)(struct framed_link *link, const struct iovec parts[2], size_t *moved);
    weft_status (*read)(struct framed_link *link, void *to, size_t bytes, size_t *moved);
};

struct frame_header {
    uint64_t bytes;
    int32_t tag;
    uint32_t magic;
};

struct framed_request {
    struct framed_request *next;
    struct framed_link *link;
    int count;
    unsigned unfilled; /* a bit per buffer */
    struct framed_buffer {
        char *data;
        size_t bytes;
        int tag;
    } buffers[WEFT_NET_MAX_RECVS];
};

/** Embed this first in a link, and call framed_link_init(), which leaves the pool untouched. */
struct framed_link {
    const struct weft_services *services;
    const struct pipe_ops *pipe;
    bool sends;

    struct framed_request *first, *last; /* unfinished, oldest first */
    struct frame_header header;          /* of the message under way */
    size_t position;                     /* in that message, counting its header */
    bool has_more;                       /* another write follows the present one at once */

    struct framed_request *free;
    size_t used; /* of the pool, whose rest has never been touched */
    struct framed_request pool[WEFT_NET_MAX_REQUESTS];
};

void framed_link_init(struct framed_link *link, const struct weft_services *services,
                      const struct pipe_ops *pipe, bool sends);

weft_status framed_send(void *link, const void *data, size_t bytes, int tag, void *region,
                        void **request);
weft_status framed_send_more(void *link, const void *data, size_t bytes, int tag, void *region,
                             void **request);
weft_status framed_recv(void *link, int count, void *const data[], const size_t bytes[],
                        const int tags[], void *const regions[], void **request);
weft_status framed_test(void *request, bool *done, size_t bytes[]);

/** The properties that all framed links share. */
void framed_properties(const char *name, int speed, struct weft_net_properties *properties);

#endif
