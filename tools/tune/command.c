/* weft tune: times every algorithm that is offered, and writes the rules that pick the fastest. */
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "arguments.h"
#include "commands.h"
#include "conformance/check.h"
#include "gpu/client.h"
#include "json_text.h"
#include "launch.h"
#include "output.h"
#include "perf/buffers.h"
#include "perf/json_add.h"
#include "tune/verdict.h"

#define MAX_CANDIDATES 64
#define NAME_BYTES 96
#define LAST_TUNED TRIAL_ALL_TO_ALL
#define HEAT_ROUNDS 5
#define FINAL_ROUNDS 15 /* and up to MAX_ROUNDS if those leave it undecided */
#define ROUND_SECONDS 0.003
#define MOST_CALLS 2000

static const char usage[] =
    "usage: weft tune FILE [-n RANKS] [OPTION...]\n\n"
    "Times every exact algorithm here, and writes to FILE, which must be new, a rule wherever one\n"
    "beats Weft's choice by 5% and by more than the noise. Name the file in WEFT_CONFIG, or put "
    "it\n"
    "in config.d. The rules hold for this number of ranks and hosts, and this architecture.\n\n"
    "  -n, --ranks N          start N local ranks (2); omit it under mpirun, srun or torchrun\n"
    "  -b, --minbytes SIZE    the first size (64); each is four times the last\n"
    "  -e, --maxbytes SIZE    the last size (16M)\n"
    "  -d, --datatype TYPE    time this type, and write rules for it alone (float, for all types)\n"
    "      --accel NAME       where the buffers are: host, cuda or hip (host)\n"
    "      --rendezvous H:P   where rank 0 listens, if the launcher does not tell";

struct request {
    struct perf_options options;
    const char *path;
};

/*
 * Candidate 0 has no name, and chooses as Weft would. Each other has a rule that forces its
 * algorithm. None is the buffers' communicator, whose last call is always the one that shares a
 * time.
 */
struct tuner {
    struct buffers buffers;
    struct trial trial;
    json_object *facts, *rules;
    int undecided; /* sizes at which a gain was within the noise */
    int count;
    struct candidate {
        char name[NAME_BYTES];
        weft_comm *comm;
        long calls; /* in a round at the present size; 0 if it is not in that race */
        struct times times;
    } candidates[MAX_CANDIDATES];
};

static void name_of(json_object *offer, char name[NAME_BYTES])
{
    snprintf(name, NAME_BYTES, "%s/%s", text_of(offer, "component"), text_of(offer, "algorithm"));
}

static const char *type_in_rules(const struct tuner *self)
{
    static const char *const names[WEFT_NUM_TYPES] = {
        "int8",    "uint8",   "int32",   "uint32",   "int64",       "uint64",
        "float16", "float32", "float64", "bfloat16", "float8_e4m3", "float8_e5m2",
    };
    return names[self->trial.type];
}

static json_object *add_rule(const struct tuner *self, json_object *rules, const char *key,
                             const char *use)
{
    json_object *rule = json_object_new_object();

    json_object_object_add(rules, key, rule);
    json_object_object_add(rule, "use", json_object_new_string(use));
    for (const char *const *fact = (const char *const[]){ "ranks", "hosts", "arch", NULL }; *fact;
         fact++)
        json_object_object_add(rule, *fact,
                               json_object_get(json_object_object_get(self->facts, *fact)));
    return rule;
}

static weft_status add_candidate(struct tuner *self, const char *name)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;

    for (int i = 0; i < self->count; i++)
        if (strcmp(self->candidates[i].name, name) == 0 || self->count == MAX_CANDIDATES)
            return WEFT_OK;
    struct candidate *candidate = &self->candidates[self->count++];
    json_object *settings = json_tokener_parse("{\"tuning\": {}}");
    snprintf(candidate->name, NAME_BYTES, "%s", name);
    json_object *rule = add_rule(self, json_object_object_get(settings, "tuning"), "0", name);
    /* With every condition, it outweighs the rules that are in force already. */
    json_add(rule, "type", json_object_new_string(type_in_rules(self)));
    json_add(rule, "communicator", json_object_new_string("*"));
    config.settings = *name ? json_object_to_json_string(settings) : NULL;
    weft_status status = weft_comm_split(self->buffers.comm, 0, 0, &candidate->comm, &config);
    json_object_put(settings);
    return status;
}

