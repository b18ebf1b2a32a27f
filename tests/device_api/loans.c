/* Buffers that a graph has captured, or that are registered, are not staged between processes. */
#include <signal.h>
#include <unistd.h>

#include "comm/comm.h"
#include "device_api/buffers.h"

#define BYTES (PIECE_BYTES + 8192)

/* As `weft status` shows it a moment later. */
static size_t counter(const struct rank *self, const char *name)
{
    const struct weft_named_counter *each = self->comm->runtime->counters;

    while (*each->name && strcmp(each->name, name) != 0)
        each++;
    REQUIRE(*each->name);
    return each->counter.value;
}

static long allocations(void)
{
    return gpu_double_state() ? gpu_double_state()->allocations : 0;
}

static void reduce(const struct rank *self, char *data)
{
    REQUIRE_OK(
        weft_all_reduce(data, data, BYTES / 4, WEFT_INT32, WEFT_SUM, self->comm, rank_stream));
}

static void *capture(const struct rank *self, char *data)
{
    void *graph;

    REQUIRE(client_begin_capture(rank_stream));
    reduce(self, data);
    REQUIRE(client_end_capture(rank_stream, &graph));
    return graph;
}

/* With no graph, the call is made at once. */
static bool sums(const struct rank *self, void *graph, char *data, int salt)
{
    int n = self->nranks;

    fill_words(data, BYTES, salt + self->rank, 1);
    if (graph)
        REQUIRE(client_replay(graph, rank_stream));
    else
        reduce(self, data);
    return holds_words(data, BYTES, n * salt + n * (n - 1) / 2, n);
}

/* No cycle waits for the last one's mappings to end, and the driver gives the addresses again. */
static void cycle(struct rank *self)
{
    long before = allocations();

    load_pytorch_stand_in();
    meet(self);
    for (int round = 0; round < 9; round++) {
        struct buffer buffer = buffer_new((enum buffer_kind)(round / 3), 2 * BYTES);
        char *data = buffer.base + 4096 * (size_t)(self->rank + round);
        void *graph = capture(self, data);
        CHECKF(sums(self, graph, data, round) && sums(self, graph, data, -round), "round %d",
               round);
        REQUIRE(client_destroy_graph(graph));
        buffer_free(buffer);
    }
    CHECK(counter(self, "staged_bytes") == 0 && counter(self, "direct_bytes") == 9 * BYTES);
    AWAIT(allocations() <= before);
    AWAIT(!gpu_double_state() ||
          (!gpu_double_state()->pieces && !gpu_double_state()->reservations));
    meet(self);
}

TEST(loans, a_graph_stages_nothing_and_leaves_no_mapping)
{
    run_on_gpus("cuda", (struct job){ 4, .run = cycle });
}

TEST(loans, a_graph_stages_nothing_on_hip)
{
    setenv("WEFT_ACCEL_HIP_MAP_CAPTURED_VIRTUAL", "true", 1);
    run_on_gpus("hip",
                (struct job){ 2, "{'coll': {'dda': {'limits': {'gfx942': {'min_ranks': 2}}}}}",
                              .run = cycle });
}

/* PyTorch's all-reduce is always in place. */
static void reduce_each_size_in_place(struct rank *self)
{
    struct buffer buffer = buffer_new(PLAIN, BYTES);
    int n = self->nranks;
    void *graph;

    meet(self);
    for (size_t bytes = 24 << 10; bytes <= BYTES; bytes *= 2) {
        fill_words(buffer.base, bytes, self->rank, 1);
        REQUIRE(client_begin_capture(rank_stream));
        REQUIRE_OK(weft_all_reduce(buffer.base, buffer.base, bytes / 4, WEFT_INT32, WEFT_SUM,
                                   self->comm, rank_stream));
        REQUIRE(client_end_capture(rank_stream, &graph) && client_replay(graph, rank_stream));
        CHECKF(holds_words(buffer.base, bytes, n * (n - 1) / 2, n), "%zu bytes", bytes);
        CHECKF(counter(self, "staged_bytes") == 0, "%zu bytes", bytes);
    }
    meet(self);
}

TEST(loans, a_graph_stages_no_size_of_all_reduce_in_place)
{
    run_on_gpus("cuda", (struct job){ 4, .run = reduce_each_size_in_place });
}

