/* What a net component may do with the memory that it is lent. */
#include <limits.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "conformance/net.h"

static void transfer_skewed(const struct link_pair *pair, size_t bytes, size_t send_skew,
                            size_t recv_skew)
{
    struct message both[2] = { { .pair = pair, .skew = recv_skew },
                               { .pair = pair, .sends = true, .skew = send_skew } };
    unsigned seed = (unsigned)(bytes + send_skew);

    for (int i = 0; i < 2; i++)
        message_add(&both[i], bytes, 0, seed);
    messages_finish(both, 2);
    for (int i = 0; i < 2; i++) {
        message_expect(&both[i], 0, bytes, seed);
        message_free(&both[i]);
    }
}

static void carries_unaligned_buffers(const struct net *net)
{
    static const size_t sizes[] = { 1, 7, 64, 1000, 4096, 20001, 65536, (1 << 20) + 3 };
    static const size_t skews[] = { 1, 2, 4, 8, 16, 32, 3, 63 };
    struct link_pair pair = pair_connect(net);

    for (size_t i = 0; i < LENGTH(sizes); i++) {
        for (size_t j = 0;
             j < net_rounds(net, sizes[i] > 1 << 20 ? 1 : LENGTH(skews), LENGTH(skews)); j++) {
            transfer_skewed(&pair, sizes[i], skews[j], 0);
            transfer_skewed(&pair, sizes[i], 0, skews[j]);
            transfer_skewed(&pair, sizes[i], skews[j], skews[(i + j) % LENGTH(skews)]);
        }
    }
    pair_close(&pair);
}

/* The core sends 256 KiB at a time, unless engine.message_bytes says up to 1 GiB. */
static void carries_a_size_from_every_range(const struct net *net)
{
    struct link_pair pair = pair_connect(net);

    for (size_t bytes = 0; bytes <= 300; bytes++)
        pair_transfer(&pair, bytes);
    for (size_t bytes = 512; bytes <= net_rounds(net, 4 << 20, 1 << 29); bytes *= 2) {
        pair_transfer(&pair, bytes);
        pair_transfer(&pair, bytes + bytes / 2 + 13);
    }
    if (net->subject->thorough)
        pair_transfer(&pair, 1 << 30);
    pair_close(&pair);
}

static void lend(struct message *message, void *data, size_t bytes, bool registers)
{
    const struct weft_net_ops *ops = message->pair->net->ops;
    void *link = message->sends ? message->pair->send : message->pair->recv;

    message->count = 1;
    message->data[0] = data;
    message->bytes[0] = bytes;
    message->posted = message->done = !link;
    if (link && registers && ops->register_memory)
        REQUIRE_OK(ops->register_memory(link, data, bytes, WEFT_MEMORY_HOST, message->regions));
}

/* From and to memory of the caller's choice, for which message_add() has no guards. */
static void transfer_between(const struct link_pair *pair, char *to, char *from, size_t bytes,
                             bool registers)
{
    const struct weft_net_ops *ops = pair->net->ops;
    struct message both[2] = { { .pair = pair }, { .pair = pair, .sends = true } };

    for (size_t at = 0; at < bytes; at++) {
        from[at] = (char)(at % 251 + 1);
        to[at] = 0;
    }
    lend(&both[0], to, bytes, registers);
    lend(&both[1], from, bytes, registers);
    messages_finish(both, 2);
    CHECKF(!pair->recv || (both[0].moved[0] == bytes && (!bytes || memcmp(to, from, bytes) == 0)),
           "a message of %zu bytes came wrong", bytes);
    for (int i = 0; i < 2; i++)
        if (both[i].regions[0])
            CHECK_STATUS(ops->deregister_memory(i ? pair->send : pair->recv, both[i].regions[0]),
                         WEFT_OK);
}

/* A read past either end is a crash, since no page is there. */
static void touches_nothing_beside_a_buffer(const struct net *net)
{
    static const size_t sizes[] = { 1, 13, 100, 4095, 30001, 65536 };
    const size_t room = 65536; /* a multiple of any page */
    struct link_pair pair = pair_connect(net);
    char *area = mmap(NULL, 5 * room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    REQUIRE(area != MAP_FAILED);
    char *to = area + room;
    char *from = area + 3 * room;
    REQUIRE(mprotect(to, room, PROT_READ | PROT_WRITE) == 0 &&
            mprotect(from, room, PROT_READ | PROT_WRITE) == 0);
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        transfer_between(&pair, to, from, sizes[i], true);
        transfer_between(&pair, to + room - sizes[i], from + room - sizes[i], sizes[i], true);
    }
    if (!net->ops->register_memory)
        transfer_between(&pair, NULL, NULL, 0, false);
    pair_close(&pair);
    munmap(area, 5 * room);
}

