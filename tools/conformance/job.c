#include "conformance/job.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft/instance.h>

#include "conformance/names.h"
#include "gpu/client.h"
#include "json_text.h"

#define GUARD_BYTES ((size_t)256) /* which is also the alignment */
#define GUARD 0x5c

struct meeting {
    pthread_barrier_t barrier;
    weft_unique_id id;
    uint64_t digests[TRIAL_JOB_MAX_RANKS]; /* of the ranks' results */
};

struct seat {
    struct member member; /* first, so that it can find the rest */
    struct meeting *meeting;
    pthread_t thread;
    pid_t pid;
};

json_object *member_inspect(const struct member *self)
{
    json_object *facts = facts_of(self->comm);

    REQUIRE(facts);
    return facts;
}

bool member_is_served(const struct member *self, const char *call, const char *component)
{
    json_object *facts = member_inspect(self);
    bool is_found = false;
    json_object *each;

    for (size_t i = 0; (each = item_of(facts, "offers", i)); i++)
        is_found |= strcmp(text_of(each, "collective"), call) == 0 &&
                    strcmp(text_of(each, "component"), component) == 0;
    json_object_put(facts);
    return is_found;
}

/* Allocating and freeing on a GPU may wait for a peer's kernel, so no call runs meanwhile. */
static void allocate(struct member *self)
{
    size_t bytes = roundup(self->job->most_bytes + 3 * GUARD_BYTES, GUARD_BYTES);

    REQUIRE(!self->job->gpu || (client_bind(0) && client_stream(&self->stream)));
    for (int i = 0; i < 2; i++)
        REQUIRE(self->job->gpu ? client_alloc(CLIENT_PINNED, bytes, (void **)&self->buffers[i]) &&
                                     client_alloc(CLIENT_DEVICE, bytes, (void **)&self->on_gpu[i])
                               : !!(self->buffers[i] = aligned_alloc(GUARD_BYTES, bytes)));
}

static void release(const struct member *self)
{
    for (int i = 0; i < 2; i++) {
        if (self->job->gpu)
            REQUIRE(client_free(CLIENT_PINNED, self->buffers[i]) &&
                    client_free(CLIENT_DEVICE, self->on_gpu[i]));
        else
            free(self->buffers[i]);
    }
    REQUIRE(!self->job->gpu || client_destroy_stream(self->stream));
}

static void *be_member(void *argument)
{
    struct seat *seat = argument;
    struct member *self = &seat->member;
    const struct trial_job *job = self->job;
    weft_config config = WEFT_CONFIG_INITIALIZER;
    char settings[1024];
    const char *accel = job->gpu || job->keeps_accel ? "" : "\"accel\": {\"select\": []}, ";

    allocate(self);
    if (self->rank == 0)
        REQUIRE_OK(weft_get_unique_id(&seat->meeting->id));
    pthread_barrier_wait(&seat->meeting->barrier);
    snprintf(settings, sizeof(settings), "{\"host_id\": \"host%d\", %s%s}",
             self->rank * job->hosts / job->nranks, accel, job->settings);
    config.settings = settings;
    config.device = job->gpu ? 0 : WEFT_DEVICE_HOST;
    REQUIRE_OK(weft_comm_init_rank_config(&self->comm, job->nranks, seat->meeting->id, self->rank,
                                          &config));
    if (job->gpu) {
        json_object *facts = member_inspect(self);
        number_fp8_is_fnuz = flag_of(json_object_object_get(facts, "accel"), "fp8_is_fnuz");
        json_object_put(facts);
    }
    job->run(self);
    if (!job->as_processes)
        pthread_barrier_wait(&seat->meeting->barrier);
    CHECK_STATUS(weft_comm_destroy(self->comm), WEFT_OK);
    release(self);
    return NULL;
}

