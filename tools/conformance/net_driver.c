#include "conformance/net.h"

#include <sched.h>
#include <stdio.h>
#include <sys/param.h>
#include <weft/instance.h>

#include "conformance/resources.h"

#define TIMEOUT_SECONDS 60
#define UNTOUCHED 0xee
#define SLACK 16

const struct conformance_case *const net_suite[] = { net_general_cases, net_stress_cases,
                                                     net_fusion_cases,  net_cast_cases,
                                                     net_fault_cases,   NULL };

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

    return (net->ops->cancel_connect ? NET_CANCELS : 0U) |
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
             TIMEOUT_SECONDS);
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
    CHECKF(after.descriptors <= before.descriptors && after.segments <= before.segments,
           "%d descriptors and %d segments have leaked", after.descriptors - before.descriptors,
           after.segments - before.segments);
    CHECKF(strcmp(before.rdma, after.rdma) == 0, "the kernel counts %s; before, it was %s",
           after.rdma, before.rdma);
    weft_instance_close(instance);
    net_barrier(&net);
    weft_comm_destroy(net.comm);
}

void net_barrier(const struct net *net)
{
    if (net->comm)
        REQUIRE_OK(weft_barrier(net->comm, NULL));
}

int net_fuse(const struct net *net, int width)
{
    int members[WEFT_NET_MAX_MEMBERS] = { 0, 1, 2, 3, 4, 5, 6, 7 };
    int device = 0;

    if (width > 1)
        REQUIRE_OK(net->ops->fuse(net->context, MIN(width, net->devices), members, &device));
    return device;
}

struct link_pair pair_between(const struct net *net, int sender, int send_device, int receiver,
                              int recv_device)
{
    const struct subject *subject = net->subject;
    bool sends = sender % subject->nranks == subject->rank;
    bool receives = receiver % subject->nranks == subject->rank;
    struct link_pair pair = { .net = net };
    _Alignas(8) char handle[WEFT_NET_HANDLE_BYTES] = "";
    void *listener = NULL;

    if (receives) {
        REQUIRE_OK(net->ops->listen(net->context, recv_device, handle, &listener));
        REQUIRE(listener);
    }
    if (net->comm)
        REQUIRE_OK(weft_broadcast(handle, handle, sizeof(handle), WEFT_UINT8,
                                  receiver % subject->nranks, net->comm, NULL));
    double until = seconds_now() + TIMEOUT_SECONDS;
    for (; (sends && !pair.send) || (receives && !pair.recv); sched_yield()) {
        if (sends && !pair.send)
            REQUIRE_OK(net->ops->connect(net->context, send_device, handle, &pair.send));
        if (receives && !pair.recv)
            REQUIRE_OK(net->ops->accept(listener, &pair.recv));
        REQUIRE(seconds_now() < until);
    }
    net->ops->close_listen(listener);
    return pair;
}

struct link_pair pair_connect(const struct net *net)
{
    return pair_between(net, 1, 0, 0, 0);
}

struct link_pair pair_connect_fused(const struct net *net, int width)
{
    int device = net_fuse(net, width);
    return pair_between(net, 1, device, 0, device);
}

void pair_close(struct link_pair *pair)
{
    net_barrier(pair->net);
    pair->net->ops->close_send(pair->send);
    pair->net->ops->close_recv(pair->recv);
}

/* Its period is no multiple of any size that a transport cuts at. */
static const unsigned char *pattern(unsigned seed, size_t *period)
{
    static unsigned char bytes[2 * 65521];

    *period = sizeof(bytes) / 2;
    for (size_t i = bytes[1] ? sizeof(bytes) : 0; i < sizeof(bytes); i++)
        bytes[i] = (unsigned char)((i % *period * 7 + (i % *period >> 8)) % 233);
    return bytes + (size_t)seed * 131 % *period;
}

static void *link_of(const struct message *message)
{
    return message->sends ? message->pair->send : message->pair->recv;
}

