#include "conformance/plan_check.h"

#include <limits.h>
#include <stdio.h>
#include <sys/param.h>

#include "conformance/check.h"
#include "conformance/plan_accesses.h"
#include "conformance/symbols.h"

#define BUFFERS (WEFT_BUFFER_WORKSPACE + 1)
#define UNORDERED (-1)
#define TURN_MASK 0xffffffU
#define MOST_COUNT ((UINT64_C(1) << 40) - 1)
#define MOST_CELL ((UINT64_C(1) << 61) - 1)

const char plan_too_large[] = "it is too large to simulate";

struct place {
    uint64_t buffer : 2, partial : 1, cell : 61;
};

/* Small, since 4,096 ranks have a hundred million of them. */
struct step {
    int32_t stage;
    uint32_t first_place : 24, nfrom : 8; /* the destination, then the sources */
    uint64_t count : 40, peer : 16, chain : 4, kind : 2, is_scaled : 1, matched : 1;
};

struct buffer {
    struct symbols *memory;
    uint64_t start, length;
};

struct rank_plan {
    struct weft_plan plan; /* first, so that add() can find the rest */
    struct step *steps;
    struct place *places;
    size_t nsteps, nplaces, step_room, place_room;
    size_t begin, end;     /* the steps of the current stage */
    size_t passes;         /* that it has begun; 0 if it never calls begin_pass() */
    struct weft_pass pass; /* the current one */
    size_t slice;
    struct symbols memories[BUFFERS]; /* in place, the first serves both of the caller's buffers */
    struct buffer buffers[BUFFERS];
};

static struct {
    const struct plan_case *subject;
    struct rank_plan *ranks;
    int nranks;
    uint32_t turn;
    size_t size;          /* of an element, and so of a cell */
    size_t partial_width; /* cells that a partial result takes */
    size_t count, start, slice;
    size_t pass;
    size_t chain_cells;    /* of the scratch, that each chain has */
    struct symbols result; /* of the step in hand */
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

static bool is_in_current_pass(const struct rank_plan *self)
{
    return self->passes ? self->passes == run.pass + 1 : run.pass == 0;
}

static bool begin_pass(struct weft_plan *plan, const struct weft_pass *pass)
{
    struct rank_plan *self = (struct rank_plan *)plan;
    int rank = (int)(self - run.ranks);

    if (!self->passes && self->nsteps)
        fault(rank, NULL, "adds a step before its first pass");
    if (pass->chains < 1 || pass->chains > plan->max_chains || !pass->element_bytes)
        fault(rank, NULL, "begins a pass with no chain or too many, or with no element size");
    self->passes++;
    plan->slice = MAX(run.subject->message_bytes / MAX(pass->element_bytes, 1), 1);
    if (pass->scratch_bytes)
        plan->slice = MIN(plan->slice, plan->scratch_bytes / pass->scratch_bytes);
    if (!is_in_current_pass(self))
        return false;
    self->pass = *pass;
    self->slice = plan->slice;
    return true;
}

static void add(struct weft_plan *plan, const struct weft_step *step)
{
    struct rank_plan *self = (struct rank_plan *)plan;
    int rank = (int)(self - run.ranks);
    struct step kept = { .stage = step->stage,
                         .first_place = self->nplaces & 0xffffff,
                         .nfrom = (uint8_t)step->nfrom,
                         .count = MIN(step->count, MOST_COUNT) & MOST_COUNT,
                         .peer = (uint16_t)step->peer,
                         .chain = (unsigned)step->chain & 15,
                         .kind = step->kind & 3,
                         .is_scaled = step->is_scaled };

    if (!is_in_current_pass(self))
        return;
    if (step->chain < 0 || step->chain >= self->pass.chains)
        fault(rank, &kept, "adds a step to a chain that its pass does not have");
    if (self->passes && self->pass.count && step->count > self->pass.count)
        fault(rank, &kept, "has a step that is longer than its pass says");
    REQUIRE(kept.first_place == self->nplaces);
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
        if (self->passes && step->kind <= WEFT_STEP_RECV &&
            run.size * (place->partial ? run.partial_width : 1) > self->pass.element_bytes)
            fault(rank, &kept, "sends wider elements than its pass says");
        uint64_t cell = MIN(place->offset / run.size, MOST_CELL);
        self->places[self->nplaces++] = (struct place){ .buffer = place->buffer & 3,
                                                        .partial = place->partial,
                                                        .cell = cell & MOST_CELL };
    }
}

