#include "conformance/net.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "conformance/net_calls.h"

#define UNTOUCHED 0xee
#define SLACK 64 /* guard bytes on each side of a buffer, and its alignment */
#define PERIOD                                                                                     \
    ((size_t)65521) /* of the pattern; no multiple of a size that a transport cuts at              \
                     */

struct weft_instance *net_open(struct net *net, const char *members)
{
    struct weft_instance *instance = NULL;
    char settings[1024];

    snprintf(settings, sizeof(settings), "{\"net\": {\"%s\": {%s}}}", net->subject->name, members);
    REQUIRE_OK(weft_instance_open("net", net->subject->name, settings, &instance));
    net->ops = net_calls_watch(instance->ops);
    net->properties = (struct weft_net_properties){ .size = sizeof(net->properties) };
    net->context = instance->context;
    net->cast = net->ops->extension ? net->ops->extension(WEFT_CAST_EXTENSION) : NULL;
    net->faults = net->ops->extension ? net->ops->extension(WEFT_CAST_FAULT_EXTENSION) : NULL;
    REQUIRE_OK(net->ops->devices(net->context, &net->devices));
    REQUIRE_OK(net->ops->properties(net->context, 0, &net->properties));
    return instance;
}

void net_barrier(const struct net *net)
{
    if (net->comm)
        REQUIRE_OK(weft_barrier(net->comm, NULL));
}

bool net_holds_everywhere(const struct net *net, bool holds)
{
    int32_t everywhere = holds;

    if (net->comm)
        REQUIRE_OK(
            weft_all_reduce(&everywhere, &everywhere, 1, WEFT_INT32, WEFT_MIN, net->comm, NULL));
    return everywhere;
}

void net_require_everywhere(const struct net *net, bool holds)
{
    if (net_holds_everywhere(net, holds))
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

static bool is_untouched(const void *memory, size_t bytes)
{
    const unsigned char *data = memory;
    return !bytes || (*data == UNTOUCHED && memcmp(data, data + 1, bytes - 1) == 0);
}

struct link_pair pair_between(const struct net *net, int sender, int send_device, int receiver,
                              int recv_device)
{
    const struct subject *subject = net->subject;
    bool sends = sender % subject->nranks == subject->rank;
    bool receives = receiver % subject->nranks == subject->rank;
    struct link_pair pair = { .net = net };
    _Alignas(8) char handle[WEFT_NET_HANDLE_BYTES + SLACK] = "";
    void *listener = NULL;

    memset(handle + WEFT_NET_HANDLE_BYTES, UNTOUCHED, SLACK);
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
        if (!CHECKF(seconds_now() < until, "%s has made no link in %d s",
                    sends && !pair.send ? "connect()" : "accept()", NET_TIMEOUT_SECONDS))
            test_stop();
    }
    CHECKF(is_untouched(handle + WEFT_NET_HANDLE_BYTES, SLACK),
           "more than %d bytes were written to a handle", WEFT_NET_HANDLE_BYTES);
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

static unsigned char pattern_bytes[2 * PERIOD];

static void fill_pattern(void)
{
    for (size_t i = 0; i < sizeof(pattern_bytes); i++)
        pattern_bytes[i] = (unsigned char)((i % PERIOD * 7 + (i % PERIOD >> 8)) % 233);
}

static const unsigned char *pattern(unsigned seed)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, fill_pattern);
    return pattern_bytes + (size_t)seed * 131 % PERIOD;
}

static void *link_of(const struct message *message)
{
    return message->sends ? message->pair->send : message->pair->recv;
}

void message_add(struct message *message, size_t bytes, int tag, unsigned seed)
{
    const struct weft_net_ops *ops = message->pair->net->ops;
    int i = message->count++;
    const unsigned char *source = pattern(seed);

    message->bytes[i] = bytes;
    message->tags[i] = tag;
    message->posted = message->done = !link_of(message);
    if (!link_of(message))
        return;
    size_t total = (howmany(message->skew + bytes, SLACK) + 2) * SLACK;
    unsigned char *block = aligned_alloc(SLACK, total);
    REQUIRE(block);
    memset(block, UNTOUCHED, total);
    unsigned char *data = message->data[i] = block + SLACK + message->skew;
    for (size_t at = 0; message->sends && at < bytes; at += PERIOD)
        memcpy(data + at, source, MIN(PERIOD, bytes - at));
    if (ops->register_memory)
        REQUIRE_OK(ops->register_memory(link_of(message), data, bytes + SLACK, WEFT_MEMORY_HOST,
                                        &message->regions[i]));
}

