/*
 * Broadcast and reduce across hosts. Each rail has an equal share of a long call, and cuts it again
 * among several trees of hosts. A host has children in only one or two of the trees, and as many as
 * there are trees, so its NIC sends no more than it receives. Each tree is a chain.
 *
 * A short call has one wide tree on one rail, and a medium one has that on every rail.
 */
#include "coll_plan/levels.h"
#include "coll_plan/sum.h"

#define MIN_MESSAGE_BYTES (64 << 10)

/* Messages are so short that the first reaches the last host in 1/8 of the call's time. */
#define FILL_SHARE 8

/* With so few NICs to a host, they are the limit and the root's own links are not. */
#define MOST_RANKS_WITHOUT_DEPUTIES 4

struct forest {
    int trees, fan;        /* a host has at most `fan` children in all */
    int first_rail, rails; /* local ranks */
    bool root_has_fan;     /* or else one child in each tree */
    int chains;
    struct slots slots;
};

/** This rank's host in one tree. */
struct node {
    int depth; /* 0 for the root's host */
    int parent;
    int nchildren;
    int children[MAX_RADIX];
};

static int host_past_root(const struct planner *p, int distance)
{
    return (p->hosts->of[p->call->root] + distance) % p->hosts->count;
}

static int own_distance(const struct planner *p)
{
    return (p->host - p->hosts->of[p->call->root] + p->hosts->count) % p->hosts->count;
}

/*
 * A tree is a heap of @p size positions, in which position 0 has @p missing children fewer than the
 * fan. Parents and children are given as positions.
 */
static struct node heap_node(int position, int size, int fan, int missing)
{
    struct node node = { .parent = (position - 1 + missing) / fan };

    for (int above = position; above > 0; above = (above - 1 + missing) / fan)
        node.depth++;
    for (int child = MAX(position * fan + 1 - missing, 1);
         child < MIN((position + 1) * fan + 1 - missing, size); child++)
        node.children[node.nchildren++] = child;
    return node;
}

/*
 * Each host but the root's has `fan` places for children. Counted through all these hosts, a tree
 * takes the places that follow those of the tree before it.
 */
static struct node node_in(const struct planner *p, const struct forest *forest, int tree)
{
    int others = p->hosts->count - 1;
    int taken = tree * (others - 1);
    int top = taken / forest->fan; /* the root's child, among the others */
    struct node node;

    if (forest->root_has_fan) {
        node = heap_node(own_distance(p), p->hosts->count, forest->fan, 0);
        node.parent = host_past_root(p, node.parent);
        for (int i = 0; i < node.nchildren; i++)
            node.children[i] = host_past_root(p, node.children[i]);
        return node;
    }
    if (own_distance(p) == 0)
        return (struct node){ .nchildren = 1, .children = { host_past_root(p, 1 + top) } };
    node = heap_node((own_distance(p) - 1 - top + others) % others, others, forest->fan,
                     taken % forest->fan);
    node.parent = host_past_root(p, node.depth ? 1 + (top + node.parent) % others : 0);
    node.depth++;
    for (int i = 0; i < node.nchildren; i++)
        node.children[i] = host_past_root(p, 1 + (top + node.children[i]) % others);
    return node;
}

static struct share piece_of(const struct planner *p, const struct forest *forest, int local_rank,
                             int tree)
{
    int rail = local_rank - forest->first_rail;

    if (rail < 0 || rail >= forest->rails)
        return (struct share){ 0, 0 };
    return split(p, split(p, (struct share){ .count = p->count }, rail, forest->rails), tree,
                 forest->trees);
}

static struct forest wide_trees(const struct planner *p)
{
    return (struct forest){ .trees = 1,
                            .fan = wide_tree_fan(p->hosts->count, p->radix),
                            .rails = p->hosts->fewest,
                            .root_has_fan = true };
}

static struct forest wide_tree(const struct planner *p)
{
    int root = local_rank_of(p, p->call->root);
    struct forest forest = wide_trees(p);

    forest.first_rail = root < p->hosts->fewest ? root : 0;
    forest.rails = 1;
    return forest;
}

static struct forest forest_of(const struct planner *p)
{
    int others = p->hosts->count - 1;
    int trees = tree_count(p->hosts->count, p->radix, p->plan->max_chains);

    return (struct forest){ .trees = trees,
                            .fan = MAX(howmany(trees * (others - 1), others), 1),
                            .rails = p->hosts->fewest };
}

static void begin(struct planner *p, struct forest *forest)
{
    struct share first = piece_of(p, forest, forest->first_rail, 0);
    int relays = tree_depth(p->hosts->count, MAX(forest->fan, 2));
    size_t message_bytes =
        first.count * (size_t)forest->trees * p->size / (size_t)(FILL_SHARE * relays * forest->fan);

    forest->chains = MIN(forest->trees, p->plan->max_chains);
    begin_pass(p, (struct weft_pass){ .count = first.count,
                                      .chains = forest->chains,
                                      .peers = forest->trees + forest->fan - 1,
                                      .element_bytes = message_element_bytes(p),
                                      .scratch_bytes = slots_bytes(p, forest->slots),
                                      .message_bytes = MAX(message_bytes, MIN_MESSAGE_BYTES) });
}

