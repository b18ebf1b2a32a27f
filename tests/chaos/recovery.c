/*
 * Rounds in which a job splits, shrinks, grows and registers windows while ranks are killed or
 * stopped, or links fail. After any error the ranks shrink to the survivors and go on. CHAOS_ROUNDS
 * sets the number of rounds and SEED the first; a failure names the round's own seed.
 */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft/elastic.h>

#include "base/clock.h"
#include "base/hash.h"
#include "chaos/hang.h"
#include "harness/cluster.h"

#define AT_ONCE 32 /* rounds, of which the long ones mostly wait */
#define HANG_SECONDS 150
#define MAX_PROCESSES 7
#define STEPS 6
#define MAX_EPOCHS 16

enum fault {
    KILL,
    KILL_TWO,
    KILL_IN_RECOVERY, /* one, and then another as the rest shrink */
    FORK_AND_KILL,
    STOP,
    SILENCE,  /* a host, for good */
    FIREWALL, /* likewise, but its firewall rejects */
    OUTAGE,   /* its only link, for a while */
    RAIL_CUT, /* one of its two links */
    FAULTS
};

enum step {
    COLLECTIVE,
    SPLIT,
    SHRINK,
    SURVIVORS,
    WINDOW,
    GROW,
    STEP_KINDS
};

static const char *const fault_names[] = { "kill",          "two kills", "kill in recovery",
                                           "fork and kill", "stop",      "silent host",
                                           "firewall",      "outage",    "cut rail" };

/** Where a process is in the job. An epoch is the life of one communicator. */
struct place {
    int epoch, step, nranks;
    int process_of[MAX_PROCESSES];
};

/** An inviter that dies may be the only rank to have begun to grow. The rest then invite again. */
struct invitation {
    weft_unique_id id;
    struct place place;
};

/** Shared by a round's processes. The last of them is the newcomer. */
struct round {
    uint64_t seed;
    enum fault fault;
    int members, victims[2], strike_step;
    double delay, outage;
    const char *settings;

    _Atomic int created, finished, invited;
    _Atomic unsigned leaving, memberships[MAX_EPOCHS]; /* a bit per process */
    _Atomic bool is_struck, is_over;
    _Atomic double strike_at;
    struct invitation invitations[MAX_PROCESSES];
    _Atomic unsigned *recoveries; /* by fault */
};

struct player {
    struct round *round;
    int process;
    struct place place;
    struct rank rank;
    pthread_t striker;
    bool has_striker;
};

static struct resources at_start;

static size_t pick(uint64_t seed, int what, size_t choices)
{
    return (weft_hash_mix(weft_hash_mix(seed, what + 1), 11) >> 16) % choices;
}

static bool kills(const struct round *round, int process)
{
    return round->fault <= FORK_AND_KILL &&
           (process == round->victims[0] || process == round->victims[1]);
}

static bool splits(const struct round *round)
{
    return round->fault == SILENCE || round->fault == FIREWALL;
}

static enum firewall firewall_of(const struct round *round)
{
    return round->fault == FIREWALL ? 1 + pick(round->seed, 23, FIREWALLS - 1) : FIREWALL_OFF;
}

static void stop_for(double seconds)
{
    struct sigevent resume = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT };
    struct timespec pause = weft_timespec(seconds);
    timer_t timer;

    REQUIRE(timer_create(CLOCK_MONOTONIC, &resume, &timer) == 0);
    timer_settime(timer, 0, &(struct itimerspec){ pause, pause }, NULL);
    raise(SIGSTOP);
    timer_delete(timer);
}

static void *strike(void *argument)
{
    const struct player *self = argument;
    struct round *round = self->round;

    /* The second of two that die together goes by the first one's clock. */
    while (!round->strike_at && !(round->leaving >> self->process & 1))
        weft_sleep(5e-4);
    if (round->strike_at > weft_now())
        weft_sleep(round->strike_at - weft_now());
    if (round->fault == STOP)
        stop_for(0.01 + (double)pick(round->seed, 21, 3000) * 1e-3);
    else
        raise(SIGKILL);
    return NULL;
}

