/* What is particular to the programs that a GPU runs: groups of sends, graphs, and their memory. */
#include <sys/param.h>

#include "base/clock.h"
#include "exec/gpu/executor.h"
#include "exec/gpu/fifo_sizes.h"
#include "gpu/ranks.h"

#define HALF (RANK_BYTES / 2)
#define MESSAGES 300

static char byte_of(int rank, size_t at)
{
    return (char)(at % 251 + 37 * rank);
}

/* The first half of the buffer is input, and the second is output. */
static void fill(const struct rank *self)
{
    struct gpu_rank *rank = &own[self->rank];

    for (size_t at = 0; at < RANK_BYTES; at++)
        rank->mirror[at] = (char)(at < HALF ? byte_of(self->rank, at) : 0);
    REQUIRE(client_copy(rank->buffer, rank->mirror, RANK_BYTES, rank->stream));
}

static void check_received(const struct rank *self, int source, size_t bytes)
{
    struct gpu_rank *rank = &own[self->rank];
    size_t at = 0;

    REQUIRE(client_copy(rank->mirror, rank->buffer + HALF, HALF, rank->stream));
    REQUIRE_OK(outcome(self));
    while (at < HALF && rank->mirror[at] == (at < bytes ? byte_of(source, at) : 0))
        at++;
    CHECKF(at == HALF, "rank %d has a wrong byte at %zu of %zu", self->rank, at, bytes);
}

static weft_status send_to(const struct rank *self, int peer, size_t at, size_t bytes)
{
    return weft_send(own[self->rank].buffer + at, bytes, WEFT_INT8, peer, self->comm,
                     own[self->rank].stream);
}

static weft_status receive_from(const struct rank *self, int peer, size_t at, size_t bytes)
{
    return weft_recv(own[self->rank].buffer + HALF + at, bytes, WEFT_INT8, peer, self->comm,
                     own[self->rank].stream);
}

static weft_status barrier(const struct rank *self)
{
    return weft_barrier(self->comm, own[self->rank].stream);
}

/* So many that their program does not fit in a kernel's arguments. Returns their bytes. */
static size_t exchange_many(const struct rank *self, int peer)
{
    size_t at = 0;

    REQUIRE_OK(weft_group_start());
    for (size_t i = 0; i < MESSAGES; i++) {
        size_t bytes = i % 100 == 7 ? 600001 : i * i % 4099;
        REQUIRE_OK(receive_from(self, peer, at, bytes));
        REQUIRE_OK(send_to(self, peer, at, bytes));
        at += bytes;
    }
    REQUIRE_OK(weft_group_end());
    return at;
}

static void exchange_and_check(struct rank *self)
{
    fill(self);
    check_received(self, !self->rank, exchange_many(self, !self->rank));
}

TEST(gpu_programs, hundreds_of_sends_and_receives_in_a_group_are_one_launch)
{
    equip("cuda");
    run_on_each_path((struct job){ .nranks = 2, .run = exchange_and_check });
    CHECK(real_gpu() || gpu_double_state()->launches == 3 * 2);
}

static void send_past_the_end(struct rank *self)
{
    REQUIRE_OK(weft_group_start());
    for (size_t at = 0; at < 6; at++) {
        REQUIRE_OK(send_to(self, !self->rank, at, at < 5 ? 1 : (size_t)1 << 42));
        REQUIRE_OK(receive_from(self, !self->rank, at, 1));
    }
    CHECK_FAILS(weft_group_end(), WEFT_INVALID_ARGUMENT, "ends before its");
    CHECK_STATUS(outcome(self), WEFT_OK);
}

TEST(gpu_programs, a_late_send_that_runs_out_of_a_known_allocation_is_refused)
{
    equip("cuda");
    job_run((struct job){ .nranks = 2, .as_threads = true, .run = send_past_the_end });
}

