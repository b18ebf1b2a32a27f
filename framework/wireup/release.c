#include "wireup/release.h"

#include <string.h>

#include "base/hash.h"
#include "base/interfaces.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/system.h"

#define FIRST_RELEASE 100
#define FIRST_RELEASE_GREETING "weft"
#define CONNECT_MS 500
#define HANG_UP_MS 100

weft_status weft_fail_mixed(const char *who, unsigned release)
{
    if (weft_is_first_release(release))
        release = FIRST_RELEASE;
    return weft_fail(WEFT_INVALID_USAGE, 0,
                     "%s runs Weft %u.%u.%u, but %s runs " WEFT_VERSION
                     "; install the same release everywhere",
                     who, release / 10000, release / 100 % 100, release % 100, weft_host_name());
}

uint64_t weft_first_release_mark(const char *text)
{
    uint64_t halves[2] = { 1, 2 };

    for (; *text; text++)
        for (size_t half = 0; half < 2; half++)
            halves[half] = weft_hash_mix(halves[half], halves[!half] + (unsigned char)*text);
    return halves[0];
}

static void send_failure(int fd, const void *first, size_t first_bytes)
{
    const char *text = weft_error_text();
    uint32_t header[] = { WEFT_FRAME_FAILED, UINT32_MAX, WEFT_INVALID_USAGE, (uint32_t)strlen(text),
                          0 };
    struct iovec parts[] = { { (void *)first, first_bytes },
                             { header, sizeof(header) },
                             { (void *)text, strlen(text) } };

    sendmsg(fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 3 }, MSG_NOSIGNAL);
}

void weft_tell_first_release_rank(int fd)
{
    send_failure(fd, FIRST_RELEASE_GREETING, strlen(FIRST_RELEASE_GREETING));
    weft_socket_close(fd);
}

static bool comes_within(int fd, short event, int milliseconds)
{
    return poll(&(struct pollfd){ .fd = fd, .events = event }, 1, milliseconds) > 0;
}

/* A socket, or -1. */
static int connect_to(const struct weft_address *address)
{
    for (int i = 0; i < address->count; i++) {
        union weft_sockaddr peer;
        socklen_t length = weft_ip_to_sockaddr(address->ips[i], address->port, &peer);
        int fd = weft_socket_open(peer.any.sa_family);
        if (fd < 0)
            continue;
        weft_socket_tune(fd);
        if (connect(fd, &peer.any, length) != 0)
            comes_within(fd, POLLOUT, CONNECT_MS);
        if (getpeername(fd, &peer.any, &length) == 0)
            return fd;
        weft_socket_close(fd);
    }
    return -1;
}

/* The secret goes in clear, as that release sends it itself, and the job ends with it. */
void weft_tell_first_release_rendezvous(const struct weft_id *id)
{
    int fd = connect_to(&id->rendezvous);

    if (fd < 0)
        return;
    send_failure(fd, id->rendezvous.secret, sizeof(id->rendezvous.secret));
    comes_within(fd, POLLRDHUP, CONNECT_MS);
    weft_socket_close(fd);
}

static bool hangs_up_at_a_whole_secret(const struct weft_address *address, int pause_ms)
{
    static const char wrong[sizeof(address->secret)];
    int fd = connect_to(address);

    bool does = fd >= 0 && send(fd, wrong, sizeof(wrong) - 1, MSG_NOSIGNAL) > 0 &&
                !comes_within(fd, POLLIN, pause_ms) && send(fd, wrong, 1, MSG_NOSIGNAL) > 0 &&
                comes_within(fd, POLLIN, HANG_UP_MS) && recv(fd, &(char){ 0 }, 1, 0) == 0;
    weft_socket_close(fd);
    return does;
}

/* A proxy with no rank 0 behind it yet hangs up too, but after a time and not after a length. */
bool weft_first_release_listens_at(const struct weft_address *address)
{
    return hangs_up_at_a_whole_secret(address, HANG_UP_MS) &&
           hangs_up_at_a_whole_secret(address, 3 * HANG_UP_MS);
}
