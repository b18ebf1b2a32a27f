/* What a component that serves dispatch and combine must do. */
#include <sched.h>

#include <stdio.h>

#include "conformance/coll_jobs.h"
#include "conformance/job.h"
#include "moe/arena.h"

#define ARENA_BYTES ((size_t)16 << 20)
#define TRIALS_OF_A_SHAPE 12

struct moe_case {
    void (*run)(struct member *self, const struct moe_arena *arena);
    _Atomic bool has_served;
};

static void require_right(const struct member *self, const struct moe_trial *trial, bool is_right)
{
    char text[256];

    moe_trial_describe(trial, text, sizeof(text));
    if (!CHECKF(is_right, "%s: %s: %s", self->job->label, text, trial->error))
        test_stop();
}

static void run_if_served(struct member *self)
{
    struct moe_case *each = self->job->argument;
    struct moe_arena arena = { .base = self->job->gpu ? self->on_gpu[0] : self->buffers[0],
                               .mirror = self->buffers[0],
                               .bytes = ARENA_BYTES,
                               .on_gpu = self->job->gpu != NULL,
                               .stream = self->stream };

    if (!member_is_served(self, "moe_dispatch", self->job->label))
        return;
    each->has_served = true;
    each->run(self, &arena);
}

static void run_on_layouts(const struct subject *subject,
                           void (*run)(struct member *self, const struct moe_arena *arena))
{
    const char *gpu = gpu_for_jobs();
    const struct trial_job layouts[] = {
        { .nranks = 1 },
        { .nranks = 3, .hosts = 1 },
        { .nranks = 3, .hosts = 2 },
        { .nranks = 2, .hosts = 1, .gpu = gpu },
        { .nranks = 3, .hosts = 2, .gpu = gpu },
    };
    struct moe_case each = { .run = run };
    char settings[256];

    snprintf(settings, sizeof(settings),
             "\"coll\": {\"%s\": {\"priority\": 1000}}, \"wait\": {\"timeout\": 20}",
             subject->name);
    for (size_t i = 0; i < LENGTH(layouts); i++) {
        struct trial_job job = layouts[i];
        job.settings = settings;
        job.most_bytes = ARENA_BYTES;
        job.label = subject->name;
        job.run = run_if_served;
        job.argument = &each;
        trial_job_run(&job);
    }
    if (!each.has_served)
        test_skip(NOT_APPLICABLE);
}

static weft_moe *open_trial(const struct member *self, struct weft_moe_config config,
                            struct moe_trial *trial)
{
    weft_moe *moe;

    config.size = sizeof(config);
    *trial =
        (struct moe_trial){ .config = config, .rank = self->rank, .nranks = self->job->nranks };
    REQUIRE_OK(weft_moe_create(self->comm, &config, &moe));
    return moe;
}

static const struct weft_moe_config shapes[] = {
    { .hidden = 256, .max_tokens = 20, .experts = 12, .top_k = 4, .type = WEFT_BFLOAT16 },
    { .hidden = 131,
      .max_tokens = 5,
      .experts = 2,
      .top_k = 3,
      .buffers = 2,
      .type = WEFT_FLOAT16 },
    { .hidden = 8, .max_tokens = 70, .experts = 200, .top_k = 32, .type = WEFT_FLOAT32 },
};

static void try_shapes(struct member *self, const struct moe_arena *arena)
{
    for (size_t shape = 0; shape < LENGTH(shapes); shape++) {
        struct moe_trial trial;
        weft_moe *moe = open_trial(self, shapes[shape], &trial);
        for (size_t i = 0; i < TRIALS_OF_A_SHAPE; i++) {
            moe_trial_vary(&trial, shape * TRIALS_OF_A_SHAPE + i);
            require_right(self, &trial, moe_trial_place(&trial, arena, moe));
            trial.dispatch.send_only = trial.combine.send_only = i % 3 == 0;
            require_right(self, &trial, moe_trial_run(&trial, moe, self->comm));
            trial.dispatch.ids = NULL;
            require_right(self, &trial, i % 4 || moe_trial_run(&trial, moe, self->comm));
        }
        REQUIRE_OK(weft_moe_destroy(moe));
    }
}

static void dispatch_and_combine_are_right(const struct subject *subject)
{
    run_on_layouts(subject, try_shapes);
}

/* The ranks are threads. After a barrier of Weft's, one could still be in it when the job fails. */
static void meet_outside_weft(const struct member *self)
{
    static _Atomic int arrived, departures;
    int before = departures;

    if (++arrived == self->job->nranks) {
        arrived = 0;
        departures++;
    }
    while (departures == before)
        sched_yield();
}

static void try_bad_id(struct member *self, const struct moe_arena *arena)
{
    struct moe_trial trial;
    weft_moe *moe = open_trial(self, shapes[0], &trial);
    weft_status error = WEFT_OK;

    trial.tokens = trial.config.max_tokens;
    require_right(self, &trial,
                  moe_trial_place(&trial, arena, moe) && moe_trial_load_tokens(&trial));
    if (self->rank == 0)
        ((int32_t *)moe_mirror_of(&trial,
                                  trial.dispatch.ids))[(size_t)7 * (size_t)trial.config.top_k] =
            trial.config.experts;
    require_right(self, &trial, moe_mirror(&trial, trial.inputs_at, trial.outputs_at, true));
    meet_outside_weft(self);
    if (weft_moe_dispatch(moe, &trial.dispatch, self->stream) == WEFT_OK)
        require_right(self, &trial, moe_mirror(&trial, 0, 0, false));
    REQUIRE_OK(weft_comm_get_async_error(self->comm, &error));
    CHECKF(self->rank != 0 ||
               (error != WEFT_OK && strstr(weft_get_last_error(self->comm), "token 7")),
           "%s: an id out of range must fail the call and name token 7", self->job->label);
    REQUIRE_OK(weft_moe_destroy(moe));
}

static void a_dispatch_names_a_bad_id(const struct subject *subject)
{
    run_on_layouts(subject, try_bad_id);
}

const struct conformance_case coll_moe_cases[] = {
    PLAIN_CASE(dispatch_and_combine_are_right),
    PLAIN_CASE(a_dispatch_names_a_bad_id),
    { 0 },
};
