/* A vendor's plugin under Weft, and Weft's plugins under NCCL, on the double. */
#include "common/nccl/net_abi.h"
#include "harness/gpu.h"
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

TEST(verbs_plugins, ours_relax_writes_to_gpu_memory_beside_nvidias_driver)
{
    const char *driver = test_format("%s/driver.so", test_scratch_dir());
    struct verbs_double *mock = use_verbs_double();

    REQUIRE(test_run("cc -shared -Wl,-soname,libcuda.so.1 -xc /dev/null -o %s", driver).status ==
            0);
    REQUIRE(dlopen(driver, RTLD_NOW));
    setenv("NCCL_NET_PLUGIN", plugin_path("nccl", "ib"), 1);
    struct net net = open_net("nccl");
    struct link_pair pair = pair_connect(&net);
    struct message received = gpu_receive(mock, &pair, 300000);
    CHECK(mock->dmabuf_registrations == 1 && mock->strict_dmabuf_registrations == 0);
    REQUIRE_OK(net.ops->deregister_memory(pair.recv, received.regions[0]));
    pair_close(&pair);
}

TEST(verbs_plugins, a_table_is_read_after_init_has_filled_it)
{
    use_vendor_plugin("");
    setenv("NCCL_NET", "vendor-ib", 1);
    struct net net = open_net("nccl");
    CHECK_HAS(net_instance->component->detail(net.context), "Vendor-IB, ABI v12");
    struct link_pair pair = pair_connect_fused(&net, 2);
    pair_transfer(&pair, 5000);
    pair_close(&pair);
}

TEST(verbs_plugins, calls_that_a_table_lacks_are_not_offered)
{
    int device;

    use_vendor_plugin("lacks_calls");
    struct net net = open_net("nccl");
    CHECK(!(properties_of(&net, 0).memory & WEFT_MEMORY_DMABUF));
    CHECK_FAILS(net.ops->fuse(net.context, 2, (int[]){ 0, 1 }, &device), WEFT_INVALID_USAGE,
                "fuses up to 0 devices");
}

TEST(verbs_plugins, one_that_leaves_unpacking_to_the_gpu_is_refused)
{
    use_vendor_plugin("unpacks_on_the_gpu");
    CHECK_FAILS(weft_instance_open("net", "nccl", NULL, &net_instance), WEFT_INVALID_USAGE,
                "needs NCCL's kernels");
    CHECK_HAS(test_log(), "not using the net plugin");
}

TEST(verbs_plugins, a_communicator_sees_no_fused_device_of_another_and_uses_none_up)
{
    use_vendor_plugin("");
    for (int communicator = 0; communicator < 300; communicator++) {
        struct net net = open_net("nccl");
        REQUIRE(net.devices == DOUBLE_DEVICES);
        int width = 2 + communicator % 2;
        int device = net_fuse(&net, width);
        REQUIRE(device == DOUBLE_DEVICES && properties_of(&net, device).member_count == width);
    }
}

/* What NCCL does for a communicator. Returns how many devices it found. */
static int use_as_nccl_does(void *library)
{
    const struct nccl_net_v12 *table = dlsym(library, "ncclNetPlugin_v12");
    struct nccl_members_v12 members = { 2, { 0, 1 } };
    void *context;
    int count;
    int fused;

    REQUIRE(table);
    REQUIRE_OK(table->init(&context, 1, NULL, NULL, NULL));
    REQUIRE_OK(table->devices(&count));
    REQUIRE_OK(table->fuse(&fused, &members));
    REQUIRE_OK(table->finalize(context));
    return count;
}

TEST(verbs_plugins, fused_devices_outlive_a_communicator_but_not_the_library)
{
    struct verbs_double *mock = use_verbs_double();

    for (int load = 0; load < 3; load++) {
        void *library = dlopen(plugin_path("nccl", "ibcast"), RTLD_NOW | RTLD_LOCAL);
        REQUIRE(library);
        CHECK(use_as_nccl_does(library) == DOUBLE_DEVICES);
        CHECK(use_as_nccl_does(library) == DOUBLE_DEVICES + 1);
        dlclose(library);
        CHECK(mock->pds == 0);
    }
}

TEST(verbs_plugins, a_demand_for_flushes_is_passed_on)
{
    use_vendor_plugin("");
    struct net net = open_net("nccl");
    CHECK(!properties_of(&net, 0).force_flush);
    setenv("PLUGIN_HABIT", "forces_flushes", 1);
    CHECK(properties_of(&net, 0).force_flush);
}

TEST(verbs_plugins, an_earlier_line_of_its_log_is_not_given_as_the_cause_of_an_error)
{
    static char buffer[100];
    void *region;

    use_vendor_plugin("fails_silently");
    struct net net = open_net("nccl");
    struct link_pair pair = pair_connect(&net);
    CHECK_FAILS(net.ops->register_dmabuf(pair.recv, buffer, sizeof(buffer), 0, 0, &region),
                WEFT_SYSTEM_ERROR, "it gave no reason");
    pair_close(&pair);
}

