/* Seeded random sequences of calls: alone, in groups and on streams. SEED=N plays another. */
#include "base/clock.h"
#include "base/hash.h"
#include "collectives/modes.h"

#define STEPS 60
#define MAX_BURST 5

static uint64_t first_seed(void)
{
    const char *seed = getenv("SEED");
    return seed ? strtoull(seed, NULL, 10) : 1;
}

static size_t pick(uint64_t *state, size_t choices)
{
    *state = weft_hash_mix(*state, 0x5bd1e995);
    return (*state >> 16) % choices;
}

/* What must match comes from @p shared; the rest is each rank's own affair. */
static struct guarded_trial random_trial(const struct rank *self, uint64_t *shared, uint64_t *own)
{
    const struct mode *mode = self->argument;
    struct guarded_trial guarded = { .skew = pick(own, 9) };
    struct trial *trial = &guarded.trial;

    trial->kind = pick(shared, TRIAL_KINDS);
    trial->type = pick(shared, WEFT_NUM_TYPES);
    trial->op = trial_shapes[trial->kind].reduces ? pick(shared, NUMBER_MUL_SUM + 1) : WEFT_SUM;
    trial->root = trial_shapes[trial->kind].has_root ? (int)pick(shared, self->nranks) : 0;
    trial->count = pick(shared, (size_t)2 << pick(shared, mode->settings ? 12 : 18));
    trial->seed = *shared;
    trial->in_place = pick(trial->kind == TRIAL_ALL_TO_ALLV ? shared : own, 2);
    guarded.mem_alloc = mode->memory == MIXED ? pick(own, 2) : mode->memory == MEM_ALLOC;
    return guarded;
}

static void play(struct rank *self)
{
    const struct mode *mode = self->argument;
    uint64_t shared = weft_hash_mix(first_seed() + self->nranks, weft_hash_text(mode->name));
    uint64_t own = shared + 1 + self->rank;
    weft_stream streams[3] = { NULL };

    REQUIRE_OK(weft_stream_create(&streams[1]));
    REQUIRE_OK(weft_stream_create(&streams[2]));
    for (int step = 0; step < STEPS; step++) {
        struct guarded_trial burst[MAX_BURST];
        size_t count = 1 + pick(&shared, MAX_BURST);
        bool grouped = pick(&own, 3) == 0;

        for (size_t i = 0; i < count; i++) {
            burst[i] = random_trial(self, &shared, &own);
            guarded_begin(&burst[i], self);
        }
        if (pick(&own, 16) == 0)
            weft_sleep(3e-3);
        if (grouped)
            REQUIRE_OK(weft_group_start());
        for (size_t i = 0; i < count; i++)
            REQUIRE_OK(trial_call(&burst[i].trial, streams[pick(&own, LENGTH(streams))]));
        if (grouped)
            REQUIRE_OK(weft_group_end());
        for (size_t i = 0; i < LENGTH(streams); i++)
            REQUIRE_OK(weft_stream_synchronize(streams[i]));
        for (size_t i = 0; i < count; i++)
            guarded_end(&burst[i]);
    }
    for (size_t i = 0; i < LENGTH(streams); i++)
        REQUIRE_OK(weft_stream_destroy(streams[i]));
}

static void on_several_rank_counts(const void *argument)
{
    static const int counts[] = { 2, 4, 7, 11 };
    const struct mode *mode = argument;

    for (size_t i = 0; i < LENGTH(counts); i++)
        job_run((struct job){
            .nranks = counts[i], .settings = mode->settings, .run = play, .argument = mode });
}

__attribute__((constructor)) static void add_sequences(void)
{
    modes_add("sequences", on_several_rank_counts);
}
