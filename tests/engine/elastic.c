/* Jobs that lose ranks and hosts, and take in new ranks. */
#include <signal.h>
#include <sys/resource.h>
#include <weft/elastic.h>

#include "base/clock.h"
#include "gpu/ranks.h"
#include "harness/cluster.h"
#include "harness/side_by_side.h"
#include "json_text.h"

static weft_status reduce_until_failure(struct rank *self)
{
    static char data[70000];
    weft_status status;

    while ((status = weft_all_reduce(data, data, sizeof(data), WEFT_INT8, WEFT_SUM, self->comm,
                                     NULL)) == WEFT_OK)
        weft_sleep(1e-3);
    return status;
}

static void move_to(struct rank *self, weft_comm *next)
{
    CHECK_STATUS(weft_comm_abort(self->comm), WEFT_OK);
    self->comm = next;
    REQUIRE_OK(weft_comm_count(next, &self->nranks));
    REQUIRE_OK(weft_comm_user_rank(next, &self->rank));
}

/* Rank 3 is known to the others only through rank 2, which dies with it. */
static void lose_three(struct rank *self)
{
    int old_rank = self->rank;
    int ranks[6] = { -1, -1, -1 };
    int count = -1;
    weft_comm *rest;

    CHECK(weft_comm_get_failed_ranks(self->comm, NULL, 0, &count) == WEFT_OK && count == 0);
    REQUIRE_OK(weft_barrier(self->comm, NULL));
    if (self->rank == 0 || self->rank == 2 || self->rank == 3)
        raise(SIGKILL);
    while (weft_comm_get_failed_ranks(self->comm, ranks, 2, &count) == WEFT_OK && count < 3)
        weft_sleep(0.01);
    CHECK(count == 3 && ranks[0] == 0 && ranks[1] == 2 && ranks[2] == -1);
    if (self->rank == 4) {
        const char *shown = "";
        while (!strstr(shown, "lost     ranks 0, 2, 3"))
            shown = test_run("$weft status %d", getpid()).out;
        json_object *json = json_tokener_parse(test_run("$weft status %d --json", getpid()).out);
        json_object *comm = item_of(json, "communicators", 0);
        CHECK(length_of(comm, "failed_ranks") == 3 &&
              json_object_get_int(item_of(comm, "failed_ranks", 2)) == 3);
        json_object_put(json);
    }
    REQUIRE_OK(weft_comm_shrink_to_survivors(self->comm, &rest, ranks, NULL));
    CHECK_FAILS(weft_comm_shrink_to_survivors(self->comm, &(weft_comm *){ NULL }, NULL, NULL),
                WEFT_INVALID_ARGUMENT, "use the one that it made");
    move_to(self, rest);
    CHECK(self->nranks == 3 && ranks[0] == 1 && ranks[1] == 4 && ranks[2] == 5 &&
          ranks[self->rank] == old_rank);
    job_try(self, (struct guarded_trial){ .trial = { .count = 5000 } });
}

TEST(elastic, survivors_learn_who_failed_and_shrink_without_naming_them)
{
    job_run((struct job){ .nranks = 6, .run = lose_three, .may_die = 0xd });
}

