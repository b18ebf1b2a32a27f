/* Tagged messages are all accounted for, and what is kept of them has a bound. */
#include "conformance/resources.h"
#include "engine/requests.h"

#define MIB ((size_t)1 << 20)
#define MOST_UNMATCHED 262144

static void never_receive(struct rank *self)
{
    char data = 0;

    for (int i = 0; i < 1 + self->rank; i++)
        REQUIRE_OK(self->rank ? weft_send_tagged(&data, 1, WEFT_INT8, 0, i, self->comm)
                              : weft_recv_tagged(&data, 1, WEFT_INT8, 1, 0, NULL, self->comm));
    meet_outside_weft(self);
    weft_status status = weft_comm_destroy(self->comm);
    CHECK(self->rank || status == WEFT_INVALID_USAGE);
    self->comm = NULL;
}

TEST(tags, a_send_that_is_never_received_fails_a_destroy)
{
    job_run(
        (struct job){ .nranks = 2, .run = never_receive, .argument = test_shared(sizeof(int)) });
    CHECK_HAS(test_log(), "rank 1 has made 2 tagged sends to rank 0, which ends after 1 receives");
}

/* The open receive keeps rank 0 reading, though it takes no message for a while. */
static void consume_slowly(struct rank *self)
{
    enum {
        MESSAGES = 300
    };
    _Atomic int *sent = (_Atomic int *)self->argument;
    static int data[MIB / sizeof(int)];
    weft_request *other_tag;
    char last = 0;

    if (self->rank) {
        for (int i = 0; i < MESSAGES; i++, ++*sent) {
            data[0] = data[MIB / sizeof(int) - 1] = i;
            REQUIRE_OK(weft_send_tagged(data, MIB, WEFT_INT8, 0, 1, self->comm));
        }
        REQUIRE_OK(weft_send_tagged(&last, 1, WEFT_INT8, 0, 2, self->comm));
        return;
    }
    size_t before = heap_held().in_use;
    START(&other_tag, weft_recv_tagged(&last, 1, WEFT_INT8, 1, 2, NULL, self->comm));
    AWAIT(*sent >= 64);
    weft_sleep(0.5);
    CHECKF(*sent == 64 && heap_held().in_use < before + 70 * MIB,
           "%d were sent, and %zu MiB are held", *sent, heap_held().in_use / MIB);
    for (int i = 0; i < MESSAGES; i++) {
        REQUIRE_OK(weft_recv_tagged(data, MIB, WEFT_INT8, 1, 1, NULL, self->comm));
        REQUIRE(data[0] == i && data[MIB / sizeof(int) - 1] == i);
    }
    CHECK_STATUS(weft_request_wait(&other_tag), WEFT_OK);
}

TEST(tags, a_sender_waits_for_a_slow_consumer_once_it_has_used_its_share)
{
    on_each_net(2, consume_slowly);
}

/* Far more than the share, so that most are only announced when the last is wanted. */
static void receive_long_ones_in_reverse(struct rank *self)
{
    enum {
        MESSAGES = 200
    };
    static int data[MIB / sizeof(int) + MESSAGES];
    weft_request *request;

    for (size_t at = 0; self->rank && at < sizeof(data) / sizeof(*data); at++)
        data[at] = (int)at;
    weft_group_start();
    for (int i = 0; self->rank && i < MESSAGES; i++)
        weft_send_tagged(data + i, MIB, WEFT_INT8, 0, i, self->comm);
    REQUIRE_OK(weft_group_submit(&request));
    for (int i = MESSAGES - 1; !self->rank && i >= 0; i--) {
        REQUIRE_OK(
            weft_recv_tagged(data, MIB, WEFT_INT8, i % 2 ? 1 : WEFT_ANY_PEER, i, NULL, self->comm));
        REQUIRE(data[0] == i && data[MIB / sizeof(int) - 1] == i + (int)(MIB / sizeof(int)) - 1);
    }
    CHECK_STATUS(weft_request_wait(&request), WEFT_OK);
}

TEST(tags, messages_beyond_the_share_can_still_be_received_in_any_order)
{
    on_each_net(2, receive_long_ones_in_reverse);
}

