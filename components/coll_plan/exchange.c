#include "coll_plan/exchange.h"

/* Subtotals are added up once so many have come, which frees their slots. */
#define MAX_WAITING 16

enum {
    SPARE_FOR_OWN,
    SPARE_FOR_OTHERS,
    SPARES
};

/*
 * Round r deals with the piece of the group that lies r + 1 ahead, so the last round has the host's
 * own. Rounds that share a chain take turns, a stage apart.
 */
static int group_of(const struct exchange *exchange, int round)
{
    return (exchange->level.own + round + 1) % exchange->level.groups;
}

/* The group in whose round @p round this host's piece comes up. */
static int group_behind(const struct exchange *exchange, int round)
{
    return (exchange->level.own + exchange->level.groups - round - 1) % exchange->level.groups;
}

static int own_round(const struct exchange *exchange)
{
    return exchange->level.groups - 1;
}

int exchange_own_chain(const struct exchange *exchange)
{
    return own_round(exchange) % exchange->chains;
}

static bool has_local_level(const struct planner *p, const struct exchange *exchange)
{
    return exchange->is_first && p->hosts->most > 1;
}

static int rounds_per_turn(const struct planner *p, const struct exchange *exchange)
{
    return has_local_level(p, exchange) ? exchange->chains : MAX_RADIX;
}

/** The rounds of one turn, from `first` up to `end`, without the host's own. */
struct turn {
    int first, end;
};

static struct turn turn_at(const struct planner *p, const struct exchange *exchange, int number)
{
    int rounds = rounds_per_turn(p, exchange);

    if (number < 0)
        return (struct turn){ 0, 0 };
    return (struct turn){ number * rounds, MIN((number + 1) * rounds, own_round(exchange)) };
}

static int turn_count(const struct planner *p, const struct exchange *exchange)
{
    return howmany(own_round(exchange), rounds_per_turn(p, exchange));
}

static struct share piece_of(const struct planner *p, const struct exchange *exchange, int rail,
                             int group)
{
    struct share range = exchange->range;

    if (exchange->pieces == BLOCKS_OF_LEADERS)
        return share_of(p, member(p, group, rail));
    if (exchange->pieces == PARTS_OF_BLOCK && exchange->local_rank >= host_size(p, group))
        return (struct share){ 0, 0 };
    if (exchange->pieces == PARTS_OF_BLOCK)
        return split(p, share_of(p, member(p, group, exchange->local_rank)), rail, rail_count(p));
    if (exchange->is_first)
        range = split(p, range, rail, rail_count(p));
    return split(p, range, group, exchange->level.groups);
}

/* Of this rank's rail. */
static struct share rail_piece(const struct planner *p, const struct exchange *exchange, int group)
{
    return is_leader(p) ? piece_of(p, exchange, p->local_rank, group) : (struct share){ 0, 0 };
}

struct share exchange_own_piece(const struct planner *p, const struct exchange *exchange)
{
    return rail_piece(p, exchange, exchange->level.own);
}

/* The slots of a reduction, in order: the host's inputs, those that leave, and those that come. */

static int first_staging_slot(const struct planner *p, const struct exchange *exchange)
{
    return exchange->is_first ? p->hosts->most - 1 : 0;
}

static int first_outgoing_slot(const struct planner *p, const struct exchange *exchange)
{
    bool stages = has_local_level(p, exchange) && inputs_travel_as_partials(p);

    return first_staging_slot(p, exchange) + (stages ? rail_count(p) : 0);
}

/* With one rank to a host, its input is all that the host has to give, unless it must be scaled. */
static bool sends_inputs(const struct planner *p, const struct exchange *exchange)
{
    return exchange->is_first && p->hosts->most == 1 && !inputs_travel_as_partials(p);
}

static int first_incoming_slot(const struct planner *p, const struct exchange *exchange)
{
    int outgoing = has_local_level(p, exchange) ? 1 : MIN(MAX_RADIX, exchange->most_partners);

    if (!exchange->is_first || sends_inputs(p, exchange))
        outgoing = 0;
    return first_outgoing_slot(p, exchange) + outgoing;
}

struct weft_place exchange_free_slot(const struct planner *p, const struct exchange *exchange)
{
    return slot_in(p, exchange->slots, first_outgoing_slot(p, exchange));
}

