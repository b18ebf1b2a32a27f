/* The calls of weft/net.h that a component may leave out. */
#include <math.h>
#include <pthread.h>
#include <sched.h>

#include "conformance/net.h"

#define MOST_PATHS 1024

static void offers_the_calls_that_its_devices_need(const struct net *net)
{
    const struct weft_net_ops *ops = net->ops;

    CHECKF(!ops->register_memory == !ops->deregister_memory,
           "register_memory and deregister_memory must both be there, or neither");
    CHECKF(!ops->extension || !ops->extension("no such table"),
           "extension() gave a table for an unknown name");
    for (int device = 0; device < net->devices; device++) {
        struct weft_net_properties each = { .size = sizeof(each) };
        REQUIRE_OK(ops->properties(net->context, device, &each));
        CHECKF(!(each.memory & WEFT_MEMORY_DMABUF) ||
                   (ops->register_dmabuf && ops->register_memory),
               "device %d takes DMA-BUFs, but cannot register them", device);
    }
}

static void tells_a_refused_tag_from_a_late_receiver(const struct net *net)
{
    struct link_pair pair = pair_connect(net);
    struct message recv = { .pair = &pair };
    struct message send = { .pair = &pair, .sends = true };

    message_add(&recv, 64, 1, 0);
    message_add(&send, 64, 2, 0);
    REQUIRE_OK(message_step(&send));
    CHECKF(send.posted || !net->ops->tag_was_refused(pair.send),
           "a tag was refused before any receive existed");
    net_barrier(net);
    REQUIRE_OK(message_step(&recv));
    for (double until = seconds_now() + NET_LOSS_SECONDS;
         !send.posted && !net->ops->tag_was_refused(pair.send); sched_yield()) {
        REQUIRE_OK(message_step(&send));
        if (!CHECKF(seconds_now() < until, "a send of another tag neither starts nor is refused"))
            break;
    }
    net_barrier(net);
    message_free(&recv);
    message_free(&send);
    pair_close(&pair);
}

static const struct weft_net_ops *classy;
static int traffic_class;

static weft_status connect_in_class(void *context, int device, void *handle, void **link)
{
    return classy->connect_in_class(context, device, traffic_class, handle, link);
}

static void connects_in_a_traffic_class(const struct net *net)
{
    struct weft_net_ops ops = *net->ops;
    struct net in_class = *net;

    classy = net->ops;
    ops.connect = connect_in_class;
    in_class.ops = &ops;
    for (traffic_class = -1; traffic_class <= 0; traffic_class++) {
        struct link_pair pair = pair_connect(&in_class);
        pair_transfer(&pair, 5000);
        pair_close(&pair);
    }
}

/* Returns the bytes of all its paths. */
static uint64_t check_paths(const struct net *net, void *link, bool is_idle)
{
    uint64_t bytes = 0;
    double weights = 0;
    int count = 0;

    for (struct weft_net_path path; count < MOST_PATHS; count++) {
        path = (struct weft_net_path){ .size = sizeof(path) };
        if (!net->ops->path(link, count, &path))
            break;
        CHECKF(*path.device && memchr(path.device, 0, sizeof(path.device)) &&
                   memchr(path.peer_device, 0, sizeof(path.peer_device)) &&
                   memchr(path.peer_host, 0, sizeof(path.peer_host)),
               "path %d has no device, or a name with no end", count);
        CHECKF(path.weight >= 0 && path.weight <= 1.001 && path.mbit >= 0,
               "path %d has weight %g and rate %g", count, path.weight, path.mbit);
        weights += path.weight;
        bytes += path.bytes;
    }
    CHECKF(count > 0 && count < MOST_PATHS, "path() gives %s",
           count ? "paths without end" : "no path");
    CHECKF(!is_idle || fabs(weights - 1) < 0.02, "the weights of its paths total %g, not 1",
           weights);
    return bytes;
}

static void *read_paths(void *argument)
{
    const struct link_pair *pair = argument;

    for (int i = 0; pair->send && i < 200; i++)
        check_paths(pair->net, pair->send, false);
    return NULL;
}

static void describes_its_paths_to_any_thread(const struct net *net)
{
    struct link_pair pair = pair_connect(net);
    pthread_t reader;

    REQUIRE(pthread_create(&reader, NULL, read_paths, &pair) == 0);
    pairs_transfer(&pair, 1, 16, 65536);
    pthread_join(reader, NULL);
    net_barrier(net);
    CHECKF(!pair.send || check_paths(net, pair.send, true) > 8 * 65536,
           "its paths do not count the bytes sent");
    pair_close(&pair);
}

static void the_reverse_link_works_and_outlives_the_first(const struct net *net)
{
    struct link_pair pairs[2] = { pair_connect(net), { .net = net } };

    pairs[1].send = pairs[0].recv ? net->ops->reverse(pairs[0].recv) : NULL;
    pairs[1].recv = pairs[0].send ? net->ops->reverse(pairs[0].send) : NULL;
    REQUIRE(!pairs[0].recv == !pairs[1].send && !pairs[0].send == !pairs[1].recv);
    for (size_t bytes = 1; bytes < 8 << 20; bytes *= 45)
        pairs_transfer(pairs, 2, 2, bytes);
    pair_close(&pairs[0]);
    pair_transfer(&pairs[1], 70000);
    pair_close(&pairs[1]);
}

/* The last has nothing behind it. */
static void delivers_sends_that_announce_more(const struct net *net)
{
    static const size_t sizes[] = { 32, 70000, 0, 1, 64, 65, 32, 3 << 20, 32 };
    struct link_pair pair = pair_connect(net);
    struct message messages[2 * LENGTH(sizes)];

    for (unsigned i = 0; i < LENGTH(messages); i++) {
        messages[i] = (struct message){ .pair = &pair, .sends = i % 2, .is_followed = true };
        message_add(&messages[i], sizes[i / 2], (int)i / 2, i / 2);
    }
    messages_finish(messages, LENGTH(messages));
    for (unsigned i = 0; i < LENGTH(messages); i++) {
        message_expect(&messages[i], 0, sizes[i / 2], i / 2);
        message_free(&messages[i]);
    }
    pair_close(&pair);
}

const struct conformance_case net_optional_cases[] = {
    NET_CASE(offers_the_calls_that_its_devices_need, 0),
    NET_CASE(tells_a_refused_tag_from_a_late_receiver, NET_REFUSES),
    NET_CASE(connects_in_a_traffic_class, NET_CLASSES),
    NET_CASE(describes_its_paths_to_any_thread, NET_PATHS),
    NET_CASE(the_reverse_link_works_and_outlives_the_first, NET_REVERSES),
    NET_CASE(delivers_sends_that_announce_more, NET_SENDS_MORE),
    { 0 },
};
