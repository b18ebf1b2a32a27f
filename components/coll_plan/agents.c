/*
 * All-reduce, reduce-scatter and all-gather in which a host's rails talk to different hosts. Each
 * leader is its host's agent for a few groups, and moves their whole pieces. So a level joins as
 * many times more hosts as there are rails: with eight, 128 hosts are one hop apart.
 *
 * A level leaves each rank of a host with a subtotal of the same piece. The next level, or a last
 * exchange within the host, adds those up.
 */
#include "coll_plan/exchange.h"

/* Up to this much on a rail, a pass costs more than waiting for each slice's round trip does. */
#define ONE_PASS_BYTES (1 << 20)

/** One level. In round r, the agent on rail i deals with the group r * rails + i + 1 ahead. */
struct agency {
    struct level level;
    bool is_first;
    struct share range;
    size_t longest; /* piece, on any host */
    int rounds, most_clients;

    /* Set by begin(). The last chain has the host's own piece. */
    int chains;
    struct slots slots;
};

/** Where a rank has its subtotals: those of the element at `origin` are at `place`. */
struct store {
    struct weft_place place;
    size_t origin;
};

static struct share piece_of(const struct planner *p, const struct agency *agency, int group)
{
    if (p->call->collective == WEFT_ALL_REDUCE)
        return split(p, agency->range, group, agency->level.groups);
    return blocks_of_hosts(p, level_first_host(&agency->level, group),
                           level_first_host(&agency->level, group + 1));
}

static struct share own_piece(const struct planner *p, const struct agency *agency)
{
    return piece_of(p, agency, agency->level.own);
}

static struct agency agency_at(const struct planner *p, const struct levels *levels, int depth)
{
    struct agency agency = { .level = level_of(levels, 0, p->host),
                             .range.count = p->count,
                             .longest = p->count };
    int most_hosts = p->hosts->count; /* in a group */

    for (int each = 0; each <= depth; each++) {
        if (each > 0) {
            agency.range = own_piece(p, &agency);
            agency.level = level_of(levels, each, p->host);
        }
        agency.longest = longest_part(p, agency.longest, levels->at[each].fewest_parts);
        most_hosts = howmany(most_hosts, levels->at[each].radix);
    }
    if (p->call->collective != WEFT_ALL_REDUCE)
        agency.longest = blocks(p, most_hosts * p->hosts->most);
    agency.is_first = depth == 0;
    agency.rounds = agent_rounds(levels, depth, rail_count(p));
    agency.most_clients = agency.rounds + MIN(agency.rounds, levels->at[depth].most_partners + 1 -
                                                                 levels->at[depth].radix);
    return agency;
}

/* How many groups ahead that of @p local_rank lies; 0 if it has none in this round. */
static int distance_of(const struct planner *p, const struct agency *agency, int round,
                       int local_rank)
{
    int distance = round * rail_count(p) + local_rank + 1;

    return local_rank < rail_count(p) && distance < agency->level.groups ? distance : 0;
}

static int group_ahead(const struct agency *agency, int distance)
{
    return (agency->level.own + distance) % agency->level.groups;
}

static struct share piece_for(const struct planner *p, const struct agency *agency, int round,
                              int local_rank)
{
    int distance = distance_of(p, agency, round, local_rank);

    return distance ? piece_of(p, agency, group_ahead(agency, distance)) : (struct share){ 0, 0 };
}

/* The agent whose own piece this rank deals with in @p round. */
static int partner_in(const struct planner *p, const struct agency *agency, int round)
{
    int group = group_ahead(agency, distance_of(p, agency, round, p->local_rank));

    return member(p, level_partner(&agency->level, group), p->local_rank);
}

/* The agents that deal with this host's piece through this rank. Returns how many. */
static int list_clients(const struct planner *p, const struct agency *agency,
                        int ranks[2 * MAX_RADIX])
{
    int count = 0;

    for (int round = 0; round < agency->rounds && own_piece(p, agency).count; round++) {
        int distance = distance_of(p, agency, round, p->local_rank);
        int behind = group_ahead(agency, agency->level.groups - distance);
        int hosts[2];
        int nhosts = distance ? level_clients(&agency->level, behind, hosts) : 0;
        for (int i = 0; i < nhosts; i++)
            ranks[count++] = member(p, hosts[i], p->local_rank);
    }
    return count;
}

/*
 * A round has a slot for each other rank of the host, one for their sum, and perhaps some for
 * staging. The clients' slots follow those of a chain's rounds.
 */
static int slots_per_round(const struct planner *p)
{
    return p->hosts->most + (inputs_travel_as_partials(p) ? rail_count(p) : 0);
}

static int first_client_slot(const struct planner *p, const struct agency *agency)
{
    return howmany(agency->rounds, agency->chains) * slots_per_round(p);
}

