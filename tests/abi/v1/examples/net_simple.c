/* A net component: messages with a header each, over the sockets that the core's services make. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>
#include <weft/net.h>

#define MAGIC 0x6c706d6973U

typedef const struct weft_services services;

struct handle {
    uint64_t magic;
    struct weft_address address;
    struct weft_dialer *dialer; /* the sender's progress */
};

struct listener {
    services *core;
    struct weft_listener *socket;
};

struct request {
    struct link *link; /* NULL while it is free */
    struct request *next;
    void *data;
    struct header {
        uint64_t bytes;
        int64_t tag;
    } header;
    bool done;
};

struct link {
    services *core;
    int fd;
    bool sends;
    struct request *oldest, *newest;
    struct header arriving;
    size_t moved; /* of the oldest request's message, header included */
    struct request requests[WEFT_NET_MAX_REQUESTS];
};

static weft_status simple_open(services *core, const void *config, void **context)
{
    (void)config;
    *context = (void *)core;
    return WEFT_OK;
}

static weft_status simple_devices(void *context, int *count)
{
    *count = ((services *)context)->interface_count;
    return WEFT_OK;
}

static weft_status simple_properties(void *context, int device,
                                     struct weft_net_properties *properties)
{
    services *core = context;

    if (device < 0 || device >= core->interface_count)
        return core->fail(WEFT_INVALID_USAGE, 0, "there is no device %d", device);
    properties->name = core->interfaces[device].name;
    properties->memory = WEFT_MEMORY_HOST;
    properties->speed = 10000;
    properties->max_recvs = 1;
    properties->max_bytes = (size_t)1 << 40;
    return WEFT_OK;
}

static weft_status simple_listen(void *context, int device, void *handle, void **made)
{
    struct handle filled = { .magic = MAGIC };
    struct listener listener = { .core = context };

    weft_status status =
        listener.core->listen(listener.core, device, &filled.address, &listener.socket);
    if (status != WEFT_OK)
        return status;
    memcpy(handle, &filled, sizeof(filled));
    if (!(*made = malloc(sizeof(listener)))) {
        listener.core->close_listener(listener.socket);
        return listener.core->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot listen");
    }
    memcpy(*made, &listener, sizeof(listener));
    return WEFT_OK;
}

/* @p status is that of the wait for @p fd. */
static weft_status make_link(services *core, weft_status status, int fd, bool sends, void **made)
{
    struct link *link = *made = status == WEFT_OK ? calloc(1, sizeof(*link)) : NULL;

    if (status != WEFT_OK)
        return status == WEFT_IN_PROGRESS ? WEFT_OK : status;
    if (!link) {
        close(fd);
        return core->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot make a link");
    }
    link->core = core;
    link->fd = fd;
    link->sends = sends;
    return WEFT_OK;
}

static void simple_cancel(void *context, void *handle)
{
    struct handle ours;

    memcpy(&ours, handle, sizeof(ours));
    if (ours.magic == MAGIC && ours.dialer)
        ((services *)context)->close_dialer(ours.dialer);
    ours.dialer = NULL;
    memcpy(handle, &ours, sizeof(ours));
}

static weft_status simple_connect(void *context, int device, void *handle, void **link)
{
    services *core = context;
    struct handle ours;
    int fd = -1;

    (void)device;
    memcpy(&ours, handle, sizeof(ours));
    if (ours.magic != MAGIC)
        return make_link(core, core->fail(WEFT_INTERNAL_ERROR, 0, "the handle is not from listen"),
                         fd, true, link);
    weft_status status = ours.dialer ? WEFT_OK : core->dial(&ours.address, &ours.dialer);
    if (status == WEFT_OK)
        status = core->dial_test(ours.dialer, &fd);
    memcpy(handle, &ours, sizeof(ours));
    if (status != WEFT_IN_PROGRESS)
        simple_cancel(context, handle);
    return make_link(core, status, fd, true, link);
}

static weft_status simple_accept(void *listener, void **link)
{
    const struct listener *self = listener;
    int fd = -1;

    weft_status status = self->core->accept(self->socket, &fd);
    return make_link(self->core, status, fd, false, link);
}