static weft_status test_message(struct message *m)
{
    size_t sizes[WEFT_NET_MAX_RECVS + 1];

    memset(sizes, UNTOUCHED, sizeof(sizes));
    memcpy(sizes, m->moved, (size_t)m->count * sizeof(*sizes));
    weft_status status =
        m->pair->net->ops->test(m->request, &m->done, m->ignores_sizes ? NULL : sizes);
    memcpy(m->moved, sizes, (size_t)m->count * sizeof(*sizes));
    if (!is_untouched(sizes + m->count, sizeof(sizes) - (size_t)m->count * sizeof(*sizes)))
        CHECKF(false, "test() wrote more than %d sizes, which is one per buffer", m->count);
    if (m->done && m->reuses)
        memset(m->data[0], 0xff, m->bytes[0]);
    return status;
}

weft_status message_step(struct message *m)
{
    const struct weft_net_ops *ops = m->pair->net->ops;
    weft_status status;

    if (m->posted)
        return m->done ? WEFT_OK : test_message(m);
    if (m->put)
        status = ops->put(link_of(m), m->data[0], m->bytes[0], m->tags[0], m->regions[0], m->put,
                          &m->request);
    else if (m->sends)
        status = (m->is_followed ? ops->send_more : ops->send)(
            link_of(m), m->data[0], m->bytes[0], m->tags[0], m->regions[0], &m->request);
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

static void give_up(const struct message *message)
{
    while (message->done)
        message++;
    CHECKF(false, "a %s of %zu bytes has not %s in %d s", message->sends ? "send" : "receive",
           message->bytes[0], message->posted ? "finished" : "started", NET_TIMEOUT_SECONDS);
    test_stop();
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
        if (!done && seconds_now() > until)
            give_up(messages);
    }
}

/* @p bytes if there is none. */
static size_t first_wrong_byte(const unsigned char *data, size_t bytes, unsigned seed)
{
    const unsigned char *source = pattern(seed);
    size_t at = 0;

    while (at < bytes && memcmp(data + at, source, MIN(PERIOD, bytes - at)) == 0)
        at += PERIOD;
    while (at < bytes && data[at] == source[at % PERIOD])
        at++;
    return MIN(at, bytes);
}

void message_expect(const struct message *message, int buffer, size_t bytes, unsigned seed)
{
    const unsigned char *data = message->data[buffer];
    const char *what = message->sends ? "send" : "receive";

    if (!data)
        return;
    size_t wrong = first_wrong_byte(data, bytes, seed);
    CHECKF(message->moved[buffer] == bytes, "test() gave the size %zu for a %s of %zu bytes",
           message->moved[buffer], what, bytes);
    CHECKF(wrong == bytes, "byte %zu is %s after a %s of %zu bytes%s", wrong,
           message->sends ? "changed" : "wrong", what, bytes,
           message->skew ? " in an unaligned buffer" : "");
    CHECKF(is_untouched(data - SLACK, SLACK) &&
               is_untouched(data + bytes, message->bytes[buffer] + SLACK - bytes),
           "a %s of %zu bytes wrote %s them", what, bytes,
           is_untouched(data - SLACK, SLACK) ? "past" : "before");
}

void message_expect_failure(struct message *message, weft_status wanted)
{
    int seconds = message->pair->net->faults ? NET_TIMEOUT_SECONDS : NET_LOSS_SECONDS;
    double until = seconds_now() + seconds;
    weft_status status = WEFT_OK;

    for (; status == WEFT_OK && !message->done && seconds_now() < until; usleep(200))
        status = message_step(message);
    if (link_of(message) && CHECKF(status != WEFT_OK || message->done,
                                   "a %s has not noticed in %d s that its peer is gone",
                                   message->sends ? "send" : "receive", seconds))
        CHECK_STATUS(status, wanted);
}

void message_free(struct message *message)
{
    const struct weft_net_ops *ops = message->pair->net->ops;

    for (int i = 0; i < message->count && message->data[i]; i++) {
        if (ops->register_memory && link_of(message))
            CHECK_STATUS(ops->deregister_memory(link_of(message), message->regions[i]), WEFT_OK);
        free((char *)message->data[i] - SLACK - message->skew);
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