bool exchange_begin(struct planner *p, struct exchange *exchange, bool reduces)
{
    int partners = exchange->most_partners;

    exchange->chains =
        has_local_level(p, exchange) ? MIN(exchange->level.groups, p->plan->max_chains) : 1;
    exchange->slots = (struct slots){ 0 };
    if (reduces) {
        int terms = partners + (exchange->is_first ? p->hosts->most : 1);
        int waiting = MIN(partners, MAX_WAITING - 1 + 2 * rounds_per_turn(p, exchange));
        exchange->slots.spares = sum_needs_spare(p, terms) || partners >= MAX_WAITING ? SPARES : 0;
        exchange->slots.count = first_incoming_slot(p, exchange) + waiting;
    }
    return begin_pass(p, (struct weft_pass){ .count = exchange->longest,
                                             .chains = exchange->chains,
                                             .peers = MIN(partners, MAX_RADIX),
                                             .element_bytes = message_element_bytes(p),
                                             .scratch_bytes = slots_bytes(p, exchange->slots) });
}

/* Scattering */

static void collect_in_host(struct planner *p, const struct exchange *exchange, int round)
{
    int group = group_of(exchange, round);

    p->chain = round % exchange->chains;
    for (int rail = 0; rail < rail_count(p); rail++) {
        struct share piece = piece_of(p, exchange, rail, group);
        if (rail != p->local_rank && piece.count)
            send_local_input(p, member(p, p->host, rail), piece,
                             slot_in(p, exchange->slots, first_staging_slot(p, exchange) + rail));
    }
    if (rail_piece(p, exchange, group).count)
        receive_local_inputs(p, exchange->slots, 0, rail_piece(p, exchange, group).count);
}

static struct weft_place subtotal_of(const struct planner *p, const struct exchange *exchange,
                                     struct weft_place from, struct share piece)
{
    from.offset += (piece.offset - exchange->range.offset) * p->size;
    return subtotal_at(p, from);
}

static void send_subtotal(struct planner *p, const struct exchange *exchange, int round,
                          struct weft_place from)
{
    int group = group_of(exchange, round);
    struct share piece = rail_piece(p, exchange, group);

    if (!piece.count)
        return;
    p->chain = round % exchange->chains;
    if (!exchange->is_first) {
        from = subtotal_of(p, exchange, from, piece);
    } else if (sends_inputs(p, exchange)) {
        from = input(p, piece.offset);
    } else {
        struct sum sum = { .spare = spare_slot(p, SPARE_FOR_OTHERS), .count = piece.count };
        int own_slot = has_local_level(p, exchange) ? 0 : round % MAX_RADIX;
        from = subtotal_at(
            p, slot_in(p, exchange->slots, first_outgoing_slot(p, exchange) + own_slot));
        sum_add_local_inputs(p, &sum, exchange->slots, 0, piece);
        sum_finish(p, &sum, from);
    }
    send_to(p, member(p, level_partner(&exchange->level, group), p->local_rank), from, piece.count);
}

static struct weft_place incoming_slot(const struct planner *p, const struct exchange *exchange,
                                       int number)
{
    struct weft_place place =
        slot_in(p, exchange->slots, first_incoming_slot(p, exchange) + number);

    return sends_inputs(p, exchange) ? place : subtotal_at(p, place);
}

/* Returns how many are waiting in their slots then. */
static int receive_subtotals(struct planner *p, const struct exchange *exchange, struct turn turn,
                             int waiting)
{
    size_t count = exchange_own_piece(p, exchange).count;

    p->chain = exchange_own_chain(exchange);
    for (int round = turn.first; round < turn.end && count; round++) {
        int clients[2];
        int nclients = level_clients(&exchange->level, group_behind(exchange, round), clients);
        for (int i = 0; i < nclients; i++)
            recv_from(p, member(p, clients[i], p->local_rank),
                      incoming_slot(p, exchange, waiting++), count);
    }
    return waiting;
}

static void add_waiting(struct planner *p, const struct exchange *exchange, struct sum *sum,
                        int waiting)
{
    for (int i = 0; i < waiting; i++)
        (sends_inputs(p, exchange) ? sum_add_input
                                   : sum_add_subtotal)(p, sum, incoming_slot(p, exchange, i));
}

