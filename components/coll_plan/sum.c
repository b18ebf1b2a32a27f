#include "coll_plan/sum.h"

/* A step scales all its narrow sources or none, so inputs and subtotals then need one each. */
static bool must_keep_apart(const struct planner *p)
{
    return weft_partial_size(p->call->type) > p->size &&
           (p->call->op == WEFT_AVG || p->call->op == WEFT_PRE_MUL_SUM);
}

bool sum_needs_spare(const struct planner *p, int terms)
{
    return must_keep_apart(p) || terms > WEFT_MAX_GPU_OPERANDS;
}

void sum_finish(struct planner *p, struct sum *sum, struct weft_place to)
{
    add_step(p, (struct weft_step){ .kind = WEFT_STEP_REDUCE,
                                    .nfrom = sum->nterms,
                                    .count = sum->count,
                                    .to = to,
                                    .from = sum->terms,
                                    .is_scaled = !sum->has_input });
    sum->nterms = 0;
    sum->has_input = sum->has_rounded = false;
}

void sum_fold(struct planner *p, struct sum *sum)
{
    sum_finish(p, sum, sum->spare);
    sum->terms[sum->nterms++] = sum->spare;
}

void sum_add_input(struct planner *p, struct sum *sum, struct weft_place input)
{
    bool is_unscaled = !input.partial;

    if (sum->nterms == WEFT_MAX_GPU_OPERANDS ||
        (is_unscaled && sum->has_rounded && must_keep_apart(p)))
        sum_fold(p, sum);
    sum->terms[sum->nterms++] = input;
    sum->has_input |= is_unscaled;
}

void sum_add_subtotal(struct planner *p, struct sum *sum, struct weft_place subtotal)
{
    if (sum->nterms == WEFT_MAX_GPU_OPERANDS || (sum->has_input && must_keep_apart(p)))
        sum_fold(p, sum);
    sum->terms[sum->nterms++] = subtotal;
    sum->has_rounded |= !subtotal.partial;
}

void send_local_input(struct planner *p, int peer, struct share share, struct weft_place staging)
{
    struct weft_place from = input(p, share.offset);

    if (inputs_travel_as_partials(p)) {
        staging.partial = true;
        reduce_one(p, staging, from, share.count);
        from = staging;
    }
    send_to(p, peer, from, share.count);
}

static struct weft_place local_slot(const struct planner *p, struct slots slots, int first,
                                    int local_rank)
{
    return slot_in(p, slots, first + local_rank - (local_rank > p->local_rank));
}

static struct weft_place input_at(const struct planner *p, struct weft_place place)
{
    place.partial = inputs_travel_as_partials(p);
    return place;
}

/* Says whether a place holds partials. */
typedef struct weft_place place_marker(const struct planner *p, struct weft_place place);

static void receive_local(struct planner *p, struct slots slots, int first, size_t count,
                          place_marker *mark)
{
    for (int local_rank = 0; local_rank < host_size(p, p->host); local_rank++)
        if (local_rank != p->local_rank)
            recv_from(p, member(p, p->host, local_rank),
                      mark(p, local_slot(p, slots, first, local_rank)), count);
}

void receive_local_inputs(struct planner *p, struct slots slots, int first, size_t count)
{
    receive_local(p, slots, first, count, input_at);
}

void sum_add_local_inputs(struct planner *p, struct sum *sum, struct slots slots, int first,
                          struct share share)
{
    for (int local_rank = 0; local_rank < host_size(p, p->host); local_rank++)
        sum_add_input(p, sum,
                      local_rank == p->local_rank
                          ? input(p, share.offset)
                          : input_at(p, local_slot(p, slots, first, local_rank)));
}

void receive_local_subtotals(struct planner *p, struct slots slots, int first, size_t count)
{
    receive_local(p, slots, first, count, subtotal_at);
}

void sum_add_local_subtotals(struct planner *p, struct sum *sum, struct slots slots, int first,
                             struct weft_place own)
{
    for (int local_rank = 0; local_rank < host_size(p, p->host); local_rank++)
        sum_add_subtotal(p, sum,
                         local_rank == p->local_rank
                             ? own
                             : subtotal_at(p, local_slot(p, slots, first, local_rank)));
}
