#include "base/socket.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/interfaces.h"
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

void weft_socket_limit_silence(int fd, double seconds)
{
    weft_socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, MAX((int)(seconds * 0.6), 1));
    weft_socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, 1);
    weft_socket_set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, (int)(seconds * 1000));
}

double weft_socket_silence(int fd)
{
    struct tcp_info info;

    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }) != 0)
        return 0;
    return MIN(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) * 1e-3;
}

/* One that has ended is left alone, since it may still hold the peer's last words. */
void weft_socket_break(int fd)
{
    struct tcp_info info;

    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }) == 0 &&
        info.tcpi_state == TCP_CLOSE)
        return;
    if (connect(fd, &(struct sockaddr){ .sa_family = AF_UNSPEC }, sizeof(struct sockaddr)) != 0)
        shutdown(fd, SHUT_RDWR);
}

void weft_socket_reset(int fd)
{
    weft_socket_break(fd);
    close(fd);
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
    weft_offer_addresses(interfaces, count, preferred, address);
    return weft_random(address->secret, sizeof(address->secret));
}
