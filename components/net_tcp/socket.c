#include "net_tcp/socket.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/ethtool.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#define STATE_ESTABLISHED 1
#define OPTION_RTO_MAX_MS 44 /* TCP_RTO_MAX_MS, from Linux 6.15 */
#define MOST_KEEPALIVE_PROBES 127
#define CONFIRM_NS (20 * TCP_MILLISECOND)

static const uint8_t v4_prefix[12] = { [10] = 0xff, [11] = 0xff };

static bool is_v4(const uint8_t ip[16])
{
    return memcmp(ip, v4_prefix, sizeof(v4_prefix)) == 0;
}

ssize_t tcp_socket_read(struct tcp_socket *socket, void *to, size_t bytes)
{
    if (socket->ahead_start == socket->ahead_end) {
        if (bytes >= TCP_READ_AHEAD_BYTES)
            return recv(socket->fd, to, bytes, 0);
        ssize_t got = recv(socket->fd, socket->ahead, TCP_READ_AHEAD_BYTES, 0);
        if (got <= 0)
            return got;
        socket->ahead_start = 0;
        socket->ahead_end = (size_t)got;
    }
    bytes = MIN(bytes, socket->ahead_end - socket->ahead_start);
    memcpy(to, socket->ahead + socket->ahead_start, bytes);
    socket->ahead_start += bytes;
    return (ssize_t)bytes;
}

weft_status tcp_socket_read_whole(int fd, void *message, size_t bytes, size_t *got)
{
    ssize_t more = recv(fd, (char *)message + *got, bytes - *got, 0);

    if (more <= 0)
        return more < 0 && errno == EAGAIN ? WEFT_IN_PROGRESS : WEFT_REMOTE_ERROR;
    *got += (size_t)more;
    return *got == bytes ? WEFT_OK : WEFT_IN_PROGRESS;
}

bool tcp_socket_write_whole(int fd, const void *message, size_t bytes)
{
    return send(fd, message, bytes, MSG_NOSIGNAL) == (ssize_t)bytes;
}

static void set(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof(value));
}

/* The kernel is to keep asking, and leave the verdict to tcp_socket_health(). */
void tcp_socket_configure(int fd, const struct tcp *tcp, bool is_one_of_several)
{
    const struct tcp_config *config = tcp->config;
    double timeout = tcp->services->host_timeout;
    int pause = is_one_of_several ? 1 : MAX((int)(timeout / 4), 1);

    set(fd, IPPROTO_TCP, TCP_KEEPIDLE, pause);
    set(fd, IPPROTO_TCP, TCP_KEEPINTVL, pause);
    set(fd, IPPROTO_TCP, TCP_KEEPCNT, MOST_KEEPALIVE_PROBES);
    set(fd, IPPROTO_TCP, OPTION_RTO_MAX_MS, MIN(MAX((int)(timeout * 250), 1000), 120000));
    if (config->buffer_bytes) {
        set(fd, SOL_SOCKET, SO_SNDBUF, (int)config->buffer_bytes);
        set(fd, SOL_SOCKET, SO_RCVBUF, (int)config->buffer_bytes);
    }
}

/* Reno is the one algorithm that every kernel has and allows. */
void tcp_socket_stop_pacing(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof("reno"));
}

void tcp_socket_tie(int fd, const char *interface)
{
    setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, interface, (socklen_t)strlen(interface));
}

static struct tcp_health read_info(int fd, int *unanswered)
{
    struct tcp_info info = { .tcpi_state = STATE_ESTABLISHED };
    socklen_t length = sizeof(info);

    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length);
    *unanswered = info.tcpi_retransmits + info.tcpi_probes;
    return (struct tcp_health){
        .is_established = info.tcpi_state == STATE_ESTABLISHED,
        .quiet_ns = MIN(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) * TCP_MILLISECOND,
        .retransmits = info.tcpi_total_retrans,
        .bytes = { info.tcpi_bytes_received, info.tcpi_bytes_acked },
        .segment_bytes = info.tcpi_snd_mss,
        .mbit = (double)info.tcpi_delivery_rate * 8e-6,
    };
}

struct tcp_health tcp_socket_figures(int fd)
{
    int unanswered;
    return read_info(fd, &unanswered);
}

/*
 * A peer that is slow to read still answers probes of its closed window, so it is never silent.
 * One lost packet is no silence either, and nor is a probe whose answer is on its way.
 */
