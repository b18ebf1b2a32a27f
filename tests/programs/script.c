/* Turns a driver's calls into its script, under the two rules of program.h. */
#include <limits.h>
#include <stdlib.h>
#include <sys/param.h>

#include "programs/dice.h"
#include "programs/program.h"

#define GENEROUS_SECONDS 600
#define LONGEST_CHAIN 200

struct writer {
    const struct program *program;
    struct script *script;
    struct dice dice;

    /* The driver's habits, in percent. */
    int leads, groups, requests, streams, threads, chains, finishes;

    int earliest[MOST_CALLS + 1]; /* of the events of the calls from each position on */
    int open[MOST_CALLS];         /* units that have started, and have yet to be finished */
    int nopen;
};

static bool is_host_data(const struct writer *self, const struct call *call)
{
    return moves_data(call) && !is_on_gpu(self->program, call);
}

static bool is_message(const struct call *call)
{
    return call->kind == CALL_SEND || call->kind == CALL_RECV;
}

static bool is_to_self(const struct call *call)
{
    return is_message(call) && call->peer == call->member;
}

static bool share_handle(const struct call *a, const struct call *b)
{
    return a->comm == b->comm && a->rank == b->rank;
}

static bool keep_order(const struct call *a, const struct call *b)
{
    if (!share_handle(a, b))
        return false;
    if (!moves_data(a) || !moves_data(b))
        return true;
    if (!is_message(a) || !is_message(b))
        return is_message(a) == is_message(b);
    return a->kind == b->kind && a->is_tagged == b->is_tagged && a->tag == b->tag &&
           (a->peer == b->peer || a->peer == WEFT_ANY_PEER || b->peer == WEFT_ANY_PEER);
}

/* Order */

static void start_early(struct writer *self, int position, int lead)
{
    struct call **calls = self->script->calls;
    struct call *call = calls[position];
    int to = position;

    while (to && position - to < lead && moves_data(calls[to - 1]) &&
           !keep_order(calls[to - 1], call))
        to--;
    /* The calls of one event may have to be in one group. */
    while (to && to < position && calls[to - 1]->event == calls[to]->event)
        to++;
    for (; position > to; position--)
        calls[position] = calls[position - 1];
    calls[to] = call;
}

static void order_calls(struct writer *self)
{
    struct script *script = self->script;

    for (int i = 0; i < script->ncalls; i++) {
        const struct call *call = script->calls[i];
        int lead = chance(&self->dice, self->leads) ? (int)pick_size(&self->dice, 5) : 0;
        if (is_host_data(self, call) && !is_to_self(call))
            start_early(self, i, MAX(lead, call->lead));
    }
    self->earliest[script->ncalls] = INT_MAX;
    for (int i = script->ncalls - 1; i >= 0; i--)
        self->earliest[i] = MIN(script->calls[i]->event, self->earliest[i + 1]);
}

/* Units */

static struct call **calls_of(const struct writer *self, const struct unit *unit)
{
    return self->script->calls + unit->first;
}

/** Whether the driver may wait for @p unit before it starts the call at @p position. */
static bool may_wait(const struct writer *self, const struct unit *unit, int position)
{
    for (int i = 0; i < unit->count; i++)
        if (calls_of(self, unit)[i]->event >= self->earliest[position])
            return false;
    return true;
}

static bool may_block(const struct writer *self, const struct unit *unit)
{
    return may_wait(self, unit, unit->first + unit->count);
}

static bool can_be_request(const struct writer *self, const struct unit *unit)
{
    for (int i = 0; i < unit->count; i++)
        if (!is_host_data(self, calls_of(self, unit)[i]))
            return false;
    return true;
}

/** The end of the calls from @p first on that only one group can hold. */
static int end_of_inseparable(const struct writer *self, int first)
{
    struct call *const *calls = self->script->calls;
    bool must_share = false;
    int end = first;

    for (; end < self->script->ncalls && calls[end]->event == calls[first]->event; end++)
        must_share |= !is_host_data(self, calls[end]) || is_to_self(calls[end]);
    return must_share && !stands_alone(calls[first]) ? end : first + 1;
}