/* The slowest rank's time per call, which all ranks get. */
static weft_status time_calls(struct tuner *self, long calls, double *seconds)
{
    double *slowest = (double *)self->buffers.on_host[1];

    weft_status status = weft_barrier(self->buffers.comm, self->buffers.stream);
    if (status == WEFT_OK)
        status = buffers_finish(&self->buffers);
    double start = seconds_now();
    for (long i = 0; i < calls && status == WEFT_OK; i++)
        status = trial_call(&self->trial, self->buffers.stream);
    if (status == WEFT_OK)
        status = buffers_finish(&self->buffers);
    *slowest = (seconds_now() - start) / (double)calls;
    if (status == WEFT_OK)
        status = weft_all_reduce(slowest, slowest, 1, WEFT_FLOAT64, WEFT_MAX, self->buffers.comm,
                                 self->buffers.stream);
    if (status == WEFT_OK)
        status = buffers_finish(&self->buffers);
    *seconds = *slowest;
    return status;
}

/* Makes its first calls, which say which algorithm it uses and how many calls fill a round. */
static weft_status warm_up(struct tuner *self, struct candidate *candidate, char used[NAME_BYTES])
{
    double once;

    self->trial.comm = candidate->comm;
    candidate->calls = 1;
    weft_status status = WEFT_OK;
    for (int i = 0; i < 3 && status == WEFT_OK; i++) {
        status = time_calls(self, candidate->calls, &once);
        candidate->calls = (long)MIN(1 + ROUND_SECONDS / MAX(once, 1e-7), MOST_CALLS);
    }
    json_object *facts = status == WEFT_OK ? facts_of(candidate->comm) : NULL;
    name_of(json_object_object_get(facts, "last_used"), used);
    json_object_put(facts);
    return status;
}

/* They take turns, so that a busy spell of the machine falls on all of them. */
static weft_status run_rounds(struct tuner *self, int first, int end)
{
    weft_status status = WEFT_OK;

    for (int round = first; round < end; round++) {
        for (int i = 0; i < self->count && status == WEFT_OK; i++) {
            struct candidate *candidate = &self->candidates[i];
            if (!candidate->calls)
                continue;
            self->trial.comm = candidate->comm;
            candidate->times.count = round + 1;
            status = time_calls(self, candidate->calls, &candidate->times.seconds[round]);
        }
    }
    return status;
}

/* A rule that named a lossy algorithm would turn it on, so none is ever a candidate. */
static bool is_offered_exact(const struct tuner *self, const char *wanted)
{
    char name[NAME_BYTES];
    json_object *offer;
    bool is_offered = false;

    for (size_t i = 0; (offer = item_of(self->facts, "offers", i)); i++) {
        name_of(offer, name);
        if (strcmp(text_of(offer, "collective"), trial_shapes[self->trial.kind].name) != 0 ||
            strcmp(name, wanted) != 0)
            continue;
        if (real_of(offer, "max_error") > 0)
            return false;
        is_offered = true;
    }
    return is_offered;
}

/* The race is between Weft's own choice and each other algorithm that takes the call. */
static weft_status line_up(struct tuner *self, size_t bytes, char usual[NAME_BYTES])
{
    const struct trial_shape *shape = &trial_shapes[self->trial.kind];
    size_t blocks = shape->sends_blocks || shape->receives_blocks ? (size_t)self->trial.nranks : 1;
    char used[NAME_BYTES];

    self->trial.count = MAX(1, bytes / MAX(1, blocks * weft_type_size(self->trial.type)));
    buffers_place(&self->buffers, &self->trial, 0);
    trial_fill(&self->trial);
    weft_status status = buffers_mirror(&self->buffers, &self->trial, true);
    if (status == WEFT_OK)
        status = warm_up(self, &self->candidates[0], usual);
    for (int i = 1; i < self->count && status == WEFT_OK; i++) {
        struct candidate *candidate = &self->candidates[i];
        *used = '\0';
        if (is_offered_exact(self, candidate->name) && strcmp(candidate->name, usual) != 0)
            status = warm_up(self, candidate, used);
        if (strcmp(used, candidate->name) != 0)
            candidate->calls = 0;
    }
    return status;
}