static void arm(struct player *self)
{
    if (!self->has_striker)
        REQUIRE(pthread_create(&self->striker, NULL, strike, self) == 0);
    self->has_striker = true;
}

/* As a data loader does. Half of them run their parent's exit handlers. */
static void fork_a_sleeper(const struct player *self)
{
    if (fork() != 0)
        return;
    if (pick(self->round->seed, 30 + self->process, 2))
        weft_comm_destroy(self->rank.comm);
    for (double until = weft_now() + HANG_SECONDS; !self->round->is_over && weft_now() < until;)
        weft_sleep(0.05);
    _exit(EXIT_SUCCESS);
}

static void prepare_strike(struct player *self)
{
    struct round *round = self->round;

    if (self->place.step != round->strike_step)
        return;
    if (round->fault == FORK_AND_KILL)
        fork_a_sleeper(self);
    if (self->process != round->victims[0] || round->strike_at)
        return;
    round->strike_at = weft_now() + round->delay;
    if (round->fault <= STOP)
        arm(self);
}

/* The links fail from outside, where the commands that it takes disturb no rank. */
static void fail_links(void *argument)
{
    struct round *round = argument;
    int host = (int)pick(round->seed, 22, 2);

    while (round->fault >= SILENCE && !round->strike_at && !round->finished)
        weft_sleep(1e-3);
    if (round->fault < SILENCE || !round->strike_at)
        return;
    double since = weft_now();
    if (round->fault == FIREWALL)
        cluster_set_firewall(host, firewall_of(round));
    else
        cluster_set_port(host, 0, pick(round->seed, 23, 2) ? PORT_BLACK_HOLE : PORT_CUT);
    round->is_struck = true;
    if (splits(round))
        return;
    weft_sleep(round->outage);
    cluster_set_port(host, 0, PORT_WORKS);
    /* On a starved machine the commands take long, and the ranks may rightly have given up. */
    if (round->fault == OUTAGE && weft_now() - since > round->outage + 8)
        printf("     %s: the link was down for up to %.0f s\n", getenv("ROUND"),
               weft_now() - since);
    fflush(stdout);
}

static weft_status try_call(weft_comm *comm, uint64_t seed)
{
    struct rank rank = { .comm = comm };
    struct guarded_trial guarded = { .trial = {
                                         .kind = pick(seed, 0, TRIAL_KINDS),
                                         .type = WEFT_FLOAT32,
                                         .count = 1 + pick(seed, 1, (size_t)2 << pick(seed, 2, 15)),
                                         .seed = seed } };

    REQUIRE_OK(weft_comm_user_rank(comm, &rank.rank));
    REQUIRE_OK(weft_comm_count(comm, &rank.nranks));
    guarded_begin(&guarded, &rank);
    weft_status status = trial_call(&guarded.trial, NULL);
    if (status == WEFT_OK) {
        guarded_end(&guarded);
    } else {
        free(guarded.blocks[0]);
        free(guarded.blocks[1]);
    }
    return status;
}

static weft_status use_and_end(weft_status status, weft_comm *part, uint64_t seed)
{
    if (status != WEFT_OK || !part)
        return status;
    status = try_call(part, seed);
    weft_status ended = (status == WEFT_OK ? weft_comm_destroy : weft_comm_abort)(part);
    CHECKF(ended == WEFT_OK, "%s: %s", getenv("ROUND"), weft_get_last_error(NULL));
    return status;
}

static unsigned membership_of(const struct place *place)
{
    unsigned bits = 0;

    for (int rank = 0; rank < place->nranks; rank++)
        bits |= 1U << place->process_of[rank];
    return bits;
}

/* What a rank believed in its last moments binds nobody. */
static void enter_epoch(struct player *self, weft_comm *comm)
{
    unsigned ours = membership_of(&self->place);
    unsigned theirs = 0;

    weft_comm_abort(self->rank.comm);
    self->rank.comm = comm;
    REQUIRE(++self->place.epoch < MAX_EPOCHS);
    REQUIRE_OK(weft_comm_user_rank(comm, &self->rank.rank));
    CHECKF(self->place.process_of[self->rank.rank] == self->process, "%s: a wrong old rank",
           getenv("ROUND"));
    if (!kills(self->round, self->process) &&
        !atomic_compare_exchange_strong(&self->round->memberships[self->place.epoch], &theirs,
                                        ours))
        CHECKF(theirs == ours, "%s: in epoch %d, process %d has members %#x and another %#x",
               getenv("ROUND"), self->place.epoch, self->process, ours, theirs);
}

