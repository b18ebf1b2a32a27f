/* A firewall that rejects is no proof of death, and a death needs no timeout. */
#include <signal.h>
#include <weft/elastic.h>

#include "harness/cluster.h"
#include "harness/side_by_side.h"

#define MAX_RANKS 32

/* The ranks wait for each other here without the network. */
struct stage {
    const void *row;
    _Atomic int ready, finished;
    _Atomic bool is_set;
    _Atomic unsigned went_on; /* a bit per rank */
    _Atomic pid_t pids[MAX_RANKS];
};

static struct stage *new_stage(const void *row)
{
    struct stage *stage = test_shared(sizeof(*stage));

    stage->row = row;
    return stage;
}

static struct stage *await_the_stage(struct rank *self)
{
    struct stage *stage = (struct stage *)self->argument;

    job_try(self, (struct guarded_trial){ .trial = { .count = 5000 } });
    stage->pids[self->rank] = getpid();
    stage->ready++;
    AWAIT(stage->is_set);
    return stage;
}

static weft_status reduce_until_failure(weft_comm *comm)
{
    static char data[70000];
    weft_status status;

    while ((status = weft_all_reduce(data, data, sizeof(data), WEFT_INT8, WEFT_SUM, comm, NULL)) ==
           WEFT_OK)
        weft_sleep(1e-3);
    return status;
}

static int count_failed(weft_comm *comm)
{
    int count;

    REQUIRE_OK(weft_comm_get_failed_ranks(comm, NULL, 0, &count));
    return count;
}

static int shrink_and_go_on(struct rank *self)
{
    weft_comm *rest;

    weft_status status = weft_comm_shrink_to_survivors(self->comm, &rest, NULL, NULL);
    CHECK(status == WEFT_OK || status == WEFT_REMOTE_ERROR);
    CHECK_STATUS(weft_comm_abort(self->comm), WEFT_OK);
    self->comm = rest;
    if (status != WEFT_OK)
        return 0;
    ((struct stage *)self->argument)->went_on |= 1U << self->rank;
    REQUIRE_OK(weft_comm_count(rest, &self->nranks));
    REQUIRE_OK(weft_comm_user_rank(rest, &self->rank));
    job_try(self, (struct guarded_trial){ .trial = { .count = 5000 } });
    return self->nranks;
}

/* The even ranks are on one host, and the odd ones on the other. */
static const struct split {
    const char *name;
    enum firewall firewalls[2];
    int nranks;
    unsigned killed; /* once the firewalls are up */
    unsigned goes_on;
} splits[] = {
    { "resets both ways", { FIREWALL_RESET, FIREWALL_RESET }, 4, .goes_on = 0x5 },
    { "resets one way", { FIREWALL_OFF, FIREWALL_RESET }, 4, .goes_on = 0x5 },
    { "resets at the sender", { FIREWALL_RESET_OUT, FIREWALL_RESET_OUT }, 5, .goes_on = 0x15 },
    { "port unreachable", { FIREWALL_PORT_ICMP, FIREWALL_PORT_ICMP }, 4, .goes_on = 0x5 },
    { "prohibited one way", { FIREWALL_ADMIN_ICMP, FIREWALL_OFF }, 4, .goes_on = 0x5 },
    { "resets and a death", { FIREWALL_RESET, FIREWALL_RESET }, 4, 0x1, .goes_on = 0 },
    { "resets within hosts",
      { FIREWALL_RESET_LOOPBACK, FIREWALL_RESET_LOOPBACK },
      4,
      .goes_on = 0 },
};

static void raise_firewalls(void *argument)
{
    struct stage *stage = argument;
    const struct split *row = stage->row;

    AWAIT(stage->ready == row->nranks);
    for (int host = 0; host < 2; host++)
        cluster_set_firewall(host, row->firewalls[host]);
    for (int rank = 0; rank < row->nranks; rank++)
        if (row->killed >> rank & 1)
            kill(stage->pids[rank], SIGKILL);
    stage->is_set = true;
}

static void live_behind_a_firewall(struct rank *self)
{
    struct stage *stage = await_the_stage(self);
    const struct split *row = stage->row;

    CHECK(reduce_until_failure(self->comm) == WEFT_REMOTE_ERROR);
    CHECKF(row->killed || !strstr(weft_get_last_error(NULL), "has died or exited"), "%s: %s",
           row->name, weft_get_last_error(NULL));
    shrink_and_go_on(self);
    /* A rank that exits is dead indeed. */
    stage->finished++;
    AWAIT(stage->finished == row->nranks - __builtin_popcount(row->killed));
}

static void split_by_firewall(size_t index)
{
    const struct split *row = &splits[index];
    struct stage *stage = new_stage(row);

    cluster_create(2, 1);
    cluster_set_firewall(0, FIREWALL_OFF);
    job_run((struct job){ .nranks = row->nranks,
                          .prepare = cluster_place_rank,
                          .run = live_behind_a_firewall,
                          .drive = raise_firewalls,
                          .argument = stage,
                          .settings = "{'wait': {'host_timeout': 3}}",
                          .may_die = row->killed });
    CHECKF(stage->went_on == row->goes_on, "%s: the ranks %#x went on", row->name, stage->went_on);
}

