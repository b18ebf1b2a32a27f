/* Puts keep their order and arrive, whichever way they take and whatever their target is doing. */
#include "memory/window.h"
#include "rma/rank.h"
#ifdef HAVE_VERBS
#include "topo/machines.h"
#include "transfer/channel.h"
#include "verbs/use_double.h"
#endif

#define MIB ((size_t)1 << 20)

static void put_twice_into_a_late_window(struct rma_rank *self)
{
    static _Atomic int checked;

    for (int round = 0; round < 100; round++) {
        int *number = (int *)self->mirror;
        weft_window *window;
        weft_sleep(self->rank ? 3e-3 : 0);
        REQUIRE_OK(weft_comm_window_register(self->comm, number, sizeof(int), &window, 0));
        for (int value = 2 * round; !self->rank && value < 2 * round + 2; value++) {
            REQUIRE_OK(weft_put_signal(&value, 1, WEFT_INT32, 1, window, 0, 0, self->comm, NULL));
            while (value % 2 == 0 &&
                   weft_window_pointer(window, 0, 1, (void **)&number) == WEFT_OK && !number)
                continue;
        }
        if (self->rank) {
            REQUIRE_OK(weft_wait_signal(0, 0, 2, self->comm, NULL));
            REQUIRE(*number == 2 * round + 1);
            checked++;
        }
        AWAIT(checked > round);
        REQUIRE_OK(weft_comm_window_deregister(self->comm, window));
    }
}

TEST(one_sided, puts_keep_their_order_while_the_target_is_still_registering)
{
    rma_run(&(struct rma_layout){ "", 2, .as_threads = true }, 4096, put_twice_into_a_late_window);
}

/* The target waits for signals only after a barrier, which the sender reaches after its last put.
 */
static void put_much_before_the_target_waits(struct rma_rank *self)
{
    size_t puts = (size_t)1200 * MIB / self->bytes;

    REQUIRE_OK(weft_comm_set_timeout(self->comm, 60));
    memset(self->mirror, 7, self->bytes);
    rma_copy(self, self->outbox, self->mirror, self->bytes);
    for (size_t i = 0; self->rank == 0 && i < puts; i++)
        REQUIRE_OK(weft_put_signal(self->outbox, self->bytes - puts + i + 1, WEFT_INT8, 1,
                                   self->window, 0, 0, self->comm, self->stream));
    REQUIRE_OK(weft_barrier(self->comm, self->stream));
    if (self->rank == 1)
        REQUIRE_OK(weft_wait_signal(0, 0, puts, self->comm, self->stream));
    REQUIRE_OK(rma_finish(self));
    rma_copy(self, self->mirror, self->inbox, self->bytes);
    CHECK(self->rank == 0 || (self->mirror[0] == 7 && self->mirror[self->bytes - 1] == 7));
}

TEST(gpu_testbed, over_a_gib_of_puts_lands_before_its_target_waits)
{
    rma_run(&(struct rma_layout){ "", 2, 2, .gpu = "cuda" }, 16 * MIB,
            put_much_before_the_target_waits);
}

static void deregister_inside_the_group(struct rma_rank *self)
{
    weft_group_start();
    REQUIRE_OK(
        weft_put_signal(self->outbox, 1, WEFT_INT8, 0, self->window, 0, 0, self->comm, NULL));
    REQUIRE_OK(weft_comm_window_deregister(self->comm, self->window));
    CHECK_FAILS(weft_group_end(), WEFT_INVALID_USAGE, "deregistered before a put to it ran");
}

TEST(one_sided, a_put_whose_window_goes_before_its_group_ends_is_refused)
{
    rma_run(&(struct rma_layout){ "", .nranks = 1 }, 4096, deregister_inside_the_group);
}

static void register_too_many(struct rank *self)
{
    static char buffer[64];
    weft_window *window;

    for (int i = 0; i < 65536; i++)
        REQUIRE_OK(weft_comm_window_register(self->comm, buffer + i % 64, 1, &window, 0));
    weft_window *last = window;
    CHECK_FAILS(weft_comm_window_register(self->comm, buffer, 1, &window, 0), WEFT_INVALID_USAGE,
                "65536 windows");
    REQUIRE_OK(weft_comm_window_deregister(self->comm, last));
    CHECK_STATUS(weft_comm_window_register(self->comm, buffer, 1, &window, 0), WEFT_OK);
}

