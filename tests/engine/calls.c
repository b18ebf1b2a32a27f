/* What the API promises of arguments, groups, streams and operators. */

#include "harness/job.h"

static void refuse_bad_arguments(struct rank *self)
{
    const weft_status invalid = WEFT_INVALID_ARGUMENT;
    size_t ones[2] = { 1, 1 };
    size_t twos[2] = { 2, 2 };
    size_t huge[2] = { SIZE_MAX, SIZE_MAX };
    weft_comm *comm = self->comm;
    int a[8] = { 0 };
    int b[8];

    CHECK_FAILS(weft_barrier(NULL, NULL), invalid, "weft_barrier: the communicator is NULL");
    CHECK_FAILS(weft_all_reduce(a, b, 1, 12, WEFT_SUM, comm, NULL), invalid, "type 12");
    CHECK_FAILS(weft_all_reduce(a, b, 0, WEFT_INT32, 77, comm, NULL), invalid, "operator 77");
    CHECK_FAILS(weft_broadcast(a, b, 1, WEFT_INT32, 2, comm, NULL), invalid, "root 2");
    CHECK_FAILS(weft_send(a, 1, WEFT_INT32, -1, comm, NULL), invalid, "peer -1");
    CHECK_FAILS(weft_all_gather(NULL, b, 1, WEFT_INT32, comm, NULL), invalid,
                "send buffer is NULL");
    CHECK_FAILS(weft_recv(NULL, 1, WEFT_INT32, 0, comm, NULL), invalid, "receive buffer is NULL");
    CHECK_FAILS(weft_all_to_all(a, b, SIZE_MAX / 4, WEFT_INT32, comm, NULL), invalid, "more than");
    CHECK_FAILS(weft_all_reduce(a, a + 1, 4, WEFT_INT32, WEFT_SUM, comm, NULL), invalid, "overlap");
    CHECK_FAILS(weft_all_gather(a + 1, a, 2, WEFT_INT32, comm, NULL), invalid,
                "send == recv + rank");
    CHECK_FAILS(weft_all_to_allv(a, NULL, ones, b, ones, ones, WEFT_INT32, comm, NULL), invalid,
                "NULL");
    CHECK_FAILS(weft_all_to_allv(a, ones, huge, b, ones, ones, WEFT_INT32, comm, NULL), invalid,
                "more than");
    CHECK_FAILS(weft_all_to_allv(a, ones, ones, b, twos, ones, WEFT_INT32, comm, NULL), invalid,
                "sends itself 1 elements but receives 2");
    CHECK_FAILS(weft_barrier(comm, a), invalid, "not from weft_stream_create");
    CHECK_FAILS(weft_send(a, 1, WEFT_INT32, self->rank, comm, NULL), WEFT_INVALID_USAGE, "itself");
    CHECK_FAILS(weft_group_end(), WEFT_INVALID_USAGE, "no group open");
    CHECK_HAS(test_log(), "weft error: weft_broadcast: root 2");

    /* None of that has harmed the communicator, and unused buffers may be NULL. */
    a[0] = 5;
    CHECK_STATUS(weft_all_reduce(NULL, NULL, 0, WEFT_INT32, WEFT_SUM, comm, NULL), WEFT_OK);
    REQUIRE_OK(weft_reduce(a, self->rank ? NULL : b, 1, WEFT_INT32, WEFT_SUM, 0, comm, NULL));
    REQUIRE_OK(weft_broadcast(self->rank ? NULL : b, a, 1, WEFT_INT32, 0, comm, NULL));
    REQUIRE_OK(weft_gather(a, self->rank ? NULL : b, 1, WEFT_INT32, 0, comm, NULL));
    REQUIRE_OK(weft_scatter(self->rank ? NULL : b, a + 1, 1, WEFT_INT32, 0, comm, NULL));
    CHECK(a[1] == 10);
}

TEST(calls, bad_arguments_are_named_and_do_no_harm)
{
    job_run((struct job){ .nranks = 2, .run = refuse_bad_arguments });
    job_run((struct job){
        .nranks = 2, .run = refuse_bad_arguments, .settings = "{'coll': {'select': 'plan'}}" });
}