/*
 * All of a call passes through the root's links within its host, so it has no time to spread a
 * rail's piece as well. Deputies do that for it, each with a part.
 */
static int count_deputies(const struct planner *p, const struct forest *forest)
{
    int others = host_size(p, p->host) - 1;

    if (own_distance(p) != 0 || forest->root_has_fan || others < MOST_RANKS_WITHOUT_DEPUTIES)
        return 0;
    return howmany(others, forest->trees);
}

struct deputy {
    int rank;
    struct share part; /* of the root's piece */
};

static struct deputy deputy_of(const struct planner *p, const struct forest *forest, int tree,
                               int number, int count)
{
    int root = local_rank_of(p, p->call->root);
    int size = host_size(p, p->host);

    return (struct deputy){
        .rank = member(p, p->host, (root + 1 + (tree * count + number) % (size - 1)) % size),
        .part = split(p, piece_of(p, forest, root, tree), number, count),
    };
}

/* Broadcast. The edge to a host of depth d is at stage d. */

/* The root gives each leader of its host that one's piece. */
static void leave_root(struct planner *p, const struct forest *forest, int tree)
{
    struct share own = piece_of(p, forest, p->local_rank, tree);

    if (p->rank != p->call->root) {
        if (own.count)
            recv_from(p, p->call->root, output(p, own.offset), own.count);
        return;
    }
    for (int rail = forest->first_rail; rail < forest->first_rail + forest->rails; rail++) {
        struct share piece = piece_of(p, forest, rail, tree);
        copy(p, output(p, piece.offset), input(p, piece.offset), piece.count);
        if (rail != p->local_rank && piece.count)
            send_to(p, member(p, p->host, rail), input(p, piece.offset), piece.count);
    }
}

static void brief_deputies(struct planner *p, const struct forest *forest, int tree)
{
    for (int number = 0, count = count_deputies(p, forest); number < count; number++) {
        struct deputy deputy = deputy_of(p, forest, tree, number, count);
        if (deputy.part.count && p->rank == p->call->root)
            send_to(p, deputy.rank, input(p, deputy.part.offset), deputy.part.count);
        else if (deputy.part.count && p->rank == deputy.rank)
            recv_from(p, p->call->root, output(p, deputy.part.offset), deputy.part.count);
    }
}

/* To all of the host but the root. */
static void spread(struct planner *p, int sender, struct share piece)
{
    bool is_root = p->rank == p->call->root;

    if (piece.count && p->rank != sender && !is_root)
        recv_from(p, sender, output(p, piece.offset), piece.count);
    for (int local_rank = 0; p->rank == sender && local_rank < host_size(p, p->host);
         local_rank++) {
        int peer = member(p, p->host, local_rank);
        if (piece.count && peer != p->rank && peer != p->call->root)
            send_to(p, peer, (is_root ? input : output)(p, piece.offset), piece.count);
    }
}

static void pass_down(struct planner *p, const struct forest *forest, int tree,
                      const struct node *node)
{
    struct share own = piece_of(p, forest, p->local_rank, tree);
    bool is_root = p->rank == p->call->root;
    struct weft_place from = is_root ? input(p, own.offset) : output(p, own.offset);

    for (int i = 0; i < node->nchildren && own.count; i++)
        send_to(p, member(p, node->children[i], p->local_rank), from, own.count);
    for (int local_rank = 0; local_rank < host_size(p, p->host); local_rank++)
        if (member(p, p->host, local_rank) != p->call->root || !count_deputies(p, forest))
            spread(p, member(p, p->host, local_rank), piece_of(p, forest, local_rank, tree));
    for (int number = 0, count = count_deputies(p, forest); number < count; number++) {
        struct deputy deputy = deputy_of(p, forest, tree, number, count);
        spread(p, deputy.rank, deputy.part);
    }
}

/* Returns the greatest depth that this host has in any. */
static int find_nodes(const struct planner *p, const struct forest *forest, struct node nodes[])
{
    int deepest = 0;

    for (int tree = 0; tree < forest->trees; tree++) {
        nodes[tree] = node_in(p, forest, tree);
        deepest = MAX(deepest, nodes[tree].depth);
    }
    return deepest;
}

