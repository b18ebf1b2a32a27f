/* Ports, addresses and failing verbs, on the double. */
#include <arpa/inet.h>
#include <errno.h>
#include <sys/resource.h>

#include "verbs/open_net.h"
#include "verbs/use_double.h"

static void set_gid(struct double_device *device, int index, const char *address,
                    enum ibv_gid_type type)
{
    device->port.link_layer = IBV_LINK_LAYER_ETHERNET;
    device->gids[index].gid_type = type;
    REQUIRE(inet_pton(AF_INET6, address, &device->gids[index].gid) == 1);
}

TEST(verbs, nccl_ib_hca_selects_ports)
{
    static const struct {
        const char *hca, *names;
    } cases[] = {
        { "mock_1", " mock_1 mock_10" },    { "=mock_1", " mock_1" },
        { "^mock_1", " mock_0 mock_2" },    { "^=mock_1,mock_0", " mock_2 mock_10" },
        { "mock_2:1,mock_0:2", " mock_2" }, { "mock_0::3:1", " mock_0" },
    };
    struct verbs_double *mock = use_verbs_double();

    mock->device_count = 4;
    strcpy(mock->devices[3].name, "mock_10");
    for (size_t i = 0; i < LENGTH(cases); i++) {
        const char *names = "";
        setenv("NCCL_IB_HCA", cases[i].hca, 1);
        struct net net = open_net("ib");
        for (int device = 0; device < net.devices; device++)
            names = test_format("%s %s", names, properties_of(&net, device).name);
        CHECKF(strcmp(names, cases[i].names) == 0, "%s gives%s", cases[i].hca, names);
    }
    struct net net = open_net("ib");
    CHECK(properties_of(&net, 0).rail == 3 && properties_of(&net, 0).plane == 1);
}

TEST(verbs, each_rate_code_gives_its_speed)
{
    static const struct {
        uint8_t rate, width;
        int speed;
    } cases[] = { { 1, 1, 2500 },   { 2, 16, 10000 },  { 4, 2, 40000 },   { 8, 2, 40000 },
                  { 16, 2, 56000 }, { 32, 4, 200000 }, { 64, 8, 600000 }, { 128, 2, 400000 } };
    struct verbs_double *mock = use_verbs_double();

    for (size_t i = 0; i < LENGTH(cases); i++) {
        mock->devices[i].port.active_speed = cases[i].rate;
        mock->devices[i].port.active_width = cases[i].width;
    }
    struct net net = open_net("ibcast");
    for (int i = 0; i < (int)LENGTH(cases); i++)
        CHECKF(properties_of(&net, i).speed == cases[i].speed, "rate code %d", cases[i].rate);
}

TEST(verbs, f8_a_routable_roce_v2_gid_is_found_whatever_the_table)
{
    static const struct {
        const char *variable, *value, *chosen;
    } cases[] = {
        { "NCCL_IB_TC", "96",
          "mock_0:1 (RoCE v2, GID 5, 10.1.0.1) mock_1:1 (RoCE v2, GID 6, fd00::2)" },
        { "NCCL_IB_ADDR_RANGE", "10.2.0.0/16", "mock_0:1 (RoCE v2, GID 7, 10.2.0.1)" },
        { "NCCL_IB_ROCE_VERSION_NUM", "1", "mock_0:1 (RoCE v1, GID 4, 10.1.0.1)" },
        { "NCCL_IB_GID_INDEX", "0x1", "mock_0:1 (RoCE v2, GID 1, fe80::1)" },
    };
    struct verbs_double *mock = use_verbs_double();

    mock->device_count = 2;
    set_gid(&mock->devices[0], 1, "fe80::1", IBV_GID_TYPE_ROCE_V2);
    set_gid(&mock->devices[0], 4, "::ffff:10.1.0.1", IBV_GID_TYPE_ROCE_V1);
    set_gid(&mock->devices[0], 5, "::ffff:10.1.0.1", IBV_GID_TYPE_ROCE_V2);
    set_gid(&mock->devices[0], 7, "::ffff:10.2.0.1", IBV_GID_TYPE_ROCE_V2);
    set_gid(&mock->devices[1], 1, "fe80::2", IBV_GID_TYPE_ROCE_V2);
    set_gid(&mock->devices[1], 6, "fd00::2", IBV_GID_TYPE_ROCE_V2);
    for (size_t i = 0; i < LENGTH(cases); i++) {
        setenv(cases[i].variable, cases[i].value, 1);
        struct net net = open_net("ibcast");
        CHECK_HAS(net_instance->component->detail(net.context), cases[i].chosen);
        struct link_pair pair = pair_connect(&net);
        pair_transfer(&pair, 5000);
        CHECK(mock->last_path.is_global && mock->last_path.grh.hop_limit == 255);
        CHECK(mock->last_path.grh.traffic_class == (i ? 0 : 96));
        pair_close(&pair);
        unsetenv(cases[i].variable);
    }
}

