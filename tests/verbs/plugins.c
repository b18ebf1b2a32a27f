/* A vendor's plugin under Weft, and Weft's plugins under NCCL, on the double. */
#include "verbs/open_net.h"
#include "verbs/use_double.h"

static const char *plugin_path(const char *host, const char *component)
{
    return test_format("%s/lib/lib%s-net-weft-%s.so", test_build_dir(), host, component);
}

static struct verbs_double *use_vendor_plugin(const char *habit)
{
    setenv("PLUGIN_HABIT", habit, 1);
    setenv("INNER_PLUGIN", plugin_path("nccl", "ib"), 1);
    setenv("NCCL_NET_PLUGIN",
           test_format("%s/tests/fixtures/plugins/libnccl-net-vendor.so", test_build_dir()), 1);
    return use_verbs_double();
}

static void expect_gpu_memory_to_arrive(struct verbs_double *mock)
{
    struct net net = open_net("nccl");
    struct link_pair pair = pair_connect(&net);
    struct message received = gpu_receive(mock, &pair, 300000);

    CHECK(gpu_flush(&received));
    pair_close(&pair);
}

TEST(verbs_plugins, a_plugin_gets_a_dma_buf_by_whole_pages)
{
    expect_gpu_memory_to_arrive(use_vendor_plugin(""));
}

TEST(verbs_plugins, each_of_ours_carries_and_flushes_gpu_memory)
{
    struct verbs_double *mock = use_verbs_double();

    for (int i = 0; i < 4; i++) {
        setenv("NCCL_NET_PLUGIN", plugin_path(i & 1 ? "rccl" : "nccl", i & 2 ? "ibcast" : "ib"), 1);
        expect_gpu_memory_to_arrive(mock);
    }
}
