/*
 * All-reduce, reduce-scatter and all-gather across hosts. Each rail has an equal share of the data.
 * Scattering through the levels leaves each leader with a small piece that is fully reduced, and
 * gathering takes the same way back. No NIC carries more than it would in a ring.
 */
#include "coll_plan/exchange.h"

/*
 * Up to this much on a rail, a pass costs more than waiting for each slice's round trip does. More
 * ranks on a host make for shorter slices.
 */
#define ONE_PASS_BYTES(p) ((p)->hosts->most > 2 ? 1U << 20 : 2U << 20)

static const struct weft_place workspace = { .buffer = WEFT_BUFFER_WORKSPACE };

/* The exchange at @p depth, of a call that scatters @p range. */
static struct exchange exchange_at(const struct planner *p, const struct levels *levels, int depth,
                                   struct share range)
{
    struct exchange exchange = { .range = range,
                                 .longest = longest_part(p, range.count, rail_count(p)) };

    for (int each = 0; each <= depth; each++) {
        if (each > 0)
            exchange.range = exchange_own_piece(p, &exchange);
        exchange.level = level_of(levels, each, p->host);
        exchange.is_first = each == 0;
        exchange.most_partners = levels->at[each].most_partners;
        exchange.longest = longest_part(p, exchange.longest, levels->at[each].fewest_parts);
    }
    return exchange;
}

/* All-reduce */

static struct share whole_call(const struct planner *p)
{
    return (struct share){ .count =
                               blocks(p, p->call->collective == WEFT_ALL_REDUCE ? 1 : p->nranks) };
}

static int most_groups(const struct levels *levels, int first_depth)
{
    int most = 1;

    for (int depth = first_depth; depth < levels->count; depth++)
        most = MAX(most, levels->at[depth].radix);
    return most;
}

/*
 * Every host sends all of @p value to each other group, and sums what it gets in the order of the
 * groups, so that all have the same bits. It takes one hop where scattering and gathering take two.
 */
static void reduce_whole(struct planner *p, const struct level *level, struct slots slots,
                         struct weft_place value, struct weft_place to, size_t count)
{
    bool is_input = value.buffer == WEFT_BUFFER_SEND;
    struct sum sum = { .count = count };

    for (int distance = 1; distance < level->groups; distance++) {
        int ahead = (level->own + distance) % level->groups;
        int behind = (level->own + level->groups - distance) % level->groups;
        struct weft_place incoming = slot_in(p, slots, behind);
        int clients[2];

        for (int i = 0, nclients = level_clients(level, ahead, clients); i < nclients; i++)
            send_to(p, member(p, clients[i], p->local_rank), value, count);
        incoming.partial = value.partial;
        recv_from(p, member(p, level_partner(level, behind), p->local_rank), incoming, count);
    }
    p->stage++;
    for (int group = 0; group < level->groups; group++) {
        struct weft_place term = group == level->own ? value : slot_in(p, slots, group);
        term.partial = value.partial;
        (is_input ? sum_add_input : sum_add_subtotal)(p, &sum, term);
    }
    sum_finish(p, &sum, to);
}

