/* Kernels launched by hand on the double that checks ordering, with the test in the host's part. */
#include "../examples/coll_push/push.h"
#include "coll_rma/kernels/launch.h"
#include "ordering/kernels/channel_user.h"
#include "ordering/open.h"

#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)
#define STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELEASE)

static void *stream_on(int device)
{
    void *stream;

    REQUIRE(client_bind(device) && client_stream(&stream));
    return stream;
}

static void *zeros(size_t bytes)
{
    void *memory;

    REQUIRE(client_alloc(CLIENT_PINNED, bytes, &memory));
    return memset(memory, 0, bytes);
}

static void launch(const char *name, unsigned blocks, void *argument, void *stream)
{
    void *kernel;

    REQUIRE(client_load_kernel("", name, &kernel) &&
            client_launch(kernel, blocks, WEFT_BLOCK_THREADS, argument, stream));
}

static struct channel_user new_user(void)
{
    struct channel_user user = { .watchdog = { .abort_flag = zeros(4) },
                                 .report = zeros(sizeof(*user.report)),
                                 .message = zeros(4),
                                 .sum = zeros(4) };

    user.channel = (struct weft_kernel_channel){
        .ring = zeros(sizeof(struct weft_descriptor_ring)),
        .tickets = zeros(8),
        .landing = { .ring = zeros(sizeof(struct weft_landing_ring)),
                     .lock = zeros(8),
                     .abort_flag = user.watchdog.abort_flag },
    };
    return user;
}

TEST(ordering, a_kernel_receives_through_a_channel_and_reports_its_wait)
{
    open_ordering_double();
    void *stream = stream_on(0);
    struct channel_user user = new_user();
    struct weft_descriptor_ring *ring = user.channel.ring;

    launch("receive_and_add", 1, &user, stream);
    AWAIT(LOAD(user.report->waiting));
    CHECK(user.report->peer == REPORTED_PEER);
    for (uint32_t ticket = 1; ticket <= MESSAGES; ticket++) {
        AWAIT(LOAD(ring->entries[ticket].posted) == ticket);
        REQUIRE(ring->entries[ticket].descriptor.data == user.message);
        *user.message = ticket;
        STORE(ring->done[ticket], ticket);
    }
    REQUIRE(client_synchronize(stream));
    CHECK(*user.sum == MESSAGES * (MESSAGES + 1) / 2);
}

TEST(ordering, blocks_take_turns_at_landing_pieces)
{
    open_ordering_double();
    void *stream = stream_on(0);
    struct channel_user user = new_user();
    struct weft_landing_ring *ring = user.channel.landing.ring;
    char *from = zeros(256), *to = zeros(256);

    user.message = (uint32_t *)to;
    launch("land_in_turns", 3, &user, stream);
    for (uint64_t number = 0; number < MESSAGES; number++) {
        memset(from, (int)number + 1, 256);
        ring->pieces[number % WEFT_LANDING_DEPTH] =
            (struct weft_landing_piece){ .pointers = { from, to }, .bytes = 256 };
        STORE(ring->filled, number + 1);
        AWAIT(LOAD(ring->emptied) == number + 1 && !LOAD(*user.channel.landing.lock));
        REQUIRE(memcmp(from, to, 256) == 0);
    }
    REQUIRE(client_synchronize(stream));
    CHECK(*user.sum == MESSAGES * 0x01010101U);
}

/* As when a peer stores a put's data itself, and its signal follows an earlier one over the net. */
TEST(ordering, a_signal_of_the_hosts_passes_on_another_gpus_stores)
{
    open_ordering_double();
    void *streams[2] = { stream_on(0), stream_on(1) };
    struct channel_user user = new_user();
    char *source = memset(zeros(256), 5, 256), *window = zeros(256), *copy = zeros(256);
    uint64_t *delivered = zeros(8);

    launch("weft_one_sided", 1,
           &(struct rma_launch){ .action = RMA_WAIT,
                                 .put.peer = REPORTED_PEER,
                                 .counter = zeros(sizeof(struct rma_counter)),
                                 .signals = 1,
                                 .delivered = delivered,
                                 .channel = user.channel,
                                 .report = user.report,
                                 .watchdog = user.watchdog },
           streams[1]);
    struct rma_launch move = {
        .action = RMA_COPY, .blocks = 1, .put = { .data = window, .bytes = 256 }, .to = copy
    };
    launch("weft_one_sided", 1, &move, streams[1]);
    AWAIT(LOAD(user.report->waiting));
    CHECK(user.report->peer == REPORTED_PEER);

    move.put.data = source;
    move.to = window;
    launch("weft_one_sided", 1, &move, streams[0]);
    REQUIRE(client_synchronize(streams[0]));
    STORE(*delivered, 1);
    REQUIRE(client_synchronize(streams[1]));
    CHECK(memcmp(source, copy, 256) == 0);
}

/* There are enough calls for a wipe, and then the two ranks make different ones. */
TEST(ordering, the_example_of_a_gpu_algorithm_wipes_its_lines_and_reports_a_mismatch)
{
    open_ordering_double();
    void *streams[2] = { stream_on(0), stream_on(1) };
    struct push_inbox *inboxes[2] = { zeros(sizeof(**inboxes)), zeros(sizeof(**inboxes)) };
    struct push_arguments calls[2];

    for (uint32_t rank = 0; rank < 2; rank++) {
        calls[rank] = (struct push_arguments){ .send = memset(zeros(64), 'a' + (int)rank, 64),
                                               .recv = zeros(128),
                                               .bytes = 64,
                                               .rank = rank,
                                               .nranks = 2,
                                               .inboxes = { inboxes[0], inboxes[1] },
                                               .reports = zeros(2 * sizeof(*calls->reports)),
                                               .watchdog = { .abort_flag = zeros(4) } };
        for (int i = 0; i < MESSAGES; i++)
            launch("push_all_gather", 1, &calls[rank], streams[rank]);
    }
    for (uint32_t rank = 0; rank < 2; rank++) {
        REQUIRE(client_synchronize(streams[rank]));
        CHECK(calls[rank].recv[63] == 'a' && calls[rank].recv[64] == 'b');
        calls[rank].signature = rank;
        launch("push_all_gather", 1, &calls[rank], streams[rank]);
    }
    for (uint32_t rank = 0; rank < 2; rank++) {
        REQUIRE(client_synchronize(streams[rank]));
        CHECK(calls[rank].reports[!rank].mismatch && *calls[rank].watchdog.abort_flag);
    }
}
