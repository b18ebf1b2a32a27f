#include "conformance/net.h"

#include <sched.h>
#include <sys/param.h>

#define UNTOUCHED 0xee
#define SLACK 16

void net_barrier(const struct net *net)
{
    if (net->comm)
        REQUIRE_OK(weft_barrier(net->comm, NULL));
}

void net_require_everywhere(const struct net *net, bool holds)
{
    int32_t everywhere = holds;

    if (net->comm)
        REQUIRE_OK(
            weft_all_reduce(&everywhere, &everywhere, 1, WEFT_INT32, WEFT_MIN, net->comm, NULL));
    if (everywhere)
        return;
    weft_comm_destroy(net->comm);
    test_skip(NOT_APPLICABLE);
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
    double until = seconds_now() + NET_TIMEOUT_SECONDS;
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
    double until = seconds_now() + NET_TIMEOUT_SECONDS;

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
    double until = seconds_now() + NET_TIMEOUT_SECONDS;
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
