/*
 * Rank 0 greets a connection with the first token. The other rank then sends the second token and
 * its report as JSON, and closes its side. Rank 0 answers with one byte. Releases that differ must
 * understand each other here, so this and struct meeting_point never change.
 */
#include "doctor/gather.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "commands.h"
#include "conformance/check.h"
#include "json_text.h"
#include "launch.h"

#define MAX_ADDRESSES 6
#define MAX_REPORT_BYTES (4 << 20)
#define STEP_SECONDS 3 /* that one connection may keep either side waiting */
#define RETRY_MS 100

struct meeting_point {
    uint64_t tokens[2];
    uint16_t port, count;
    struct in6_addr addresses[MAX_ADDRESSES]; /* IPv4 is mapped into IPv6 */
};

_Static_assert(sizeof(struct meeting_point) <= sizeof(weft_unique_id), "it travels as an id");

struct gathering {
    struct id_source source; /* first, so that its calls can find the rest */
    const char *interfaces;  /* that jobs use, joined by spaces */
    int listener;
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static void add_address(struct meeting_point *point, const struct sockaddr *address)
{
    const union socket_address *given = (const union socket_address *)address;
    struct in6_addr mapped = { .s6_addr = { [10] = 0xff, [11] = 0xff } };

    if (!address || point->count == MAX_ADDRESSES)
        return;
    if (address->sa_family == AF_INET) {
        memcpy(&mapped.s6_addr[12], &given->v4.sin_addr, sizeof(given->v4.sin_addr));
        point->addresses[point->count++] = mapped;
    } else if (address->sa_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&given->v6.sin6_addr)) {
        point->addresses[point->count++] = given->v6.sin6_addr;
    }
}

/* On every address. Port 0 asks for any, and *port then says which. */
static int open_listener(uint16_t *port)
{
    union socket_address address = { .v6 = { .sin6_family = AF_INET6, .sin6_port = htons(*port) } };
    socklen_t length = sizeof(address);

    int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0) {
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int));
    } else {
        address.v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(*port) };
        fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    }
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) == 0 &&
        bind(fd, &address.any, length) == 0 && listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, &address.any, &length) == 0) {
        *port = ntohs(address.v4.sin_port); /* both families have it in one place */
        return fd;
    }
    usage_error("cannot listen on port %d (%m); pass another with --rendezvous HOST:PORT", *port);
    if (fd >= 0)
        close(fd);
    return -1;
}

/* Those that jobs use come first, but they may be what is wrong. Loopback comes last. */
static int turn_of(const struct ifaddrs *interface, const char *used)
{
    size_t length = strlen(interface->ifa_name);

    for (const char *name = used; *name; name += strspn(name, " ")) {
        if (strcspn(name, " ") == length && strncmp(name, interface->ifa_name, length) == 0)
            return 0;
        name += strcspn(name, " ");
    }
    return interface->ifa_flags & IFF_LOOPBACK ? 2 : 1;
}

static bool make_point(struct id_source *source, weft_unique_id *id)
{
    struct gathering *self = (struct gathering *)source;
    struct meeting_point point = { 0 };
    struct ifaddrs *interfaces;

    if (getrandom(point.tokens, sizeof(point.tokens), 0) < 0 || getifaddrs(&interfaces) != 0)
        return !usage_error("cannot find an address to gather the reports at (%m)");
    for (int turn = 0; turn < 3; turn++)
        for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next)
            if (each->ifa_flags & IFF_RUNNING && turn_of(each, self->interfaces) == turn)
                add_address(&point, each->ifa_addr);
    freeifaddrs(interfaces);
    self->listener = open_listener(&point.port);
    memcpy(id, &point, sizeof(point));
    return self->listener >= 0;
}

/* These tokens only tell jobs apart. They travel in the clear, so they hold no secret of the job.
 */
static bool derive_point(struct id_source *source, weft_unique_id *id, const char *host, int port,
                         const char *job)
{
    struct meeting_point point = { .tokens = { 1, 2 }, .port = (uint16_t)port };
    struct addrinfo *found;

    (void)source;
    if (port < 1 || port > UINT16_MAX)
        return !usage_error("there is no port %d; pass another with --rendezvous HOST:PORT", port);
    int error = getaddrinfo(host, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found);
    if (error)
        return !usage_error("cannot find rank 0's host %s (%s); pass --rendezvous HOST:PORT", host,
                            gai_strerror(error));
    for (const struct addrinfo *each = found; each; each = each->ai_next)
        add_address(&point, each->ai_addr);
    freeaddrinfo(found);
    for (const char *letter = job; *letter; letter++)
        for (int i = 0; i < 2; i++)
            point.tokens[i] = point.tokens[i] * 131 + (unsigned char)*letter;
    memcpy(id, &point, sizeof(point));
    return true;
}

static void limit_waits(int fd)
{
    struct timeval limit = { .tv_sec = STEP_SECONDS };

    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
}