static void send_and_plan(struct rank *self)
{
    struct buffer buffer = buffer_new(self->rank ? PLAIN : EXPANDABLE, 2 * BYTES);
    long before = allocations();
    void *graph;

    meet(self);
    REQUIRE(client_begin_capture(rank_stream));
    reduce(self, buffer.base);
    weft_group_start();
    weft_send(buffer.base, BYTES, WEFT_INT8, !self->rank, self->comm, rank_stream);
    weft_recv(buffer.base + BYTES, BYTES, WEFT_INT8, !self->rank, self->comm, rank_stream);
    REQUIRE_OK(weft_group_end());
    REQUIRE(client_end_capture(rank_stream, &graph));
    for (int salt = 0; salt < 2; salt++)
        CHECK(sums(self, graph, buffer.base, salt) &&
              holds_words(buffer.base + BYTES, BYTES, 2 * salt + 1, 2));
    CHECK(real_gpu() || allocations() > before);
    CHECK(sums(self, NULL, buffer.base, 5));
    REQUIRE(client_destroy_graph(graph));
}

TEST(loans, plans_and_sends_use_them_too)
{
    setenv("WEFT_ACCEL_CUDA_MAP_CAPTURED_VIRTUAL", "true", 1);
    run_on_gpus("cuda", (struct job){ 2, "{'coll': {'select': 'plan'}}", .run = send_and_plan });
}

static void register_each_kind(struct rank *self)
{
    long before = allocations();

    meet(self);
    for (enum buffer_kind kind = PLAIN; kind <= PRIVATE; kind++) {
        struct buffer buffer = buffer_new(kind, BYTES);
        size_t staged = counter(self, "staged_bytes");
        void *handle;

        REQUIRE_OK(weft_comm_register(self->comm, buffer.base, BYTES, &handle));
        CHECK(sums(self, NULL, buffer.base, 1));
        void *graph = capture(self, buffer.base);
        CHECK(counter(self, "staged_bytes") - staged == (kind == PRIVATE ? 2 * BYTES : 0));
        REQUIRE_OK(weft_comm_deregister(self->comm, handle));
        if (handle)
            CHECK_FAILS(weft_comm_deregister(self->comm, handle), WEFT_INVALID_ARGUMENT,
                        "has been deregistered");
        CHECK(sums(self, graph, buffer.base, 2)); /* it outlasts the registration */
        staged = counter(self, "staged_bytes");
        CHECK(sums(self, NULL, buffer.base, 3) && counter(self, "staged_bytes") - staged == BYTES);
        REQUIRE(client_destroy_graph(graph));
        buffer_free(buffer);
    }
    AWAIT(allocations() <= before);
    meet(self);
}

TEST(loans, a_registered_buffer_is_not_staged_until_it_is_deregistered)
{
    run_on_gpus("cuda", (struct job){ 2, .run = register_each_kind });
}

static void replace_the_memory(struct rank *self)
{
    long before = allocations();
    void *handle;

    meet(self);
    struct buffer buffer = buffer_new(EXPANDABLE, BYTES);
    REQUIRE_OK(weft_comm_register(self->comm, buffer.base, BYTES, &handle));
    void *old = capture(self, buffer.base);
    CHECK(sums(self, old, buffer.base, 1));
    buffer_unmap(buffer);
    buffer_map(buffer);
    CHECK(sums(self, NULL, buffer.base, 2) && counter(self, "staged_bytes") == BYTES);
    CHECK(sums(self, capture(self, buffer.base), buffer.base, 3) &&
          counter(self, "staged_bytes") == BYTES);

    /* Both graphs and the registration are still there. */
    buffer_free(buffer);
    AWAIT(allocations() <= before);
    AWAIT(strstr(test_log(), "to replay that graph on new memory, set NCCL_GRAPH_REGISTER=0"));
    meet(self);
}

TEST(loans, memory_that_is_freed_under_a_graph_is_neither_used_nor_kept)
{
    setenv("WEFT_ACCEL_CUDA_MAP_CAPTURED_VIRTUAL", "true", 1);
    run_on_gpus("cuda", (struct job){ 2, .run = replace_the_memory });
}