/* A window has no handle until its group has ended. */
static bool may_join(const struct writer *self, const struct unit *unit, int end)
{
    for (int i = unit->first + unit->count; i < end; i++) {
        const struct call *call = self->script->calls[i];
        for (int k = 0; k < unit->count; k++) {
            const struct call *member = calls_of(self, unit)[k];
            bool mixes = !moves_data(call) || !moves_data(member);
            if (stands_alone(call) || stands_alone(member) ||
                (mixes && !has_feature(self->program, FEATURE_MIXED_GROUPS)) ||
                (member->kind == CALL_REGISTER && moves_data(call) && call->kind >= CALL_PUT))
                return false;
        }
    }
    return true;
}

static struct unit gather_unit(struct writer *self, int first)
{
    struct unit unit = { .first = first, .count = end_of_inseparable(self, first) - first };
    struct unit legal = unit;

    while (first + unit.count < self->script->ncalls && chance(&self->dice, self->groups)) {
        int end = end_of_inseparable(self, first + unit.count);
        if (!may_join(self, &unit, end))
            break;
        unit.count = end - first;
        if (can_be_request(self, &unit) || may_block(self, &unit))
            legal = unit;
    }
    return legal;
}

static void choose_streams(struct writer *self, const struct unit *unit)
{
    bool on_host_too = unit->manner == MANNER_PLAIN && unit->starter == BY_DRIVER &&
                       chance(&self->dice, self->streams);

    for (int i = 0; i < unit->count; i++) {
        struct call *call = calls_of(self, unit)[i];
        call->stream = STREAMS;
        if (!moves_data(call))
            continue;
        bool may_be_null =
            !is_on_gpu(self->program, call) || (!call->is_captured && !self->program->shares_gpu);
        call->stream = chance(&self->dice, self->streams) ? pick(&self->dice, STREAMS) : 0;
        if ((may_be_null && chance(&self->dice, 10)) ||
            (!is_on_gpu(self->program, call) && (!on_host_too || call->is_tagged)))
            call->stream = STREAMS;
    }
}

/* Calls in the background would find a communicator that does not block "not ready". */
static bool may_leave_driver(const struct writer *self, const struct unit *unit)
{
    return self->program->is_blocking && can_be_request(self, unit) && may_block(self, unit);
}

static bool may_follow(const struct writer *self, const struct unit *before)
{
    return before && has_feature(self->program, FEATURE_CALLBACKS) &&
           may_leave_driver(self, before) &&
           (before->starter == BY_CALLBACK ||
            (before->starter == BY_DRIVER && before->manner == MANNER_NOTIFY));
}

static void choose_manner(struct writer *self, struct unit *unit, const struct unit *before)
{
    struct dice *dice = &self->dice;
    bool has_callbacks = has_feature(self->program, FEATURE_CALLBACKS);

    if (may_leave_driver(self, unit) && may_follow(self, before) && chance(dice, self->chains))
        unit->starter = BY_CALLBACK;
    else if (may_leave_driver(self, unit) && chance(dice, self->threads))
        unit->starter = BY_THREAD;

    if (has_callbacks && can_be_request(self, unit) && chance(dice, self->chains))
        unit->manner = MANNER_NOTIFY;
    else if (can_be_request(self, unit) && (!may_block(self, unit) || chance(dice, self->requests)))
        unit->manner = MANNER_WAIT + pick(dice, has_callbacks ? 4 : 3);

    unit->timeout = NONE;
    if (chance(dice, 15) && can_be_request(self, unit) &&
        has_feature(self->program, FEATURE_TIMEOUTS))
        unit->timeout = chance(dice, 50) ? 0 : GENEROUS_SECONDS;
    if (calls_of(self, unit)[0]->kind == CALL_STRAY) {
        unit->manner = MANNER_NOTIFY;
        unit->timeout = 0;
    }
    if (unit->count > 1 || unit->manner != MANNER_PLAIN || unit->timeout != NONE ||
        (chance(dice, 10) && !stands_alone(calls_of(self, unit)[0])))
        unit->groups = chance(dice, 10) ? 2 : 1;
}

static void make_units(struct writer *self)
{
    struct script *script = self->script;
    int chained = 0;

    for (int first = 0; first < script->ncalls; script->nunits++) {
        struct unit *unit = &script->units[script->nunits];
        *unit = gather_unit(self, first);
        choose_manner(self, unit, script->nunits && chained < LONGEST_CHAIN ? unit - 1 : NULL);
        choose_streams(self, unit);
        chained = unit->starter == BY_CALLBACK ? chained + 1 : 0;
        first += unit->count;
    }
}

