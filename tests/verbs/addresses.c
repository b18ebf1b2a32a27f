/* Ports whose address changes while a link is open, on the double. */
#include "harness/side_by_side.h"
#include "verbs/open_net.h"
#include "verbs/use_double.h"

#define FIRST_INDEX 3

static struct verbs_double *mock;

static void raise_event(struct double_device *device, enum ibv_event_type event)
{
    device->event = event;
    device->has_event = true;
}

static void add_gid(struct double_device *device, int index, uint8_t host)
{
    device->gids[index] = (struct ibv_gid_entry){
        .gid.raw = { [10] = 0xff, 0xff, 10, 1, 0, host },
        .gid_type = IBV_GID_TYPE_ROCE_V2,
    };
}

static void use_roce(void)
{
    for (int i = 0; i < DOUBLE_DEVICES; i++) {
        mock->devices[i].port.link_layer = IBV_LINK_LAYER_ETHERNET;
        mock->devices[i].gids[0].gid_type = IBV_GID_TYPE_ROCE_V2; /* the link-local one */
        add_gid(&mock->devices[i], FIRST_INDEX, (uint8_t)(1 + i));
    }
}

static void remove_gid(struct double_device *device)
{
    device->gids[FIRST_INDEX] = (struct ibv_gid_entry){ 0 };
    raise_event(device, IBV_EVENT_GID_CHANGE);
}

enum change {
    OTHER_INDEX,
    OTHER_GID,
    OTHER_LID,
    CHANGES
};

/* A message is under way in the time between the old address and the new one. */
static void change_address(const struct link_pair *pair, int port, enum change change)
{
    struct double_device *device = &mock->devices[port];
    struct message both[2] = { { .pair = pair }, { .pair = pair, .sends = true } };

    for (int i = 0; i < 2; i++)
        message_add(&both[i], 600000, 0, 7);
    REQUIRE_OK(message_step(&both[0]));
    if (change == OTHER_LID) {
        device->port.lid += 100;
        raise_event(device, IBV_EVENT_LID_CHANGE);
    } else {
        remove_gid(device);
    }
    /* Real queue pairs go on trying for much longer than this; the double's fail at once. */
    for (int polls = 0; polls < 50;
         polls++) { /* counted, since a busy CPU may give 50 ms only one */
        REQUIRE_OK(message_step(&both[0]));
        weft_sleep(0.001);
    }
    weft_sleep(0.02);
    for (double until = seconds_now() + 0.3; seconds_now() < until;)
        for (int i = 0; i < 2; i++)
            REQUIRE_OK(both[i].done ? WEFT_OK : message_step(&both[i]));
    if (change != OTHER_LID) {
        add_gid(device, FIRST_INDEX + 2, (uint8_t)(change == OTHER_GID ? 101 + port : 1 + port));
        raise_event(device, IBV_EVENT_GID_CHANGE);
    }
    messages_finish(both, 2);
    message_expect(&both[0], 0, 600000, 7);
    for (int i = 0; i < 2; i++)
        message_free(&both[i]);
}

/* The sender has port 0 and the receiver port 1, and perhaps ports 2 and 3 beside them. */
static void outlive_a_change(size_t row)
{
    enum change change = row % CHANGES;
    int port = (int)(row / CHANGES % 2);
    int width = 1 + (int)(row / CHANGES / 2);
    int devices[2];

    if (change != OTHER_LID)
        use_roce();
    struct net net = open_net(row % 2 ? "ibcast" : "ib");
    for (int end = 0; end < 2; end++)
        REQUIRE_OK(net.ops->fuse(net.context, width, (int[]){ end, end + 2 }, &devices[end]));
    struct link_pair pair = pair_between(&net, 1, devices[0], 0, devices[1]);
    pair_transfer(&pair, 600000);
    change_address(&pair, port, change);

    uint64_t before = mock->bytes_written[0];
    for (double until = seconds_now() + 10; mock->bytes_written[0] - before < 100000;) {
        pair_transfer(&pair, 600000);
        if (!CHECKF(seconds_now() < until, "row %zu: the rail is not back", row))
            break;
    }
    struct message received = gpu_receive(mock, &pair, 600000);
    CHECK(gpu_flush(&received));
    pair_close(&pair);
    CHECK(!mock->qps);
}

TEST(verbs_addresses, a_change_at_either_end_costs_no_byte_and_no_rail)
{
    mock = use_verbs_double();
    run_side_by_side(CHANGES * 2 * 2, outlive_a_change);
}

TEST(verbs_addresses, a_flush_waits_for_the_only_rail_to_return)
{
    mock = use_verbs_double();
    use_roce();
    struct net net = open_net("ib");
    struct link_pair pair = pair_between(&net, 1, 0, 0, 1);
    struct message received = gpu_receive(mock, &pair, 600000);
    struct message more[2] = { { .pair = &pair }, { .pair = &pair, .sends = true } };

    remove_gid(&mock->devices[1]);
    REQUIRE_OK(net.ops->flush(pair.recv, 1, received.data, received.bytes, received.regions,
                              &received.request));
    received.done = false;
    for (double until = seconds_now() + 0.1; seconds_now() < until;)
        REQUIRE(message_step(&received) == WEFT_OK && !received.done);
    add_gid(&mock->devices[1], FIRST_INDEX, 102);
    for (int i = 0; i < 2; i++)
        message_add(&more[i], 100, 0, 1);
    messages_finish(more, 2);
    messages_finish(&received, 1);
    CHECK(memcmp(received.data[0], (char *)received.data[0] + 1, 599999) == 0 &&
          *(char *)received.data[0]);
    REQUIRE_OK(net.ops->deregister_memory(pair.recv, received.regions[0]));
    for (int i = 0; i < 2; i++)
        message_free(&more[i]);
    pair_close(&pair);
}

TEST(verbs_addresses, one_that_stays_away_fails_the_link_at_the_host_timeout)
{
    mock = use_verbs_double();
    use_roce();
    setenv("WEFT_WAIT_HOST_TIMEOUT", "2", 1);
    struct net net = open_net("ib");
    struct link_pair pair = pair_between(&net, 1, 0, 0, 1);
    struct message receive = { .pair = &pair };

    remove_gid(&mock->devices[1]);
    message_add(&receive, 100, 0, 0);
    message_expect_failure(&receive, WEFT_REMOTE_ERROR);
    CHECK_HAS(weft_get_last_error(NULL), "no rail is left after 2 s (wait.host_timeout)");
    CHECK_HAS(weft_get_last_error(NULL), "mock_1:1 (10.1.0.2)");
    message_free(&receive);
    pair_close(&pair);
}