static size_t count_in_slice(const struct step *step)
{
    size_t count = step->count;
    return MIN(count - MIN(run.start, count), run.slice);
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
    struct symbols *memory; /* NULL if out of bounds */
    uint64_t start, end;
    size_t width;
    bool partial;
};

/* Number -1 is the destination. */
static struct operand locate(int rank, const struct step *step, int number)
{
    struct rank_plan *self = &run.ranks[rank];
    struct place place = self->places[(int64_t)step->first_place + 1 + number];
    uint64_t cell = place.cell + (place.buffer == WEFT_BUFFER_SCRATCH ? 0 : run.start);
    struct operand operand = { .width = place.partial ? run.partial_width : 1,
                               .partial = place.partial };
    uint64_t cells = count_in_slice(step) * operand.width;

    bool is_scratch = place.buffer == WEFT_BUFFER_SCRATCH;
    if (cell + cells > (is_scratch ? run.chain_cells : self->buffers[place.buffer].length) ||
        (number < 0 && place.buffer == WEFT_BUFFER_SEND)) {
        fault(rank, step, "goes outside a buffer, or writes its input,");
        return operand;
    }
    operand.memory = self->buffers[place.buffer].memory;
    operand.start = self->buffers[place.buffer].start + cell;
    if (is_scratch)
        operand.start += step->chain * run.chain_cells;
    operand.end = operand.start + cells;
    return operand;
}

static bool holds_whole_elements(const struct symbol_run *each, const struct operand *operand)
{
    return each->fingerprint && each->partial == operand->partial && !each->part &&
           (each[1].start - each->start) % operand->width == 0;
}

/* Afterwards, the operand is a whole number of runs. */
static struct operand use(int rank, const struct step *step, int number)
{
    struct operand operand = locate(rank, step, number);

    if (!operand.memory)
        return operand;
    size_t first = symbols_cut(operand.memory, operand.start);
    size_t end = symbols_cut(operand.memory, operand.end);
    for (struct symbol_run *each = &operand.memory->runs[first]; each < &operand.memory->runs[end];
         each++) {
        if (each->lent == run.turn && (number < 0 || each->being_written))
            fault(rank, step, "races with a transfer");
        if (number >= 0 && !holds_whole_elements(each, &operand))
            fault(rank, step, "reads what has not been written, or mistakes a partial result,");
        if (step->kind <= WEFT_STEP_RECV) {
            each->lent = run.turn & TURN_MASK;
            each->being_written = number < 0;
        }
    }
    return operand;
}

/* The operand's element @p at. *count is lowered to the elements that its run has from there on. */
static struct symbol_run read_at(const struct operand *operand, size_t at, size_t *count)
{
    size_t index = symbols_cut(operand->memory, operand->start + at * operand->width);
    const struct symbol_run *found = &operand->memory->runs[index];

    *count = MIN(*count, (found[1].start - found->start) / operand->width);
    return *found;
}

/* A step may write over an operand, but only element for element. */
static bool overlap_badly(const struct operand *to, const struct operand *from)
{
    return to->memory == from->memory && (to->start != from->start || to->width != from->width) &&
           to->start < from->end && from->start < to->end;
}

static void reduce_into_result(const struct operand from[], int nfrom, uint64_t scalar,
                               const struct operand *to, size_t total)
{
    symbols_clear(&run.result);
    for (size_t at = 0, count; at < total; at += count) {
        count = total - at;
        struct symbol_run sum = read_at(&from[0], at, &count);
        sum.fingerprint *= sum.partial ? 1 : scalar;
        for (int i = 1; i < nfrom; i++) {
            struct symbol_run next = read_at(&from[i], at, &count);
            bool follows = sum.low == 0 && next.low == sum.high + 1 && next.high == sum.high + 1;
            sum.fingerprint += next.fingerprint * (next.partial ? 1 : scalar);
            sum.high = next.high;
            sum.low = follows ? 0 : UNORDERED;
        }
        sum.partial = to->partial;
        sum.width = to->width & 7;
        sum.lent = sum.being_written = 0;
        symbols_append(&run.result, sum, count * to->width);
    }
}