/* Returns the round's first slot. */
static int enter_round(struct planner *p, const struct agency *agency, int round)
{
    p->chain = round % agency->chains;
    return round / agency->chains * slots_per_round(p);
}

static struct weft_place sum_slot(const struct planner *p, struct slots slots, int first)
{
    return subtotal_at(p, slot_in(p, slots, first + p->hosts->most - 1));
}

static bool begin(struct planner *p, struct agency *agency, bool reduces)
{
    int terms = MAX(p->hosts->most, agency->most_clients + 1);

    agency->chains = MIN(agency->rounds + 1, p->plan->max_chains);
    if (reduces)
        agency->slots =
            (struct slots){ .spares = sum_needs_spare(p, terms),
                            .count = first_client_slot(p, agency) + agency->most_clients };
    return begin_pass(p, (struct weft_pass){ .count = agency->longest,
                                             .chains = agency->chains,
                                             .peers = agency->most_clients,
                                             .element_bytes = message_element_bytes(p),
                                             .scratch_bytes = slots_bytes(p, agency->slots) });
}

static struct weft_place stored(const struct planner *p, struct store store, struct share piece)
{
    return subtotal_at(p, shifted(p, store.place, piece.offset - store.origin));
}

/* Scattering */

static void collect(struct planner *p, const struct agency *agency, struct store store, int round)
{
    int first = enter_round(p, agency, round);
    size_t count = piece_for(p, agency, round, p->local_rank).count;

    for (int rail = 0; rail < rail_count(p); rail++) {
        struct share piece = piece_for(p, agency, round, rail);
        if (rail == p->local_rank || !piece.count)
            continue;
        if (agency->is_first)
            send_local_input(p, member(p, p->host, rail), piece,
                             slot_in(p, agency->slots, first + p->hosts->most + rail));
        else
            send_to(p, member(p, p->host, rail), stored(p, store, piece), piece.count);
    }
    if (count)
        (agency->is_first ? receive_local_inputs : receive_local_subtotals)(p, agency->slots, first,
                                                                            count);
}

static void send_sum(struct planner *p, const struct agency *agency, struct store store, int round)
{
    int first = enter_round(p, agency, round);
    struct share piece = piece_for(p, agency, round, p->local_rank);
    struct sum sum = { .spare = spare_slot(p, 0), .count = piece.count };

    if (!piece.count)
        return;
    if (agency->is_first)
        sum_add_local_inputs(p, &sum, agency->slots, first, piece);
    else
        sum_add_local_subtotals(p, &sum, agency->slots, first, stored(p, store, piece));
    sum_finish(p, &sum, sum_slot(p, agency->slots, first));
    send_to(p, partner_in(p, agency, round), sum_slot(p, agency->slots, first), piece.count);
}

/* Leaves this rank's subtotal of the host's piece at @p to, and stays in that piece's chain. */
static void scatter(struct planner *p, const struct agency *agency, struct store store,
                    struct weft_place to)
{
    struct share own = own_piece(p, agency);
    struct sum sum = { .spare = spare_slot(p, 0), .count = own.count };
    struct weft_place incoming[2 * MAX_RADIX];
    int clients[2 * MAX_RADIX];
    int nclients = list_clients(p, agency, clients);

    for (int round = 0; round < agency->rounds; round++)
        collect(p, agency, store, round);
    p->stage++;
    for (int round = 0; round < agency->rounds; round++)
        send_sum(p, agency, store, round);
    p->chain = agency->chains - 1;
    for (int i = 0; i < nclients; i++) {
        incoming[i] = subtotal_at(p, slot_in(p, agency->slots, first_client_slot(p, agency) + i));
        recv_from(p, clients[i], incoming[i], own.count);
    }
    p->stage++;
    if (!own.count)
        return;
    if (agency->is_first)
        sum_add_input(p, &sum, input(p, own.offset));
    else
        sum_add_subtotal(p, &sum, stored(p, store, own));
    for (int i = 0; i < nclients; i++)
        sum_add_subtotal(p, &sum, incoming[i]);
    sum_finish(p, &sum, to);
}

static void scatter_to_store(struct planner *p, const struct levels *levels, int depth,
                             struct store store)
{
    struct agency agency = agency_at(p, levels, depth);

    if (begin(p, &agency, true))
        scatter(p, &agency, store, stored(p, store, own_piece(p, &agency)));
}

/* Sum the host's subtotals of @p count elements, once this rank has sent the others theirs. */
static void combine(struct planner *p, struct slots slots, struct weft_place own,
                    struct weft_place to, size_t count)
{
    struct sum sum = { .spare = spare_slot(p, 0), .count = count };

    if (count)
        receive_local_subtotals(p, slots, 0, count);
    p->stage++;
    if (!count)
        return;
    sum_add_local_subtotals(p, &sum, slots, 0, own);
    sum_finish(p, &sum, to);
}

