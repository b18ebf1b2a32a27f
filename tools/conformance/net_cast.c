/* The CAST scheduler on a live link, through weft/cast.h. Only the sender's process can look. */
#include "conformance/net.h"

#define QPS(count) "\"qps_per_connection\": " #count
#define FROZEN(count) QPS(count) ", \"sched\": {\"update_us\": 60000000}"
#define THRESHOLD ((size_t)4 * 65536)

static struct weft_cast_state state_of(const struct link_pair *pair)
{
    struct weft_cast_state state = { .size = sizeof(state) };
    int tokens = 0;
    int active = 0;

    if (!pair->send)
        return state;
    REQUIRE_OK(pair->net->cast->get_state(pair->send, &state));
    for (int i = 0; i < state.nqps; i++) {
        CHECK(state.qps[i].active_tokens >= 0 && state.qps[i].active_tokens <= state.qps[i].tokens);
        tokens += state.qps[i].tokens;
        active += state.qps[i].active_tokens;
    }
    CHECK(tokens == state.tokens && active == state.active_tokens);
    return state;
}

static struct link_pair armed_with(const struct net *net, const int tokens[], int count)
{
    struct link_pair pair = pair_connect(net);

    pair_transfer(&pair, 4096);
    if (pair.send)
        REQUIRE_OK(net->cast->set_tokens(pair.send, tokens, count));
    return pair;
}

static void expect_cost(const struct link_pair *pair, size_t messages, size_t bytes, int cost)
{
    int before = state_of(pair).active_tokens;

    pairs_transfer(pair, 1, messages, bytes);
    int spent = before - state_of(pair).active_tokens;
    CHECKF(!pair->send || spent == cost, "%zu messages of %zu bytes cost %d tokens, not %d",
           messages, bytes, spent, cost);
}

static void a_round_spends_each_qps_tokens(const struct net *net)
{
    static const int deals[][4] = { { 25, 25, 25, 25 }, { 40, 30, 20, 10 }, { 0, 0, 0, 1 } };

    for (size_t i = 0; i < LENGTH(deals); i++) {
        int total = deals[i][0] + deals[i][1] + deals[i][2] + deals[i][3];
        struct link_pair pair = armed_with(net, deals[i], 4);
        struct weft_cast_state before = state_of(&pair);
        expect_cost(&pair, (size_t)total, 100, total);
        struct weft_cast_state after = state_of(&pair);
        for (int qp = 0; pair.send && qp < 4; qp++)
            CHECK(after.qps[qp].bytes - before.qps[qp].bytes == 100 * (uint64_t)deals[i][qp]);
        CHECK(!pair.send ||
              (after.armed && after.active_tokens == 0 && (i == 1 || after.cursor == 0)));
        pair_close(&pair);
    }
}

static void one_token_on_each_of_128_qps_comes_full_circle(const struct net *net)
{
    int ones[WEFT_CAST_MAX_QPS];

    for (size_t i = 0; i < LENGTH(ones); i++)
        ones[i] = 1;
    struct link_pair pair = armed_with(net, ones, WEFT_CAST_MAX_QPS);
    expect_cost(&pair, WEFT_CAST_MAX_QPS, 64, WEFT_CAST_MAX_QPS);
    CHECK(state_of(&pair).cursor == 0);
    pair_close(&pair);
}

static void one_qp_never_arms_and_the_state_mirrors_the_settings(const struct net *net)
{
    struct link_pair pair = pair_connect(net);

    pairs_transfer(&pair, 1, 20, 4096);
    struct weft_cast_state state = state_of(&pair);
    CHECK(!pair.send || (state.nqps == 1 && !state.armed && state.parameters.enable &&
                         !state.parameters.round_robin && state.parameters.split &&
                         state.parameters.split_min == 4096 && state.qps[0].rtt_ns > 0));
    pair_close(&pair);
}

static void whole_messages_cost_a_token_and_split_ones_follow_the_weights(const struct net *net)
{
    static const size_t whole[] = { 0, 512, 4096, THRESHOLD - 1 };
    struct link_pair pair = armed_with(net, (int[]){ 50, 25, 25, 0 }, 4);

    for (size_t i = 0; i < LENGTH(whole); i++)
        expect_cost(&pair, 1, whole[i], 1);
    struct weft_cast_state before = state_of(&pair);
    expect_cost(&pair, 1, THRESHOLD, 0);
    struct weft_cast_state after = state_of(&pair);
    CHECK(!pair.send || (after.qps[0].bytes - before.qps[0].bytes == THRESHOLD / 2 &&
                         after.qps[2].bytes - before.qps[2].bytes == THRESHOLD / 4));
    expect_cost(&pair, 1, 2 * THRESHOLD, 0);
    expect_cost(&pair, 1, net_rounds(net, 2 << 20, 16 << 20), 0);
    pair_close(&pair);
}

