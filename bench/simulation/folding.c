#include "simulation/folding.h"

#include <sys/param.h>

#include "base/hash.h"
#include "gpu/timing.h"

#define AMPLE_STEPS 30000
#define ROUGHLY 1.05
#define MOST_STEPS 40000000

struct folding {
    struct job *job;
    const struct weft_task *task;
    bool folds_hosts, folds_ranks, is_rough;
};

struct shape {
    uint64_t hash;
    size_t net_bytes;
};

/** What a send and its receive have in common. */
struct envelope {
    int from, to;
    int stage, chain; /* chain is -1 between hosts */
    size_t count;
};

struct transfer {
    struct envelope envelope;
    struct step *step;
};

/* The shapes of steps add up, so their order does not count, nor how local work is cut up. */
static uint64_t shape_of_step(const struct step *step, size_t pass)
{
    uint64_t in_pass = weft_hash_mix(1, pass);
    uint64_t work = weft_hash_mix(in_pass, step->chain) * step->count * step->loads;

    if (!step_is_transfer(step))
        return work;
    uint64_t message =
        weft_hash_mix(weft_hash_mix(in_pass, step->is_net), step->count * step->size);
    uint64_t in_stage = weft_hash_mix(message, (uint64_t)step->stage);
    return work + message + (step->kind == WEFT_STEP_SEND ? in_stage : in_stage << 1);
}

static struct shape shape_of(const struct folding *self, int rank)
{
    struct plan plan = plan_write(self->job, self->task, rank);
    struct shape shape = { 0 };

    for (size_t number = 0; number < plan.passes.count; number++) {
        const struct pass *pass = &plan.passes.items[number];
        for (const struct step *step = pass->steps; step < pass->steps + pass_steps(pass); step++) {
            shape.hash += shape_of_step(step, number);
            shape.net_bytes += step->is_net ? step->count * step->size : 0;
        }
    }
    plan_free(&plan);
    return shape;
}

static bool is_like(const struct folding *self, struct shape a, struct shape b)
{
    if (!self->is_rough)
        return a.hash == b.hash;
    return (double)MAX(a.net_bytes, b.net_bytes) <= ROUGHLY * (double)MIN(a.net_bytes, b.net_bytes);
}

static void find_symmetries(struct folding *self)
{
    struct layout layout = self->job->layout;
    int each = layout.nranks / layout.nhosts;
    int last = layout.nhosts - 1;
    const int sample[] = { last, 1, MIN(2, last), last / 3 + 1, last / 2 + 1, MAX(last - 1, 1) };

    self->folds_ranks = layout.nranks % layout.nhosts == 0;
    self->folds_hosts = self->folds_ranks && !weft_collective_has_root(self->task->call.collective);
    for (size_t i = 0; i < WEFT_LENGTH(sample) && self->folds_ranks; i++) {
        struct shape first = shape_of(self, sample[i] * each);
        for (int local = 1; local < each && self->folds_ranks; local++)
            self->folds_ranks = is_like(self, shape_of(self, sample[i] * each + local), first);
    }
    for (int local = 0; local < each && self->folds_hosts; local++) {
        struct shape first = shape_of(self, local);
        for (size_t i = 0; i < WEFT_LENGTH(sample) && self->folds_hosts; i++)
            self->folds_hosts = is_like(self, shape_of(self, sample[i] * each + local), first);
    }
}

static int stand_in(const struct folding *self, int rank)
{
    int each = self->job->layout.nranks / self->job->layout.nhosts;
    int host = self->folds_hosts ? 0 : rank / each;
    bool is_whole = !self->folds_ranks || (host == 0 && !self->folds_hosts);

    return host * each + (is_whole ? rank % each : 0);
}

static int compare_envelopes(const struct envelope *a, const struct envelope *b)
{
    if (a->from != b->from)
        return a->from - b->from;
    if (a->to != b->to)
        return a->to - b->to;
    if (a->stage != b->stage)
        return a->stage < b->stage ? -1 : 1;
    if (a->chain != b->chain)
        return a->chain - b->chain;
    return (a->count > b->count) - (a->count < b->count);
}

