/* The testbed of puts and signals: every rank puts to every rank, and checks its whole window. */
#include "rma/rank.h"
#ifdef HAVE_VERBS
#include "verbs/use_double.h"
#endif

#define MOST_BYTES ((size_t)1200007) /* more than a ring of staged pieces holds */
#define GUARD_BYTES 64
#define GUARD 0x5c
#define BURST 40

enum {
    SIGNAL_READY,
    SIGNAL_DATA = WEFT_SIGNALS - 1
};

enum mode {
    ONE_BY_ONE,
    GROUPED,
    IN_A_GRAPH,
    MODES
};

struct round {
    size_t bytes, skew;
    unsigned seed;
};

static char byte_of(const struct round *round, int from, int to, size_t at)
{
    return (char)((at * 2654435761U >> 13) + at + round->seed * 31 + (unsigned)(from * 7 + to * 3));
}

/* Where a rank's part starts, in the sender's outbox and in the receiver's window alike. */
static size_t place_of(const struct round *round, int rank, size_t skew)
{
    return GUARD_BYTES + (size_t)rank * (round->bytes + GUARD_BYTES) + skew;
}

static void fill(const struct rma_rank *self, const struct round *round)
{
    size_t used = place_of(round, self->nranks, 16);

    memset(self->mirror, GUARD, used);
    rma_copy(self, self->inbox, self->mirror, used);
    for (int to = 0; to < self->nranks; to++)
        for (size_t at = 0; at < round->bytes; at++)
            self->mirror[place_of(round, to, round->skew / 2) + at] =
                byte_of(round, self->rank, to, at);
    rma_copy(self, self->outbox, self->mirror, used);
}

static void check(const struct rma_rank *self, const struct round *round)
{
    size_t used = place_of(round, self->nranks, 16);
    size_t wrong = 0;
    size_t overrun = 0;

    rma_copy(self, self->mirror, self->inbox, used);
    for (int from = 0; from < self->nranks; from++) {
        char *part = self->mirror + place_of(round, from, round->skew);
        for (size_t at = 0; at < round->bytes; at++)
            wrong += part[at] != byte_of(round, from, self->rank, at);
        memset(part, GUARD, round->bytes);
    }
    for (size_t at = 0; at < used; at++)
        overrun += self->mirror[at] != GUARD;
    if (!CHECKF(!wrong && !overrun,
                "rank %d, puts of %zu bytes at skew %zu, seed %u: %zu wrong, %zu overrun",
                self->rank, round->bytes, round->skew, round->seed, wrong, overrun))
        test_stop();
}

/* No rank puts before its target has cleared the window, and says so with a signal. */
static void make_calls(const struct rma_rank *self, const struct round *round)
{
    for (int peer = 0; peer < self->nranks; peer++)
        REQUIRE_OK(weft_signal(peer, SIGNAL_READY, self->comm, self->stream));
    for (int i = 0; i < self->nranks; i++) {
        int peer = (self->rank + i) % self->nranks;
        REQUIRE_OK(weft_wait_signal(peer, SIGNAL_READY, 1, self->comm, self->stream));
        REQUIRE_OK(weft_put_signal(self->outbox + place_of(round, peer, round->skew / 2),
                                   round->bytes, WEFT_UINT8, peer, self->window,
                                   place_of(round, self->rank, round->skew), SIGNAL_DATA,
                                   self->comm, self->stream));
    }
    for (int peer = 0; peer < self->nranks; peer++)
        REQUIRE_OK(weft_wait_signal(peer, SIGNAL_DATA, 1, self->comm, self->stream));
}

static void run_round(const struct rma_rank *self, struct round round, enum mode mode)
{
    bool captures = mode == IN_A_GRAPH && self->layout->gpu;
    void *graph = NULL;

    if (captures) {
        REQUIRE(client_begin_capture(self->stream));
        make_calls(self, &round);
        REQUIRE(client_end_capture(self->stream, &graph));
    }
    for (int run = 0; run < 1 + captures; run++, round.seed += 100) {
        fill(self, &round);
        if (mode == GROUPED)
            weft_group_start();
        if (captures)
            REQUIRE(client_replay(graph, self->stream));
        else
            make_calls(self, &round);
        if (mode == GROUPED)
            REQUIRE_OK(weft_group_end());
        REQUIRE_OK(rma_finish(self));
        check(self, &round);
    }
    REQUIRE(!graph || client_destroy_graph(graph));
}

/* Each put covers the one before it, so any that is overtaken shows. One wait takes all signals. */
static void check_order(const struct rma_rank *self)
{
    int next = (self->rank + 1) % self->nranks;
    int previous = (self->rank + self->nranks - 1) % self->nranks;
    int64_t *numbers = (int64_t *)self->mirror;

    for (int i = 0; i < BURST * BURST; i++)
        numbers[i] = self->rank * 1000 + i / BURST;
    rma_copy(self, self->outbox, numbers, sizeof(*numbers) * BURST * BURST);
    REQUIRE_OK(weft_barrier(self->comm, self->stream));
    for (size_t i = 0; i < BURST; i++)
        REQUIRE_OK(weft_put_signal(self->outbox + i * BURST * sizeof(*numbers), BURST - i,
                                   WEFT_INT64, next, self->window, i * sizeof(*numbers), 5,
                                   self->comm, self->stream));
    REQUIRE_OK(weft_wait_signal(previous, 5, BURST, self->comm, self->stream));
    REQUIRE_OK(rma_finish(self));
    rma_copy(self, numbers, self->inbox, sizeof(*numbers) * BURST);
    for (int i = 0; i < BURST; i++)
        CHECK(numbers[i] == previous * 1000 + i);
}

