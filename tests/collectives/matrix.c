/* Every collective, type and operator against the reference, in every mode. */
#include "collectives/modes.h"
#include "json_text.h"

static void check_mode_is_in_force(const struct rank *self, const struct mode *mode)
{
    job_try(self, (struct guarded_trial){ .trial = { .type = WEFT_FLOAT32, .count = 1024 } });
    if (self->nranks < 3)
        return;
    CHECK_HAS(job_last_algorithm(self->comm), mode->all_reduce);
    json_object *facts = job_inspect(self->comm);
    CHECK_HAS(text_of(item_of(facts, "peers", 0), "net"), mode->net);
    json_object_put(facts);
}

static void try_shapes(const struct rank *self, const struct mode *mode, struct trial trial)
{
    static const struct {
        size_t count, skew;
        bool in_place;
    } shapes[] = { { 0, 0, false }, { 1, 1, true },    { 7, 0, false },
                   { 37, 3, true }, { 301, 1, false }, { 555, 0, true } };

    for (size_t i = 0; i < LENGTH(shapes); i++) {
        trial.count = shapes[i].count;
        trial.in_place = shapes[i].in_place;
        trial.seed = (uint64_t)trial.type * 61 + (uint64_t)trial.op * 7 + i;
        trial.root = trial_shapes[trial.kind].has_root ? (int)(trial.seed % self->nranks) : 0;
        bool mem_alloc = mode->memory == MIXED ? (self->rank + i) % 2 : mode->memory == MEM_ALLOC;
        job_try(self, (struct guarded_trial){ trial, mem_alloc, shapes[i].skew, { 0 }, { 0 } });
    }
}

static void run_matrix(struct rank *self)
{
    const struct mode *mode = self->argument;
    struct trial trial = { 0 };

    check_mode_is_in_force(self, mode);
    for (trial.kind = 0; trial.kind < TRIAL_KINDS; trial.kind++) {
        weft_red_op last_op = trial_shapes[trial.kind].reduces ? NUMBER_MUL_SUM : WEFT_SUM;
        for (trial.type = 0; trial.type < WEFT_NUM_TYPES; trial.type++)
            for (trial.op = 0; trial.op <= last_op; trial.op++)
                try_shapes(self, mode, trial);
    }
}

static void on_every_rank_count(const void *argument)
{
    static const int counts[] = { 1, 2, 3, 5, 8 };
    const struct mode *mode = argument;

    for (size_t i = 0; i < LENGTH(counts); i++)
        job_run((struct job){
            .nranks = counts[i], .settings = mode->settings, .run = run_matrix, .argument = mode });
}

__attribute__((constructor)) static void add_matrix(void)
{
    modes_add("matrix", on_every_rank_count);
}
