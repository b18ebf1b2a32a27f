#include "net_tcp/pairing.h"

#include <string.h>

#include "net_tcp/device.h"

struct ends {
    const struct tcp_hello *hellos[2];
    int uses[2][WEFT_NET_MAX_MEMBERS];
};

static bool are_neighbours(const struct tcp_member *a, const struct tcp_member *b)
{
    return tcp_in_subnet(a->ip, b->ip, b->mask) && tcp_in_subnet(b->ip, a->ip, a->mask) &&
           memcmp(a->ip, b->ip, sizeof(a->ip)) != 0;
}

/* What a round of pairing may do. */
enum {
    SHARE = 1 << 0,    /* take a partner that has one already */
    STANDBYS = 1 << 1, /* pair them too */
    ROUTED = 1 << 2,   /* pair members of different subnets */
};

static bool suits(const struct tcp_member *a, const struct tcp_member *b, unsigned allowed)
{
    return (allowed & STANDBYS || (!a->is_standby && !b->is_standby)) &&
           (allowed & ROUTED || are_neighbours(a, b));
}

/* The least used of the other end's members that suit @p member, or -1. */
static int partner_of(const struct ends *ends, int end, const struct tcp_member *member,
                      unsigned allowed)
{
    const struct tcp_hello *other = ends->hellos[!end];
    const int *uses = ends->uses[!end];
    int best = -1;

    for (int i = 0; i < (int)other->member_count; i++)
        if (suits(member, &other->members[i], allowed) && (allowed & SHARE || !uses[i]) &&
            (best < 0 || uses[i] < uses[best]))
            best = i;
    return best;
}

/* An end sends by a pair with the peer's standby only if its interface has no other partner. */
static void add_pair(struct tcp_pairing *pairing, struct ends *ends, struct tcp_pair pair)
{
    for (int end = 0; end < 2; end++) {
        int *uses = &ends->uses[end][pair.members[end]];
        pair.stands_by[end] = ends->hellos[end]->members[pair.members[end]].is_standby ||
                              (*uses && ends->hellos[!end]->members[pair.members[!end]].is_standby);
        ++*uses;
    }
    pairing->pairs[pairing->count++] = pair;
}

static void pair_the_unused(struct tcp_pairing *pairing, struct ends *ends, unsigned allowed)
{
    for (int end = 0; end < 2; end++) {
        for (int i = 0; i < (int)ends->hellos[end]->member_count; i++) {
            int partner = partner_of(ends, end, &ends->hellos[end]->members[i], allowed);
            if (ends->uses[end][i] || partner < 0 || pairing->count == TCP_MAX_PAIRS)
                continue;
            add_pair(pairing, ends,
                     (struct tcp_pair){ .members = { end ? partner : i, end ? i : partner },
                                        .is_routed = allowed & ROUTED });
        }
    }
}

/* The routes chose that socket's way, so it is a pair's only where they had no other choice. */
static bool is_first_socket(const struct ends *ends, const struct tcp_pair *pair)
{
    for (int end = 0; end < 2; end++) {
        const struct tcp_member *member = &ends->hellos[end]->members[pair->members[end]];
        if (member->shares_subnet || memcmp(member->ip, ends->hellos[0]->ips[end], 16) != 0)
            return false;
    }
    return !pair->is_routed;
}

struct tcp_pairing tcp_pair_members(const struct tcp_hello *dialer,
                                    const struct tcp_hello *acceptor)
{
    struct tcp_pairing pairing = { .first = -1 };
    struct ends ends = { .hellos = { dialer, acceptor } };

    if (memcmp(dialer->ips[0], dialer->ips[1], sizeof(dialer->ips[0])) == 0)
        return pairing; /* the kernel takes all traffic within a host over loopback */
    pair_the_unused(&pairing, &ends, 0);
    pair_the_unused(&pairing, &ends, SHARE);
    pair_the_unused(&pairing, &ends, STANDBYS);
    pair_the_unused(&pairing, &ends, STANDBYS | SHARE);
    if (dialer->member_count > 1 && acceptor->member_count > 1)
        pair_the_unused(&pairing, &ends, STANDBYS | ROUTED);
    for (int i = 0; i < pairing.count; i++)
        if (is_first_socket(&ends, &pairing.pairs[i]))
            pairing.first = i;
    return pairing;
}
