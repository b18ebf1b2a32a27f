/* Rails that are slow to connect, fail and come back, on the double. */
#include "verbs/open_net.h"
#include "verbs/use_double.h"

TEST(verbs, a_neighbour_that_is_slow_to_resolve_is_waited_for_without_blocking)
{
    struct verbs_double *mock = use_verbs_double();
    char handle[WEFT_NET_HANDLE_BYTES];
    void *listener;
    void *link;

    setenv("NCCL_IB_MQP_RETRY_CNT", "3", 1);
    setenv("NCCL_IB_MQP_RETRY_SLEEP_MSEC", "1", 1);
    struct net net = open_net("ibcast");
    mock->devices[0].neighbour_timeouts = mock->devices[1].neighbour_timeouts = 3;
    struct link_pair pair = pair_between(&net, 1, 1, 0, 0);
    pair_transfer(&pair, 300000);
    pair_close(&pair);
    mock->devices[0].neighbour_timeouts = 4;
    CHECK_FAILS(try_link(&net, 0, 1), WEFT_REMOTE_ERROR, "cannot connect (Connection timed out)");

    setenv("NCCL_IB_MQP_RETRY_SLEEP_MSEC", "60000", 1);
    net = open_net("ib");
    mock->devices[0].neighbour_timeouts = 2;
    REQUIRE_OK(net.ops->listen(net.context, 1, handle, &listener));
    double start = seconds_now();
    for (int calls = 0; calls < 100; calls += mock->devices[0].neighbour_timeouts < 2) {
        REQUIRE_OK(net.ops->connect(net.context, 0, handle, &link));
        REQUIRE_OK(net.ops->accept(listener, &link));
    }
    CHECK(mock->devices[0].neighbour_timeouts == 1 && seconds_now() - start < 30);
    net.ops->cancel_connect(net.context, handle);
    net.ops->close_listen(listener);
    CHECK(!mock->qps);
}

/* Until @p port has carried a share of a message again. */
static void await_recovery(const struct verbs_double *mock, const struct link_pair *pair, int port)
{
    double until = seconds_now() + 10;
    uint64_t before;

    do {
        before = mock->bytes_written[port];
        pair_transfer(pair, 600000);
        REQUIRE(seconds_now() < until);
    } while (mock->bytes_written[port] - before < 100000);
}

TEST(verbs, a_rail_that_does_not_resolve_holds_up_no_other_and_joins_later)
{
    struct verbs_double *mock = use_verbs_double();

    setenv("NCCL_IB_MQP_RETRY_SLEEP_MSEC", "1", 1);
    struct net net = open_net("ib");
    mock->devices[1].neighbour_timeouts = 1000;
    struct link_pair pair = pair_connect_fused(&net, 2);
    CHECK(mock->devices[1].neighbour_timeouts > 990);
    pair_transfer(&pair, 600000);
    mock->devices[1].neighbour_timeouts = 1;
    await_recovery(mock, &pair, 1);
    pair_close(&pair);
}

static void lose_and_regain_a_rail(struct verbs_double *mock)
{
    struct net net = open_net("ib");
    struct link_pair pair = pair_connect_fused(&net, 2);
    int qps = mock->qps;

    for (int round = 0; round < 4; round++) {
        struct double_device *device = &mock->devices[round % 2];
        device->port.state = IBV_PORT_DOWN;
        pair_transfer(&pair, 600000);
        device->port.state = IBV_PORT_ACTIVE;
        await_recovery(mock, &pair, round % 2);
        /* The receiver's end comes back by itself, perhaps a little later. */
        for (double until = seconds_now() + 10; mock->qps != qps; pair_transfer(&pair, 1))
            REQUIRE(seconds_now() < until);
    }
    pair_close(&pair);
    CHECK(!mock->qps);
}

TEST(verbs, a_rail_comes_back_where_a_failed_queue_pair_cannot_be_reset)
{
    struct verbs_double *mock = use_verbs_double();

    setenv("NCCL_IB_RETURN_ASYNC_EVENTS", "0", 1);
    mock->like_irdma = true;
    lose_and_regain_a_rail(mock);
}

TEST(verbs, a_rail_fails_over_where_its_loss_is_also_a_fatal_event)
{
    struct verbs_double *mock = use_verbs_double();

    mock->like_irdma = true;
    lose_and_regain_a_rail(mock);
}