TEST(one_sided, a_window_beyond_the_most_is_refused_and_harms_nothing)
{
    job_run((struct job){ .nranks = 1, .run = register_too_many });
}

static void signal_self(struct rank *self)
{
    weft_status status = weft_signal(0, 0, self->comm, NULL);

    if (self->argument)
        CHECK_FAILS(status, WEFT_INVALID_USAGE, "no component serves one-sided calls");
    else
        CHECK_STATUS(status, WEFT_OK);
}

TEST(one_sided, its_component_need_not_be_listed_but_can_be_left_out)
{
    setenv("NCCL_RMA_EAGER_INIT", "1", 1);
    job_run((struct job){
        .nranks = 1, .run = signal_self, .settings = "{'coll': {'select': 'plan'}}" });
    job_run((struct job){ .nranks = 1,
                          .run = signal_self,
                          .settings = "{'coll': {'select': '^rma'}}",
                          .argument = "" });
}

#ifdef HAVE_VERBS
static struct verbs_double *mock;

/* From the first half of rank 0's window to the second half of rank 1's. */
static void put_and_check(const struct rma_rank *self, char value)
{
    size_t half = self->bytes / 2;

    memset(self->mirror, value, half);
    if (self->rank == 0) {
        rma_copy(self, self->inbox, self->mirror, half);
        REQUIRE_OK(weft_put_signal(self->inbox, half, WEFT_INT8, 1, self->window, half, 0,
                                   self->comm, self->stream));
        REQUIRE_OK(weft_wait_signal(1, 0, 1, self->comm, self->stream));
    } else {
        REQUIRE_OK(weft_wait_signal(0, 0, 1, self->comm, self->stream));
        REQUIRE_OK(rma_finish(self));
        rma_copy(self, self->mirror + half, self->inbox + half, half);
        CHECK(memcmp(self->mirror, self->mirror + half, half) == 0);
        REQUIRE_OK(weft_signal(0, 0, self->comm, self->stream));
    }
    REQUIRE_OK(rma_finish(self));
}

static void put_over_two_ports_and_then_one(struct rma_rank *self)
{
    for (char round = 0; round < 8; round++)
        put_and_check(self, round);
    if (self->rank == 0) {
        CHECK(mock->bytes_written[0] > 2 * MIB && mock->bytes_written[1] > 2 * MIB);
        mock->devices[0].port.state = IBV_PORT_DOWN;
    }
    for (char round = 8; round < 12; round++)
        put_and_check(self, round);
}

static void put_until_the_standby_takes_over(struct rma_rank *self)
{
    put_and_check(self, 1);
    if (self->rank == 0)
        mock->devices[mock->bytes_written[1] > mock->bytes_written[0]].port.state = IBV_PORT_DOWN;
    for (char round = 2; round < 5; round++)
        put_and_check(self, round);
    CHECK(mock->bytes_written[0] >= 2 * MIB && mock->bytes_written[1] >= 2 * MIB);
}

TEST(one_sided, puts_between_hosts_are_striped_and_fail_over)
{
    mock = use_verbs_double();
    mock->device_count = 2;
    setenv("NCCL_NETDEVS_POLICY", "ALL", 1);
    rma_run(&(struct rma_layout){ "", 2, 2, .as_threads = true,
                                  .settings = "{'net': {'select': 'ib'}}" },
            4 * MIB, put_over_two_ports_and_then_one);
}

TEST(one_sided, puts_fail_over_to_a_nic_outside_the_policy)
{
    mock = use_verbs_double();
    mock->device_count = 2;
    setenv("NCCL_NETDEVS_POLICY", "MAX:1", 1);
    rma_run(&(struct rma_layout){ "", 2, 2, .as_threads = true,
                                  .settings = "{'net': {'select': 'ib'}}" },
            4 * MIB, put_until_the_standby_takes_over);
}

