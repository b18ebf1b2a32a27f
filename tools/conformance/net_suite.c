/* Runs one case of the net suite on a component, and checks that it leaks nothing. */
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "conformance/net.h"
#include "conformance/resources.h"

const struct conformance_case *const net_suite[] = { net_general_cases,
                                                     net_buffer_cases,
                                                     net_lifetime_cases,
                                                     net_optional_cases,
                                                     net_stress_cases,
                                                     net_fusion_cases,
                                                     net_cast_cases,
                                                     net_fault_cases,
                                                     net_gpu_cases,
                                                     net_put_cases,
                                                     NULL };

static bool has_parameter(const struct weft_component *component, const char *name)
{
    const char *each = (const char *)component->params;

    for (; each && ((const struct weft_param *)each)->name; each += component->param_size)
        if (strcmp(((const struct weft_param *)each)->name, name) == 0)
            return true;
    return false;
}

static unsigned features_of(const struct net *net, const struct weft_instance *instance)
{
    int fused;
    bool fuses = net->ops->fuse && net->devices > 1 &&
                 net->ops->fuse(net->context, 2, (int[]){ 0, 1 }, &fused) == WEFT_OK;

    return NET_GPU | (net->ops->cancel_connect ? NET_CANCELS : 0U) |
           (net->ops->register_memory ? NET_REGISTERS : 0U) | (net->ops->flush ? NET_FLUSHES : 0U) |
           (fuses ? NET_FUSES : 0U) | (has_parameter(instance->component, "hca") ? NET_RDMA : 0U) |
           (net->ops->unregistered_bytes ? NET_COPIES : 0U) |
           (net->ops->tag_was_refused ? NET_REFUSES : 0U) |
           (net->ops->connect_in_class ? NET_CLASSES : 0U) | (net->ops->path ? NET_PATHS : 0U) |
           (net->ops->reverse ? NET_REVERSES : 0U) | (net->cast ? NET_CAST : 0U) |
           (net->faults ? NET_FAULTS : 0U) | (net->ops->put ? NET_PUTS : 0U) |
           (net->ops->send_more ? NET_SENDS_MORE : 0U);
}

/* The processes talk over a communicator that has no part in what is tested. */
static void join_others(struct net *net)
{
    const struct subject *subject = net->subject;
    weft_config config = WEFT_CONFIG_INITIALIZER;
    char settings[256];

    snprintf(settings, sizeof(settings),
             "{\"net\": {\"select\": \"Socket\"}, \"topo\": {\"netdevs_policy\": \"MAX:1\"}, "
             "\"coll\": {\"select\": \"\"}, \"wait\": {\"init_timeout\": %d}}",
             NET_TIMEOUT_SECONDS);
    config.settings = settings;
    config.device = WEFT_DEVICE_HOST;
    REQUIRE_OK(weft_comm_init_rank_config(&net->comm, subject->nranks, subject->id, subject->rank,
                                          &config));
    net_barrier(net);
}

static bool holds_more(struct resources now, struct resources before)
{
    return now.descriptors > before.descriptors || now.segments > before.segments ||
           now.threads > before.threads;
}

/* A closed link may linger until its last bytes have arrived, and a joined thread in /proc. */
static struct resources settle(struct resources before)
{
    struct resources now = resources_held();

    for (int tries = 0; tries < 400 && holds_more(now, before); tries++) {
        usleep(5000);
        now = resources_held();
    }
    return now;
}

static void expect_no_leak(const struct conformance_case *each, struct resources before,
                           const char *when)
{
    bool is_on_gpu = each->needs & NET_GPU; /* whose driver keeps what it has opened */
    struct resources after = is_on_gpu ? resources_held() : settle(before);

    CHECKF(is_on_gpu ||
               (after.descriptors <= before.descriptors && after.segments <= before.segments),
           "%d descriptors and %d segments have leaked after %s",
           after.descriptors - before.descriptors, after.segments - before.segments, when);
    CHECKF(is_on_gpu || after.threads <= before.threads, "a thread is still running after %s",
           when);
    CHECKF(strcmp(before.rdma, after.rdma) == 0,
           "after %s, the kernel counts %s; before, it was %s", when, after.rdma, before.rdma);
}

void net_run(const struct conformance_case *each, const struct subject *subject)
{
    struct net net = { .subject = subject };

    struct weft_instance *instance = net_open(&net, "");
    unsigned lacking = each->needs & ~features_of(&net, instance);
    weft_instance_close(instance);
    if (lacking)
        test_skip(NOT_APPLICABLE);
    struct resources at_start = resources_held();
    if (subject->nranks > 1)
        join_others(&net);
    instance = net_open(&net, each->settings ? each->settings : "");

    /* A link may start a thread that lasts until close(). The communicator connects as it needs. */
    struct resources once_open = resources_held();
    once_open.threads = INT_MAX;
    if (net.comm)
        once_open.descriptors = once_open.segments = INT_MAX;
    each->run_net(&net);
    expect_no_leak(each, once_open, "its links were closed");
    weft_instance_close(instance);
    net_barrier(&net);
    weft_comm_destroy(net.comm);
    expect_no_leak(each, at_start, "close()");
}
