/* Slow, refusing and broken queue pairs, in a build that can inject them. */
#include "conformance/net.h"

#define FOUR_QPS "\"qps_per_connection\": 4"
/* A shorter timeout expires on a busy emulator, and Soft-RoCE may garble what it sends again. */
#define QUICK "\"timeout\": 18, \"retry_count\": 1"

static struct weft_cast_state state_of(const struct link_pair *pair)
{
    struct weft_cast_state state = { .size = sizeof(state) };

    if (pair->send)
        REQUIRE_OK(pair->net->cast->get_state(pair->send, &state));
    return state;
}

static void expect_both_ends_to_fail(struct link_pair *pair, weft_status sender_gets)
{
    struct message recv = { .pair = pair };
    struct message send = { .pair = pair, .sends = true };

    message_add(&recv, 1 << 20, 0, 0);
    message_add(&send, 1 << 20, 0, 1);
    message_step(&recv);
    message_expect_failure(&send, sender_gets);
    message_expect_failure(&recv, WEFT_REMOTE_ERROR);
    message_free(&recv);
    message_free(&send);
}

static void an_error_fails_its_own_link_and_no_other(const struct net *net)
{
    struct link_pair bystander = pair_connect(net);

    for (int refusing = 1; refusing <= 4; refusing += 3) {
        struct link_pair pair = pair_connect(net);
        for (int qp = 0; pair.send && qp < refusing; qp++)
            REQUIRE_OK(net->faults->refuse(pair.send, qp));
        expect_both_ends_to_fail(&pair, WEFT_SYSTEM_ERROR);
        CHECK(!pair.send || net->faults->fatal_count(pair.send) == 1);
        pair_close(&pair);

        pair = pair_connect(net);
        pairs_transfer((struct link_pair[]){ pair, bystander }, 2, 20, 4096);
        pair_close(&pair);
    }
    pair_close(&bystander);
}

static void a_delayed_qp_loses_its_share_and_no_data(const struct net *net)
{
    struct link_pair pair = pair_connect(net);

    CHECK(!pair.send || net->faults->delay(pair.send, 0, 50000) == WEFT_OK);
    for (size_t i = 0; i < net_rounds(net, 100, 500); i++)
        pair_transfer(&pair, 4096);
    struct weft_cast_state state = state_of(&pair);
    CHECKF(!pair.send || (state.qps[0].tokens < 15 && state.qps[0].rtt_ns > 40000000),
           "it kept %d tokens", state.qps[0].tokens);
    if (pair.send)
        net->faults->clear(pair.send);
    pair_transfer(&pair, 1 << 20);
    pair_close(&pair);
}

static int usable_qps(const struct link_pair *pair)
{
    struct weft_cast_state state = state_of(pair);
    int count = 0;

    for (int qp = 0; qp < state.nqps; qp++)
        count += state.qps[qp].usable;
    /* The sender's count goes to all, so that they take the same number of turns. */
    if (pair->net->comm)
        REQUIRE_OK(weft_broadcast(&count, &count, 1, WEFT_INT32, 1, pair->net->comm, NULL));
    return count;
}

static void break_in_flight(const struct link_pair *pair, void *end, int qp, size_t bytes)
{
    struct message messages[8];

    for (unsigned i = 0; i < LENGTH(messages); i++) {
        messages[i] = (struct message){ .pair = pair, .sends = i >= 4 };
        message_add(&messages[i], bytes, 0, i % 4);
    }
    for (size_t i = 0; i < 5; i++) {
        if (i == 4)
            net_barrier(pair->net);
        REQUIRE_OK(message_step(&messages[i]));
    }
    if (end)
        REQUIRE_OK(pair->net->faults->break_qp(end, qp));
    messages_finish(messages, LENGTH(messages));
    for (unsigned i = 0; i < LENGTH(messages); i++) {
        message_expect(&messages[i], 0, bytes, i % 4);
        message_free(&messages[i]);
    }
}

static void a_broken_rail_loses_nothing_and_comes_back(const struct net *net)
{
    static const size_t sizes[] = { 800, 8192, 65536, 1 << 20 };
    struct link_pair pair = pair_connect_fused(net, 2);

    for (size_t i = 0; i < LENGTH(sizes); i++) {
        break_in_flight(&pair, i < 2 ? pair.send : pair.recv, (int)i % 2, sizes[i]);
        double until = seconds_now() + 30;
        do {
            pairs_transfer(&pair, 1, 4, 70000);
            REQUIRE(seconds_now() < until);
        } while (usable_qps(&pair) < 4);
        struct weft_cast_state before = state_of(&pair);
        pairs_transfer(&pair, 1, 4, 1 << 19);
        struct weft_cast_state after = state_of(&pair);
        CHECK(!pair.send || after.qps[i % 2].bytes > before.qps[i % 2].bytes);
    }
    pair_close(&pair);
}

static void scheduling_goes_on_while_a_rail_is_out(const struct net *net)
{
    struct link_pair pair = pair_connect_fused(net, 2);

    break_in_flight(&pair, pair.send, 1, 1 << 19);
    for (int i = 0; i < 10; i++)
        pairs_transfer(&pair, 1, 4, 5000);
    struct weft_cast_state state = state_of(&pair);
    CHECK(usable_qps(&pair) == 2);
    CHECK(!pair.send || (state.armed && state.qps[0].tokens + state.qps[2].tokens == 100));
    pair_close(&pair);
}

static void with_no_rail_left_it_fails_and_never_completes(const struct net *net)
{
    struct link_pair pair = pair_connect_fused(net, 2);

    for (int qp = 0; pair.send && qp < 4; qp++)
        REQUIRE_OK(net->faults->break_qp(pair.send, qp));
    expect_both_ends_to_fail(&pair, WEFT_REMOTE_ERROR);
    pair_close(&pair);
}

#define FAULT_CASE(function, more, json)                                                           \
    NET_CASE_WITH(#function, function, NET_FAULTS | (more), json)

const struct conformance_case net_fault_cases[] = {
    FAULT_CASE(an_error_fails_its_own_link_and_no_other, 0, FOUR_QPS),
    FAULT_CASE(a_delayed_qp_loses_its_share_and_no_data, 0, FOUR_QPS),
    FAULT_CASE(a_broken_rail_loses_nothing_and_comes_back, NET_FUSES, QUICK),
    FAULT_CASE(scheduling_goes_on_while_a_rail_is_out, NET_FUSES, QUICK ", \"recovery\": false"),
    FAULT_CASE(with_no_rail_left_it_fails_and_never_completes, NET_FUSES, QUICK),
    { 0 },
};
