#include "harness/job.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft/inspect.h>

#include "base/clock.h"
#include "comm/comm.h"
#include "json_text.h"

#define MAX_RANKS 128
#define GUARD_BYTES 64
#define GUARD 0x5c

struct shared_id {
    _Atomic bool ready;
    weft_unique_id id;
};

weft_status job_create(struct rank *self, const char *settings)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;
    config.settings = settings;
    return weft_comm_init_rank_config(&self->comm, self->nranks, self->id, self->rank, &config);
}

static void be_rank(const struct job *job, int rank, struct shared_id *shared)
{
    struct rank self = { .rank = rank, .nranks = job->nranks, .argument = job->argument };

    if (job->prepare)
        job->prepare(&self);
    if (rank == 0) {
        REQUIRE_OK(weft_get_unique_id(&shared->id));
        shared->ready = true;
    }
    while (!shared->ready)
        weft_sleep(1e-4);
    self.id = shared->id;
    if (!job->creates_itself)
        REQUIRE_OK(job_create(&self, job->settings));
    job->run(&self);
    CHECK_STATUS(weft_comm_destroy(self.comm), WEFT_OK);
}

struct rank_thread {
    pthread_t thread;
    const struct job *job;
    int rank;
    struct shared_id *shared;
};

static void *be_thread(void *argument)
{
    const struct rank_thread *self = argument;
    be_rank(self->job, self->rank, self->shared);
    return NULL;
}

static void run_threads(const struct job *job, struct shared_id *shared)
{
    struct rank_thread threads[MAX_RANKS];

    for (int rank = 0; rank < job->nranks; rank++) {
        threads[rank] = (struct rank_thread){ .job = job, .rank = rank, .shared = shared };
        REQUIRE(pthread_create(&threads[rank].thread, NULL, be_thread, &threads[rank]) == 0);
    }
    for (int rank = 0; rank < job->nranks; rank++)
        pthread_join(threads[rank].thread, NULL);
}

void job_run(struct job job)
{
    struct shared_id *shared = test_shared(sizeof(*shared));
    pid_t ranks[MAX_RANKS];
    int status;

    REQUIRE(job.nranks <= MAX_RANKS);
    if (job.as_threads) {
        run_threads(&job, shared);
        return;
    }
    for (int rank = 0; rank < job.nranks; rank++) {
        ranks[rank] = fork();
        REQUIRE(ranks[rank] >= 0);
        if (ranks[rank] != 0)
            continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        be_rank(&job, rank, shared);
        exit(EXIT_SUCCESS);
    }
    if (job.drive)
        job.drive((void *)job.argument);
    for (pid_t ended; (ended = wait(&status)) > 0;)
        for (int rank = 0; rank < job.nranks; rank++)
            if (ranks[rank] == ended && !(rank < 32 && job.may_die >> rank & 1) &&
                !CHECKF(status == 0, "rank %d of %d ended with status %#x", rank, job.nranks,
                        status))
                test_stop();
}

bool job_expect_resources(struct resources before, double seconds)
{
    for (double until = weft_now() + seconds;; weft_sleep(0.05)) {
        struct resources now = resources_held();
        bool is_clean = now.descriptors <= before.descriptors && now.threads <= before.threads &&
                        now.segments <= before.segments;
        if (is_clean || weft_now() > until)
            return CHECKF(is_clean, "%d descriptors, %d threads and %d segments are left %s",
                          now.descriptors - before.descriptors, now.threads - before.threads,
                          now.segments - before.segments,
                          getenv("ROUND") ? getenv("ROUND") : "over");
    }
}

json_object *job_inspect(weft_comm *comm)
{
    char *text = NULL;

    REQUIRE_OK(weft_inspect_comm(comm, &text));
    json_object *json = json_tokener_parse(text);
    free(text);
    return json;
}

