#include "common/framing/framing.h"

#include <string.h>
#include <sys/param.h>

#define FRAME_MAGIC 0x32667277U
#define HEADER_BYTES sizeof(struct frame_header)
#define SHORT_BYTES 64
#define MAX_MESSAGE_BYTES ((size_t)1 << 40)

/*
 * AMD's Zen 3 copies over ten times slower if, within their pages, the destination lies 1 to 31
 * bytes after the source. The kernel often starts a socket's data on a new page, and a bare header
 * would put a long buffer's bytes just there. So the header of a long message is padded.
 */
#define PADDED_HEADER_BYTES 64
#define LEAST_PADDED_BYTES 4096

static size_t start_of_data(size_t bytes)
{
    return bytes < LEAST_PADDED_BYTES ? HEADER_BYTES : PADDED_HEADER_BYTES;
}

void framed_link_init(struct framed_link *link, const struct weft_services *services,
                      const struct pipe_ops *pipe, bool sends)
{
    memset(link, 0, offsetof(struct framed_link, pool));
    link->services = services;
    link->pipe = pipe;
    link->sends = sends;
}

void framed_properties(const char *name, int speed, struct weft_net_properties *properties)
{
    properties->name = name;
    properties->memory = WEFT_MEMORY_HOST;
    properties->speed = speed;
    properties->max_recvs = WEFT_NET_MAX_RECVS;
    properties->max_bytes = MAX_MESSAGE_BYTES;
}

static weft_status enqueue(struct framed_link *link, int count, struct framed_request **made)
{
    struct framed_request *request = link->free;

    *made = NULL;
    if (request)
        link->free = request->next;
    else if (link->used < WEFT_NET_MAX_REQUESTS)
        request = &link->pool[link->used++];
    else
        return link->services->fail(WEFT_INTERNAL_ERROR, 0,
                                    "a link holds at most %d requests; test some first",
                                    WEFT_NET_MAX_REQUESTS);
    request->next = NULL;
    request->link = link;
    request->count = count;
    request->unfilled = (1U << count) - 1;
    *(link->first ? &link->last->next : &link->first) = request;
    *made = link->last = request;
    return WEFT_OK;
}

static void finish_message(struct framed_link *link, int buffer)
{
    link->position = 0;
    link->first->unfilled &= ~(1U << buffer);
    if (!link->first->unfilled)
        link->first = link->first->next;
}

/*
 * A short message that has another behind it goes in one write with that one, as if it were part of
 * its header. Returns how many bytes it takes in @p prefix.
 */
static size_t take_along_first(const struct framed_link *link, char *prefix)
{
    const struct framed_buffer *buffer = &link->first->buffers[0];
    struct frame_header header = { buffer->bytes, buffer->tag, FRAME_MAGIC };

    if (!link->first->next || buffer->bytes > SHORT_BYTES)
        return 0;
    memcpy(prefix, &header, HEADER_BYTES);
    if (buffer->bytes)
        memcpy(prefix + HEADER_BYTES, buffer->data, buffer->bytes);
    return HEADER_BYTES + buffer->bytes;
}

static weft_status push(struct framed_link *link)
{
    while (link->first) {
        char prefix[HEADER_BYTES + SHORT_BYTES + PADDED_HEADER_BYTES];
        size_t along = take_along_first(link, prefix);
        const struct framed_request *request = along ? link->first->next : link->first;
        const struct framed_buffer *buffer = &request->buffers[0];
        struct frame_header header = { buffer->bytes, buffer->tag, FRAME_MAGIC };
        size_t start = start_of_data(buffer->bytes);
        size_t in_prefix = MIN(link->position, along + start);
        size_t in_data = link->position - in_prefix;
        struct iovec parts[2] = {
            { prefix + in_prefix, along + start - in_prefix },
            { in_data ? buffer->data + in_data : buffer->data, buffer->bytes - in_data },
        };
        size_t moved = 0;

        memset(prefix + along, 0, PADDED_HEADER_BYTES);
        memcpy(prefix + along, &header, HEADER_BYTES);
        link->has_more = request->next != NULL;
        weft_status status = link->pipe->write(link, parts, &moved);
        size_t position = link->position + moved;
        if (along && position >= along) {
            finish_message(link, 0);
            position -= along;
            along = 0;
        }
        link->position = position;
        if (status != WEFT_OK || along || position < start + buffer->bytes)
            return status;
        finish_message(link, 0);
    }
    return WEFT_OK;
}

