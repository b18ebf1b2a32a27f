#include "exec/gpu/compile/plan_fusion.h"

#include <sys/param.h>

#define MAX_FUSED_SENDS 30 /* with 32 sources and a destination, they fit an instruction */

/** Steps from `first` up to `end`. */
struct span {
    size_t first, end;
};

/** Of one chain, which shares no memory with the others. */
struct analysis {
    const struct weft_kept_plan *kept;
    const struct weft_route *routes;
    struct weft_fused_step *fused;
    size_t *fed_by;
    const struct weft_task *task;
    const struct weft_fifos *fifos;
    struct span chain;
};

/* What the steps touch */

struct weft_range weft_range_of(const struct weft_kept_plan *kept, const struct weft_call *call,
                                const struct weft_place *place, size_t count)
{
    struct weft_range range = { .buffer = place->buffer, .begin = place->offset };

    if (place->buffer == WEFT_BUFFER_SCRATCH) {
        range.end = range.begin + weft_slice_bytes(kept, place, count);
        return range;
    }
    if (place->buffer != WEFT_BUFFER_WORKSPACE) {
        range.buffer = WEFT_BUFFER_SEND;
        range.begin += (uintptr_t)(place->buffer == WEFT_BUFFER_SEND ? call->send : call->recv);
    }
    range.end = range.begin + count * weft_type_size(call->type);
    return range;
}

static const struct weft_step *step_at(const struct analysis *self, size_t index)
{
    return &self->kept->steps.items[index].step;
}

static const struct weft_place *sources_of(const struct analysis *self, size_t index)
{
    return weft_step_sources(self->kept, &self->kept->steps.items[index]);
}

static struct weft_range range_at(const struct analysis *self, size_t index,
                                  const struct weft_place *place)
{
    return weft_range_of(self->kept, &self->task->call, place, step_at(self, index)->count);
}

/* Whether step @p a at its place and step @p b at its own mean the very same elements. */
static bool are_same(const struct analysis *self, size_t a, const struct weft_place *at_a, size_t b,
                     const struct weft_place *at_b)
{
    struct weft_range left = range_at(self, a, at_a);
    struct weft_range right = range_at(self, b, at_b);

    return step_at(self, a)->count == step_at(self, b)->count && left.buffer == right.buffer &&
           left.begin == right.begin && left.end == right.end;
}

static bool does_nothing(const struct analysis *self, size_t index)
{
    const struct weft_step *step = step_at(self, index);

    if (weft_step_is_transfer(step))
        return false;
    return !step->count || (step->kind == WEFT_STEP_COPY &&
                            are_same(self, index, &step->to, index, sources_of(self, index)));
}

static bool writes(const struct analysis *self, size_t index, struct weft_range range)
{
    const struct weft_step *step = step_at(self, index);

    return step->kind != WEFT_STEP_SEND &&
           weft_ranges_overlap(range_at(self, index, &step->to), range) &&
           !does_nothing(self, index);
}

/* How many of the step's sources overlap @p range. *source gets one of them. */
static int reads(const struct analysis *self, size_t index, struct weft_range range,
                 const struct weft_place **source)
{
    const struct weft_step *step = step_at(self, index);
    const struct weft_place *sources = sources_of(self, index);
    int count = 0;

    for (int i = 0; step->kind != WEFT_STEP_RECV && i < step->nfrom; i++) {
        if (weft_ranges_overlap(range_at(self, index, &sources[i]), range)) {
            *source = &sources[i];
            count++;
        }
    }
    return count && does_nothing(self, index) ? 0 : count;
}

static bool any_writes(const struct analysis *self, struct span steps, struct weft_range range)
{
    for (size_t i = steps.first; i < steps.end; i++)
        if (writes(self, i, range))
            return true;
    return false;
}

static bool any_reads(const struct analysis *self, struct span steps, struct weft_range range)
{
    const struct weft_place *source;

    for (size_t i = steps.first; i < steps.end; i++)
        if (reads(self, i, range, &source))
            return true;
    return false;
}

static bool is_sent_by(const struct analysis *self, size_t send, size_t producer)
{
    size_t each = self->fused[producer].next_send;

    while (each != WEFT_NO_STEP && each != send)
        each = self->fused[each].next_send;
    return each == send;
}

/* Whether @p reader, at its @p source, gets only what @p writer has put there. */
static bool reads_only_from(const struct weft_step *reader, const struct weft_place *source,
                            const struct weft_step *writer)
{
    return writer && source->offset == writer->to.offset && source->partial == writer->to.partial &&
           reader->count <= writer->count;
}

/* Whether a step after @p last_reader needs what @p producer has written to the scratch. */
static bool is_needed(const struct analysis *self, size_t producer, size_t last_reader)
{
    const struct weft_step *produced = step_at(self, producer);
    struct weft_range range = range_at(self, producer, &produced->to);
    const struct weft_step *overwriter = NULL; /* the latest step to write over the range's start */

    for (size_t i = last_reader; i < self->chain.end; i++) {
        const struct weft_step *step = step_at(self, i);
        const struct weft_place *source = NULL;
        bool is_served = i == last_reader || is_sent_by(self, i, producer);
        int count = is_served ? 0 : reads(self, i, range, &source);

        if (count > 1 || (count == 1 && !reads_only_from(step, source, overwriter)))
            return true;
        if (i == producer || !writes(self, i, range) || step->to.offset != produced->to.offset)
            continue;
        if (step->count >= produced->count && range_at(self, i, &step->to).end >= range.end)
            return false;
        overwriter = step;
    }
    return false;
}