static void send_nothing(struct rank *self)
{
    REQUIRE_OK(weft_barrier(self->comm, NULL));
    REQUIRE_OK(self->rank ? weft_recv(NULL, 0, WEFT_UINT8, 0, self->comm, NULL)
                          : weft_send(NULL, 0, WEFT_UINT8, 1, self->comm, NULL));
    job_try(self, (struct guarded_trial){ .trial = { .type = WEFT_INT32, .count = 1 } });
}

static void reduce_by_different_operators(struct rank *self)
{
    weft_status status = WEFT_OK;
    int value = 1;

    REQUIRE_OK(weft_all_reduce(&value, &value, 1, WEFT_INT32, self->rank ? WEFT_SUM : WEFT_MAX,
                               self->comm, NULL));
    AWAIT(weft_comm_get_async_error(self->comm, &status) == WEFT_OK && status != WEFT_OK);
    CHECK(status == WEFT_INVALID_USAGE);
    CHECK_HAS(weft_get_last_error(self->comm), "max");
    weft_comm_abort(self->comm);
    self->comm = NULL;
}

TEST(verbs_plugins, calls_that_differ_fail_the_communicator_though_the_plugin_ignores_tags)
{
    use_vendor_plugin("ignores_tags");
    job_run((struct job){ .nranks = 2,
                          .as_threads = true,
                          .settings = "{'coll': {'select': 'plan'}, 'net': {'select': 'nccl'}}",
                          .run = reduce_by_different_operators });
}

TEST(verbs_plugins, an_empty_message_comes_with_a_region)
{
    struct verbs_double *mock = use_vendor_plugin("");

    for (size_t most = 0; most <= 300000; most += 300000) { /* then too little for the pool */
        mock->max_mr_bytes = most;
        job_run(
            (struct job){ .nranks = 2,
                          .as_threads = true,
                          .run = send_nothing,
                          .settings = "{'coll': {'select': 'plan'}, 'net': {'select': 'nccl'}}" });
    }
}

TEST(verbs_plugins, a_plugin_hears_that_each_receive_is_consumed)
{
    use_vendor_plugin("awaits_consumption");
    struct net net = open_net("nccl");
    struct link_pair pair = pair_connect(&net);
    for (int i = 0; i < 10; i++)
        pair_transfer(&pair, 100);
    pair_close(&pair);
}

TEST(verbs_plugins, a_message_over_a_plugins_limit_is_refused)
{
    use_vendor_plugin("takes_short_messages");
    struct net net = open_net("nccl");
    struct link_pair pair = pair_connect(&net);
    struct message send = { .pair = &pair, .sends = true };

    pair_transfer(&pair, 1000);
    message_add(&send, 1001, 0, 0);
    CHECK_FAILS(message_step(&send), WEFT_INVALID_ARGUMENT, "lower engine.message_bytes");
    message_free(&send);
    pair_close(&pair);
}

static struct {
    void *buffer, *stream;
} on_gpu[2];

static void send_between_gpus(struct rank *self)
{
    REQUIRE(client_bind(0));
    REQUIRE_OK(
        job_create(self, test_format("{'host_id': '%d', 'net': {'select': 'nccl'}}", self->rank)));
    REQUIRE_OK(weft_broadcast(on_gpu[self->rank].buffer, on_gpu[self->rank].buffer, 1 << 20,
                              WEFT_UINT8, 0, self->comm, on_gpu[self->rank].stream));
    REQUIRE(client_synchronize(on_gpu[self->rank].stream));
}

TEST(verbs_plugins, a_gpu_that_orders_a_nics_writes_gets_no_flush_unless_the_plugin_demands_it)
{
    struct verbs_double *mock = use_vendor_plugin("");

    unsetenv("TEST_GPU");
    gpu_choose("cuda");
    setenv("NCCL_NET_GDR_LEVEL", "SYS", 1);
    gpu_open_client();
    for (int rank = 0; rank < 2; rank++)
        REQUIRE(client_bind(0) && client_alloc(CLIENT_DEVICE, 1 << 20, &on_gpu[rank].buffer) &&
                client_stream(&on_gpu[rank].stream));
    for (int demands = 0; demands < 2; demands++) {
        setenv("PLUGIN_HABIT", demands ? "forces_flushes" : "", 1);
        mock->dmabuf_registrations = mock->reads = 0;
        job_run((struct job){
            .nranks = 2, .as_threads = true, .creates_itself = true, .run = send_between_gpus });
        CHECKF(mock->dmabuf_registrations > 0 && (mock->reads > 0) == demands,
               "%d DMA-BUFs and %d reads", mock->dmabuf_registrations, mock->reads);
    }
}