TEST(verbs, infiniband_goes_by_lid_and_by_flid_between_subnets)
{
    struct verbs_double *mock = use_verbs_double();

    setenv("NCCL_IB_SL", "5", 1);
    mock->devices[2].gids[1].gid =
        (union ibv_gid){ .raw = { 0xfe, 0xc0, 0, 0, 0x12, 0x34, 0, 9, [15] = 3 } };
    struct net net = open_net("ib");
    struct link_pair pair = pair_between(&net, 1, 1, 0, 0);
    pair_transfer(&pair, 100000);
    CHECK(!mock->last_path.is_global && mock->last_path.dlid == 11 && mock->last_path.sl == 5);
    pair_close(&pair);
    pair = pair_between(&net, 1, 2, 0, 0);
    pair_transfer(&pair, 100);
    CHECK(mock->last_path.is_global && mock->last_path.dlid == 0x1234 &&
          mock->last_path.port_num == 1);
    pair_close(&pair);
}

TEST(verbs, infiniband_and_roce_do_not_mix)
{
    int device;

    set_gid(&use_verbs_double()->devices[1], 1, "::ffff:10.0.0.1", IBV_GID_TYPE_ROCE_V2);
    struct net net = open_net("ib");
    CHECK_FAILS(net.ops->fuse(net.context, 2, (int[]){ 0, 1 }, &device), WEFT_INVALID_USAGE,
                "one is InfiniBand");
    CHECK_FAILS(try_link(&net, 0, 1), WEFT_INTERNAL_ERROR, "mock_1 is RoCE");
}

TEST(verbs, eight_fused_ports_share_a_message_evenly)
{
    struct verbs_double *mock = use_verbs_double();
    struct net net = open_net("ib");
    struct link_pair pair = pair_connect_fused(&net, 8);

    pair_transfer(&pair, 40 << 20); /* each share is over the ports' largest write */
    for (int i = 0; i < 8; i++)
        CHECK(mock->bytes_written[i] >= 5 << 20 && mock->bytes_written[i] < (5 << 20) + 1000);
    pair_close(&pair);
}

TEST(verbs, each_verb_that_fails_in_turn_gives_an_error_and_leaks_nothing)
{
    static const char *const verbs[] = { "create_cq", "create_qp", "reg_mr", "modify_qp" };
    struct verbs_double *mock = use_verbs_double();

    setenv("NCCL_IB_RESILIENCY_PORT_FAILOVER", "0", 1);
    struct net net = open_net("ibcast");
    int device = net_fuse(&net, 3);
    mock->error = ENOMEM;
    for (size_t i = 0; i < LENGTH(verbs); i++) {
        int failures = 0;
        mock->failing = verbs[i];
        for (mock->spared = 0; try_link(&net, device, device) != WEFT_OK;
             mock->spared = ++failures) {
            CHECK_HAS(weft_get_last_error(NULL), "mock_");
            CHECKF(!mock->qps && !mock->cqs && !mock->mrs, "%s number %d leaks", verbs[i],
                   failures);
        }
        CHECKF(failures >= 6, "%s failed %d times", verbs[i], failures);
    }
    weft_instance_close(net_instance);
    CHECK(mock->pds == 0);
}

