/* GPU memory and forks, on the double. */
#include <sys/wait.h>
#include <unistd.h>

#include "verbs/open_net.h"
#include "verbs/use_double.h"

static bool gpu_sees_a_message(struct verbs_double *mock, const char *component)
{
    struct net net = open_net(component);
    struct link_pair pair = pair_connect_fused(&net, 2);
    struct message received = gpu_receive(mock, &pair, 600000);
    bool sees = gpu_flush(&received);

    pair_close(&pair);
    return sees;
}

TEST(verbs, both_transports_flush_unless_told_not_to)
{
    struct verbs_double *mock = use_verbs_double();

    setenv("NCCL_IB_PCI_RELAXED_ORDERING", "0", 1);
    CHECK(gpu_sees_a_message(mock, "ib"));
    CHECK(gpu_sees_a_message(mock, "ibcast"));
    setenv("NCCL_GDR_FLUSH_DISABLE", "1", 1);
    CHECK(!gpu_sees_a_message(mock, "ibcast"));
}

TEST(verbs, a_flush_fences_gpu_memory_while_other_memory_keeps_relaxed_ordering)
{
    struct verbs_double *mock = use_verbs_double();

    CHECK(gpu_sees_a_message(mock, "ib"));
    CHECK(mock->relaxed_registrations == 2); /* the sender's buffer, on each port */
    setenv("WEFT_NET_IB_RELAXED_GPU_WRITES", "1", 1);
    CHECK(!gpu_sees_a_message(mock, "ib"));
    CHECK(mock->relaxed_registrations == 2 + 4);
}

TEST(verbs, the_variable_for_relaxed_ordering_relaxes_gpu_memory_only_at_1)
{
    struct verbs_double *mock = use_verbs_double();

    setenv("NCCL_IB_PCI_RELAXED_ORDERING", "2", 1);
    CHECK(gpu_sees_a_message(mock, "ib") && mock->relaxed_registrations == 2);
    setenv("NCCL_IB_PCI_RELAXED_ORDERING", "1", 1);
    gpu_sees_a_message(mock, "ib");
    CHECK(mock->relaxed_registrations == 2 + 4);
}

TEST(verbs, any_peer_memory_client_lets_a_nic_take_gpu_addresses)
{
    static const struct {
        const char *directory, *forced;
        bool found;
    } cases[] = {
        { "module/ib_uverbs", "-1", false },
        { "kernel/mm/memory_peers", "0", false },
        { "kernel/mm/memory_peers/amdkfd", "-1", true },
        { "kernel/memory_peers/nvidia-peermem", "-1", true },
        { "memory_peers/another", "-1", true },
        { "module/nvidia_peermem", "-1", true },
        { "module/nv_peer_mem", "-1", true },
        { "module/ib_uverbs", "1", true },
    };
    struct verbs_double *mock = use_verbs_double();

    for (size_t i = 0; i < LENGTH(cases); i++) {
        mock->sysfs = test_format("%s/sys%zu", test_scratch_dir(), i);
        REQUIRE(test_run("mkdir -p %s/%s", mock->sysfs, cases[i].directory).status == 0);
        setenv("RCCL_FORCE_ENABLE_GDRDMA", cases[i].forced, 1);
        struct net net = open_net("ib");
        CHECKF(!(properties_of(&net, 0).memory & WEFT_MEMORY_DEVICE) == !cases[i].found,
               "%s, forced by %s", cases[i].directory, cases[i].forced);
    }
}

static void fork_and_wait(void)
{
    pid_t child = fork();

    if (child == 0)
        _exit(0);
    REQUIRE(child > 0 && waitpid(child, NULL, 0) == child);
}

TEST(verbs, registered_memory_survives_a_fork_on_an_old_kernel)
{
    struct verbs_double *mock = use_verbs_double();

    mock->old_kernel = true;
    struct net net = open_net("ib");
    struct link_pair pair = pair_connect(&net);
    struct message both[2] = { { .pair = &pair }, { .pair = &pair, .sends = true } };
    for (int i = 0; i < 2; i++)
        message_add(&both[i], 5000, 0, 1);
    REQUIRE_OK(message_step(both));
    fork_and_wait();
    messages_finish(both, 2);
    message_expect(both, 0, 5000, 1);
    for (int i = 0; i < 2; i++)
        message_free(&both[i]);
    pair_close(&pair);
}

TEST(verbs, a_fork_that_can_no_longer_be_made_safe_draws_a_warning)
{
    struct verbs_double *mock = use_verbs_double();

    mock->registrations = 1; /* by another library */
    open_net("ib");
    CHECK(!strstr(test_log(), "fork"));
    mock->old_kernel = true;
    open_net("ib");
    CHECK_HAS(test_log(), "set RDMAV_FORK_SAFE=1");
}