static weft_status shrink_to_survivors(struct player *self)
{
    const struct round *round = self->round;
    struct place old = self->place;
    int old_ranks[MAX_PROCESSES];
    weft_comm *rest;

    weft_status status = weft_comm_shrink_to_survivors(self->rank.comm, &rest, old_ranks, NULL);
    if (status != WEFT_OK) {
        CHECKF(splits(round) && status == WEFT_REMOTE_ERROR, "%s: %s", getenv("ROUND"),
               weft_get_last_error(NULL));
        self->place.step = -1;
        return status;
    }
    REQUIRE_OK(weft_comm_count(rest, &self->place.nranks));
    for (int rank = 0; rank < self->place.nranks; rank++)
        self->place.process_of[rank] = old.process_of[old_ranks[rank]];
    unsigned dropped = membership_of(&old) & ~membership_of(&self->place) & ~round->leaving;
    for (int process = 0; process < MAX_PROCESSES && !splits(round); process++)
        CHECKF(!(dropped >> process & 1) || kills(round, process),
               "%s: process %d was dropped, though alive", getenv("ROUND"), process);
    enter_epoch(self, rest);
    return WEFT_OK;
}

static weft_status grow(struct player *self)
{
    struct round *round = self->round;
    struct place *place = &self->place;
    bool invites = self->rank.rank == (int)pick(round->seed, 24, place->nranks);
    struct invitation invitation = { .place = *place };
    weft_comm *grown;

    /* A newcomer that never arrives is waited for as at the start, for wait.init_timeout. */
    if (splits(round) && place->nranks < round->members)
        return WEFT_OK;
    if (invites) {
        REQUIRE_OK(weft_comm_get_unique_id(self->rank.comm, &invitation.id));
        round->invitations[round->invited] = invitation;
        round->invited++;
    }
    weft_status status = weft_comm_grow(self->rank.comm, place->nranks + 1,
                                        invites ? &invitation.id : NULL, -1, &grown, NULL);
    if (status == WEFT_OK) {
        place->process_of[place->nranks++] = round->members;
        enter_epoch(self, grown);
    }
    return status;
}

static weft_status use_a_window(weft_comm *comm)
{
    weft_window *window;
    void *buffer;

    REQUIRE_OK(weft_mem_alloc_on(&buffer, 4096, WEFT_DEVICE_HOST));
    weft_status status = weft_comm_window_register(comm, buffer, 4096, &window, 0);
    if (status == WEFT_OK)
        status = weft_barrier(comm, NULL);
    if (window)
        CHECK_STATUS(weft_comm_window_deregister(comm, window), WEFT_OK);
    CHECK_STATUS(weft_mem_free(buffer), WEFT_OK);
    return status;
}

/* Each kind comes once, in an order of the round's own. */
static weft_status take_step(struct player *self)
{
    uint64_t seed = self->round->seed * 64 + (uint64_t)self->place.step;
    size_t stride = pick(self->round->seed, 25, 2) ? 1 : STEP_KINDS - 1;
    int excluded = (int)pick(seed, 3, self->place.nranks);
    weft_comm *comm = self->rank.comm;
    weft_comm *part = NULL;
    weft_status status = WEFT_OK;

    switch ((pick(self->round->seed, 26, STEP_KINDS) + stride * self->place.step) % STEP_KINDS) {
    case SPLIT:
        status = weft_comm_split(comm, (int)pick(seed, 10 + self->process, 3) - 1, -self->rank.rank,
                                 &part, NULL);
        return use_and_end(status, part, seed);
    case SHRINK:
        if (self->rank.rank != excluded)
            status = weft_comm_shrink(comm, &excluded, 1, &part, NULL, 0);
        return use_and_end(status, part, seed);
    case SURVIVORS:
        return shrink_to_survivors(self);
    case WINDOW:
        return use_a_window(comm);
    case GROW:
        return grow(self);
    default:
        return try_call(comm, seed);
    }
}