/* Takes all the others out of the race. Returns 0 if Weft's own choice was the fastest. */
static int keep_fastest(struct tuner *self)
{
    struct candidate *all = self->candidates;
    int best = 0;

    for (int i = 1; i < self->count; i++)
        if (all[i].calls && median_of(&all[i].times) < median_of(&all[best].times))
            best = i;
    for (int i = 1; i < self->count; i++)
        if (i != best)
            all[i].calls = 0;
    return best;
}

static void print_race(const struct tuner *self, size_t bytes, const char *usual,
                       const struct candidate *challenger, struct tune_verdict verdict)
{
    fprintf(stderr, "%-14s %10zu B  %-20s %10.2f us", trial_shapes[self->trial.kind].name, bytes,
            usual, median_of(&self->candidates[0].times) * 1e6);
    if (verdict.outcome != TUNE_NO_GAIN)
        fprintf(stderr, "%s %s %.2f us (gain %.0f%%, noise %.0f%%)",
                verdict.outcome == TUNE_CLEAR_GAIN ? ", but" : "; no rule for", challenger->name,
                median_of(&challenger->times) * 1e6, verdict.gain * 100, verdict.noise * 100);
    fputc('\n', stderr);
}

/*
 * *winner is 0 if Weft's own choice stands. The fastest of many may only have been lucky, so it is
 * judged by new times.
 */
static weft_status race(struct tuner *self, size_t bytes, int *winner)
{
    struct tune_verdict verdict = { .outcome = TUNE_NO_GAIN };
    char usual[NAME_BYTES];

    weft_status status = line_up(self, bytes, usual);
    if (status == WEFT_OK)
        status = run_rounds(self, 0, HEAT_ROUNDS);
    if (status != WEFT_OK)
        return status;
    int best = keep_fastest(self);
    const struct candidate *challenger = &self->candidates[best];
    if (best) {
        status = run_rounds(self, 0, FINAL_ROUNDS);
        verdict = compare_times(&self->candidates[0].times, &challenger->times);
    }
    if (status == WEFT_OK && verdict.outcome == TUNE_UNDECIDED) {
        status = run_rounds(self, FINAL_ROUNDS, MAX_ROUNDS);
        verdict = compare_times(&self->candidates[0].times, &challenger->times);
    }
    *winner = verdict.outcome == TUNE_CLEAR_GAIN ? best : 0;
    self->undecided += verdict.outcome == TUNE_UNDECIDED;
    if (status == WEFT_OK && self->trial.rank == 0)
        print_race(self, bytes, usual, challenger, verdict);
    return status;
}

/* A size speaks for those from half to twice itself. */
static weft_status tune_collective(struct tuner *self, const struct perf_options *options)
{
    const char *collective = trial_shapes[self->trial.kind].name;
    weft_status status = WEFT_OK;
    const char *type = options->type == ARGUMENT_ALL ? "" : type_in_rules(self);
    json_object *rule = NULL;
    char key[NAME_BYTES];
    int previous = 0;

    for (size_t bytes = options->min_bytes; bytes <= options->max_bytes && status == WEFT_OK;
         bytes *= 4) {
        int winner = 0;
        status = race(self, bytes, &winner);
        if (winner && winner != previous) {
            snprintf(key, sizeof(key), "%s_%dx%ld_%zu%s%s", collective, self->trial.nranks,
                     number_of(self->facts, "hosts"), bytes, *type ? "_" : "", type);
            rule = add_rule(self, self->rules, key, self->candidates[winner].name);
            json_object_object_add(rule, "collective", json_object_new_string(collective));
            if (*type)
                json_add(rule, "type", json_object_new_string(type));
            json_object_object_add(rule, "min_bytes", json_object_new_int64((int64_t)(bytes / 2)));
        }
        if (winner)
            json_object_object_add(rule, "max_bytes",
                                   json_object_new_int64((int64_t)(2 * bytes - 1)));
        previous = winner;
    }
    return status;
}

static bool save(const char *path, json_object *file)
{
    FILE *out = fopen(path, "wx");

    if (out)
        output_json(out, file);
    if (output_close(out, path))
        return printf("%s has %d rules\n", path,
                      json_object_object_length(json_object_object_get(file, "tuning"))) > 0;
    usage_error("cannot write %s (%m), so the rules follow here", path);
    output_json(stdout, file);
    return false;
}

static bool is_for_a_tuned_call(json_object *offer)
{
    for (enum trial_kind kind = 0; kind <= LAST_TUNED; kind++)
        if (strcmp(text_of(offer, "collective"), trial_shapes[kind].name) == 0)
            return true;
    return false;
}

