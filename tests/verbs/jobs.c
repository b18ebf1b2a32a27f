/* Collectives over verbs, with the ranks as threads so that they share the double. */
#include <sys/mman.h>

#include "harness/job.h"
#include "json_text.h"
#include "verbs/use_double.h"

static struct verbs_double *mock;

static void try_every_collective(struct rank *self)
{
    for (enum trial_kind kind = 0; kind < TRIAL_KINDS; kind++)
        for (size_t count = 1; count < 500000; count *= 71)
            job_try(self, (struct guarded_trial){
                              .trial = { .kind = kind, .type = WEFT_FLOAT16, .count = count },
                              .skew = 1 });
    json_object *facts = job_inspect(self->comm);
    json_object *peer = item_of(facts, "peers", 0);
    CHECK_HAS(
        test_format("%s on %s", text_of(peer, "net"), text_of(item_of(peer, "nics", 0), "name")),
        self->argument);
    json_object_put(facts);
}

TEST(verbs_jobs, collectives_are_right_on_each_transport_and_leave_nothing)
{
    mock = use_verbs_double();
    mock->device_count = 3;
    job_run((struct job){ .nranks = 3,
                          .as_threads = true,
                          .run = try_every_collective,
                          .argument = "ib on mock_",
                          .settings = "{'coll': {'select': 'plan'}, 'net': {'select': 'ib'}, "
                                      "'topo': {'netdevs_policy': 'ALL'}}" });
    job_run((struct job){ .nranks = 3,
                          .as_threads = true,
                          .run = try_every_collective,
                          .argument = "ibcast on mock_0+mock_2",
                          .settings =
                              "{'coll': {'select': 'plan'}, 'net': {'select': 'ibcast'}, "
                              "'topo': {'fuse': ['mock_0+mock_2'], 'netdevs_policy': 'ALL'}}" });
    job_run((struct job){ .nranks = 2,
                          .as_threads = true,
                          .run = try_every_collective,
                          .argument = "ibcast on mock_0+mock_1+mock_2",
                          .settings = "{'coll': {'select': 'plan'}, 'net': {'select': 'ibcast'}, "
                                      "'topo': {'merge_level': 'SYS'}}" });
    CHECK(!mock->qps && !mock->cqs && !mock->mrs && !mock->pds);
}

#define OVER_IB                                                                                    \
    "{'coll': {'select': 'plan'}, 'net': {'select': 'ib'}, 'topo': {'netdevs_policy': 'MAX:1'}}"
#define LARGE (8 << 20)

static int registrations_by_a_send(const struct rank *self, char *buffer)
{
    REQUIRE_OK(weft_barrier(self->comm, NULL));
    int before = mock->registrations;
    REQUIRE_OK(weft_barrier(self->comm, NULL));
    REQUIRE_OK(weft_broadcast(buffer, buffer, LARGE, WEFT_UINT8, 0, self->comm, NULL));
    REQUIRE_OK(weft_barrier(self->comm, NULL));
    return mock->registrations - before;
}