/* What is copied or sent stays a partial result, or stays none. */
static void copy(const struct operand *from, const struct operand *to, bool is_transfer)
{
    size_t first = symbols_cut(from->memory, from->start);

    symbols_clear(&run.result);
    for (const struct symbol_run *each = &from->memory->runs[first]; each->start < from->end;
         each++) {
        struct symbol_run made = *each;
        made.lent = is_transfer ? run.turn & TURN_MASK : 0;
        made.being_written = is_transfer;
        symbols_append(&run.result, made, each[1].start - each->start);
    }
    symbols_write(to->memory, to->start, &run.result);
}

static void compute(int rank, const struct step *step)
{
    static struct operand from[UINT8_MAX];
    bool copies = step->kind == WEFT_STEP_COPY;
    int nfrom = copies ? 1 : step->nfrom;
    struct operand to = locate(rank, step, -1);

    from[0] = locate(rank, step, 0);
    if (copies && to.memory == from[0].memory && to.start == from[0].start)
        return;
    use(rank, step, -1);
    for (int i = 0; i < nfrom; i++) {
        from[i] = use(rank, step, i);
        if (!to.memory || !from[i].memory)
            return;
        if (copies && to.width != from[i].width)
            fault(rank, step, "copies between widths");
        if (overlap_badly(&to, &from[i]))
            fault(rank, step, "writes over part of an operand");
    }
    if (*run.fault || !nfrom)
        return;
    if (copies) {
        copy(from, &to, false);
        return;
    }
    bool scales = !step->is_scaled || !weft_type_is_float(run.subject->call.type);
    reduce_into_result(from, nfrom, scales ? scalar_of(rank) : 1, &to, count_in_slice(step));
    symbols_write(to.memory, to.start, &run.result);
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
    const int *host_of = run.subject->layout.host_of;
    if (send->chain != recv->chain && host_of[rank] == host_of[recv->peer])
        fault(rank, recv, "receives from its own host in another chain than the sender's");
    if (!count_in_slice(recv))
        return;
    struct operand to = locate(rank, recv, -1);
    struct operand from = locate(recv->peer, send, 0);
    if (to.width != from.width)
        fault(rank, recv, "receives elements of another width than were sent");
    else if (to.memory && from.memory)
        copy(&from, &to, true);
}