static void each_parameter_holds_from_the_next_send(const struct net *net)
{
    static const struct {
        struct weft_cast_parameters parameters;
        size_t messages, bytes;
        int cost;
    } steps[] = {
        { { true, true, true, 65536 }, 10, 4096, 10 },
        { { true, false, true, 65536 }, 10, 4096, 0 },
        { { true, true, true, 65536 }, 10, 4096, 10 },
        { { true, true, false, 65536 }, 1, THRESHOLD, 1 },
        { { true, true, true, 65536 }, 1, THRESHOLD, 0 },
        { { false, true, true, 65536 }, 1, 4096, 0 },
        { { true, true, true, 65536 }, 1, 4096, 1 },
        { { true, true, true, 1024 }, 1, 4096, 0 },
    };
    struct link_pair pair = pair_connect(net);

    /* Before the first send, which must not undo it. */
    CHECK(!pair.send || net->cast->set_parameters(pair.send, &steps[1].parameters) == WEFT_OK);
    pair_transfer(&pair, 1);
    CHECK(!state_of(&pair).parameters.round_robin);
    CHECK(!pair.send || net->cast->set_tokens(pair.send, (int[]){ 25, 25, 25, 25 }, 4) == WEFT_OK);
    for (size_t i = 0; i < LENGTH(steps); i++) {
        CHECK(!pair.send || net->cast->set_parameters(pair.send, &steps[i].parameters) == WEFT_OK);
        expect_cost(&pair, steps[i].messages, steps[i].bytes, steps[i].cost);
    }
    pair_close(&pair);
}

static void updates_replace_tokens_that_were_set(const struct net *net)
{
    for (size_t link = 0; link < net_rounds(net, 2, 100); link++) {
        struct link_pair pair = armed_with(net, (int[]){ 700, 300 }, 2);
        for (size_t i = 0; i < net_rounds(net, 20, 100); i++)
            pair_transfer(&pair, 65535);
        CHECK(!pair.send || state_of(&pair).tokens == 100);
        for (size_t bytes = 16384; bytes <= 1 << 20; bytes *= 4)
            pairs_transfer(&pair, 1, net_rounds(net, 2, 20), bytes);
        pair_close(&pair);
    }
}

static void arms_by_itself_with_nothing_split(const struct net *net)
{
    struct link_pair pair = pair_connect(net);

    for (int i = 0; i < 100; i++)
        pair_transfer(&pair, 1000);
    struct weft_cast_state state = state_of(&pair);
    CHECK(!pair.send || (state.armed && state.tokens == 100));
    pair_close(&pair);
}

static void takes_more_split_sends_than_it_has_slots_for_chunks(const struct net *net)
{
    struct link_pair pair = pair_connect(net);

    pairs_transfer(&pair, 1, 64, 16 * 1024);
    pair_close(&pair);
}

static void the_interface_refuses_bad_arguments(const struct net *net)
{
    struct link_pair pair = pair_connect(net);
    struct weft_cast_state state = { .size = sizeof(state) };

    CHECK_STATUS(net->cast->get_state(NULL, &state), WEFT_INVALID_ARGUMENT);
    CHECK_STATUS(net->cast->get_state(pair.recv, &state), WEFT_INVALID_ARGUMENT);
    CHECK_STATUS(net->cast->get_state(pair.send, NULL), WEFT_INVALID_ARGUMENT);
    CHECK_STATUS(net->cast->set_parameters(pair.send, NULL), WEFT_INVALID_ARGUMENT);
    CHECK_STATUS(net->cast->set_tokens(pair.send, (int[]){ 1, 1, 1 }, 3), WEFT_INVALID_ARGUMENT);
    CHECK_STATUS(net->cast->set_tokens(pair.send, (int[]){ 0, 0 }, 2), WEFT_INVALID_ARGUMENT);
    CHECK_STATUS(net->cast->set_tokens(pair.send, (int[]){ 5, -1 }, 2), WEFT_INVALID_ARGUMENT);
    pair_transfer(&pair, 100);
    pair_close(&pair);
}

#define CAST_CASE(function, json) NET_CASE_WITH(#function, function, NET_CAST, json)

const struct conformance_case net_cast_cases[] = {
    CAST_CASE(a_round_spends_each_qps_tokens, FROZEN(4)),
    CAST_CASE(one_token_on_each_of_128_qps_comes_full_circle, FROZEN(128)),
    CAST_CASE(one_qp_never_arms_and_the_state_mirrors_the_settings,
              QPS(1) ", \"sched\": {\"round_robin\": false, \"split_min\": 4096}"),
    CAST_CASE(whole_messages_cost_a_token_and_split_ones_follow_the_weights, FROZEN(4)),
    CAST_CASE(each_parameter_holds_from_the_next_send, FROZEN(4)),
    CAST_CASE(updates_replace_tokens_that_were_set, QPS(2)),
    CAST_CASE(arms_by_itself_with_nothing_split, QPS(3) ", \"split_data\": false"),
    CAST_CASE(takes_more_split_sends_than_it_has_slots_for_chunks,
              QPS(16) ", \"sched\": {\"split_min\": 128}"),
    CAST_CASE(the_interface_refuses_bad_arguments, QPS(2)),
    { 0 },
};
