/* Every call that waits for other ranks notices a death, a mismatch and its deadline. */
#include <pthread.h>
#include <signal.h>
#include <weft/elastic.h>

#include "base/clock.h"
#include "gpu/ranks.h"
#include "harness/side_by_side.h"

#define DEAD(rank) "rank " #rank " has died or exited without destroying its communicator"

typedef weft_status waiting_call(struct rank *self);

static weft_status split(struct rank *self)
{
    weft_comm *part;
    weft_status status = weft_comm_split(self->comm, 0, -self->rank, &part, NULL);

    weft_comm_destroy(part);
    return status;
}

static weft_status shrink_without(struct rank *self, int excluded)
{
    weft_comm *rest;
    weft_status status = weft_comm_shrink(self->comm, &excluded, 1, &rest, NULL, 0);

    weft_comm_destroy(rest);
    return status;
}

static weft_status shrink_without_1(struct rank *self)
{
    return self->rank == 1 ? WEFT_IN_PROGRESS : shrink_without(self, 1);
}

static weft_status shrink_without_0(struct rank *self)
{
    return shrink_without(self, 0);
}

static weft_status grow(struct rank *self)
{
    weft_unique_id id;
    weft_comm *grown;

    if (self->rank == 1)
        REQUIRE_OK(weft_comm_get_unique_id(self->comm, &id));
    return weft_comm_grow(self->comm, self->nranks + 1, self->rank == 1 ? &id : NULL, -1, &grown,
                          NULL);
}

static weft_status register_window(struct rank *self)
{
    static char buffer[4096];
    weft_window *window;

    return weft_comm_window_register(self->comm, buffer, sizeof(buffer), &window, 0);
}

static weft_status barrier(struct rank *self)
{
    return weft_barrier(self->comm, NULL);
}

static weft_status send_to_next(struct rank *self)
{
    static char data[32 << 20];

    return weft_send(data, sizeof(data), WEFT_INT8, self->rank ^ 1, self->comm, NULL);
}

static weft_status receive_from_next(struct rank *self)
{
    char data;

    return weft_recv(&data, 1, WEFT_INT8, self->rank ^ 1, self->comm, NULL);
}

static waiting_call *const waiting_calls[] = { split, shrink_without_1, grow, register_window };

static void *die_soon(void *unused)
{
    weft_sleep(0.3);
    raise(SIGKILL);
    return unused;
}

/* Rank 0 calls only when all the others have given up, so none may need it to notice. */
static void wait_while_rank_3_dies(struct rank *self)
{
    struct meeting {
        size_t row;
        _Atomic int returned;
    } *meeting = (void *)self->argument;
    pthread_t killer;
    int failed[4];
    int count = 0;

    if (self->rank == 3)
        REQUIRE(pthread_create(&killer, NULL, die_soon, NULL) == 0);
    while (self->rank == 0 && meeting->returned < 2)
        weft_sleep(0.01);
    weft_status status = waiting_calls[meeting->row](self);
    meeting->returned++;
    if (status == WEFT_IN_PROGRESS)
        return;
    CHECK_FAILS(status, WEFT_REMOTE_ERROR, DEAD(3));
    REQUIRE_OK(weft_comm_get_failed_ranks(self->comm, failed, 4, &count));
    CHECK(count == 1 && failed[0] == 3);
}

static void lose_a_rank_in(size_t row)
{
    size_t *meeting = test_shared(2 * sizeof(size_t));

    *meeting = row;
    job_run((struct job){ .nranks = 4,
                          .run = wait_while_rank_3_dies,
                          .argument = meeting,
                          .may_die = 1 << 3,
                          .settings = "{'wait': {'init_timeout': 30}}" });
}

TEST(waits, a_death_ends_a_split_a_shrink_a_growth_and_a_window_before_all_have_called)
{
    run_side_by_side(LENGTH(waiting_calls), lose_a_rank_in);
}

static void wait_in_vain(struct rank *self)
{
    weft_status status =
        self->rank == 2 ? WEFT_IN_PROGRESS : (*(waiting_call *const *)self->argument)(self);

    if (status == WEFT_IN_PROGRESS)
        weft_sleep(2.5);
    else
        CHECK_FAILS(status, WEFT_TIMEOUT, "raise wait.timeout");
}

static void miss_the_deadline_in(size_t row)
{
    job_run((struct job){ .nranks = 3,
                          .run = wait_in_vain,
                          .argument = &waiting_calls[row],
                          .settings = "{'wait': {'timeout': 1, 'warning': 0.6}}" });
}

