/* The contract of weft/net.h that every net component keeps. */
#include <stdio.h>
#include <unistd.h>

#include "conformance/net.h"

static void describes_its_devices(const struct net *net)
{
    struct weft_net_properties each;
    const char *first_name = net->properties.name;
    char copy[256];

    REQUIRE(net->devices > 0 && first_name);
    snprintf(copy, sizeof(copy), "%s", first_name);
    for (int device = 0; device < net->devices; device++) {
        each = (struct weft_net_properties){ .size = sizeof(each) };
        REQUIRE_OK(net->ops->properties(net->context, device, &each));
        CHECK(each.name && *each.name);
        CHECK(each.speed > 0);
        CHECK(each.memory & WEFT_MEMORY_HOST);
        CHECK(each.max_recvs >= 1 && each.max_recvs <= WEFT_NET_MAX_RECVS);
        CHECK(each.max_bytes >= 1U << 30);
        CHECK(each.max_links >= 0);
        CHECK(each.member_count >= 0 && each.member_count <= WEFT_NET_MAX_MEMBERS);
    }
    CHECKF(strcmp(copy, first_name) == 0, "a later call changed the name of device 0");
    CHECK_STATUS(net->ops->properties(net->context, net->devices + 100, &each), WEFT_INVALID_USAGE);
    CHECK_STATUS(net->ops->properties(net->context, -1, &each), WEFT_INVALID_USAGE);
}

/*
 * Between hosts, the numbers may name ports that do not reach each other: `weft perf links` tells.
 */
static void every_device_carries_messages(const struct net *net)
{
    net_require_everywhere(net, !net->comm);
    for (int device = 0; device < net->devices; device++) {
        struct link_pair pair = pair_between(net, 1, device, 0, device);
        pairs_transfer(&pair, 1, 2, 70000);
        pair_close(&pair);
    }
}

static void listeners_are_distinct_and_never_block(const struct net *net)
{
    char handles[4][WEFT_NET_HANDLE_BYTES] = { { 0 } };
    void *listeners[4];

    for (int i = 0; i < 4; i++) {
        void *link = &link;
        REQUIRE_OK(net->ops->listen(net->context, 0, handles[i], &listeners[i]));
        REQUIRE_OK(net->ops->accept(listeners[i], &link));
        CHECK(link == NULL);
        for (int j = 0; j < i; j++)
            CHECK(memcmp(handles[i], handles[j], WEFT_NET_HANDLE_BYTES) != 0);
    }
    for (int i = 0; i < 4; i++)
        net->ops->close_listen(listeners[i]);
}

static void refuses_a_foreign_handle(const struct net *net)
{
    char handle[WEFT_NET_HANDLE_BYTES];
    void *link = NULL;

    memset(handle, 0xff, sizeof(handle));
    CHECK_STATUS(net->ops->connect(net->context, 0, handle, &link), WEFT_INTERNAL_ERROR);
    CHECK(link == NULL);
}

static void a_connect_can_be_given_up(const struct net *net)
{
    char handle[WEFT_NET_HANDLE_BYTES];
    void *listener;
    void *link = NULL;

    REQUIRE_OK(net->ops->listen(net->context, 0, handle, &listener));
    REQUIRE_OK(net->ops->connect(net->context, 0, handle, &link));
    if (!link)
        net->ops->cancel_connect(net->context, handle);
    net->ops->close_send(link);
    net->ops->close_listen(listener);
}

static void connect_to_a_closed_listener(const struct net *net)
{
    char handle[WEFT_NET_HANDLE_BYTES];
    weft_status status = WEFT_OK;
    void *listener;
    void *link = NULL;

    REQUIRE_OK(net->ops->listen(net->context, 0, handle, &listener));
    net->ops->close_listen(listener);
    for (double until = seconds_now() + 30; status == WEFT_OK && !link && seconds_now() < until;)
        status = net->ops->connect(net->context, 0, handle, &link);
    CHECK_STATUS(status, WEFT_REMOTE_ERROR);
}

static void a_closed_listener_is_an_error(const struct net *net)
{
    connect_to_a_closed_listener(net);
    /* Listeners may share a socket, which a link then keeps open. */
    struct link_pair pair = pair_connect(net);
    connect_to_a_closed_listener(net);
    pair_close(&pair);
}

static void closes_null_unused_and_busy_links(const struct net *net)
{
    net->ops->close_send(NULL);
    net->ops->close_recv(NULL);
    net->ops->close_listen(NULL);
    struct link_pair pair = pair_connect(net);
    pair_close(&pair);

    pair = pair_connect(net);
    struct message untested = { .pair = &pair };
    message_add(&untested, 4096, 0, 0);
    REQUIRE_OK(message_step(&untested));
    net_barrier(net);
    message_free(&untested);
    pair_close(&pair);
}

