/* Jobs over TCP between hosts that have two links each, of which one goes bad. */
#include <stdatomic.h>
#include <unistd.h>
#include <weft/instance.h>
#include <weft/one_sided.h>

#include "base/clock.h"
#include "harness/cluster.h"
#include "harness/side_by_side.h"
#include "net/looping_job.h"
#include "transfer/link.h"

static struct progress {
    _Atomic long calls;
    _Atomic bool should_stop;
    int cut_rail;
} * progress;

static void run_job(int nranks, void (*drive)(void *), const void *argument)
{
    looping_run((struct job){
        .nranks = nranks, .prepare = cluster_place_rank, .drive = drive, .argument = argument });
}

struct outage {
    int rail;
    enum port_state state;
};

static void break_and_restore(void *argument)
{
    const struct outage *outage = argument;

    looping_await_calls(1);
    looping_await_traffic(1, outage->rail);
    cluster_set_port(1, outage->rail, outage->state);
    looping_await_calls(6);
    cluster_set_port(1, outage->rail, PORT_WORKS);
    looping_await_traffic(1, outage->rail);
    looping_await_calls(2);
}

/* Each of the three ranks warns at most once. */
static void survive(struct outage outage)
{
    cluster_create(3, 2);
    run_job(3, break_and_restore, &outage);
    CHECK_HAS(test_log(), test_format("node1 eth%d (10.77.%d.2)", outage.rail, outage.rail));
    CHECKF(test_count(test_log(), "has failed, so the others take over") >= 1 &&
               test_count(test_log(), "\n") <= 3,
           "%s", test_log());
    CHECK(!strstr(test_log(), test_format("eth%d", !outage.rail)));
}

TEST(tcp_links, a_link_that_is_cut_costs_no_byte_and_comes_back)
{
    survive((struct outage){ 1, PORT_CUT });
    CHECK_HAS(test_log(), "no carrier");
}

TEST(tcp_links, so_does_a_black_hole_on_the_link_that_the_job_started_on)
{
    survive((struct outage){ 0, PORT_BLACK_HOLE });
}

/* Weft stands in for NCCL here, and sees only the plugin's table. */
TEST(tcp_links, the_plugin_for_nccl_fails_over_too)
{
    setenv("NCCL_NET_PLUGIN", test_format("%s/lib/libnccl-net-weft-tcp.so", test_build_dir()), 1);
    setenv("WEFT_NET", "nccl", 1);
    survive((struct outage){ 1, PORT_BLACK_HOLE });
}

static void swap_rates(void *unused)
{
    (void)unused;
    looping_await_calls(2);
    AWAIT(looping->weight > 0.1 && looping->weight < 0.3);
    cluster_shape(1, 0, 50);
    cluster_shape(1, 1, 200);
    AWAIT(looping->weight > 0.7 && looping->weight < 0.9);
}

TEST(tcp_links, weights_follow_what_each_link_delivers)
{
    cluster_create(2, 2);
    cluster_shape(1, 0, 200);
    cluster_shape(1, 1, 50);
    run_job(2, swap_rates, NULL);
    CHECK(looping->failovers == 0);
}

static void use_both(void *unused)
{
    (void)unused;
    for (int host = 0; host < 2; host++)
        for (int rail = 0; rail < 2; rail++)
            looping_await_traffic(host, rail);
}

TEST(tcp_links, two_nics_in_one_subnet_both_carry_traffic)
{
    cluster_create(2, 2);
    for (int host = 0; host < 2; host++)
        cluster_shell(
            host,
            test_format("ip address flush dev eth1; ip address add 10.77.0.%d/24 dev eth1\n"
                        "cd /proc/sys/net/ipv4/conf/all; echo 1 >arp_ignore; echo 2 >rp_filter",
                        host + 101));
    run_job(2, use_both, NULL);
    CHECKF(!*test_log(), "%s", test_log());
}