static void watch_registrations(struct rank *self)
{
    char *buffer = mmap(NULL, LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void *handle;

    registrations_by_a_send(self, buffer);
    int idle = mock->mrs;
    /* Once per call and rank, with no copy, and gone before the buffer can be freed. */
    CHECK(registrations_by_a_send(self, buffer) == 2 && mock->mrs == idle);
    REQUIRE_OK(weft_comm_register(self->comm, buffer, LARGE, &handle));
    CHECK(registrations_by_a_send(self, buffer) == 2);
    CHECK(registrations_by_a_send(self, buffer) == 0);
    REQUIRE_OK(weft_comm_deregister(self->comm, handle));
    REQUIRE_OK(weft_barrier(self->comm, NULL));
    CHECK(mock->mrs == idle);
    REQUIRE_OK(weft_barrier(self->comm, NULL)); /* a rank that leaves frees its regions */
    munmap(buffer, LARGE);
}

TEST(verbs_jobs, a_registration_lasts_one_call_unless_the_application_asks)
{
    mock = use_verbs_double();
    job_run((struct job){
        .nranks = 2, .as_threads = true, .run = watch_registrations, .settings = OVER_IB });
}

static void loop_over_short_collectives(struct rank *self)
{
    for (enum trial_kind kind = 0; kind < TRIAL_KINDS; kind++) {
        for (size_t count = 1; count < 10000; count *= 20) {
            struct guarded_trial each = { .trial = {
                                              .kind = kind, .type = WEFT_INT64, .count = count } };
            job_try(self, each);
            REQUIRE_OK(weft_barrier(self->comm, NULL));
            REQUIRE_OK(weft_barrier(self->comm, NULL));
            int before = mock->registrations;
            for (int call = 0; call < 10; call++)
                job_try(self, each);
            CHECKF(mock->registrations == before, "10 more of %s on %zu made %d registrations",
                   trial_shapes[kind].name, count, mock->registrations - before);
            REQUIRE_OK(weft_barrier(self->comm, NULL));
        }
    }
}

TEST(verbs_jobs, a_loop_of_short_collectives_registers_nothing_after_its_first_call)
{
    static const char *const nets[] = { "ib", "ibcast", "nccl" };

    mock = use_verbs_double();
    mock->device_count = 2;
    setenv("NCCL_NET_PLUGIN", test_format("%s/lib/libnccl-net-weft-ib.so", test_build_dir()), 1);
    for (size_t i = 0; i < LENGTH(nets); i++)
        job_run((struct job){
            .nranks = 3,
            .as_threads = true,
            .run = loop_over_short_collectives,
            .settings = test_format("{'coll': {'select': 'plan'}, 'net': {'select': '%s'}, "
                                    "'topo': {'netdevs_policy': 'ALL'}}",
                                    nets[i]) });
}

static void reduce_a_large_buffer(struct rank *self)
{
    job_try(self, (struct guarded_trial){ .trial = { .type = WEFT_INT32, .count = 1 << 20 } });
}

TEST(verbs_jobs, f10_with_little_lockable_memory_buffers_are_registered_in_pieces)
{
    use_verbs_double()->max_mr_bytes = 300000;
    job_run((struct job){
        .nranks = 2, .as_threads = true, .run = reduce_a_large_buffer, .settings = OVER_IB });
    CHECK_HAS(test_log(), "piece by piece, which is slower; check `ulimit -l`");
}

static void broadcast_from_and_to_unpinnable_memory(struct rank *self)
{
    static char buffers[2][LARGE];
    char *buffer = buffers[self->rank];

    for (int unpinnable = 0; unpinnable < 2; unpinnable++) {
        memset(buffer, self->rank ? 0 : 1 + unpinnable, LARGE);
        mock->unpinnable = buffers[unpinnable] + LARGE / 2;
        REQUIRE_OK(weft_broadcast(buffer, buffer, LARGE, WEFT_UINT8, 0, self->comm, NULL));
        CHECK(*buffer == 1 + unpinnable && memcmp(buffer, buffer + 1, LARGE - 1) == 0);
        REQUIRE_OK(weft_barrier(self->comm, NULL));
    }
}

TEST(verbs_jobs, a_buffer_that_cannot_be_registered_is_copied)
{
    mock = use_verbs_double();
    job_run((struct job){ .nranks = 2,
                          .as_threads = true,
                          .run = broadcast_from_and_to_unpinnable_memory,
                          .settings = "{'coll': {'select': 'plan'}, 'net': {'select': 'ib'}, "
                                      "'engine': {'message_bytes': '1M'}}" });
    CHECK(!mock->mrs);
}

static void disagree_on_the_type(struct rank *self)
{
    float values[64] = { 0 };

    CHECK_FAILS(weft_all_reduce(values, values, 64, self->rank ? WEFT_INT32 : WEFT_FLOAT32,
                                WEFT_SUM, self->comm, NULL),
                WEFT_INVALID_USAGE, "ranks differ in the type");
}

TEST(verbs_jobs, f1_a_mismatch_is_named_though_no_message_can_leave)
{
    use_verbs_double();
    job_run((struct job){
        .nranks = 2, .as_threads = true, .run = disagree_on_the_type, .settings = OVER_IB });
}

static void expect_a_refusal(struct rank *self)
{
    CHECK(job_create(self, "{'net': {'select': ['shm', 'ib']}}") != WEFT_OK);
    CHECK_HAS(weft_get_last_error(NULL), "mock_0:1 is down");
    REQUIRE(!self->comm);
}

TEST(verbs_jobs, f15_unusable_ports_draw_a_warning_or_an_error_if_rdma_was_asked_for)
{
    mock = use_verbs_double();
    mock->device_count = 1;
    mock->devices[0].port.state = IBV_PORT_DOWN;
    job_run((struct job){ .nranks = 2, .as_threads = true, .run = reduce_a_large_buffer });
    CHECK_HAS(test_log(), "warning: no RDMA port can be used: mock_0:1 is down");
    job_run((struct job){
        .nranks = 2, .as_threads = true, .creates_itself = true, .run = expect_a_refusal });
}

static void broadcast_from_two_nics_to_three(struct rank *self)
{
    REQUIRE_OK(job_create(
        self,
        test_format("{'coll': {'select': 'plan'}, 'net': {'select': 'ib', 'ib': {'hca': '%s'}}, "
                    "'topo': {'netdevs_policy': 'ALL', 'merge_level': 'LOC'}}",
                    self->rank ? "mock_2,mock_3,mock_4" : "mock_0,mock_1")));
    job_try(self, (struct guarded_trial){
                      .trial = { .kind = TRIAL_BROADCAST, .type = WEFT_UINT8, .count = LARGE } });
}

/* One of the sender's NICs serves two of the three rails, each at half its speed. */
TEST(verbs_jobs, a_nic_that_serves_two_rails_carries_no_more_than_another)
{
    mock = use_verbs_double();
    mock->devices[0].mbit = mock->devices[1].mbit = 40; /* far below what a busy CPU moves */
    job_run((struct job){ .nranks = 2,
                          .as_threads = true,
                          .creates_itself = true,
                          .run = broadcast_from_two_nics_to_three });
    double ratio = (double)mock->bytes_written[0] / (double)mock->bytes_written[1];
    CHECKF(ratio > 0.9 && ratio < 1.1, "one NIC carried %g times as much as the other", ratio);
}