struct tcp_health tcp_socket_health(struct tcp_socket *socket, uint64_t now)
{
    int unanswered;
    struct tcp_health health = read_info(socket->fd, &unanswered);

    if (unanswered < 2)
        socket->suspect_since = 0;
    else if (!socket->suspect_since || health.quiet_ns + CONFIRM_NS < now - socket->suspect_since)
        socket->suspect_since = now;
    else if (now - socket->suspect_since >= CONFIRM_NS)
        health.silent_ns = health.quiet_ns;
    return health;
}

size_t tcp_socket_unacknowledged(int fd)
{
    int bytes = 0;
    return ioctl(fd, SIOCOUTQ, &bytes) == 0 ? (size_t)bytes : SIZE_MAX;
}

void tcp_socket_addresses(int fd, uint8_t ips[2][16])
{
    for (int end = 0; end < 2; end++) {
        union {
            struct sockaddr any;
            struct sockaddr_in v4;
            struct sockaddr_in6 v6;
        } address = { 0 };
        socklen_t length = sizeof(address);
        if (end)
            getpeername(fd, &address.any, &length);
        else
            getsockname(fd, &address.any, &length);
        memcpy(ips[end], &address.v6.sin6_addr, 16);
        if (address.any.sa_family == AF_INET) {
            memcpy(ips[end], v4_prefix, sizeof(v4_prefix));
            memcpy(ips[end] + sizeof(v4_prefix), &address.v4.sin_addr, 4);
        }
    }
}

static void add_address(struct nlmsghdr *header, unsigned short type, const uint8_t ip[16])
{
    struct rtattr *attribute = (struct rtattr *)((char *)header + header->nlmsg_len);
    size_t bytes = is_v4(ip) ? 4 : 16;

    *attribute = (struct rtattr){ (unsigned short)RTA_LENGTH(bytes), type };
    memcpy(RTA_DATA(attribute), ip + 16 - bytes, bytes);
    header->nlmsg_len += attribute->rta_len;
}

void tcp_socket_routed_device(int fd, char name[16])
{
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        char attributes[1024];
    } message = { .header = { NLMSG_LENGTH(sizeof(struct rtmsg)), RTM_GETROUTE, NLM_F_REQUEST } };
    uint8_t ips[2][16];
    ssize_t got = -1;

    tcp_socket_addresses(fd, ips);
    message.route.rtm_family = is_v4(ips[1]) ? AF_INET : AF_INET6;
    message.route.rtm_src_len = message.route.rtm_dst_len = is_v4(ips[1]) ? 32 : 128;
    add_address(&message.header, RTA_SRC, ips[0]);
    add_address(&message.header, RTA_DST, ips[1]);
    int kernel = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (kernel >= 0 && send(kernel, &message, message.header.nlmsg_len, 0) > 0)
        got = recv(kernel, &message, sizeof(message), MSG_DONTWAIT);
    if (kernel >= 0)
        close(kernel);

    snprintf(name, 16, "?");
    ssize_t left = message.header.nlmsg_type == RTM_NEWROUTE
                       ? got - (message.attributes - (char *)&message)
                       : 0;
    for (struct rtattr *each = (struct rtattr *)message.attributes; RTA_OK(each, left);
         each = RTA_NEXT(each, left))
        if (each->rta_type == RTA_OIF)
            if_indextoname(*(unsigned *)RTA_DATA(each), name);
}

/* The flag lags up to a second behind a carrier that has come, so the driver has the last word. */
bool tcp_has_carrier(int any_socket, const char *interface)
{
    struct ethtool_value link = { .cmd = ETHTOOL_GLINK };
    struct ifreq request = { 0 };

    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface);
    if (ioctl(any_socket, SIOCGIFFLAGS, &request) != 0 || request.ifr_flags & IFF_RUNNING)
        return true;
    request.ifr_data = (char *)&link;
    return ioctl(any_socket, SIOCETHTOOL, &request) == 0 && link.data;
}

const char *tcp_ip_text(const uint8_t ip[16], char text[INET6_ADDRSTRLEN])
{
    if (is_v4(ip))
        return inet_ntop(AF_INET, ip + sizeof(v4_prefix), text, INET6_ADDRSTRLEN);
    return inet_ntop(AF_INET6, ip, text, INET6_ADDRSTRLEN);
}

void tcp_socket_close(int fd)
{
    if (fd < 0)
        return;
    shutdown(fd, SHUT_RDWR);
    close(fd);
}