static int buffer_for(const struct framed_request *request, int tag)
{
    for (int i = 0; i < request->count; i++)
        if (request->unfilled >> i & 1 && request->buffers[i].tag == tag)
            return i;
    return -1;
}

/* Reads what has come of the message, from the link's position up to @p end. */
static weft_status read_up_to(struct framed_link *link, size_t end, void *to, size_t *moved)
{
    size_t got = 0;
    weft_status status = link->pipe->read(link, to, end - link->position, &got);

    link->position += got;
    *moved += got;
    return status;
}

/* Reads into the oldest receive. *moved is 0 when the pipe has run dry. */
static weft_status pull_once(struct framed_link *link, size_t *moved)
{
    char surplus[4096];
    weft_status status = WEFT_OK;

    *moved = 0;
    if (link->position < HEADER_BYTES) {
        status = read_up_to(link, HEADER_BYTES, (char *)&link->header + link->position, moved);
        if (status != WEFT_OK || link->position < HEADER_BYTES)
            return status;
    }
    if (link->header.magic != FRAME_MAGIC || link->header.bytes > MAX_MESSAGE_BYTES)
        return link->services->fail(WEFT_REMOTE_ERROR, 0, "the peer sent a damaged message");
    int index = buffer_for(link->first, link->header.tag);
    if (index < 0)
        return link->services->fail(WEFT_INVALID_USAGE, 0,
                                    "a message has tag %d, which the oldest receive does not take",
                                    link->header.tag);

    struct framed_buffer *buffer = &link->first->buffers[index];
    size_t kept = MIN(buffer->bytes, link->header.bytes);
    size_t start = start_of_data(link->header.bytes);
    size_t end = start + link->header.bytes;
    if (link->position < start)
        status = read_up_to(link, start, surplus, moved);
    else if (link->position < start + kept)
        status = read_up_to(link, start + kept, buffer->data + (link->position - start), moved);
    else if (link->position < end)
        status = read_up_to(link, MIN(end, link->position + sizeof(surplus)), surplus, moved);
    if (link->position == end) {
        buffer->bytes = kept;
        finish_message(link, index);
    }
    return status;
}

weft_status framed_send_more(void *link, const void *data, size_t bytes, int tag, void *region,
                             void **request)
{
    struct framed_request *made;
    (void)region;

    weft_status status = enqueue(link, 1, &made);
    *request = made;
    if (made)
        made->buffers[0] = (struct framed_buffer){ (char *)data, bytes, tag };
    return status;
}

weft_status framed_send(void *link, const void *data, size_t bytes, int tag, void *region,
                        void **request)
{
    weft_status status = framed_send_more(link, data, bytes, tag, region, request);
    return status == WEFT_OK ? push(link) : status;
}

weft_status framed_recv(void *link, int count, void *const data[], const size_t bytes[],
                        const int tags[], void *const regions[], void **request)
{
    struct framed_link *self = link;
    struct framed_request *made;
    (void)regions;

    *request = NULL;
    if (count < 1 || count > WEFT_NET_MAX_RECVS)
        return self->services->fail(WEFT_INTERNAL_ERROR, 0,
                                    "a receive takes 1 to %d buffers, not %d", WEFT_NET_MAX_RECVS,
                                    count);
    weft_status status = enqueue(self, count, &made);
    for (int i = 0; made && i < count; i++)
        made->buffers[i] = (struct framed_buffer){ data[i], bytes[i], tags[i] };
    *request = made;
    return status;
}

weft_status framed_test(void *request, bool *done, size_t bytes[])
{
    struct framed_request *self = request;
    struct framed_link *link = self->link;
    weft_status status = WEFT_OK;

    if (self->unfilled && link->sends)
        status = push(link);
    for (size_t moved = !link->sends; self->unfilled && moved && status == WEFT_OK;)
        status = pull_once(link, &moved);

    *done = !self->unfilled;
    if (!*done)
        return status;
    for (int i = 0; bytes && i < self->count; i++)
        bytes[i] = self->buffers[i].bytes;
    self->next = link->free;
    link->free = self;
    return WEFT_OK;
}