void exchange_scatter(struct planner *p, const struct exchange *exchange, struct weft_place from,
                      struct weft_place to)
{
    struct share own = exchange_own_piece(p, exchange);
    struct sum sum = { .spare = spare_slot(p, SPARE_FOR_OWN), .count = own.count };
    int turns = turn_count(p, exchange);
    int waiting = 0;

    /* While one turn's pieces cross the network, the host collects the next turn's. */
    for (int number = 0; number <= turns; number++, p->stage++) {
        struct turn leaving = turn_at(p, exchange, number - 1);
        struct turn next = turn_at(p, exchange, number);

        if (waiting >= MAX_WAITING) {
            p->chain = exchange_own_chain(exchange);
            add_waiting(p, exchange, &sum, waiting);
            sum_fold(p, &sum);
            waiting = 0;
        }
        for (int round = leaving.first; round < leaving.end; round++)
            send_subtotal(p, exchange, round, from);
        waiting = receive_subtotals(p, exchange, leaving, waiting);
        for (int round = next.first; round < next.end && has_local_level(p, exchange); round++)
            collect_in_host(p, exchange, round);
        if (number == turns && has_local_level(p, exchange))
            collect_in_host(p, exchange, own_round(exchange));
    }
    p->chain = exchange_own_chain(exchange);
    if (!own.count)
        return;
    if (exchange->is_first)
        sum_add_local_inputs(p, &sum, exchange->slots, 0, own);
    else
        sum_add_subtotal(p, &sum, subtotal_of(p, exchange, from, own));
    add_waiting(p, exchange, &sum, waiting);
    sum_finish(p, &sum, to);
}

/* Gathering */

static void spread_in_host(struct planner *p, const struct exchange *exchange, int round,
                           struct weft_place from)
{
    int group = group_of(exchange, round);
    size_t count = rail_piece(p, exchange, group).count;

    p->chain = round % exchange->chains;
    for (int local_rank = 0; local_rank < host_size(p, p->host) && count; local_rank++)
        if (local_rank != p->local_rank)
            send_to(p, member(p, p->host, local_rank), from, count);
    for (int rail = 0; rail < rail_count(p); rail++) {
        struct share piece = piece_of(p, exchange, rail, group);
        if (rail != p->local_rank && piece.count)
            recv_from(p, member(p, p->host, rail), output(p, piece.offset), piece.count);
    }
}

static void swap_pieces(struct planner *p, const struct exchange *exchange, int round,
                        struct weft_place from)
{
    size_t own_count = exchange_own_piece(p, exchange).count;
    struct share theirs = rail_piece(p, exchange, group_of(exchange, round));
    int clients[2];
    int nclients = level_clients(&exchange->level, group_behind(exchange, round), clients);

    p->chain = exchange_own_chain(exchange);
    for (int i = 0; i < nclients && own_count; i++)
        send_to(p, member(p, clients[i], p->local_rank), from, own_count);
    p->chain = round % exchange->chains;
    if (theirs.count)
        recv_from(
            p, member(p, level_partner(&exchange->level, group_of(exchange, round)), p->local_rank),
            output(p, theirs.offset), theirs.count);
}

void exchange_gather(struct planner *p, const struct exchange *exchange, struct weft_place from)
{
    struct share own = exchange_own_piece(p, exchange);

    p->chain = exchange_own_chain(exchange);
    if (own.count)
        copy(p, output(p, own.offset), from, own.count);
    if (has_local_level(p, exchange))
        spread_in_host(p, exchange, own_round(exchange), from);

    /* While one turn's pieces cross the network, the last turn's spread through the host. */
    for (int number = 0; number <= turn_count(p, exchange); number++, p->stage++) {
        struct turn arrived = turn_at(p, exchange, number - 1);
        struct turn turn = turn_at(p, exchange, number);

        for (int round = arrived.first; round < arrived.end && has_local_level(p, exchange);
             round++)
            spread_in_host(p, exchange, round,
                           output(p, rail_piece(p, exchange, group_of(exchange, round)).offset));
        for (int round = turn.first; round < turn.end; round++)
            swap_pieces(p, exchange, round, from);
    }
}