static void carries_every_size(const struct net *net)
{
    static const size_t sizes[] = { 0,     1,     15,     16,      17,       64,
                                    127,   129,   1024,   4097,    8191,     8192,
                                    16384, 65537, 262144, 1 << 20, 16 << 20, 64 << 20 };
    struct link_pair pair = pair_connect(net);

    for (size_t i = 0; i < LENGTH(sizes) - !net->subject->thorough; i++)
        pair_transfer(&pair, sizes[i]);
    for (size_t i = 0; i < net_rounds(net, 300, 70000); i++)
        pair_transfer(&pair, i * 37 % 3000);
    pair_close(&pair);
}

static void reports_a_short_send_and_cuts_a_long_one(const struct net *net)
{
    static const struct {
        size_t sent, room, arrives;
    } rows[] = { { 100, 4096, 100 }, { 0, 64, 0 }, { 65536, 4096, 4096 }, { 10, 0, 0 } };
    struct link_pair pair = pair_connect(net);

    for (size_t i = 0; i < LENGTH(rows); i++) {
        struct message both[2] = { { .pair = &pair }, { .pair = &pair, .sends = true } };
        message_add(&both[0], rows[i].room, 0, 0);
        message_add(&both[1], rows[i].sent, 0, 5);
        messages_finish(both, 2);
        message_expect(&both[0], 0, rows[i].arrives, 5);
        message_free(&both[0]);
        message_free(&both[1]);
        pair_transfer(&pair, 300);
    }
    pair_close(&pair);
}

static void holds_a_full_queue_and_tests_in_any_order(const struct net *net)
{
    const size_t depth = WEFT_NET_MAX_REQUESTS;
    struct message *messages = calloc(2 * depth, sizeof(*messages));
    struct link_pair pair = pair_connect(net);

    REQUIRE(messages);
    for (size_t i = 0; i < 2 * depth; i++) {
        messages[i] = (struct message){ .pair = &pair, .sends = i >= depth };
        message_add(&messages[i], 1 + i % depth * 11, 0, (unsigned)(i % depth));
    }
    for (size_t i = 0; i < depth; i++) {
        REQUIRE_OK(message_step(&messages[i]));
        CHECK(messages[i].posted);
    }
    /* The newest receive alone is tested until it is done. */
    messages_finish(messages + depth - 1, depth + 1);
    for (size_t i = depth; i-- > 0;) {
        messages_finish(&messages[i], 1);
        message_expect(&messages[i], 0, 1 + i * 11, (unsigned)i);
    }
    for (size_t i = 0; i < 2 * depth; i++)
        message_free(&messages[i]);
    pair_close(&pair);
    free(messages);
}

static void matches_grouped_receives_by_tag(const struct net *net)
{
    int width = net->properties.max_recvs;
    struct link_pair pair = pair_connect(net);

    for (int round = 0; round < (int)net_rounds(net, 18, 255); round++) {
        struct message messages[1 + WEFT_NET_MAX_RECVS] = { { .pair = &pair } };
        for (int i = 0; i < width; i++) {
            int tag = (round % 2 ? width - 1 - i + round : i + round) % width;
            message_add(&messages[0], 1U << 17, i, 0);
            messages[1 + i] = (struct message){ .pair = &pair, .sends = true };
            message_add(&messages[1 + i], (size_t)1 << (tag + round) % 18, tag, (unsigned)tag);
        }
        messages_finish(messages, 1 + (size_t)width);
        for (int i = 0; i < width; i++)
            message_expect(&messages[0], i, (size_t)1 << (i + round) % 18, (unsigned)i);
        for (int i = 0; i <= width; i++)
            message_free(&messages[i]);
    }
    pair_close(&pair);
}

static void refuses_too_wide_a_receive(const struct net *net)
{
    void *none[WEFT_NET_MAX_RECVS + 1] = { 0 };
    size_t bytes[WEFT_NET_MAX_RECVS + 1] = { 0 };
    int tags[WEFT_NET_MAX_RECVS + 1] = { 0 };
    struct link_pair pair = pair_connect(net);
    void *request = NULL;

    if (pair.recv)
        CHECK_STATUS(net->ops->recv(pair.recv, net->properties.max_recvs + 1, none, bytes, tags,
                                    none, &request),
                     WEFT_INTERNAL_ERROR);
    pair_close(&pair);
}

static void expect_no_delivery(const struct net *net, int other_tag)
{
    struct link_pair pair = pair_connect(net);
    struct message recv = { .pair = &pair };
    struct message send = { .pair = &pair, .sends = true };
    weft_status status = WEFT_OK;

    message_add(&recv, 64, 1, 0);
    message_add(&send, 64, other_tag, 0);
    for (double until = seconds_now() + 0.1; status == WEFT_OK && seconds_now() < until;
         usleep(200)) {
        REQUIRE_OK(message_step(&send));
        status = message_step(&recv);
    }
    if (pair.recv && CHECKF(!recv.done, "a receive of tag 0x1 took a send of tag %#x", other_tag)) {
        CHECK_STATUS(status, status == WEFT_OK ? WEFT_OK : WEFT_INVALID_USAGE);
        message_expect(&recv, 0, 0, 0);
    }
    net_barrier(net);
    message_free(&recv);
    message_free(&send);
    pair_close(&pair);
}