TEST(tcp_links, both_carry_traffic_over_ipv6_alone)
{
    cluster_create(2, 2);
    for (int host = 0; host < 2; host++)
        cluster_shell(host, test_format("for rail in 0 1; do ip -4 address flush dev eth$rail\n"
                                        "ip address add fd77:$rail::%d/64 dev eth$rail nodad; done",
                                        host + 1));
    run_job(2, use_both, NULL);
}

static void stop_soon(void *unused)
{
    (void)unused;
    looping_await_calls(3);
}

TEST(tcp_links, a_job_starts_although_its_first_link_is_dead)
{
    cluster_create(2, 2);
    cluster_set_port(1, 0, PORT_BLACK_HOLE);
    run_job(2, stop_soon, NULL);
    CHECK(cluster_bytes_sent(1, 1) > LOOPING_COUNT);
}

struct late_dial {
    _Alignas(8) char handle[WEFT_NET_HANDLE_BYTES];
    _Atomic bool listens, has_connected;
};

static void dial_in_an_outage(struct rank *self)
{
    struct late_dial *shared = (struct late_dial *)self->argument;
    struct weft_instance *tcp;
    void *listener, *link = NULL;

    REQUIRE_OK(weft_instance_open("net", "tcp", NULL, &tcp));
    const struct weft_net_ops *net = tcp->ops;
    if (self->rank == 1) {
        REQUIRE_OK(net->listen(tcp->context, 0, shared->handle, &listener));
        cluster_set_port(1, 0, PORT_CUT);
        shared->listens = true;
        weft_sleep(4.5); /* the kernel gives up on a neighbour after 3 s */
        cluster_set_port(1, 0, PORT_WORKS);
        for (; !link; weft_sleep(1e-3))
            REQUIRE_OK(net->accept(listener, &link));
        AWAIT(shared->has_connected);
        return;
    }
    AWAIT(shared->listens);
    for (; !link; weft_sleep(1e-3))
        REQUIRE_OK(net->connect(tcp->context, 0, shared->handle, &link));
    shared->has_connected = true;
}

TEST(tcp_links, a_link_that_is_first_dialed_in_an_outage_is_made_after_it)
{
    cluster_create(2, 1);
    job_run((struct job){ .nranks = 2,
                          .prepare = cluster_place_rank,
                          .creates_itself = true,
                          .run = dial_in_an_outage,
                          .argument = test_shared(sizeof(struct late_dial)) });
}

static void note_rail(void *rail, const struct weft_link *link, const struct weft_net_path *path)
{
    if (link->sends)
        *(int *)rail = strcmp(path->device, "eth1") == 0;
}

/* The control messages take the other rail, so word of the departure overtakes the data. */
static void leave_with_data_under_way(struct rank *self)
{
    const enum weft_collective *call = self->argument;

    for (int32_t round = 1; round <= 2; round++) {
        int32_t data = self->rank == 0 ? round : 0;
        if (round == 2 && self->rank == 0) {
            AWAIT(progress->calls);
            weft_links_visit_paths(self->comm, note_rail, &progress->cut_rail);
            cluster_set_port(1, progress->cut_rail, PORT_BLACK_HOLE);
        } else if (round == 2) {
            progress->calls++;
            AWAIT(progress->should_stop);
        }
        if (*call == WEFT_BROADCAST)
            REQUIRE_OK(weft_broadcast(&data, &data, 1, WEFT_INT32, 0, self->comm, NULL));
        else if (self->rank == 0)
            REQUIRE_OK(weft_send(&data, 1, WEFT_INT32, 1, self->comm, NULL));
        else
            REQUIRE_OK(weft_recv(&data, 1, WEFT_INT32, 0, self->comm, NULL));
        CHECK(data == round);
    }
    REQUIRE_OK(weft_comm_destroy(self->comm));
    self->comm = NULL;
    progress->should_stop = true;
}

/* On rank 0, once rank 1 has had its first data. The rail then carries 8 KB a second. */
static void slow_down_data(const struct rank *self)
{
    AWAIT(progress->calls);
    weft_links_visit_paths(self->comm, note_rail, &progress->cut_rail);
    cluster_shell(
        0, test_format("tc qdisc replace dev eth%d root tbf rate 68kbit burst 2kb limit 200kb",
                       progress->cut_rail));
}

