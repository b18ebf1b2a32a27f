/* What the commands say of a cluster that has one bad link. */
#include <expat.h>

#include "harness/cluster.h"
#include "harness/gpu.h"
#include "json_text.h"
#ifdef HAVE_VERBS
#include "verbs/use_double.h"
#endif

/* Rates vary widely on a busy machine, so only a port that is shaped may count as slow. */
#define LINKS "$weft perf links --ms 20 --slow 0 --min_mbit 30 -b 32K"

static void expect_blame(struct command_result result, const char *blame)
{
    CHECKF(result.status == 1, "%s%s", result.out, result.err);
    CHECK_HAS(result.out, blame);
    CHECKF(strstr(result.out, "Check ") && !strstr(strstr(result.out, "Check ") + 1, "Check "),
           "%s", result.out);
}

TEST(link_tools, perf_links_passes_a_sound_cluster_with_several_ranks_on_a_host)
{
    cluster_create(4, 2);
    struct command_result result =
        cluster_run(4, "export WORLD_SIZE=8; RANK=$((RANK + 4)) " LINKS " & " LINKS "; wait $!");
    CHECKF(result.status == 0, "%s%s", result.out, result.err);
    CHECK_HAS(result.out, "# net: tcp  hosts: 4  rails: 2");
    CHECK_HAS(result.out, "eth1                 12      0      0");
    CHECK_HAS(result.out, "All links are fine.");
}

TEST(link_tools, perf_links_pins_a_slow_link_on_its_port)
{
    cluster_create(3, 2);
    cluster_shape(1, 1, 10);
    struct command_result result = cluster_run(3, "$weft perf links --ms 20 --slow 5 -b 8K");
    expect_blame(result, "Check node1 eth1: it is slow with every other host.");
    CHECK_HAS(result.out, "slow    node2 eth1 -> node1 eth1: ");
}

TEST(link_tools, perf_links_pins_a_dead_link_on_its_port)
{
    cluster_create(3, 2);
    cluster_set_port(2, 1, PORT_CUT);
    struct command_result result = cluster_run(3, LINKS " -T 1");
    expect_blame(result, "Check node2 eth1: it is dead with every other host.");
    CHECK_HAS(result.out, "no carrier");
    CHECK(!strstr(result.err, "does not reach"));

    cluster_shell(2, "ip link set eth1 down");
    expect_blame(cluster_run(3, LINKS), "node2: the host has no such port");
}

TEST(link_tools, perf_links_writes_json_and_a_heat_map_in_which_names_stay_text)
{
    const char *path = test_format("%s/map.svg", test_scratch_dir());
    XML_Parser parser = XML_ParserCreate(NULL);

    cluster_create(3, 2);
    cluster_set_port(0, 1, PORT_BLACK_HOLE);
    struct command_result result =
        cluster_run(3, test_format("echo \"<b>&\\\"$RANK\" >/proc/sys/kernel/hostname; " LINKS
                                   " -T 1 --json --svg %s",
                                   path));
    json_object *json = json_tokener_parse(result.out);
    json_object *rail = item_of(json, "rails", 1);
    CHECKF(result.status == 1 && number_of(json, "bad_links") == 4, "%s%s", result.out, result.err);
    CHECK_HAS(json_object_get_string(item_of(json, "hosts", 2)), "<b>&\"2");
    CHECK_HAS(text_of(item_of(rail, "ports", 0), "state"), "dead");
    CHECK_HAS(text_of(item_of(rail, "ports", 1), "state"), "ok");
    CHECK(length_of(rail, "links") == 6 && number_of(item_of(rail, "links", 5), "mbit_per_s") > 0);
    json_object_put(json);

    const char *svg = test_read(path);
    CHECK(XML_Parse(parser, svg, (int)strlen(svg), XML_TRUE) == XML_STATUS_OK);
    CHECK_HAS(svg, "&#60;b&#62;&#38;&#34;1: dead");
    XML_ParserFree(parser);
}

