#include "exec/gpu/compile/plan_fusion.h"

#include <sys/param.h>

#include "transfer/transfer.h"

#define MOST_FUSED_SENDS 31

struct analysis {
    struct weft_fusion *fusion;
    const struct weft_kept_plan *kept;
    const struct weft_kept_step *steps;
    struct weft_step_route *routes;
    size_t count;
    const struct weft_task *task;
    const struct weft_fifos *fifos;
};

struct weft_range weft_range_of(const struct weft_kept_plan *kept, const struct weft_call *call,
                                const struct weft_place *place, size_t count)
{
    if (place->buffer == WEFT_BUFFER_SCRATCH)
        return (struct weft_range){ place->offset,
                                    place->offset + weft_slice_bytes(kept, place, count), true };
    uintptr_t begin =
        (uintptr_t)(place->buffer == WEFT_BUFFER_SEND ? call->send : call->recv) + place->offset;
    return (struct weft_range){ begin, begin + count * weft_type_size(call->type), false };
}

size_t weft_stage_end(const struct weft_kept_plan *kept, size_t first)
{
    size_t end = first;

    while (end < kept->steps.count &&
           kept->steps.items[end].step.stage == kept->steps.items[first].step.stage)
        end++;
    return end;
}

int weft_by_key(const void *left, const void *right)
{
    const struct weft_ordered_step *a = left;
    const struct weft_ordered_step *b = right;

    return a->key != b->key ? (a->key < b->key ? -1 : 1) : a->index < b->index ? -1 : 1;
}

static struct weft_range range_at(const struct analysis *self, size_t step,
                                  const struct weft_place *place)
{
    return weft_range_of(self->kept, &self->task->call, place, self->steps[step].step.count);
}

static const struct weft_place *place_of(const struct analysis *self, size_t transfer)
{
    return weft_transfer_place(self->kept, &self->steps[transfer]);
}

/* Whether two steps mean the very same elements. */
static bool are_same(const struct analysis *self, size_t a, const struct weft_place *at_a, size_t b,
                     const struct weft_place *at_b)
{
    struct weft_range left = range_at(self, a, at_a);
    struct weft_range right = range_at(self, b, at_b);

    return self->steps[a].step.count == self->steps[b].step.count &&
           left.is_scratch == right.is_scratch && left.begin == right.begin &&
           left.end == right.end;
}

static bool is_idle(const struct analysis *self, size_t index)
{
    const struct weft_step *step = &self->steps[index].step;

    return !weft_step_is_transfer(step) &&
           (!step->count || (step->kind == WEFT_STEP_COPY &&
                             are_same(self, index, &step->to, index,
                                      weft_step_sources(self->kept, &self->steps[index]))));
}

static bool writes(const struct analysis *self, size_t index, struct weft_range range)
{
    const struct weft_step *step = &self->steps[index].step;

    return step->kind != WEFT_STEP_SEND &&
           weft_ranges_overlap(range_at(self, index, &step->to), range) && !is_idle(self, index);
}

/* How many of the step's sources overlap @p range; *last gets one of them. */
static int reads(const struct analysis *self, size_t index, struct weft_range range,
                 const struct weft_place **last)
{
    const struct weft_place *sources = weft_step_sources(self->kept, &self->steps[index]);
    int nfrom = self->steps[index].step.kind == WEFT_STEP_RECV ? 0 : self->steps[index].step.nfrom;
    int count = 0;

    for (int i = 0; i < nfrom; i++) {
        if (weft_ranges_overlap(range_at(self, index, &sources[i]), range)) {
            *last = &sources[i];
            count++;
        }
    }
    return count && is_idle(self, index) ? 0 : count;
}

static bool any_writes(const struct analysis *self, size_t first, size_t end,
                       struct weft_range range)
{
    while (first < end && !writes(self, first, range))
        first++;
    return first < end;
}

static bool any_reads(const struct analysis *self, size_t first, size_t end,
                      struct weft_range range)
{
    const struct weft_place *place;

    while (first < end && !reads(self, first, range, &place))
        first++;
    return first < end;
}

