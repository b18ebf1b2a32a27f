/* Links of a net plugin are made before the kernel that uses them is launched. */
#include "base/clock.h"
#include "gpu/ranks.h"

#define BYTES (1 << 20)

static void use_plugin(const char *habit)
{
    if (real_gpu())
        test_skip("the plugin calls the double's driver");
    gpu_choose("cuda");
    setenv("PLUGIN_HABIT", habit, 1);
    setenv("INNER_PLUGIN", test_format("%s/lib/libnccl-net-weft-tcp.so", test_build_dir()), 1);
    setenv("NCCL_NET_PLUGIN",
           test_format("%s/tests/fixtures/plugins/libnccl-net-vendor.so", test_build_dir()), 1);
}

static void join(struct rank *self)
{
    REQUIRE(client_bind(0));
    REQUIRE_OK(job_create(self, job_on_host(self->rank, "{'net': {'select': 'nccl'}}")));
}

/* Each kind of call needs new links or regions, and the host waits for none of them. */
static void make_first_calls(struct rank *self)
{
    const struct gpu_rank *rank = &own[self->rank];
    int next = (self->rank + 1) % self->nranks;
    int previous = (self->rank + self->nranks - 1) % self->nranks;

    equip("cuda");
    join(self);
    memset(rank->mirror, self->rank + 1, BYTES);
    REQUIRE(client_copy(rank->buffer, rank->mirror, BYTES, rank->stream));
    REQUIRE_OK(
        weft_broadcast(rank->buffer, rank->buffer, 1, WEFT_INT8, 1, self->comm, rank->stream));
    REQUIRE_OK(all_reduce(self, BYTES, WEFT_INT8));
    REQUIRE_OK(weft_barrier(self->comm, rank->stream));
    REQUIRE_OK(weft_group_start());
    REQUIRE_OK(weft_send(rank->buffer, BYTES, WEFT_INT8, next, self->comm, rank->stream));
    REQUIRE_OK(
        weft_recv(rank->buffer + BYTES, BYTES, WEFT_INT8, previous, self->comm, rank->stream));
    REQUIRE_OK(weft_group_end());
    REQUIRE(client_copy(rank->mirror, rank->buffer + BYTES, BYTES, rank->stream));
    REQUIRE_OK(outcome(self));
    CHECK(rank->mirror[0] == 3 * 2 && rank->mirror[BYTES - 1] == 1 + 2 + 3);
}

TEST(gpu_connecting, a_plugin_may_wait_for_the_gpu_as_it_makes_links_and_regions)
{
    use_plugin("waits_for_the_gpu");
    job_run((struct job){ .nranks = 3, .creates_itself = true, .run = make_first_calls });
}

static _Atomic int turn;

static void call_in_turn(struct rank *self)
{
    join(self);
    while (turn != self->rank)
        weft_sleep(1e-3);
    REQUIRE_OK(all_reduce(self, 1024, WEFT_INT8));
    turn++;
    CHECK_STATUS(outcome(self), WEFT_OK);
}

TEST(gpu_connecting, a_first_call_returns_before_the_peers_have_made_theirs)
{
    use_plugin("");
    equip("cuda");
    job_run((struct job){
        .nranks = 3, .as_threads = true, .creates_itself = true, .run = call_in_turn });
}

static void send_to_one_that_has_left(struct rank *self)
{
    const struct gpu_rank *rank = &own[self->rank];

    join(self);
    if (self->rank == 1) {
        REQUIRE_OK(weft_comm_abort(self->comm));
        self->comm = NULL;
        turn++;
        return;
    }
    while (!turn)
        weft_sleep(1e-3);
    CHECK_FAILS(weft_send(rank->buffer, 1, WEFT_INT8, 1, self->comm, rank->stream),
                WEFT_REMOTE_ERROR, "rank 1");
}

TEST(gpu_connecting, a_first_call_fails_if_its_peer_is_gone)
{
    use_plugin("");
    equip("cuda");
    job_run((struct job){ .nranks = 2,
                          .as_threads = true,
                          .creates_itself = true,
                          .run = send_to_one_that_has_left });
}
