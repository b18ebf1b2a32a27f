#include "conformance/plan_check.h"

#include <limits.h>
#include <stdio.h>
#include <sys/param.h>

#include "conformance/check.h"

#define ELEMENT sizeof(float)
#define MESSAGE_BYTES 64 /* so that short calls already take several slices */
#define UNORDERED (-1)

struct value {
    uint64_t fingerprint; /* 0 until something is written */
    int16_t low, high;    /* it is those ranks' inputs, folded from the left; or UNORDERED */
    uint32_t lent : 30;   /* the latest turn in which a transfer had it */
    uint32_t being_written : 1, partial : 1;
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
    size_t start, slice;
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

static void add(struct weft_plan *plan, const struct weft_step *step)
{
    struct rank_plan *self = (struct rank_plan *)plan;
    int rank = (int)(self - run.ranks);
    struct step kept = { step->stage,          (uint32_t)step->count, (uint32_t)self->nplaces,
                         (uint16_t)step->peer, step->kind & 3,        0,
                         (uint8_t)step->nfrom };

    if (self->nsteps && step->stage < self->steps[self->nsteps - 1].stage)
        fault(rank, &kept, "adds a step out of order");
    if (step->kind <= WEFT_STEP_RECV &&
        (step->peer < 0 || step->peer >= run.nranks || step->peer == rank))
        fault(rank, &kept, "has a transfer with no valid peer");
    if (step->kind != WEFT_STEP_RECV && (step->nfrom < 1 || step->nfrom > UINT8_MAX))
        fault(rank, &kept, "has a step with no source, or too many");
    self->steps = grown(self->steps, self->nsteps + 1, &self->step_room, sizeof(kept));
    self->steps[self->nsteps++] = kept;
    self->places = grown(self->places, self->nplaces + 1 + kept.nfrom, &self->place_room,
                         sizeof(struct place));
    for (int i = -1; i < kept.nfrom; i++) {
        const struct weft_place *place = i < 0 ? &step->to : &step->from[i];
        self->places[self->nplaces++] =
            (struct place){ place->buffer & 3, place->partial,
                            MIN(place->offset / ELEMENT, 1U << 28) & 0x1fffffff };
    }
}

static size_t count_in_slice(const struct step *step)
{
    return MIN(step->count - MIN(run.start, step->count), run.slice);
}

/* The elements of a step's destination (operand -1) or of a source. NULL if out of bounds. */
static struct value *locate(int rank, const struct step *step, int operand)
{
    struct rank_plan *self = &run.ranks[rank];
    struct place place = self->places[(int64_t)step->first_place + 1 + operand];
    size_t index = place.index + (place.buffer == WEFT_BUFFER_SCRATCH ? 0 : run.start);

    if (place.buffer <= WEFT_BUFFER_SCRATCH &&
        index + count_in_slice(step) <= self->lengths[place.buffer] &&
        (operand >= 0 || place.buffer != WEFT_BUFFER_SEND))
        return self->buffers[place.buffer] + index;
    fault(rank, step, "goes outside a buffer, or writes its input,");
    return NULL;
}

static struct value *use(int rank, const struct step *step, int operand)
{
    struct value *values = locate(rank, step, operand);
    bool partial = run.ranks[rank].places[(int64_t)step->first_place + 1 + operand].partial;

