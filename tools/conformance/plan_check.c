#include "conformance/plan_check.h"

#include <limits.h>
#include <stdio.h>
#include <sys/param.h>

#include "conformance/check.h"

#define UNORDERED (-1)
#define TURN_MASK 0xfffffff

const char plan_too_large[] = "it is too large to simulate";

struct value {
    uint64_t fingerprint; /* 0 until something is written */
    int16_t low, high;    /* it is those ranks' inputs, folded from the left; or UNORDERED */
    uint32_t lent : 28;   /* the latest turn in which a transfer had it */
    uint32_t being_written : 1, partial : 1;
    uint32_t part : 2; /* a partial result that is wider than an element takes several cells */
};

struct place {
    uint32_t buffer : 2, partial : 1, index : 29;
};

/* Small, since 4,096 ranks have a hundred million of them. */
struct step {
    int32_t stage;
    uint32_t count, first_place; /* the destination, then the sources */
    uint16_t peer;
    uint8_t kind : 7, matched : 1, nfrom;
};

struct rank_plan {
    struct weft_plan plan; /* first, so that add() can find the rest */
    struct step *steps;
    struct place *places;
    size_t nsteps, nplaces, step_room, place_room;
    size_t begin, end; /* the steps of the current stage */
    struct value *buffers[3];
    size_t lengths[3];
};

static struct {
    const struct plan_case *subject;
    struct rank_plan *ranks;
    int nranks;
    uint32_t turn;
    size_t size;          /* of an element */
    size_t cell;          /* in elements; all other counts and indices are in cells */
    size_t partial_width; /* cells that a cell's worth of partial results takes */
    size_t count, start, slice;
    char fault[256];
} run;

static void fault(int rank, const struct step *step, const char *what)
{
    if (!*run.fault)
        snprintf(run.fault, sizeof(run.fault), step ? "rank %d %s at stage %d" : "rank %d %s", rank,
                 what, step ? step->stage : 0);
}

static void *grown(void *items, size_t needed, size_t *room, size_t size)
{
    if (needed > *room)
        items = realloc(items, (*room = 2 * needed) * size);
    REQUIRE(items);
    return items;
}

static void divide_cell(size_t elements)
{
    while (run.cell != 1 && elements) {
        size_t rest = run.cell % elements;
        run.cell = elements;
        elements = rest;
    }
}

static void measure(struct weft_plan *plan, const struct weft_step *step)
{
    (void)plan;
    divide_cell(step->count);
    divide_cell(step->to.offset / run.size);
    for (int i = 0; i < step->nfrom; i++)
        divide_cell(step->from[i].offset / run.size);
}

static void add(struct weft_plan *plan, const struct weft_step *step)
{
    struct rank_plan *self = (struct rank_plan *)plan;
    int rank = (int)(self - run.ranks);
    struct step kept = { step->stage,
                         (uint32_t)MIN(step->count / run.cell, UINT32_MAX),
                         (uint32_t)self->nplaces,
                         (uint16_t)step->peer,
                         step->kind & 3,
                         0,
                         (uint8_t)step->nfrom };

    if (self->nsteps && step->stage < self->steps[self->nsteps - 1].stage)
        fault(rank, &kept, "adds a step out of order");
    if (step->kind <= WEFT_STEP_RECV &&
        (step->peer < 0 || step->peer >= run.nranks || step->peer == rank))
        fault(rank, &kept, "has a transfer with no valid peer");
    if (step->kind != WEFT_STEP_RECV && (step->nfrom < 1 || step->nfrom > UINT8_MAX))
        fault(rank, &kept, "has a step with no source, or too many");
    if (!run.subject->layout.host_memory && step->nfrom > WEFT_MAX_GPU_OPERANDS)
        fault(rank, &kept, "has more operands than a GPU takes");
    self->steps = grown(self->steps, self->nsteps + 1, &self->step_room, sizeof(kept));
    self->steps[self->nsteps++] = kept;
    self->places = grown(self->places, self->nplaces + 1 + kept.nfrom, &self->place_room,
                         sizeof(struct place));
    for (int i = -1; i < kept.nfrom; i++) {
        const struct weft_place *place = i < 0 ? &step->to : &step->from[i];
        if (place->buffer != WEFT_BUFFER_SCRATCH &&
            (place->offset % run.size || (place->partial && run.partial_width > 1)))
            fault(rank, &kept, "splits or widens an element of the caller's");
        size_t cell = place->offset / (run.size * run.cell);
        self->places[self->nplaces++] =
            (struct place){ place->buffer & 3, place->partial, MIN(cell, 1U << 28) & 0x1fffffff };
    }
}