TEST(verbs, a_flush_that_fails_moves_to_another_rail_and_its_own_comes_back)
{
    struct verbs_double *mock = use_verbs_double();
    struct net net = open_net("ib");
    struct link_pair pair = pair_connect_fused(&net, 2);

    /* The first short message goes whole over port 0. */
    struct message received = gpu_receive(mock, &pair, 100);
    mock->devices[1].port.state = IBV_PORT_DOWN;
    CHECK(gpu_flush(&received));
    CHECK_HAS(test_log(), "the rail from mock_1:1");
    mock->devices[1].port.state = IBV_PORT_ACTIVE;
    await_recovery(mock, &pair, 1);
    for (double until = seconds_now() + 10; mock->qps != 4 + 1; pair_transfer(&pair, 1))
        REQUIRE(seconds_now() < until); /* both ends' data QPs, and port 0's for flushing */
    received = gpu_receive(mock, &pair, 600000);
    CHECK(gpu_flush(&received));

    received = gpu_receive(mock, &pair, 100);
    mock->devices[0].port.state = mock->devices[1].port.state = IBV_PORT_DOWN;
    REQUIRE_OK(net.ops->flush(pair.recv, 1, received.data, received.bytes, received.regions,
                              &received.request));
    received.done = false;
    message_expect_failure(&received, WEFT_REMOTE_ERROR);
    CHECK_HAS(weft_get_last_error(NULL), "no rail is left");
    REQUIRE_OK(net.ops->deregister_memory(pair.recv, received.regions[0]));
    pair_close(&pair);
}

static struct link_pair pair_with_standbys(const struct net *net, const int sender[2],
                                           const int receiver[2])
{
    int devices[2];

    REQUIRE_OK(net->ops->bond(net->context, 2, 1, sender, &devices[0]));
    REQUIRE_OK(net->ops->bond(net->context, 2, 1, receiver, &devices[1]));
    return pair_between(net, 1, devices[0], 0, devices[1]);
}

/* A port of the double is at both ends, so its loss is that of a switch with all its ports. */
TEST(verbs, standbys_outlast_any_one_switch_whichever_ports_the_ends_have)
{
    struct verbs_double *mock = use_verbs_double();
    struct net net = open_net("ib");

    mock->device_count = 4;
    for (int row = 0; row < 4 * 4 * 4; row++) {
        int receiver[2] = { row % 4, row / 4 % 4 };
        if (receiver[0] == receiver[1] || (row / 16 != 0 && row / 16 != receiver[0]))
            continue;
        struct link_pair pair = pair_with_standbys(&net, (int[]){ 0, 1 }, receiver);
        pair_transfer(&pair, 100);
        mock->devices[row / 16].port.state = IBV_PORT_DOWN;
        pairs_transfer(&pair, 1, 4, 70000);
        mock->devices[row / 16].port.state = IBV_PORT_ACTIVE;
        pair_close(&pair);
    }
    CHECK(!mock->qps && !mock->mrs);
}

TEST(verbs, a_standby_that_is_dead_or_cannot_register_harms_no_link_until_it_is_needed)
{
    struct verbs_double *mock = use_verbs_double();
    struct net net = open_net("ib");
    struct link_pair pair = pair_with_standbys(&net, (int[]){ 0, 1 }, (int[]){ 0, 1 });
    struct message both[2] = { { .pair = &pair }, { .pair = &pair, .sends = true } };

    for (int i = 0; i < 2; i++)
        message_add(&both[i], 70000, 0, 1);
    mock->max_mr_bytes = 1;
    mock->devices[0].port.state = IBV_PORT_DOWN;
    AWAIT(message_step(&both[0]) != WEFT_OK || message_step(&both[1]) != WEFT_OK);
    CHECK_HAS(weft_get_last_error(NULL), "the standby cannot register a buffer");
    for (int i = 0; i < 2; i++)
        message_free(&both[i]);
    pair_close(&pair);

    mock->max_mr_bytes = 0;
    mock->devices[0].port.state = IBV_PORT_ACTIVE;
    for (int link = 0; link < 2; link++) {
        pair = pair_with_standbys(&net, (int[]){ 0, 1 }, (int[]){ 0, 1 });
        mock->devices[1].event = IBV_EVENT_DEVICE_FATAL;
        mock->devices[1].has_event = true;
        for (double until = seconds_now() + 0.1; seconds_now() < until;)
            pair_transfer(&pair, 70000);
        pair_close(&pair);
    }
}