/* Transfers that use the caller's buffers in place */

/*
 * The other end may write a receive's buffer at any time from the kernel's start, and may read a
 * send's up to the kernel's end. So the other steps must keep clear of it for that long.
 */
static void leave_in_place(const struct analysis *self, size_t index,
                           const struct weft_exposure exposures[2])
{
    const struct weft_step *step = step_at(self, index);
    const struct weft_place *place =
        weft_transfer_place(self->kept, &self->kept->steps.items[index]);
    struct weft_range range = range_at(self, index, place);
    struct weft_fused_step *fused = &self->fused[index];
    struct span earlier = { self->chain.first, index };
    struct span later = { index, self->chain.end };
    bool is_coherent = self->task->comm->accel.properties.is_coherent;
    bool sends = step->kind == WEFT_STEP_SEND;

    if (range.buffer != WEFT_BUFFER_SEND || self->routes[index].is_ll || !step->count ||
        !weft_is_exposed(self->task->comm, self->fifos, &exposures[place->buffer], step->peer,
                         sends, &fused->shift))
        return;
    bool is_unwritten = !any_writes(self, earlier, range);
    if (sends) {
        fused->in_place = (is_unwritten || is_coherent) && !any_writes(self, later, range);
        fused->header_goes_first = fused->in_place && is_unwritten;
    } else {
        fused->in_place = is_unwritten && !any_reads(self, earlier, range) &&
                          (is_coherent || !any_reads(self, later, range));
    }
}

/* Fusing */

static bool can_fuse(const struct analysis *self, size_t transfer)
{
    return self->routes[transfer].fills_one_slot && !self->routes[transfer].is_ll;
}

/* Let the instruction of @p producer write @p send too. False if it has no room. */
static bool attach(const struct analysis *self, size_t send, size_t producer)
{
    size_t *last = &self->fused[producer].next_send;

    for (int count = 1; *last != WEFT_NO_STEP; count++) {
        if (count == MAX_FUSED_SENDS)
            return false;
        last = &self->fused[*last].next_send;
    }
    *last = send;
    self->fused[send].timing = WEFT_NOWHERE;
    if (self->fused[producer].timing == WEFT_WITH_TRANSFERS)
        self->fused[producer].timing = WEFT_BEFORE_TRANSFERS;
    return true;
}

/* Whether the kernel can do the step as the LL lines of one source come in. */
static bool is_plain_sum(const struct analysis *self, size_t index)
{
    const struct weft_step *step = step_at(self, index);
    const struct weft_place *sources = sources_of(self, index);
    const size_t *fed_by = self->fed_by + self->kept->steps.items[index].first_from;
    weft_datatype type = self->task->call.type;

    if (step->kind != WEFT_STEP_REDUCE || step->nfrom != 2 || self->task->call.op != WEFT_SUM ||
        self->fused[index].next_send != WEFT_NO_STEP || fed_by[0] != WEFT_NO_STEP ||
        fed_by[1] != WEFT_NO_STEP)
        return false;
    if (type == WEFT_FLOAT16 || type == WEFT_BFLOAT16)
        return !step->to.partial && !sources[0].partial && !sources[1].partial;
    return type == WEFT_FLOAT32;
}

/* Whether the FIFO of @p receive has room for the messages of @p next_stage beside its own. */
static bool has_room_for(const struct analysis *self, size_t receive, struct span next_stage)
{
    for (size_t i = next_stage.first; i < next_stage.end; i++)
        if (step_at(self, i)->kind == WEFT_STEP_RECV && !can_fuse(self, i) &&
            self->routes[i].fifo.index == self->routes[receive].fifo.index)
            return false;
    return true;
}

/* Leave the data in its slot, if the first step to touch it in @p next_stage can take it there. */
static void defer_receive(const struct analysis *self, size_t index, struct span next_stage)
{
    const struct weft_place *to = &step_at(self, index)->to;
    struct weft_range range = range_at(self, index, to);
    bool is_ll = self->routes[index].is_ll;
    const struct weft_place *source = NULL;
    size_t user = next_stage.first;

    while (user < next_stage.end && !reads(self, user, range, &source) &&
           !writes(self, user, range))
        user++;
    if (user == next_stage.end || reads(self, user, range, &source) != 1 ||
        !are_same(self, index, to, user, source) || !has_room_for(self, index, next_stage) ||
        (is_ll && !is_plain_sum(self, user)))
        return;
    if (step_at(self, user)->kind == WEFT_STEP_SEND) {
        if (can_fuse(self, user))
            self->fused[index].timing = WEFT_IN_NEXT_STAGE;
    } else if (range.buffer == WEFT_BUFFER_SCRATCH && !is_needed(self, index, user)) {
        self->fed_by[source - self->kept->places.items] = index;
        self->fused[index].timing = WEFT_NOWHERE;
        self->fused[user].sums_ll = is_ll;
    }
}