static bool is_sent_by(const struct analysis *self, size_t send, size_t producer)
{
    size_t each = self->routes[producer].next_send;

    while (each != WEFT_NO_STEP && each != send)
        each = self->routes[each].next_send;
    return each == send;
}

/*
 * Whether anything needs the scratch that step @p producer wrote, once step @p after has read its
 * own.
 */
static bool is_needed(const struct analysis *self, size_t producer, size_t after)
{
    const struct weft_step *made = &self->steps[producer].step;
    struct weft_range range = range_at(self, producer, &made->to);
    const struct weft_step *cover = NULL; /* the latest step to write over its start */

    for (size_t i = after; i < self->count; i++) {
        const struct weft_step *step = &self->steps[i].step;
        const struct weft_place *read = NULL;
        int count = i == after || is_sent_by(self, i, producer) ? 0 : reads(self, i, range, &read);
        if (count && (count > 1 || !cover || read->offset != cover->to.offset ||
                      read->partial != cover->to.partial || step->count > cover->count))
            return true;
        if (i == producer || !writes(self, i, range) || step->to.offset != made->to.offset)
            continue;
        if (step->count >= made->count && range_at(self, i, &step->to).end >= range.end)
            return false;
        cover = step;
    }
    return false;
}

/*
 * Long lines pay only where they go straight to the result, in a block that has one peer or one
 * direction to see to. The lines of several sources are reduced by way of scratch.
 */
static uint32_t max_ll_bytes(const struct weft_task *task)
{
    enum weft_collective collective = task->call.collective;
    bool has_root = weft_collective_has_root(collective);
    bool go_straight =
        weft_collective_reduces(collective) ? task->comm->layout.nranks == 2 : has_root;

    return go_straight ? 16 << 10 : 8 << 10;
}

/* The net's FIFOs go to the stage's peers in turn, nearest first. */
static void route_stage(const struct analysis *self, struct weft_ordered_step *order, size_t count)
{
    const struct weft_fifos *fifos = self->fifos;
    uint32_t blocks = (uint32_t)self->fusion->blocks;
    uint32_t net_fifos = weft_net_fifos_for(fifos, WEFT_TRAFFIC_COLLECTIVE, (int)blocks);
    uint32_t net_peers[2] = { 0, 0 };

    qsort(order, count, sizeof(*order), weft_by_key);
    for (size_t i = 0; i < count; i++) {
        const struct weft_step *step = &self->steps[order[i].index].step;
        struct weft_step_route *route = &self->routes[order[i].index];
        const struct weft_place *place = place_of(self, order[i].index);
        size_t bytes = weft_slice_bytes(self->kept, place, step->count);
        bool sends = step->kind == WEFT_STEP_SEND;

        route->is_net = fifos->peers[step->peer].path == WEFT_PATH_NET;
        struct weft_fifo_shape shape = route->is_net ? *fifos->net : *fifos->local;
        net_peers[sends] += route->is_net && (!i || order[i].key != order[i - 1].key);
        route->fifo = route->is_net
                          ? fifos->pools[WEFT_TRAFFIC_COLLECTIVE][sends].first +
                                (net_peers[sends] - 1) % net_fifos * blocks
                          : weft_local_fifo(fifos, step->peer, WEFT_TRAFFIC_COLLECTIVE, sends);
        route->piece = shape.data_bytes / (uint32_t)weft_element_size(self->kept, place);
        route->is_ll = !route->is_net && bytes <= MIN(shape.ll_bytes / 2, max_ll_bytes(self->task));
        route->can_fuse = step->count && bytes <= shape.data_bytes;
    }
    for (size_t i = 0; i < count; i++) {
        struct weft_step_route *route = &self->routes[order[i].index];
        for (size_t other = 0; other < count && route->can_fuse; other++)
            route->can_fuse = other == i || self->routes[order[other].index].fifo != route->fifo;
        route->can_sum = route->can_fuse && route->is_ll;
        route->can_fuse &= !route->is_ll;
    }
}