static void replay_on_new_memory(struct rank *self)
{
    static const struct {
        const char *name;
        enum buffer_kind kind;
        bool has_pytorch;
    } cases[] = {
        { "a reservation of its own", REMAPPABLE, false },
        { "PyTorch's size of reservation, with no PyTorch", EXPANDABLE, false },
        { "another allocator beside PyTorch's", REMAPPABLE, true },
    };

    meet(self);
    for (size_t i = 0; i < LENGTH(cases); i++) {
        if (cases[i].has_pytorch)
            load_pytorch_stand_in();
        struct buffer buffer = buffer_new(cases[i].kind, BYTES);
        void *graph = capture(self, buffer.base);

        CHECKF(sums(self, graph, buffer.base, 1), "%s", cases[i].name);
        buffer_unmap(buffer);
        buffer_map(buffer);
        CHECKF(sums(self, graph, buffer.base, 2), "%s", cases[i].name);
    }
    CHECK(counter(self, "staged_bytes") == LENGTH(cases) * BYTES);
    meet(self);
}

TEST(loans, by_default_a_graph_is_right_on_memory_that_has_been_remapped)
{
    run_on_gpus("cuda", (struct job){ 2, .run = replay_on_new_memory });
}

/* Deregistering waits only a moment for the peer's close, so the next open comes during it. */
static void register_twice(struct rank *self)
{
    struct buffer buffer = buffer_new(PLAIN, BYTES);
    void *handle;

    meet(self);
    for (int round = 0; round < 2; round++) {
        REQUIRE_OK(weft_comm_register(self->comm, buffer.base, BYTES, &handle));
        CHECK(handle && sums(self, NULL, buffer.base, round));
        REQUIRE_OK(weft_comm_deregister(self->comm, handle));
    }
    meet(self);
}

TEST(loans, hip_opens_no_handle_while_it_closes_one)
{
    setenv("GPU_DOUBLE_SLOW_CLOSE", "1", 1);
    run_on_gpus("hip", (struct job){ 2, .run = register_twice });
}

static void expect_staging(struct rank *self)
{
    struct buffer buffers[] = { buffer_new(PLAIN, BYTES), buffer_new(WEFTS, BYTES) };

    if (self->argument)
        setenv(self->argument, "1", 1);
    meet(self);
    for (size_t i = 0; i < LENGTH(buffers); i++)
        CHECK(sums(self, capture(self, buffers[i].base), buffers[i].base, 1));
    CHECK(counter(self, "staged_bytes") == 2 * BYTES);
}

TEST(loans, what_a_peer_cannot_map_or_the_user_rules_out_is_staged)
{
    if (!real_gpu()) {
        run_on_gpus("cuda",
                    (struct job){ 2, .run = expect_staging, .argument = "GPU_DOUBLE_REFUSES_IPC" });
        CHECK_HAS(test_log(), "cannot map a captured or registered buffer, so its data is staged");
    }
    setenv("NCCL_GRAPH_REGISTER", "0", 1);
    run_on_gpus("cuda", (struct job){ 2, .run = expect_staging });
}

static void capture_beside_a_stopped_peer(struct rank *self)
{
    _Atomic pid_t *stopped = (_Atomic pid_t *)self->argument;
    struct buffer buffer = buffer_new(WEFTS, BYTES);

    meet(self);
    if (self->rank) {
        *stopped = getpid();
        raise(SIGSTOP);
    } else {
        AWAIT(*stopped && strstr(test_run("cat /proc/%d/stat", *stopped).out, ") T "));
    }
    void *graph = capture(self, buffer.base);
    if (!self->rank)
        kill(*stopped, SIGCONT);
    CHECK(sums(self, graph, buffer.base, 1));
    CHECK(counter(self, "staged_bytes") == (self->rank ? 0 : BYTES));
}

TEST(loans, a_capture_does_not_wait_long_for_a_peer_that_is_stopped)
{
    run_on_gpus("cuda", (struct job){ 2, .run = capture_beside_a_stopped_peer,
                                      .argument = test_shared(sizeof(pid_t)) });
    CHECK_HAS(test_log(), "has not mapped a captured or registered buffer within 2 s");
}
