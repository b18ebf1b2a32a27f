/*
 * What a coll component must do in real jobs. A tuning rule gives each of its algorithms the calls.
 */
#include "conformance/coll_jobs.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>
#include <weft/coll.h>
#include <weft/instance.h>
#include <weft/resources.h>

#include "conformance/common.h"
#include "conformance/job.h"
#include "conformance/names.h"
#include "json_text.h"

#define MAX_OFFERS 256
#define NAME_BYTES 64
#define MIB ((uint64_t)1 << 20)
#define SMALL_BYTES 2400
#define MOST_BYTES (256 * MIB) /* an offer that starts above it is not run */
#define PATIENCE_SECONDS 8

/** The component's offers in one kind of job. It is in shared memory. */
struct offers {
    const char *component;
    size_t count;
    struct offer {
        char algorithm[NAME_BYTES];
        enum trial_kind kind;
        uint64_t min_bytes, max_bytes;
        double max_error;
    } items[MAX_OFFERS];
    const struct offer *first; /* of the algorithm that is being tried */
    uint64_t usual_bytes;      /* up to which sizes are swept */
    bool all_types;
    _Atomic bool has_returned;
};

static void list_offers(struct member *self)
{
    struct offers *offers = self->job->argument;
    json_object *facts = member_inspect(self);
    json_object *each;

    for (size_t i = 0; self->rank == 0 && (each = item_of(facts, "offers", i)); i++) {
        struct offer offer = { .min_bytes = (uint64_t)number_of(each, "min_bytes"),
                               .max_bytes = *text_of(each, "max_bytes")
                                                ? (uint64_t)number_of(each, "max_bytes")
                                                : UINT64_MAX,
                               .max_error = real_of(each, "max_error") };
        while (offer.kind < TRIAL_KINDS &&
               strcmp(trial_shapes[offer.kind].name, text_of(each, "collective")) != 0)
            offer.kind++;
        snprintf(offer.algorithm, sizeof(offer.algorithm), "%s", text_of(each, "algorithm"));
        if (strcmp(text_of(each, "component"), offers->component) == 0 &&
            offer.kind < TRIAL_KINDS && offer.min_bytes <= MOST_BYTES && offers->count < MAX_OFFERS)
            offers->items[offers->count++] = offer;
    }
    json_object_put(facts);
}

static bool is_being_tried(const struct offers *offers, const struct offer *offer)
{
    return strcmp(offer->algorithm, offers->first->algorithm) == 0;
}

/* A limit is where an algorithm's buffers are full, so it is tried if that is affordable. */
static uint64_t largest_bytes(const struct offers *offers, const struct offer *offer)
{
    uint64_t most =
        offer->max_bytes <= 4 * offers->usual_bytes ? offer->max_bytes : offers->usual_bytes;
    return MIN(offer->max_bytes, MAX(most, offer->min_bytes + SMALL_BYTES));
}

/**
 * Runs @p job once for each algorithm that is offered for its ranks. Returns how many there are.
 */