TEST(firewalls, at_most_one_side_of_a_firewall_that_rejects_goes_on)
{
    run_side_by_side(LENGTH(splits), split_by_firewall);
}

static void reject_for_a_while(void *argument)
{
    struct stage *stage = argument;

    AWAIT(stage->ready == 4);
    for (int host = 0; host < 2; host++)
        cluster_set_firewall(host, *(const enum firewall *)stage->row);
    stage->is_set = true;
    weft_sleep(2);
    for (int host = 0; host < 2; host++)
        cluster_set_firewall(host, FIREWALL_OFF);
}

/* The parts stay within the hosts, so no data meets the firewall. */
static void split_meanwhile(struct rank *self)
{
    struct stage *stage = (struct stage *)self->argument;
    weft_comm *part;

    stage->ready++;
    AWAIT(stage->is_set);
    REQUIRE_OK(weft_comm_split(self->comm, self->rank % 2, 0, &part, NULL));
    CHECK_STATUS(weft_comm_destroy(part), WEFT_OK);
    CHECK(count_failed(self->comm) == 0);
    job_try(self, (struct guarded_trial){ .trial = { .count = 5000 } });
}

/* A net may fail the call for its connection's reset, but no rank is lost by that. */
static void reduce_meanwhile(struct rank *self)
{
    int value = 1;

    await_the_stage(self);
    weft_status status = weft_all_reduce(&value, &value, 1, WEFT_INT32, WEFT_SUM, self->comm, NULL);
    CHECK(status == WEFT_OK ? value == 4 : status == WEFT_REMOTE_ERROR);
    CHECK(count_failed(self->comm) == 0);
    CHECK(shrink_and_go_on(self) == 4);
}

static void reject_briefly(size_t row)
{
    enum firewall firewall = row == 1 ? FIREWALL_RESET_LOOPBACK : FIREWALL_RESET;

    cluster_create(2, 1);
    cluster_set_firewall(0, FIREWALL_OFF);
    job_run((struct job){ .nranks = 4,
                          .prepare = cluster_place_rank,
                          .run = row == 2 ? reduce_meanwhile : split_meanwhile,
                          .drive = reject_for_a_while,
                          .argument = new_stage(&firewall) });
}

TEST(firewalls, one_that_rejects_for_a_moment_is_waited_out)
{
    run_side_by_side(3, reject_briefly);
}

static const struct massacre {
    const char *name;
    int hosts, nranks;
    unsigned killed;
    bool are_stopped_first; /* so that they die with mail unread, and their kernels send resets */
    bool may_lose_watchers; /* so that some deaths have no witness */
    enum firewall firewall;
} massacres[] = {
    { "the first of two", 2, 2, .killed = 0x1 },
    { "a stopped rank", 2, 2, .killed = 0x1, .are_stopped_first = true },
    { "a stopped host", 2, 4, .killed = 0x5, .are_stopped_first = true },
    { "all but the last", 2, 6, .killed = 0x1f },
    { "three hosts of four", 4, 12, .killed = 0x777 },
    { "five hosts of eight", 8, 32, .killed = 0x1f1f1f1f, .may_lose_watchers = true },
    { "no new connections", 2, 2, .killed = 0x1, .firewall = FIREWALL_RESET_NEW },
};

static void kill_at_once(void *argument)
{
    struct stage *stage = argument;
    const struct massacre *row = stage->row;

    AWAIT(stage->ready == row->nranks);
    for (int host = 0; host < row->hosts && row->firewall; host++)
        cluster_set_firewall(host, row->firewall);
    for (int rank = 0; rank < row->nranks; rank++)
        if (row->killed >> rank & 1)
            kill(stage->pids[rank], SIGSTOP);
    stage->is_set = true;
    weft_sleep(row->are_stopped_first ? 1.5 : 0); /* a waiting call asks them why */
    for (int rank = 0; rank < row->nranks; rank++)
        if (row->killed >> rank & 1)
            kill(stage->pids[rank], SIGKILL);
}

static void outlive_the_others(struct rank *self)
{
    const struct massacre *row = await_the_stage(self)->row;
    int killed = __builtin_popcount(row->killed);

    CHECK_FAILS(reduce_until_failure(self->comm), WEFT_REMOTE_ERROR, "has died or exited");
    AWAIT(row->may_lose_watchers || count_failed(self->comm) == killed);
    CHECKF(shrink_and_go_on(self) == row->nranks - killed, "%s: %s", row->name,
           weft_get_last_error(NULL));
}

/* With this timeout, only evidence can end the test. */
static void kill_ranks(size_t index)
{
    const struct massacre *row = &massacres[index];

    cluster_create(row->hosts, 1);
    job_run((struct job){ .nranks = row->nranks,
                          .prepare = cluster_place_rank,
                          .run = outlive_the_others,
                          .drive = kill_at_once,
                          .argument = new_stage(row),
                          .settings = "{'wait': {'host_timeout': 3600}}",
                          .may_die = row->killed });
}

TEST(firewalls, killed_ranks_are_known_dead_with_no_timeout_and_a_minority_goes_on)
{
    run_side_by_side(LENGTH(massacres), kill_ranks);
}