/* In three passes over the ranks: start the steps, deliver the messages, and seek spare ones. */
static void run_stage(int stage)
{
    run.turn = run.turn % TURN_MASK + 1;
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
        symbols_clear(&self->memories[WEFT_BUFFER_SCRATCH]);
        symbols_append(&self->memories[WEFT_BUFFER_SCRATCH], (struct symbol_run){ .width = 1 },
                       run.chain_cells * (size_t)self->pass.chains);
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
    return fingerprint_of(rank) * symbol_stride(index);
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

/* Cutting it now, in order, is far quicker than letting thousands of steps do so. */
static void append_in_pieces(struct symbols *memory, struct symbol_run each, uint64_t length)
{
    uint64_t piece = run.count <= 2 * (size_t)run.nranks && length == run.count ? 1 : run.count;
    uint64_t stride = symbol_stride(piece);

    for (uint64_t at = 0; at < length; at += piece, each.fingerprint *= stride)
        symbols_append(memory, each, piece);
}

static void make_buffers(int rank)
{
    struct rank_plan *self = &run.ranks[rank];
    bool in_place = run.subject->in_place;
    size_t sent = run.count * blocks_of(rank).send;
    size_t received = run.count * blocks_of(rank).recv;
    size_t own = in_place && sent && received ? (size_t)rank * run.count : 0;
    struct buffer input = { &self->memories[0], sent < received ? own : 0, sent };
    struct buffer output = { &self->memories[!in_place], received < sent ? own : 0, received };
    const struct symbol_run unwritten = { .width = 1 };

    symbols_clear(&self->memories[0]);
    symbols_clear(&self->memories[1]);
    append_in_pieces(input.memory, unwritten, input.start);
    append_in_pieces(input.memory,
                     (struct symbol_run){ .fingerprint = input_fingerprint((size_t)rank, 0),
                                          .low = (int16_t)rank,
                                          .high = (int16_t)rank,
                                          .width = 1 },
                     sent);
    append_in_pieces(output.memory, unwritten,
                     received - MIN(received, symbols_length(output.memory)));
    self->buffers[WEFT_BUFFER_SEND] = input;
    self->buffers[WEFT_BUFFER_RECV] = output;
    self->buffers[WEFT_BUFFER_SCRATCH].memory = &self->memories[WEFT_BUFFER_SCRATCH];

    struct buffer *workspace = &self->buffers[WEFT_BUFFER_WORKSPACE];
    workspace->memory = &self->memories[WEFT_BUFFER_WORKSPACE];
    workspace->length = run.subject->layout.nhosts > 1 ? WEFT_PLAN_WORKSPACE_BYTES / run.size : 0;
    symbols_clear(workspace->memory);
    symbols_append(workspace->memory, unwritten, workspace->length);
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

static void write_plan(int rank, const size_t *counts)
{
    const struct plan_case *subject = run.subject;
    struct rank_plan *self = &run.ranks[rank];
    struct weft_plan *plan = &self->plan;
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
                                .scratch_bytes = subject->scratch_bytes,
                                .message_bytes = subject->message_bytes,
                                .slice = SIZE_MAX,
                                .add = add,
                                .max_chains = subject->max_chains,
                                .begin_pass = begin_pass };
    self->nsteps = self->nplaces = self->passes = 0;
    self->pass = (struct weft_pass){ .chains = 1 };
    subject->ops->plan(subject->context, &layout, subject->offer.algorithm, &call, plan);
    if (!self->passes)
        self->slice = plan->slice;
}

static void check_result(int rank, uint64_t all_ranks)
{
    const struct weft_call *call = &run.subject->call;
    const struct buffer *output = &run.ranks[rank].buffers[WEFT_BUFFER_RECV];
    const struct operand whole = { .memory = output->memory, .start = output->start, .width = 1 };
    bool per_reader = blocks_of(call->root).send > 1;
    bool per_source = blocks_of(call->root).recv > 1;
    bool reduces = weft_collective_reduces(call->collective);

    for (size_t at = 0, count; at < output->length && !*run.fault; at += count) {
        count = run.count - at % run.count;
        struct symbol_run got = read_at(&whole, at, &count);
        size_t index = at % run.count + (per_reader ? (size_t)rank * run.count : 0);
        size_t source = per_source ? at / run.count : (size_t)call->root;
        if (got.partial || got.fingerprint != (reduces ? all_ranks * symbol_stride(index)
                                                       : input_fingerprint(source, index))) {
            char what[128];
            snprintf(what, sizeof(what),
                     "does not get each contribution exactly once, scaled by its own rank, in "
                     "element %zu",
                     at);
            fault(rank, NULL, what);
        }
        if (reduces && run.subject->offer.in_rank_order && got.low != 0)
            fault(rank, NULL, "gets a result that is not reduced in rank order");
    }
}

static bool is_idle_copy(const struct rank_plan *self, const struct step *step)
{
    const struct place *to = &self->places[step->first_place];
    const struct buffer *written = &self->buffers[to[0].buffer];
    const struct buffer *read = &self->buffers[to[1].buffer];

    return step->kind == WEFT_STEP_COPY && written->memory == read->memory &&
           written->start + to[0].cell == read->start + to[1].cell;
}

/* Chains and slices run in any order, which one run through them cannot show. */
static void check_independence(int rank)
{
    const struct rank_plan *self = &run.ranks[rank];
    struct plan_accesses accesses = { 0 };

    for (const struct step *step = self->steps; step < self->steps + self->nsteps; step++) {
        if (!step->count || (step->nfrom && is_idle_copy(self, step)))
            continue;
        for (int i = step->kind == WEFT_STEP_SEND ? 0 : -1;
             i < (step->kind == WEFT_STEP_RECV ? 0 : step->nfrom); i++) {
            struct place place = self->places[(int64_t)step->first_place + 1 + i];
            const struct buffer *buffer = &self->buffers[place.buffer];
            if (place.buffer != WEFT_BUFFER_SCRATCH)
                plan_accesses_add(&accesses, (struct plan_access){
                                                 .memory = (int)(buffer->memory - self->memories),
                                                 .start = buffer->start + place.cell,
                                                 .count = step->count,
                                                 .chain = step->chain,
                                                 .writes = i < 0 });
        }
    }
    const char *conflict = plan_accesses_conflict(&accesses, run.slice);
    if (conflict)
        fault(rank, NULL, conflict);
}

static bool passes_are_alike(const struct rank_plan *a, const struct rank_plan *b)
{
    return a->passes == b->passes && a->pass.count == b->pass.count &&
           a->pass.chains == b->pass.chains && a->pass.peers == b->pass.peers &&
           a->pass.element_bytes == b->pass.element_bytes &&
           a->pass.scratch_bytes == b->pass.scratch_bytes &&
           a->pass.message_bytes == b->pass.message_bytes;
}

/* Takes its steps from *budget. False if there are too few left. */
static bool run_pass(const size_t *counts, size_t *budget)
{
    const struct rank_plan *first = run.ranks;
    size_t longest = 1;
    size_t nsteps = 1;

    for (int rank = 0; rank < run.nranks && !*run.fault; rank++) {
        struct rank_plan *self = &run.ranks[rank];
        write_plan(rank, counts);
        run.slice = self->slice;
        if (!passes_are_alike(self, first))
            fault(rank, NULL, "begins other passes than rank 0");
        if (!run.slice || run.slice != first->slice)
            fault(rank, NULL, "has an empty slice, or another than rank 0");
        for (size_t i = 0; i < self->nsteps; i++)
            longest = MAX(longest, (size_t)self->steps[i].count);
        nsteps += self->nsteps + self->passes;
    }
    if (longest > run.count * (size_t)run.nranks + run.subject->scratch_bytes)
        fault(0, NULL, "or another has a step that is longer than any buffer");
    if (*run.fault)
        return true;
    size_t slices = (longest - 1) / run.slice + 1;
    if (slices - 1 > *budget / nsteps || !*budget)
        return false;
    *budget -= MIN(*budget, slices * nsteps);

    run.chain_cells =
        (first->passes ? run.slice * first->pass.scratch_bytes : run.subject->scratch_bytes) /
        run.size;
    for (run.start = 0; !*run.fault && run.start < longest; run.start += MIN(run.slice, longest))
        run_slice();
    for (int rank = 0; rank < run.nranks && (slices > 1 || first->pass.chains > 1); rank++)
        check_independence(rank);
    return true;
}

/* False if that would take too long. */
static bool simulate(const size_t *counts)
{
    size_t budget = run.subject->most_steps;
    uint64_t all_ranks = 0;

    for (int rank = 0; rank < run.nranks; rank++) {
        all_ranks += fingerprint_of((size_t)rank) * scalar_of(rank);
        make_buffers(rank);
    }
    for (; !*run.fault && run.pass < MAX(run.ranks->passes, 1); run.pass++)
        if (!run_pass(counts, &budget))
            return false;
    for (int rank = 0; rank < run.nranks; rank++)
        check_result(rank, all_ranks);
    return true;
}

static void free_plans(void)
{
    for (struct rank_plan *self = run.ranks; self < run.ranks + run.nranks; self++) {
        for (size_t i = 0; i < LENGTH(self->memories); i++)
            free(self->memories[i].runs);
        free(self->steps);
        free(self->places);
    }
    free(run.ranks);
    free(run.result.runs);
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
    run.count = subject->call.count;
    bool fits = simulate(counts);
    free_plans();
    free(counts);
    return !fits ? plan_too_large : *run.fault ? run.fault : NULL;
}