static void exchange_between_two(struct rank *self)
{
    if (self->rank % 2) {
        fill(self);
        check_received(self, 4 - self->rank, exchange_many(self, 4 - self->rank));
    }
    REQUIRE_OK(barrier(self));
    CHECK_STATUS(outcome(self), WEFT_OK);
}

TEST(gpu_programs, a_subset_of_the_ranks_can_talk_without_the_rest)
{
    equip("cuda");
    run_on_each_path((struct job){ .nranks = 4, .run = exchange_between_two });
}

static _Atomic int entered;

static void be_late_in_turn(struct rank *self)
{
    for (int late = 0; late < self->nranks; late++) {
        int before = entered / self->nranks * self->nranks;
        weft_sleep(self->rank == late ? 0.05 : 0);
        entered++;
        REQUIRE_OK(barrier(self));
        REQUIRE_OK(outcome(self));
        CHECKF(entered >= before + self->nranks, "rank %d has left before rank %d came", self->rank,
               late);
    }
}

TEST(gpu_programs, no_rank_leaves_a_barrier_before_the_last_has_entered)
{
    equip("cuda");
    run_on_each_path((struct job){ .nranks = 4, .run = be_late_in_turn });
}

/* The message is longer than any FIFO holds, so neither call can end before its partner comes. */
static void meet_a_group_in_turn(struct rank *self)
{
    bool receives_first = self->argument;

    fill(self);
    if (self->rank == 0) {
        REQUIRE_OK(weft_group_start());
        REQUIRE_OK(barrier(self));
        REQUIRE_OK(send_to(self, 1, 0, HALF));
        REQUIRE_OK(weft_group_end());
        CHECK_STATUS(outcome(self), WEFT_OK);
        return;
    }
    REQUIRE_OK(receives_first ? receive_from(self, 0, 0, HALF) : barrier(self));
    REQUIRE_OK(receives_first ? barrier(self) : receive_from(self, 0, 0, HALF));
    check_received(self, 0, HALF);
}

TEST(gpu_programs, a_peer_may_take_a_groups_send_before_or_after_its_collective)
{
    equip("cuda");
    setenv("NCCL_MAX_CTAS", "2", 1);
    run_on_each_path((struct job){ .nranks = 2, .run = meet_a_group_in_turn });
    run_on_each_path((struct job){ .nranks = 2, .run = meet_a_group_in_turn, .argument = "" });
}

static void capture_replay_and_destroy(struct rank *self)
{
    const struct weft_gpu_jobs *jobs = &self->comm->gpu->jobs;
    void *stream = own[self->rank].stream;
    void *graph;

    REQUIRE(client_begin_capture(stream));
    size_t bytes = exchange_many(self, !self->rank);
    REQUIRE(client_end_capture(stream, &graph));
    for (int replay = 0; replay < 2; replay++) {
        weft_sleep(0.15); /* the proxy is asleep by then */
        fill(self);
        REQUIRE(client_replay(graph, stream));
        check_received(self, !self->rank, bytes);
    }
    CHECK(jobs->count == 1);
    REQUIRE(client_destroy_graph(graph));
    for (double until = weft_now() + 10; jobs->count && weft_now() < until;)
        weft_sleep(0.01);
    CHECK(jobs->count == 0 && jobs->captured_net_jobs == 0);
}

#define ROW 7 /* of calls, so that both halves of the net's pool have several */

