/* The steps that move entries between this rank's buffer and the layout that the caller wants. */
#include <string.h>

#include "coll_moe/cpu/arithmetic.h"
#include "coll_moe/cpu/call.h"

/** What is done with one entry. It adds the bytes that it has moved to *bytes. */
typedef weft_status entry_action(struct moe_cpu_call *self, uint32_t source, uint32_t slot,
                                 size_t *bytes);

static weft_status refuse_handle(const struct moe_cpu_call *self)
{
    return moe_refuse(self, (struct moe_fault){ .kind = MOE_BAD_HANDLE });
}

static weft_status for_each_entry(struct moe_cpu_call *self, entry_action *action)
{
    for (; self->outer < self->call.shape.nranks; self->outer++, self->inner = 0) {
        if (self->handle.counts[self->outer] > self->call.shape.max_tokens)
            return refuse_handle(self);
        while (self->inner < self->handle.counts[self->outer]) {
            size_t bytes = 0;
            weft_status status = action(self, self->outer, self->inner++, &bytes);
            if (status != WEFT_OK)
                return status;
            if (moe_has_done_enough(self, bytes))
                return WEFT_IN_PROGRESS;
        }
    }
    return WEFT_OK;
}

static struct moe_entries region_of(const struct moe_cpu_call *self, uint32_t source)
{
    return moe_region(&self->call.shape, self->own, source);
}

static uint32_t *positions_of(const struct moe_cpu_call *self, uint32_t source, uint32_t slot)
{
    const struct moe_shape *shape = &self->call.shape;

    return self->handle.positions + ((size_t)source * shape->max_tokens + slot) * shape->top_k;
}

/* Dispatch */

static weft_status count_for_experts(struct moe_cpu_call *self, uint32_t source, uint32_t slot,
                                     size_t *bytes)
{
    const struct moe_shape *shape = &self->call.shape;
    const uint32_t *note = moe_note(region_of(self, source), slot);

    for (uint32_t k = 0; k < shape->top_k; k++) {
        uint32_t expert = moe_local_expert(shape, note[k]);
        if (expert != MOE_NOWHERE)
            self->next[expert]++;
    }
    *bytes += shape->top_k * sizeof(*note);
    return WEFT_OK;
}

static void mark_unused(const struct moe_call *call, uint32_t first, uint32_t end)
{
    size_t at = (size_t)first * call->shape.top_k;

    end = end < call->rows ? end : call->rows;
    if (first >= end || weft_moe_is_by_expert(call->layout))
        return;
    size_t bytes = (size_t)(end - first) * call->shape.top_k * sizeof(int32_t);
    if (call->dispatch.row_ids)
        memset(call->dispatch.row_ids + at, 0xff, bytes);
    if (call->dispatch.row_weights)
        memset(call->dispatch.row_weights + at, 0, bytes);
}

weft_status moe_lay_out_groups(struct moe_cpu_call *self)
{
    const struct moe_call *call = &self->call;
    size_t count_bytes = call->shape.nranks * sizeof(uint32_t);
    bool is_by_expert = weft_moe_is_by_expert(call->layout);
    uint32_t start = 0;

    if (!self->outer && !self->inner) {
        memcpy(self->handle.counts, moe_counts(&call->shape, self->own), count_bytes);
        memset(self->next, 0, call->groups * sizeof(*self->next));
    }
    weft_status status = is_by_expert ? for_each_entry(self, count_for_experts) : WEFT_OK;
    if (status != WEFT_OK)
        return status;
    for (uint32_t group = 0; group < call->groups; group++) {
        uint32_t count = is_by_expert ? self->next[group] : self->handle.counts[group];
        uint32_t next_start = moe_next_start(call, start, count);
        if (call->dispatch.counts)
            call->dispatch.counts[group] = (int32_t)count;
        if (call->dispatch.offsets)
            call->dispatch.offsets[group] = (int32_t)start;
        if (!is_by_expert)
            self->handle.starts[group] = start;
        mark_unused(call, start + count, next_start);
        self->next[group] = start;
        start = next_start;
    }
    mark_unused(call, start, call->rows);
    if (call->dispatch.offsets)
        call->dispatch.offsets[call->groups] = (int32_t)start;
    self->rows_needed = start;
    return WEFT_OK;
}

/* Give the entry the next row of @p group. */
static weft_status fill_row(struct moe_cpu_call *self, uint32_t source, uint32_t slot,
                            uint32_t group, size_t *bytes)
{
    const struct moe_call *call = &self->call;
    const struct moe_shape *shape = &call->shape;
    const uint32_t *note = moe_note(region_of(self, source), slot);
    size_t row_bytes = moe_row_bytes(shape, call->format);
    size_t row = self->next[group]++;

    if (row >= moe_group_limit(call, group))
        return moe_refuse(self, (struct moe_fault){ MOE_OVER_CAPACITY, source,
                                                    note[MOE_NOTE_TOKEN(shape)], call->capacity });
    if (call->format != WEFT_MOE_PLAIN)
        memcpy(call->dispatch.row_scales + row * shape->scales, note + MOE_NOTE_SCALES(shape),
               shape->scales * sizeof(float));
    if (call->is_in_place)
        return WEFT_OK;
    memcpy((char *)call->dispatch.rows + row * row_bytes, moe_row(region_of(self, source), slot),
           row_bytes);
    *bytes += row_bytes;
    return WEFT_OK;
}

