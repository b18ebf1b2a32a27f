/* A link that is down when ranks first need it is waited for, as it is later. */
#include <weft/elastic.h>

#include "harness/cluster.h"
#include "harness/side_by_side.h"

enum moment {
    CREATION,
    CREATION_WITH_ID_ELSEWHERE, /* which is not rank 0's host */
    CREATION_WITH_INTERFACE_DOWN,
    SPLIT,
    SHRINK,
    GROWTH,
    FIRST_USE
};

/* The longer ones are near the three quarters of wait.host_timeout that are promised. */
static const struct outage {
    enum moment moment;
    enum port_state state;
    double seconds;
} outages[] = {
    { CREATION, PORT_CUT, 5 },
    { CREATION, PORT_BLACK_HOLE, 22 },
    { CREATION_WITH_ID_ELSEWHERE, PORT_CUT, 5 },
    { CREATION_WITH_INTERFACE_DOWN, PORT_WORKS, 5 },
    { SPLIT, PORT_BLACK_HOLE, 22 },
    { SHRINK, PORT_CUT, 22 },
    { GROWTH, PORT_BLACK_HOLE, 22 },
    { FIRST_USE, PORT_CUT, 22 },
    { FIRST_USE, PORT_BLACK_HOLE, 22 },
};

struct stage {
    const struct outage *row;
    _Atomic int ready;
    _Atomic bool is_down, has_id;
    weft_unique_id id;
};

static void interrupt(void *argument)
{
    struct stage *stage = argument;
    const struct outage *row = stage->row;

    AWAIT(stage->ready == 4);
    if (row->moment == CREATION_WITH_INTERFACE_DOWN)
        cluster_shell(1, "ip link set eth0 down");
    cluster_set_port(1, 0, row->state);
    stage->is_down = true;
    weft_sleep(row->seconds);
    cluster_set_port(1, 0, PORT_WORKS);
    cluster_shell(1, "ip link set eth0 up");
}

static void await_the_outage(struct stage *stage)
{
    stage->ready++;
    AWAIT(stage->is_down);
}

static void share_id(struct rank *self, struct stage *stage, int maker)
{
    if (self->rank == maker) {
        REQUIRE_OK(self->comm ? weft_comm_get_unique_id(self->comm, &stage->id)
                              : weft_get_unique_id(&stage->id));
        stage->has_id = true;
    }
    AWAIT(stage->has_id);
    self->id = stage->id;
}

static void move_to(struct rank *self, weft_comm *next)
{
    CHECK_STATUS(weft_comm_destroy(self->comm), WEFT_OK);
    self->comm = next;
    REQUIRE_OK(weft_comm_count(next, &self->nranks));
    REQUIRE_OK(weft_comm_user_rank(next, &self->rank));
}

/* The link goes down with its receiver's offer already delivered, so the sender is dialing. */
static void send_for_the_first_time(struct rank *self, struct stage *stage)
{
    weft_stream stream;
    int value = self->rank;

    REQUIRE_OK(weft_stream_create(&stream));
    if (self->rank == 1)
        REQUIRE_OK(weft_recv(&value, 1, WEFT_INT32, 0, self->comm, stream));
    weft_sleep(0.3);
    await_the_outage(stage);
    if (self->rank == 0)
        REQUIRE_OK(weft_send(&value, 1, WEFT_INT32, 1, self->comm, stream));
    REQUIRE_OK(weft_stream_destroy(stream));
    CHECK(self->rank != 1 || value == 0);
}

static void wait_it_out(struct rank *self)
{
    struct stage *stage = (struct stage *)self->argument;
    enum moment moment = stage->row->moment;
    weft_comm *next;

    if (moment == CREATION_WITH_ID_ELSEWHERE)
        share_id(self, stage, 1);
    if (moment < SPLIT)
        await_the_outage(stage);
    if (moment != GROWTH || self->rank < 3)
        REQUIRE_OK(
            weft_comm_init_rank(&self->comm, moment == GROWTH ? 3 : 4, self->id, self->rank));
    if (moment == FIRST_USE)
        send_for_the_first_time(self, stage);
    else if (moment >= SPLIT)
        await_the_outage(stage);
    if (moment == SPLIT)
        REQUIRE_OK(weft_comm_split(self->comm, 0, -self->rank, &next, NULL));
    if (moment == SHRINK)
        REQUIRE_OK(weft_comm_shrink_to_survivors(self->comm, &next, NULL, NULL));
    if (moment == GROWTH) {
        share_id(self, stage, 0);
        REQUIRE_OK(weft_comm_grow(self->comm, 4, &self->id, self->comm ? -1 : 3, &next, NULL));
    }
    if (moment >= SPLIT && moment <= GROWTH)
        move_to(self, next);
    CHECK(self->nranks == 4);
    job_try(self, (struct guarded_trial){ .trial = { .count = 5000 } });
}

static void go_through(size_t row)
{
    struct stage *stage = test_shared(sizeof(*stage));

    stage->row = &outages[row];
    cluster_create(2, 1);
    job_run((struct job){ .nranks = 4,
                          .prepare = cluster_place_rank,
                          .run = wait_it_out,
                          .drive = interrupt,
                          .argument = stage,
                          .creates_itself = true });
}

TEST(outages, creation_split_shrink_growth_and_a_first_send_wait_for_the_link)
{
    run_side_by_side(LENGTH(outages), go_through);
}

static void wait_in_vain(struct rank *self)
{
    bool is_cut_off = self->rank == 1;

    CHECK_FAILS(job_create(self, is_cut_off ? "{'wait': {'host_timeout': 2}}"
                                            : "{'wait': {'init_timeout': 3}}"),
                is_cut_off ? WEFT_REMOTE_ERROR : WEFT_TIMEOUT,
                is_cut_off ? "10.77.0.1" : "have not joined: 1");
}

TEST(outages, one_that_lasts_ends_creation_and_names_the_address)
{
    cluster_create(2, 1);
    cluster_set_port(1, 0, PORT_BLACK_HOLE);
    job_run((struct job){
        .nranks = 2, .prepare = cluster_place_rank, .run = wait_in_vain, .creates_itself = true });
}