/* The receive has waited long by the time that the sender leaves. */
static void send_late_and_leave(struct rank *self)
{
    static const char slow_down_long_packets[] =
        "tc qdisc add dev lo root handle 1: htb default 1 && "
        "tc class add dev lo parent 1: classid 1:1 htb rate 100mbit && "
        "tc qdisc add dev lo parent 1:1 tbf rate 68kbit burst 10kb limit 200kb && "
        "tc filter add dev lo parent 1: protocol ip u32 match u16 0 0xe000 at 2 flowid 1:0";
    static char data[36000];

    REQUIRE(self->comm->layout.nhosts == 1);
    for (char round = 1; round <= 2 && self->rank == 0; round++) {
        if (round == 2) {
            AWAIT(progress->calls);
            cluster_shell(0, slow_down_long_packets);
            weft_sleep(3.5);
        }
        memset(data, round, sizeof(data));
        REQUIRE_OK(weft_send(data, sizeof(data), WEFT_INT8, 1, self->comm, NULL));
    }
    for (char round = 1; round <= 2 && self->rank == 1; round++) {
        REQUIRE_OK(weft_recv(data, sizeof(data), WEFT_INT8, 0, self->comm, NULL));
        CHECK(data[sizeof(data) - 1] == round);
        progress->calls++;
    }
    REQUIRE_OK(weft_comm_destroy(self->comm));
    self->comm = NULL;
}

/* The header comes at once, and the rest takes about 7 s. */
static void leave_with_a_put_under_way(struct rank *self)
{
    static char data[60000];
    weft_window *window;

    REQUIRE_OK(weft_comm_window_register(self->comm, data, sizeof(data), &window, 0));
    for (char round = 1; round <= 2 && self->rank == 0; round++) {
        if (round == 2)
            slow_down_data(self);
        memset(data, round, sizeof(data));
        REQUIRE_OK(
            weft_put_signal(data, sizeof(data), WEFT_INT8, 1, window, 0, 0, self->comm, NULL));
    }
    for (char round = 1; round <= 2 && self->rank == 1; round++) {
        REQUIRE_OK(weft_wait_signal(0, 0, 1, self->comm, NULL));
        CHECK(data[sizeof(data) - 1] == round);
        progress->calls++;
    }
    REQUIRE_OK(weft_comm_destroy(self->comm));
    self->comm = NULL;
}

static void restore_late(void *unused)
{
    (void)unused;
    AWAIT(progress->should_stop);
    weft_sleep(5.5);
    cluster_set_port(1, progress->cut_rail, PORT_WORKS);
}

static void depart_in_an_outage(size_t row)
{
    progress = test_shared(sizeof(*progress));
    cluster_create(2, 2);
    job_run((struct job){ .nranks = 2,
                          .settings = "{'net': {'tcp': {'merge_nics': false}}}",
                          .prepare = cluster_place_rank,
                          .run = row == 2 ? leave_with_a_put_under_way : leave_with_data_under_way,
                          .drive = row == 2 ? NULL : restore_late,
                          .argument =
                              &(enum weft_collective){ row ? WEFT_SEND_RECV : WEFT_BROADCAST } });
}

TEST(tcp_links, a_receive_that_has_waited_long_gets_the_last_data_of_a_rank_of_its_host)
{
    progress = test_shared(sizeof(*progress));
    setenv("WEFT_NET", "tcp", 1);
    cluster_create(1, 1);
    cluster_shell(0, "ip link set lo mtu 9000");
    job_run((struct job){ .nranks = 2, .prepare = cluster_place_rank, .run = send_late_and_leave });
}

TEST(tcp_links, data_may_arrive_long_after_its_sender_has_left)
{
    run_side_by_side(3, depart_in_an_outage);
}