/* All go on after the step that the most advanced has reached, and check who they are. */
static weft_status agree_on_next_step(struct player *self)
{
    int mine[2] = { self->process, self->place.step };
    int all[MAX_PROCESSES][2];

    weft_status status = weft_all_gather(mine, all, 2, WEFT_INT32, self->rank.comm, NULL);
    for (int rank = 0; rank < self->place.nranks && status == WEFT_OK; rank++) {
        CHECKF(all[rank][0] == self->place.process_of[rank], "%s: rank %d is another process",
               getenv("ROUND"), rank);
        self->place.step = all[rank][1] > self->place.step ? all[rank][1] : self->place.step;
    }
    self->place.step += status == WEFT_OK;
    return status;
}

static void play_steps(struct player *self, bool has_taken_step)
{
    struct round *round = self->round;
    struct place *place = &self->place;

    for (bool has_failed = false; place->step >= 0 && place->step < STEPS; has_taken_step = false) {
        weft_status status = WEFT_OK;
        /* There every shrink keeps all ranks, and every call fails to make its links. */
        if (firewall_of(round) == FIREWALL_RESET_NEW && place->epoch >= MAX_EPOCHS / 2)
            return;
        if (has_failed) {
            if (round->fault == KILL_IN_RECOVERY && self->process == round->victims[1] &&
                !self->has_striker) {
                round->strike_at = weft_now() + round->delay;
                arm(self);
            }
            status = shrink_to_survivors(self);
            round->recoveries[round->fault] += status == WEFT_OK;
        } else if (!has_taken_step) {
            prepare_strike(self);
            /* Cutting a link takes longer than the whole job would. */
            while (round->fault >= SILENCE && round->strike_at && !round->is_struck &&
                   self->process == round->victims[0])
                weft_sleep(5e-4);
            status = take_step(self);
        }
        if (status == WEFT_OK)
            status = agree_on_next_step(self);
        has_failed = status != WEFT_OK;
        /* A rank that is done with a step revokes the communicator for the next, as it may. */
        bool is_revoked = has_failed && strstr(weft_get_last_error(NULL), "has revoked");
        CHECKF(
            !has_failed || is_revoked ||
                (status == WEFT_REMOTE_ERROR && round->fault <= FIREWALL && round->fault != STOP),
            "%s, step %d: %s", getenv("ROUND"), place->step, weft_get_last_error(NULL));
    }
}

static bool join_late(struct player *self)
{
    struct round *round = self->round;
    weft_config config = WEFT_CONFIG_INITIALIZER;
    unsigned gone = 0;
    weft_comm *grown = NULL;

    for (int process = 0; process < round->members; process++)
        gone |= (unsigned)kills(round, process) << process;
    config.settings = round->settings;
    for (int tried = 0; !grown; tried++) {
        while (round->invited == tried && (round->leaving | gone) + 1 != 1U << round->members)
            weft_sleep(1e-3);
        if (round->invited == tried)
            return false;
        const struct invitation *invitation = &round->invitations[tried];
        self->place = invitation->place;
        weft_status status = weft_comm_grow(NULL, self->place.nranks + 1, &invitation->id,
                                            self->place.nranks, &grown, &config);
        CHECKF((status == WEFT_OK) == (grown != NULL), "%s: %s", getenv("ROUND"),
               weft_get_last_error(NULL));
    }
    self->place.process_of[self->place.nranks++] = self->process;
    enter_epoch(self, grown);
    return true;
}

static void play(struct rank *process)
{
    struct round *round = (struct round *)process->argument;
    struct player self = { round,
                           process->rank,
                           { .nranks = round->members, .process_of = { 0, 1, 2, 3, 4, 5, 6 } },
                           .rank = *process };
    bool is_member = self.process < round->members;

    self.rank.nranks = round->members;
    if (is_member) {
        REQUIRE_OK(job_create(&self.rank, round->settings));
        for (round->created++; round->created < round->members;)
            weft_sleep(1e-3);
    }
    if (round->fault == KILL_TWO && self.process == round->victims[1])
        arm(&self);
    if (is_member || join_late(&self))
        play_steps(&self, !is_member);
    round->leaving |= 1U << self.process;
    round->finished++;
    CHECKF(weft_comm_destroy(self.rank.comm) == WEFT_OK, "%s: %s", getenv("ROUND"),
           weft_get_last_error(NULL));
    if (self.has_striker)
        pthread_join(self.striker, NULL);
    job_expect_resources(at_start, 30); /* a rendezvous lingers to tell late ranks of a failure */
}

