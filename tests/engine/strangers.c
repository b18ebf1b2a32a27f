/*
 * A stranger listens on an address that a rank dials. Every host here has 10.88.0.1, as hosts have
 * a container bridge's, and the ranks offer it first. All the traffic stays in the test's
 * namespaces.
 */

#include "base/interfaces.h"
#include "base/socket.h"
#include "harness/cluster.h"
#include "harness/side_by_side.h"
#include "wireup/id.h"

#define FIRST_PORT 40000
#define PORTS 200 /* that the hosts' kernels may choose from */

static const uint8_t shared_ip[16] = { [10] = 0xff, 0xff, 10, 88, 0, 1 };
static const uint8_t first_host[16] = { [10] = 0xff, 0xff, 10, 77, 0, 1 };
static const uint8_t third_host[16] = { [10] = 0xff, 0xff, 10, 77, 0, 3 };

static int listen_at(const uint8_t ip[16], int port)
{
    union weft_sockaddr address;
    socklen_t length = weft_ip_to_sockaddr(ip, port, &address);
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    REQUIRE(bind(fd, &address.any, length) == 0 && listen(fd, 64) == 0);
    return fd;
}

static int connect_to(const uint8_t ip[16], int port)
{
    union weft_sockaddr address;
    socklen_t length = weft_ip_to_sockaddr(ip, port, &address);
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    REQUIRE(connect(fd, &address.any, length) == 0);
    return fd;
}

static void create_hosts(int hosts)
{
    cluster_create(hosts, 1);
    for (int host = 0; host < hosts; host++)
        cluster_shell(host, "ip link add ib0 type bridge; ip address add 10.88.0.1/24 dev ib0; "
                            "ip link set ib0 up");
}

/* Bytes that have passed between two sockets. */
struct tape {
    char bytes[4096];
    size_t count;
};

static void pass_on(int from, int to, struct tape *tape)
{
    ssize_t got =
        recv(from, tape->bytes + tape->count, sizeof(tape->bytes) - tape->count, MSG_DONTWAIT);

    if (got > 0 && to >= 0)
        send(to, tape->bytes + tape->count, got, MSG_NOSIGNAL);
    if (got > 0)
        tape->count += got;
}

enum trick {
    LISTEN,
    REPLAY,
    RELAY,
    RELAY_BY_A_SHARED_ADDRESS, /* with an accomplice on the listener's host */
    TRICKS
};

/* The listener is on host 0 and the dialer on host 1, which is given only the stranger's address.
 */
static void play_trick(size_t trick)
{
    bool has_accomplice = trick == RELAY_BY_A_SHARED_ADDRESS;
    const uint8_t *strangers_ip = has_accomplice ? shared_ip : third_host;
    struct weft_address address = { .count = 2, .secret = "sixteen letters" };
    struct tape heard = { .count = 0 };
    struct tape answered = { .count = 0 };
    struct weft_listener *listener;
    struct weft_dialer *dialer;
    int fd = -1;

    create_hosts(3);
    cluster_enter(0);
    memcpy(address.ips[0], strangers_ip, 16);
    memcpy(address.ips[1], first_host, 16);
    REQUIRE_OK(weft_listener_open(&address, &listener));
    int onward = has_accomplice ? connect_to(shared_ip, address.port) : -1;
    cluster_enter(has_accomplice ? 1 : 2);
    int trap = listen_at(strangers_ip, address.port);
    if (trick == RELAY || trick == REPLAY)
        onward = connect_to(first_host, address.port);
    cluster_enter(1);
    address.count = 1;
    REQUIRE_OK(weft_dialer_open(&address, &dialer));
    weft_status dialed = weft_dialer_test(dialer, &fd);
    weft_status accepted = WEFT_IN_PROGRESS;
    int caught = accept(trap, NULL, NULL);
    for (int turn = 0; turn < 50; turn++, weft_sleep(2e-3)) {
        cluster_enter(1);
        if (dialed == WEFT_IN_PROGRESS)
            dialed = weft_dialer_test(dialer, &fd);
        pass_on(caught, onward, &heard);
        if (trick == REPLAY && turn == 25)
            send(onward, heard.bytes, heard.count, MSG_NOSIGNAL);
        cluster_enter(0);
        if (accepted == WEFT_IN_PROGRESS)
            accepted = weft_listener_accept(listener, &fd);
        if (trick >= RELAY)
            pass_on(onward, caught, &answered);
    }
    CHECK(heard.count > 0);
    CHECKF(!memmem(heard.bytes, heard.count, address.secret, 8), "trick %zu: the secret", trick);
    CHECKF(accepted == WEFT_IN_PROGRESS && dialed != WEFT_OK, "trick %zu has worked", trick);
    weft_dialer_close(dialer);
    weft_listener_close(listener);
}