TEST(verbs, f10_a_low_locked_memory_limit_is_named_with_the_need_and_the_remedy)
{
    static char buffer[1 << 20];
    struct verbs_double *mock = use_verbs_double();
    struct net net = open_net("ib");
    struct link_pair pair = pair_connect_fused(&net, 3);
    int before = mock->mrs;
    void *region;

    REQUIRE(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 65536, 65536 }) == 0);
    mock->failing = "reg_mr";
    mock->error = ENOMEM;
    mock->spared = 2;
    CHECK_FAILS(
        net.ops->register_memory(pair.recv, buffer, sizeof(buffer), WEFT_MEMORY_HOST, &region),
        WEFT_SYSTEM_ERROR, "KiB more with mock_2: the locked-memory limit is 64 KiB; raise it");
    CHECK(mock->mrs == before);
    pair_close(&pair);
}

TEST(verbs, a_failed_open_leaves_nothing_for_the_next_to_trip_on)
{
    struct verbs_double *mock = use_verbs_double();

    mock->failing = "alloc_pd";
    mock->error = EACCES;
    for (int i = 0; i < 2; i++)
        CHECK_FAILS(weft_instance_open("net", "ib", NULL, &net_instance), WEFT_INVALID_USAGE,
                    "cannot be opened");
    mock->failing = NULL;
    CHECK(open_net("ib").devices == 8);
}

TEST(verbs, an_error_of_one_path_moves_the_message_to_another)
{
    static const enum ibv_wc_status errors[] = { IBV_WC_RETRY_EXC_ERR, IBV_WC_LOC_QP_OP_ERR,
                                                 IBV_WC_REM_INV_REQ_ERR };
    struct verbs_double *mock = use_verbs_double();
    struct net net = open_net("ib");

    for (size_t i = 0; i < LENGTH(errors); i++) {
        struct link_pair pair = pair_connect_fused(&net, 2);
        mock->next_completion = errors[i];
        pair_transfer(&pair, 70000);
        CHECK(mock->next_completion == IBV_WC_SUCCESS);
        pair_close(&pair);
    }
}

TEST(verbs, a_fatal_completion_post_or_event_says_where_and_why)
{
    static const char *const words[] = { "from mock_0:1 (fe80::1) on ", "cannot post from mock_0:1",
                                         "local catastrophic error" };
    struct verbs_double *mock = use_verbs_double();
    struct net net = open_net("ib");

    for (size_t i = 0; i < LENGTH(words); i++) {
        struct link_pair pair = pair_connect_fused(&net, 2);
        struct message recv = { .pair = &pair };
        struct message send = { .pair = &pair, .sends = true };
        mock->next_completion = i == 0 ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS;
        mock->failing = i == 1 ? "post_send" : NULL;
        mock->error = EAGAIN;
        mock->devices[0].has_event = i == 2;
        mock->devices[0].event = IBV_EVENT_DEVICE_FATAL;
        message_add(&recv, 64, 0, 0);
        message_add(&send, 64, 0, 0);
        if (i < 2)
            REQUIRE_OK(message_step(&recv));
        message_expect_failure(&send, i ? WEFT_SYSTEM_ERROR : WEFT_REMOTE_ERROR);
        CHECK_HAS(weft_get_last_error(NULL), words[i]);
        CHECK(i || strstr(weft_get_last_error(NULL), " to mock_0:1 (fe80::1) on "));
        CHECK(i || strstr(weft_get_last_error(NULL), "no longer registered"));
        message_free(&recv);
        message_free(&send);
        pair_close(&pair);
    }
}