static void await_processes(const struct trial_job *job, const struct seat seats[])
{
    int status;

    for (int left = job->nranks; left; left--) {
        pid_t ended = wait(&status);
        for (int rank = 0; rank < job->nranks; rank++) {
            if (seats[rank].pid != ended || !status || job->may_die >> rank & 1)
                continue;
            if (WIFSIGNALED(status))
                CHECKF(false, "%s: rank %d crashed: %s", job->label, rank,
                       strsignal(WTERMSIG(status)));
            test_stop();
        }
    }
}

void trial_job_run(const struct trial_job *job)
{
    struct meeting *meeting =
        mmap(NULL, sizeof(*meeting), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct seat seats[TRIAL_JOB_MAX_RANKS];
    pthread_barrierattr_t shared;

    REQUIRE(meeting != MAP_FAILED && job->nranks <= TRIAL_JOB_MAX_RANKS);
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&meeting->barrier, &shared, (unsigned)job->nranks);
    for (int rank = 0; rank < job->nranks; rank++) {
        struct seat *seat = &seats[rank];
        *seat = (struct seat){ .member = { job, rank }, .meeting = meeting };
        if (!job->as_processes) {
            REQUIRE(pthread_create(&seat->thread, NULL, be_member, seat) == 0);
        } else if ((seat->pid = fork()) == 0) {
            be_member(seat);
            _exit(EXIT_SUCCESS);
        }
        REQUIRE(seat->pid >= 0);
    }
    if (job->as_processes)
        await_processes(job, seats);
    for (int rank = 0; rank < job->nranks && !job->as_processes; rank++)
        pthread_join(seats[rank].thread, NULL);
    munmap(meeting, sizeof(*meeting));
}

size_t member_count_for(const struct member *self, const struct trial *trial, uint64_t bytes)
{
    const struct trial_shape *shape = &trial_shapes[trial->kind];

    return bytes / MAX(weft_type_size(trial->type), 1) /
           (shape->sends_blocks || shape->receives_blocks ? (size_t)self->job->nranks : 1);
}

static void mirror(const struct member *self, const size_t ends[2], bool to_gpu)
{
    for (int i = 0; i < 2 && self->job->gpu; i++)
        REQUIRE(client_copy(to_gpu ? self->on_gpu[i] : self->buffers[i],
                            to_gpu ? self->buffers[i] : self->on_gpu[i], ends[i] + GUARD_BYTES,
                            self->stream));
    REQUIRE(!self->job->gpu || client_synchronize(self->stream));
}

/* The graph runs twice, and it is the second result that gets checked. */
static weft_status replay(const struct member *self, const struct trial *trial,
                          const size_t ends[2])
{
    void *graph;

    REQUIRE(client_begin_capture(self->stream));
    weft_status status = trial_call(trial, self->stream);
    REQUIRE(client_end_capture(self->stream, &graph) && client_replay(graph, self->stream));
    mirror(self, ends, true);
    REQUIRE(client_replay(graph, self->stream) && client_synchronize(self->stream) &&
            client_destroy_graph(graph));
    return status;
}

static weft_status call(const struct member *self, struct trial *trial, const size_t ends[2])
{
    if (!self->job->gpu)
        return trial_call(trial, NULL);
    trial->recv_shift = (uintptr_t)self->on_gpu[1] - (uintptr_t)self->buffers[1];
    trial->send_shift = trial->in_place ? trial->recv_shift
                                        : (uintptr_t)self->on_gpu[0] - (uintptr_t)self->buffers[0];
    mirror(self, ends, true);
    weft_status status =
        self->turn % 7 == 6 ? replay(self, trial, ends) : trial_call(trial, self->stream);
    REQUIRE(client_synchronize(self->stream));
    mirror(self, ends, false);
    if (status == WEFT_OK)
        weft_comm_get_async_error(self->comm, &status);
    return status;
}

