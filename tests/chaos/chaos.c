/*
 * Rounds in which one rank is killed, stopped, aborted or cut off at a random moment. CHAOS_ROUNDS
 * sets their number and SEED the first; a failure names the round's own seed.
 */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"
#include "chaos/hang.h"
#include "harness/job.h"

#define AT_ONCE 24 /* rounds, which mostly wait for a loss to be noticed */
#define HANG_SECONDS 60
#define WAITS "'wait': {'init_timeout': 4, 'warning': 0}"

enum fault {
    KILL,
    STOP,
    ABORT,
    CUT,
    FAULTS
};

struct round {
    uint64_t seed;
    enum fault fault;
    int victim, calls, moment; /* before creation, before a call, or before destruction */
    double delay;
    const char *settings;
    _Atomic unsigned *endings; /* by fault, and by whether a rank saw an error */
};

static struct resources at_start;
static _Atomic bool must_abort;

static size_t pick(uint64_t seed, int what, size_t choices)
{
    return (weft_hash_mix(weft_hash_mix(seed, what + 1), 7) >> 16) % choices;
}

static void cut_a_socket(uint64_t seed)
{
    int sockets[256];
    size_t count = 0;

    for (int fd = 3; fd < 256; fd++)
        if (getpeername(fd, &(struct sockaddr){ 0 }, &(socklen_t){ sizeof(struct sockaddr) }) == 0)
            sockets[count++] = fd;
    if (count)
        shutdown(sockets[pick(seed, 20, count)], SHUT_RDWR);
}

static void *inject_fault(void *argument)
{
    const struct round *round = argument;
    struct sigevent resume = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT };
    timer_t timer;

    weft_sleep(round->delay);
    must_abort = round->fault == ABORT;
    if (round->fault == CUT)
        cut_a_socket(round->seed);
    if (round->fault == KILL)
        raise(SIGKILL);
    if (round->fault == STOP) {
        struct timespec pause = weft_timespec(0.01 + (double)pick(round->seed, 21, 1500) * 1e-3);
        REQUIRE(timer_create(CLOCK_MONOTONIC, &resume, &timer) == 0);
        timer_settime(timer, 0, &(struct itimerspec){ pause, pause }, NULL);
        raise(SIGSTOP);
        timer_delete(timer);
    }
    return NULL;
}

/* Polls creation, or with a @p stream its calls, until they end or it is time to abort. */
static weft_status await(struct rank *self, weft_stream stream, weft_status status)
{
    if (status != WEFT_OK && status != WEFT_IN_PROGRESS)
        return status;
    do {
        weft_sleep(stream ? 1e-3 : 3e-3);
        if (stream)
            status = weft_stream_query(stream);
        else
            weft_comm_get_async_error(self->comm, &status);
    } while (status == WEFT_IN_PROGRESS && !must_abort);
    return status;
}

static weft_status try_call(struct rank *self, weft_stream stream, uint64_t seed)
{
    struct guarded_trial guarded = { .trial = {
                                         .kind = pick(seed, 0, TRIAL_KINDS),
                                         .type = WEFT_FLOAT32,
                                         .count = 1 + pick(seed, 1, (size_t)2 << pick(seed, 2, 17)),
                                         .seed = seed } };

    guarded_begin(&guarded, self);
    weft_status status = await(self, stream, trial_call(&guarded.trial, stream));
    if (status == WEFT_OK) {
        guarded_end(&guarded);
        return status;
    }
    weft_comm_abort(self->comm);
    self->comm = NULL;
    weft_stream_synchronize(stream);
    free(guarded.blocks[0]);
    free(guarded.blocks[1]);
    return status;
}