static size_t count_in_slice(const struct step *step)
{
    return MIN(step->count - MIN(run.start, step->count), run.slice);
}

static uint64_t fingerprint_of(size_t number)
{
    uint64_t bits = (number + 1) * 0x9e3779b97f4a7c15U;
    return ((bits ^ bits >> 29) * 0xbf58476d1ce4e5b9U) | 1;
}

/* What @p rank multiplies the inputs of its reductions by. */
static uint64_t scalar_of(int rank)
{
    const struct weft_call *call = &run.subject->call;

    if (call->op == WEFT_PRE_MUL_SUM)
        return fingerprint_of((size_t)run.nranks + (size_t)rank);
    return call->op == WEFT_AVG && call->type >= WEFT_FLOAT16 ? 3 : 1;
}

/* A step's destination or one of its sources, in the current slice. */
struct operand {
    struct value *cells; /* NULL if out of bounds */
    size_t width;
    bool partial;
};

/* Number -1 is the destination. */
static struct operand locate(int rank, const struct step *step, int number)
{
    struct rank_plan *self = &run.ranks[rank];
    struct place place = self->places[(int64_t)step->first_place + 1 + number];
    size_t index = place.index + (place.buffer == WEFT_BUFFER_SCRATCH ? 0 : run.start);
    struct operand operand = { NULL, place.partial ? run.partial_width : 1, place.partial };

    if (place.buffer <= WEFT_BUFFER_SCRATCH &&
        index + count_in_slice(step) * operand.width <= self->lengths[place.buffer] &&
        (number >= 0 || place.buffer != WEFT_BUFFER_SEND))
        operand.cells = self->buffers[place.buffer] + index;
    else
        fault(rank, step, "goes outside a buffer, or writes its input,");
    return operand;
}

static struct operand use(int rank, const struct step *step, int number)
{
    struct operand operand = locate(rank, step, number);

    for (size_t i = 0; operand.cells && i < count_in_slice(step) * operand.width; i++) {
        struct value *cell = &operand.cells[i];
        size_t part = i & (operand.width - 1);
        if (cell->lent == run.turn && (number < 0 || cell->being_written))
            fault(rank, step, "races with a transfer");
        if (number >= 0 && (!cell->fingerprint || cell->partial != operand.partial ||
                            cell->part != part || cell->fingerprint != (cell - part)->fingerprint))
            fault(rank, step, "reads what has not been written, or mistakes a partial result,");
        if (step->kind <= WEFT_STEP_RECV) {
            cell->lent = run.turn & TURN_MASK;
            cell->being_written = number < 0;
        }
    }
    return operand;
}

static void assign(struct operand to, size_t at, struct value from)
{
    for (size_t part = 0; part < to.width; part++) {
        struct value *cell = &to.cells[at * to.width + part];
        cell->fingerprint = from.fingerprint;
        cell->low = from.low;
        cell->high = from.high;
        cell->partial = from.partial;
        cell->part = part & 3;
    }
}

/* A reduction may write over an operand, but only element for element. */
static bool overlap_badly(struct operand to, struct operand from, size_t count)
{
    return (to.cells != from.cells || to.width != from.width) &&
           (uintptr_t)to.cells < (uintptr_t)(from.cells + count * from.width) &&
           (uintptr_t)from.cells < (uintptr_t)(to.cells + count * to.width);
}