static weft_status deliver_by_rank(struct moe_cpu_call *self, uint32_t source, uint32_t slot,
                                   size_t *bytes)
{
    const struct weft_moe_dispatch *dispatch = &self->call.dispatch;
    const struct moe_shape *shape = &self->call.shape;
    const uint32_t *note = moe_note(region_of(self, source), slot);
    size_t at = (size_t)self->next[source] * shape->top_k;

    weft_status status = fill_row(self, source, slot, source, bytes);
    for (uint32_t k = 0; status == WEFT_OK && k < shape->top_k; k++) {
        uint32_t expert = moe_local_expert(shape, note[k]);
        uint32_t weight = expert == MOE_NOWHERE ? 0 : note[MOE_NOTE_WEIGHTS(shape) + k];
        if (dispatch->row_ids)
            dispatch->row_ids[at + k] = (int32_t)expert;
        if (dispatch->row_weights)
            memcpy(&dispatch->row_weights[at + k], &weight, sizeof(weight));
    }
    return status;
}

static weft_status deliver_by_expert(struct moe_cpu_call *self, uint32_t source, uint32_t slot,
                                     size_t *bytes)
{
    const struct moe_shape *shape = &self->call.shape;
    const uint32_t *note = moe_note(region_of(self, source), slot);
    uint32_t *positions = positions_of(self, source, slot);
    float *weights = self->call.dispatch.row_weights;

    for (uint32_t k = 0; k < shape->top_k; k++) {
        uint32_t expert = moe_local_expert(shape, note[k]);
        positions[k] = expert == MOE_NOWHERE ? MOE_NOWHERE : self->next[expert];
        if (expert == MOE_NOWHERE)
            continue;
        weft_status status = fill_row(self, source, slot, expert, bytes);
        if (status != WEFT_OK)
            return status;
        if (weights)
            memcpy(&weights[positions[k]], &note[MOE_NOTE_WEIGHTS(shape) + k], sizeof(float));
    }
    return WEFT_OK;
}

weft_status moe_deliver(struct moe_cpu_call *self)
{
    weft_status status = for_each_entry(
        self, weft_moe_is_by_expert(self->call.layout) ? deliver_by_expert : deliver_by_rank);

    if (status != WEFT_OK)
        return status;
    if (self->rows_needed > self->call.rows)
        return moe_refuse(
            self, (struct moe_fault){ .kind = MOE_NO_ROOM_TO_ALIGN, .value = self->rows_needed });
    *self->handle.stamp = self->call.stamp;
    return WEFT_OK;
}

/* Combine */

static weft_status collect_by_rank(struct moe_cpu_call *self, uint32_t source, uint32_t slot,
                                   size_t *bytes)
{
    const struct moe_call *call = &self->call;
    const struct moe_shape *shape = &call->shape;
    struct moe_entries region = region_of(self, source);
    size_t row = (size_t)self->handle.starts[source] + slot;

    if (row >= call->rows)
        return refuse_handle(self);
    if (call->combine.returns_weights)
        memcpy(moe_note(region, slot) + MOE_NOTE_WEIGHTS(shape),
               call->combine.row_weight_gradients + row * shape->top_k,
               shape->top_k * sizeof(float));
    if (call->is_in_place)
        return WEFT_OK;
    memcpy(moe_row(region, slot), (const char *)call->combine.rows + row * region.row_pitch,
           region.row_pitch);
    *bytes += region.row_pitch;
    return WEFT_OK;
}

static weft_status collect_by_expert(struct moe_cpu_call *self, uint32_t source, uint32_t slot,
                                     size_t *bytes)
{
    const struct weft_moe_combine *combine = &self->call.combine;
    const struct moe_shape *shape = &self->call.shape;
    struct moe_entries region = region_of(self, source);
    const uint32_t *positions = positions_of(self, source, slot);
    struct moe_terms terms;

    terms.count = 0;
    for (uint32_t k = 0; k < shape->top_k; k++) {
        size_t row = positions[k];
        if (row == MOE_NOWHERE)
            continue;
        if (row >= self->call.rows)
            return refuse_handle(self);
        moe_add_term(&terms, (const char *)combine->rows + row * region.row_pitch,
                     combine->row_weights ? combine->row_weights[row] : 1);
        if (combine->returns_weights)
            memcpy(moe_note(region, slot) + MOE_NOTE_WEIGHTS(shape) + k,
                   &combine->row_weight_gradients[row], sizeof(float));
    }
    moe_sum_terms(shape, moe_row(region, slot), &terms);
    *bytes += (size_t)terms.count * region.row_pitch;
    return WEFT_OK;
}

weft_status moe_collect(struct moe_cpu_call *self)
{
    return for_each_entry(self, weft_moe_is_by_expert(self->call.layout) ? collect_by_expert
                                                                         : collect_by_rank);
}