static void shrink_with_few_descriptors(struct rank *self)
{
    struct rlimit limit;
    weft_comm *rest;

    REQUIRE(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = resources_held().descriptors + 16;
    REQUIRE(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    REQUIRE_OK(weft_comm_shrink_to_survivors(self->comm, &rest, NULL, NULL));
    move_to(self, rest);
    CHECK(self->nranks == 40);
}

TEST(elastic, a_shrink_takes_more_ranks_than_the_soft_limit_on_descriptors)
{
    job_run(
        (struct job){ .nranks = 40,
                      .run = shrink_with_few_descriptors,
                      .settings = "{'wait': {'init_timeout': 20}, 'coll': {'select': 'plan'}}" });
}

struct growth {
    _Atomic bool has_id;
    weft_unique_id id;
    int blocking;
};

static void grow_by_two(struct rank *self)
{
    struct growth *growth = (struct growth *)self->argument;
    weft_config config = WEFT_CONFIG_INITIALIZER;
    int old_rank = self->rank;
    weft_comm *grown;

    config.blocking = growth->blocking;
    if (self->rank < 3)
        REQUIRE_OK(weft_comm_init_rank(&self->comm, 3, self->id, self->rank));
    if (self->rank == 2) {
        CHECK_FAILS(weft_comm_grow(self->comm, 3, NULL, -1, &grown, NULL), WEFT_INVALID_ARGUMENT,
                    "nranks is 3");
        CHECK_FAILS(weft_comm_grow(self->comm, 5, NULL, 2, &grown, NULL), WEFT_INVALID_ARGUMENT,
                    "passes -1");
        CHECK_FAILS(weft_comm_grow(NULL, 5, NULL, 3, &grown, NULL), WEFT_INVALID_ARGUMENT,
                    "passes the id");
        REQUIRE_OK(weft_comm_get_unique_id(self->comm, &growth->id));
        growth->has_id = true;
    }
    while (self->rank > 2 && !growth->has_id)
        weft_sleep(1e-3);
    weft_status status =
        weft_comm_grow(self->comm, 5, self->rank >= 2 ? &growth->id : NULL,
                       self->comm ? -1 : self->rank, &grown, self->comm ? NULL : &config);
    for (; status == WEFT_IN_PROGRESS; weft_sleep(1e-3))
        REQUIRE_OK(weft_comm_get_async_error(grown, &status));
    REQUIRE_OK(status);
    if (self->comm)
        REQUIRE_OK(weft_barrier(self->comm, NULL));
    move_to(self, grown);
    CHECK(self->nranks == 5 && self->rank == old_rank);
    int sum = self->rank;
    for (status = weft_all_reduce(&sum, &sum, 1, WEFT_INT32, WEFT_SUM, grown, NULL);
         status == WEFT_IN_PROGRESS;)
        REQUIRE_OK(weft_comm_get_async_error(grown, &status));
    CHECK(status == WEFT_OK && sum == 10);
}

TEST(elastic, a_communicator_grows_with_the_id_at_one_member)
{
    for (int blocking = 0; blocking < 2; blocking++) {
        struct growth *growth = test_shared(sizeof(*growth));
        growth->blocking = blocking;
        job_run((struct job){
            .nranks = 5, .run = grow_by_two, .argument = growth, .creates_itself = true });
    }
}

static void grow_badly(struct rank *self)
{
    struct growth *growth = (struct growth *)self->argument;
    weft_comm *grown;

    if (self->rank < 2)
        REQUIRE_OK(weft_comm_init_rank(&self->comm, 2, self->id, self->rank));
    if (self->rank == 0) {
        REQUIRE_OK(weft_comm_get_unique_id(self->comm, &growth->id));
        growth->has_id = true;
    }
    while (!growth->has_id)
        weft_sleep(1e-3);
    CHECK_FAILS(weft_comm_grow(self->comm, self->rank == 1 ? 4 : 3, &growth->id,
                               self->comm ? -1 : 2, &grown, NULL),
                WEFT_INVALID_USAGE, "rank 0 grows to 3 ranks and rank 1 to 4");
    if (self->rank == 2)
        growth->has_id = false;
    while (self->rank == 0 && growth->has_id)
        weft_sleep(0.01);
}

TEST(elastic, a_newcomer_hears_why_the_members_did_not_come)
{
    job_run((struct job){ .nranks = 3,
                          .run = grow_badly,
                          .argument = test_shared(sizeof(struct growth)),
                          .creates_itself = true });
}

TEST(elastic, the_example_loses_a_worker_and_trains_its_replacement)
{
    struct command_result result = test_run("%s/tests/train", test_build_dir());

    CHECK(result.status == 0);
    CHECK_HAS(result.out, "step 100: going on with 3 workers\nstep 200: going on with 4 workers");
    CHECK_HAS(result.out, "step 600: the replacement has y = 3.000 x + 2.000");
}

static void lose_a_gpu(struct rank *self)
{
    static _Atomic int freed;
    int old_ranks[3];
    weft_comm *rest;

    REQUIRE_OK(all_reduce(self, 64, WEFT_INT8));
    REQUIRE_OK(outcome(self));
    if (self->rank == 2) {
        weft_sleep(0.2);
        CHECK_STATUS(weft_comm_abort(self->comm), WEFT_OK);
        self->comm = NULL;
        return;
    }
    weft_status status = all_reduce(self, 64, WEFT_INT8);
    CHECK_FAILS(status == WEFT_OK ? outcome(self) : status, WEFT_REMOTE_ERROR, "rank 2");
    REQUIRE_OK(weft_comm_shrink_to_survivors(self->comm, &rest, old_ranks, NULL));
    move_to(self, rest);
    CHECK(self->nranks == 2 && old_ranks[1] == 1);
    /* They share a GPU, where freeing would wait for the other's kernel and hold up its partner. */
    for (freed++; freed < 2;)
        weft_sleep(1e-3);
    REQUIRE_OK(all_reduce(self, 1 << 20, WEFT_INT8));
    CHECK_STATUS(outcome(self), WEFT_OK);
}

TEST(gpu_faults, survivors_shrink_while_their_kernels_wait)
{
    equip("cuda");
    job_run((struct job){ .nranks = 3, .as_threads = true, .run = lose_a_gpu });
}

static const struct split_network {
    int nranks;  /* the even ones are on node0, the odd ones on node1 */
    int killed;  /* beforehand, or -1 */
    int goes_on; /* which host */
    int survivors;
} splits[] = { { 4, -1, 0, 2 }, { 5, -1, 0, 3 }, { 4, 0, 1, 2 } };

static void live_through_a_split(struct rank *self)
{
    const struct split_network *row = self->argument;
    weft_comm *rest;

    REQUIRE_OK(weft_barrier(self->comm, NULL));
    if (self->rank == row->killed)
        raise(SIGKILL);
    weft_sleep(0.5);
    if (self->rank == 1)
        cluster_set_port(1, 0, PORT_BLACK_HOLE);
    weft_sleep(self->rank == 1 ? 0 : 1.5);
    CHECK_FAILS(reduce_until_failure(self), WEFT_REMOTE_ERROR,
                row->killed >= 0 ? "has died"
                : self->rank % 2 ? "is cut off: node0 (10.77.0.1)"
                                 : "is cut off: node1 (10.77.0.2)");
    weft_status status = weft_comm_shrink_to_survivors(self->comm, &rest, NULL, NULL);
    if (self->rank % 2 != row->goes_on) {
        CHECK_FAILS(status, WEFT_REMOTE_ERROR, "on this side may not go on");
        return;
    }
    REQUIRE_OK(status);
    move_to(self, rest);
    CHECK(self->nranks == row->survivors);
    job_try(self, (struct guarded_trial){ .trial = { .count = 5000 } });
}

static void split_the_network(size_t row)
{
    cluster_create(2, 1);
    job_run((struct job){ .nranks = splits[row].nranks,
                          .prepare = cluster_place_rank,
                          .run = live_through_a_split,
                          .argument = &splits[row],
                          .settings = "{'wait': {'host_timeout': 3}}",
                          .may_die = splits[row].killed < 0 ? 0 : 1U << splits[row].killed });
}

TEST(elastic, only_one_side_of_a_network_split_goes_on)
{
    run_side_by_side(LENGTH(splits), split_the_network);
}

enum hardship {
    LINK_DOWN,
    FIRST_RAIL_DOWN, /* for longer than a host may be silent */
    STOPPED,         /* likewise */
    HARDSHIPS
};

static void endure(struct rank *self)
{
    enum hardship hardship = *(const enum hardship *)self->argument;
    weft_comm *part;

    job_try(self, (struct guarded_trial){ .trial = { .count = 200000 } });
    if (self->rank == 1 && hardship == STOPPED) {
        test_run("kill -STOP %d; sleep 5; kill -CONT %d", getpid(), getpid());
    } else if (self->rank == 1) {
        cluster_set_port(1, 0, PORT_CUT);
        if (fork() == 0) {
            weft_sleep(8);
            cluster_set_port(1, 0, PORT_WORKS);
            _exit(EXIT_SUCCESS);
        }
    }
    job_try(self, (struct guarded_trial){ .trial = { .count = 200000 } });
    REQUIRE_OK(weft_comm_split(self->comm, 0, 0, &part, NULL));
    REQUIRE_OK(weft_barrier(part, NULL));
    if (self->rank == 1)
        wait(NULL);
    REQUIRE_OK(weft_barrier(self->comm, NULL));
    CHECK_STATUS(weft_comm_destroy(part), WEFT_OK);
}

static void put_through(size_t row)
{
    enum hardship hardship = row;

    cluster_create(2, hardship == FIRST_RAIL_DOWN ? 2 : 1);
    job_run(
        (struct job){ .nranks = 3,
                      .prepare = cluster_place_rank,
                      .run = endure,
                      .argument = &hardship,
                      .settings = hardship == LINK_DOWN ? NULL : "{'wait': {'host_timeout': 4}}" });
}

TEST(elastic, a_stopped_rank_and_a_link_that_is_down_for_8_s_are_no_error)
{
    run_side_by_side(HARDSHIPS, put_through);
}