const char *job_last_algorithm(weft_comm *comm)
{
    json_object *json = job_inspect(comm);
    json_object *last = json_object_object_get(json, "last_used");
    const char *name = test_format("%s/%s", text_of(last, "component"), text_of(last, "algorithm"));

    json_object_put(json);
    return name;
}

void guarded_begin(struct guarded_trial *guarded, const struct rank *self)
{
    struct trial *trial = &guarded->trial;
    size_t start = GUARD_BYTES + guarded->skew;

    trial->comm = self->comm;
    trial->rank = self->rank;
    trial->nranks = self->nranks;
    trial->nhosts = self->comm ? self->comm->layout.nhosts : 1;
    trial->in_place &= trial_shapes[trial->kind].works_in_place;
    guarded->sizes[0] = trial->in_place ? 0 : trial_send_bytes(trial);
    guarded->sizes[1] = MAX(trial_recv_bytes(trial), trial->in_place ? trial_send_bytes(trial) : 0);
    for (int i = 0; i < 2; i++) {
        size_t bytes = start + guarded->sizes[i] + GUARD_BYTES + 2 * sizeof(uint64_t);
        void *block = NULL;
        if (guarded->arena) {
            block = guarded->arena->mirror + guarded->arena->used;
            guarded->arena->used += roundup(bytes, 256);
            REQUIRE(guarded->arena->used <= guarded->arena->bytes);
        } else if (guarded->mem_alloc)
            REQUIRE_OK(weft_mem_alloc_on(&block, bytes, WEFT_DEVICE_HOST));
        else
            block = malloc(bytes);
        REQUIRE(block);
        guarded->blocks[i] = block;
        memset(guarded->blocks[i], GUARD, start);
        memset(guarded->blocks[i] + start + guarded->sizes[i], GUARD, GUARD_BYTES);
    }
    trial_place(trial, guarded->blocks[0] + start, guarded->blocks[1] + start);
    trial_fill(trial);
    uintptr_t shift =
        guarded->arena ? (uintptr_t)guarded->arena->base - (uintptr_t)guarded->arena->mirror : 0;
    trial->send_shift = trial->recv_shift = shift;
    if (guarded->late_scalar) {
        char *place =
            guarded->blocks[0] + roundup(start + guarded->sizes[0] + GUARD_BYTES, sizeof(uint64_t));
        uint64_t scalar = trial_scalar(trial, trial->rank);
        memcpy(place, &scalar, sizeof(scalar));
        trial->scalar_at =
            guarded->arena ? guarded->arena->base + (place - guarded->arena->mirror) : place;
    }
}

bool guarded_end(struct guarded_trial *guarded)
{
    const struct trial *trial = &guarded->trial;
    size_t wrong = trial_count_wrong(trial);
    size_t overrun = 0;

    for (int i = 0; i < 2; i++) {
        const char *data = guarded->blocks[i] + GUARD_BYTES + guarded->skew;
        for (size_t at = 0; at < GUARD_BYTES; at++)
            overrun += (*(data - 1 - at) != GUARD) + (data[guarded->sizes[i] + at] != GUARD);
        if (guarded->arena)
            continue;
        if (guarded->mem_alloc)
            CHECK_STATUS(weft_mem_free(guarded->blocks[i]), WEFT_OK);
        else
            free(guarded->blocks[i]);
    }
    return CHECKF(
        !wrong && !overrun,
        "rank %d of %d: %s type %d op %d root %d count %zu in_place %d mem_alloc %d skew %zu "
        "seed %llu: %zu wrong, %zu bytes overrun",
        trial->rank, trial->nranks, trial_shapes[trial->kind].name, trial->type, trial->op,
        trial->root, trial->count, trial->in_place, guarded->mem_alloc, guarded->skew,
        (unsigned long long)trial->seed, wrong, overrun);
}

void job_try(const struct rank *self, struct guarded_trial guarded)
{
    guarded_begin(&guarded, self);
    REQUIRE_OK(trial_call(&guarded.trial, NULL));
    guarded_end(&guarded);
}
