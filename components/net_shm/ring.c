#include "net_shm/ring.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/framing/framing.h"
#include "common/shm/segment.h"

/* Each end publishes this often, so that the other can work on the same message meanwhile. */
#define STRIDE_BYTES 16384
#define FIRST_BYTES 8192  /* of memory; a link gets more as its traffic reaches it */
#define POPULATE_WRITE 23 /* MADV_POPULATE_WRITE, from Linux 5.14 */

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
    size_t reserved; /* of the segment, from its start */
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

/* Ahead of the stores, so that a shortage is an error and not a fault. */
static weft_status reserve_up_to(struct ring_link *link, size_t end)
{
    size_t wanted = MIN(roundup(end, (size_t)getpagesize()), sizeof(struct ring) + link->capacity);

    if (madvise((char *)link->ring + link->reserved, wanted - link->reserved, POPULATE_WRITE) != 0)
        return link->framed.services->fail(WEFT_SYSTEM_ERROR, errno,
                                           "cannot reserve shared memory for a link; check the "
                                           "job's memory limit");
    link->reserved = wanted;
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
            size_t at = link->count % link->capacity;
            if (sizeof(struct ring) + at + bytes > link->reserved &&
                reserve_up_to(link, sizeof(struct ring) + at + bytes) != WEFT_OK)
                return WEFT_SYSTEM_ERROR;
            memcpy(link->ring->data + at, (char *)parts[i].iov_base + done, bytes);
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
    weft_status status = segment_create(services, "weft-link", fd);
    if (status != WEFT_OK)
        return status;
    status = segment_reserve(services, *fd, sizeof(struct ring) + capacity - 1, 1); /* sizes it */
    if (status != WEFT_OK)
        close(*fd);
    return status;
}

weft_status ring_open(const struct weft_services *services, int fd, size_t capacity, bool sends,
                      void **link)
{
    static const struct pipe_ops pipe = { ring_write, ring_read };
    void *base;

    struct ring_link *made = malloc(sizeof(*made));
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
    made->count = made->limit = made->reserved = 0;
    if (sends &&
        reserve_up_to(made, FIRST_BYTES) != WEFT_OK) { /* an older kernel reserves it all */
        made->reserved = sizeof(struct ring) + capacity;
        status = segment_reserve(services, fd, 0, made->reserved);
    }
    if (status == WEFT_OK) {
        *link = made;
        return WEFT_OK;
    }
    munmap(base, sizeof(struct ring) + capacity);
    free(made);
    return status;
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