    for (size_t i = 0; values && i < count_in_slice(step); i++) {
        if (values[i].lent == run.turn && (operand < 0 || values[i].being_written))
            fault(rank, step, "races with a transfer");
        if (operand >= 0 && (!values[i].fingerprint || values[i].partial != partial))
            fault(rank, step, "reads what has not been written, or mistakes a partial result,");
        if (step->kind <= WEFT_STEP_RECV) {
            values[i].lent = run.turn & 0x3fffffff;
            values[i].being_written = operand < 0;
        }
    }
    return values;
}

static void assign(struct value *to, struct value from)
{
    to->fingerprint = from.fingerprint;
    to->low = from.low;
    to->high = from.high;
    to->partial = from.partial;
}

static void compute(int rank, const struct step *step)
{
    const struct value *from[UINT8_MAX] = { NULL };
    int nfrom = step->kind == WEFT_STEP_COPY ? 1 : step->nfrom;

    if (step->kind == WEFT_STEP_COPY && locate(rank, step, -1) == locate(rank, step, 0))
        return;
    for (int i = 0; i < nfrom; i++)
        from[i] = use(rank, step, i);
    struct value *to = use(rank, step, -1);
    for (size_t at = 0; !*run.fault && to && from[0] && at < count_in_slice(step); at++) {
        struct value sum = from[0][at];
        for (int i = 1; i < nfrom && from[i]; i++) {
            bool follows =
                sum.low == 0 && from[i][at].low == sum.high + 1 && from[i][at].high == sum.high + 1;
            sum.fingerprint += from[i][at].fingerprint;
            sum.high = from[i][at].high;
            sum.low = follows ? 0 : UNORDERED;
        }
        sum.partial = run.ranks[rank].places[step->first_place].partial;
        assign(&to[at], sum);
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
    struct value *to = count_in_slice(recv) ? locate(rank, recv, -1) : NULL;
    const struct value *from = to ? locate(recv->peer, send, 0) : NULL;
    for (size_t i = 0; from && i < count_in_slice(recv); i++)
        assign(&to[i], from[i]);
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

static uint64_t fingerprint_of(size_t number)
{
    uint64_t bits = (number + 1) * 0x9e3779b97f4a7c15U;
    return ((bits ^ bits >> 29) * 0xbf58476d1ce4e5b9U) | 1;
}

/* A product, so that the sum over all ranks is one multiplication. */
static uint64_t input_fingerprint(size_t rank, size_t index)
{
    return fingerprint_of(rank) * fingerprint_of(~index - 1);
}

static size_t blocks_in(int rank, enum weft_buffer buffer)
{
    const struct weft_call *call = &run.subject->call;
    bool sends = buffer == WEFT_BUFFER_SEND;
    bool from_root = call->collective == WEFT_BROADCAST || call->collective == WEFT_SCATTER;
    unsigned many = 1U << WEFT_ALL_TO_ALL | 1U << WEFT_ALL_TO_ALLV |
                    (sends ? 1U << WEFT_REDUCE_SCATTER | 1U << WEFT_SCATTER
                           : 1U << WEFT_ALL_GATHER | 1U << WEFT_GATHER);

    if (weft_collective_has_root(call->collective) && rank != call->root && sends == from_root)
        return 0;
    return many >> call->collective & 1 ? (size_t)run.nranks : 1;
}

static void write_plan(int rank, const size_t *counts, const size_t *displs)
{
    const struct plan_case *subject = run.subject;
    struct rank_plan *self = &run.ranks[rank];
    struct weft_layout layout = subject->layout;
    struct weft_call call = subject->call;
    size_t sent = self->lengths[WEFT_BUFFER_SEND] = call.count * blocks_in(rank, WEFT_BUFFER_SEND);
    size_t received = self->lengths[WEFT_BUFFER_RECV] =
        call.count * blocks_in(rank, WEFT_BUFFER_RECV);
    size_t own = subject->in_place && sent && received ? (size_t)rank * call.count : 0;
    struct value *memory = calloc(sent + received + 1, sizeof(*memory));

    REQUIRE(memory);
    self->buffers[WEFT_BUFFER_SEND] = memory + (sent < received ? own : 0);
    self->buffers[WEFT_BUFFER_RECV] = memory + (!subject->in_place ? sent
                                                : received < sent  ? own
                                                                   : 0);
    for (size_t i = 0; i < sent; i++)
        self->buffers[WEFT_BUFFER_SEND][i] = (struct value){
            input_fingerprint((size_t)rank, i), (int16_t)rank, (int16_t)rank, 0, 0, 0
        };
    call.send = self->buffers[WEFT_BUFFER_SEND];
    call.recv = self->buffers[WEFT_BUFFER_RECV];
    if (call.collective == WEFT_ALL_TO_ALLV) {
        call.count = 0;
        call.send_counts = call.recv_counts = counts;
        call.send_displs = call.recv_displs = displs;
    }
    layout.rank = rank;
    self->plan = (struct weft_plan){ sizeof(self->plan), PLAN_CHECK_SCRATCH_BYTES, MESSAGE_BYTES,
                                     SIZE_MAX, add };
    subject->ops->plan(subject->context, &layout, subject->offer.algorithm, &call, &self->plan);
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
                *length = MAX(*length, place->index + MIN(step->count, self->plan.slice));
        longest = MAX(longest, step->count);
    }
    *length = MIN(*length, PLAN_CHECK_SCRATCH_BYTES / ELEMENT);
    self->buffers[WEFT_BUFFER_SCRATCH] = calloc(*length + 1, sizeof(struct value));
    REQUIRE(self->buffers[WEFT_BUFFER_SCRATCH]);
    return longest;
}

static void check_result(int rank, uint64_t all_ranks)
{
    const struct weft_call *call = &run.subject->call;
    const struct rank_plan *self = &run.ranks[rank];
    bool personal = call->collective == WEFT_REDUCE_SCATTER || call->collective == WEFT_SCATTER ||
                    call->collective == WEFT_ALL_TO_ALL || call->collective == WEFT_ALL_TO_ALLV;
    bool reduces = weft_collective_reduces(call->collective);

    for (size_t at = 0; at < self->lengths[WEFT_BUFFER_RECV]; at++) {
        struct value got = self->buffers[WEFT_BUFFER_RECV][at];
        size_t index = at % call->count + (personal ? (size_t)rank * call->count : 0);
        size_t source = call->collective == WEFT_BROADCAST || call->collective == WEFT_SCATTER
                            ? (size_t)call->root
                            : at / call->count;
        if (got.partial || got.fingerprint != (reduces ? all_ranks * fingerprint_of(~index - 1)
                                                       : input_fingerprint(source, index)))
            fault(rank, NULL, "does not get each contribution exactly once");
        if (reduces && run.subject->offer.in_rank_order && got.low != 0)
            fault(rank, NULL, "gets a result that is not reduced in rank order");
    }
}

const char *plan_fault(const struct plan_case *subject)
{
    size_t nranks = (size_t)subject->layout.nranks;
    size_t *counts = calloc(2 * nranks, sizeof(*counts));
    uint64_t all_ranks = 0;
    size_t longest = 1;

    memset(&run, 0, sizeof(run));
    run.subject = subject;
    run.nranks = (int)nranks;
    run.ranks = calloc(nranks, sizeof(*run.ranks));
    REQUIRE(counts && run.ranks);
    for (size_t rank = 0; rank < nranks; rank++) {
        counts[rank] = subject->call.count;
        counts[nranks + rank] = rank * subject->call.count;
        all_ranks += fingerprint_of(rank);
    }
    for (int rank = 0; rank < run.nranks; rank++) {
        write_plan(rank, counts, counts + nranks);
        size_t own_longest = make_scratch(&run.ranks[rank]);
        longest = MAX(longest, own_longest);
        run.slice = run.ranks[rank].plan.slice;
        if (!run.slice || run.slice != run.ranks->plan.slice)
            fault(rank, NULL, "has an empty slice, or another than rank 0");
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
    free(run.ranks);
    free(counts);
    return *run.fault ? run.fault : NULL;
}