/* Only the links for data are closed, so the error can only be the net's. */
static void lose_the_link(struct rank *self)
{
    int data = 0;

    job_try(self, (struct guarded_trial){ .trial = { .type = WEFT_INT32, .count = 1 } });
    if (self->rank == 1) {
        weft_links_free(self->comm);
        AWAIT(progress->should_stop);
    } else {
        CHECK_STATUS(weft_broadcast(&data, &data, 1, WEFT_INT32, 1, self->comm, NULL),
                     WEFT_REMOTE_ERROR);
        CHECK_HAS(weft_get_last_error(self->comm), self->argument);
        progress->should_stop = true;
    }
    weft_comm_abort(self->comm);
    self->comm = NULL;
}

TEST(tcp_links, an_error_names_both_hosts_and_the_device_also_on_a_vendors_net)
{
    static const char *const rows[][2] = { { "tcp",
                                             "node0 eth0 (10.77.0.1) to node1 eth0 (10.77.0.2)" },
                                           { "simple", "between node0 (eth0) and node1" } };

    cluster_create(2, 1);
    setenv("WEFT_COMPONENT_PATH", test_format("%s/tests/fixtures/simple", test_build_dir()), 1);
    for (size_t i = 0; i < LENGTH(rows); i++) {
        progress = test_shared(sizeof(*progress));
        setenv("WEFT_NET", rows[i][0], 1);
        job_run((struct job){ .nranks = 2,
                              .prepare = cluster_place_rank,
                              .run = lose_the_link,
                              .argument = rows[i][1] });
    }
}

/* The sender hears no reset, and unacknowledged data suspends keep-alive. */
static void send_into_silence(struct rank *self)
{
    static char data[1 << 20];
    weft_status status = WEFT_OK;

    if (self->rank == 1) {
        REQUIRE_OK(weft_recv(data, sizeof(data), WEFT_UINT8, 0, self->comm, NULL));
        cluster_set_port(1, 1, PORT_BLACK_HOLE);
        AWAIT(progress->should_stop);
    }
    while (self->rank == 0 && status == WEFT_OK)
        status = weft_send(data, sizeof(data), WEFT_UINT8, 1, self->comm, NULL);
    if (self->rank == 0) {
        CHECK_STATUS(status, WEFT_REMOTE_ERROR);
        CHECK_HAS(weft_get_last_error(self->comm), "node1");
        CHECK_HAS(weft_get_last_error(self->comm), "wait.host_timeout");
    }
    progress->should_stop = true;
    weft_comm_abort(self->comm);
    self->comm = NULL;
}

TEST(tcp_links, a_rank_that_only_sends_names_the_host_that_has_gone_silent)
{
    progress = test_shared(sizeof(*progress));
    cluster_create(2, 2);
    job_run((struct job){ .nranks = 2,
                          .settings = "{'wait': {'host_timeout': 2}, 'socket': {'ifname': 'eth1'}}",
                          .prepare = cluster_place_rank,
                          .run = send_into_silence });
}

TEST(tcp_links, the_net_suite_passes_over_two_links)
{
    cluster_create(2, 2);
    struct command_result result = cluster_run(2, "$weft verify net/tcp");
    CHECKF(result.status == 0 && !*result.err, "%.600s%s",
           strstr(result.out, "FAIL") ? strstr(result.out, "FAIL") : "", result.err);
    CHECK_HAS(result.out, "ok   the_reverse_link_works");
}

/* The first sleep closes the receiver's windows. The second outlasts the sender's communicator. */
static void receive_late(struct rank *self)
{
    static const size_t sizes[] = { 1, 16 << 20, 300000 };

    for (size_t i = 0; i < LENGTH(sizes); i++) {
        if (self->rank == 1 && i)
            weft_sleep(1.5);
        job_try(self,
                (struct guarded_trial){
                    .trial = { .kind = TRIAL_BROADCAST, .type = WEFT_UINT8, .count = sizes[i] } });
    }
}

TEST(tcp_links, a_late_receiver_is_no_failure_and_gets_all)
{
    cluster_create(2, 2);
    job_run((struct job){ .nranks = 2, .prepare = cluster_place_rank, .run = receive_late });
    CHECKF(!*test_log(), "%s", test_log());
}