/* Whether the step copies its source, and could as well write a send of @p stage with the same. */
static bool can_copy_for(const struct analysis *self, size_t index, size_t send)
{
    enum weft_step_kind kind = step_at(self, index)->kind;

    if (kind == WEFT_STEP_COPY)
        return !does_nothing(self, index);
    return kind == WEFT_STEP_SEND && index < send && can_fuse(self, index) &&
           self->fused[index].timing != WEFT_NOWHERE && !self->fused[index].in_place;
}

/* Have a send of @p stage written by the step that produces its data, or by one that reads it. */
static void fuse_send(const struct analysis *self, size_t send, struct span last_stage,
                      struct span stage)
{
    const struct weft_place *from = sources_of(self, send);
    struct weft_range range = range_at(self, send, from);

    for (size_t producer = send; producer-- > last_stage.first;) {
        if (!writes(self, producer, range))
            continue;
        if (producer < stage.first && self->fused[producer].timing != WEFT_IN_NEXT_STAGE)
            break; /* the data is in memory when the stage begins */
        bool is_still_arriving =
            producer >= stage.first && step_at(self, producer)->kind == WEFT_STEP_RECV;
        if (!is_still_arriving &&
            are_same(self, send, from, producer, &step_at(self, producer)->to))
            attach(self, send, producer);
        return;
    }
    for (size_t other = stage.first; other < stage.end && !self->fused[send].in_place; other++)
        if (can_copy_for(self, other, send) &&
            are_same(self, send, from, other, sources_of(self, other)) && attach(self, send, other))
            return;
}

/* LL lines come last, since a reduction can take them only if it writes no send. */
static void fuse_stage(const struct analysis *self, struct span last_stage, struct span stage)
{
    for (size_t i = last_stage.first; i < last_stage.end; i++)
        if (step_at(self, i)->kind == WEFT_STEP_RECV && can_fuse(self, i))
            defer_receive(self, i, stage);
    for (size_t i = stage.first; i < stage.end; i++)
        if (step_at(self, i)->kind == WEFT_STEP_SEND && can_fuse(self, i))
            fuse_send(self, i, last_stage, stage);
    for (size_t i = last_stage.first; i < last_stage.end; i++)
        if (step_at(self, i)->kind == WEFT_STEP_RECV && self->routes[i].is_ll &&
            self->routes[i].fills_one_slot)
            defer_receive(self, i, stage);
}

static void fuse_chain(const struct analysis *self, const struct weft_exposure exposures[2])
{
    struct span stage = { self->chain.first, self->chain.first };

    for (size_t i = self->chain.first; i < self->chain.end; i++) {
        bool is_transfer = weft_step_is_transfer(step_at(self, i));
        self->fused[i] = (struct weft_fused_step){
            .timing = is_transfer ? WEFT_WITH_TRANSFERS : WEFT_BEFORE_TRANSFERS,
            .next_send = WEFT_NO_STEP,
        };
        if (does_nothing(self, i))
            self->fused[i].timing = WEFT_NOWHERE;
        else if (is_transfer)
            leave_in_place(self, i, exposures);
    }
    while (stage.end < self->chain.end) {
        struct span last_stage = stage;
        stage = (struct span){ stage.end, weft_stage_end(self->kept, stage.end) };
        fuse_stage(self, last_stage, stage);
    }
    for (size_t i = self->chain.first; i < self->chain.end; i++) {
        const struct weft_step *step = step_at(self, i);
        self->fused[i].skips_store =
            self->fused[i].next_send != WEFT_NO_STEP && step->kind != WEFT_STEP_SEND &&
            step->to.buffer == WEFT_BUFFER_SCRATCH && !is_needed(self, i, i);
    }
}

weft_status weft_fuse(struct weft_fusion *fusion, const struct weft_routed_pass *pass,
                      const struct weft_task *task, const struct weft_fifos *fifos,
                      const struct weft_exposure exposures[2])
{
    const struct weft_kept_plan *kept = &pass->kept;

    if (!WEFT_RESERVE(fusion->steps, kept->steps.count) ||
        !WEFT_RESERVE(fusion->fed_by, kept->places.count))
        return weft_fail_memory();
    struct analysis self = { .kept = kept,
                             .routes = pass->routes.items,
                             .fused = fusion->steps.items,
                             .fed_by = fusion->fed_by.items,
                             .task = task,
                             .fifos = fifos };

    for (size_t i = 0; i < kept->places.count; i++)
        self.fed_by[i] = WEFT_NO_STEP;
    while (self.chain.end < kept->steps.count) {
        self.chain = (struct span){ self.chain.end, weft_chain_end(kept, self.chain.end) };
        fuse_chain(&self, exposures);
    }
    return WEFT_OK;
}

void weft_fusion_free(struct weft_fusion *fusion)
{
    free(fusion->steps.items);
    free(fusion->fed_by.items);
}
