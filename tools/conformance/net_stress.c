/* Many links, messages, regions and threads at once. */
#include <pthread.h>
#include <unistd.h>

#include "conformance/net.h"
#include "conformance/resources.h"

static void reconnects_without_a_leak(const struct net *net)
{
    struct link_pair pairs[10];

    for (size_t round = 0; round < net_rounds(net, 3, 100); round++) {
        for (size_t i = 0; i < LENGTH(pairs); i++)
            pairs[i] = pair_connect(net);
        pairs_transfer(pairs, LENGTH(pairs), 1, 4096);
        for (size_t i = LENGTH(pairs); i-- > 0;)
            pair_close(&pairs[i]);
    }
}

static void holds_receives_on_many_links_before_any_send(const struct net *net)
{
    size_t links = net_rounds(net, 4, 32);
    size_t each = links * WEFT_NET_MAX_REQUESTS;
    struct link_pair pairs[32];
    struct message *messages = calloc(2 * each, sizeof(*messages));

    REQUIRE(messages);
    for (size_t i = 0; i < links; i++)
        pairs[i] = pair_connect(net);
    for (size_t i = 0; i < 2 * each; i++) {
        messages[i] = (struct message){ .pair = &pairs[i % each / WEFT_NET_MAX_REQUESTS],
                                        .sends = i >= each };
        message_add(&messages[i], 256, 0, (unsigned)(i % each));
        if (i < each)
            REQUIRE(message_step(&messages[i]) == WEFT_OK && messages[i].posted);
    }
    net_barrier(net);
    messages_finish(messages, 2 * each);
    for (size_t i = 0; i < 2 * each; i++) {
        message_expect(&messages[i], 0, 256, (unsigned)(i % each));
        message_free(&messages[i]);
    }
    for (size_t i = 0; i < links; i++)
        pair_close(&pairs[i]);
    free(messages);
}

static void drains_burst_after_burst(const struct net *net)
{
    struct link_pair pair = pair_connect(net);

    for (size_t round = 0; round < net_rounds(net, 20, 100); round++)
        pairs_transfer(&pair, 1, 32, 256);
    pairs_transfer(&pair, 1, 8, net_rounds(net, 1 << 20, 16 << 20));
    pair_close(&pair);
}

static void a_send_waits_for_a_late_receiver(const struct net *net)
{
    struct link_pair pair = pair_connect(net);
    struct message both[2] = { { .pair = &pair }, { .pair = &pair, .sends = true } };

    for (int i = 0; i < 2; i++)
        message_add(&both[i], 4096, 0, 8);
    for (double until = seconds_now() + 0.2; seconds_now() < until; usleep(1000))
        REQUIRE_OK(message_step(&both[1]));
    messages_finish(both, 2);
    message_expect(&both[0], 0, 4096, 8);
    for (int i = 0; i < 2; i++)
        message_free(&both[i]);
    pair_close(&pair);
}

static void releases_many_regions_in_any_order(const struct net *net)
{
    enum {
        REGIONS = 512,
        PAGE = 4096
    };
    struct link_pair pair = pair_connect(net);
    char *pages = aligned_alloc(PAGE, (size_t)REGIONS * PAGE);
    void *regions[REGIONS];
    void *again;

    REQUIRE(pages);
    for (size_t stride = REGIONS - 1; pair.recv && stride > 100; stride -= 210) {
        for (size_t i = 0; i < REGIONS; i++)
            REQUIRE_OK(net->ops->register_memory(pair.recv, pages + i * PAGE, PAGE,
                                                 WEFT_MEMORY_HOST, &regions[i]));
        for (size_t i = 0; i < REGIONS - 1; i++)
            REQUIRE_OK(net->ops->deregister_memory(pair.recv, regions[(i + 1) * stride % REGIONS]));
        /* Where regions are shared, the one that is left must still be found. */
        struct resources before = resources_held();
        REQUIRE_OK(net->ops->register_memory(pair.recv, pages + 8, 8, WEFT_MEMORY_HOST, &again));
        CHECK(!net->properties.shares_regions || strcmp(before.rdma, resources_held().rdma) == 0);
        REQUIRE_OK(net->ops->deregister_memory(pair.recv, again));
        REQUIRE_OK(net->ops->deregister_memory(pair.recv, regions[0]));
    }
    free(pages);
    pair_close(&pair);
}

