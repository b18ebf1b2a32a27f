/* The vocabulary that algorithms are written in. */
#ifndef WEFT_COLL_PLAN_PLANNER_H
#define WEFT_COLL_PLAN_PLANNER_H

#include <sys/param.h>
#include <weft/coll.h>

#include "coll_plan/hosts.h"

/* Peers that a rank exchanges with at a time, where it must reach them all. */
#define PLAN_FAN 8

/* The most ranks whose inputs one step reduces. */
#define PLAN_MAX_DIRECT_RANKS 32

struct planner {
    const struct hosts *hosts;
    struct weft_plan *plan;
    const struct weft_call *call;
    int rank, nranks;
    int host, local_rank;
    int radix;        /* the most hosts that exchange directly */
    size_t count;     /* the call's */
    size_t size;      /* of an element */
    size_t slot_size; /* of an element in the scratch, where reductions widen it */
    size_t grain;     /* elements that shares are multiples of, which keeps them aligned */
    bool on_host;     /* not on a GPU */
    int stage, chain; /* of the steps added next */
};

typedef void plan_algorithm(struct planner *p);

/* Of logarithmic depth, for small calls. */
plan_algorithm plan_all_reduce_doubling, plan_all_gather_bruck, plan_reduce_scatter_halving,
    plan_all_to_all_bruck, plan_broadcast_tree, plan_reduce_tree, plan_gather_tree,
    plan_scatter_tree, plan_barrier_dissemination;

/* Pipelined, moving each byte the fewest times. */
plan_algorithm plan_all_reduce_ring, plan_all_gather_ring, plan_reduce_scatter_ring,
    plan_all_reduce_direct, plan_reduce_scatter_direct, plan_all_to_all_pairwise,
    plan_broadcast_chain, plan_reduce_chain, plan_gather_linear, plan_scatter_linear;

/* For a few GPUs, which talk to all the others at once. */
plan_algorithm plan_all_reduce_one_shot, plan_all_gather_direct, plan_broadcast_linear,
    plan_broadcast_direct, plan_reduce_linear, plan_reduce_direct;

/* Reducing from rank 0 on, for any number of ranks. */
plan_algorithm plan_all_reduce_ordered, plan_reduce_scatter_ordered, plan_reduce_ordered;

/* Within each host and along each rail, in few hops. */
plan_algorithm plan_all_reduce_rails, plan_all_reduce_rails_medium, plan_all_reduce_rails_short,
    plan_reduce_scatter_rails, plan_reduce_scatter_levels, plan_all_gather_rails,
    plan_all_gather_levels, plan_broadcast_rails, plan_broadcast_rails_medium,
    plan_broadcast_rails_short, plan_reduce_rails, plan_reduce_rails_medium,
    plan_reduce_rails_short, plan_all_to_all_rails, plan_all_to_all_bundled, plan_gather_rails,
    plan_scatter_rails;

/* The same, with each rail of a host talking to other hosts. */
plan_algorithm plan_all_reduce_agents, plan_reduce_scatter_agents, plan_all_gather_agents,
    plan_all_to_all_agents, plan_gather_agents, plan_scatter_agents;

/* Ranks */

static inline int host_size(const struct planner *p, int host)
{
    return p->hosts->first[host + 1] - p->hosts->first[host];
}

static inline int member(const struct planner *p, int host, int local_rank)
{
    return p->hosts->members[p->hosts->first[host] + local_rank];
}

static inline int local_rank_of(const struct planner *p, int rank)
{
    int local_rank = 0;
    while (member(p, p->hosts->of[rank], local_rank) != rank)
        local_rank++;
    return local_rank;
}

static inline int wrap(const struct planner *p, int rank)
{
    return (rank % p->nranks + p->nranks) % p->nranks;
}

/** This rank's number if the root were 0, and the rank that has such a number. */
static inline int from_root(const struct planner *p)
{
    return wrap(p, p->rank - p->call->root);
}

static inline int past_root(const struct planner *p, int distance)
{
    return wrap(p, p->call->root + distance);
}

/** The largest power of two that is at most @p number. */
static inline int power_of_two_in(int number)
{
    return 1 << (31 - __builtin_clz((unsigned)number));
}

