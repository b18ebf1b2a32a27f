/* A source's steps: it stores its tokens at their targets, and sums what they leave there. */
#include <string.h>

#include "coll_moe/cpu/arithmetic.h"
#include "coll_moe/cpu/call.h"

static struct moe_entries entries_at(const struct moe_cpu_call *self,
                                     const struct moe_source *source, uint32_t place)
{
    return moe_entries_at(&self->call, self->buffers, source->rank, moe_target_at(place));
}

static weft_status route(struct moe_cpu_call *self, const struct moe_source *source, uint32_t token,
                         uint32_t *places)
{
    const struct moe_shape *shape = &self->call.shape;

    for (uint32_t k = 0; k < shape->top_k; k++) {
        int64_t id = moe_id_of(source, token, k);
        if (id < -1 || id >= shape->experts)
            return moe_refuse(self, (struct moe_fault){ MOE_BAD_ID, source->rank, token, id });
        if (source->is_own)
            self->handle.ids[token * shape->top_k + k] = (int32_t)id;
        uint32_t target = moe_target_of(shape, source, id);
        places[k] = MOE_NOWHERE;
        for (uint32_t earlier = 0; target != MOE_NOWHERE && earlier < k; earlier++) {
            if (moe_id_of(source, token, earlier) == id)
                return moe_refuse(self,
                                  (struct moe_fault){ MOE_REPEATED_ID, source->rank, token, id });
            if (moe_target_at(places[earlier]) == target)
                places[k] = places[earlier] | MOE_REPEAT;
        }
        if (target != MOE_NOWHERE && places[k] == MOE_NOWHERE)
            places[k] = target << MOE_SLOT_BITS | self->next[target]++;
    }
    return WEFT_OK;
}

/* The first entry is made from the token, and the others are copies of it. Returns their bytes. */
static size_t store_entries(const struct moe_cpu_call *self, const struct moe_source *source,
                            uint32_t token, const uint32_t *places)
{
    const struct moe_shape *shape = &self->call.shape;
    bool quantizes = source->is_own && self->call.format == WEFT_MOE_TO_FP8;
    uint32_t words = moe_note_words(shape, self->call.format);
    size_t bytes = moe_row_bytes(shape, self->call.format);
    const char *from = source->rows + (size_t)token * source->row_pitch;
    const uint32_t *first_note = NULL;
    size_t stored = 0;

    for (uint32_t k = 0; k < shape->top_k; k++) {
        if (moe_is_repeat(places[k]))
            continue;
        struct moe_entries entries = entries_at(self, source, places[k]);
        char *row = moe_row(entries, moe_slot_at(places[k]));
        uint32_t *note = moe_note(entries, moe_slot_at(places[k]));
        if (quantizes && !first_note) {
            moe_quantize(shape, (uint8_t *)row, (float *)note + MOE_NOTE_SCALES(shape), from);
            from = row;
        } else {
            memcpy(row, from, bytes);
        }
        if (first_note) {
            memcpy(note, first_note, words * sizeof(*note));
        } else {
            for (uint32_t word = 0; word < (quantizes ? MOE_NOTE_SCALES(shape) : words); word++)
                note[word] = moe_note_word(shape, source, token, word);
            first_note = note;
        }
        stored += bytes;
    }
    return stored;
}

static weft_status scatter(struct moe_cpu_call *self, const struct moe_source *source)
{
    const struct moe_shape *shape = &self->call.shape;

    if (!self->inner)
        memset(self->next, 0, (shape->members + shape->other_islands) * sizeof(*self->next));
    while (self->inner < source->count) {
        uint32_t token = self->inner++;
        uint32_t *places = source->places + (size_t)token * shape->top_k;
        weft_status status = route(self, source, token, places);
        if (status != WEFT_OK)
            return status;
        if (moe_has_done_enough(self, store_entries(self, source, token, places)))
            return WEFT_IN_PROGRESS;
    }
    for (uint32_t i = 0; i < shape->members; i++)
        moe_counts(shape, self->buffers[i])[source->rank] = self->next[i];
    self->inner = 0;
    return WEFT_OK;
}

weft_status moe_scatter_own(struct moe_cpu_call *self)
{
    struct moe_source source = moe_own_source(&self->call);

    return scatter(self, &source);
}

weft_status moe_scatter_relayed(struct moe_cpu_call *self)
{
    const struct moe_call *call = &self->call;

    for (; self->outer < call->shape.relayed_sources; self->outer++) {
        uint32_t link = call->shape.other_islands + self->outer;
        struct moe_source source =
            moe_relayed_source(call, link, (uint32_t)moe_box(call, link)->count);
        self->handle.relayed_counts[self->outer] = source.count;
        weft_status status = scatter(self, &source);
        if (status != WEFT_OK)
            return status;
    }
    return WEFT_OK;
}

static weft_status sum(struct moe_cpu_call *self, const struct moe_source *source)
{
    const struct moe_shape *shape = &self->call.shape;

    if (source->count > shape->max_tokens)
        return moe_refuse(self, (struct moe_fault){ .kind = MOE_BAD_HANDLE });
    while (self->inner < source->count) {
        size_t token = self->inner++;
        struct moe_terms terms;
        terms.count = 0;
        for (uint32_t k = 0; k < shape->top_k; k++) {
            uint32_t place = source->places[token * shape->top_k + k];
            if (!moe_is_valid_place(shape, place))
                return moe_refuse(self, (struct moe_fault){ .kind = MOE_BAD_HANDLE });
            uint32_t gradient = 0;
            if (place != MOE_NOWHERE) {
                struct moe_entries entries = entries_at(self, source, place);
                if (!moe_is_repeat(place))
                    moe_add_term(&terms, moe_row(entries, moe_slot_at(place)), 1);
                if (self->call.combine.returns_weights)
                    gradient = moe_note(entries, moe_slot_at(place))[MOE_NOTE_WEIGHTS(shape) + k];
            }
            if (self->call.combine.returns_weights)
                source->weights[token * source->weight_pitch + k] = gradient;
        }
        moe_sum_terms(shape, source->rows + token * source->row_pitch, &terms);
        if (moe_has_done_enough(self, (size_t)(terms.count + 1) * source->row_pitch))
            return WEFT_IN_PROGRESS;
    }
    self->inner = 0;
    return WEFT_OK;
}

weft_status moe_sum_own(struct moe_cpu_call *self)
{
    struct moe_source source = moe_own_source(&self->call);

    return sum(self, &source);
}

weft_status moe_sum_relayed(struct moe_cpu_call *self)
{
    const struct moe_call *call = &self->call;

    for (; self->outer < call->shape.relayed_sources; self->outer++) {
        struct moe_source source = moe_relayed_source(call, call->shape.other_islands + self->outer,
                                                      self->handle.relayed_counts[self->outer]);
        weft_status status = sum(self, &source);
        if (status != WEFT_OK)
            return status;
    }
    return WEFT_OK;
}
