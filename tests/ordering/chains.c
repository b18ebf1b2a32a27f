/*
 * Calls on the double that checks ordering. Each rank has a GPU of its own, each call reads what
 * the one before has written, and the host waits for nothing until the end.
 */
#include <weft/moe.h>
#include <weft/one_sided.h>

#include "device_api/kernels/arguments.h"
#include "ordering/open.h"

#define RANKS 3
#define PLANS "'coll': {'select': 'plan'}"
#define SMALL_FIFOS "'gpu': {'fifo_bytes': '1M'"
#define PULL "'scratch_bytes': '400K', 'flagged_max': 0, "

struct chain {
    const char *name, *settings;
    void (*run)(struct rank *self);
    size_t words; /* that one rank has for another, in the longest call */
    bool across_hosts;
};

struct buffers {
    void *stream;
    uint32_t *on_gpu[2], *mirror;
    size_t bytes;
};

enum step {
    ALL_TO_ALL,
    ALL_REDUCE,
    REDUCE_SCATTER,
    ALL_GATHER,
    SEND_ON,
    STEPS,
};

/* Every byte varies, since the model sees the host's stores only where they change something. */
static uint32_t first_value(int rank, size_t index)
{
    return (uint32_t)((index * RANKS + (size_t)rank + 1) * 0x9e3779b97f4a7c15 >> 29);
}

static struct buffers join(struct rank *self, size_t words)
{
    const struct chain *chain = self->argument;
    struct buffers own = { .bytes = words * sizeof(uint32_t) };

    REQUIRE(client_bind(self->rank) && client_stream(&own.stream));
    REQUIRE(client_alloc(CLIENT_PINNED, own.bytes, (void **)&own.mirror));
    for (size_t i = 0; i < words; i++)
        own.mirror[i] = first_value(self->rank, i);
    for (int i = 0; i < 2; i++)
        REQUIRE(client_alloc(CLIENT_DEVICE, own.bytes, (void **)&own.on_gpu[i]) &&
                client_copy(own.on_gpu[i], own.mirror, own.bytes, own.stream));
    REQUIRE(client_synchronize(own.stream));
    REQUIRE_OK(job_create(self, job_on_host(chain->across_hosts * self->rank, chain->settings)));
    return own;
}

static void expect(const struct rank *self, struct buffers own, int buffer, const uint32_t *wanted)
{
    weft_status error;

    REQUIRE(client_copy(own.mirror, own.on_gpu[buffer], own.bytes, own.stream) &&
            client_synchronize(own.stream));
    REQUIRE_OK(weft_comm_get_async_error(self->comm, &error));
    REQUIRE_OK(error);
    CHECKF(memcmp(own.mirror, wanted, own.bytes) == 0, "rank %d has a wrong result", self->rank);
}

/* This double may take longer to land a put than a rank waits for a peer that has gone. */
static void await_all_ranks(void)
{
    static _Atomic int finished;

    finished++;
    AWAIT(finished == RANKS);
}

static weft_status call(const struct rank *self, enum step step, const uint32_t *from, uint32_t *to,
                        size_t words, void *stream)
{
    weft_comm *comm = self->comm;

    if (step == ALL_TO_ALL)
        return weft_all_to_all(from, to, words, WEFT_UINT32, comm, stream);
    if (step == ALL_REDUCE)
        return weft_all_reduce(from, to, 2 * words, WEFT_UINT32, WEFT_SUM, comm, stream);
    if (step == REDUCE_SCATTER)
        return weft_reduce_scatter(from, to, words, WEFT_UINT32, WEFT_SUM, comm, stream);
    if (step == ALL_GATHER)
        return weft_all_gather(from, to, words, WEFT_UINT32, comm, stream);
    REQUIRE_OK(weft_group_start());
    REQUIRE_OK(weft_send(from, RANKS * words, WEFT_UINT32, (self->rank + 1) % RANKS, comm, stream));
    REQUIRE_OK(
        weft_recv(to, RANKS * words, WEFT_UINT32, (self->rank + RANKS - 1) % RANKS, comm, stream));
    return weft_group_end();
}