static bool send_all(int fd, const void *data, size_t bytes)
{
    return send(fd, data, bytes, MSG_NOSIGNAL) == (ssize_t)bytes;
}

static bool receives_token(int fd, uint64_t wanted)
{
    uint64_t token;

    return recv(fd, &token, sizeof(token), MSG_WAITALL) == sizeof(token) && token == wanted;
}

static bool send_report(const struct meeting_point *point, const struct in6_addr *ip,
                        const char *text)
{
    union socket_address address = {
        .v6 = { .sin6_family = AF_INET6, .sin6_port = htons(point->port), .sin6_addr = *ip }
    };
    char answer;

    if (IN6_IS_ADDR_V4MAPPED(ip)) {
        address.v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(point->port) };
        memcpy(&address.v4.sin_addr, &ip->s6_addr[12], sizeof(address.v4.sin_addr));
    }
    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    limit_waits(fd);
    bool is_taken = connect(fd, &address.any, sizeof(address)) == 0 &&
                    receives_token(fd, point->tokens[0]) &&
                    send_all(fd, &point->tokens[1], sizeof(point->tokens[1])) &&
                    send_all(fd, text, strlen(text)) && shutdown(fd, SHUT_WR) == 0 &&
                    recv(fd, &answer, 1, 0) == 1;
    close(fd);
    return is_taken;
}

static enum gathered deliver(const struct meeting_point *point, json_object *report,
                             double deadline)
{
    const char *text = json_object_to_json_string_ext(report, JSON_C_TO_STRING_PLAIN);

    for (; seconds_now() < deadline; poll(NULL, 0, RETRY_MS))
        for (int i = 0; i < point->count && i < MAX_ADDRESSES; i++)
            if (send_report(point, &point->addresses[i], text))
                return SENT_TO_RANK_0;
    usage_error("rank 0 does not answer at port %d, so %s shows its own report; check routes and "
                "firewalls",
                point->port, text_of(report, "host"));
    return LEFT_ALONE;
}

static bool is_report(json_object *json)
{
    return json_object_is_type(json_object_object_get(json, "findings"), json_type_array) &&
           json_object_is_type(json_object_object_get(json, "facts"), json_type_array);
}

/* NULL if the other end is a stranger, or gives up. */
static json_object *take_report(const struct meeting_point *point, int fd)
{
    static char text[MAX_REPORT_BYTES + 1];

    limit_waits(fd);
    if (!send_all(fd, &point->tokens[0], sizeof(point->tokens[0])) ||
        !receives_token(fd, point->tokens[1]))
        return NULL;
    ssize_t bytes = recv(fd, text, MAX_REPORT_BYTES, MSG_WAITALL);
    text[bytes > 0 ? bytes : 0] = '\0';
    json_object *report = json_tokener_parse(text);
    if (is_report(report))
        return report;
    json_object_put(report);
    return NULL;
}

static void collect(const struct meeting_point *point, int listener, json_object *reports,
                    int nranks, double deadline)
{
    int awaited = nranks - 1;

    json_object_array_put_idx(reports, (size_t)nranks - 1, NULL);
    while (awaited && seconds_now() < deadline) {
        poll(&(struct pollfd){ .fd = listener, .events = POLLIN }, 1, RETRY_MS);
        int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0)
            continue;
        json_object *report = take_report(point, fd);
        long rank = number_of(report, "rank");
        if (rank > 0 && rank < nranks) {
            awaited -= !json_object_array_get_idx(reports, (size_t)rank);
            json_object_array_put_idx(reports, (size_t)rank, json_object_get(report));
            send_all(fd, "", 1);
        }
        json_object_put(report);
        close(fd);
    }
}

enum gathered gather_reports(json_object *reports, const char *rendezvous, double seconds)
{
    json_object *own = json_object_array_get_idx(reports, 0);
    struct gathering self = { .source = { .make = make_point, .derive = derive_point },
                              .interfaces = text_of(own, "interfaces"),
                              .listener = -1 };
    struct meeting_point point;
    struct launched launched = { 0 };

    if (read_launcher_rank(&launched) != 0)
        return LEFT_ALONE;
    json_object_object_add(own, "rank", json_object_new_int(launched.rank));
    if (launched.nranks == 1)
        return GATHERED_HERE;
    if (share_id(&self.source, rendezvous, &launched) != 0)
        return LEFT_ALONE;
    memcpy(&point, &launched.id, sizeof(point));
    if (launched.rank !=
        0) /* for longer, so that a launcher does not end rank 0 before it prints */
        return deliver(&point, own, seconds_now() + seconds + 2 * STEP_SECONDS);
    if (self.listener < 0)
        self.listener = open_listener(&point.port);
    if (self.listener < 0)
        return LEFT_ALONE;
    collect(&point, self.listener, reports, launched.nranks, seconds_now() + seconds);
    close(self.listener);
    return GATHERED_HERE;
}
