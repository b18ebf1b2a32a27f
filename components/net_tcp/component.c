/* net_tcp: links over TCP. Each interface that socket.ifname allows is a device. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/framing/framing.h"
#include "net_tcp/tcp_link.h"

#define HANDLE_MAGIC 0x3170637466657755U
#define UNKNOWN_SPEED 10000

struct tcp_config {
    uint64_t buffer_bytes;
};

struct tcp {
    const struct weft_services *services;
    const struct tcp_config *config;
    int count;
    char detail[128];
    char *pci_paths[];
};

struct tcp_handle {
    uint64_t magic;
    struct weft_address address;
    struct weft_dialer *dialer; /* the sender's own, between calls to connect */
};

_Static_assert(sizeof(struct tcp_handle) <= WEFT_NET_HANDLE_BYTES, "a handle must fit");

struct tcp_listener {
    const struct tcp *tcp;
    struct weft_listener *listener;
};

static weft_status tcp_open(const struct weft_services *services, const void *config,
                            void **context)
{
    struct tcp *tcp = calloc(1, sizeof(*tcp) + (size_t)services->interface_count * sizeof(char *));
    char path[64];

    if (!tcp)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot open");
    tcp->services = services;
    tcp->config = config;
    for (int i = 0; i < services->interface_count; i++) {
        const char *name = services->interfaces[i].name;
        if (services->interfaces[i].last_resort && i > 0)
            break; /* these come last, and would take traffic from real NICs */
        tcp->count++;
        size_t used = strlen(tcp->detail);
        snprintf(tcp->detail + used, sizeof(tcp->detail) - used, "%s%s", i ? " " : "", name);
        snprintf(path, sizeof(path), "/sys/class/net/%s/device", name);
        tcp->pci_paths[i] = realpath(path, NULL);
    }
    *context = tcp;
    return WEFT_OK;
}

static void tcp_close(void *context)
{
    struct tcp *tcp = context;
    for (int i = 0; i < tcp->count; i++)
        free(tcp->pci_paths[i]);
    free(tcp);
}

static const char *tcp_detail(void *context)
{
    return ((struct tcp *)context)->detail;
}

static weft_status tcp_devices(void *context, int *count)
{
    *count = ((struct tcp *)context)->count;
    return WEFT_OK;
}

static weft_status check_device(const struct tcp *tcp, int device)
{
    if (device >= 0 && device < tcp->count)
        return WEFT_OK;
    return tcp->services->fail(WEFT_INVALID_USAGE, 0, "tcp has no device %d, only: %s", device,
                               tcp->detail);
}

static int speed_of(const char *interface)
{
    char text[64];

    snprintf(text, sizeof(text), "/sys/class/net/%s/speed", interface);
    FILE *file = fopen(text, "re");
    long speed = file && fgets(text, sizeof(text), file) ? strtol(text, NULL, 10) : 0;
    if (file)
        fclose(file);
    return speed > 0 && speed < INT_MAX ? (int)speed : UNKNOWN_SPEED;
}

static weft_status tcp_properties(void *context, int device, struct weft_net_properties *properties)
{
    const struct tcp *tcp = context;

    if (check_device(tcp, device) != WEFT_OK)
        return WEFT_INVALID_USAGE;
    const char *name = tcp->services->interfaces[device].name;
    framed_properties(name, speed_of(name), properties);
    properties->pci_path = tcp->pci_paths[device];
    return WEFT_OK;
}

static weft_status tcp_listen(void *context, int device, void *handle, void **listener)
{
    const struct tcp *tcp = context;
    struct tcp_handle made = { .magic = HANDLE_MAGIC };

    if (check_device(tcp, device) != WEFT_OK)
        return WEFT_INVALID_USAGE;
    struct tcp_listener *self = malloc(sizeof(*self));
    if (!self)
        return tcp->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot listen");
    self->tcp = tcp;
    weft_status status =
        tcp->services->listen(tcp->services, device, &made.address, &self->listener);
    if (status != WEFT_OK) {
        free(self);
        return status;
    }
    memset(handle, 0, WEFT_NET_HANDLE_BYTES);
    memcpy(handle, &made, sizeof(made));
    *listener = self;
    return WEFT_OK;
}

static void tcp_cancel_connect(void *context, void *handle)
{
    struct tcp_handle state;

    memcpy(&state, handle, sizeof(state));
    if (state.magic != HANDLE_MAGIC)
        return;
    ((struct tcp *)context)->services->close_dialer(state.dialer);
    state.dialer = NULL;
    memcpy(handle, &state, sizeof(state));
}

static weft_status tcp_connect(void *context, int device, void *handle, void **link)
{
    const struct tcp *tcp = context;
    struct tcp_handle state;
    int fd = -1;

    *link = NULL;
    memcpy(&state, handle, sizeof(state));
    if (state.magic != HANDLE_MAGIC)
        return tcp->services->fail(WEFT_INTERNAL_ERROR, 0, "the handle is not from tcp's listen");
    weft_status status = check_device(tcp, device);
    if (status == WEFT_OK && !state.dialer) {
        status = tcp->services->dial(&state.address, &state.dialer);
        if (status == WEFT_OK && tcp->count > 1)
            tcp->services->dial_from(state.dialer, &tcp->services->interfaces[device]);
    }
    if (status != WEFT_OK)
        return status;
    memcpy(handle, &state, sizeof(state));

    status = tcp->services->dial_test(state.dialer, &fd);
    if (status == WEFT_IN_PROGRESS)
        return WEFT_OK;
    tcp_cancel_connect(context, handle);
    if (status != WEFT_OK)
        return status;
    return tcp_link_open(tcp->services, fd, true, tcp->config->buffer_bytes, link);
}

static weft_status tcp_accept(void *listener, void **link)
{
    const struct tcp_listener *self = listener;
    const struct tcp *tcp = self->tcp;
    int fd;

    *link = NULL;
    weft_status status = tcp->services->accept(self->listener, &fd);
    if (status != WEFT_OK)
        return status == WEFT_IN_PROGRESS ? WEFT_OK : status;
    return tcp_link_open(tcp->services, fd, false, tcp->config->buffer_bytes, link);
}

static void tcp_close_listen(void *listener)
{
    struct tcp_listener *self = listener;
    if (self)
        self->tcp->services->close_listener(self->listener);
    free(self);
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
    .recv = framed_recv,
    .test = framed_test,
    .close_send = tcp_link_close,
    .close_recv = tcp_link_close,
    .close_listen = tcp_close_listen,
};

static const struct weft_param tcp_params[] = {
    { .name = "buffer_bytes",
      .type = WEFT_PARAM_SIZE,
      .offset = offsetof(struct tcp_config, buffer_bytes),
      .default_text = "0",
      .max = 1 << 30,
      .help = "Each socket's buffer in the kernel; 0 lets the kernel tune it." },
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