TEST(strangers, one_that_is_dialed_learns_no_secret_and_can_neither_replay_nor_relay)
{
    run_side_by_side(TRICKS, play_trick);
}

TEST(strangers, a_whole_handshake_that_was_overheard_is_no_use_again)
{
    struct weft_address address = { .count = 1, .secret = "sixteen letters" };
    struct tape heard = { .count = 0 };
    struct weft_listener *listener;
    struct weft_dialer *dialer;
    int ends[2] = { -1, -1 };

    /* The same address on two hosts lets the test stand on the path between them. */
    cluster_create(3, 1);
    cluster_shell(0, "ip link set eth0 down; ip address add 10.77.0.3/32 dev lo");
    cluster_enter(0);
    memcpy(address.ips[0], third_host, 16);
    REQUIRE_OK(weft_listener_open(&address, &listener));
    int onward = connect_to(third_host, address.port);
    int again = connect_to(third_host, address.port);
    cluster_enter(2);
    int path = listen_at(third_host, address.port);
    cluster_enter(1);
    REQUIRE_OK(weft_dialer_open(&address, &dialer));
    weft_dialer_test(dialer, &ends[0]);
    int caught = accept(path, NULL, NULL);
    for (double until = weft_now() + 30; ends[0] < 0 || ends[1] < 0; weft_sleep(1e-3)) {
        REQUIRE(weft_now() < until);
        if (ends[0] < 0)
            weft_dialer_test(dialer, &ends[0]);
        pass_on(caught, onward, &heard);
        weft_listener_accept(listener, &ends[1]);
        pass_on(onward, caught, &(struct tape){ .count = 0 });
    }
    REQUIRE(send(again, heard.bytes, heard.count, 0) == (ssize_t)heard.count);
    for (int turn = 0; turn < 20; turn++, weft_sleep(1e-3))
        REQUIRE(weft_listener_accept(listener, &ends[1]) == WEFT_IN_PROGRESS);
    weft_dialer_close(dialer);
    weft_listener_close(listener);
}

/* Of a crowd of slow dialers, a listener has to push out some that it has answered. */
TEST(strangers, a_peer_that_a_crowd_pushes_out_dials_again)
{
    struct weft_address address = { .count = 1, .ips = { { [10] = 0xff, 0xff, 127, 0, 0, 1 } } };
    struct weft_dialer *dialers[WEFT_LISTENER_FDS + 8];
    struct weft_listener *listener;
    size_t dialed = 0;
    size_t accepted = 0;
    int fd;

    REQUIRE_OK(weft_listener_open(&address, &listener));
    for (size_t i = 0; i < LENGTH(dialers); i++) {
        REQUIRE_OK(weft_dialer_open(&address, &dialers[i]));
        REQUIRE(weft_dialer_test(dialers[i], &fd) == WEFT_IN_PROGRESS);
    }
    for (double until = weft_now() + 2.5; weft_now() < until; weft_sleep(0.01))
        REQUIRE(weft_listener_accept(listener, &fd) == WEFT_IN_PROGRESS);
    for (double until = weft_now() + 10; dialed + accepted < 2 * LENGTH(dialers);) {
        REQUIRE(weft_now() < until);
        for (size_t i = 0; i < LENGTH(dialers); i++) {
            if (!dialers[i] || weft_dialer_test(dialers[i], &fd) != WEFT_OK)
                continue;
            weft_dialer_close(dialers[i]);
            dialers[i] = NULL;
            dialed++;
        }
        while (weft_listener_accept(listener, &fd) == WEFT_OK)
            accepted++;
    }
    weft_listener_close(listener);
}

struct lurker {
    bool talks_back;
    _Atomic int caught;
    _Atomic bool is_over;
    struct pollfd traps[2 * PORTS];
};