TEST(waits, each_keeps_to_its_deadline_and_says_for_whom_it_waits)
{
    run_side_by_side(LENGTH(waiting_calls), miss_the_deadline_in);
    CHECK_HAS(test_log(), "s in weft_comm_split, for rank 2");
    CHECK_HAS(test_log(), "s in weft_comm_window_register, for rank 2");
}

static const struct mismatch {
    int nranks;
    waiting_call *usual, *on_last_rank;
    const char *words[2];
} mismatches[] = {
    { 4, split, barrier, { "called weft_comm_split", "called barrier" } },
    { 4, barrier, split, { "called weft_comm_split", "called barrier" } },
    { 4, split, register_window, { "called weft_comm_split", "called weft_comm_window_register" } },
    { 4, grow, split, { "called weft_comm_grow", "called weft_comm_split" } },
    { 4, shrink_without_1, barrier, { "called weft_comm_shrink", "called barrier" } },
    { 4, shrink_without_1, split, { "called weft_comm_shrink", "called weft_comm_split" } },
    { 4, shrink_without_1, shrink_without_0, { "disagree on which ranks stay", "" } },
    { 2, split, receive_from_next, { "called weft_comm_split", "called recv(count 1" } },
    { 2, send_to_next, send_to_next, { "is in send(count 33554432", "in a send to it" } },
    { 2, receive_from_next, receive_from_next, { "is in recv(count 1", "in a receive from it" } },
};

static void call_another(struct rank *self)
{
    const struct mismatch *row = self->argument;
    weft_status status = (self->rank + 1 == self->nranks ? row->on_last_rank : row->usual)(self);

    /* One that a shrink leaves out must stay, or it would be the cause. */
    while (status == WEFT_IN_PROGRESS || status == WEFT_OK) {
        weft_sleep(0.05);
        weft_comm_get_async_error(self->comm, &status);
    }
    CHECK_FAILS(status, WEFT_INVALID_USAGE, row->words[0]);
    CHECK_HAS(weft_get_last_error(NULL), row->words[1]);
}

static void differ_in(size_t row)
{
    job_run((struct job){ .nranks = mismatches[row].nranks,
                          .run = call_another,
                          .argument = &mismatches[row],
                          .settings = "{'wait': {'timeout': 30}}" });
}

TEST(waits, ranks_in_different_calls_are_told_both)
{
    run_side_by_side(LENGTH(mismatches), differ_in);
}

static void split_with_a_stranger(struct rank *self)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;
    weft_comm *part;

    config.settings = self->rank == 2 ? self->argument : NULL;
    weft_status status = weft_comm_split(self->comm, self->rank / 2, -self->rank, &part, &config);
    if (self->rank < 2)
        CHECK_STATUS(status, WEFT_OK);
    else if (strstr(self->argument, "lanes"))
        CHECK_FAILS(status, WEFT_INVALID_USAGE,
                    "on rank 2 (weft_config.settings:1) but 4 on rank 3");
    else
        CHECK_FAILS(status, WEFT_INVALID_USAGE, self->rank == 3 ? "rank 2 on " : "unknown key");
    weft_comm_destroy(part);
    REQUIRE_OK(weft_barrier(self->comm, NULL));
}

TEST(waits, a_split_names_ranks_as_its_parent_numbers_them)
{
    job_run((struct job){
        .nranks = 4, .run = split_with_a_stranger, .argument = "{'engine': {'lanes': 2}}" });
    job_run((struct job){ .nranks = 4, .run = split_with_a_stranger, .argument = "{'engin': {}}" });
}

static void join_and_lose_one(struct rank *self)
{
    int victim = *(const int *)self->argument;
    pthread_t killer;

    if (self->rank == victim)
        REQUIRE(pthread_create(&killer, NULL, die_soon, NULL) == 0);
    if (self->rank < 3)
        CHECK_FAILS(job_create(self, "{'wait': {'init_timeout': 30}}"), WEFT_REMOTE_ERROR,
                    victim ? DEAD(2) : "the process that made the id has died");
    if (self->rank == 0)
        weft_sleep(0.6);
}

static void lose_one_of_the_early(size_t row)
{
    int victim = 2 * (int)row;

    job_run((struct job){ .nranks = 4,
                          .run = join_and_lose_one,
                          .argument = &victim,
                          .creates_itself = true,
                          .may_die = 1U << victim });
}

TEST(waits, creation_notices_a_death_while_another_rank_is_still_missing)
{
    run_side_by_side(2, lose_one_of_the_early);
}

struct only_sending {
    bool waits; /* for the error, in place of destroying at once */
    bool sends;
    _Atomic int told;
};