/* Replicas of a model drift apart if they do not. On one host, the reference shows it. */
static bool ranks_have_same_bits(struct member *self, const struct trial *trial)
{
    struct meeting *meeting = ((struct seat *)self)->meeting;
    uint64_t digest = 0;

    if (!(trial_is_lossy(trial) || trial->nhosts > 1) ||
        (trial->kind != TRIAL_ALL_REDUCE && trial->kind != TRIAL_ALL_GATHER &&
         trial->kind != TRIAL_BROADCAST))
        return true;
    for (size_t at = 0; at < trial_recv_bytes(trial); at++)
        digest = digest * 1000003 + (unsigned char)trial->recv[at];
    meeting->digests[self->rank] = digest;
    pthread_barrier_wait(&meeting->barrier);
    bool is_same = meeting->digests[0] == digest;
    pthread_barrier_wait(&meeting->barrier);
    return is_same;
}

static const char *fault_in_result(struct member *self, const struct trial *trial)
{
    if (trial_count_wrong(trial))
        return trial_is_lossy(trial)
                   ? "its result is further off than its max_error, or it changed its input"
                   : "its result is wrong, or it changed its input";
    return ranks_have_same_bits(self, trial) ? NULL : "the ranks got different bits";
}

void member_try(struct member *self, struct trial trial, size_t skew)
{
    const struct trial_shape *shape = &trial_shapes[trial.kind];
    size_t start = GUARD_BYTES + skew;
    size_t overrun = 0;

    trial.comm = self->comm;
    trial.rank = self->rank;
    trial.nranks = self->job->nranks;
    trial.nhosts = self->job->hosts;
    trial.seed = ++self->turn;
    trial.root = shape->has_root ? (int)(self->turn / 2 % (unsigned)trial.nranks) : 0;
    trial.in_place = shape->works_in_place && self->turn % 5 < 2;
    size_t ends[2] = { start + trial_send_bytes(&trial),
                       start + MAX(trial_recv_bytes(&trial),
                                   trial.in_place ? trial_send_bytes(&trial) : 0) };
    REQUIRE(MAX(ends[0], ends[1]) <= start + self->job->most_bytes);
    for (int i = 0; i < 2; i++) {
        memset(self->buffers[i], GUARD, start);
        memset(self->buffers[i] + ends[i], GUARD, GUARD_BYTES);
    }
    trial_place(&trial, self->buffers[0] + start, self->buffers[1] + start);
    trial_fill(&trial);

    weft_status status = call(self, &trial, ends);
    const char *fault =
        status == WEFT_OK ? fault_in_result(self, &trial) : weft_get_last_error(self->comm);
    for (size_t at = 0; at < 2 * GUARD_BYTES; at++) {
        const char *buffer = self->buffers[at % 2];
        overrun += buffer[start - 1 - at / 2] != GUARD || buffer[ends[at % 2] + at / 2] != GUARD;
    }
    if (!fault && !overrun)
        return;
    CHECKF(false,
           "%s: %s of %zu %s%s%s%s, %zu bytes off alignment, on rank %d of %d with root %d: %s",
           self->job->label, shape->name, trial.count, type_word(trial.type),
           shape->reduces ? " by " : "", shape->reduces ? op_word(trial.op) : "",
           trial.in_place ? " in place" : "", skew, trial.rank, trial.nranks, trial.root,
           fault ? fault : "it wrote outside its buffers");
    test_stop();
}

const char *gpu_for_jobs(void)
{
    static const char *const makes[] = { "cuda", "hip" };
    struct weft_instance *instance;
    const char *make = NULL;
    int count;

    /* Ranks that share a GPU must not take turns on one of its hardware queues. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    setenv("GPU_MAX_HW_QUEUES", "32", 0);
    REQUIRE_OK(weft_instance_open("accel", NULL, NULL, &instance));
    for (size_t i = 0; i < LENGTH(makes); i++)
        make = strcmp(instance->component->name, makes[i]) == 0 ? makes[i] : make;
    weft_instance_close(instance);
    REQUIRE(!make || client_open(make, &count));
    return make;
}
