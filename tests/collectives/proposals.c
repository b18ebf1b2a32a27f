/* Collectives that run only if all ranks agree on them. */
#include <sched.h>
#include <stdlib.h>
#include <weft/proposal.h>

#include "harness/job.h"

#define RANKS 3
#define RACES 4000
#define LONG_COUNT 40000

static struct weft_proposal proposal;

static int give_up(void *unused)
{
    (void)unused;
    proposal.withdraws = true;
    return 0;
}

static void propose_from_now_on(const struct rank *self)
{
    bool is_possible = false;

    REQUIRE_OK(weft_comm_set_proposal(self->comm, &proposal, &is_possible));
    REQUIRE(is_possible);
    REQUIRE_OK(weft_comm_set_wait_hook(self->comm, give_up, NULL));
}

static void expect_a_sum(const struct rank *self)
{
    int sum = self->rank;

    proposal = (struct weft_proposal){ .label = 1 };
    CHECK_STATUS(weft_all_reduce(&sum, &sum, 1, WEFT_INT32, WEFT_SUM, self->comm, NULL), WEFT_OK);
    CHECK(proposal.outcome == WEFT_AGREED && sum == RANKS * (RANKS - 1) / 2);
}

enum difference {
    IN_LABEL,
    IN_COUNT,
    IN_COLLECTIVE,
    IN_ONE_PAIRS_BLOCK,
    DIFFERENCES,
};

static weft_status call_with(enum difference difference, bool is_odd, int *data, weft_comm *comm)
{
    static const int input[RANKS] = { 7, 7, 7 };
    const size_t displs[RANKS] = { 0, 2, 4 };
    const size_t sent[RANKS] = { 1, 0, 1 };
    const size_t received[RANKS] = { is_odd ? 2 : 1, 1, 1 };
    int rank;

    weft_comm_user_rank(comm, &rank);
    proposal = (struct weft_proposal){ .label = difference == IN_LABEL && is_odd ? 2 : 1 };
    if (difference == IN_ONE_PAIRS_BLOCK)
        return weft_all_to_allv(input, sent, (size_t[RANKS]){ 0 }, data,
                                rank == 1 ? (size_t[RANKS]){ 0 } : received, displs, WEFT_INT32,
                                comm, NULL);
    if (difference == IN_COLLECTIVE && is_odd)
        return weft_all_to_all(input, data, 1, WEFT_INT32, comm, NULL);
    return weft_broadcast(input, data, difference == IN_COUNT && is_odd ? LONG_COUNT : 1,
                          WEFT_INT32, 0, comm, NULL);
}

static void differ(struct rank *self)
{
    static int data[LONG_COUNT];

    propose_from_now_on(self);
    for (enum difference difference = 0; difference < DIFFERENCES; difference++) {
        data[0] = 0;
        CHECK_STATUS(call_with(difference, self->rank == 2, data, self->comm), WEFT_OK);
        CHECKF(proposal.outcome == WEFT_DIFFERED, "difference %d", difference);
        CHECK(self->rank == 0 || data[0] == 0);
        expect_a_sum(self);
    }
    CHECK_STATUS(call_with(IN_ONE_PAIRS_BLOCK, false, data, self->comm), WEFT_OK);
    CHECK(proposal.outcome == WEFT_AGREED && data[0] == (self->rank == 1 ? 0 : 7));

    /* Long enough for the ranks that wait to compare their calls. */
    weft_sleep(self->rank == 1 ? 1.2 : 0);
    CHECK_STATUS(call_with(IN_COUNT, self->rank == 2, data, self->comm), WEFT_OK);
    CHECK(proposal.outcome == WEFT_DIFFERED);
}

TEST(proposals, all_ranks_learn_that_one_differs_and_go_on)
{
    job_run((struct job){ .nranks = RANKS, .run = differ });
    CHECKF(!*test_log(), "%s", test_log());
}

static void run_ahead(struct rank *self)
{
    _Atomic int *calls_of_the_root = (_Atomic int *)self->argument;

    propose_from_now_on(self);
    AWAIT(self->rank == 0 || *calls_of_the_root == 5);
    for (int call = 0; call < 5; call++) {
        proposal = (struct weft_proposal){ .label = 1, .may_withdraw = true };
        CHECK_STATUS(weft_broadcast(&call, &call, 1, WEFT_INT32, 0, self->comm, NULL), WEFT_OK);
        CHECK(proposal.outcome == WEFT_WITHDRAWN);
        *calls_of_the_root += self->rank == 0;
    }
    expect_a_sum(self);
}

TEST(proposals, a_rank_that_withdraws_waits_for_nobody)
{
    job_run((struct job){ .nranks = RANKS, .run = run_ahead, .argument = test_shared(4) });
}

static void race(struct rank *self)
{
    static int input[RANKS * LONG_COUNT];
    static int output[RANKS * LONG_COUNT];
    char *outcomes = (char *)self->argument + (size_t)self->rank * RACES;
    unsigned seed = (unsigned)self->rank;

    propose_from_now_on(self);
    for (int turn = 0; turn < RACES; turn++) {
        size_t count = turn % 61 ? 1 + (size_t)turn % 200 : LONG_COUNT;
        for (size_t i = 0; i < RANKS * count; i++)
            input[i] = turn * RANKS + self->rank;
        for (int yields = rand_r(&seed) % 3; yields > 0; yields--)
            sched_yield();
        proposal = (struct weft_proposal){ .label = 1, .may_withdraw = turn % 4 != 0 };
        CHECK_STATUS((turn % 3 ? weft_all_to_all : weft_all_gather)(input, output, count,
                                                                    WEFT_INT32, self->comm, NULL),
                     WEFT_OK);
        outcomes[turn] = (char)proposal.outcome;
        for (size_t i = 0; proposal.outcome == WEFT_AGREED && i < RANKS * count; i++)
            REQUIRE(output[i] == turn * RANKS + (int)(i / count));
    }
}

TEST(proposals, a_withdrawal_that_races_with_the_last_arrival_has_one_outcome)
{
    const char *outcomes = test_shared((size_t)RANKS * RACES);

    job_run((struct job){ .nranks = RANKS, .run = race, .argument = outcomes });
    for (size_t rank = 1; rank < RANKS; rank++)
        CHECK(memcmp(outcomes, outcomes + rank * RACES, RACES) == 0);
    CHECK(memchr(outcomes, WEFT_AGREED, RACES) && memchr(outcomes, WEFT_WITHDRAWN, RACES));
    CHECK(!memchr(outcomes, WEFT_DIFFERED, RACES));
}

static void find_it_impossible(struct rank *self)
{
    bool is_possible = true;

    CHECK_STATUS(weft_comm_set_proposal(self->comm, &proposal, &is_possible), WEFT_OK);
    CHECK(!is_possible);
}

TEST(proposals, there_are_none_where_a_plan_serves_some_call)
{
    job_run(
        (struct job){ .nranks = 2,
                      .run = find_it_impossible,
                      .settings = "{'coll': {'dda': {'limits': {'host': {'alltoall': '1M'}}}}}" });
}
