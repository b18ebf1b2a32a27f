/* What one end of a TCP link over two paths sees when the other end closes. */
#include <stdatomic.h>
#include <weft/instance.h>
#include <weft/net.h>

#include "harness/cluster.h"

#define SENDER 0
#define MESSAGE_BYTES 200000 /* one batch, and more than the sockets hold */

static struct meeting {
    _Alignas(8) char handle[WEFT_NET_HANDLE_BYTES];
    _Atomic int listens, closes; /* how often the receiver has */
    _Atomic int connects;
} * meeting;

static struct weft_instance *tcp;
static const struct weft_net_ops *net;
static char message[MESSAGE_BYTES];

static void open_tcp(struct rank *self)
{
    cluster_place_rank(self);
    REQUIRE_OK(
        weft_instance_open("net", "tcp", "{\"net\": {\"tcp\": {\"buffer_bytes\": 16384}}}", &tcp));
    net = tcp->ops;
}

static void *make_link(const struct rank *self)
{
    void *listener, *link = NULL;

    if (self->rank == SENDER) {
        AWAIT(meeting->listens > meeting->connects);
        for (; !link; weft_sleep(1e-4))
            REQUIRE_OK(net->connect(tcp->context, 0, meeting->handle, &link));
        meeting->connects++;
        return link;
    }
    AWAIT(meeting->listens == meeting->connects);
    REQUIRE_OK(net->listen(tcp->context, 0, meeting->handle, &listener));
    for (meeting->listens++; !link; weft_sleep(1e-4))
        REQUIRE_OK(net->accept(listener, &link));
    net->close_listen(listener);
    return link;
}

static weft_status finish(void *request)
{
    weft_status status = WEFT_OK;
    bool done = false;

    AWAIT((status = net->test(request, &done, NULL)) != WEFT_OK || done);
    return status;
}

static void run_on_two_links(void (*run)(struct rank *self))
{
    meeting = test_shared(sizeof(*meeting));
    cluster_create(2, 2);
    job_run((struct job){ .nranks = 2, .prepare = open_tcp, .run = run, .creates_itself = true });
}

/* The monitor thread writes the rest of the message while the sender looks away. */
static void test_a_send_late(struct rank *self)
{
    void *link = make_link(self);
    void *request = NULL;

    if (self->rank == SENDER) {
        weft_sleep(0.3); /* for the second path */
        REQUIRE_OK(net->send(link, message, sizeof(message), 0, NULL, &request));
        bool done = false;
        REQUIRE_OK(net->test(request, &done, NULL));
        REQUIRE(!done);
        AWAIT(meeting->closes);
        weft_sleep(1); /* for the monitor to find the paths closed */
        CHECK_STATUS(finish(request), WEFT_OK);
        return;
    }
    REQUIRE_OK(net->recv(link, 1, (void *[]){ message }, (size_t[]){ sizeof(message) },
                         (int[]){ 0 }, (void *[]){ NULL }, &request));
    REQUIRE_OK(finish(request));
    net->close_recv(link);
    meeting->closes++;
}

TEST(tcp_closing, a_send_that_has_arrived_succeeds_although_its_receiver_has_since_closed)
{
    run_on_two_links(test_a_send_late);
}

/* Each round closes at another moment of the second path's set-up. */
static void close_as_a_path_joins(struct rank *self)
{
    enum {
        ROUNDS = 12
    };
    _Alignas(8) char unused[WEFT_NET_HANDLE_BYTES];
    void *links[ROUNDS], *listener, *request;

    REQUIRE_OK(net->listen(tcp->context, 0, unused, &listener)); /* keeps the shared sockets */
    for (int round = 0; round < ROUNDS; round++) {
        links[round] = make_link(self);
        if (self->rank != SENDER) {
            weft_sleep(round * 4e-4);
            net->close_recv(links[round]);
        }
    }
    for (int round = 0; round < ROUNDS && self->rank == SENDER; round++) {
        weft_status status = WEFT_OK;
        while (status == WEFT_OK)
            if ((status = net->send(links[round], message, sizeof(message), 0, NULL, &request)) ==
                WEFT_OK)
                status = finish(request);
        CHECK_STATUS(status, WEFT_REMOTE_ERROR);
    }
    meeting->closes += self->rank == SENDER;
    AWAIT(meeting->closes);
}

TEST(tcp_closing, a_sender_hears_of_a_close_that_meets_a_joining_path)
{
    run_on_two_links(close_as_a_path_joins);
}