static void route_transfers(const struct analysis *self)
{
    struct weft_ordered_step *order = self->fusion->transfers.items;

    for (size_t first = 0, end; first < self->count; first = end) {
        size_t count = 0;
        end = weft_stage_end(self->kept, first);
        for (size_t i = first; i < end; i++) {
            const struct weft_step *step = &self->steps[i].step;
            bool sends = step->kind == WEFT_STEP_SEND;
            if (weft_step_is_transfer(step))
                order[count++] = (struct weft_ordered_step){
                    i, 2 * (uint64_t)weft_distance(&self->task->comm->layout, step->peer, sends) +
                           sends
                };
        }
        route_stage(self, order, count);
        order += count;
        self->fusion->transfers.count += count;
    }
}

/* The other end may use the buffer at any time from the kernel's start, or up to its end. */
static void leave_in_place(const struct analysis *self, size_t index,
                           const struct weft_exposure exposures[2])
{
    const struct weft_step *step = &self->steps[index].step;
    const struct weft_place *place = place_of(self, index);
    struct weft_range range = range_at(self, index, place);
    struct weft_step_route *route = &self->routes[index];
    bool is_coherent = self->task->comm->accel.properties.is_coherent;
    bool sends = step->kind == WEFT_STEP_SEND;

    if (range.is_scratch || route->is_ll || !step->count ||
        !weft_is_exposed(self->task->comm, self->fifos, &exposures[place->buffer], step->peer,
                         sends, &route->shift))
        return;
    bool is_fresh = !any_writes(self, 0, index, range);
    if (sends)
        route->in_place = (is_fresh || is_coherent) && !any_writes(self, index, self->count, range);
    else
        route->in_place = is_fresh && !any_reads(self, 0, index, range) &&
                          (is_coherent || !any_reads(self, index, self->count, range));
    route->header_goes_first = sends && route->in_place && is_fresh;
}

static bool attach(const struct analysis *self, size_t send, size_t producer)
{
    size_t *link = &self->routes[producer].next_send;

    for (int count = 0; *link != WEFT_NO_STEP; link = &self->routes[*link].next_send)
        if (++count == MOST_FUSED_SENDS - 1)
            return false;
    *link = send;
    self->routes[send].is_fused = true;
    self->routes[producer].is_local = !self->routes[producer].is_deferred;
    return true;
}

/* Whether the kernel can do the step as the lines of one source come in. */
static bool is_plain_sum(const struct analysis *self, size_t index)
{
    const struct weft_kept_step *kept = &self->steps[index];
    const struct weft_place *sources = weft_step_sources(self->kept, kept);
    const size_t *fed_by = self->fusion->fed_by.items + kept->first_from;
    weft_datatype type = self->task->call.type;

    if (kept->step.kind != WEFT_STEP_REDUCE || kept->step.nfrom != 2 ||
        self->task->call.op != WEFT_SUM || self->routes[index].next_send != WEFT_NO_STEP ||
        fed_by[0] != WEFT_NO_STEP || fed_by[1] != WEFT_NO_STEP)
        return false;
    return type == WEFT_FLOAT32 ||
           ((type == WEFT_FLOAT16 || type == WEFT_BFLOAT16) && !kept->step.to.partial &&
            !sources[0].partial && !sources[1].partial);
}

/* @p first and @p end bound the next stage. */
static void defer_receive(const struct analysis *self, size_t index, size_t first, size_t end)
{
    const struct weft_place *to = &self->steps[index].step.to;
    struct weft_range range = range_at(self, index, to);
    struct weft_step_route *route = &self->routes[index];
    const struct weft_place *read = NULL;
    size_t user = first;

    for (size_t i = first; i < end; i++)
        if (self->steps[i].step.kind == WEFT_STEP_RECV && self->routes[i].fifo == route->fifo &&
            !self->routes[i].can_fuse)
            return; /* the FIFO may not hold both stages */
    while (user < end && !reads(self, user, range, &read) && !writes(self, user, range))
        user++;
    if (user == end || reads(self, user, range, &read) != 1 ||
        !are_same(self, index, to, user, read))
        return;
    if (route->is_ll && !is_plain_sum(self, user))
        return;
    if (self->steps[user].step.kind == WEFT_STEP_SEND) {
        route->is_deferred = self->routes[user].can_fuse;
    } else if (range.is_scratch && !is_needed(self, index, user)) {
        self->fusion->fed_by.items[read - self->kept->places.items] = index;
        route->is_fused = true;
        self->routes[user].sums_ll = route->is_ll;
    }
}