/* A peer's window has a pointer just where this rank can reach it, and that shows its contents. */
static void check_pointers(const struct rma_rank *self)
{
    const struct rma_layout *layout = self->layout;

    *(int *)self->mirror = self->rank + 77;
    rma_copy(self, self->inbox + 8, self->mirror, sizeof(int));
    rma_check_sum(self);
    for (int peer = 0; peer < self->nranks; peer++) {
        bool is_near =
            peer * layout->hosts / self->nranks == self->rank * layout->hosts / self->nranks;
        bool is_shared = (!layout->from_malloc || layout->as_threads) &&
                         !(layout->settings && strstr(layout->settings, "'enable': false"));
        void *pointer;
        REQUIRE_OK(weft_window_pointer(self->window, 8, peer, &pointer));
        CHECKF(!!pointer == (peer == self->rank || (is_near && is_shared)), "rank %d has %p for %d",
               self->rank, pointer, peer);
        if (pointer)
            rma_copy(self, self->mirror, pointer, sizeof(int));
        CHECK(!pointer || *(int *)self->mirror == peer + 77);
    }
    REQUIRE_OK(weft_barrier(self->comm, self->stream));
    REQUIRE_OK(rma_finish(self));
}

static void sweep(struct rma_rank *self)
{
    static const size_t sizes[] = { 0, 1, 15, 4096, 65536, 65537, 131073, MOST_BYTES };
    unsigned seed = 0;

    for (size_t i = 0; i < LENGTH(sizes); i++)
        for (enum mode mode = 0; mode < MODES; mode++, seed++)
            if (sizes[i] < MOST_BYTES || mode == GROUPED || real_gpu())
                run_round(self, (struct round){ sizes[i], seed % 2 ? seed % 16 : 0, seed }, mode);
    check_order(self);
    check_pointers(self);
}

#define OVER(net) "{'net': {'select': '" net "'}}"

static const struct rma_layout layouts[] = {
    { "one_sided_on_1_rank", .nranks = 1 },
    { "one_sided_between_threads", 3, .as_threads = true, .from_malloc = true },
    { "one_sided_into_mapped_windows", .nranks = 3 },
    { "one_sided_over_shared_memory", 3, .from_malloc = true },
    { "one_sided_over_tcp", 4, .hosts = 2 },
    { "one_sided_in_one_process", 3, .gpu = "cuda", .as_threads = true },
    { "one_sided_between_processes", 2, .gpu = "hip" },
    { "one_sided_at_p2p_level_loc", 2, .gpu = "cuda", .as_threads = true,
      .settings = "{'topo': {'p2p_level': 'LOC'}}" },
    { "one_sided_with_no_mapping", 2, .gpu = "cuda", .as_threads = true,
      .settings = "{'windows': {'enable': false}}" },
    { "one_sided_on_2_hosts", 3, 2, .gpu = "cuda" },
};

static void run_layout(const void *argument)
{
    const struct rma_layout *layout = argument;

    rma_run(layout, (size_t)layout->nranks * (MOST_BYTES + 2 * GUARD_BYTES) + GUARD_BYTES, sweep);
}

#ifdef HAVE_VERBS
TEST(testbed, one_sided_over_the_verbs_double)
{
    struct verbs_double *mock = use_verbs_double();

    run_layout(&(struct rma_layout){
        "", 2, .as_threads = true,
        .settings = "{'net': {'select': 'ib'}, 'windows': {'enable': false}}" });
    CHECK(!mock->qps && !mock->mrs);
}
#endif

/* The lab names the devices, as in NCCL_IB_HCA, in a variable that the runner does not clear. */
static void run_on_real_verbs(const void *net)
{
    setenv("NCCL_IB_HCA", test_format("%s", getenv("TEST_VERBS")), 1);
    run_layout(
        &(struct rma_layout){ "", 2, 2, .settings = test_format(OVER("%s"), (const char *)net) });
}

__attribute__((constructor)) static void add_layouts(void)
{
    for (size_t i = 0; i < LENGTH(layouts); i++)
        test_add(layouts[i].gpu ? "gpu_testbed" : "testbed", layouts[i].name, run_layout,
                 &layouts[i]);
    if (!getenv("TEST_VERBS"))
        return;
    test_add("testbed", "one_sided_on_real_verbs_by_ib", run_on_real_verbs, "ib");
    test_add("testbed", "one_sided_on_real_verbs_by_ibcast", run_on_real_verbs, "ibcast");
}