static int in_order(const void *left, const void *right)
{
    const struct transfer *a = left;
    const struct transfer *b = right;
    int order = compare_envelopes(&a->envelope, &b->envelope);

    if (order)
        return order;
    return a->step < b->step ? -1 : 1;
}

/* The caller frees the list. */
static struct transfer *list_transfers(const struct folding *self, struct folded_job *folded,
                                       size_t number, enum weft_step_kind kind, size_t *count)
{
    WEFT_ARRAY(struct transfer) list = { 0 };

    for (size_t i = 0; i < folded->ranks.count; i++) {
        struct rank *rank = &folded->ranks.items[i];
        const struct pass *pass = &rank->plan.passes.items[number];
        need(WEFT_RESERVE(list, pass_steps(pass) + 1) && list.items, "an allocation");
        for (struct step *step = pass->steps; step < pass->steps + pass_steps(pass); step++) {
            if (step->kind != kind)
                continue;
            int peer = stand_in(self, step->peer);
            step->rank = rank;
            list.items[list.count++] = (struct transfer){
                .envelope = { .from = kind == WEFT_STEP_SEND ? rank->number : peer,
                              .to = kind == WEFT_STEP_SEND ? peer : rank->number,
                              .stage = step->stage,
                              .chain = step->is_net ? -1 : step->chain,
                              .count = step->count },
                .step = step,
            };
        }
    }
    if (list.count)
        qsort(list.items, list.count, sizeof(*list.items), in_order);
    *count = list.count;
    return list.items;
}

static void pair_transfers(const struct folding *self, struct folded_job *folded, size_t number)
{
    size_t nsends;
    size_t nreceives;
    struct transfer *sends = list_transfers(self, folded, number, WEFT_STEP_SEND, &nsends);
    struct transfer *receives = list_transfers(self, folded, number, WEFT_STEP_RECV, &nreceives);

    for (size_t s = 0, r = 0; s < nsends && r < nreceives;) {
        int order = compare_envelopes(&sends[s].envelope, &receives[r].envelope);
        if (order == 0) {
            sends[s].step->partner = receives[r].step;
            receives[r].step->partner = sends[s].step;
        }
        if (order <= 0)
            s++;
        if (order >= 0)
            r++;
    }
    free(sends);
    free(receives);
}

static size_t steps_in(const struct plan *plan)
{
    size_t steps = 0;

    for (size_t i = 0; i < plan->passes.count; i++)
        steps += pass_steps(&plan->passes.items[i]);
    return steps;
}

static size_t count_simulated(const struct folding *self)
{
    size_t count = 0;

    for (int rank = 0; rank < self->job->layout.nranks; rank++)
        if (stand_in(self, rank) == rank)
            count++;
    return count;
}

static void choose_folding(struct folding *self)
{
    struct plan plan = plan_write(self->job, self->task, self->job->layout.nranks - 1);
    struct folding rough = { .job = self->job, .task = self->task, .is_rough = true };

    find_symmetries(self);
    if (count_simulated(self) * steps_in(&plan) > AMPLE_STEPS) {
        find_symmetries(&rough);
        if (count_simulated(&rough) < count_simulated(self))
            *self = rough;
    }
    plan_free(&plan);
}

bool fold_job(struct folded_job *folded, struct job *job, const struct weft_task *task,
              bool is_exact)
{
    struct folding self = { .job = job, .task = task };
    size_t steps = 0;

    /* A gather's time depends on how all its senders share the root's NICs. */
    if (!is_exact && task->call.collective != WEFT_GATHER)
        choose_folding(&self);
    folded->is_rough = self.is_rough;
    for (int number = 0; number < job->layout.nranks; number++) {
        if (stand_in(&self, number) != number)
            continue;
        struct rank rank = { .number = number, .plan = plan_write(job, task, number) };
        need(WEFT_RESERVE(folded->ranks, 1), "an allocation");
        folded->ranks.items[folded->ranks.count++] = rank;
        steps += steps_in(&rank.plan);
        if (steps > MOST_STEPS)
            return false;
    }
    for (size_t number = 0; number < folded->ranks.items->plan.passes.count; number++)
        pair_transfers(&self, folded, number);
    return true;
}