/* Each rail's share goes whole at every level, from the last up. A barrier has no elements. */
void plan_all_reduce_rails_short(struct planner *p)
{
    struct levels levels = levels_for(p->hosts->count, p->radix, p->radix);
    int groups = most_groups(&levels, 0);
    int rails = p->count ? (int)MIN((size_t)rail_count(p), howmany(p->count, p->grain)) : 1;
    int first_input = groups + 2; /* a slot for each group comes first, then two for subtotals */
    int first_staging = first_input + p->hosts->most - 1;
    struct slots slots = { .spares = sum_needs_spare(p, p->hosts->most),
                           .count = first_staging + (inputs_travel_as_partials(p) ? rails : 0) };
    bool leads = p->local_rank < rails;
    struct share own = split(p, whole_call(p), leads ? p->local_rank : 0, rails);
    struct weft_place value = input(p, own.offset);

    begin_pass(p, (struct weft_pass){ .count = MAX(longest_part(p, p->count, rails), 1),
                                      .chains = 1,
                                      .peers = groups - 1,
                                      .element_bytes = message_element_bytes(p),
                                      .scratch_bytes = slots_bytes(p, slots) });
    for (int rail = 0; rail < rails; rail++)
        if (rail != p->local_rank)
            send_local_input(p, member(p, p->host, rail), split(p, whole_call(p), rail, rails),
                             slot_in(p, slots, first_staging + rail));
    if (leads)
        receive_local_inputs(p, slots, first_input, own.count);
    p->stage++;
    if (leads && (p->hosts->most > 1 || inputs_travel_as_partials(p))) {
        struct sum sum = { .spare = spare_slot(p, 0), .count = own.count };
        value = subtotal_at(p, slot_in(p, slots, groups + levels.count % 2));
        sum_add_local_inputs(p, &sum, slots, first_input, own);
        sum_finish(p, &sum, value);
    }
    for (int depth = levels.count; leads && depth-- > 0;) {
        struct level level = level_of(&levels, depth, p->host);
        struct weft_place to =
            depth ? subtotal_at(p, slot_in(p, slots, groups + depth % 2)) : output(p, own.offset);
        reduce_whole(p, &level, slots, value, to, own.count);
        value = to;
    }
    p->stage = levels.count + 1;
    for (int local_rank = 0; local_rank < host_size(p, p->host); local_rank++) {
        if (local_rank == p->local_rank)
            continue;
        if (leads)
            send_to(p, member(p, p->host, local_rank), value, own.count);
        if (local_rank < rails) {
            struct share theirs = split(p, whole_call(p), local_rank, rails);
            recv_from(p, member(p, p->host, local_rank), output(p, theirs.offset), theirs.count);
        }
    }
}

static struct levels levels_of_call(const struct planner *p)
{
    return levels_for_pieces(p->hosts, p->radix);
}

static void scatter_in_output(struct planner *p, const struct levels *levels, int depth)
{
    struct exchange exchange = exchange_at(p, levels, depth, whole_call(p));
    struct weft_place to = output(p, exchange_own_piece(p, &exchange).offset);

    if (exchange_begin(p, &exchange, true))
        exchange_scatter(p, &exchange, output(p, exchange.range.offset),
                         depth + 1 < levels->count ? subtotal_at(p, to) : to);
}

/* From @p depth up to the first level. */
static void gather_in_output(struct planner *p, const struct levels *levels, int depth)
{
    for (; depth >= 0; depth--) {
        struct exchange exchange = exchange_at(p, levels, depth, whole_call(p));
        if (exchange_begin(p, &exchange, false))
            exchange_gather(p, &exchange, output(p, exchange_own_piece(p, &exchange).offset));
    }
}

void plan_all_reduce_rails(struct planner *p)
{
    struct levels levels = levels_of_call(p);
    int last = levels.count - 1;
    struct exchange exchange = exchange_at(p, &levels, last, whole_call(p));

    for (int depth = 0; depth < last; depth++)
        scatter_in_output(p, &levels, depth);
    if (exchange.longest * (size_t)levels.at[last].radix * p->size > ONE_PASS_BYTES(p)) {
        scatter_in_output(p, &levels, last);
        gather_in_output(p, &levels, last);
        return;
    }
    if (exchange_begin(p, &exchange, true)) {
        struct weft_place own = output(p, exchange_own_piece(p, &exchange).offset);
        exchange_scatter(p, &exchange, output(p, exchange.range.offset), own);
        exchange_gather(p, &exchange, own);
    }
    gather_in_output(p, &levels, last - 1);
}