/* Gathering */

static void send_to_host(struct planner *p, struct weft_place from, size_t count)
{
    for (int local_rank = 0; local_rank < host_size(p, p->host) && count; local_rank++)
        if (local_rank != p->local_rank)
            send_to(p, member(p, p->host, local_rank), from, count);
}

static void spread(struct planner *p, const struct agency *agency, int round)
{
    enter_round(p, agency, round);
    for (int rail = 0; rail < rail_count(p); rail++) {
        struct share piece = piece_for(p, agency, round, rail);
        if (rail == p->local_rank)
            send_to_host(p, output(p, piece.offset), piece.count);
        else if (piece.count)
            recv_from(p, member(p, p->host, rail), output(p, piece.offset), piece.count);
    }
}

/* Every rank of the host has its piece in the output. */
static void gather(struct planner *p, const struct agency *agency)
{
    struct share own = own_piece(p, agency);
    int clients[2 * MAX_RADIX];

    p->chain = agency->chains - 1;
    for (int i = 0, nclients = list_clients(p, agency, clients); i < nclients; i++)
        send_to(p, clients[i], output(p, own.offset), own.count);
    for (int round = 0; round < agency->rounds; round++) {
        struct share piece = piece_for(p, agency, round, p->local_rank);
        enter_round(p, agency, round);
        if (piece.count)
            recv_from(p, partner_in(p, agency, round), output(p, piece.offset), piece.count);
    }
    p->stage++;
    for (int round = 0; round < agency->rounds; round++)
        spread(p, agency, round);
}

/* From @p depth up to the first level. */
static void gather_from(struct planner *p, const struct levels *levels, int depth)
{
    for (; depth >= 0; depth--) {
        struct agency agency = agency_at(p, levels, depth);
        if (begin(p, &agency, false))
            gather(p, &agency);
    }
}

/* The collectives */

void plan_all_reduce_agents(struct planner *p)
{
    struct levels levels = levels_for_agents(p->hosts, p->radix);
    int last = levels.count - 1;
    struct agency agency = agency_at(p, &levels, last);
    struct share own = own_piece(p, &agency);
    struct store store = { .place = output(p, 0) };
    bool is_short = agency.longest * (size_t)agency.rounds * p->size <= ONE_PASS_BYTES;

    for (int depth = 0; depth < last; depth++)
        scatter_to_store(p, &levels, depth, store);
    if (begin(p, &agency, true)) {
        struct weft_place subtotal = sum_slot(p, agency.slots, 0);
        scatter(p, &agency, store, subtotal);
        send_to_host(p, subtotal, own.count);
        combine(p, agency.slots, subtotal, output(p, own.offset), own.count);
        if (is_short)
            gather(p, &agency);
    }
    gather_from(p, &levels, last - is_short);
}

/* The other two need ranks that are numbered host by host. */

static bool begin_within_host(struct planner *p, struct slots slots)
{
    return begin_pass(p, (struct weft_pass){ .count = p->count,
                                             .chains = 1,
                                             .element_bytes = message_element_bytes(p),
                                             .scratch_bytes = slots_bytes(p, slots) });
}

void plan_reduce_scatter_agents(struct planner *p)
{
    struct levels levels = levels_for_agents(p->hosts, p->radix);
    struct agency first = agency_at(p, &levels, 0);
    struct store store = { { .buffer = WEFT_BUFFER_WORKSPACE }, own_piece(p, &first).offset };
    struct slots slots = { .spares = sum_needs_spare(p, p->hosts->most),
                           .count = p->hosts->most - 1 };

    for (int depth = 0; depth < levels.count; depth++)
        scatter_to_store(p, &levels, depth, store);
    if (!begin_within_host(p, slots))
        return;
    for (int local_rank = 0; local_rank < host_size(p, p->host); local_rank++) {
        int peer = member(p, p->host, local_rank);
        if (peer != p->rank)
            send_to(p, peer, stored(p, store, share_of(p, peer)), p->count);
    }
    combine(p, slots, stored(p, store, share_of(p, p->rank)), output(p, 0), p->count);
}

void plan_all_gather_agents(struct planner *p)
{
    struct levels levels = levels_for_agents(p->hosts, p->radix);

    if (begin_within_host(p, (struct slots){ 0 })) {
        copy(p, output(p, blocks(p, p->rank)), input(p, 0), p->count);
        send_to_host(p, input(p, 0), p->count);
        for (int peer = p->hosts->first[p->host]; peer < p->hosts->first[p->host + 1]; peer++)
            if (peer != p->rank)
                recv_from(p, peer, output(p, blocks(p, peer)), p->count);
    }
    gather_from(p, &levels, levels.count - 1);
}