static void broadcast(struct planner *p, struct forest forest)
{
    struct node nodes[MAX_RADIX];
    int deepest = find_nodes(p, &forest, nodes);

    begin(p, &forest);
    for (p->stage = 0; p->stage <= deepest + 1; p->stage++) {
        for (int tree = 0; tree < forest.trees; tree++) {
            const struct node *node = &nodes[tree];
            struct share own = piece_of(p, &forest, p->local_rank, tree);

            p->chain = tree % forest.chains;
            if (p->stage == 0)
                brief_deputies(p, &forest, tree);
            if (p->stage == node->depth + 1)
                pass_down(p, &forest, tree, node);
            else if (p->stage == 0 && node->depth == 0)
                leave_root(p, &forest, tree);
            else if (p->stage == node->depth && own.count)
                recv_from(p, member(p, node->parent, p->local_rank), output(p, own.offset),
                          own.count);
        }
    }
}

void plan_broadcast_rails(struct planner *p)
{
    broadcast(p, forest_of(p));
}

void plan_broadcast_rails_medium(struct planner *p)
{
    broadcast(p, wide_trees(p));
}

void plan_broadcast_rails_short(struct planner *p)
{
    broadcast(p, wide_tree(p));
}

/* Reduce. The edge from a host of depth d is at stage -d. */

/** A tree's slots. Trees that share a chain have some each. */
struct tree_slots {
    int result, children, inputs, staging;
    int end;
};

static struct tree_slots slots_from(const struct planner *p, const struct forest *forest, int first)
{
    struct tree_slots slots = { .result = first, .children = first + 1 };

    slots.inputs = slots.children + forest->fan;
    slots.staging = slots.inputs + p->hosts->most - 1;
    slots.end = slots.staging + (inputs_travel_as_partials(p) ? forest->rails : 0);
    return slots;
}

static void collect(struct planner *p, const struct forest *forest, int tree,
                    const struct node *node, struct tree_slots slots)
{
    size_t count = piece_of(p, forest, p->local_rank, tree).count;

    for (int rail = 0; rail < forest->rails; rail++) {
        int leader = forest->first_rail + rail;
        struct share piece = piece_of(p, forest, leader, tree);
        if (leader != p->local_rank && piece.count)
            send_local_input(p, member(p, p->host, leader), piece,
                             slot_in(p, forest->slots, slots.staging + rail));
    }
    if (!count)
        return;
    receive_local_inputs(p, forest->slots, slots.inputs, count);
    for (int i = 0; i < node->nchildren; i++)
        recv_from(p, member(p, node->children[i], p->local_rank),
                  subtotal_at(p, slot_in(p, forest->slots, slots.children + i)), count);
}

static void pass_up(struct planner *p, const struct forest *forest, int tree,
                    const struct node *node, struct tree_slots slots)
{
    struct share own = piece_of(p, forest, p->local_rank, tree);
    struct sum sum = { .spare = spare_slot(p, 0), .count = own.count };
    struct weft_place result = slot_in(p, forest->slots, slots.result);
    bool is_root = p->rank == p->call->root;

    for (int rail = forest->first_rail; is_root && rail < forest->first_rail + forest->rails;
         rail++) {
        struct share piece = piece_of(p, forest, rail, tree);
        if (rail != p->local_rank && piece.count)
            recv_from(p, member(p, p->host, rail), output(p, piece.offset), piece.count);
    }
    if (!own.count)
        return;
    sum_add_local_inputs(p, &sum, forest->slots, slots.inputs, own);
    for (int i = 0; i < node->nchildren; i++)
        sum_add_subtotal(p, &sum, subtotal_at(p, slot_in(p, forest->slots, slots.children + i)));
    if (node->depth > 0)
        result = subtotal_at(p, result);
    sum_finish(p, &sum, is_root ? output(p, own.offset) : result);
    if (!is_root)
        send_to(p, node->depth ? member(p, node->parent, p->local_rank) : p->call->root, result,
                own.count);
}

static void reduce_to_root(struct planner *p, struct forest forest)
{
    struct node nodes[MAX_RADIX];
    int deepest = find_nodes(p, &forest, nodes);
    int per_tree = slots_from(p, &forest, 0).end;

    forest.slots = (struct slots){ .spares = sum_needs_spare(p, p->hosts->most + forest.fan),
                                   .count = per_tree * howmany(forest.trees, p->plan->max_chains) };
    begin(p, &forest);
    for (p->stage = -deepest - 1; p->stage <= 0; p->stage++) {
        for (int tree = 0; tree < forest.trees; tree++) {
            struct tree_slots slots = slots_from(p, &forest, tree / forest.chains * per_tree);

            p->chain = tree % forest.chains;
            if (p->stage == -nodes[tree].depth - 1)
                collect(p, &forest, tree, &nodes[tree], slots);
            else if (p->stage == -nodes[tree].depth)
                pass_up(p, &forest, tree, &nodes[tree], slots);
        }
    }
}

void plan_reduce_rails(struct planner *p)
{
    reduce_to_root(p, forest_of(p));
}

void plan_reduce_rails_medium(struct planner *p)
{
    reduce_to_root(p, wide_trees(p));
}

void plan_reduce_rails_short(struct planner *p)
{
    reduce_to_root(p, wide_tree(p));
}
