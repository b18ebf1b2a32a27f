/* The CAST scheduler by itself, on a clock that the tests turn. */
#include "common/cast/scheduler.h"

#include <sys/param.h>

#include "harness/harness.h"

static struct cast cast;

static void start(int count, double sample_weight, uint64_t reset_ns)
{
    struct cast_settings settings = { { true, true, true, 65536 }, 50000, reset_ns, sample_weight };
    int speeds[WEFT_CAST_MAX_QPS];

    for (int i = 0; i < count; i++)
        speeds[i] = 1000;
    cast_init(&cast, &settings, count, speeds);
}

static struct route route_of(size_t bytes)
{
    struct route route = { 0 };
    CHECK(cast_route(&cast, 0, bytes, &route));
    return route;
}

TEST(cast, the_round_robin_spends_tokens_from_the_cursor)
{
    static const struct {
        int count, tokens[3];
        const char *picks;
    } cases[] = { { 3, { 2, 0, 1 }, "020200" }, { 2, { 3, 1 }, "01001" } };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        start(cases[i].count, 0, 0);
        REQUIRE(cast_set_tokens(&cast, cases[i].tokens));
        for (const char *pick = cases[i].picks; *pick; pick++)
            CHECKF(route_of(0).qps[0] == *pick - '0', "pick %td of %s", pick - cases[i].picks,
                   cases[i].picks);
    }
}

TEST(cast, before_it_is_armed_whole_messages_take_turns)
{
    start(3, 0, 0);
    for (int i = 0; i < 7; i++)
        CHECK(route_of(100).qps[0] == i % 3);
}

TEST(cast, a_split_follows_the_weights_in_lines_of_128_bytes)
{
    static const struct {
        int count, tokens[4]; /* none: not armed */
        size_t bytes, shares[4];
    } cases[] = {
        { 2, { 3, 1 }, 1000, { 640, 360 } },
        { 2, { 5, 1 }, 1 << 20, { 873728, 174848 } },
        { 4, { 0 }, 1000, { 256, 256, 256, 232 } },
        { 2, { 0 }, 800, { 512, 288 } },
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        start(cases[i].count, 0, 0);
        cast.settings.parameters.split_min = 1;
        CHECK(cast_set_tokens(&cast, cases[i].tokens) == (cases[i].tokens[0] != 0));
        struct route route = route_of(cases[i].bytes);
        for (size_t at = 0, offset = 0; at < (size_t)cases[i].count;
             offset += cases[i].shares[at++])
            CHECKF(route_share(&route, (int)at, cases[i].bytes, offset) == cases[i].shares[at],
                   "share %zu of case %zu", at, i);
    }
    start(2, 0, 0);
    CHECK(route_of(131072).count == 2 && route_of(131071).count == 1);
}

static void sample(int qp, size_t bytes, uint64_t at, uint64_t ns)
{
    cast_queued(&cast, qp, bytes);
    cast_delivered(&cast, qp, bytes, at, at + ns);
}

TEST(cast, round_trips_leave_out_the_wire_and_never_wrap)
{
    for (int weighted = 0; weighted < 2; weighted++) {
        start(2, weighted * 0.25, 0);
        sample(0, 125, 1000, 9000);
        sample(0, 125, 20000, 5000);
        CHECK(cast.qps[0].stats.rtt_ns == (weighted ? 7000 : 6000));
        CHECK(cast.qps[0].stats.min_rtt_ns == 4000 && cast.qps[0].stats.bytes == 250);
    }
    sample(1, 1 << 20, 1000, 10);
    CHECK(cast.qps[1].stats.rtt_ns == 1);
}

TEST(cast, a_reset_forgets_the_mean_and_the_minimum)
{
    start(2, 0, 1000000);
    sample(0, 0, 1000, 100);
    sample(0, 0, 2000000, 900);
    CHECK(cast.qps[0].stats.rtt_ns == 900 && cast.qps[0].stats.min_rtt_ns == 900);
}

static struct weft_cast_state update_with(int count, const uint64_t ns[], size_t distinct)
{
    struct weft_cast_state state;

    cast_posted(&cast, 1);
    for (int qp = 0; qp < count; qp++) {
        CHECK(!cast.armed || count == 2);
        sample(qp, 1000, 10, ns[qp % distinct]);
        cast_posted(&cast, 1000000 * (uint64_t)(qp + 1));
    }
    cast_state(&cast, &state);
    return state;
}

