/* Over verbs, a rank's ports stand in for each other and share, however they were chosen. */
#include "harness/gpu.h"
#include "net/looping_job.h"
#include "topo/machines.h"
#include "verbs/use_double.h"

#define IDLE_BYTES 50000 /* of clear-to-send and status messages */

static struct verbs_double *mock;

static void run_job(const char *settings, void (*drive)(void *))
{
    memset(mock->bytes_written, 0, sizeof(mock->bytes_written));
    looping_run(
        (struct job){ .nranks = 2, .as_threads = true, .settings = settings, .drive = drive });
    CHECK(!mock->qps && !mock->cqs && !mock->mrs && !mock->pds);
}

static void await_traffic(int port)
{
    uint64_t wanted = mock->bytes_written[port] + (1 << 20);
    AWAIT(mock->bytes_written[port] > wanted);
}

/* The first port is among the rank's under every policy. */
static void pull_the_first_link(void *unused)
{
    (void)unused;
    looping_await_calls(1);
    await_traffic(0);
    mock->devices[0].port.state = IBV_PORT_DOWN;
    looping_await_calls(4);
    mock->devices[0].port.state = IBV_PORT_ACTIVE;
    await_traffic(0);
    looping_await_calls(2);
}

TEST(verbs_sharing, a_job_survives_a_pulled_link_under_every_policy)
{
    static const char *const policies[] = { "ALL", "AUTO", "MAX:1", "MAX:2" };

    mock = use_verbs_double();
    mock->device_count = 3;
    for (size_t i = 0; i < 2 * LENGTH(policies); i++) {
        setenv("NCCL_NETDEVS_POLICY", policies[i / 2], 1);
        setenv("NCCL_IB_MERGE_NICS", i % 3 ? "1" : "0", 1);
        setenv("WEFT_NET", i % 2 ? "ibcast" : "ib", 1);
        run_job(NULL, pull_the_first_link);
    }
}

static void survive_under_every_profile(void)
{
    static const char *const nets[] = { "ib", "ibcast" };

    for (size_t i = 0; i < LENGTH(nets); i++) {
        for (const char *const *each = profiles_that_select(nets[i]); *each; each++) {
            setenv("WEFT_CONFIG", *each, 1);
            run_job(NULL, pull_the_first_link);
        }
    }
}

TEST(verbs_sharing, a_job_survives_a_pulled_link_under_every_profile_for_verbs)
{
    mock = use_verbs_double();
    setenv("WEFT_ACCEL", "host", 1);
    survive_under_every_profile();
}

/* The double's first GPU shares a switch with one NIC. The other NIC is beyond the GDR level. */
static void give_the_gpu_one_near_nic(void)
{
    static const char machine[] =
        RCCL(INTEL(0, SWITCH(10, GPU(e0, 0, "") NIC_OF(12, 0, "name='mock_0' gdr='1'"))
                          SWITCH(20, NIC_OF(22, 1, "name='mock_1' gdr='1'"))));

    if (real_gpu())
        test_skip("the double of a NIC cannot reach a real GPU");
    mock = use_verbs_double();
    mock->device_count = 2;
    gpu_choose("hip");
    setenv("NCCL_TOPO_FILE", test_write("machine.xml", machine), 1);
}

TEST(verbs_sharing, so_does_a_job_on_gpus_that_have_a_nic_each)
{
    give_the_gpu_one_near_nic();
    survive_under_every_profile();
    CHECK(mock->strict_dmabuf_registrations > 0 && mock->reads > 0);
}

static void make_two_calls(void *unused)
{
    (void)unused;
    looping_await_calls(2);
}

TEST(verbs_jobs, a_nic_writes_to_an_nvidia_gpu_with_relaxed_ordering)
{
    give_the_gpu_one_near_nic();
    gpu_choose("cuda");
    run_job("{'net': {'select': 'ib'}}", make_two_calls);
    CHECK(mock->dmabuf_registrations > 0 && mock->strict_dmabuf_registrations == 0);
}

static void watch_the_standby(void *unused)
{
    (void)unused;
    looping_await_calls(2);
    uint64_t registered = mock->bytes_registered[1];
    looping_await_calls(4);
    CHECK(mock->bytes_written[1] < IDLE_BYTES && mock->bytes_registered[1] == registered);
    pull_the_first_link(NULL);
    AWAIT(looping->weight == 0 && mock->qps == 8);
    looping_await_calls(2);
    uint64_t before = mock->bytes_written[1];
    looping_await_calls(4);
    CHECK(mock->bytes_written[1] - before < IDLE_BYTES);
}

TEST(verbs_sharing, a_standby_pins_no_buffer_and_carries_nothing_until_it_is_needed)
{
    mock = use_verbs_double();
    mock->device_count = 2;
    setenv("NCCL_NETDEVS_POLICY", "MAX:1", 1);
    run_job("{'net': {'select': 'ib'}}", watch_the_standby);
}

static void await_a_small_share(void *unused)
{
    (void)unused;
    looping_await_calls(2);
    AWAIT(looping->weight > 0.02 && looping->weight < 0.15);
    uint64_t before[2] = { mock->bytes_written[0], mock->bytes_written[1] };
    looping_await_calls(6);
    uint64_t fast = mock->bytes_written[0] - before[0];
    uint64_t slow = mock->bytes_written[1] - before[1];
    CHECKF(slow > fast / 50 && slow < fast / 5, "it carried %lu bytes beside %lu", slow, fast);
}

TEST(verbs_sharing, a_slow_link_gets_only_its_share_on_both_transports)
{
    mock = use_verbs_double();
    mock->device_count = 2;
    mock->devices[0].mbit = 480;
    mock->devices[1].mbit = 40;
    setenv("NCCL_NETDEVS_POLICY", "ALL", 1);
    run_job("{'net': {'select': 'ib'}}", await_a_small_share);
    run_job("{'net': {'select': 'ibcast'}}", await_a_small_share);
}