/* The same call for all ranks, on the host. */
static void work_out(enum step step, uint32_t *const *from, uint32_t *const *to, size_t words)
{
    size_t blocks = step == ALL_REDUCE ? 2 : step == REDUCE_SCATTER ? 1 : RANKS;

    for (size_t rank = 0; rank < RANKS; rank++) {
        for (size_t i = 0; i < blocks * words; i++) {
            size_t at = step == ALL_REDUCE ? i : rank * words + i % words;
            if (step == ALL_TO_ALL)
                to[rank][i] = from[i / words][at];
            else if (step == ALL_GATHER)
                to[rank][i] = from[i / words][i % words];
            else if (step == SEND_ON)
                to[rank][i] = from[(rank + RANKS - 1) % RANKS][i];
            else
                to[rank][i] = from[0][at] + from[1][at] + from[2][at];
        }
    }
}

/* Short calls come often enough for their lines to be wiped. */
static void run_collectives(struct rank *self)
{
    const struct chain *chain = self->argument;
    struct buffers own = join(self, RANKS * chain->words);
    uint32_t *wanted[2][RANKS];
    enum step steps = strncmp(chain->name, "dda", 3) == 0 ? SEND_ON : STEPS; /* it has no sends */
    int from = 0;

    for (int i = 0; i < 2 * RANKS; i++) {
        uint32_t *words = wanted[i / RANKS][i % RANKS] = malloc(own.bytes);
        REQUIRE(words);
        for (size_t at = 0; at < RANKS * chain->words; at++)
            words[at] = first_value(i % RANKS, at);
    }
    for (int round = 0; round < 16; round++) {
        size_t words = round == 1 ? chain->words : round % 8 ? 16 : 1024;
        for (enum step step = 0; step < steps; step++, from = !from) {
            REQUIRE_OK(call(self, step, own.on_gpu[from], own.on_gpu[!from], words, own.stream));
            work_out(step, wanted[from], wanted[!from], words);
        }
    }
    for (int i = 0; i < 2; i++)
        expect(self, own, i, wanted[i][self->rank]);
    for (int i = 0; i < 2 * RANKS; i++)
        free(wanted[i / RANKS][i % RANKS]);
}

/* So many messages make a program too long for the kernel's argument, so one block fetches it. */
static void run_long_groups(struct rank *self)
{
    const struct chain *chain = self->argument;
    struct buffers own = join(self, chain->words);
    int next = (self->rank + 1) % RANKS, previous = (self->rank + RANKS - 1) % RANKS;
    uint32_t *wanted = malloc(own.bytes);

    REQUIRE(wanted);
    for (size_t group = 0; group < 4; group++) {
        REQUIRE_OK(weft_group_start());
        for (size_t done = 0, words = 16 + 4 * group; done < chain->words; done += words) {
            words = done < 64 * words ? words : chain->words - done;
            REQUIRE_OK(
                weft_send(own.on_gpu[0] + done, words, WEFT_UINT32, next, self->comm, own.stream));
            REQUIRE_OK(weft_recv(own.on_gpu[1] + done, words, WEFT_UINT32, previous, self->comm,
                                 own.stream));
        }
        REQUIRE_OK(weft_group_end());
    }
    for (size_t i = 0; i < chain->words; i++)
        wanted[i] = first_value(previous, i);
    expect(self, own, 1, wanted);
    free(wanted);
}

/* Rank 0's data goes from window to window, in parts of several sizes, and comes back to it. */
static void run_puts(struct rank *self)
{
    const struct chain *chain = self->argument;
    struct buffers own = join(self, chain->words);
    int next = (self->rank + 1) % RANKS, previous = (self->rank + RANKS - 1) % RANKS;
    uint32_t *wanted = malloc(own.bytes);
    weft_window *window;

    REQUIRE(wanted);
    REQUIRE_OK(weft_comm_window_register(self->comm, own.on_gpu[1], own.bytes, &window,
                                         WEFT_WINDOW_SYMMETRIC));
    if (self->rank == 0)
        weft_sleep(0.2); /* or the others' launches would come late enough to order the data */
    for (size_t part = 0, done = 0, words; done < chain->words; part++, done += words) {
        words = part < 24 ? 256 : chain->words - done;
        if (self->rank != 0)
            REQUIRE_OK(weft_wait_signal(previous, 0, 1, self->comm, own.stream));
        REQUIRE_OK(weft_put_signal(own.on_gpu[self->rank != 0] + done, words, WEFT_UINT32, next,
                                   window, done * sizeof(uint32_t), 0, self->comm, own.stream));
        if (self->rank == 0)
            REQUIRE_OK(weft_wait_signal(previous, 0, 1, self->comm, own.stream));
    }
    for (size_t i = 0; i < chain->words; i++)
        wanted[i] = first_value(0, i);
    expect(self, own, 1, wanted);
    await_all_ranks();
    REQUIRE_OK(weft_comm_window_deregister(self->comm, window));
    free(wanted);
}