/* On each host it holds the shared address at every port that the other host can listen on. */
static void lurk(void *argument)
{
    struct lurker *self = argument;
    static const char noise[256] = "weft";

    for (double until = weft_now() + 30; !self->is_over && weft_now() < until;) {
        poll(self->traps, LENGTH(self->traps), 10);
        for (size_t i = 0; i < LENGTH(self->traps); i++) {
            int fd = self->traps[i].revents ? accept(self->traps[i].fd, NULL, NULL) : -1;
            self->caught += fd >= 0;
            if (fd >= 0 && self->talks_back)
                send(fd, noise, sizeof(noise), MSG_NOSIGNAL);
        }
    }
}

static void work_among_strangers(struct rank *self)
{
    struct lurker *lurker = (struct lurker *)self->argument;

    CHECK(lurker->caught >= 2); /* the rendezvous and a rank */
    job_try(self, (struct guarded_trial){ .trial = { .count = 50000 } });
    if (self->rank == 0)
        CHECK(test_count(test_run("$weft status %d --job", getpid()).out, " ready ") == 2);
    REQUIRE_OK(weft_barrier(self->comm, NULL));
    CHECK(lurker->caught >= 4); /* a link and the command */
    lurker->is_over = true;
}

static void surround_a_job(size_t talks_back)
{
    struct lurker *lurker = test_shared(sizeof(*lurker));

    lurker->talks_back = talks_back;
    create_hosts(2);
    for (int host = 0; host < 2; host++) {
        int first = FIRST_PORT + host * PORTS;
        cluster_shell(!host, test_format("echo %d %d >/proc/sys/net/ipv4/ip_local_port_range",
                                         first, first + PORTS - 1));
        cluster_enter(host);
        for (int i = 0; i < PORTS; i++)
            lurker->traps[host * PORTS + i] =
                (struct pollfd){ .fd = listen_at(shared_ip, first + i), .events = POLLIN };
    }
    job_run((struct job){ .nranks = 2,
                          .prepare = cluster_place_rank,
                          .run = work_among_strangers,
                          .drive = lurk,
                          .argument = lurker,
                          .settings = "{'wait': {'init_timeout': 10, 'timeout': 10}}" });
}

TEST(strangers, a_job_and_its_status_get_past_one_that_is_silent_or_talks_back)
{
    run_side_by_side(2, surround_a_job);
}

static void meet_by_name(struct rank *self)
{
    REQUIRE_OK(weft_get_unique_id_at(&self->id, "10.99.0.1", 7000, "the job's secret"));
    REQUIRE_OK(job_create(self, "{'wait': {'init_timeout': 10}}"));
    job_try(self, (struct guarded_trial){ .trial = { .count = 9 } });
}

/* As a service's address is in Kubernetes. */
TEST(strangers, rank_0_may_be_named_by_an_address_that_is_translated)
{
    cluster_create(2, 1);
    cluster_set_firewall(0, FIREWALL_OFF);
    for (int host = 0; host < 2; host++)
        cluster_shell(host,
                      "ip route add default dev eth0; nft 'add table ip nat; add chain ip nat "
                      "out { type nat hook output priority -100; }; add rule ip nat out ip "
                      "daddr 10.99.0.1 dnat to 10.77.0.1'");
    job_run((struct job){
        .nranks = 2, .prepare = cluster_place_rank, .run = meet_by_name, .creates_itself = true });
}

TEST(strangers, an_id_from_a_secret_holds_its_argon2id_key)
{
    /* From the reference implementation, with 4 MiB, one pass and the salt "weft id 7000". */
    static const uint8_t wanted[16] = { 0xb0, 0xab, 0x90, 0xa3, 0xc0, 0x23, 0x17, 0x07,
                                        0x23, 0x49, 0x5c, 0x02, 0xa2, 0xe5, 0xcb, 0xf8 };
    weft_unique_id packed;
    struct weft_id id;

    REQUIRE_OK(weft_get_unique_id_at(&packed, "127.0.0.1", 7000, "open sesame"));
    REQUIRE_OK(weft_id_read(&packed, &id));
    CHECK(memcmp(id.rendezvous.secret, wanted, sizeof(wanted)) == 0);
}