void message_add(struct message *message, size_t bytes, int tag, unsigned seed)
{
    const struct weft_net_ops *ops = message->pair->net->ops;
    int i = message->count++;
    size_t period;
    const unsigned char *source = pattern(seed, &period);

    message->bytes[i] = bytes;
    message->tags[i] = tag;
    message->posted = message->done = !link_of(message);
    if (!link_of(message))
        return;
    unsigned char *data = message->data[i] = malloc(bytes + SLACK);
    REQUIRE(data);
    memset(data, UNTOUCHED, bytes + SLACK);
    for (size_t at = 0; message->sends && at < bytes; at += period)
        memcpy(data + at, source, MIN(period, bytes - at));
    if (ops->register_memory)
        REQUIRE_OK(ops->register_memory(link_of(message), data, bytes + SLACK, WEFT_MEMORY_HOST,
                                        &message->regions[i]));
}

weft_status message_step(struct message *m)
{
    const struct weft_net_ops *ops = m->pair->net->ops;
    weft_status status;

    if (m->posted)
        return m->done ? WEFT_OK : ops->test(m->request, &m->done, m->moved);
    if (m->sends)
        status =
            ops->send(link_of(m), m->data[0], m->bytes[0], m->tags[0], m->regions[0], &m->request);
    else
        status =
            ops->recv(link_of(m), m->count, m->data, m->bytes, m->tags, m->regions, &m->request);
    m->posted = status == WEFT_OK && m->request;
    return status;
}

static bool is_next_to_post(const struct message *messages, const struct message *message)
{
    while (messages < message && (messages->posted || link_of(messages) != link_of(message)))
        messages++;
    return messages == message;
}

void messages_finish(struct message *messages, size_t count)
{
    double until = seconds_now() + TIMEOUT_SECONDS;

    for (bool done = false; !done; sched_yield()) {
        done = true;
        for (struct message *each = messages; each < messages + count; each++) {
            if (each->posted || is_next_to_post(messages, each))
                REQUIRE_OK(message_step(each));
            done &= each->done;
        }
        REQUIRE(seconds_now() < until);
    }
}

void message_expect(const struct message *message, int buffer, size_t bytes, unsigned seed)
{
    const unsigned char *data = message->data[buffer];
    size_t period;
    const unsigned char *source = pattern(seed, &period);
    bool right = true;

    if (!data)
        return;
    for (size_t at = 0; at < bytes; at += period)
        right &= memcmp(data + at, source, MIN(period, bytes - at)) == 0;
    right &= data[bytes] == UNTOUCHED && memcmp(data + bytes, data + bytes + 1,
                                                message->bytes[buffer] + SLACK - bytes - 1) == 0;
    CHECKF(message->moved[buffer] == bytes && right, "%zu bytes came of %zu, and they are %s",
           message->moved[buffer], bytes, right ? "right" : "wrong");
}

void message_expect_failure(struct message *message, weft_status wanted)
{
    double until = seconds_now() + TIMEOUT_SECONDS;
    weft_status status = WEFT_OK;

    for (; status == WEFT_OK && !message->done && seconds_now() < until; sched_yield())
        status = message_step(message);
    if (link_of(message))
        CHECK_STATUS(status, wanted);
}

void message_free(struct message *message)
{
    const struct weft_net_ops *ops = message->pair->net->ops;

    for (int i = 0; i < message->count && message->data[i]; i++) {
        if (ops->register_memory)
            CHECK_STATUS(ops->deregister_memory(link_of(message), message->regions[i]), WEFT_OK);
        free(message->data[i]);
    }
}

void pairs_transfer(const struct link_pair pairs[], size_t count, size_t depth, size_t bytes)
{
    size_t total = 2 * count * depth;
    struct message *messages = calloc(total, sizeof(*messages));

    REQUIRE(messages);
    for (size_t i = 0; i < total; i++) {
        messages[i] = (struct message){ .pair = &pairs[i / 2 / depth], .sends = i % 2 };
        message_add(&messages[i], bytes, 0, (unsigned)(bytes + i / 2));
    }
    messages_finish(messages, total);
    for (size_t i = 0; i < total; i++) {
        message_expect(&messages[i], 0, bytes, (unsigned)(bytes + i / 2));
        message_free(&messages[i]);
    }
    free(messages);
}

void pair_transfer(const struct link_pair *pair, size_t bytes)
{
    pairs_transfer(pair, 1, 1, bytes);
}
