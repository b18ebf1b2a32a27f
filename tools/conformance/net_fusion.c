/* Devices made of several ports. */
#include <sys/param.h>

#include "conformance/net.h"

static int device_count(const struct net *net)
{
    int count = 0;
    REQUIRE_OK(net->ops->devices(net->context, &count));
    return count;
}

static struct weft_net_properties properties_of(const struct net *net, int device)
{
    struct weft_net_properties properties = { .size = sizeof(properties) };
    REQUIRE_OK(net->ops->properties(net->context, device, &properties));
    return properties;
}

static void refuses_a_bad_list_and_adds_nothing(const struct net *net)
{
    static const int counts[] = { 0, -1, WEFT_NET_MAX_MEMBERS + 1 };
    int device;

    for (size_t i = 0; i < LENGTH(counts); i++)
        CHECK_STATUS(net->ops->fuse(net->context, counts[i], (int[]){ 0 }, &device),
                     WEFT_INVALID_USAGE);
    CHECK_STATUS(net->ops->fuse(net->context, 2, (int[]){ 0, net->devices + 100 }, &device),
                 WEFT_INVALID_USAGE);
    CHECK_STATUS(net->ops->fuse(net->context, 2, (int[]){ -1, 0 }, &device), WEFT_INVALID_USAGE);
    CHECK(device_count(net) == net->devices);
}

static void refuses_while_merging_is_off(const struct net *net)
{
    int device;

    CHECK_STATUS(net->ops->fuse(net->context, 2, (int[]){ 0, 1 }, &device), WEFT_INVALID_USAGE);
    CHECK_STATUS(net->ops->fuse(net->context, 1, (int[]){ 0 }, &device), WEFT_OK);
}

static void joins_names_sums_speeds_and_drops_duplicates(const struct net *net)
{
    int speed = net->properties.speed;
    int device;

    for (int width = 2; width <= MIN(net->devices, 4); width++) {
        int before = device_count(net);
        struct weft_net_properties fused = properties_of(net, net_fuse(net, width));
        int joints = 0;
        for (const char *c = fused.name; *c; c++)
            joints += *c == '+';
        speed += properties_of(net, width - 1).speed;
        CHECK(device_count(net) == before + 1 && joints == width - 1);
        CHECK(fused.speed == speed && fused.member_count == width);
    }
    REQUIRE_OK(net->ops->fuse(net->context, 2, (int[]){ 0, 0 }, &device));
    CHECK(properties_of(net, device).speed == net->properties.speed);
}

static void carries_between_ends_of_any_two_widths(const struct net *net)
{
    static const int widths[][2] = { { 2, 2 }, { 2, 1 }, { 1, 2 }, { 2, 3 }, { 3, 3 }, { 4, 3 } };
    static const size_t sizes[] = { 0,   1,   3,   7,    127,  129,   255,
                                    257, 511, 513, 1023, 4097, 65537, 1 << 20 };

    for (size_t i = 0; i < LENGTH(widths); i++) {
        int send_device = net_fuse(net, widths[i][0]);
        struct link_pair pair = pair_between(net, 1, send_device, 0, net_fuse(net, widths[i][1]));
        for (size_t size = 0; size < LENGTH(sizes); size++)
            pair_transfer(&pair, sizes[size]);
        pair_close(&pair);
    }
}

static void alternates_tiny_and_huge_messages(const struct net *net)
{
    struct link_pair pair = pair_connect_fused(net, 3);

    for (size_t bytes = 2; bytes <= net_rounds(net, 4 << 20, 64 << 20); bytes *= 2) {
        pair_transfer(&pair, 1);
        pair_transfer(&pair, bytes);
    }
    pairs_transfer(&pair, 1, 8, net_rounds(net, 300000, 16 << 20));
    pair_close(&pair);
}

/* The sizes of a group are written under the key of the receiver's port, which differs here. */
static void carries_groups_between_unequal_ends(const struct net *net)
{
    int wide = net_fuse(net, 3);
    struct link_pair pair = pair_between(net, 1, wide, 0, net_fuse(net, 2));

    for (size_t round = 0; round < 12; round++) {
        struct message messages[3] = { { .pair = &pair },
                                       { .pair = &pair, .sends = true },
                                       { .pair = &pair, .sends = true } };
        for (int i = 0; i < MIN(2, net->properties.max_recvs); i++) {
            message_add(&messages[0], 200000, i, 0);
            message_add(&messages[1 + i], 7 + round * round * 1000 * (size_t)i, i, 5);
        }
        messages_finish(messages, 1 + (size_t)messages[0].count);
        for (int i = 0; i < messages[0].count; i++)
            message_expect(&messages[0], i, messages[1 + i].bytes[0], 5);
        for (int i = 0; i < 3; i++)
            message_free(&messages[i]);
    }
    pair_close(&pair);
}

static void reconnects_fused_links_both_ways_without_a_leak(const struct net *net)
{
    int device = net_fuse(net, 3);

    for (size_t round = 0; round < net_rounds(net, 5, 100); round++) {
        struct link_pair pairs[2];
        for (int i = 0; i < 2; i++)
            pairs[i] = pair_between(net, i, device, !i, device);
        pairs_transfer(pairs, 2, 4, 20000);
        for (int i = 0; i < 2; i++)
            pair_close(&pairs[i]);
    }
}

static void a_bond_has_the_properties_of_its_own_members_and_carries(const struct net *net)
{
    int devices[2];

    if (!net->ops->bond)
        test_skip(NOT_APPLICABLE);
    CHECK_STATUS(net->ops->bond(net->context, 1, 1, (int[]){ 0 }, devices), WEFT_INVALID_USAGE);
    for (int i = 0; i < 2; i++) {
        REQUIRE_OK(net->ops->bond(net->context, 2, i, (int[]){ 0, 1 }, &devices[i]));
        int speed = net->properties.speed + (i ? 0 : properties_of(net, 1).speed);
        CHECKF(properties_of(net, devices[i]).speed == speed,
               "the speed of a bond with %d standbys is not that of its other members", i);
    }
    for (int i = 0; i < 4; i++) {
        struct link_pair pair = pair_between(net, 1, devices[i / 2], 0, devices[i % 2]);
        pairs_transfer(&pair, 1, 4, 70000);
        pair_close(&pair);
    }
}

const struct conformance_case net_fusion_cases[] = {
    NET_CASE(refuses_a_bad_list_and_adds_nothing, NET_FUSES),
    NET_CASE_WITH("refuses_while_merging_is_off", refuses_while_merging_is_off,
                  NET_FUSES | NET_RDMA, "\"merge_nics\": false"),
    NET_CASE(joins_names_sums_speeds_and_drops_duplicates, NET_FUSES),
    NET_CASE(carries_between_ends_of_any_two_widths, NET_FUSES),
    NET_CASE(alternates_tiny_and_huge_messages, NET_FUSES),
    NET_CASE(carries_groups_between_unequal_ends, NET_FUSES),
    NET_CASE(reconnects_fused_links_both_ways_without_a_leak, NET_FUSES),
    NET_CASE(a_bond_has_the_properties_of_its_own_members_and_carries, NET_FUSES),
    { 0 },
};