/* Places. Offsets are in elements. */

static inline struct weft_place input(const struct planner *p, size_t offset)
{
    return (struct weft_place){ WEFT_BUFFER_SEND, false, offset * p->size };
}

static inline struct weft_place output(const struct planner *p, size_t offset)
{
    return (struct weft_place){ WEFT_BUFFER_RECV, false, offset * p->size };
}

static inline struct weft_place scratch(const struct planner *p, size_t offset)
{
    return (struct weft_place){ WEFT_BUFFER_SCRATCH, false, offset * p->size };
}

static inline struct weft_place partials(const struct planner *p, size_t offset)
{
    return (struct weft_place){ WEFT_BUFFER_SCRATCH, true,
                                offset * weft_partial_size(p->call->type) };
}

static inline struct weft_place shifted(const struct planner *p, struct weft_place place,
                                        size_t elements)
{
    place.offset += elements * p->size;
    return place;
}

/** The elements in @p count blocks of the call's size. */
static inline size_t blocks(const struct planner *p, int count)
{
    return (size_t)count * p->count;
}

/** False if the pass's steps are not wanted. */
static inline bool begin_pass(struct planner *p, struct weft_pass pass)
{
    p->stage = p->chain = 0;
    return p->plan->begin_pass(p->plan, &pass);
}

/** Cut the plan into slices, and the scratch into @p slots of one slice each. */
static inline void pipeline(struct planner *p, int slots)
{
    size_t bytes = MIN(p->plan->message_bytes, p->plan->scratch_bytes / (size_t)MAX(slots, 1));

    bytes -= bytes > 64 ? bytes % 64 : 0;
    p->plan->slice = bytes / MAX(p->slot_size, 1);
}

/**
 * The same, for steps of up to @p count elements with all other ranks at once. Across hosts, the
 * core can then make long messages of the slices.
 */
static inline void pipeline_with_all(struct planner *p, int slots, size_t count)
{
    bool sends_partials = p->call->op == WEFT_PRE_MUL_SUM;

    if (p->hosts->count == 1) {
        pipeline(p, slots);
        return;
    }
    p->slot_size = sends_partials ? p->slot_size : p->size;
    begin_pass(p, (struct weft_pass){ .count = count,
                                      .chains = 1,
                                      .peers = p->nranks - p->hosts->fewest,
                                      .element_bytes = p->slot_size,
                                      .scratch_bytes = (size_t)slots * p->slot_size });
}

/*
 * Of two ranks, neither passes a broadcast on, so short slices would overlap nothing. On the host
 * each costs a system call and, over TCP, a last packet that is nearly empty.
 */
static inline void pipeline_broadcast(struct planner *p)
{
    pipeline(p, 0);
    if (p->nranks == 2 && p->on_host)
        p->plan->slice = MAX(p->plan->slice, p->plan->scratch_bytes / p->size);
}

static inline struct weft_place slot(const struct planner *p, int number, bool partial)
{
    return (struct weft_place){ WEFT_BUFFER_SCRATCH, partial,
                                (size_t)number * p->plan->slice * p->slot_size };
}

/* Steps */

static inline void add_step(struct planner *p, struct weft_step step)
{
    step.stage = p->stage;
    step.chain = p->chain;
    p->plan->add(p->plan, &step);
}

static inline void send_to(struct planner *p, int peer, struct weft_place from, size_t count)
{
    add_step(p,
             (struct weft_step){
                 .kind = WEFT_STEP_SEND, .peer = peer, .nfrom = 1, .count = count, .from = &from });
}

static inline void recv_from(struct planner *p, int peer, struct weft_place to, size_t count)
{
    add_step(p,
             (struct weft_step){ .kind = WEFT_STEP_RECV, .peer = peer, .count = count, .to = to });
}

static inline void copy(struct planner *p, struct weft_place to, struct weft_place from,
                        size_t count)
{
    add_step(p, (struct weft_step){
                    .kind = WEFT_STEP_COPY, .nfrom = 1, .count = count, .to = to, .from = &from });
}

