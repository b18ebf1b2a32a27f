/* Opens a net component and drives its links for the conformance cases. */
#include "net/conformance.h"

#include <sched.h>

#include "base/clock.h"

#define PATIENCE_SECONDS 60
#define UNTOUCHED 0xee
#define SLACK 16

struct instance {
    const char *component;
    const struct net_case *net_case;
};

static void run_instance(const void *argument)
{
    const struct instance *instance = argument;
    struct net net = { .properties.size = sizeof(net.properties) };
    size_t cursor = 0;

    REQUIRE_OK(weft_runtime_load(
        test_format("{\"net\": {\"select\": \"%s\"}}", instance->component), &net.runtime));
    REQUIRE_OK(weft_runtime_find_interfaces(net.runtime));
    weft_runtime_open(net.runtime, WEFT_KIND_NET);
    REQUIRE_OK(weft_runtime_require(net.runtime, WEFT_KIND_NET));
    struct weft_module *module = weft_runtime_next(net.runtime, WEFT_KIND_NET, &cursor);
    net.ops = &module->ops.net;
    net.context = module->context;
    REQUIRE_OK(net.ops->properties(net.context, 0, &net.properties));

    struct resources before = test_resources();
    instance->net_case->run(&net);
    struct resources after = test_resources();
    CHECKF(after.descriptors == before.descriptors && after.segments == before.segments,
           "%d descriptors and %d segments have leaked", after.descriptors - before.descriptors,
           after.segments - before.segments);
    weft_runtime_free(net.runtime);
}

void conformance_add(const char *component)
{
    static struct instance instances[512];
    static size_t used;

    for (const struct net_case *each = net_cases; each->name && used < LENGTH(instances); each++) {
        instances[used] = (struct instance){ component, each };
        test_add(test_format("net_%s", component), each->name, run_instance, &instances[used++]);
    }
}

struct link_pair pair_connect(const struct net *net)
{
    struct link_pair pair = { .net = net };
    char handle[WEFT_NET_HANDLE_BYTES];
    void *listener = NULL;

    REQUIRE_OK(net->ops->listen(net->context, 0, handle, &listener));
    REQUIRE(listener);
    for (double until = weft_now() + PATIENCE_SECONDS; !pair.send || !pair.recv;) {
        if (!pair.send)
            REQUIRE_OK(net->ops->connect(net->context, 0, handle, &pair.send));
        if (!pair.recv)
            REQUIRE_OK(net->ops->accept(listener, &pair.recv));
        REQUIRE(weft_now() < until);
    }
    net->ops->close_listen(listener);
    return pair;
}

void pair_close(struct link_pair *pair)
{
    pair->net->ops->close_send(pair->send);
    pair->net->ops->close_recv(pair->recv);
}

static unsigned char pattern(size_t index, unsigned seed)
{
    return (unsigned char)((index * 7 + (index >> 8) + (index >> 16) + (size_t)seed * 13) % 233);
}

static void *link_of(const struct message *message)
{
    return message->sends ? message->pair->send : message->pair->recv;
}

void message_add(struct message *message, size_t bytes, int tag, unsigned seed)
{
    const struct weft_net_ops *ops = message->pair->net->ops;
    int i = message->count++;
    unsigned char *data = malloc(bytes + SLACK);

    REQUIRE(data);
    memset(data, UNTOUCHED, bytes + SLACK);
    for (size_t at = 0; message->sends && at < bytes; at++)
        data[at] = pattern(at, seed);
    message->data[i] = data;
    message->bytes[i] = bytes;
    message->tags[i] = tag;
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

void messages_finish(struct message *messages, size_t count)
{
    double until = weft_now() + PATIENCE_SECONDS;

    for (bool done = false; !done; sched_yield()) {
        bool held_up[2] = { false, false };
        done = true;
        for (struct message *each = messages; each < messages + count; each++) {
            if (each->posted || !held_up[each->sends])
                REQUIRE_OK(message_step(each));
            held_up[each->sends] |= !each->posted;
            done &= each->done;
        }
        REQUIRE(weft_now() < until);
    }
}

void message_expect(const struct message *message, int buffer, size_t bytes, unsigned seed)
{
    const unsigned char *data = message->data[buffer];
    size_t wrong = 0;

    for (size_t at = 0; at < message->bytes[buffer] + SLACK; at++)
        wrong += data[at] != (at < bytes ? pattern(at, seed) : UNTOUCHED);
    CHECKF(message->moved[buffer] == bytes && !wrong, "%zu bytes came, not %zu, and %zu are wrong",
           message->moved[buffer], bytes, wrong);
}

void message_free(struct message *message)
{
    const struct weft_net_ops *ops = message->pair->net->ops;

    for (int i = 0; i < message->count; i++) {
        if (ops->register_memory)
            CHECK_STATUS(ops->deregister_memory(link_of(message), message->regions[i]), WEFT_OK);
        free(message->data[i]);
    }
}

void pair_transfer(const struct link_pair *pair, size_t bytes)
{
    struct message both[2] = { { .pair = pair }, { .pair = pair, .sends = true } };

    for (int i = 0; i < 2; i++)
        message_add(&both[i], bytes, 1, (unsigned)bytes);
    messages_finish(both, 2);
    message_expect(&both[0], 0, bytes, (unsigned)bytes);
    CHECK(both[1].moved[0] == bytes);
    for (int i = 0; i < 2; i++)
        message_free(&both[i]);
}