TEST(verbs, dma_buf_is_registered_by_page_and_flushed_on_every_port)
{
    static char pages[3 * 4096] __attribute__((aligned(4096)));
    struct verbs_double *mock = use_verbs_double();
    struct net net = open_net("ib");
    struct link_pair pair = pair_connect_fused(&net, 2);
    struct message flush = {
        .pair = &pair, .posted = true, .data = { pages + 5000 }, .bytes = { 100 }
    };

    CHECK(properties_of(&net, 0).memory & WEFT_MEMORY_DMABUF);
    REQUIRE_OK(net.ops->register_dmabuf(pair.recv, pages + 5000, 100, 5000, 0, flush.regions));
    CHECK(mock->dmabuf_registrations == 2);
    REQUIRE_OK(
        net.ops->flush(pair.recv, 1, flush.data, flush.bytes, flush.regions, &flush.request));
    CHECK(flush.request && mock->reads == 2);
    messages_finish(&flush, 1);
    CHECK_STATUS(net.ops->deregister_memory(pair.recv, flush.regions[0]), WEFT_OK);
    pair_close(&pair);
}

TEST(verbs, rccls_variables_steer_cast_and_it_writes_its_log)
{
    struct weft_cast_state state = { .size = sizeof(state) };
    struct verbs_double *mock = use_verbs_double();

    setenv("RCCL_IB_QP_SCHED_WRR_ENABLE", "0", 1);
    setenv("NCCL_IB_QP_SCHED_WRR_ENABLE", "1", 1);
    setenv("NCCL_IB_QP_SCHED_SPLIT_DATA_MIN", "0x400", 1);
    setenv("RCCL_IB_QP_SCHED_ENABLE", "-1", 1);
    setenv("RCCL_IB_QP_SCHED_WEIGHT", "7", 1);
    setenv("RCCL_IB_QP_SCHED_LOG_PATH", test_scratch_dir(), 1);
    setenv("NCCL_IB_USE_INLINE", "1", 1);
    struct net net = open_net("IB-CAST");
    struct link_pair pair = pair_connect(&net);
    pair_transfer(&pair, 100);
    REQUIRE_OK(((const struct weft_cast_ops *)net.ops->extension(WEFT_CAST_EXTENSION))
                   ->get_state(pair.send, &state));
    CHECK(state.parameters.enable && !state.parameters.round_robin &&
          state.parameters.split_min == 1024);
    CHECK(state.nqps == 2 && mock->inline_writes == 1 &&
          !net.ops->extension(WEFT_CAST_FAULT_EXTENSION));
    CHECK_HAS(test_log(), "RCCL_IB_QP_SCHED_WEIGHT");
    CHECK_HAS(test_run("cat %s/cast_log_*", test_scratch_dir()).out, "qp=1 weight_ppm=");
    pair_close(&pair);
}

TEST(verbs, an_iwarp_device_is_passed_over)
{
    struct verbs_double *mock = use_verbs_double();

    mock->device_count = 2;
    mock->devices[0].is_iwarp = true;
    set_gid(&mock->devices[0], 0, "200:1::", IBV_GID_TYPE_IB);
    struct net net = open_net("ib");
    CHECK(net.devices == 1);
    CHECK_STATUS(try_link(&net, 0, 0), WEFT_OK);
    setenv("NCCL_IB_HCA", "mock_0", 1);
    struct weft_instance *refused;
    CHECK_FAILS(weft_instance_open("net", "ib", NULL, &refused), WEFT_INVALID_USAGE,
                "mock_0 is neither InfiniBand nor RoCE");
}

TEST(verbs, a_new_link_takes_the_lid_and_mtu_that_its_port_has_now)
{
    struct verbs_double *mock = use_verbs_double();
    struct net net = open_net("ib");

    mock->devices[0].port.lid = 77;
    mock->devices[0].port.active_mtu = IBV_MTU_1024;
    struct link_pair pair = pair_between(&net, 1, 1, 0, 0);
    pair_transfer(&pair, 5000);
    pair_close(&pair);
}

TEST(verbs_devices, both_ends_connect_with_the_ece_options_that_they_share)
{
    struct verbs_double *nics = use_verbs_double();

    nics->devices[0].ece_options = 0x6;
    nics->devices[1].ece_options = 0x3;
    struct net net = open_net("ib");
    REQUIRE_OK(try_link(&net, 0, 1));
    CHECK(nics->last_ece_options == 0x2);
}