TEST(link_tools, perf_links_says_what_it_needs)
{
    CHECK_HAS(test_run("$weft perf links").err, "needs ranks on two hosts or more");
    CHECK_HAS(test_run("$weft perf links -b 0").err, "a size from 1 to 64M");
    cluster_create(2, 1);
    struct command_result result = cluster_run(2, LINKS " --svg /absent/map.svg");
    CHECK(result.status == 2);
    CHECK_HAS(result.err, "cannot write /absent/map.svg");
}

TEST(link_tools, perf_net_sends_by_the_device_that_it_is_given_or_fails)
{
    static const char command[] = "$weft perf net --device eth1 -b 64K -e 64K --ms 50 --counters";

    cluster_create(2, 2);
    struct command_result result = cluster_run(2, command);
    CHECKF(result.status == 0, "%s", result.err);
    CHECK_HAS(result.out, "# by eth1: up, weight 1.00");
    CHECK_HAS(result.out, "eth1/rx_bytes");
    CHECK_HAS(result.out, "tcp/InSegs");
    CHECK(cluster_bytes_sent(1, 1) > 65536 && cluster_bytes_sent(1, 0) < 65536);

    cluster_set_port(1, 1, PORT_CUT);
    result = cluster_run(2, command);
    CHECK(result.status == 1 && cluster_bytes_sent(1, 0) < 65536);
    CHECK_HAS(result.err, "node1 eth1 (10.77.1.2) to node0 eth1 (10.77.1.1)");
    CHECK_HAS(result.err, "no carrier");
}

TEST(link_tools, doctor_checks_carrier_mtu_and_routes)
{
    static const struct {
        const char *change, *finding;
    } rows[] = {
        { "true", "ok    link           eth1 has a carrier and a route, and MTU 1500" },
        { "ip link set eth0 mtu 9000", "warn  MTU            eth1 has 1500 and eth0 has 9000" },
        { "ip route del 10.77.1.0/24",
          "warn  route          no route leads to the subnet of eth1" },
        { "ip route add 10.77.1.0/24 dev eth0",
          "another interface's route leads to the subnet of eth1" },
        { "ip address flush dev eth1; ip address add 10.77.0.9/24 dev eth1",
          "set net.ipv4.conf.all.arp_ignore=1" },
    };

    cluster_create(1, 2);
    for (size_t i = 0; i < LENGTH(rows); i++)
        CHECK_HAS(cluster_shell(0, test_format("%s; $weft doctor", rows[i].change)),
                  rows[i].finding);
    cluster_set_port(0, 1, PORT_CUT);
    CHECK_HAS(cluster_shell(0, "$weft doctor"), "warn  carrier        eth1 has no carrier");
    cluster_set_port(0, 0, PORT_CUT);
    CHECK_HAS(cluster_shell(0, "! $weft doctor"), "FAIL  carrier        eth0 has no carrier");
}

#ifdef HAVE_VERBS
static const char *on_doubles(const char *command)
{
    unsetenv("TEST_GPU");
    gpu_choose("cuda");
    use_verbs_double();
    return test_run("%s", command).out;
}

TEST(link_tools, doctor_says_which_way_gpu_memory_takes_and_why_not_a_better_one)
{
    static const char *const rows[][2] = {
        { "NCCL_NET_GDR_LEVEL=SYS", "ok    GPU network    DMA-BUF over mock_" },
        { "NCCL_NET_GDR_LEVEL=LOC",
          "DMA-BUF would work, but the path to the GPU is beyond the GDR level" },
        { "WEFT_NET=shm,tcp", "host staging over lo, as TCP cannot reach GPU memory" },
    };

    for (size_t i = 0; i < LENGTH(rows); i++)
        CHECK_HAS(on_doubles(test_format("%s $weft doctor", rows[i][0])), rows[i][1]);
}

TEST(link_tools, verify_sends_gpu_memory_by_each_way_that_is_offered)
{
    const char *out = on_doubles("$weft verify net/ib --only gpu_memory");

    CHECK_HAS(out, "n/a  sends_gpu_memory_by_peer_memory");
    CHECK_HAS(out, "2 passed, 0 failed");
    CHECK_HAS(on_doubles("RCCL_FORCE_ENABLE_GDRDMA=1 $weft verify net/ib --only gpu_memory"),
              "3 passed, 0 failed");
}
#endif