static int for_each_algorithm(const struct subject *subject, struct trial_job job,
                              uint64_t usual_bytes, bool all_types)
{
    struct offers *offers =
        mmap(NULL, sizeof(*offers), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct trial_job listing = job;
    const char *more = job.settings ? job.settings : "\"wait\": {\"timeout\": 20}";
    char settings[512];
    char label[2 * NAME_BYTES];
    int count = 0;

    REQUIRE(offers != MAP_FAILED);
    *offers = (struct offers){ subject->name, .usual_bytes = usual_bytes, .all_types = all_types };
    listing.run = list_offers;
    listing.settings = more;
    listing.label = subject->name;
    listing.argument = job.argument = offers;
    trial_job_run(&listing);
    for (offers->first = offers->items; offers->first < offers->items + offers->count;
         offers->first++) {
        bool is_new = true;
        job.most_bytes = SMALL_BYTES;
        for (const struct offer *offer = offers->items; offer < offers->items + offers->count;
             offer++) {
            is_new &= offer >= offers->first || !is_being_tried(offers, offer);
            job.most_bytes =
                MAX(job.most_bytes,
                    is_being_tried(offers, offer) ? largest_bytes(offers, offer) + SMALL_BYTES : 0);
        }
        if (!is_new)
            continue;
        snprintf(label, sizeof(label), "%s/%s", subject->name, offers->first->algorithm);
        json_object *use = json_object_new_string(label);
        snprintf(settings, sizeof(settings),
                 "\"tuning\": {\"!\": {\"use\": %s, \"ranks\": %d, \"hosts\": %d}}, %s",
                 json_object_to_json_string(use), job.nranks, MAX(job.hosts, 1), more);
        json_object_put(use);
        job.settings = settings;
        job.label = label;
        offers->has_returned = false;
        trial_job_run(&job);
        count++;
    }
    munmap(offers, sizeof(*offers));
    return count;
}

static weft_red_op last_op(enum trial_kind kind, weft_datatype type)
{
    return !trial_shapes[kind].reduces ? WEFT_SUM
           : number_is_float(type)     ? NUMBER_MUL_SUM
                                       : WEFT_LXOR;
}

/* The count is odd where the offer allows, since ends and remainders are where bugs are. */
static void try_bytes(struct member *self, const struct offer *offer, struct trial trial,
                      uint64_t bytes, size_t skew)
{
    size_t least = offer->min_bytes ? member_count_for(self, &trial, offer->min_bytes - 1) + 1 : 1;

    trial.count = member_count_for(self, &trial, bytes);
    trial.count -= trial.count && bytes != offer->max_bytes && trial.count % 2 == 0;
    trial.count = MAX(trial.count, least);
    member_try(self, trial, skew);
}

static void sweep_offer(struct member *self, const struct offer *offer)
{
    const struct offers *offers = self->job->argument;
    struct trial trial = { .kind = offer->kind, .max_error = offer->max_error };
    uint64_t largest = largest_bytes(offers, offer);

    for (uint64_t bytes = MAX(offer->min_bytes, 1), done = 0; done < largest;
         bytes = 5 * bytes + 3) {
        done = MIN(bytes, largest);
        for (int unaligned = 0; unaligned < 2; unaligned++) {
            trial.type = (weft_datatype)(self->turn * 7 % WEFT_NUM_TYPES);
            trial.op = (weft_red_op)(self->turn / 3 %
                                     (MIN(last_op(trial.kind, trial.type), NUMBER_MUL_SUM) + 1));
            try_bytes(self, offer, trial, done, unaligned ? 1 + self->turn % 15 : 0);
        }
    }
    for (trial.type = 0; trial.type < WEFT_NUM_TYPES && offers->all_types; trial.type++) {
        for (trial.op = 0; trial.op <= last_op(trial.kind, trial.type); trial.op++)
            try_bytes(self, offer, trial, MIN(offer->min_bytes + SMALL_BYTES, largest),
                      self->turn % 2 * (1 + self->turn % 7));
        trial.op = WEFT_SUM;
        try_bytes(self, offer, trial, MIN(MAX(offer->min_bytes, 300000), largest),
                  self->turn % 2 * weft_type_size(trial.type));
    }
}

static void sweep(struct member *self)
{
    const struct offers *offers = self->job->argument;

    for (const struct offer *offer = offers->first; offer < offers->items + offers->count; offer++)
        if (is_being_tried(offers, offer))
            sweep_offer(self, offer);
}

int coll_sweep_algorithms(const struct subject *subject, struct trial_job job, uint64_t bytes)
{
    job.run = sweep;
    return for_each_algorithm(subject, job, bytes, subject->thorough);
}

static struct weft_coll_ops ops_of(const struct subject *subject)
{
    struct weft_instance *instance;

    REQUIRE_OK(weft_instance_open("coll", subject->name, NULL, &instance));
    struct weft_coll_ops ops = *(const struct weft_coll_ops *)instance->ops;
    weft_instance_close(instance);
    return ops;
}

static void jobs_on_the_host_are_right(const struct subject *subject)
{
    static const struct {
        int nranks, hosts;
        bool as_processes, all_types;
        uint64_t bytes;
    } layouts[] = {
        { 2, 1, true, true, 4 * MIB + 4099 }, { 3, 1, true, false, MIB + 4099 },
        { 1, 1, false, false, 70000 },        { 5, 1, false, false, 70000 },
        { 4, 2, false, false, 300000 },       { 8, 1, false, false, 3000 },
    };
    int used = 0;

    for (size_t i = 0; i < LENGTH(layouts); i++)
        used += for_each_algorithm(subject,
                                   (struct trial_job){ layouts[i].nranks, layouts[i].hosts,
                                                       layouts[i].as_processes, .run = sweep },
                                   layouts[i].bytes * (subject->thorough ? 16 : 1),
                                   layouts[i].all_types || subject->thorough);
    if (!used)
        test_skip(ops_of(subject).is_one_sided
                      ? NOT_APPLICABLE
                      : "it takes no call of up to 8 ranks on host memory");
}

static void jobs_on_a_gpu_are_right(const struct subject *subject)
{
    const char *make = gpu_for_jobs();
    int used = 0;

    for (int nranks = 2; make && nranks <= 3; nranks++)
        used += for_each_algorithm(subject, (struct trial_job){ nranks, .gpu = make, .run = sweep },
                                   (nranks == 2 ? 4 : 1) * MIB + 4099, nranks == 2);
    if (!used)
        test_skip(NOT_APPLICABLE);
}

/* Magnitudes lie far apart, so that the order of a sum, or a rounding in between, shows. */
static uint64_t rough_element(weft_datatype type, int rank, size_t index)
{
    uint64_t bits = (index * 16 + (size_t)rank + 1) * 0x9e3779b97f4a7c15U;

    bits = (bits ^ bits >> 29) * 0xd6e8feb86659fd93U;
    return number_encode(type, ((double)(bits >> 11) * 0x1p-50 - 4) /
                                   (double)(1U << (bits >> 3) % 8 * weft_type_size(type) / 4));
}

static void reduce_roughly(const struct member *self, const struct offer *offer, weft_datatype type)
{
    struct trial trial = { offer->kind, type, .comm = self->comm, .rank = self->rank,
                           .nranks = self->job->nranks };
    size_t size = weft_type_size(type);
    size_t wrong = 0;

    trial.count = member_count_for(self, &trial, largest_bytes(self->job->argument, offer));
    trial_place(&trial, self->buffers[0], self->buffers[1]);
    for (size_t at = 0; at < trial_send_bytes(&trial) / size; at++)
        memcpy(trial.send + at * size, &(uint64_t){ rough_element(type, self->rank, at) }, size);
    REQUIRE_OK(trial_call(&trial, NULL));
    for (size_t at = 0; at < trial.count && (trial.kind != TRIAL_REDUCE || !self->rank); at++) {
        struct number_fold fold = { .type = type, .nranks = trial.nranks };
        for (int rank = 0; rank < trial.nranks; rank++)
            number_fold_add(&fold,
                            rough_element(type, rank,
                                          at + (trial.kind == TRIAL_REDUCE_SCATTER
                                                    ? (size_t)self->rank * trial.count
                                                    : 0)),
                            0);
        wrong +=
            memcmp(trial.recv + at * size, &(uint64_t){ number_fold_result(&fold) }, size) != 0;
    }
    CHECKF(!wrong,
           "%s claims in_rank_order, but %zu sums of %s in %s are not those of rank order, worked "
           "in fp32 or wider",
           self->job->label, wrong, type_word(type), trial_shapes[offer->kind].name);
}

static void check_order(struct member *self)
{
    const struct offers *offers = self->job->argument;

    for (const struct offer *offer = offers->first; offer < offers->items + offers->count; offer++)
        for (weft_datatype type = WEFT_FLOAT16;
             type < WEFT_NUM_TYPES && offer->kind <= TRIAL_REDUCE && is_being_tried(offers, offer);
             type++)
            reduce_roughly(self, offer, type);
}

static void sums_in_rank_order_have_the_reference_bits(const struct subject *subject)
{
    if (!for_each_algorithm(
            subject,
            (struct trial_job){ 4, .settings = "\"deterministic\": true", .run = check_order },
            SMALL_BYTES, false))
        test_skip(NOT_APPLICABLE);
}

/* The core runs plans, so the rest concerns only a component that runs its calls itself. */
static void skip_if_it_writes_plans(const struct subject *subject)
{
    if (ops_of(subject).plan)
        test_skip(NOT_APPLICABLE);
}

/* Lossy offers are for floats, of which few have one size. So there the count differs instead. */
static weft_status make_one_call(const struct member *self, bool differs)
{
    const struct offer *offer = ((const struct offers *)self->job->argument)->first;
    weft_datatype type = offer->max_error ? WEFT_FLOAT32 : differs ? WEFT_UINT32 : WEFT_INT32;
    struct trial trial = { offer->kind, type, .comm = self->comm, .rank = self->rank, .nranks = 2 };

    trial.count = MAX(1, member_count_for(self, &trial, largest_bytes(self->job->argument, offer)));
    if (differs && offer->max_error)
        trial.count = trial.count > 1 ? trial.count - 1 : 2;
    trial_place(&trial, self->buffers[0], self->buffers[1]);
    trial_fill(&trial);
    return trial_call(&trial, NULL);
}

#define QUIETLY(wait) "\"log\": {\"level\": \"none\"}, \"wait\": {" wait "}"

static void differ_in_type(struct member *self)
{
    struct offers *offers = self->job->argument;

    if (offers->first->kind == TRIAL_BARRIER)
        return;
    weft_status status = make_one_call(self, self->rank == 0);
    /* The root of a broadcast takes nothing from its peer, and a peer of a gather likewise. */
    bool takes = self->rank ==
                 (offers->first->kind == TRIAL_BROADCAST || offers->first->kind == TRIAL_SCATTER ||
                  offers->first->kind == TRIAL_SCATTERV);
    CHECKF(
        !takes || status == WEFT_INVALID_USAGE,
        "%s: ranks that call %s with different arguments get \"%s\"; compare call->signature with "
        "the peer's, and set progress->mismatch",
        self->job->label, trial_shapes[offers->first->kind].name, weft_get_error_string(status));
}

static void ranks_that_differ_get_an_error(const struct subject *subject)
{
    skip_if_it_writes_plans(subject);
    if (!for_each_algorithm(
            subject,
            (struct trial_job){ 2, .settings = QUIETLY("\"timeout\": 5"), .run = differ_in_type },
            SMALL_BYTES, false))
        test_skip(NOT_APPLICABLE);
}

static void wait_alone(struct member *self)
{
    struct offers *offers = self->job->argument;
    enum trial_kind kind = offers->first->kind;
    int waiter = kind == TRIAL_BROADCAST || kind == TRIAL_SCATTER || kind == TRIAL_SCATTERV;

    if (self->rank == waiter) {
        weft_status status = make_one_call(self, false);
        offers->has_returned = true;
        if (CHECKF(status == WEFT_TIMEOUT, "%s: a call that the peer never makes gives \"%s\"",
                   self->job->label, weft_get_error_string(status)))
            CHECKF(strstr(weft_get_last_error(self->comm), ", for "),
                   "%s: a stall names nothing that it waits for; set progress->peer, or awaited",
                   self->job->label);
        return;
    }
    for (double until = seconds_now() + PATIENCE_SECONDS; !offers->has_returned; usleep(10000))
        if (seconds_now() > until) {
            CHECKF(false,
                   "%s: wait.timeout does not end a call that the peer never makes; progress() "
                   "must not block, nor set `moved` for nothing",
                   self->job->label);
            test_stop();
        }
}

static void a_wait_never_blocks_and_names_its_peer(const struct subject *subject)
{
    skip_if_it_writes_plans(subject);
    if (!for_each_algorithm(
            subject,
            (struct trial_job){ 2, .settings = QUIETLY("\"timeout\": 0.5"), .run = wait_alone },
            SMALL_BYTES, false))
        test_skip(NOT_APPLICABLE);
}

static void lose_the_peer(struct member *self)
{
    weft_status status = WEFT_OK;

    /* The timer's signal ends the peer in the middle of a call. */
    if (self->rank == 0)
        ualarm(20000, 0);
    for (double until = seconds_now() + PATIENCE_SECONDS;
         status == WEFT_OK && seconds_now() < until;)
        status = make_one_call(self, false);
    CHECKF(self->rank == 0 || status == WEFT_REMOTE_ERROR,
           "%s: once its peer has died, a call gives \"%s\"", self->job->label,
           weft_get_error_string(status));
}

static void a_peer_that_dies_gives_an_error(const struct subject *subject)
{
    skip_if_it_writes_plans(subject);
    if (!for_each_algorithm(subject,
                            (struct trial_job){ 2, .as_processes = true, .settings = QUIETLY(""),
                                                .run = lose_the_peer, .may_die = 1 },
                            MIB, false))
        test_skip(NOT_APPLICABLE);
}

static void make_good_call(struct member *self)
{
    REQUIRE_OK(make_one_call(self, false));
}

static void suspend_between_calls(struct member *self)
{
    const struct offers *offers = self->job->argument;
    struct trial trial = { .kind = offers->first->kind,
                           .type = WEFT_FLOAT32,
                           .max_error = offers->first->max_error };

    for (int turn = 0; turn < 3; turn++) {
        try_bytes(self, offers->first, trial, largest_bytes(offers, offers->first), 0);
        REQUIRE_OK(weft_comm_suspend(self->comm));
        REQUIRE_OK(weft_comm_resume(self->comm));
    }
}

/* Only on a GPU is a component detached, and attached again. */
static void it_works_again_after_a_suspension(const struct subject *subject)
{
    const char *make = gpu_for_jobs();

    skip_if_it_writes_plans(subject);
    if (!make || !for_each_algorithm(
                     subject, (struct trial_job){ 2, .gpu = make, .run = suspend_between_calls },
                     SMALL_BYTES, false))
        test_skip(NOT_APPLICABLE);
}

static void use_in_a_job(const struct subject *subject)
{
    struct offers offers = { subject->name, .usual_bytes = SMALL_BYTES };
    char settings[256];
    struct trial_job job = { 2, .settings = settings, .label = subject->name, .run = list_offers,
                             .argument = &offers };

    snprintf(settings, sizeof(settings), "\"coll\": {\"%s\": {\"priority\": 1000}}", subject->name);
    trial_job_run(&job);
    offers.first = offers.items;
    job.run = offers.count ? make_good_call : list_offers;
    job.most_bytes = largest_bytes(&offers, offers.first) + SMALL_BYTES;
    trial_job_run(&job);
}

/* The core keeps a little of each communicator, so that a stale handle stays an error. */
static void leave_out_of_a_job(const struct subject *subject)
{
    struct offers offers = { .component = subject->name };
    char settings[256];

    snprintf(settings, sizeof(settings), "\"coll\": {\"select\": \"^%s\"}", subject->name);
    for (int i = 0; i < 2; i++)
        trial_job_run(&(struct trial_job){ 2, .settings = settings, .label = subject->name,
                                           .run = list_offers, .argument = &offers });
}

static void a_job_leaves_nothing_behind(const struct subject *subject)
{
    check_nothing_is_left(use_in_a_job, leave_out_of_a_job, subject);
}

const struct conformance_case coll_job_cases[] = {
    PLAIN_CASE(jobs_on_the_host_are_right),
    PLAIN_CASE(jobs_on_a_gpu_are_right),
    PLAIN_CASE(sums_in_rank_order_have_the_reference_bits),
    PLAIN_CASE(ranks_that_differ_get_an_error),
    PLAIN_CASE(a_wait_never_blocks_and_names_its_peer),
    PLAIN_CASE(a_peer_that_dies_gives_an_error),
    PLAIN_CASE(it_works_again_after_a_suspension),
    PLAIN_CASE(a_job_leaves_nothing_behind),
    { 0 },
};