static void compute(int rank, const struct step *step)
{
    static struct operand from[UINT8_MAX];
    bool copies = step->kind == WEFT_STEP_COPY;
    int nfrom = copies ? 1 : step->nfrom;
    uint64_t scalar = copies ? 1 : scalar_of(rank);

    if (copies && locate(rank, step, -1).cells == locate(rank, step, 0).cells)
        return;
    struct operand to = use(rank, step, -1);
    for (int i = 0; i < nfrom; i++) {
        from[i] = use(rank, step, i);
        if (!to.cells || !from[i].cells)
            return;
        if (copies ? to.width != from[i].width : overlap_badly(to, from[i], count_in_slice(step)))
            fault(rank, step, copies ? "copies between widths" : "reduces over part of an operand");
    }
    for (size_t at = 0; !*run.fault && nfrom && at < count_in_slice(step); at++) {
        struct value sum = from[0].cells[at * from[0].width];
        sum.fingerprint *= sum.partial ? 1 : scalar;
        for (int i = 1; i < nfrom; i++) {
            struct value next = from[i].cells[at * from[i].width];
            bool follows = sum.low == 0 && next.low == sum.high + 1 && next.high == sum.high + 1;
            sum.fingerprint += next.fingerprint * (next.partial ? 1 : scalar);
            sum.high = next.high;
            sum.low = follows ? 0 : UNORDERED;
        }
        sum.partial = to.partial;
        assign(to, at, sum);
    }
}

static void deliver(int rank, struct step *recv)
{
    struct rank_plan *peer = &run.ranks[recv->peer];
    struct step *send = peer->steps + peer->begin;

    while (send < peer->steps + peer->end &&
           (send->kind != WEFT_STEP_SEND || send->peer != rank || send->matched))
        send++;
    if (send == peer->steps + peer->end || send->count != recv->count) {
        fault(rank, recv, "would wait for ever for a send of its count");
        return;
    }
    send->matched = true;
    if (!count_in_slice(recv))
        return;
    struct operand to = locate(rank, recv, -1);
    struct operand from = locate(recv->peer, send, 0);
    if (to.width != from.width)
        fault(rank, recv, "receives elements of another width than were sent");
    for (size_t at = 0; to.cells && from.cells && at < count_in_slice(recv); at++)
        assign(to, at, from.cells[at * from.width]);
}

/* In three passes over the ranks: start the steps, deliver the messages, and seek spare ones. */
static void run_stage(int stage)
{
    run.turn++;
    for (int pass = 0; pass < 3; pass++) {
        for (int rank = 0; rank < run.nranks && !*run.fault; rank++) {
            struct rank_plan *self = &run.ranks[rank];
            for (self->begin = pass ? self->begin : self->end;
                 self->end < self->nsteps && self->steps[self->end].stage == stage;)
                self->steps[self->end++].matched = false;
            for (struct step *step = self->steps + self->begin; step < self->steps + self->end;
                 step++) {
                if (pass == 0 && count_in_slice(step) && step->kind > WEFT_STEP_RECV)
                    compute(rank, step);
                else if (pass == 0 && count_in_slice(step))
                    use(rank, step, step->kind == WEFT_STEP_SEND ? 0 : -1);
                else if (pass == 1 && step->kind == WEFT_STEP_RECV)
                    deliver(rank, step);
                else if (pass == 2 && step->kind == WEFT_STEP_SEND && !step->matched)
                    fault(rank, step, "would wait for ever for a receive");
            }
        }
    }
}

static void run_slice(void)
{
    for (struct rank_plan *self = run.ranks; self < run.ranks + run.nranks; self++) {
        self->end = 0;
        memset(self->buffers[WEFT_BUFFER_SCRATCH], 0,
               self->lengths[WEFT_BUFFER_SCRATCH] * sizeof(struct value));
    }
    while (!*run.fault) {
        int stage = INT_MAX;
        for (const struct rank_plan *self = run.ranks; self < run.ranks + run.nranks; self++)
            stage = self->end < self->nsteps ? MIN(stage, self->steps[self->end].stage) : stage;
        if (stage == INT_MAX)
            return;
        run_stage(stage);
    }
}

/* A product, so that the sum over all ranks is one multiplication. */
static uint64_t input_fingerprint(size_t rank, size_t index)
{
    return fingerprint_of(rank) * fingerprint_of(~index - 1);
}

static struct weft_blocks blocks_of(int rank)
{
    const struct weft_call *call = &run.subject->call;
    /* An uneven call is tried with equal counts. */
    static const enum weft_collective even[WEFT_NUM_COLLECTIVES] = {
        [WEFT_ALL_TO_ALLV] = WEFT_ALL_TO_ALL,
        [WEFT_ALL_GATHERV] = WEFT_ALL_GATHER,
        [WEFT_REDUCE_SCATTERV] = WEFT_REDUCE_SCATTER,
        [WEFT_GATHERV] = WEFT_GATHER,
        [WEFT_SCATTERV] = WEFT_SCATTER,
    };