static void delivers_nothing_under_another_tag(const struct net *net)
{
    expect_no_delivery(net, 2);
    expect_no_delivery(net, 1 << 30 | 1);
}

static void a_finished_send_outlives_its_link(const struct net *net)
{
    struct link_pair pair = pair_connect(net);
    struct message recv = { .pair = &pair };
    struct message send = { .pair = &pair, .sends = true };

    message_add(&recv, 2000, 0, 0);
    message_add(&send, 2000, 0, 9);
    REQUIRE_OK(message_step(&recv));
    messages_finish(&send, 1);
    message_free(&send);
    net->ops->close_send(pair.send);
    pair.send = NULL;
    net_barrier(net);
    messages_finish(&recv, 1);
    message_expect(&recv, 0, 2000, 9);
    message_free(&recv);
    pair_close(&pair);
}

static void a_receive_from_a_closed_link_fails(const struct net *net)
{
    struct link_pair pair = pair_connect(net);
    struct message recv = { .pair = &pair };

    net->ops->close_send(pair.send);
    pair.send = NULL;
    message_add(&recv, 64, 0, 0);
    message_expect_failure(&recv, WEFT_REMOTE_ERROR);
    message_free(&recv);
    pair_close(&pair);
}

static void registers_again_and_refuses_null(const struct net *net)
{
    static char buffer[3 * 4096];
    struct link_pair pair = pair_connect(net);
    void *link = pair.recv ? pair.recv : pair.send;
    void *regions[3] = { NULL };

    for (int round = 0; link && round < 50; round++) {
        for (int i = 0; i < 3; i++)
            REQUIRE_OK(net->ops->register_memory(link, buffer + (i == 2 ? 5000 : 0),
                                                 i == 2 ? 10 : sizeof(buffer), WEFT_MEMORY_HOST,
                                                 &regions[i]));
        for (int i = 0; i < 3; i++)
            CHECK_STATUS(net->ops->deregister_memory(link, regions[(i + round) % 3]), WEFT_OK);
    }
    CHECK(!link ||
          net->ops->register_memory(link, NULL, 4096, WEFT_MEMORY_HOST, regions) != WEFT_OK);
    CHECK(!link || net->ops->deregister_memory(link, NULL) == WEFT_OK);
    pair_transfer(&pair, 4096);
    pair_close(&pair);
}

static void flush_each(const struct net *net, bool must_read_back)
{
    struct link_pair pair = pair_connect(net);

    for (size_t round = 0; round < 50; round++) {
        struct message both[2] = { { .pair = &pair }, { .pair = &pair, .sends = true } };
        struct message *recv = both;
        message_add(&both[0], 4096, 0, 0);
        message_add(&both[1], round % 10 ? 4096 : 0, 0, 3);
        messages_finish(both, 2);
        if (pair.recv) {
            REQUIRE_OK(net->ops->flush(pair.recv, 1, recv->data, recv->moved, recv->regions,
                                       &recv->request));
            CHECK(recv->moved[0] ? recv->request || !must_read_back : !recv->request);
            recv->done = !recv->request;
            messages_finish(recv, 1);
        }
        message_expect(recv, 0, both[1].bytes[0], 3);
        message_free(&both[0]);
        message_free(&both[1]);
    }
    pair_close(&pair);
}

static void flushes_what_it_has_received(const struct net *net)
{
    flush_each(net, false);
}

static void flushes_by_reading_back(const struct net *net)
{
    flush_each(net, true);
}

const struct conformance_case net_general_cases[] = {
    NET_CASE(describes_its_devices, 0),
    NET_CASE(every_device_carries_messages, 0),
    NET_CASE(listeners_are_distinct_and_never_block, 0),
    NET_CASE(refuses_a_foreign_handle, 0),
    NET_CASE(a_connect_can_be_given_up, NET_CANCELS),
    NET_CASE(a_closed_listener_is_an_error, 0),
    NET_CASE(closes_null_unused_and_busy_links, 0),
    NET_CASE(carries_every_size, 0),
    NET_CASE(reports_a_short_send_and_cuts_a_long_one, 0),
    NET_CASE(holds_a_full_queue_and_tests_in_any_order, 0),
    NET_CASE(matches_grouped_receives_by_tag, 0),
    NET_CASE(refuses_too_wide_a_receive, 0),
    NET_CASE(delivers_nothing_under_another_tag, 0),
    NET_CASE(a_finished_send_outlives_its_link, 0),
    NET_CASE(a_receive_from_a_closed_link_fails, 0),
    NET_CASE(registers_again_and_refuses_null, NET_REGISTERS),
    NET_CASE(flushes_what_it_has_received, NET_FLUSHES),
    NET_CASE_WITH("flushes_by_reading_back", flushes_by_reading_back, NET_FLUSHES | NET_RDMA,
                  "\"flush_disable\": false"),
    { 0 },
};