static void nest_and_drop(struct rank *self)
{
    int one = 1;
    int sum = 0;

    weft_group_start();
    weft_group_start();
    REQUIRE_OK(weft_all_reduce(&one, &sum, 1, WEFT_INT32, WEFT_SUM, self->comm, NULL));
    REQUIRE_OK(weft_group_end());
    CHECK(sum == 0);
    REQUIRE_OK(weft_group_end());
    CHECK(sum == 2);

    sum = 0;
    weft_group_start();
    weft_all_reduce(&one, &sum, 1, WEFT_INT32, WEFT_SUM, self->comm, NULL);
    weft_broadcast(&one, &sum, 1, WEFT_INT32, 9, self->comm, NULL);
    weft_barrier(self->comm, NULL);
    CHECK_FAILS(weft_group_end(), WEFT_INVALID_ARGUMENT, "root 9");
    CHECK(sum == 0);

    weft_comm *other;
    weft_group_start();
    weft_barrier(self->comm, NULL);
    weft_comm_init_rank(&other, 2, self->id, self->rank);
    CHECK_FAILS(weft_group_end(), WEFT_INVALID_USAGE, "cannot both create");
    job_try(self, (struct guarded_trial){ .trial = { .count = 3 } });
}

TEST(calls, groups_nest_and_an_error_drops_the_whole_group)
{
    job_run((struct job){ .nranks = 2, .run = nest_and_drop });
}

static void exchange_in_order(struct rank *self)
{
    enum {
        MESSAGES = 300,
        LONGEST = 1000
    };
    static int out[MESSAGES][LONGEST];
    static int in[3][MESSAGES][LONGEST];

    weft_group_start();
    for (int i = 0; i < MESSAGES; i++) {
        out[i][i * 37 % LONGEST] = self->rank * 1000 + i;
        for (int peer = 0; peer < 3; peer++)
            weft_send(out[i], i % 9 ? i * 37 % LONGEST + 1 : 0, WEFT_INT32, peer, self->comm, NULL);
    }
    for (int peer = 2; peer >= 0; peer--)
        for (int i = 0; i < MESSAGES; i++)
            weft_recv(in[peer][i], i % 9 ? i * 37 % LONGEST + 1 : 0, WEFT_INT32, peer, self->comm,
                      NULL);
    REQUIRE_OK(weft_group_end());
    for (int peer = 0; peer < 3; peer++)
        for (int i = 0; i < MESSAGES; i++)
            CHECK(in[peer][i][i * 37 % LONGEST] == (i % 9 ? peer * 1000 + i : 0));
}

TEST(calls, sends_match_in_order_with_every_peer_and_oneself)
{
    job_run((struct job){
        .nranks = 3, .run = exchange_in_order, .settings = "{'engine': {'message_bytes': 999}}" });
}

static void scale_by_operators(struct rank *self)
{
    float early = 2.0F + (float)self->rank;
    float late = 0;
    float one = 1;
    float sums[2] = { 0 };
    weft_red_op ops[2];

    REQUIRE_OK(weft_red_op_create_pre_mul_sum(&ops[0], &early, WEFT_FLOAT32,
                                              WEFT_SCALAR_HOST_IMMEDIATE, self->comm));
    REQUIRE_OK(weft_red_op_create_pre_mul_sum(&ops[1], &late, WEFT_FLOAT32, WEFT_SCALAR_DEVICE,
                                              self->comm));
    CHECK_FAILS(weft_all_reduce(&one, sums, 1, WEFT_INT32, ops[0], self->comm, NULL),
                WEFT_INVALID_ARGUMENT, "made for float32, not for int32");
    weft_group_start();
    for (int i = 0; i < 2; i++) {
        REQUIRE_OK(weft_all_reduce(&one, &sums[i], 1, WEFT_FLOAT32, ops[i], self->comm, NULL));
        REQUIRE_OK(weft_red_op_destroy(ops[i], self->comm));
    }
    early = late = 10;
    REQUIRE_OK(weft_group_end());
    CHECK(sums[0] == 5 && sums[1] == 20);
    CHECK_FAILS(weft_red_op_destroy(ops[0], self->comm), WEFT_INVALID_ARGUMENT, "destroyed");
}

TEST(calls, scalars_are_read_when_their_residence_says)
{
    job_run((struct job){ .nranks = 2, .run = scale_by_operators });
}

static void round_once(struct rank *self)
{
    /* 256 + 4 x 1 is a bfloat16, but each sum on the way to it would round back to 256. */
    uint16_t values[3000];

    for (size_t i = 0; i < LENGTH(values); i++)
        values[i] = (uint16_t)number_encode(WEFT_BFLOAT16, (int)(i % 5) == self->rank ? 256 : 1);
    REQUIRE_OK(
        weft_all_reduce(values, values, LENGTH(values), WEFT_BFLOAT16, WEFT_SUM, self->comm, NULL));
    for (size_t i = 0; i < LENGTH(values); i++)
        CHECK(number_decode(WEFT_BFLOAT16, values[i]) == 260);
}