    return weft_collective_blocks(
        weft_collective_is_uneven(call->collective) ? even[call->collective] : call->collective,
        run.nranks, rank == call->root);
}

static void make_buffers(int rank)
{
    struct rank_plan *self = &run.ranks[rank];
    bool in_place = run.subject->in_place;
    size_t sent = self->lengths[WEFT_BUFFER_SEND] = run.count * blocks_of(rank).send;
    size_t received = self->lengths[WEFT_BUFFER_RECV] = run.count * blocks_of(rank).recv;
    size_t own = in_place && sent && received ? (size_t)rank * run.count : 0;
    struct value *memory = calloc(sent + received + 1, sizeof(*memory));

    REQUIRE(memory);
    self->buffers[WEFT_BUFFER_SEND] = memory + (sent < received ? own : 0);
    self->buffers[WEFT_BUFFER_RECV] = memory + (!in_place ? sent : received < sent ? own : 0);
    for (size_t i = 0; i < sent; i++)
        self->buffers[WEFT_BUFFER_SEND][i] =
            (struct value){ .fingerprint = input_fingerprint((size_t)rank, i),
                            .low = (int16_t)rank,
                            .high = (int16_t)rank };
}

/* Only for its value: a plan may compare the buffers' addresses, but not read through them. */
static void *address(size_t elements)
{
    return (void *)(4096 + elements * run.size); /* NOLINT(performance-no-int-to-ptr) */
}

/* One side of an uneven call. @p rows has counts, displacements, zeros, and a count for the root
 * alone. */
static void lay_out(const size_t *rows, size_t blocks, bool with_all, const size_t **counts,
                    const size_t **displs)
{
    const size_t *zeros = rows + 2 * (size_t)run.nranks;

    *counts = !blocks ? zeros : with_all || blocks > 1 ? rows : zeros + run.nranks;
    *displs = blocks > 1 ? rows + run.nranks : zeros;
}

static void write_plan(int rank, const size_t *counts,
                       void (*take)(struct weft_plan *plan, const struct weft_step *step))
{
    const struct plan_case *subject = run.subject;
    struct weft_plan *plan = &run.ranks[rank].plan;
    struct weft_layout layout = subject->layout;
    struct weft_call call = subject->call;
    struct weft_blocks blocks = blocks_of(rank);
    size_t own = subject->in_place && blocks.send && blocks.recv ? (size_t)rank * call.count : 0;

    call.send = address(blocks.send < blocks.recv ? own : 0);
    call.recv = address(!subject->in_place          ? blocks.send * call.count
                        : blocks.recv < blocks.send ? own
                                                    : 0);
    if (weft_collective_is_uneven(call.collective)) {
        bool with_all = !weft_collective_has_root(call.collective);
        call.count = 0;
        lay_out(counts, blocks.send, with_all, &call.send_counts, &call.send_displs);
        lay_out(counts, blocks.recv, with_all, &call.recv_counts, &call.recv_displs);
    }
    layout.rank = rank;
    *plan = (struct weft_plan){ .size = sizeof(*plan),
                                .scratch_bytes = PLAN_CHECK_SCRATCH_BYTES,
                                .message_bytes = subject->message_bytes,
                                .slice = SIZE_MAX,
                                .add = take };
    subject->ops->plan(subject->context, &layout, subject->offer.algorithm, &call, plan);
}

/* False if the buffers would take too many cells. */
static bool choose_cell(const size_t *counts)
{
    size_t blocks = 0;

    run.cell = MAX(run.subject->call.count, 1);
    for (int rank = 0; rank < run.nranks; rank++) {
        blocks += blocks_of(rank).send + blocks_of(rank).recv;
        if (run.cell == 1)
            continue;
        write_plan(rank, counts, measure);
        if (run.ranks[rank].plan.slice != SIZE_MAX)
            divide_cell(run.ranks[rank].plan.slice);
    }
    run.count = run.subject->call.count / run.cell;
    return run.count <= MAX(run.subject->most_cells / MAX(blocks, 1), 1);
}

