#include "verbs/open_net.h"

static const struct subject alone = { .nranks = 1 };
struct weft_instance *net_instance;

struct net open_net(const char *name)
{
    struct net net = { .subject = &alone };

    weft_instance_close(net_instance);
    REQUIRE_OK(weft_instance_open("net", name, NULL, &net_instance));
    net.ops = net_instance->ops;
    net.context = net_instance->context;
    REQUIRE_OK(net.ops->devices(net.context, &net.devices));
    return net;
}

struct weft_net_properties properties_of(const struct net *net, int device)
{
    struct weft_net_properties properties = { .size = sizeof(properties) };
    REQUIRE_OK(net->ops->properties(net->context, device, &properties));
    return properties;
}

weft_status try_link(const struct net *net, int send_device, int recv_device)
{
    char handle[WEFT_NET_HANDLE_BYTES];
    void *ends[2] = { NULL, NULL };
    void *listener;
    weft_status status = net->ops->listen(net->context, recv_device, handle, &listener);

    while (status == WEFT_OK && !(ends[0] && ends[1])) {
        status = ends[0] ? WEFT_OK : net->ops->connect(net->context, send_device, handle, &ends[0]);
        if (status == WEFT_OK && !ends[1])
            status = net->ops->accept(listener, &ends[1]);
    }
    net->ops->cancel_connect(net->context, handle);
    net->ops->close_listen(listener);
    net->ops->close_send(ends[0]);
    net->ops->close_recv(ends[1]);
    return status;
}

static unsigned char gpu_byte;

struct message gpu_receive(struct verbs_double *mock, const struct link_pair *pair, size_t bytes)
{
    static _Alignas(65536) char gpu[1 << 20];
    const size_t offset = 70001;
    struct message both[2] = {
        { .pair = pair, .count = 1, .data = { gpu + offset }, .bytes = { bytes } },
        { .pair = pair, .sends = true }
    };

    mock->gpu_memory = gpu;
    mock->gpu_bytes = sizeof(gpu);
    REQUIRE_OK(pair->net->ops->register_dmabuf(pair->recv, gpu + offset, bytes, offset, 0,
                                               both[0].regions));
    message_add(&both[1], bytes, 0, 0);
    memset(both[1].data[0], ++gpu_byte, bytes);
    messages_finish(both, 2);
    message_free(&both[1]);
    CHECK(both[0].moved[0] == bytes && !memchr(gpu + offset, gpu_byte, bytes));
    return both[0];
}

bool gpu_flush(struct message *received)
{
    const struct weft_net_ops *ops = received->pair->net->ops;
    const unsigned char *data = received->data[0];

    REQUIRE_OK(ops->flush(received->pair->recv, 1, received->data, received->bytes,
                          received->regions, &received->request));
    received->done = !received->request;
    messages_finish(received, 1);
    REQUIRE_OK(ops->deregister_memory(received->pair->recv, received->regions[0]));
    return *data == gpu_byte && memcmp(data, data + 1, received->bytes[0] - 1) == 0;
}