static weft_status post(struct link *link, void *data, size_t bytes, int tag, void **made)
{
    for (struct request *request = link->requests; request < link->requests + WEFT_NET_MAX_REQUESTS;
         request++) {
        if (request->link)
            continue;
        *request = (struct request){ .link = link, .data = data, .header = { bytes, tag } };
        *(link->oldest ? &link->newest->next : &link->oldest) = request;
        *made = link->newest = request;
        return WEFT_OK;
    }
    return link->core->fail(WEFT_INTERNAL_ERROR, 0,
                            "the link has too many requests; test some first");
}

static weft_status simple_send(void *link, const void *data, size_t bytes, int tag, void *region,
                               void **request)
{
    (void)region;
    return post(link, (void *)data, bytes, tag, request);
}

static weft_status simple_recv(void *link, int count, void *const data[], const size_t bytes[],
                               const int tags[], void *const regions[], void **request)
{
    (void)regions;
    *request = NULL;
    if (count != 1)
        return ((struct link *)link)
            ->core->fail(WEFT_INTERNAL_ERROR, 0, "a receive takes one buffer");
    return post(link, *data, *bytes, *tags, request);
}

/* One system call for the oldest request. What its buffer cannot hold is dropped. */
static weft_status advance(struct link *link)
{
    struct request *request = link->oldest;
    struct header *header = link->sends ? &request->header : &link->arriving;
    uint64_t kept = header->bytes < request->header.bytes ? header->bytes : request->header.bytes;
    bool in_header = link->moved < sizeof(*header);
    size_t at = link->moved - (in_header ? 0 : sizeof(*header));
    bool drops = !in_header && at >= kept;
    char *place = in_header ? (char *)header + at : drops ? NULL : (char *)request->data + at;
    size_t bytes = (in_header ? sizeof(*header) : drops ? header->bytes : kept) - at;
    char surplus[4096];

    ssize_t moved = link->sends
                        ? send(link->fd, place, bytes, MSG_NOSIGNAL)
                        : recv(link->fd, drops ? surplus : place,
                               drops && bytes > sizeof(surplus) ? sizeof(surplus) : bytes, 0);
    if (moved < 0 && errno == EAGAIN)
        return WEFT_IN_PROGRESS;
    if (moved <= 0)
        return link->core->fail(WEFT_REMOTE_ERROR, moved ? errno : 0, "the connection has closed");
    link->moved += (size_t)moved;
    if (link->moved >= sizeof(*header) && header->tag != request->header.tag)
        return link->core->fail(WEFT_INVALID_USAGE, 0,
                                "a message has another tag than the oldest receive");
    if (link->moved >= sizeof(*header) && link->moved - sizeof(*header) == header->bytes) {
        request->header.bytes = in_header ? 0 : kept;
        request->done = true;
        link->oldest = request->next;
        link->moved = 0;
    }
    return WEFT_OK;
}

static weft_status simple_test(void *handle, bool *done, size_t bytes[])
{
    struct request *request = handle;
    weft_status status = WEFT_OK;

    while (!request->done && status == WEFT_OK)
        status = advance(request->link);
    *done = request->done;
    if (*done && bytes)
        *bytes = request->header.bytes;
    request->link = *done ? NULL : request->link;
    return status == WEFT_IN_PROGRESS ? WEFT_OK : status;
}

static void close_link(void *link)
{
    if (link)
        close(((struct link *)link)->fd);
    free(link);
}

static void close_listener(void *listener)
{
    struct listener *self = listener;

    if (self)
        self->core->close_listener(self->socket);
    free(self);
}

static const struct weft_net_ops ops = {
    .size = sizeof(ops),
    .devices = simple_devices,
    .properties = simple_properties,
    .listen = simple_listen,
    .connect = simple_connect,
    .cancel_connect = simple_cancel,
    .accept = simple_accept,
    .send = simple_send,
    .recv = simple_recv,
    .test = simple_test,
    .close_send = close_link,
    .close_recv = close_link,
    .close_listen = close_listener,
};

WEFT_EXPORT const struct weft_component weft_component_net_simple = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_NET_ABI,
    .kind = "net",
    .name = "simple",
    .priority = 5,
    .summary = "an example: one message at a time over TCP",
    .open = simple_open,
    .ops = &ops,
};