/* Only as much as the steps reach. Returns the longest step. */
static size_t make_scratch(struct rank_plan *self)
{
    size_t *length = &self->lengths[WEFT_BUFFER_SCRATCH];
    size_t longest = 0;

    for (const struct step *step = self->steps; step < self->steps + self->nsteps; step++) {
        for (const struct place *place = &self->places[step->first_place];
             place <= &self->places[step->first_place + step->nfrom]; place++)
            if (place->buffer == WEFT_BUFFER_SCRATCH)
                *length = MAX(*length, place->index + MIN(step->count, run.slice) *
                                                          (place->partial ? run.partial_width : 1));
        longest = MAX(longest, step->count);
    }
    *length = MIN(*length, PLAN_CHECK_SCRATCH_BYTES / (run.size * run.cell));
    self->buffers[WEFT_BUFFER_SCRATCH] = calloc(*length + 1, sizeof(struct value));
    REQUIRE(self->buffers[WEFT_BUFFER_SCRATCH]);
    return longest;
}

static void check_result(int rank, uint64_t all_ranks)
{
    const struct weft_call *call = &run.subject->call;
    const struct rank_plan *self = &run.ranks[rank];
    bool per_reader = blocks_of(call->root).send > 1;
    bool per_source = blocks_of(call->root).recv > 1;
    bool reduces = weft_collective_reduces(call->collective);

    for (size_t at = 0; at < self->lengths[WEFT_BUFFER_RECV]; at++) {
        struct value got = self->buffers[WEFT_BUFFER_RECV][at];
        size_t index = at % run.count + (per_reader ? (size_t)rank * run.count : 0);
        size_t source = per_source ? at / run.count : (size_t)call->root;
        if (got.partial || got.fingerprint != (reduces ? all_ranks * fingerprint_of(~index - 1)
                                                       : input_fingerprint(source, index)))
            fault(rank, NULL,
                  "does not get each contribution exactly once, scaled by its own rank");
        if (reduces && run.subject->offer.in_rank_order && got.low != 0)
            fault(rank, NULL, "gets a result that is not reduced in rank order");
    }
}

static void simulate(const size_t *counts)
{
    uint64_t all_ranks = 0;
    size_t longest = 1;

    for (int rank = 0; rank < run.nranks; rank++) {
        struct rank_plan *self = &run.ranks[rank];
        all_ranks += fingerprint_of((size_t)rank) * scalar_of(rank);
        make_buffers(rank);
        write_plan(rank, counts, add);
        run.slice = self->plan.slice / run.cell;
        if (!run.slice || self->plan.slice != run.ranks->plan.slice)
            fault(rank, NULL, "has an empty slice, or another than rank 0");
        size_t own_longest = make_scratch(self);
        longest = MAX(longest, own_longest);
    }
    for (; !*run.fault && run.start < longest; run.start += MIN(run.slice, longest))
        run_slice();
    for (int rank = 0; rank < run.nranks; rank++) {
        struct rank_plan *self = &run.ranks[rank];
        check_result(rank, all_ranks);
        free(MIN(self->buffers[WEFT_BUFFER_SEND], self->buffers[WEFT_BUFFER_RECV]));
        free(self->buffers[WEFT_BUFFER_SCRATCH]);
        free(self->steps);
        free(self->places);
    }
}

const char *plan_fault(const struct plan_case *subject)
{
    size_t nranks = (size_t)subject->layout.nranks;
    size_t *counts = calloc(4 * nranks, sizeof(*counts));

    memset(&run, 0, sizeof(run));
    run.subject = subject;
    run.nranks = (int)nranks;
    run.size = weft_type_size(subject->call.type);
    run.ranks = calloc(nranks, sizeof(*run.ranks));
    REQUIRE(counts && run.ranks && run.size);
    run.partial_width = weft_partial_size(subject->call.type) / run.size;
    for (size_t rank = 0; rank < nranks; rank++) {
        counts[rank] = subject->call.count;
        counts[nranks + rank] = rank * subject->call.count;
    }
    counts[3 * nranks + (size_t)subject->call.root] = subject->call.count;
    bool fits = choose_cell(counts);
    if (fits)
        simulate(counts);
    free(run.ranks);
    free(counts);
    return !fits ? plan_too_large : *run.fault ? run.fault : NULL;
}