TEST(calls, narrow_floats_round_once_even_round_a_ring)
{
    job_run((struct job){
        .nranks = 5,
        .run = round_once,
        .settings =
            "{'coll': {'select': 'plan', 'plan': {'latency_max': 0, 'direct_max_ranks': 0}}}" });
}

/* Ranks of one process */

#define LOCAL_RANKS 4

static void create_local(struct rank ranks[LOCAL_RANKS], const char *settings)
{
    weft_unique_id id;

    REQUIRE_OK(weft_get_unique_id(&id));
    weft_group_start();
    for (int rank = 0; rank < LOCAL_RANKS; rank++) {
        ranks[rank] = (struct rank){ .rank = rank, .nranks = LOCAL_RANKS, .id = id };
        REQUIRE_OK(job_create(&ranks[rank], settings));
    }
    REQUIRE_OK(weft_group_end());
}

static void drive_all(struct rank ranks[LOCAL_RANKS], struct trial trial,
                      const weft_stream streams[LOCAL_RANKS], bool grouped)
{
    struct guarded_trial guarded[LOCAL_RANKS];

    if (grouped)
        weft_group_start();
    for (int rank = 0; rank < LOCAL_RANKS; rank++) {
        guarded[rank] = (struct guarded_trial){ .trial = trial };
        guarded_begin(&guarded[rank], &ranks[rank]);
        REQUIRE_OK(trial_call(&guarded[rank].trial, streams[rank]));
    }
    if (grouped)
        REQUIRE_OK(weft_group_end());
    for (int rank = 0; rank < LOCAL_RANKS; rank++) {
        REQUIRE_OK(weft_stream_synchronize(streams[rank]));
        guarded_end(&guarded[rank]);
    }
}

TEST(calls, one_thread_drives_several_ranks_in_groups_or_on_streams)
{
    static const char *const settings[] = {
        NULL, "{'coll': {'select': 'plan'}}",
        "{'coll': {'select': 'plan'}, 'net': {'select': 'tcp'}}"
    };
    weft_stream none[LOCAL_RANKS] = { NULL };
    weft_stream own[LOCAL_RANKS];
    struct rank ranks[LOCAL_RANKS];

    for (int rank = 0; rank < LOCAL_RANKS; rank++)
        REQUIRE_OK(weft_stream_create(&own[rank]));
    weft_stream shared[LOCAL_RANKS] = { own[0], own[0], own[1], own[0] };
    for (size_t i = 0; i < LENGTH(settings); i++) {
        create_local(ranks, settings[i]);
        for (enum trial_kind kind = 0; kind < TRIAL_KINDS; kind++) {
            for (size_t count = 5; count < 200000; count *= 32) {
                struct trial trial = { .kind = kind, .type = WEFT_FLOAT32, .count = count };
                drive_all(ranks, trial, none, true);
                drive_all(ranks, trial, shared, true);
                trial.in_place = true;
                drive_all(ranks, trial, own, false);
            }
        }
        for (int rank = 0; rank < LOCAL_RANKS; rank++)
            CHECK_STATUS(weft_comm_destroy(ranks[rank].comm), WEFT_OK);
    }
    for (int rank = 0; rank < LOCAL_RANKS; rank++)
        CHECK_STATUS(weft_stream_destroy(own[rank]), WEFT_OK);
}

TEST(calls, a_stream_returns_at_once_and_runs_in_order)
{
    struct rank ranks[LOCAL_RANKS];
    weft_stream streams[LOCAL_RANKS];
    int values[LOCAL_RANKS];

    create_local(ranks, NULL);
    for (int rank = 0; rank < LOCAL_RANKS; rank++) {
        values[rank] = 1;
        REQUIRE_OK(weft_stream_create(&streams[rank]));
        if (rank)
            CHECK_STATUS(weft_stream_query(streams[0]), WEFT_IN_PROGRESS);
        for (int i = 0; i < 5; i++)
            REQUIRE_OK(weft_all_reduce(&values[rank], &values[rank], 1, WEFT_INT32, WEFT_SUM,
                                       ranks[rank].comm, streams[rank]));
    }
    for (int rank = 0; rank < LOCAL_RANKS; rank++) {
        CHECK_STATUS(weft_comm_destroy(ranks[rank].comm), WEFT_OK);
        CHECK(values[rank] == 1024);
        CHECK_STATUS(weft_stream_destroy(streams[rank]), WEFT_OK);
        CHECK_FAILS(weft_stream_query(streams[rank]), WEFT_INVALID_ARGUMENT, "destroyed");
    }
}