#define TOKENS 32

/** An exchange in which every token goes to every rank, and its two calls, in place. */
struct exchange {
    weft_moe *moe;
    struct weft_moe_dispatch dispatch;
    struct weft_moe_combine combine;
};

static struct exchange open_exchange(const struct rank *self, size_t count, size_t hidden,
                                     const void *tokens, void *sums)
{
    struct weft_moe_config config = { .size = sizeof(config),
                                      .hidden = hidden,
                                      .max_tokens = count,
                                      .experts = RANKS,
                                      .top_k = RANKS,
                                      .type = WEFT_FLOAT32 };
    struct weft_moe_properties properties = { .size = sizeof(properties) };
    int32_t *ids;
    void *handle;
    weft_moe *moe;

    REQUIRE_OK(weft_moe_create(self->comm, &config, &moe));
    REQUIRE_OK(weft_moe_get_properties(moe, &properties));
    REQUIRE(client_alloc(CLIENT_PINNED, sizeof(*ids) * count * RANKS, (void **)&ids) &&
            client_alloc(CLIENT_DEVICE, properties.handle_bytes, &handle));
    for (size_t i = 0; i < count * RANKS; i++)
        ids[i] = (int32_t)(i % RANKS);
    return (struct exchange){ .moe = moe,
                              .dispatch = { .size = sizeof(struct weft_moe_dispatch),
                                            .count = count,
                                            .tokens = tokens,
                                            .ids = ids,
                                            .id_type = WEFT_INT32,
                                            .layout = WEFT_MOE_BY_RANK_PADDED,
                                            .capacity = count,
                                            .rows = properties.rows[0],
                                            .handle = handle },
                              .combine = { .size = sizeof(struct weft_moe_combine),
                                           .handle = handle,
                                           .count = count,
                                           .layout = WEFT_MOE_BY_RANK_PADDED,
                                           .capacity = count,
                                           .rows = properties.rows[0],
                                           .tokens = sums } };
}

/*
 * All ranks get the same rows, and the experts triple them where they lie. An all-reduce plays the
 * experts, and then an inner exchange, whose last stores have no fence, as a user's have none.
 */
static void run_experts(struct rank *self)
{
    const struct chain *chain = self->argument;
    struct buffers own = join(self, chain->words);
    size_t hidden = chain->words / TOKENS;
    float *tokens, *wanted = malloc(own.bytes);

    REQUIRE(wanted && client_alloc(CLIENT_PINNED, own.bytes, (void **)&tokens));
    for (size_t i = 0; i < chain->words; i++) {
        tokens[i] = (float)(first_value(self->rank, i) % 1000);
        wanted[i] = RANKS * RANKS * tokens[i];
    }
    struct exchange outer = open_exchange(self, TOKENS, hidden, tokens, own.on_gpu[1]);
    void *rows = outer.dispatch.rows;
    struct exchange inner = open_exchange(self, (size_t)RANKS * TOKENS, hidden, rows, rows);
    for (int round = 0; round < 2; round++) {
        REQUIRE_OK(weft_moe_dispatch(outer.moe, &outer.dispatch, own.stream));
        if (round == 0) {
            REQUIRE_OK(weft_all_reduce(rows, rows, RANKS * chain->words, WEFT_FLOAT32, WEFT_SUM,
                                       self->comm, own.stream));
        } else {
            REQUIRE_OK(weft_moe_dispatch(inner.moe, &inner.dispatch, own.stream));
            REQUIRE_OK(weft_moe_combine(inner.moe, &inner.combine, own.stream));
        }
        REQUIRE_OK(weft_moe_combine(outer.moe, &outer.combine, own.stream));
    }
    expect(self, own, 1, (const uint32_t *)wanted);
    await_all_ranks();
    REQUIRE_OK(weft_moe_destroy(inner.moe));
    REQUIRE_OK(weft_moe_destroy(outer.moe));
    free(wanted);
}