/* With lists that are walked, this would take many minutes. */
static void reach_the_most_unmatched(struct rank *self)
{
    _Atomic int *sent = (_Atomic int *)self->argument;
    weft_request *of_last;
    int last = 0;
    int data;

    for (int i = 0; self->rank && i <= MOST_UNMATCHED + 1; i++, ++*sent)
        REQUIRE_OK(weft_send_tagged(&i, 1, WEFT_INT32, 0, i, self->comm));
    if (self->rank)
        return;
    START(&of_last,
          weft_recv_tagged(&last, 1, WEFT_INT32, 1, MOST_UNMATCHED + 1, NULL, self->comm));
    AWAIT(*sent >= MOST_UNMATCHED);
    weft_sleep(0.2);
    CHECKF(*sent == MOST_UNMATCHED, "%d were sent", *sent);
    for (int i = MOST_UNMATCHED - 1; i >= 0; i--) {
        REQUIRE_OK(weft_recv_tagged(&data, 1, WEFT_INT32, 1, i, NULL, self->comm));
        REQUIRE(data == i);
    }
    REQUIRE_OK(weft_recv_tagged(&data, 1, WEFT_INT32, 1, MOST_UNMATCHED, NULL, self->comm));
    CHECK(weft_request_wait(&of_last) == WEFT_OK && last == MOST_UNMATCHED + 1);
}

TEST(tags, a_sender_waits_at_the_most_unmatched_messages_and_the_receiver_says_so)
{
    job_run((struct job){
        .nranks = 2, .run = reach_the_most_unmatched, .argument = test_shared(sizeof(int)) });
    CHECK_HAS(test_log(), "keeps 262144 tagged messages from rank 1");
}

static void open_too_many(struct rank *self)
{
    weft_request *all;
    weft_request *one_more;
    char data;

    weft_group_start();
    for (int i = 0; !self->rank && i < 1 << 20; i++)
        weft_recv_tagged(&data, 1, WEFT_INT8, 1, i, NULL, self->comm);
    REQUIRE_OK(weft_group_submit(&all));
    if (!self->rank) {
        weft_group_start();
        weft_recv_tagged(&data, 1, WEFT_INT8, 1, 0, NULL, self->comm);
        CHECK_FAILS(weft_group_submit(&one_more), WEFT_INVALID_USAGE, "1048576 calls open");
    }
    meet_outside_weft(self);
    REQUIRE_OK(weft_comm_revoke(self->comm));
    CHECK((weft_request_wait(&all) == WEFT_OK) == self->rank);
    abort_rank(self);
}

TEST(requests, one_beyond_the_most_open_calls_is_refused)
{
    job_run(
        (struct job){ .nranks = 2, .run = open_too_many, .argument = test_shared(sizeof(int)) });
}

static void receive_less_than_fits(struct rank *self)
{
    static int data[100000];
    static const size_t counts[] = { 0, 3, 70000, 100000 };
    size_t received = 1;

    for (size_t i = 0; i < 4; i++) {
        for (size_t at = 0; at < 100000; at++)
            data[at] = self->rank ? (int)(i + at) : -1;
        if (self->rank) {
            REQUIRE_OK(weft_send_tagged(data, counts[i], WEFT_INT32, 0, 5, self->comm));
            continue;
        }
        REQUIRE_OK(
            weft_recv_tagged_up_to(data, 100000, WEFT_INT32, 1, 5, NULL, &received, self->comm));
        CHECK(received == counts[i] &&
              (!received || data[received - 1] == (int)(i + received - 1)));
        CHECK(received == 100000 || data[received] == -1);
    }
    meet_outside_weft(self);
    if (self->rank)
        weft_send_tagged(data, 5, WEFT_INT32, 0, 5, self->comm);
    else
        CHECK_FAILS(weft_recv_tagged_up_to(data, 4, WEFT_INT32, 1, 5, NULL, &received, self->comm),
                    WEFT_INVALID_USAGE, "rank 1 sends 5");
    CHECK(weft_barrier(self->comm, NULL) != WEFT_OK);
    abort_rank(self);
}

TEST(tags, a_receive_may_take_a_shorter_message_but_not_a_longer)
{
    on_each_net(2, receive_less_than_fits);
}