/* The last level's pieces are short, so it sends them whole. It needs two levels or more. */
void plan_all_reduce_rails_medium(struct planner *p)
{
    struct levels levels = levels_of_call(p);
    int last = levels.count - 1;
    struct exchange outer = exchange_at(p, &levels, last - 1, whole_call(p));
    struct share own = exchange_own_piece(p, &outer);
    struct slots slots = { .count = levels.at[last].radix };
    struct level level = level_of(&levels, last, p->host);

    for (int depth = 0; depth < last; depth++)
        scatter_in_output(p, &levels, depth);
    begin_pass(p, (struct weft_pass){ .count = outer.longest,
                                      .chains = 1,
                                      .peers = slots.count - 1,
                                      .element_bytes = p->size,
                                      .scratch_bytes = slots_bytes(p, slots) });
    if (own.count)
        reduce_whole(p, &level, slots, subtotal_at(p, output(p, own.offset)), output(p, own.offset),
                     own.count);
    gather_in_output(p, &levels, last - 1);
}

/* Reduce-scatter and all-gather in one level, whose pieces are the call's blocks */

/* The blocks of the leaders go in one pass. Each further local rank has a pass of its own. */
static struct exchange exchange_of_blocks(const struct planner *p, int local_rank)
{
    bool is_of_leaders = local_rank < rail_count(p);

    return (struct exchange){
        .level = { .hosts = p->hosts->count, .groups = p->hosts->count, .own = p->host },
        .is_first = true,
        .most_partners = p->hosts->count - 1,
        .pieces = is_of_leaders ? BLOCKS_OF_LEADERS : PARTS_OF_BLOCK,
        .local_rank = local_rank,
        .longest = longest_part(p, p->count, is_of_leaders ? 1 : rail_count(p)),
    };
}

/* Between the leaders, which have the parts of a block at @p part, and the rank that it is for. */
static void move_parts(struct planner *p, const struct exchange *exchange, struct weft_place part,
                       bool to_owner)
{
    size_t count = exchange_own_piece(p, exchange).count;

    p->chain = exchange_own_chain(exchange);
    if (count)
        (to_owner ? send_to : recv_from)(p, member(p, p->host, exchange->local_rank), part, count);
    for (int rail = 0; p->local_rank == exchange->local_rank && rail < rail_count(p); rail++) {
        struct share each = split(p, (struct share){ .count = p->count }, rail, rail_count(p));
        if (each.count && to_owner)
            recv_from(p, member(p, p->host, rail), output(p, each.offset), each.count);
        else if (each.count)
            send_to(p, member(p, p->host, rail), input(p, each.offset), each.count);
    }
}

void plan_reduce_scatter_rails(struct planner *p)
{
    for (int local_rank = rail_count(p) - 1; local_rank < p->hosts->most; local_rank++) {
        struct exchange exchange = exchange_of_blocks(p, local_rank);

        if (!exchange_begin(p, &exchange, true))
            continue;
        if (exchange.pieces == BLOCKS_OF_LEADERS) {
            exchange_scatter(p, &exchange, input(p, 0), output(p, 0));
            continue;
        }
        struct weft_place part = exchange_free_slot(p, &exchange);
        exchange_scatter(p, &exchange, input(p, 0), part);
        move_parts(p, &exchange, part, true);
    }
}

void plan_all_gather_rails(struct planner *p)
{
    for (int local_rank = rail_count(p) - 1; local_rank < p->hosts->most; local_rank++) {
        struct exchange exchange = exchange_of_blocks(p, local_rank);
        struct weft_place own = input(p, 0);

        if (!exchange_begin(p, &exchange, false))
            continue;
        if (exchange.pieces == PARTS_OF_BLOCK) {
            own = output(p, exchange_own_piece(p, &exchange).offset);
            move_parts(p, &exchange, own, false);
            p->stage++;
        }
        exchange_gather(p, &exchange, own);
    }
}

/* The same in any number of levels, whose pieces ignore the blocks. One more hop sorts them out. */

/** A leader, and the piece that it has after the last level. */
struct holder {
    int rank;
    struct share piece;
};

static struct share part_with(const struct planner *p, struct share range, int parts, size_t offset,
                              int *index)
{
    for (*index = 0;; ++*index) {
        struct share part = split(p, range, *index, parts);
        if (offset < part.offset + part.count)
            return part;
    }
}

