/* An index or a length from a peer is checked before use. tests/fuzz/job.c looks for more. */
#include <weft/elastic.h>
#include <weft/instance.h>
#include <weft/one_sided.h>

#include "comm/placement.h"
#include "exec/host/progress.h"
#include "harness/meet.h"
#include "transfer/channel.h"
#include "wireup/consensus.h"

#ifdef HAVE_VERBS
#include "verbs/use_double.h"
#endif

static void run_on_two(void (*run)(struct rank *self), bool creates_itself)
{
    job_run((struct job){ .nranks = 2,
                          .run = run,
                          .creates_itself = creates_itself,
                          .argument = test_shared(sizeof(int)) });
}

static void abort_together(struct rank *self)
{
    meet_outside_weft(self);
    weft_comm_abort(self->comm);
    self->comm = NULL;
}

static void conclude_from_wild_verdict(struct rank *self)
{
    struct weft_placement *placement = self->comm->placement;

    placement->verdicts[1].lowest_peer = placement->verdicts[1].first_of_host = INT32_MIN;
    placement->verdicts[1].nic_key = ~placement->verdicts[0].nic_key;
    placement->verdicts[1].location.rail = 0;
    weft_placement_conclude(self->comm);
    CHECK(placement->locations[1].domain == 1);
}

TEST(damaged, a_verdict_that_names_no_rank_gets_a_domain_of_its_own)
{
    run_on_two(conclude_from_wild_verdict, false);
}

static void rule_wildly(struct rank *self)
{
    struct {
        uint32_t status, count;
        struct weft_survivor survivors[2];
    } ruling = { WEFT_OK, 2, { { .rank = 1 }, { .rank = 1 << 30 } } };
    weft_comm *rest;

    if (self->rank == 0) {
        REQUIRE_OK(weft_control_send(self->comm->control, 1, WEFT_FRAME_MAIL, WEFT_TAG_RULING,
                                     &ruling, sizeof(ruling)));
    } else {
        CHECK(weft_comm_shrink_to_survivors(self->comm, &rest, NULL, NULL) == WEFT_INTERNAL_ERROR);
        CHECK_HAS(weft_get_latest_error(), "the list of survivors is damaged");
    }
    abort_together(self);
}

TEST(damaged, a_list_of_survivors_with_no_such_rank_is_refused)
{
    run_on_two(rule_wildly, false);
}

static const struct weft_put_header *wild_header;

static void put_wildly(struct rank *self)
{
    static char memory[1 << 20];
    struct weft_work work = { .data = (void *)wild_header,
                              .bytes = sizeof(*wild_header),
                              .tag = WEFT_PUT_HEADER_TAG,
                              .may_be_shorter = true };
    weft_window *window;

    REQUIRE_OK(job_create(self, test_format("{'host_id': 'host%d'}", self->rank)));
    REQUIRE_OK(weft_comm_window_register(self->comm, memory, sizeof(memory), &window, 0));
    if (self->rank == 0) {
        REQUIRE_OK(weft_signal(1, 0, self->comm, NULL)); /* which opens the link */
        weft_executor_lock(self->comm->host);
        REQUIRE_OK(
            weft_flow_post(&self->comm->channels->puts.flows[WEFT_PUTS_OUT], 1, true, &work));
        weft_executor_unlock(self->comm->host);
        weft_signal(1, 0, self->comm, NULL);
    } else {
        CHECK(weft_wait_signal(0, 0, 2, self->comm, NULL) != WEFT_OK);
        CHECK_HAS(weft_get_last_error(self->comm), "a put from rank 0 is damaged");
    }
    abort_together(self);
}

TEST(damaged, a_put_whose_header_contradicts_itself_is_refused)
{
    static const struct weft_put_header headers[] = {
        { .way = WEFT_PUT_INLINE, .bytes = 1 << 20 },
        { .way = WEFT_PUT_AS_MESSAGE, .bytes = 0 },
        { .way = WEFT_PUT_ASKS_FOR_KEY, .bytes = 8 },
        { .way = 99, .bytes = 8 },
    };

    for (wild_header = headers; wild_header < headers + LENGTH(headers); wild_header++)
        run_on_two(put_wildly, true);
}

/* These nets' senders keep a pointer in the last bytes of the handle, between calls to connect. */
static void connect_with_wild_pointer(const char *name)
{
    _Alignas(8) char handle[WEFT_NET_HANDLE_BYTES];
    struct weft_instance *instance;
    void *listener, *sender = NULL, *receiver = NULL;

    REQUIRE_OK(weft_instance_open("net", name, NULL, &instance));
    const struct weft_net_ops *net = instance->ops;
    REQUIRE_OK(net->listen(instance->context, 0, handle, &listener));
    memset(handle + sizeof(handle) - sizeof(void *), 0x5a, sizeof(void *));
    net->cancel_connect(instance->context, handle);
    while (!sender || !receiver) {
        if (!sender)
            REQUIRE_OK(net->connect(instance->context, 0, handle, &sender));
        if (!receiver)
            REQUIRE_OK(net->accept(listener, &receiver));
    }
}

TEST(damaged, no_pointer_is_taken_from_a_peers_handle)
{
    connect_with_wild_pointer("tcp");
#ifdef HAVE_VERBS
    use_verbs_double();
    connect_with_wild_pointer("ib");
#endif
}
