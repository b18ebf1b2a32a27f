/* net_tcp: links over TCP, by the interfaces that socket.ifname allows. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "net_tcp/device.h"
#include "net_tcp/link.h"
#include "net_tcp/monitor.h"
#include "net_tcp/setup.h"

static void tcp_close(void *context)
{
    struct tcp *tcp = context;

    tcp_monitor_stop(tcp);
    tcp_free_devices(tcp);
    pthread_mutex_destroy(&tcp->lock);
    free(tcp);
}

static weft_status tcp_open(const struct weft_services *services, const void *config,
                            void **context)
{
    struct tcp *tcp = calloc(1, sizeof(*tcp));
    if (!tcp)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot open");
    tcp->services = services;
    tcp->config = config;
    pthread_mutex_init(&tcp->lock, NULL);
    gethostname(tcp->host, sizeof(tcp->host) - 1);
    weft_status status = tcp_find_devices(tcp);
    if (status == WEFT_OK)
        *context = tcp;
    else
        tcp_close(tcp);
    return status;
}

static const char *tcp_detail(void *context)
{
    return ((struct tcp *)context)->detail;
}

static const struct weft_net_ops tcp_ops = {
    .size = sizeof(tcp_ops),
    .devices = tcp_devices,
    .properties = tcp_properties,
    .listen = tcp_listen,
    .connect = tcp_connect,
    .cancel_connect = tcp_cancel_connect,
    .accept = tcp_accept,
    .send = framed_send,
    .send_more = framed_send_more,
    .recv = framed_recv,
    .test = framed_test,
    .close_send = tcp_link_close,
    .close_recv = tcp_link_close,
    .close_listen = tcp_close_listen,
    .fuse = tcp_fuse,
    .path = tcp_link_path,
    .reverse = tcp_link_reverse,
    .bond = tcp_bond,
};

#define PARAM(member, kind, fallback)                                                              \
    .name = #member, .type = WEFT_PARAM_##kind, .offset = offsetof(struct tcp_config, member),     \
    .default_text = (fallback)

static const struct weft_param tcp_params[] = {
    { PARAM(buffer_bytes, SIZE, "0"), .max = 1 << 30,
      .help = "Each socket's buffer in the kernel; 0 lets the kernel tune it." },
    { PARAM(merge_nics, BOOL, "true"), .help = "Give every rank all the interfaces, as one device. "
                                               "Setting topo.fuse, topo.merge_level or "
                                               "topo.netdevs_policy turns the default off." },
    { PARAM(balance, BOOL, "true"),
      .help = "Share traffic among a device's interfaces by what each delivers, not evenly." },
    { PARAM(failover_timeout, REAL, "0.5"), .max = 86400,
      .help = "Seconds of silence, with two packets unanswered, after which a link's traffic moves "
              "to the other interfaces." },
    { PARAM(other_routes, BOOL, "true"),
      .help = "If a device does not reach a peer, warn and take any route that does; if false, "
              "fail." },
    { 0 },
};

WEFT_EXPORT const struct weft_component weft_component_net_tcp = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_NET_ABI,
    .kind = "net",
    .name = "tcp",
    .alias = "Socket",
    .priority = 10,
    .summary = "TCP over IPv4 or IPv6",
    .params = tcp_params,
    .param_size = sizeof(tcp_params[0]),
    .config_size = sizeof(struct tcp_config),
    .open = tcp_open,
    .close = tcp_close,
    .detail = tcp_detail,
    .ops = &tcp_ops,
};