static void carries_sizes_around_each_boundary(const struct net *net)
{
    static const size_t boundaries[] = { 128, 256, 1024, 4096, 8192, 65536, 1 << 20 };
    struct link_pair pair = pair_connect(net);

    pair_transfer(&pair, 1);
    for (size_t i = 0; i < LENGTH(boundaries); i++)
        for (size_t bytes = boundaries[i] - 2; bytes <= boundaries[i] + 2; bytes++)
            pairs_transfer(&pair, 1, net_rounds(net, bytes < 10000 ? 3 : 1, 10), bytes);
    pair_close(&pair);
}

/* Links from every rank in @p senders to every other in @p receivers, a bit each. */
static void exchange(const struct net *net, unsigned senders, unsigned receivers, size_t rounds,
                     size_t bytes)
{
    struct link_pair pairs[NET_RANKS * NET_RANKS];
    size_t count = 0;

    for (int from = 0; from < NET_RANKS; from++)
        for (int to = 0; to < NET_RANKS; to++)
            if (from != to && senders >> from & 1 && receivers >> to & 1)
                pairs[count++] = pair_between(net, from, 0, to, 0);
    for (size_t round = 0; round < rounds; round++)
        pairs_transfer(pairs, count, 1, bytes + round);
    while (count)
        pair_close(&pairs[--count]);
}

static void four_ranks_fan_in(const struct net *net)
{
    exchange(net, 0xe, 0x1, net_rounds(net, 100, 1000), 4096);
}

/* Messages that net_ibcast sends whole, then ones that it splits. */
static void four_ranks_fan_in_over_4_qps(const struct net *net)
{
    exchange(net, 0xe, 0x1, net_rounds(net, 20, 100), 4096);
    exchange(net, 0xe, 0x1, net_rounds(net, 3, 100), (size_t)4 * 65536);
}

static void four_ranks_fan_out(const struct net *net)
{
    exchange(net, 0x1, 0xe, 100, 4096);
}

static void four_ranks_all_to_all(const struct net *net)
{
    exchange(net, 0xf, 0xf, 50, 4096);
}

static void both_directions_at_once(const struct net *net)
{
    exchange(net, 0x3, 0x3, 50, 4096);
}

static void *drive_own_link(void *pair)
{
    for (size_t i = 0; i < 25; i++)
        pair_transfer(pair, 1 + i * 1500);
    return NULL;
}

static void each_link_may_have_its_own_thread(const struct net *net)
{
    struct link_pair pairs[4];
    pthread_t threads[LENGTH(pairs)];

    for (size_t i = 0; i < LENGTH(pairs); i++)
        pairs[i] = pair_connect(net);
    pair_transfer(pairs, 1);
    for (size_t i = 0; i < LENGTH(pairs); i++)
        REQUIRE(pthread_create(&threads[i], NULL, drive_own_link, &pairs[i]) == 0);
    for (size_t i = 0; i < LENGTH(pairs); i++)
        pthread_join(threads[i], NULL);
    for (size_t i = 0; i < LENGTH(pairs); i++)
        pair_close(&pairs[i]);
}

#define AROUND_BOUNDARIES(label, json)                                                             \
    NET_CASE_WITH(label, carries_sizes_around_each_boundary, NET_RDMA, json)

const struct conformance_case net_stress_cases[] = {
    NET_CASE(reconnects_without_a_leak, 0),
    NET_CASE(holds_receives_on_many_links_before_any_send, 0),
    NET_CASE(drains_burst_after_burst, 0),
    NET_CASE(a_send_waits_for_a_late_receiver, 0),
    NET_CASE(releases_many_regions_in_any_order, NET_REGISTERS),
    NET_CASE(carries_sizes_around_each_boundary, 0),
    AROUND_BOUNDARIES("carries_them_with_adaptive_routing", "\"adaptive_routing\": 1"),
    AROUND_BOUNDARIES("carries_them_with_inline_cts", "\"inline_cts\": true"),
    AROUND_BOUNDARIES("carries_them_split_over_8_qps",
                      "\"qps_per_connection\": 8, \"split_data\": true"),
    AROUND_BOUNDARIES("carries_them_whole_over_4_qps",
                      "\"qps_per_connection\": 4, \"split_data\": false"),
    NET_CASE(four_ranks_fan_in, 0),
    NET_CASE_WITH("four_ranks_fan_in_over_4_qps", four_ranks_fan_in_over_4_qps, NET_RDMA,
                  "\"qps_per_connection\": 4, \"split_data\": true"),
    NET_CASE(four_ranks_fan_out, 0),
    NET_CASE(four_ranks_all_to_all, 0),
    NET_CASE(both_directions_at_once, 0),
    NET_CASE(each_link_may_have_its_own_thread, 0),
    { 0 },
};
