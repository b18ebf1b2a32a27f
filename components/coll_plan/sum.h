/*
 * Reductions across hosts, where the wire carries the call's own type. A level sums narrow floats
 * in fp32, and rounds the subtotal as it leaves. Subtotals of other types lose nothing.
 */
#ifndef WEFT_COLL_PLAN_SUM_H
#define WEFT_COLL_PLAN_SUM_H

#include "coll_plan/planner.h"

/** A reduction of any number of terms. Start it as all zero but for the spare. */
struct sum {
    struct weft_place spare; /* a wide slot for what has been added so far, if one step cannot do */
    size_t count;
    int nterms;
    struct weft_place terms[WEFT_MAX_GPU_OPERANDS];
    bool has_input, has_rounded;
};

/** An input is what a rank passed to the call; a subtotal has been through a reduction. */
void sum_add_input(struct planner *p, struct sum *sum, struct weft_place input);
void sum_add_subtotal(struct planner *p, struct sum *sum, struct weft_place subtotal);

/** Reduce the terms into the spare now, after which their places are free. */
void sum_fold(struct planner *p, struct sum *sum);
void sum_finish(struct planner *p, struct sum *sum, struct weft_place to);

/** Whether a sum of so many @p terms of both kinds uses its spare. */
bool sum_needs_spare(const struct planner *p, int terms);

/** @p place, as one that holds a subtotal. */
static inline struct weft_place subtotal_at(const struct planner *p, struct weft_place place)
{
    place.partial = weft_partial_size(p->call->type) == p->size;
    return place;
}

/**
 * The scratch of a chain in such a pass. The first places are wide, for spares. The others hold an
 * element of a message each.
 */
struct slots {
    int spares, count;
};

/** The widest element in a message. An input that its rank has scaled stays wide in its host. */
static inline size_t message_element_bytes(const struct planner *p)
{
    return inputs_travel_as_partials(p) ? weft_partial_size(p->call->type) : p->size;
}

static inline size_t slots_bytes(const struct planner *p, struct slots slots)
{
    return (size_t)slots.spares * weft_partial_size(p->call->type) +
           (size_t)slots.count * message_element_bytes(p);
}

static inline struct weft_place slot_in(const struct planner *p, struct slots slots, int number)
{
    slots.count = number;
    return (struct weft_place){ .buffer = WEFT_BUFFER_SCRATCH,
                                .offset = p->plan->slice * slots_bytes(p, slots) };
}

static inline struct weft_place spare_slot(const struct planner *p, int number)
{
    struct weft_place place = slot_in(p, (struct slots){ .spares = number }, 0);

    place.partial = true;
    return place;
}

/* Collecting the inputs of a host on the ranks that reduce them */

/** Send @p share of the input to a rank of this host. @p staging serves if it must be scaled. */
void send_local_input(struct planner *p, int peer, struct share share, struct weft_place staging);

/** Receive @p count elements from each other rank of this host, in slots from @p first on. */
void receive_local_inputs(struct planner *p, struct slots slots, int first, size_t count);

/** A stage later, add those and this rank's own @p share. */
void sum_add_local_inputs(struct planner *p, struct sum *sum, struct slots slots, int first,
                          struct share share);

/** The same two for subtotals. This rank's is at @p own. */
void receive_local_subtotals(struct planner *p, struct slots slots, int first, size_t count);
void sum_add_local_subtotals(struct planner *p, struct sum *sum, struct slots slots, int first,
                             struct weft_place own);

#endif
