/* Two hosts of four GPUs, each GPU beside the NIC of its rail. No switch joins the rails. */
#include "gpu/ranks.h"
#include "topo/machines.h"
#include "verbs/use_double.h"

#define RAILS 4
#define RANKS (2 * RAILS)
#define BLOCK_BYTES 100000UL
#define ALL_BYTES (RANKS * BLOCK_BYTES)

static _Atomic int paths_along, paths_across;

static void count_path(void *unused, const struct weft_link *link, const struct weft_net_path *path)
{
    (void)unused;
    if (link->sends && strncmp(path->device, "mock_", 5) == 0)
        ++*(strcmp(path->device, path->peer_device) == 0 ? &paths_along : &paths_across);
}

/* The result of the all-to-all goes on to the next rank, as in a pipeline. */
static void exchange_and_pass_on(struct rank *self)
{
    int previous = (self->rank + RANKS - 1) % RANKS;
    char *buffer, *mirror;
    void *stream;

    REQUIRE(client_bind(self->rank % RAILS) && client_stream(&stream) &&
            client_alloc(CLIENT_DEVICE, 2 * ALL_BYTES, (void **)&buffer) &&
            client_alloc(CLIENT_PINNED, ALL_BYTES, (void **)&mirror));
    REQUIRE_OK(job_create(self, job_on_host(self->rank / RAILS, "{'net': {'select': 'ib,shm'}}")));
    for (size_t at = 0; at < ALL_BYTES; at++)
        mirror[at] = (char)(10 * self->rank + (int)(at / BLOCK_BYTES));
    REQUIRE(client_copy(buffer, mirror, ALL_BYTES, stream));
    REQUIRE_OK(
        weft_all_to_all(buffer, buffer + ALL_BYTES, BLOCK_BYTES, WEFT_INT8, self->comm, stream));
    REQUIRE_OK(weft_group_start());
    REQUIRE_OK(weft_send(buffer + ALL_BYTES, ALL_BYTES, WEFT_INT8, (self->rank + 1) % RANKS,
                         self->comm, stream));
    REQUIRE_OK(weft_recv(buffer, ALL_BYTES, WEFT_INT8, previous, self->comm, stream));
    REQUIRE_OK(weft_group_end());
    REQUIRE(client_copy(mirror, buffer, ALL_BYTES, stream) && client_synchronize(stream));

    size_t at = 0;
    while (at < ALL_BYTES && mirror[at] == (char)(10 * (int)(at / BLOCK_BYTES) + previous))
        at++;
    CHECKF(at == ALL_BYTES, "rank %d has a wrong byte at %zu", self->rank, at);
    weft_links_visit_paths(self->comm, count_path, NULL);

    /* A link may have left by a NIC that is none of the rank's own. */
    char *facts;
    REQUIRE_OK(weft_inspect_comm(self->comm, &facts));
    CHECK_HAS(facts, "bytes_sent");
    free(facts);
}

static void run_on_separate_rails(void (*run)(struct rank *self))
{
    static const char machine[] = RCCL(
        INTEL(0, SWITCH(10, GPU(e0, 0, "") NIC_OF(12, 0, "name='mock_0' gdr='1'"))
                     SWITCH(20, GPU(e1, 1, "") NIC_OF(22, 1, "name='mock_1' gdr='1'"))
                         SWITCH(30, GPU(e2, 2, "") NIC_OF(32, 2, "name='mock_2' gdr='1'"))
                             SWITCH(40, GPU(e3, 3, "") NIC_OF(42, 3, "name='mock_3' gdr='1'"))));

    if (real_gpu())
        test_skip("the double of a NIC cannot reach a real GPU");
    use_verbs_double()->device_count = RAILS;
    use_verbs_double()->has_separate_rails = true;
    setenv("GPU_DOUBLE_DEVICES", "4", 1);
    setenv("NCCL_MAX_CTAS", "2", 1);
    setenv("NCCL_ALGO", "alltoall:pairwise", 1); /* in which every rank talks to every other */
    gpu_choose("cuda");
    gpu_open_client();
    setenv("NCCL_TOPO_FILE", test_write("machine.xml", machine), 1);
    job_run(
        (struct job){ .nranks = RANKS, .as_threads = true, .creates_itself = true, .run = run });
}

TEST(verbs_rails, no_link_of_an_all_to_all_or_a_pipeline_crosses_separate_rails)
{
    setenv("WEFT_SEPARATE_RAILS", "1", 1);
    run_on_separate_rails(exchange_and_pass_on);
    CHECKF(paths_along > 0 && paths_across == 0, "%d paths of %d cross rails", paths_across,
           paths_along + paths_across);
}

TEST(verbs_rails, without_the_setting_each_link_finds_a_standby_on_one_rail)
{
    run_on_separate_rails(exchange_and_pass_on);
    CHECK(paths_across > 0);
}
