/* Runs one case of the net suite on a component, and checks that it leaks nothing. */
#include <stdio.h>
#include <weft/instance.h>

#include "conformance/net.h"
#include "conformance/resources.h"

const struct conformance_case *const net_suite[] = { net_general_cases,
                                                     net_stress_cases,
                                                     net_fusion_cases,
                                                     net_cast_cases,
                                                     net_fault_cases,
                                                     net_gpu_cases,
                                                     NULL };

static bool has_parameter(const struct weft_component *component, const char *name)
{
    const char *each = (const char *)component->params;

    for (; each && ((const struct weft_param *)each)->name; each += component->param_size)
        if (strcmp(((const struct weft_param *)each)->name, name) == 0)
            return true;
    return false;
}

static struct weft_instance *open_subject(struct net *net, const char *members)
{
    struct weft_instance *instance = NULL;
    char settings[1024];

    snprintf(settings, sizeof(settings), "{\"net\": {\"%s\": {%s}}}", net->subject->name, members);
    REQUIRE_OK(weft_instance_open("net", net->subject->name, settings, &instance));
    net->ops = instance->ops;
    net->context = instance->context;
    net->cast = net->ops->extension ? net->ops->extension(WEFT_CAST_EXTENSION) : NULL;
    net->faults = net->ops->extension ? net->ops->extension(WEFT_CAST_FAULT_EXTENSION) : NULL;
    REQUIRE_OK(net->ops->devices(net->context, &net->devices));
    REQUIRE_OK(net->ops->properties(net->context, 0, &net->properties));
    return instance;
}

static unsigned features_of(const struct net *net, const struct weft_instance *instance)
{
    int fused;
    bool fuses = net->ops->fuse && net->devices > 1 &&
                 net->ops->fuse(net->context, 2, (int[]){ 0, 1 }, &fused) == WEFT_OK;

    return NET_GPU | (net->ops->cancel_connect ? NET_CANCELS : 0U) |
           (net->ops->register_memory ? NET_REGISTERS : 0U) | (net->ops->flush ? NET_FLUSHES : 0U) |
           (fuses ? NET_FUSES : 0U) | (has_parameter(instance->component, "hca") ? NET_RDMA : 0U) |
           (net->cast ? NET_CAST : 0U) | (net->faults ? NET_FAULTS : 0U);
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
    /* Its links are made now, so that they are not counted as a leak. */
    for (int root = 0; root < subject->nranks; root++)
        REQUIRE_OK(weft_broadcast(settings, settings, 1, WEFT_UINT8, root, net->comm, NULL));
    net_barrier(net);
}

void net_run(const struct conformance_case *each, const struct subject *subject)
{
    struct net net = { .subject = subject, .properties.size = sizeof(net.properties) };

    struct weft_instance *instance = open_subject(&net, "");
    unsigned lacking = each->needs & ~features_of(&net, instance);
    weft_instance_close(instance);
    if (lacking)
        test_skip(NOT_APPLICABLE);
    if (subject->nranks > 1)
        join_others(&net);

    instance = open_subject(&net, each->settings ? each->settings : "");
    struct resources before = resources_held();
    each->run_net(&net);
    struct resources after = resources_held();
    CHECKF(each->needs & NET_GPU || /* a GPU's driver keeps what it has opened */
               (after.descriptors <= before.descriptors && after.segments <= before.segments),
           "%d descriptors and %d segments have leaked", after.descriptors - before.descriptors,
           after.segments - before.segments);
    CHECKF(strcmp(before.rdma, after.rdma) == 0, "the kernel counts %s; before, it was %s",
           after.rdma, before.rdma);
    weft_instance_close(instance);
    net_barrier(&net);
    weft_comm_destroy(net.comm);
}
