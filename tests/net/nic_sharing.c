/* Over TCP, a rank's interfaces stand in for each other and share, however they were chosen. */
#include "harness/cluster.h"
#include "harness/gpu.h"
#include "harness/side_by_side.h"
#include "net/looping_job.h"

#define IDLE_BYTES 50000 /* of set-up, control messages and probes */

static void run_job(int nranks, const char *settings, void (*drive)(void *))
{
    looping_run((struct job){
        .nranks = nranks, .settings = settings, .prepare = cluster_place_rank, .drive = drive });
}

/* The first interface is among the rank's under every policy. */
static void pull_the_first_link(void *unused)
{
    (void)unused;
    looping_await_calls(1);
    looping_await_traffic(1, 0);
    cluster_set_port(1, 0, PORT_CUT);
    looping_await_calls(4);
    cluster_set_port(1, 0, PORT_WORKS);
    looping_await_traffic(1, 0);
    looping_await_calls(2);
}

static const struct choice {
    const char *settings, *gpu;
    int nranks, rails;
} choices[] = {
    { "{'topo': {'netdevs_policy': 'ALL'}}", NULL, 2, 2 },
    { "{'topo': {'netdevs_policy': 'MAX:1'}}", NULL, 2, 2 },
    { "{'topo': {'netdevs_policy': 'MAX:2'}}", NULL, 2, 3 },
    /* Ranks of different hosts get interfaces that share no subnet. */
    { "{'topo': {'netdevs_policy': 'AUTO'}}", NULL, 4, 2 },
    { "{'topo': {'fuse': ['eth0+eth1']}}", NULL, 2, 3 },
    { "{'net': {'tcp': {'merge_nics': false}}}", NULL, 2, 2 },
    { "{'topo': {'netdevs_policy': 'MAX:1'}}", "cuda", 2, 2 },
};

static void survive_under_choice(size_t row)
{
    if (choices[row].gpu)
        gpu_choose(choices[row].gpu);
    cluster_create(2, choices[row].rails);
    run_job(choices[row].nranks, choices[row].settings, pull_the_first_link);
}

TEST(nic_sharing, a_job_survives_a_pulled_link_under_every_policy)
{
    run_side_by_side(LENGTH(choices), survive_under_choice);
    CHECK(test_count(test_log(), "has failed, so the others take over") >= LENGTH(choices));
    CHECKF(!strstr(test_log(), "does not reach"), "%s", test_log());
}

/* One that keeps to loopback has no link to lose. */
TEST(nic_sharing, a_job_survives_a_pulled_link_under_every_profile_for_tcp)
{
    cluster_create(2, 2);
    for (const char *const *each = profiles_that_select("tcp"); *each; each++) {
        if (strstr(test_read(*each), "\"ifname\": [\"lo\"]"))
            continue;
        setenv("WEFT_CONFIG", *each, 1);
        run_job(2, NULL, pull_the_first_link);
    }
    CHECK_HAS(test_log(), "has failed, so the others take over");
}

static void await_a_small_share(void *unused)
{
    (void)unused;
    looping_await_calls(2);
    AWAIT(looping->weight > 0.02 && looping->weight < 0.15);
    long before[2] = { cluster_bytes_sent(0, 0), cluster_bytes_sent(0, 1) };
    looping_await_calls(6);
    long fast = cluster_bytes_sent(0, 0) - before[0];
    long slow = cluster_bytes_sent(0, 1) - before[1];
    CHECKF(slow > fast / 50 && slow < fast / 5, "it carried %ld bytes beside %ld", slow, fast);
}

TEST(nic_sharing, a_slow_link_gets_only_its_share_under_the_profile_for_tcp)
{
    cluster_create(2, 2);
    cluster_shape(1, 0, 240);
    cluster_shape(1, 1, 20);
    setenv("WEFT_CONFIG", "config/profiles/tcp.json", 1);
    run_job(2, NULL, await_a_small_share);
}

static void watch_the_standby(void *unused)
{
    (void)unused;
    looping_await_calls(4);
    CHECK(cluster_bytes_sent(1, 1) < IDLE_BYTES);
    cluster_set_port(1, 0, PORT_BLACK_HOLE);
    looping_await_traffic(1, 1);
    cluster_set_port(1, 0, PORT_WORKS);
    looping_await_traffic(1, 0);
    looping_await_calls(2);
    long before = cluster_bytes_sent(1, 1);
    looping_await_calls(4);
    CHECK(cluster_bytes_sent(1, 1) - before < IDLE_BYTES);
}

TEST(nic_sharing, a_standby_carries_traffic_only_while_it_is_needed)
{
    cluster_create(2, 2);
    run_job(2, "{'topo': {'netdevs_policy': 'MAX:1'}}", watch_the_standby);
}

static void use_every_interface(void *unused)
{
    (void)unused;
    for (int rail = 0; rail < 3; rail++)
        looping_await_traffic(1, rail);
}

TEST(nic_sharing, messages_take_turns_on_the_nics_of_a_net_that_cannot_fuse)
{
    cluster_create(2, 3);
    setenv("WEFT_COMPONENT_PATH", test_format("%s/tests/fixtures/simple", test_build_dir()), 1);
    run_job(2, "{'net': {'select': 'simple'}, 'topo': {'netdevs_policy': 'ALL'}}",
            use_every_interface);
}