TEST(cast, tokens_total_100_by_largest_remainder_with_one_each_at_least)
{
    for (int count = 2; count <= WEFT_CAST_MAX_QPS; count++) {
        start(count, 0, 0);
        struct weft_cast_state state = update_with(count, (uint64_t[]){ 5000 }, 1);
        CHECK(state.armed && state.tokens == MAX(100, count));
        for (int qp = 0; qp < count; qp++)
            CHECKF(state.qps[qp].tokens == MAX(1, 100 / count + (qp < 100 % count)), "%d of %d", qp,
                   count);
    }
    start(3, 0, 0);
    struct weft_cast_state state = update_with(3, (uint64_t[]){ 1000, 2000, 4000 }, 3);
    CHECK(state.qps[0].tokens == 57 && state.qps[1].tokens == 29 && state.qps[2].tokens == 14);
    start(2, 0, 0);
    state = update_with(2, (uint64_t[]){ 1, 1000000000 }, 2);
    CHECK(state.qps[0].tokens == 99 && state.qps[1].tokens == 1);
}

TEST(cast, an_update_clamps_the_active_tokens_and_keeps_the_cursor)
{
    start(2, 0, 0);
    REQUIRE(cast_set_tokens(&cast, (int[]){ 91, 5 }));
    route_of(0);
    struct weft_cast_state state = update_with(2, (uint64_t[]){ 1000, 5000 }, 2);
    CHECK(state.qps[0].active_tokens == 83 && state.qps[1].active_tokens == 5 && state.cursor == 1);
    CHECK(state.qps[1].tokens == 17);
}

/* Two rails that each serve their queue in order, and a sender with 32 messages in flight. */
struct simulation {
    double ns_per_byte[2];
    uint64_t now, free_at[2], delivered;
    struct {
        uint64_t queued_at, done_at;
        size_t bytes;
    } queues[2][64];
    unsigned head[2], tail[2];
};

static double megabits_over(struct simulation *sim, size_t bytes, double seconds)
{
    struct route route;

    sim->delivered = 0;
    for (uint64_t end = sim->now + (uint64_t)(seconds * 1e9); sim->now < end; sim->now += 100000) {
        while (sim->tail[0] - sim->head[0] + sim->tail[1] - sim->head[1] < 32 &&
               cast_route(&cast, 0, bytes, &route)) {
            for (size_t i = 0, offset = 0, share; i < (size_t)route.count; i++, offset += share) {
                int qp = route.qps[i];
                share = route_share(&route, (int)i, bytes, offset);
                sim->free_at[qp] = MAX(sim->free_at[qp], sim->now) +
                                   (uint64_t)((double)share * sim->ns_per_byte[qp]);
                sim->queues[qp][sim->tail[qp]++ % 64] =
                    (__typeof__(sim->queues[0][0])){ sim->now, sim->free_at[qp], share };
                cast_queued(&cast, qp, share);
            }
            cast_posted(&cast, sim->now);
        }
        for (int qp = 0; qp < 2; qp++) {
            for (unsigned at; sim->head[qp] != sim->tail[qp] &&
                              sim->queues[qp][at = sim->head[qp] % 64].done_at <= sim->now;
                 sim->head[qp]++) {
                cast_delivered(&cast, qp, sim->queues[qp][at].bytes, sim->queues[qp][at].queued_at,
                               sim->now);
                sim->delivered += sim->queues[qp][at].bytes;
            }
        }
    }
    return (double)sim->delivered * 8e-6 / seconds;
}

TEST(cast, on_simulated_rails_it_finds_their_rates_and_follows_a_swap)
{
    for (size_t bytes = 32 << 10; bytes <= 1 << 20; bytes *= 32) {
        struct simulation sim = { .ns_per_byte = { 100, 400 }, .now = 1 };
        start(2, 0, 0);
        megabits_over(&sim, bytes, 2);
        CHECK(megabits_over(&sim, bytes, 4) > 93);
        sim.ns_per_byte[0] = 400;
        sim.ns_per_byte[1] = 100;
        megabits_over(&sim, bytes, 2);
        CHECK(megabits_over(&sim, bytes, 4) > 93);
    }
}