static void only_send(struct rank *self)
{
    struct only_sending *row = (struct only_sending *)self->argument;
    weft_status status = WEFT_OK;
    int value = self->rank;

    for (int root = 0; root < 2; root++) {
        job_try(self, (struct guarded_trial){ .trial = { .kind = TRIAL_SEND_RECV, .count = 1 } });
        REQUIRE_OK(weft_broadcast(&value, &value, 1, WEFT_INT32, root, self->comm, NULL));
    }
    status = row->sends
                 ? weft_send(&value, 1, WEFT_INT32, !self->rank, self->comm, NULL)
                 : weft_broadcast(&value, &value, 1, WEFT_INT32, self->rank, self->comm, NULL);
    while (row->waits && status == WEFT_OK) {
        weft_sleep(0.05);
        weft_comm_get_async_error(self->comm, &status);
    }
    if (status == WEFT_OK) {
        status = weft_comm_destroy(self->comm);
        self->comm = NULL;
    }
    row->told += status != WEFT_OK;
    if (status == WEFT_OK)
        return;
    CHECK_FAILS(status, WEFT_INVALID_USAGE,
                row->sends ? "has made 3 sends" : "broadcast(count 1, int32, root 0)");
    CHECK_HAS(weft_get_last_error(NULL),
              row->sends ? "after 2 receives" : "broadcast(count 1, int32, root 1)");
}

static void only_send_in(size_t index)
{
    struct only_sending *row = test_shared(sizeof(*row));

    *row = (struct only_sending){ index == 1, index == 2, 0 };
    job_run((struct job){ .nranks = 2,
                          .run = only_send,
                          .argument = row,
                          .settings = "{'coll': {'select': 'plan'}, 'net': {'select': 'tcp'}}" });
    CHECKF(row->told >= 1 + row->waits, "row %zu: %d ranks were told", index, row->told);
}

TEST(waits, a_mismatch_is_reported_where_both_sides_only_send)
{
    run_side_by_side(3, only_send_in);
}

static void differ_in_counts(struct rank *self)
{
    size_t sends[2] = { 5, 5 };
    size_t receives[2] = { self->rank ? 7 : 5, 5 };
    int data[2][16] = { { 0 } };
    weft_status status;

    if (self->argument)
        status = weft_all_to_allv(data[0], sends, (size_t[]){ 0, 8 }, data[1], receives,
                                  (size_t[]){ 0, 8 }, WEFT_INT32, self->comm, NULL);
    else if (self->rank)
        status = weft_recv(data[1], 7, WEFT_INT32, 0, self->comm, NULL);
    else
        status = weft_send(data[0], 5, WEFT_INT32, 1, self->comm, NULL);
    if (self->rank || status != WEFT_OK)
        CHECK_FAILS(status, WEFT_INVALID_USAGE,
                    "rank 0 sends count 5 of int32 and rank 1 receives count 7 of int32");
    weft_comm_destroy(self->comm); /* the sender may be gone before it is asked */
    self->comm = NULL;
}

TEST(waits, a_mismatch_in_a_send_or_an_all_to_allv_gives_both_counts)
{
    static const char *const paths[] = { NULL, "{'coll': {'select': 'plan'}}",
                                         "{'coll': {'select': 'plan'}, 'net': {'select': 'tcp'}}" };

    for (size_t i = 0; i < 2 * LENGTH(paths); i++)
        job_run((struct job){ .nranks = 2,
                              .run = differ_in_counts,
                              .argument = i % 2 ? "all-to-allv" : NULL,
                              .settings = paths[i / 2] });
}

static void differ_on_gpus(struct rank *self)
{
    weft_status status;

    if (self->argument)
        status = self->rank ? split(self) : all_reduce(self, 64, WEFT_INT8);
    else if (self->rank)
        status = weft_recv(own[1].buffer, 7, WEFT_INT32, 0, self->comm, own[1].stream);
    else
        status = weft_send(own[0].buffer, 5, WEFT_INT32, 1, self->comm, own[0].stream);
    while (status == WEFT_OK) {
        weft_sleep(0.01);
        status = outcome(self);
    }
    CHECK_FAILS(status, WEFT_INVALID_USAGE,
                self->argument ? "and rank 1 called weft_comm_split"
                               : "sends count 5 of int32 and rank 1 receives count 7");
}

TEST(gpu_faults, a_split_that_meets_a_kernel_and_counts_that_differ_are_named)
{
    equip("cuda");
    for (int i = 0; i < 2; i++)
        job_run((struct job){ .nranks = 2,
                              .as_threads = true,
                              .settings = PLANS,
                              .run = differ_on_gpus,
                              .argument = i ? "split" : NULL });
}