static void play(struct rank *self)
{
    const struct round *round = self->argument;
    weft_config config = WEFT_CONFIG_INITIALIZER;
    weft_status status = WEFT_OK;
    pthread_t injector = 0;
    weft_stream stream;

    config.settings = round->settings;
    config.blocking = 0;
    REQUIRE_OK(weft_stream_create(&stream));
    for (int moment = 0; moment <= round->calls + 1 && status == WEFT_OK; moment++) {
        if (self->rank == round->victim && moment == round->moment)
            REQUIRE(pthread_create(&injector, NULL, inject_fault, (void *)round) == 0);
        if (moment == 0)
            status = await(self, NULL,
                           weft_comm_init_rank_config(&self->comm, self->nranks, self->id,
                                                      self->rank, &config));
        else if (moment <= round->calls)
            status = try_call(self, stream, round->seed * 64 + moment);
    }
    CHECKF(status == WEFT_OK || round->fault != STOP, "seed %llu: a pause was taken for a failure",
           (unsigned long long)round->seed);
    (status == WEFT_OK ? weft_comm_destroy : weft_comm_abort)(self->comm);
    self->comm = NULL;
    weft_stream_destroy(stream);
    round->endings[2 * round->fault + (status != WEFT_OK)]++;
    if (injector)
        pthread_join(injector, NULL);
    job_expect_resources(at_start, 30); /* a rendezvous lingers to tell late ranks of a failure */
}

static void prepare(struct rank *self)
{
    const struct round *round = self->argument;

    setenv("NCCL_HOSTID", pick(round->seed, 7, 3) || self->rank % 2 ? "one" : "another", 1);
    setenv("ROUND", test_format("seed %llu", (unsigned long long)round->seed), 1);
    signal(SIGALRM, give_up);
    alarm(HANG_SECONDS);
    at_start = resources_held();
}

static void play_round(uint64_t seed, _Atomic unsigned *endings)
{
    static const char *const settings[] = {
        "{" WAITS "}", "{" WAITS ", 'coll': {'select': 'plan'}}",
        "{" WAITS ", 'coll': {'select': 'plan'}, 'net': {'select': 'tcp'}}"
    };
    int nranks = 2 + (int)pick(seed, 0, 3);
    struct round round = { seed,
                           seed % FAULTS,
                           (int)pick(seed, 1, nranks),
                           1 + (int)pick(seed, 2, 8),
                           .settings = settings[pick(seed, 3, LENGTH(settings))],
                           .endings = endings };

    round.moment = pick(seed, 4, 4) ? (int)pick(seed, 5, round.calls + 2) : 0;
    round.delay = (double)pick(seed, 6, 1000) * (round.moment ? 2e-6 : 3e-5);
    job_run((struct job){ .nranks = nranks,
                          .prepare = prepare,
                          .run = play,
                          .argument = &round,
                          .creates_itself = true,
                          .may_die = round.fault == KILL ? 1U << round.victim : 0 });
}

TEST(chaos, no_fault_gives_a_hang_a_wrong_result_or_a_leak)
{
    const char *given[] = { getenv("CHAOS_ROUNDS"), getenv("SEED") };
    long rounds = given[0] ? strtol(given[0], NULL, 10) : 2 * AT_ONCE;
    uint64_t first = given[1] ? strtoull(given[1], NULL, 10) : 1;
    _Atomic unsigned *endings = test_shared(2 * FAULTS * sizeof(*endings));
    int status;

    alarm(0);
    for (long started = 0, ended = 0; ended < rounds;) {
        if (started == rounds || started - ended == AT_ONCE) {
            CHECK(wait(&status) > 0 && status == 0);
            ended++;
        } else if (fork() == 0) {
            play_round(first + started, endings);
            exit(EXIT_SUCCESS);
        } else {
            started++;
            weft_sleep(0.03);
        }
    }
    printf("     ranks that finished, and that got an error: kill %u, %u; stop %u, %u; abort %u, "
           "%u; cut %u, %u\n",
           endings[0], endings[1], endings[2], endings[3], endings[4], endings[5], endings[6],
           endings[7]);
}