extern const struct weft_kernel_image rounds_kernels[];

/* An application's kernel, with the barriers, puts and waits of weft/device/peers.h. */
static void run_own_kernel(struct rank *self)
{
    const struct chain *chain = self->argument;
    struct rounds_arguments arguments = { .box_bytes = chain->words * sizeof(uint32_t),
                                          .rounds = 2 * RANKS };
    struct buffers own = join(self, sizeof(struct verdicts) / sizeof(uint32_t) + 4 * chain->words);
    weft_window *window;
    void *kernel;

    memset(own.mirror, 0, own.bytes);
    REQUIRE(client_copy(own.on_gpu[1], own.mirror, own.bytes, own.stream) &&
            client_synchronize(own.stream));
    REQUIRE_OK(weft_comm_load_kernel(self->comm, rounds_kernels, "run_rounds", &kernel));
    REQUIRE_OK(weft_comm_window_register(self->comm, own.on_gpu[1], own.bytes, &window, 0));
    REQUIRE_OK(weft_comm_for_kernels(self->comm, &arguments.comm));
    REQUIRE_OK(weft_window_for_kernels(window, &arguments.window));
    if (self->rank == 0)
        weft_sleep(0.3); /* so that the others report a wait */
    REQUIRE_OK(weft_comm_launch_kernel(self->comm, kernel, 2, &arguments, own.stream));
    own.bytes = sizeof(struct verdicts);
    expect(self, own, 1, (const uint32_t *)&(struct verdicts){ 0 });
    await_all_ranks();
}

static const struct chain chains[] = {
    { "dda_in_lines", NULL, run_collectives, 4096, false },
    { "dda_in_one_shot", "{'coll': {'dda': {" PULL "'one_shot_max': 'unlimited'}}}",
      run_collectives, 16384, false },
    { "dda_in_two_shots", "{'coll': {'dda': {" PULL "'one_shot_max': 0}}}", run_collectives, 16384,
      false },
    { "dda_staged", "{'coll': {'dda': {" PULL "'one_shot_max': 0, 'always_stage': true}}}",
      run_collectives, 65536, false },
    { "plans_that_read_peers", "{" PLANS "}", run_collectives, 32768, false },
    { "plans_through_fifos", "{" PLANS ", " SMALL_FIFOS ", 'always_stage': true}}", run_collectives,
      65536, false },
    { "plans_through_pinned_fifos", "{" PLANS ", " SMALL_FIFOS ", 'pinned_fifos': true}}",
      run_collectives, 65536, false },
    { "plans_across_hosts", "{" PLANS ", 'engine': {'message_bytes': '8K'}}", run_collectives,
      65536, true },
    { "long_groups_of_sends", NULL, run_long_groups, 65536, false },
    { "experts_on_one_host", NULL, run_experts, 8192, false },
    { "experts_across_hosts", NULL, run_experts, 32768, true },
    { "own_kernel_on_one_host", NULL, run_own_kernel, 256, false },
    { "own_kernel_across_hosts", NULL, run_own_kernel, 256, true },
    { "puts_into_peers", NULL, run_puts, 65536, false },
    { "puts_across_hosts", NULL, run_puts, 65536, true },
};

static void run_chain(const void *argument)
{
    const struct chain *chain = argument;

    setenv("NCCL_MAX_CTAS", "2", 1);
    open_ordering_double();
    job_run((struct job){ .nranks = RANKS,
                          .run = chain->run,
                          .argument = chain,
                          .as_threads = true,
                          .creates_itself = true });
}

__attribute__((constructor)) static void add_chains(void)
{
    for (size_t i = 0; i < LENGTH(chains); i++)
        test_add("ordering", chains[i].name, run_chain, &chains[i]);
}