static void prepare(struct rank *process)
{
    const struct round *round = process->argument;

    if (round->fault >= SILENCE)
        cluster_place_rank(process);
    else
        setenv("NCCL_HOSTID", pick(round->seed, 7, 2) || process->rank % 2 ? "one" : "another", 1);
    signal(SIGALRM, give_up);
    alarm(HANG_SECONDS);
    at_start = resources_held();
}

static void play_round(uint64_t seed, bool is_brief, _Atomic unsigned *recoveries)
{
    static const char *const settings[] = {
        "{}", "{'coll': {'select': 'plan'}}",
        "{'coll': {'select': 'plan'}, 'net': {'select': 'tcp'}}"
    };
    struct round *round = test_shared(sizeof(*round));
    int members = 3 + (int)pick(seed, 0, MAX_PROCESSES - 3);
    int victim = pick(seed, 8, 3) ? (int)pick(seed, 1, members) : 0;

    *round = (struct round){ seed,
                             seed % FAULTS,
                             members,
                             { victim, -1 },
                             (int)pick(seed, 2, STEPS),
                             (double)pick(seed, 3, 1000) * (pick(seed, 4, 2) ? 3e-6 : 3e-5),
                             .settings = settings[pick(seed, 5, LENGTH(settings))],
                             .recoveries = recoveries };
    if (round->fault == KILL_TWO || round->fault == KILL_IN_RECOVERY)
        round->victims[1] =
            (victim + 1 + (pick(seed, 9, 2) ? 0 : (int)pick(seed, 6, members - 1))) % members;
    round->outage = is_brief                 ? 1
                    : round->fault == OUTAGE ? 8
                                             : 0.2 + (double)pick(seed, 10, 1300) * 1e-3;
    if (is_brief && splits(round))
        setenv("WEFT_WAIT_HOST_TIMEOUT", "4", 1);
    setenv("ROUND",
           test_format("seed %llu (%s)", (unsigned long long)seed, fault_names[round->fault]), 1);
    if (round->fault >= SILENCE)
        cluster_create(2, round->fault == RAIL_CUT ? 2 : 1);
    job_run((struct job){ .nranks = members + 1,
                          .prepare = prepare,
                          .run = play,
                          .drive = fail_links,
                          .argument = round,
                          .creates_itself = true,
                          .may_die = (unsigned)kills(round, victim) << victim |
                                     (round->victims[1] < 0 ? 0 : 1U << round->victims[1]) });
    round->is_over = true;
}

TEST(chaos, survivors_agree_and_go_on_whatever_strikes)
{
    const char *given[] = { getenv("CHAOS_ROUNDS"), getenv("SEED") };
    long rounds = given[0] ? strtol(given[0], NULL, 10) : 3 * FAULTS;
    uint64_t first = given[1] ? strtoull(given[1], NULL, 10) : 1;
    _Atomic unsigned *recoveries = test_shared(FAULTS * sizeof(*recoveries));
    int status;

    alarm(0);
    for (long started = 0, ended = 0; ended < rounds;) {
        if (started == rounds || started - ended == AT_ONCE) {
            CHECK(wait(&status) > 0 && status == 0);
            ended++;
        } else if (fork() == 0) {
            play_round(first + started, !given[0], recoveries);
            exit(EXIT_SUCCESS);
        } else {
            started++;
            weft_sleep(0.03);
        }
    }
    printf("     %ld rounds; recoveries by a rank:", rounds);
    for (int fault = 0; fault < FAULTS; fault++)
        printf(" %s %u%c", fault_names[fault], recoveries[fault], fault + 1 < FAULTS ? ',' : '\n');
}
