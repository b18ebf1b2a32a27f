#include "moe/rank.h"

#include "harness/meet.h"

#define ARENA_BYTES (96 << 20)

static void (*run_body)(struct moe_rank *self);
static void *arrivals;

static void prepare(struct rank *self)
{
    if (((const struct moe_job *)self->argument)->gpu)
        gpu_open_client();
}

/* Before there is a communicator, since allocating may wait for a peer's kernel on the same GPU. */
static void allocate(struct moe_rank *self)
{
    if (self->job->gpu)
        REQUIRE(client_bind(0) && client_stream(&self->stream));
    else if (self->rank % 2)
        REQUIRE_OK(weft_stream_create(&self->stream));
    REQUIRE(moe_arena_open(&self->arenas[0], ARENA_BYTES, self->job->gpu, self->stream));
    self->arenas[0].bytes = ARENA_BYTES - (8 << 20);
    self->arenas[1] = self->arenas[0];
    self->arenas[1].base += self->arenas[0].bytes;
    self->arenas[1].mirror += self->arenas[0].bytes;
    self->arenas[1].bytes = ARENA_BYTES - self->arenas[0].bytes;
}

static void be_rank(struct rank *of_job)
{
    const struct moe_job *job = of_job->argument;
    struct moe_rank self = { job, of_job, of_job->rank, .nranks = of_job->nranks };

    allocate(&self);
    REQUIRE_OK(job_create(of_job, job->hosts
                                      ? job_on_host(job->hosts[self.rank] - '0', job->settings)
                                      : job->settings));
    self.comm = of_job->comm;
    json_object *facts = job_inspect(self.comm);
    number_fp8_is_fnuz = json_object_get_boolean(
        json_object_object_get(json_object_object_get(facts, "accel"), "fp8_is_fnuz"));
    json_object_put(facts);
    run_body(&self);
    weft_comm_destroy(of_job->comm);
    of_job->comm = NULL;
    if (job->gpu)
        return;
    weft_stream_destroy(self.stream);
    moe_arena_close(&self.arenas[0]);
}

void moe_run(const struct moe_job *job, void (*body)(struct moe_rank *self))
{
    run_body = body;
    arrivals = test_shared(sizeof(int));
    if (job->gpu)
        gpu_choose(job->gpu);
    else
        setenv("WEFT_ACCEL", "host", 1);
    if (job->gpu && job->as_threads)
        gpu_open_client();
    job_run((struct job){ job->nranks, .run = be_rank, .argument = job,
                          .prepare = job->as_threads ? NULL : prepare, .creates_itself = true,
                          .as_threads = job->as_threads, .may_die = job->may_die });
}

void moe_meet(const struct moe_rank *self)
{
    meet_outside_weft(&(struct rank){ .nranks = self->nranks, .argument = arrivals });
}

weft_moe *moe_create(const struct moe_rank *self, struct weft_moe_config config)
{
    weft_moe *moe;

    config.size = sizeof(config);
    REQUIRE_OK(weft_moe_create(self->comm, &config, &moe));
    return moe;
}

weft_status moe_finish(const struct moe_rank *self, weft_status status)
{
    if (status != WEFT_OK)
        return status;
    if (!self->job->gpu)
        return self->stream ? weft_stream_synchronize(self->stream) : WEFT_OK;
    REQUIRE(client_synchronize(self->stream));
    REQUIRE_OK(weft_comm_get_async_error(self->comm, &status));
    return status;
}

void moe_require(const struct moe_trial *trial, bool is_right)
{
    char text[256];

    moe_trial_describe(trial, text, sizeof(text));
    if (!CHECKF(is_right, "%s: %s", text, trial->error))
        test_stop();
}
