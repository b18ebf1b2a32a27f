/* What a rank's programs take of its machine: blocks, warps, reads over PCIe and CPUs. */
#include <sched.h>

#include "exec/gpu/executor.h"
#include "exec/gpu/fifo_sizes.h"
#include "gpu/ranks.h"

static void join(struct rank *self, int host)
{
    REQUIRE(client_bind(0));
    REQUIRE_OK(job_create(self, job_on_host(host, PLANS)));
}

/* From rank 0 to rank 1, as one group. */
static void pass_messages(const struct rank *self, size_t count, size_t bytes)
{
    const struct gpu_rank *rank = &own[self->rank];

    for (size_t at = 0; at < count * bytes; at++)
        rank->mirror[at] = (char)(self->rank ? 0 : at % 251);
    REQUIRE(client_copy(rank->buffer, rank->mirror, count * bytes, rank->stream));
    REQUIRE_OK(weft_group_start());
    for (char *at = rank->buffer; at < rank->buffer + count * bytes; at += bytes)
        REQUIRE_OK(self->rank ? weft_recv(at, bytes, WEFT_INT8, 0, self->comm, rank->stream)
                              : weft_send(at, bytes, WEFT_INT8, 1, self->comm, rank->stream));
    REQUIRE_OK(weft_group_end());
    REQUIRE(client_copy(rank->mirror, rank->buffer, count * bytes, rank->stream));
    REQUIRE_OK(outcome(self));

    size_t at = 0;
    while (at < count * bytes && rank->mirror[at] == (char)(at % 251))
        at++;
    CHECKF(at == count * bytes, "rank %d has a wrong byte at %zu", self->rank, at);
}

static void run_pair(void (*run)(struct rank *self))
{
    job_run((struct job){ .nranks = 2, .as_threads = true, .creates_itself = true, .run = run });
}

static void count_blocks(struct rank *self)
{
    static const struct {
        size_t bytes;
        int most, most_over_pcie;
    } cases[] = { { 100, 1, 1 }, { 32 << 10, 2, 2 }, { 300001, 5, 5 }, { 6 << 20, 32, 8 } };

    join(self, 0);
    bool is_pinned = self->comm->gpu->fifos->peers[!self->rank].path == WEFT_PATH_SHARED;
    for (size_t i = 0; i < LENGTH(cases); i++) {
        pass_messages(self, 1, cases[i].bytes);
        int blocks = self->comm->gpu->builder.blocks;
        CHECKF(blocks <= (is_pinned ? cases[i].most_over_pcie : cases[i].most),
               "%zu bytes take %d blocks", cases[i].bytes, blocks);
    }
}

/* Receives that were posted early on a few communicators could else fill the GPU. */
TEST(gpu_footprint, a_lone_send_or_receive_takes_only_the_blocks_that_its_data_needs)
{
    equip("cuda");
    setenv("NCCL_MAX_CTAS", "32", 1);
    for (int pinned = 0; pinned < 2; pinned++) {
        setenv("WEFT_GPU_PINNED_FIFOS", pinned ? "1" : "0", 1);
        run_pair(count_blocks);
    }
}

static void count_groups(struct rank *self)
{
    join(self, 0);
    pass_messages(self, 1, 2 << 20);

    const struct weft_builder *builder = &self->comm->gpu->builder;
    const struct weft_program_queue *queue =
        (const void *)(builder->code.items + builder->chains->queues_at);
    CHECK(1 << queue->group_bits == WEFT_FIFO_MAX_SLOTS);
}

TEST(gpu_footprint, each_short_slot_has_its_own_warps_so_that_fences_overlap_copies)
{
    equip("cuda");
    setenv("NCCL_MAX_CTAS", "2", 1);
    setenv("WEFT_ENGINE_MESSAGE_BYTES", "16K", 1);
    setenv("WEFT_GPU_ALWAYS_STAGE", "1", 1);
    run_pair(count_groups);
}

/* Programs of both sizes, and more of them than there are rooms. */
static void take_turns_in_the_rooms(struct rank *self)
{
    join(self, 0);
    for (size_t round = 0; round < WEFT_SMALL_ROOMS + 4; round++)
        pass_messages(self, round % 6 == 5 ? 400 : 60 + round, 3000 + round);
}

TEST(gpu_footprint, long_programs_that_share_a_room_on_the_gpu_each_run_their_own_code)
{
    equip("cuda");
    setenv("NCCL_MAX_CTAS", "3", 1);
    run_pair(take_turns_in_the_rooms);
}

static void use_all_blocks(struct rank *self)
{
    join(self, 0);
    struct weft_fifos of_eight = { .local_ranks = 8 };
    weft_fifos_size(&of_eight, &self->comm->runtime->core, 64, 8);
    CHECK(of_eight.blocks == 64);
    CHECK(self->comm->gpu->fifos->blocks == 64 || !real_gpu()); /* the double has 16 units */
    pass_messages(self, 1, 6 << 20);
    REQUIRE_OK(all_reduce(self, 1 << 20, WEFT_INT32));
    REQUIRE_OK(outcome(self));
}

TEST(gpu_footprint, programs_can_have_64_blocks)
{
    equip("cuda");
    setenv("NCCL_MAX_CTAS", "64", 1);
    run_pair(use_all_blocks);
}

static char bus_id[32];
static cpu_set_t proxy_cpus;

static void look_at_the_proxy(struct rank *self)
{
    join(self, self->rank);
    pass_messages(self, 1, 100); /* the thread has started by the time that this has gone */
    if (self->rank != 0)
        return;
    snprintf(bus_id, sizeof(bus_id), "%s", self->comm->accel.properties.bus_id);
    REQUIRE(pthread_getaffinity_np(self->comm->gpu->thread.thread, sizeof(proxy_cpus),
                                   &proxy_cpus) == 0);
}

TEST(gpu_footprint, the_proxy_runs_on_the_cpus_that_are_near_its_gpu)
{
    size_t cpu = 0;

    equip("cuda");
    setenv("WEFT_TOPO", "^topo", 1);
    run_pair(look_at_the_proxy);
    if (CPU_COUNT(&proxy_cpus) < 2)
        test_skip("it needs two CPUs");
    while (!CPU_ISSET(cpu, &proxy_cpus))
        cpu++;
    REQUIRE(test_run("d=root/sys/bus/pci/devices/$(echo %s | tr A-F a-f); mkdir -p $d; "
                     "echo %zu >$d/local_cpulist",
                     bus_id, cpu)
                .status == 0);
    setenv("HWLOC_FSROOT", "root", 1);
    run_pair(look_at_the_proxy);
    CHECK(CPU_COUNT(&proxy_cpus) == 1 && CPU_ISSET(cpu, &proxy_cpus));
}
