#include "base/socket.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/log.h"
#include "base/system.h"

int weft_socket_open(int family)
{
    return WEFT_PRIVATE_DESCRIPTOR(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

void weft_socket_set(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof(value));
}

void weft_socket_bind_device(int fd, const struct weft_interface *interface)
{
    socklen_t length = (socklen_t)strlen(interface->name);

    if (setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, interface->name, length) != 0)
        weft_log(WEFT_LOG_WARN,
                 "cannot tie a socket to %s (%s), so the routes choose its device; that takes "
                 "Linux 5.7 or CAP_NET_RAW",
                 interface->name, strerror(errno));
}

void weft_socket_tune(int fd)
{
    weft_socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    weft_socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    weft_socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, 20);
    weft_socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, 5);
    weft_socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT, 7);
}

void weft_socket_close(int fd)
{
    if (fd < 0)
        return;
    shutdown(fd, SHUT_RDWR);
    close(fd);
}

weft_status weft_address_make(const struct weft_interface *interfaces, int count, int preferred,
                              struct weft_address *address)
{
    memset(address, 0, sizeof(*address));
    address->network = weft_network_key();
    address->count = (uint16_t)MIN(count, WEFT_MAX_ADDRESSES);
    for (int i = 0; i < address->count; i++)
        memcpy(address->ips[i], interfaces[(preferred + i) % count].ip, 16);
    return weft_random(address->secret, sizeof(address->secret));
}