static weft_status join(struct tuner *self, const struct launched *launched)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;
    char name[NAME_BYTES];
    json_object *offer;

    config.device = self->buffers.device;
    weft_status allocated = buffers_open(&self->buffers);
    weft_status status = weft_comm_init_rank_config(&self->buffers.comm, launched->nranks,
                                                    launched->id, launched->rank, &config);
    if (status != WEFT_OK || allocated != WEFT_OK)
        return status == WEFT_OK ? allocated : status;
    self->facts = facts_of(self->buffers.comm);
    status = add_candidate(self, "");
    for (size_t i = 0; status == WEFT_OK && (offer = item_of(self->facts, "offers", i)); i++) {
        name_of(offer, name);
        if (is_for_a_tuned_call(offer))
            status = add_candidate(self, name);
    }
    return status;
}

static int run_rank(const struct launched *launched, const void *argument)
{
    const struct request *request = argument;
    struct perf_options options = request->options;
    int devices = 1;

    if (options.accel && (!client_open(options.accel, &devices) || !devices))
        return EXIT_FAILURE;
    weft_datatype type = options.type == ARGUMENT_ALL ? WEFT_FLOAT32 : (weft_datatype)options.type;
    options.min_bytes = MAX(options.min_bytes, (size_t)launched->nranks * weft_type_size(type));
    json_object *file = json_tokener_parse("{\"version\": 1, \"tuning\": {}}");
    struct tuner self = {
        .buffers = { .options = &options,
                     .device =
                         options.accel ? local_rank(launched->rank) % devices : WEFT_DEVICE_HOST },
        .trial = { .type = type, .rank = launched->rank, .nranks = launched->nranks },
        .rules = json_object_object_get(file, "tuning"),
    };

    weft_status status = join(&self, launched);
    for (; self.trial.kind <= LAST_TUNED && status == WEFT_OK; self.trial.kind++)
        status = tune_collective(&self, &options);
    if (status == WEFT_OK && launched->rank == 0 && self.undecided)
        fprintf(
            stderr,
            "%d gains were within the noise, and got no rule; an idle machine may settle them\n",
            self.undecided);
    bool succeeded = status == WEFT_OK && (launched->rank || save(request->path, file));
    while (self.count-- > 0)
        (status == WEFT_OK ? weft_comm_destroy : weft_comm_abort)(self.candidates[self.count].comm);
    (status == WEFT_OK ? weft_comm_destroy : weft_comm_abort)(self.buffers.comm);
    buffers_close(&self.buffers);
    json_object_put(self.facts);
    json_object_put(file);
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int read_option(int option, void *into)
{
    struct perf_options *options = into;

    options->rendezvous = option == 'r' ? optarg : options->rendezvous;
    if (option == 'b' || option == 'e')
        return read_size(option == 'b' ? &options->min_bytes : &options->max_bytes);
    if (option == 'd')
        return read_choice(type_names, false, &options->type);
    return option == 'a'   ? perf_read_accel(options)
           : option == 'n' ? read_number(2, 4096, &options->ranks)
                           : 0;
}

static int command_tune(int argc, char **argv)
{
    static const struct option options[] = {
        { "ranks", required_argument, NULL, 'n' },
        { "minbytes", required_argument, NULL, 'b' },
        { "maxbytes", required_argument, NULL, 'e' },
        { "datatype", required_argument, NULL, 'd' },
        { "accel", required_argument, NULL, 'a' },
        { "rendezvous", required_argument, NULL, 'r' },
        { 0 },
    };
    struct request request = { .options = {
                                   .min_bytes = 64, .max_bytes = 16 << 20, .type = ARGUMENT_ALL } };

    if (asks_for_help(argc, argv))
        return puts(usage) < 0;
    if (read_options(argc, argv, "n:b:e:d:", options, read_option, &request.options))
        return EXIT_USAGE;
    if (argc - optind != 1)
        return usage_error("tune takes the file to write; see `weft tune --help`");
    request.path = argv[optind];
    if (request.options.min_bytes > request.options.max_bytes)
        return usage_error("--minbytes is above --maxbytes");
    if (access(request.path, F_OK) == 0)
        return usage_error("%s exists; name a new file, or remove that one", request.path);
    return launch(request.options.ranks, request.options.rendezvous, run_rank, &request);
}

COMMAND("tune", command_tune, "measure the algorithms, and write rules that pick the fastest");