/* Each covers the start of the one before, and a short one would be quicker than a long one. */
static void put_over_each_other_in_a_group(struct rma_rank *self)
{
    static const size_t sizes[] = { MIB, 70000, 500, MIB, 8, 20000, 1, 300000, 992, 993, 64 };
    size_t half = self->bytes / 2;
    char *expected = calloc(1, half);

    for (size_t i = 0; i < half; i++)
        self->mirror[i] = (char)(i * 7 + i / 251);
    rma_copy(self, self->inbox, self->mirror, half);
    REQUIRE_OK(rma_finish(self));
    weft_group_start();
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        memcpy(expected, self->mirror + i, sizes[i]);
        if (self->rank == 0)
            REQUIRE_OK(weft_put_signal(self->inbox + i, sizes[i], WEFT_INT8, 1, self->window, half,
                                       0, self->comm, self->stream));
    }
    if (self->rank == 1)
        REQUIRE_OK(weft_wait_signal(0, 0, LENGTH(sizes), self->comm, self->stream));
    REQUIRE_OK(weft_group_end());
    REQUIRE_OK(rma_finish(self));
    rma_copy(self, self->mirror, self->inbox + half, MIB);
    CHECK(self->rank == 0 || memcmp(self->mirror, expected, MIB) == 0);
    free(expected);
}

static void put_over_a_slow_and_a_fast_rail(const char *gpu, size_t max_mr_bytes)
{
    mock = use_verbs_double();
    mock->device_count = 2;
    mock->devices[0].mbit = 1000;
    mock->max_mr_bytes = max_mr_bytes;
    setenv("NCCL_NETDEVS_POLICY", "ALL", 1);
    setenv("NCCL_NET_GDR_LEVEL", "LOC", 1);
    rma_run(&(struct rma_layout){ "", 2, 2, .gpu = gpu, .as_threads = true,
                                  .settings = "{'net': {'select': 'ib'}}" },
            4 * MIB, put_over_each_other_in_a_group);
    CHECK(!strstr(test_log(), "has failed"));
}

TEST(one_sided, the_last_put_to_a_place_stays_when_the_net_writes_them)
{
    put_over_a_slow_and_a_fast_rail(NULL, 0);
}

TEST(one_sided, the_last_put_to_a_place_stays_when_the_window_cannot_be_registered_whole)
{
    put_over_a_slow_and_a_fast_rail(NULL, 2 * MIB);
}

TEST(double_gpu, the_last_put_to_a_place_stays_when_no_nic_reaches_the_gpu)
{
    if (real_gpu())
        test_skip("the double of a NIC cannot reach a real GPU");
    put_over_a_slow_and_a_fast_rail("hip", 0);
}

static void put_from_gpu_to_gpu(struct rma_rank *self)
{
    const struct weft_channels *channels = self->comm->channels;
    const struct weft_descriptor_ring *ring =
        ((struct weft_channel *)channels->all[0])->for_kernels.ring;

    put_and_check(self, 5);
    if (self->rank == 0)
        CHECK(ring->entries[1].descriptor.on_device &&
              ring->entries[1].descriptor.data == self->inbox);
    CHECK(channels->puts.lander.for_kernels.ring->filled == 0);
    CHECK(self->rank == 1 || weft_window_key(self->comm, self->window->number, 1).exists);
}

TEST(double_gpu, a_put_between_windows_takes_gpudirect_at_both_ends)
{
    static const char machine[] =
        RCCL(INTEL(0, SWITCH(10, GPU(e0, 0, "") NIC_OF(12, 0, "name='mock_0' gdr='1'"))));

    if (real_gpu())
        test_skip("the double of a NIC cannot reach a real GPU");
    mock = use_verbs_double();
    mock->every_dmabuf_is_gpu_memory = true; /* so a put that is not flushed does not land */
    setenv("NCCL_TOPO_FILE", test_write("machine.xml", machine), 1);
    setenv("NCCL_NET_GDR_LEVEL", "SYS", 1);
    setenv("NCCL_NET_GDR_READ", "1", 1);
    rma_run(&(struct rma_layout){ "", 2, 2, .gpu = "hip", .as_threads = true,
                                  .settings = "{'net': {'select': 'ib'}}" },
            4 * MIB, put_from_gpu_to_gpu);
    CHECK(mock->dmabuf_registrations > 0 && !mock->qps && !mock->mrs);
}
#endif
