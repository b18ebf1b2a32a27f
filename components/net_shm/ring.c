#include "net_shm/ring.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "common/framing/framing.h"
#include "common/shm/segment.h"

/* Each end publishes this often, so that the other can work on the same message meanwhile. */
#define STRIDE_BYTES 16384

/*
 * Each end counts the bytes it has ever moved. It releases its count after touching the data, and
 * acquires the other's before; `closed` is released after the last count.
 */
struct ring_end {
    _Alignas(128) _Atomic uint64_t count;
    _Atomic bool closed;
};

struct ring {
    struct ring_end writer, reader;
    char data[];
};

struct ring_link {
    struct framed_link framed;
    struct ring *ring;
    struct ring_end *own, *other;
    size_t capacity;
    uint64_t count;
    uint64_t limit; /* how far count may go, as last seen */
};

/* The bytes that can be moved at once, up to @p wanted. */
static weft_status room(struct ring_link *link, size_t wanted, size_t *bytes)
{
    *bytes = 0;
    if (link->limit == link->count) {
        bool closed = atomic_load_explicit(&link->other->closed, memory_order_acquire);
        link->limit = atomic_load_explicit(&link->other->count, memory_order_acquire) +
                      (link->framed.sends ? link->capacity : 0);
        if (closed && link->limit == link->count)
            return link->framed.services->fail(WEFT_REMOTE_ERROR, 0,
                                               "the peer has closed the link; see its log");
    }
    size_t before_wrap = link->capacity - link->count % link->capacity;
    *bytes = MIN(MIN(wanted, STRIDE_BYTES), MIN(link->limit - link->count, before_wrap));
    return WEFT_OK;
}

static void publish(struct ring_link *link)
{
    atomic_store_explicit(&link->own->count, link->count, memory_order_release);
}

static weft_status ring_write(struct framed_link *framed, const struct iovec parts[2],
                              size_t *moved)
{
    struct ring_link *link = (struct ring_link *)framed;
    uint64_t start = link->count;
    weft_status status = WEFT_OK;
    size_t bytes = 1;

    for (int i = 0; i < 2; i++) {
        for (size_t done = 0; done < parts[i].iov_len && bytes; done += bytes) {
            status = room(link, parts[i].iov_len - done, &bytes);
            memcpy(link->ring->data + link->count % link->capacity,
                   (char *)parts[i].iov_base + done, bytes);
            link->count += bytes;
            if (bytes == STRIDE_BYTES)
                publish(link);
        }
    }
    *moved = link->count - start;
    if (*moved)
        publish(link);
    return status;
}

static weft_status ring_read(struct framed_link *framed, void *to, size_t bytes, size_t *moved)
{
    struct ring_link *link = (struct ring_link *)framed;

    weft_status status = room(link, bytes, moved);
    if (*moved) {
        memcpy(to, link->ring->data + link->count % link->capacity, *moved);
        link->count += *moved;
        publish(link);
    }
    return status;
}

weft_status ring_create(const struct weft_services *services, size_t capacity, int *fd)
{
    return segment_create_reserved(services, "weft-link", sizeof(struct ring) + capacity, fd);
}

weft_status ring_open(const struct weft_services *services, int fd, size_t capacity, bool sends,
                      void **link)
{
    static const struct pipe_ops pipe = { ring_write, ring_read };
    void *base;

    struct ring_link *made = calloc(1, sizeof(*made));
    if (!made)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot make a link");
    weft_status status =
        segment_map(services, fd, 0, sizeof(struct ring) + capacity, PROT_READ | PROT_WRITE, &base);
    if (status != WEFT_OK) {
        free(made);
        return status;
    }
    framed_link_init(&made->framed, services, &pipe, sends);
    made->ring = base;
    made->own = sends ? &made->ring->writer : &made->ring->reader;
    made->other = sends ? &made->ring->reader : &made->ring->writer;
    made->capacity = capacity;
    *link = made;
    return WEFT_OK;
}

void ring_close(void *link)
{
    struct ring_link *self = link;

    if (!self)
        return;
    atomic_store_explicit(&self->own->closed, true, memory_order_release);
    munmap(self->ring, sizeof(struct ring) + self->capacity);
    free(self);
}