/* @p before, @p first and @p end bound the last stage and the send's own. */
static void fuse_send(const struct analysis *self, size_t index, size_t before, size_t first,
                      size_t end)
{
    const struct weft_place *from = place_of(self, index);
    struct weft_range range = range_at(self, index, from);

    for (size_t producer = index; producer-- > before;) {
        if (!writes(self, producer, range))
            continue;
        bool is_here = producer < first ? self->routes[producer].is_deferred
                                        : self->steps[producer].step.kind != WEFT_STEP_RECV;
        if (is_here && are_same(self, index, from, producer, &self->steps[producer].step.to))
            attach(self, index, producer);
        if (is_here || producer >= first)
            return;
        break;
    }
    /* Or one that reads the same anyway. */
    for (size_t other = first; other < end && !self->routes[index].in_place; other++) {
        const struct weft_step_route *route = &self->routes[other];
        enum weft_step_kind kind = self->steps[other].step.kind;
        bool copies = kind == WEFT_STEP_COPY
                          ? !is_idle(self, other)
                          : kind == WEFT_STEP_SEND && other < index && route->can_fuse &&
                                !route->is_fused && !route->in_place;
        if (copies &&
            are_same(self, index, from, other,
                     weft_step_sources(self->kept, &self->steps[other])) &&
            attach(self, index, other))
            return;
    }
}

static void fuse_stages(const struct analysis *self)
{
    for (size_t before = 0, first = 0, end; first < self->count; before = first, first = end) {
        end = weft_stage_end(self->kept, first);
        for (size_t i = before; i < first; i++)
            if (self->steps[i].step.kind == WEFT_STEP_RECV && self->routes[i].can_fuse)
                defer_receive(self, i, first, end);
        for (size_t i = first; i < end; i++)
            if (self->steps[i].step.kind == WEFT_STEP_SEND && self->routes[i].can_fuse)
                fuse_send(self, i, before, first, end);
        for (size_t i = before; i < first; i++)
            if (self->steps[i].step.kind == WEFT_STEP_RECV && self->routes[i].can_sum)
                defer_receive(self, i, first, end);
    }
    for (size_t i = 0; i < self->count; i++)
        self->routes[i].skips_store = self->routes[i].next_send != WEFT_NO_STEP &&
                                      self->steps[i].step.kind != WEFT_STEP_SEND &&
                                      self->steps[i].step.to.buffer == WEFT_BUFFER_SCRATCH &&
                                      !is_needed(self, i, i);
}

weft_status weft_fuse(struct weft_fusion *fusion, const struct weft_task *task,
                      const struct weft_fifos *fifos, const struct weft_exposure exposures[2])
{
    const struct weft_kept_plan *kept = &fusion->kept;

    fusion->transfers.count = 0;
    if (!WEFT_RESERVE(fusion->routes, kept->steps.count) ||
        !WEFT_RESERVE(fusion->fed_by, kept->places.count) ||
        !WEFT_RESERVE(fusion->transfers, kept->steps.count))
        return weft_fail_memory();
    struct analysis self = {
        fusion, kept, kept->steps.items, fusion->routes.items, kept->steps.count, task, fifos
    };

    for (size_t i = 0; i < kept->places.count; i++)
        fusion->fed_by.items[i] = WEFT_NO_STEP;
    for (size_t i = 0; i < self.count; i++)
        self.routes[i] =
            (struct weft_step_route){ .is_fused = is_idle(&self, i),
                                      .is_local = !weft_step_is_transfer(&self.steps[i].step),
                                      .next_send = WEFT_NO_STEP };
    route_transfers(&self);
    for (size_t i = 0; i < self.count; i++)
        if (weft_step_is_transfer(&self.steps[i].step))
            leave_in_place(&self, i, exposures);
    fuse_stages(&self);
    return WEFT_OK;
}

void weft_fusion_free(struct weft_fusion *fusion)
{
    weft_plan_free(&fusion->kept);
    free(fusion->routes.items);
    free(fusion->fed_by.items);
    free(fusion->transfers.items);
}