static struct holder holder_of(const struct planner *p, const struct levels *levels,
                               struct share range, size_t offset)
{
    int host = 0;
    int rail;

    range = part_with(p, range, rail_count(p), offset, &rail);
    for (int depth = 0; depth < levels->count; depth++) {
        struct level level = level_of(levels, depth, host);
        int group;
        range = part_with(p, range, level.groups, offset, &group);
        host = level_first_host(&level, group);
    }
    return (struct holder){ member(p, host, rail), range };
}

static struct share overlap(struct share a, struct share b)
{
    size_t offset = MAX(a.offset, b.offset);
    size_t end = MIN(a.offset + a.count, b.offset + b.count);

    return (struct share){ offset, end > offset ? end - offset : 0 };
}

/* Move @p range between the pieces, of which this rank's is at @p held, and the ranks' blocks. */
static void sort_out(struct planner *p, const struct levels *levels, struct share range,
                     struct weft_place held, bool to_blocks)
{
    struct exchange last = exchange_at(p, levels, levels->count - 1, range);
    struct share piece = exchange_own_piece(p, &last);
    struct weft_place own_block = to_blocks ? output(p, 0) : input(p, 0);

    if (!begin_pass(p, (struct weft_pass){ .count = MIN(p->count, last.longest),
                                           .chains = 1,
                                           .peers = 2,
                                           .element_bytes = p->size }))
        return;
    for (size_t at = piece.offset; at < piece.offset + piece.count;) {
        int owner = (int)(at / p->count);
        struct share part = overlap(piece, share_of(p, owner));
        struct weft_place in_piece = shifted(p, held, at - piece.offset);
        struct weft_place in_block = shifted(p, own_block, at % p->count);

        if (owner == p->rank)
            copy(p, to_blocks ? in_block : in_piece, to_blocks ? in_piece : in_block, part.count);
        else
            (to_blocks ? send_to : recv_from)(p, owner, in_piece, part.count);
        at += part.count;
    }
    struct share block = overlap(range, share_of(p, p->rank));
    for (size_t at = block.offset; at < block.offset + block.count;) {
        struct holder holder = holder_of(p, levels, range, at);
        struct share part = overlap(block, holder.piece);

        if (holder.rank != p->rank)
            (to_blocks ? recv_from : send_to)(p, holder.rank, shifted(p, own_block, at % p->count),
                                              part.count);
        at += part.count;
    }
}

static void reduce_scatter_range(struct planner *p, const struct levels *levels, struct share range)
{
    struct weft_place held = workspace;

    for (int depth = 0; depth < levels->count; depth++) {
        struct exchange exchange = exchange_at(p, levels, depth, range);
        struct weft_place from = held;

        if (depth > 0 && is_leader(p))
            held =
                shifted(p, held, exchange_own_piece(p, &exchange).offset - exchange.range.offset);
        if (exchange_begin(p, &exchange, true))
            exchange_scatter(p, &exchange, from,
                             depth + 1 < levels->count ? subtotal_at(p, held) : held);
    }
    sort_out(p, levels, range, held, true);
}

/* The first level's piece must fit the workspace, so a long call goes in several sweeps. */
void plan_reduce_scatter_levels(struct planner *p)
{
    struct levels levels = levels_of_call(p);
    size_t pieces = (size_t)rail_count(p) * (size_t)levels.at[0].radix;
    int sweeps = (int)howmany(whole_call(p).count * p->size, pieces * WEFT_PLAN_WORKSPACE_BYTES);

    for (int sweep = 0; sweep < sweeps; sweep++)
        reduce_scatter_range(p, &levels, split(p, whole_call(p), sweep, sweeps));
}

void plan_all_gather_levels(struct planner *p)
{
    struct levels levels = levels_of_call(p);
    struct exchange last = exchange_at(p, &levels, levels.count - 1, whole_call(p));

    sort_out(p, &levels, whole_call(p), output(p, exchange_own_piece(p, &last).offset), false);
    gather_in_output(p, &levels, levels.count - 1);
}