/* The root waits for nobody, so it would overwrite its slots if it could run too far ahead. */
static void replay_a_row_of_broadcasts(struct rank *self)
{
    size_t bytes = *(const size_t *)self->argument;
    struct gpu_rank *rank = &own[self->rank];
    void *graph;

    REQUIRE(client_begin_capture(rank->stream));
    for (char *at = rank->buffer; at < rank->buffer + ROW * bytes; at += bytes)
        REQUIRE_OK(weft_broadcast(at, at, bytes, WEFT_UINT8, 0, self->comm, rank->stream));
    REQUIRE(client_end_capture(rank->stream, &graph));
    for (size_t replay = 0; replay < 8; replay++) {
        for (size_t i = 0; i < ROW * bytes; i++)
            rank->mirror[i] = (char)(self->rank ? 0 : (i + replay) % 251);
        weft_sleep(self->rank && replay % 2 ? 0.02 : 0);
        REQUIRE(client_copy(rank->buffer, rank->mirror, ROW * bytes, rank->stream) &&
                client_replay(graph, rank->stream) &&
                client_copy(rank->mirror, rank->buffer, ROW * bytes, rank->stream));
        REQUIRE_OK(outcome(self));
        for (size_t i = 0; i < ROW * bytes; i++)
            REQUIRE(rank->mirror[i] == (char)((i + replay) % 251));
    }
    REQUIRE(client_destroy_graph(graph));
}

TEST(gpu_programs, a_graphs_calls_overlap_and_lose_nothing)
{
    static const size_t sizes[] = { 100, 300000 };

    equip("cuda");
    for (size_t i = 0; i < LENGTH(sizes); i++)
        run_on_each_path(
            (struct job){ .nranks = 2, .run = replay_a_row_of_broadcasts, .argument = &sizes[i] });
}

TEST(gpu_programs, a_captured_program_lasts_as_long_as_its_graph_and_no_longer)
{
    equip("cuda");
    run_on_each_path((struct job){ .nranks = 2, .run = capture_replay_and_destroy });
}

/* Each allocation is rounded up to 2 MiB. On one host, dda's 48 MiB take the place of the net's. */
TEST(gpu_memory, a_rank_of_1024_holds_at_most_128_mib_whatever_the_hosts)
{
    const size_t grain = 2 << 20;
    struct weft_runtime *runtime;

    REQUIRE_OK(weft_runtime_load(NULL, &runtime));
    for (int local_ranks = 1; local_ranks <= 72; local_ranks++) {
        for (int blocks = 1; blocks <= WEFT_MAX_PROGRAM_BLOCKS; blocks++) {
            struct weft_fifos fifos = { .local_ranks = local_ranks };
            weft_fifos_size(&fifos, &runtime->core, blocks, 1024 - local_ranks);
            size_t bytes = roundup(fifos.local_bytes, grain) +
                           roundup(weft_fifos_net_bytes(&fifos, false), grain) +
                           roundup(weft_fifos_net_bytes(&fifos, true), grain) +
                           roundup(weft_fifos_private_bytes(&fifos), grain);
            size_t further_scratch = blocks > 32 ? 16 << 20 : 0;
            CHECKF(bytes <= (128 << 20) + further_scratch,
                   "%d ranks a host and %d blocks take %zu bytes", local_ranks, blocks, bytes);
        }
    }
    weft_runtime_free(runtime);
}

/* The first warp may have sent the short one before the last is done with the long one. */
static void end_groups_with_a_short_message(struct rank *self)
{
    weft_status (*move)(const struct rank *, int, size_t, size_t) =
        self->rank ? receive_from : send_to;
    size_t at = 0;

    fill(self);
    for (size_t round = 0; round < 40; round++) {
        size_t long_bytes = 20000 + 4001 * round;
        REQUIRE_OK(weft_group_start());
        REQUIRE_OK(move(self, !self->rank, at, long_bytes));
        REQUIRE_OK(move(self, !self->rank, at + long_bytes, 1));
        REQUIRE_OK(weft_group_end());
        at += long_bytes + 1;
    }
    check_received(self, 0, self->rank ? at : 0);
}

TEST(gpu_programs, a_short_message_that_follows_a_long_one_is_not_lost)
{
    equip("cuda");
    setenv("WEFT_WAIT_TIMEOUT", "10", 1);
    for (int stages = 0; stages < 2; stages++) {
        setenv("WEFT_GPU_ALWAYS_STAGE", stages ? "1" : "0", 1);
        run_on_each_path((struct job){ .nranks = 2, .run = end_groups_with_a_short_message });
    }
}
