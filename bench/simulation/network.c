/* SimGrid's second is a microsecond here, which keeps times far above its precision. */
#include "simulation/network.h"

#include <simgrid/actor.h>
#include <simgrid/engine.h>
#include <simgrid/host.h>
#include <simgrid/semaphore.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/array.h"
#include "gpu/timing.h"

#define SAME_TIME 1e-6

/* A NIC's two directions are hosts of their own, so that a rank can receive what it sends. */
enum {
    OUTPUT,
    INPUT,
    ELSEWHERE,
    NODES_PER_NIC
};

struct event {
    double time;
    size_t number; /* keeps events of the same time in order */
    event_handler *handler;
    void *subject;
};

struct flow {
    sg_host_t from, to;
    size_t bytes;
    event_handler *handler;
    void *subject;
};

/** An actor that carries one flow after another: SimGrid's C interface has only a blocking call. */
struct carrier {
    struct carrier *next_idle;
    sg_sem_t has_flow;
    struct flow *flow;
};

struct node {
    sg_host_t host;
    double output_free;
};

static struct node *nodes;
static double nic_rate;
static struct carrier *idle_carriers;
static WEFT_ARRAY(struct event) events; /* a heap */
static size_t scheduled, flows;
static sg_sem_t has_news;

double network_now(void)
{
    return simgrid_get_clock();
}

static bool is_earlier(const struct event *a, const struct event *b)
{
    return a->time < b->time || (a->time == b->time && a->number < b->number);
}

void network_schedule(double time, event_handler *handler, void *subject)
{
    struct event event = { time, scheduled++, handler, subject };

    need(WEFT_RESERVE(events, 1), "an allocation");
    size_t at = events.count++;
    for (; at && is_earlier(&event, &events.items[(at - 1) / 2]); at = (at - 1) / 2)
        events.items[at] = events.items[(at - 1) / 2];
    events.items[at] = event;
}

static struct event take_earliest(void)
{
    struct event earliest = events.items[0];
    struct event last = events.items[--events.count];
    size_t at = 0;

    for (size_t child = 1; child < events.count; at = child, child = 2 * at + 1) {
        if (child + 1 < events.count && is_earlier(&events.items[child + 1], &events.items[child]))
            child++;
        if (!is_earlier(&events.items[child], &last))
            break;
        events.items[at] = events.items[child];
    }
    events.items[at] = last;
    return earliest;
}

/* One actor runs all events: a SimGrid actor for each group of blocks would be far slower. */
static void run_events(int argc, char **argv)
{
    (void)argc, (void)argv;
    while (events.count || flows) {
        if (!events.count) {
            sg_sem_acquire(has_news);
        } else if (events.items->time > network_now() + SAME_TIME) {
            sg_sem_acquire_timeout(has_news, events.items->time - network_now());
        } else {
            struct event event = take_earliest();
            event.handler(event.subject);
        }
    }
}

static void run_carrier(int argc, char **argv)
{
    struct carrier *self = sg_actor_self_get_data();

    (void)argc, (void)argv;
    sg_actor_daemonize(sg_actor_self());
    for (;;) {
        struct flow *flow = self->flow;
        self->flow = NULL;
        sg_host_sendto(flow->from, flow->to, (double)MAX(flow->bytes, 1));
        network_schedule(network_now(), flow->handler, flow->subject);
        free(flow);
        flows--;
        if (!sg_sem_get_capacity(has_news))
            sg_sem_release(has_news);
        self->next_idle = idle_carriers;
        idle_carriers = self;
        while (!self->flow)
            sg_sem_acquire(self->has_flow);
    }
}

static void start_flow(void *flow)
{
    struct carrier *carrier = idle_carriers;

    flows++;
    if (carrier) {
        idle_carriers = carrier->next_idle;
        carrier->flow = flow;
        sg_sem_release(carrier->has_flow);
        return;
    }
    carrier = malloc(sizeof(*carrier));
    need(carrier, "an allocation");
    *carrier = (struct carrier){ .has_flow = sg_sem_init(0), .flow = flow };
    sg_actor_t actor = sg_actor_init("carrier", nodes->host);
    sg_actor_set_data(actor, carrier);
    sg_actor_start(actor, run_carrier, 0, NULL);
}

void network_send(int from, int to, size_t bytes, event_handler *handler, void *subject)
{
    struct node *source =
        &nodes[from == NIC_ELSEWHERE ? to * NODES_PER_NIC + ELSEWHERE : from * NODES_PER_NIC];
    const struct node *target =
        &nodes[to == NIC_ELSEWHERE ? from * NODES_PER_NIC + ELSEWHERE : to * NODES_PER_NIC + INPUT];
    struct flow *flow = malloc(sizeof(*flow));
    double start = MAX(source->output_free, network_now());

    need(flow, "an allocation");
    *flow = (struct flow){ .from = source->host,
                           .to = target->host,
                           .bytes = bytes,
                           .handler = handler,
                           .subject = subject };
    source->output_free = start + (double)bytes / nic_rate;
    network_schedule(start, start_flow, flow);
}

/* The parser knows the DTD by its address, and fetches nothing. */
static void load_platform(int count, double rate)
{
    int fd = memfd_create("platform", 0);
    char name[64];

    need(fd >= 0, "making a file in memory");
    dprintf(fd,
            "<?xml version='1.0'?>\n"
            "<!DOCTYPE platform SYSTEM 'https://simgrid.org/simgrid.dtd'>\n"
            "<platform version='4.1'><cluster id='switch' prefix='node' suffix='' radical='0-%d' "
            "speed='1f' bw='%fBps' lat='0s' sharing_policy='SPLITDUPLEX'/></platform>\n",
            count - 1, rate);
    snprintf(name, sizeof(name), "/proc/self/fd/%d", fd);
    simgrid_load_platform(name);
    close(fd);

    nodes = calloc((size_t)count, sizeof(*nodes));
    need(nodes, "an allocation");
    for (int i = 0; i < count; i++) {
        snprintf(name, sizeof(name), "node%d", i);
        nodes[i].host = sg_host_by_name(name);
    }
}

void network_run(int nics, double rate, event_handler *first, void *subject)
{
    /* Plain fair sharing, with none of the corrections for TCP. */
    char *arguments[] = { "simulation",
                          "--log=root.thresh:warning",
                          "--cfg=network/model:CM02",
                          "--cfg=network/crosstraffic:0",
                          "--cfg=contexts/stack-size:128",
                          "--cfg=contexts/guard-size:0",
                          NULL };
    int count = (int)WEFT_LENGTH(arguments) - 1;

    simgrid_init(&count, arguments);
    load_platform(nics * NODES_PER_NIC, rate);
    nic_rate = rate;
    has_news = sg_sem_init(0);
    network_schedule(0, first, subject);
    sg_actor_create("events", nodes->host, run_events, 0, NULL);
    simgrid_run();
}