/* Steps */

static bool must_end_before(const struct unit *earlier, const struct call *its,
                            const struct call *call)
{
    bool is_request = earlier->manner != MANNER_PLAIN && earlier->manner != MANNER_NOTIFY;

    if (earlier->starter != BY_DRIVER && keep_order(its, call))
        return true;
    if (call->kind == CALL_DEREGISTER)
        return its->window == call->window || its->home == call->window;
    if (call->kind != CALL_DESTROY || !share_handle(its, call) || its->kind == CALL_STRAY)
        return false;
    /* Destruction gives up tagged messages that may wait for ever. */
    return is_request || (its->is_tagged && !earlier->timeout) || its->window != NONE ||
           its->home != NONE;
}

/* A callback that blocks must not keep an earlier one from starting its calls. */
static bool is_in_the_way(const struct writer *self, const struct unit *earlier,
                          const struct unit *unit)
{
    if (earlier->starter == BY_CALLBACK && unit->starter == BY_CALLBACK &&
        unit->manner != MANNER_NOTIFY)
        return true;
    for (int i = 0; i < earlier->count; i++)
        for (int k = 0; k < unit->count; k++)
            if (must_end_before(earlier, calls_of(self, earlier)[i], calls_of(self, unit)[k]))
                return true;
    return false;
}

static void add_step(struct writer *self, int unit, bool finishes)
{
    self->script->steps[self->script->nsteps++] = (struct step){ unit, finishes };
}

/** Before the chain of units from @p head to @p end starts. */
static void finish_some(struct writer *self, const struct unit *head, const struct unit *end)
{
    const struct call *first = calls_of(self, head)[0];
    int kept = 0;

    /* A stream that is being captured cannot be waited for. */
    if (first->is_captured || first->kind == CALL_END_CAPTURE)
        return;
    shuffle(&self->dice, self->open, self->nopen);
    for (int i = 0; i < self->nopen; i++) {
        const struct unit *earlier = &self->script->units[self->open[i]];
        bool finishes = calls_of(self, earlier)[0]->kind != CALL_STRAY &&
                        may_wait(self, earlier, head->first) && chance(&self->dice, self->finishes);
        for (const struct unit *unit = head; unit < end && !finishes; unit++)
            finishes = is_in_the_way(self, earlier, unit);
        if (finishes)
            add_step(self, self->open[i], true);
        else
            self->open[kept++] = self->open[i];
    }
    self->nopen = kept;
}

static void make_steps(struct writer *self)
{
    const struct script *script = self->script;

    for (int head = 0, end; head < script->nunits; head = end) {
        end = head + 1;
        while (end < script->nunits && script->units[end].starter == BY_CALLBACK)
            end++;
        finish_some(self, &script->units[head], &script->units[end]);
        add_step(self, head, false);
        const struct call *first = calls_of(self, &script->units[head])[0];
        bool is_over = first->is_captured || first->kind > CALL_STRAY;
        for (int unit = head; unit < end && !is_over; unit++)
            self->open[self->nopen++] = unit;
    }
    for (int i = 0; i < self->nopen; i++)
        add_step(self, self->open[i], true);
}

static int pick_habit(struct dice *dice)
{
    static const int percents[] = { 0, 10, 30, 60, 92 };

    return percents[pick(dice, LENGTH(percents))];
}

void generate_script(struct program *program, int driver)
{
    struct writer *self = calloc(1, sizeof(*self));

    if (!self)
        abort();
    self->program = program;
    self->script = &program->scripts[driver];
    self->dice = dice_for(program->seed, 'S' + 256 * (uint64_t)driver);
    int *habits[] = { &self->leads,   &self->groups, &self->requests, &self->streams,
                      &self->threads, &self->chains, &self->finishes };
    for (size_t i = 0; i < LENGTH(habits); i++)
        *habits[i] = pick_habit(&self->dice);
    self->threads = has_feature(program, FEATURE_THREADS) ? self->threads / 2 : 0;

    for (struct call *call = program->calls; call < program->calls + program->ncalls; call++)
        if (program->places[call->rank].driver == driver)
            self->script->calls[self->script->ncalls++] = call;
    order_calls(self);
    make_units(self);
    make_steps(self);
    free(self);
}
