/* What the sweeps leave out: the uneven calls' arguments, and the bitwise and logical operators. */
#include <unistd.h>
#include <weft/configured.h>
#include <weft/inspect.h>

#include "harness/meet.h"
#include "json_text.h"
#include "testbed/testbed.h"

static void lay_out_blocks(struct rank *self)
{
    static const size_t counts[] = { 2, 0, 1 };
    static const size_t backwards[] = { 1, 9999, 0 };
    static const int reduced[3][2] = { { 3, 60 }, { 10, 11 }, { 0, 21 } };
    static const size_t ones[] = { 1, 1, 1 };
    const weft_status invalid = WEFT_INVALID_ARGUMENT;
    int own[2] = { 10 * self->rank, 10 * self->rank + 1 };
    int all[3];

    REQUIRE_OK(weft_all_gatherv(own, all, counts, NULL, WEFT_INT32, self->comm, NULL));
    CHECK(all[0] == 0 && all[1] == 1 && all[2] == 20);
    REQUIRE_OK(weft_reduce_scatterv(all, counts, backwards, self->rank == 1 ? NULL : own,
                                    WEFT_INT32, WEFT_SUM, self->comm, NULL));
    CHECK(memcmp(own, reduced[self->rank], sizeof(own)) == 0);
    REQUIRE_OK(weft_gatherv(own, counts[self->rank], self->rank == 1 ? all : NULL,
                            self->rank == 1 ? counts : NULL, backwards, WEFT_INT32, 1, self->comm,
                            NULL));
    CHECK(self->rank != 1 || (all[0] == 0 && all[1] == 3 && all[2] == 60));

    CHECK_FAILS(weft_all_gatherv(own, all, NULL, NULL, WEFT_INT32, self->comm, NULL), invalid,
                "counts or displacements are NULL");
    CHECK_FAILS(weft_scatterv(all, counts, NULL, own, 7, WEFT_INT32, self->rank, self->comm, NULL),
                invalid, "but receives 7");
    CHECK_FAILS(
        weft_all_gatherv(all + (self->rank + 1) % 3, all, ones, NULL, WEFT_INT32, self->comm, NULL),
        invalid, "overlap");
    CHECK_FAILS(weft_all_reduce(own, own, 1, WEFT_FLOAT32, WEFT_BXOR, self->comm, NULL), invalid,
                "bxor takes integers, not float32");

    meet_outside_weft(self);
    weft_status status = weft_all_gatherv(own, all, self->rank ? counts : (size_t[]){ 1, 0, 1 },
                                          NULL, WEFT_INT32, self->comm, NULL);
    CHECK(status != WEFT_OK || self->rank == 0);
    CHECK(weft_barrier(self->comm, NULL) != WEFT_OK);
    weft_comm_abort(self->comm);
    self->comm = NULL;
}

TEST(uneven, blocks_lie_where_they_are_said_to_and_ranks_must_agree_on_counts)
{
    job_run(
        (struct job){ .nranks = 3, .run = lay_out_blocks, .argument = test_shared(sizeof(int)) });
    job_run((struct job){ .nranks = 3,
                          .run = lay_out_blocks,
                          .argument = test_shared(sizeof(int)),
                          .settings = "{'coll': {'select': 'plan'}}" });
    CHECK_HAS(test_log(), "another call or count");
}

static void configure_uneven_calls(struct rank *self)
{
    static const enum weft_collective kinds[] = { WEFT_ALL_TO_ALLV,     WEFT_ALL_GATHERV,
                                                  WEFT_REDUCE_SCATTERV, WEFT_GATHERV,
                                                  WEFT_SCATTERV,        WEFT_SEND_RECV };
    int send[2] = { 0 };
    int recv[2];

    for (size_t i = 0; i < LENGTH(kinds); i++)
        CHECK_FAILS(weft_collective_with(kinds[i], send, recv, 1, WEFT_INT32, WEFT_SUM, 0,
                                         self->comm, NULL, NULL),
                    WEFT_INVALID_ARGUMENT, "does not take collective");
}

TEST(uneven, a_configured_call_refuses_what_its_arguments_cannot_describe)
{
    job_run((struct job){ .nranks = 2, .run = configure_uneven_calls });
}

static void count_a_gather(struct rank *self)
{
    static const size_t counts[] = { 2, 3 };
    int own[3] = { 0 };
    int all[5];
    char *text;

    REQUIRE_OK(
        weft_gatherv(own, counts[self->rank], all, counts, NULL, WEFT_INT32, 0, self->comm, NULL));
    REQUIRE_OK(weft_inspect_process(getpid(), &text));
    json_object *json = json_tokener_parse(text);
    json_object *counters = item_of(item_of(json, "communicators", 0), "counters", 0);
    CHECKF(number_of(counters, "bytes") == (self->rank ? 12 : 8), "%s", text);
    json_object_put(json);
    free(text);
}

TEST(uneven, a_call_is_counted_by_the_bytes_that_it_sends)
{
    job_run((struct job){ .nranks = 2, .run = count_a_gather });
}

static void sweep_bit_operators(struct testbed *testbed)
{
    static const enum trial_kind kinds[] = { TRIAL_ALL_REDUCE, TRIAL_REDUCE_SCATTER, TRIAL_REDUCE,
                                             TRIAL_REDUCE_SCATTERV };
    static const size_t counts[] = { 1, 77, 4099 };

    for (weft_red_op op = WEFT_BAND; op <= WEFT_LXOR; op++) {
        struct testbed_step step = { 0 };
        for (weft_datatype type = 0; type < WEFT_FLOAT16; type++) {
            for (size_t i = 0; i < LENGTH(kinds); i++) {
                size_t turn = op + type + i;
                step.calls[step.count++] =
                    (struct testbed_call){ kinds[i],
                                           type,
                                           op,
                                           .count = counts[turn % LENGTH(counts)],
                                           .seed = turn,
                                           .skew = turn % 5 == 0,
                                           .in_place = turn % 2 };
            }
        }
        testbed_send(testbed, &step);
    }
}

static void try_bit_operators(const char *gpu)
{
    static const char *const settings[] = {
        NULL,
        "{'coll': {'select': 'plan'}}",
        "{'coll': {'select': 'plan', 'plan': {'latency_max': 0, 'direct_max_ranks': 0}}}",
    };

    for (size_t i = 0; i < LENGTH(settings); i++)
        testbed_run((struct testbed_layout){ gpu, 1, 3, 3, .settings = settings[i] },
                    sweep_bit_operators, NULL);
    testbed_run((struct testbed_layout){ gpu, 1, 1, 1, .settings = NULL }, sweep_bit_operators,
                NULL);
}

TEST(bit_operators, on_the_host)
{
    try_bit_operators(NULL);
}

TEST(bit_operators, on_gpus)
{
    try_bit_operators("cuda");
}
