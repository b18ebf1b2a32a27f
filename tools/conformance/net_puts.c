/* One-sided puts: expose and put of weft/net.h. */
#include "conformance/net.h"

#define RANGE_BYTES ((size_t)3 << 20)
#define TAG 7

/** A link whose receiver has exposed the buffer of `range`, which is never posted. */
struct target {
    struct link_pair pair;
    struct message range;
    struct weft_net_key key;
    unsigned char *expected; /* in the range */
};

struct placement {
    size_t offset, bytes, note_bytes;
};

static void target_open(struct target *target, struct link_pair pair)
{
    const struct net *net = pair.net;

    *target = (struct target){ .pair = pair, .expected = malloc(RANGE_BYTES) };
    target->range.pair = &target->pair;
    REQUIRE(target->expected);
    message_add(&target->range, RANGE_BYTES, TAG, 0);
    if (pair.recv) {
        memcpy(target->expected, target->range.data[0], RANGE_BYTES);
        REQUIRE_OK(net->ops->expose(pair.recv, target->range.data[0], RANGE_BYTES,
                                    target->range.regions[0], &target->key));
    }
    if (net->comm)
        REQUIRE_OK(weft_broadcast(&target->key, &target->key, sizeof(target->key), WEFT_UINT8, 0,
                                  net->comm, NULL));
}

static void target_close(struct target *target)
{
    net_barrier(target->pair.net);
    message_free(&target->range);
    pair_close(&target->pair);
    free(target->expected);
}

static void expect_range(const struct target *target)
{
    const unsigned char *range = target->range.data[0];
    size_t at = 0;

    while (range && at < RANGE_BYTES && range[at] == target->expected[at])
        at++;
    CHECKF(!range || at == RANGE_BYTES, "byte %zu of the exposed range is wrong after puts", at);
}

/* Each put is all one value, so the receiver knows what to expect. They are in flight together. */
static void put_all(struct target *target, const struct placement placements[], size_t count)
{
    static const char note[WEFT_NET_NOTE_BYTES] = "a note, of which the receive gets the start";
    struct message *messages = calloc(2 * count, sizeof(*messages));
    struct weft_net_put *puts = calloc(count, sizeof(*puts));

    REQUIRE(messages && puts);
    for (size_t i = 0; i < count; i++) {
        const struct placement *each = &placements[i];
        struct message *send = &messages[count + i];

        puts[i] = (struct weft_net_put){ target->key, each->offset, note, each->note_bytes };
        messages[i] = (struct message){ .pair = &target->pair };
        *send = (struct message){ .pair = &target->pair, .sends = true, .put = &puts[i] };
        message_add(&messages[i], sizeof(note), TAG, 0);
        message_add(send, each->bytes, TAG, 0);
        if (send->data[0])
            memset(send->data[0], (int)i + 1, each->bytes);
        memset(target->expected + each->offset, (int)i + 1, each->bytes);
    }
    messages_finish(messages, 2 * count);
    expect_range(target);
    for (size_t i = 0; i < count && target->pair.recv; i++)
        CHECKF(messages[i].moved[0] == placements[i].note_bytes &&
                   memcmp(messages[i].data[0], note, placements[i].note_bytes) == 0,
               "a put's receive did not get its note of %zu bytes", placements[i].note_bytes);
    for (size_t i = 0; i < 2 * count; i++)
        message_free(&messages[i]);
    free(messages);
    free(puts);
}

static void puts_land_at_their_offsets_and_bring_their_notes(const struct net *net)
{
    static const struct placement placements[] = {
        { 0, 1, 32 },          { 4097, 4099, WEFT_NET_NOTE_BYTES }, { 9000, 0, 8 },
        { 10001, 2 << 20, 0 }, { RANGE_BYTES - 70001, 70001, 1 },
    };
    struct target target;

    target_open(&target, pair_connect(net));
    put_all(&target, placements, LENGTH(placements));
    pair_transfer(&target.pair, 5000);
    target_close(&target);
}

static void put_over_each_other(struct link_pair pair)
{
    struct placement placements[24];
    struct target target;

    for (size_t i = 0; i < LENGTH(placements); i++)
        placements[i] = (struct placement){ i * 1000, i % 2 ? 500 : 1 << 20, 32 };
    target_open(&target, pair);
    put_all(&target, placements, LENGTH(placements));
    target_close(&target);
}

static void the_later_of_overlapping_puts_stays(const struct net *net)
{
    put_over_each_other(pair_connect(net));
}

static void the_later_of_overlapping_puts_stays_on_a_fused_device(const struct net *net)
{
    put_over_each_other(pair_connect_fused(net, 2));
}

static void refuses_a_put_past_the_exposed_range(const struct net *net)
{
    struct target target;
    struct weft_net_put put = { .offset = RANGE_BYTES - 7, .note = "" };
    struct message send = { .pair = &target.pair, .sends = true, .put = &put };

    target_open(&target, pair_connect(net));
    put.key = target.key;
    message_add(&send, 8, TAG, 0);
    CHECKF(!target.pair.send || message_step(&send) == WEFT_INVALID_ARGUMENT,
           "a put past the end of the exposed range did not give WEFT_INVALID_ARGUMENT");
    message_free(&send);
    target_close(&target);
}

const struct conformance_case net_put_cases[] = {
    NET_CASE(puts_land_at_their_offsets_and_bring_their_notes, NET_PUTS),
    NET_CASE(the_later_of_overlapping_puts_stays, NET_PUTS),
    NET_CASE(the_later_of_overlapping_puts_stays_on_a_fused_device, NET_PUTS | NET_FUSES),
    NET_CASE(refuses_a_put_past_the_exposed_range, NET_PUTS),
    { 0 },
};