static inline void reduce(struct planner *p, struct weft_place to, int nfrom,
                          const struct weft_place *from, size_t count)
{
    add_step(
        p, (struct weft_step){
               .kind = WEFT_STEP_REDUCE, .nfrom = nfrom, .count = count, .to = to, .from = from });
}

static inline void reduce_one(struct planner *p, struct weft_place to, struct weft_place from,
                              size_t count)
{
    reduce(p, to, 1, &from, count);
}

static inline void reduce_two(struct planner *p, struct weft_place to, struct weft_place left,
                              struct weft_place right, size_t count)
{
    reduce(p, to, 2, (struct weft_place[]){ left, right }, count);
}

/** Bring the input's blocks into the scratch, this rank's first, perhaps as partial results. */
static inline void rotate_in(struct planner *p, bool partial)
{
    size_t before = blocks(p, p->rank);
    size_t after = blocks(p, p->nranks - p->rank);

    if (partial) {
        reduce_one(p, partials(p, 0), input(p, before), after);
        reduce_one(p, partials(p, after), input(p, 0), before);
    } else {
        copy(p, scratch(p, 0), input(p, before), after);
        copy(p, scratch(p, after), input(p, 0), before);
    }
}

/** The reverse, into the output. */
static inline void rotate_out(struct planner *p)
{
    size_t before = blocks(p, p->rank);
    size_t after = blocks(p, p->nranks - p->rank);

    copy(p, output(p, before), scratch(p, 0), after);
    copy(p, output(p, 0), scratch(p, after), before);
}

/** An input can travel as it is, unless it needs a scalar that only its own rank has. */
static inline bool inputs_travel_as_partials(const struct planner *p)
{
    return p->call->op == WEFT_PRE_MUL_SUM;
}

static inline void send_input(struct planner *p, int peer, struct weft_place from, int spare_slot,
                              size_t count)
{
    if (inputs_travel_as_partials(p)) {
        reduce_one(p, slot(p, spare_slot, true), from, count);
        from = slot(p, spare_slot, true);
    }
    send_to(p, peer, from, count);
}

/* Shares: what each rank reduces in a reduce-scatter, alone or as half of an all-reduce. */

struct share {
    size_t offset, count;
};

/** Part @p index of @p whole. The first parts are the longer ones. */
static inline struct share split(const struct planner *p, struct share whole, int index, int parts)
{
    size_t grains = howmany(whole.count, p->grain);
    size_t each = grains / (size_t)parts;
    size_t longer = grains % (size_t)parts;
    size_t before = (size_t)index * each + MIN((size_t)index, longer);
    size_t offset = MIN(before * p->grain, whole.count);

    return (struct share){ whole.offset + offset, MIN((each + ((size_t)index < longer)) * p->grain,
                                                      whole.count - offset) };
}

static inline size_t longest_part(const struct planner *p, size_t count, int parts)
{
    return split(p, (struct share){ .count = count }, 0, parts).count;
}

static inline struct share part_of(const struct planner *p, int index, int parts)
{
    return split(p, (struct share){ .count = p->count }, index, parts);
}

/** Of the hosts from @p first up to @p end, if the ranks are numbered host by host. */
static inline struct share blocks_of_hosts(const struct planner *p, int first, int end)
{
    return (struct share){ blocks(p, p->hosts->first[first]),
                           blocks(p, p->hosts->first[end] - p->hosts->first[first]) };
}

/** Of an uneven call's input or output. */
static inline struct share uneven_block(const size_t *counts, const size_t *displs, int rank)
{
    return (struct share){ counts[rank] ? displs[rank] : 0, counts[rank] };
}

static inline struct share share_of(const struct planner *p, int rank)
{
    size_t index = (size_t)wrap(p, rank);

    if (p->call->send_counts)
        return uneven_block(p->call->send_counts, p->call->send_displs, (int)index);
    if (p->call->collective != WEFT_ALL_REDUCE)
        return (struct share){ index * p->count, p->count };
    return part_of(p, (int)index, p->nranks);
}

static inline struct weft_place own_result(const struct planner *p)
{
    return output(p, p->call->collective == WEFT_ALL_REDUCE ? share_of(p, p->rank).offset : 0);
}

#endif