static void takes_short_buffers_without_a_region(const struct net *net)
{
    size_t most = MIN(net->ops->unregistered_bytes, 1 << 20);
    struct link_pair pair = pair_connect(net);
    char *memory = malloc(2 * most + 1);

    REQUIRE(memory);
    for (size_t bytes = most; bytes; bytes /= 3)
        transfer_between(&pair, memory + 1, memory + 1 + most, bytes, false);
    pair_close(&pair);
    free(memory);
}

/* The receiver starts late, so the sends have filled whatever lies between the two. */
static void a_finished_send_needs_its_buffer_no_more(const struct net *net)
{
    enum {
        COUNT = 24
    };
    struct link_pair pair = pair_connect(net);
    struct message messages[2 * COUNT];
    struct message *receives = messages + COUNT;

    for (size_t i = 0; i < COUNT; i++) {
        messages[i] = (struct message){ .pair = &pair, .sends = true, .reuses = true };
        receives[i] = (struct message){ .pair = &pair };
        message_add(&messages[i], (size_t)8 << i % 18, 0, (unsigned)i);
        message_add(&receives[i], (size_t)8 << i % 18, 0, 0);
    }
    for (size_t i = 0, tries = 0; i < COUNT && tries < 200; tries++) {
        REQUIRE_OK(message_step(&messages[i]));
        i += messages[i].done;
    }
    messages_finish(messages, LENGTH(messages));
    for (size_t i = 0; i < COUNT; i++) {
        message_expect(&receives[i], 0, (size_t)8 << i % 18, (unsigned)i);
        message_free(&messages[i]);
        message_free(&receives[i]);
    }
    pair_close(&pair);
}

static void a_send_returns_while_the_receiver_reads_nothing(const struct net *net)
{
    struct link_pair pair = pair_connect(net);
    struct message both[2] = { { .pair = &pair }, { .pair = &pair, .sends = true } };
    const size_t bytes = (16 << 20) + 5; /* more than a socket holds */

    for (int i = 0; i < 2; i++)
        message_add(&both[i], bytes, 0, 4);
    for (int tries = 0; tries < 100; tries++)
        REQUIRE_OK(message_step(&both[1]));
    net_barrier(net);
    messages_finish(both, 2);
    for (int i = 0; i < 2; i++) {
        message_expect(&both[i], 0, bytes, 4);
        message_free(&both[i]);
    }
    pair_close(&pair);
}

static void test_needs_no_array_for_sizes(const struct net *net)
{
    struct link_pair pair = pair_connect(net);
    struct message both[2] = { { .pair = &pair, .ignores_sizes = true },
                               { .pair = &pair, .sends = true, .ignores_sizes = true } };

    for (int i = 0; i < 2; i++)
        message_add(&both[i], 500, 0, 2);
    messages_finish(both, 2);
    for (int i = 0; i < 2; i++) {
        both[i].moved[0] = 500;
        message_expect(&both[i], 0, 500, 2);
        message_free(&both[i]);
    }
    pair_close(&pair);
}

static void transfer_tagged(const struct link_pair *pair, const int tags[], int count)
{
    struct message messages[1 + WEFT_NET_MAX_RECVS] = { { .pair = pair } };

    for (int i = 0; i < count; i++) {
        message_add(&messages[0], 100, tags[i], 0);
        messages[1 + i] = (struct message){ .pair = pair, .sends = true };
        message_add(&messages[1 + i], 50 + (size_t)i, tags[i], (unsigned)i);
    }
    messages_finish(messages, 1 + (size_t)count);
    for (int i = 0; i < count; i++)
        message_expect(&messages[0], i, 50 + (size_t)i, (unsigned)i);
    for (int i = 0; i <= count; i++)
        message_free(&messages[i]);
}

static void takes_every_tag_and_fills_equal_ones_in_order(const struct net *net)
{
    struct link_pair pair = pair_connect(net);

    for (int bit = 0; bit < 31; bit++)
        transfer_tagged(&pair, (int[]){ INT_MAX >> bit }, 1);
    for (int count = 1; count <= net->properties.max_recvs; count++)
        transfer_tagged(&pair, (int[WEFT_NET_MAX_RECVS]){ 7, 7, 9, 7, 9, 9, 7, 7 }, count);
    pair_close(&pair);
}

const struct conformance_case net_buffer_cases[] = {
    NET_CASE(carries_unaligned_buffers, 0),
    NET_CASE(carries_a_size_from_every_range, 0),
    NET_CASE(touches_nothing_beside_a_buffer, 0),
    NET_CASE(takes_short_buffers_without_a_region, NET_COPIES),
    NET_CASE(a_finished_send_needs_its_buffer_no_more, 0),
    NET_CASE(a_send_returns_while_the_receiver_reads_nothing, 0),
    NET_CASE(test_needs_no_array_for_sizes, 0),
    NET_CASE(takes_every_tag_and_fills_equal_ones_in_order, 0),
    { 0 },
};
