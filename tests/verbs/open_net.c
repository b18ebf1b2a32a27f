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
