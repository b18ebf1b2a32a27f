/* weft tune: times every algorithm that is offered, and writes the rules that pick the fastest. */
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "commands.h"
#include "conformance/check.h"
#include "gpu/client.h"
#include "json_text.h"
#include "launch.h"
#include "output.h"
#include "perf/buffers.h"

#define MAX_CANDIDATES 64
#define NAME_BYTES 96
#define TRIALS 5
#define TRIAL_SECONDS 0.004
#define MARGIN 0.95 /* what Weft would pick anyway stays, unless another beats it by this */

static const char usage[] =
    "usage: weft tune FILE [-n RANKS] [OPTION...]\n\n"
    "Times every exact algorithm here, and writes to FILE, which must be new, the rules that\n"
    "pick a faster one than Weft would. Use it as WEFT_CONFIG, or copy its \"tuning\" into your "
    "own\n"
    "file. The rules hold for this number of ranks and hosts, and this architecture.\n\n"
    "  -n, --ranks N          start N local ranks (2); omit it under mpirun, srun or torchrun\n"
    "  -b, --minbytes SIZE    the first size (64); each is four times the last\n"
    "  -e, --maxbytes SIZE    the last size (16M)\n"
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
    int count;
    struct candidate {
        char name[NAME_BYTES];
        weft_comm *comm;
    } candidates[MAX_CANDIDATES];
};

static void name_of(json_object *offer, char name[NAME_BYTES])
{
    snprintf(name, NAME_BYTES, "%s/%s", text_of(offer, "component"), text_of(offer, "algorithm"));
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
    add_rule(self, json_object_object_get(settings, "tuning"), "0", name);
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

/* *seconds is 0 if the candidate's algorithm does not take the call. */
static weft_status time_candidate(struct tuner *self, int index, double *seconds,
                                  char used[NAME_BYTES])
{
    double once;

    *seconds = 0;
    self->trial.comm = self->candidates[index].comm;
    weft_status status = time_calls(self, 1, &once);
    json_object *facts = status == WEFT_OK ? facts_of(self->trial.comm) : NULL;
    name_of(json_object_object_get(facts, "last_used"), used);
    json_object_put(facts);
    if (strcmp(used, self->candidates[index].name) != 0)
        return status;
    for (int trial = 0; trial <= TRIALS && status == WEFT_OK; trial++) {
        status = time_calls(self, (long)MIN(1 + TRIAL_SECONDS / MAX(once, 1e-7), 2000), &once);
        *seconds = trial ? MIN(*seconds, once) : once;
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

/* *winner is 0 if Weft's own choice stands. */
static weft_status race(struct tuner *self, size_t bytes, int *winner)
{
    const struct trial_shape *shape = &trial_shapes[self->trial.kind];
    size_t blocks = shape->sends_blocks || shape->receives_blocks ? (size_t)self->trial.nranks : 1;
    char usual[NAME_BYTES];
    char used[NAME_BYTES];
    double usual_seconds = 0;
    double best = 0;
    double seconds;

    self->trial.count = MAX(1, bytes / blocks / sizeof(float));
    buffers_place(&self->buffers, &self->trial, 0);
    trial_fill(&self->trial);
    weft_status status = buffers_mirror(&self->buffers, &self->trial, true);
    for (int i = 0; i < self->count && status == WEFT_OK; i++) {
        if (i && !is_offered_exact(self, self->candidates[i].name))
            continue;
        status = time_candidate(self, i, &seconds, i ? used : usual);
        usual_seconds = i && strcmp(self->candidates[i].name, usual) == 0 ? seconds : usual_seconds;
        if (seconds && (!best || seconds < best)) {
            best = seconds;
            *winner = i;
        }
    }
    *winner = best < MARGIN * usual_seconds ? *winner : 0;
    if (status == WEFT_OK && self->trial.rank == 0)
        fprintf(stderr,
                *winner ? "%-14s %10zu B  %-20s %10.1f us, but %s %.1f us\n"
                        : "%-14s %10zu B  %-20s %10.1f us\n",
                shape->name, bytes, usual, usual_seconds * 1e6, self->candidates[*winner].name,
                best * 1e6);
    return status;
}

/* A size speaks for those from half to twice itself. */
static weft_status tune_collective(struct tuner *self, const struct perf_options *options)
{
    const char *collective = trial_shapes[self->trial.kind].name;
    weft_status status = WEFT_OK;
    json_object *rule = NULL;
    char key[NAME_BYTES];
    int previous = 0;

    for (size_t bytes = options->min_bytes; bytes <= options->max_bytes && status == WEFT_OK;
         bytes *= 4) {
        int winner = 0;
        status = race(self, bytes, &winner);
        if (winner && winner != previous) {
            snprintf(key, sizeof(key), "%s_%dx%ld_%zu", collective, self->trial.nranks,
                     number_of(self->facts, "hosts"), bytes);
            rule = add_rule(self, self->rules, key, self->candidates[winner].name);
            json_object_object_add(rule, "collective", json_object_new_string(collective));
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
    options.min_bytes = MAX(options.min_bytes, (size_t)launched->nranks * sizeof(float));
    json_object *file = json_tokener_parse("{\"version\": 1, \"tuning\": {}}");
    struct tuner self = {
        .buffers = { .options = &options,
                     .device =
                         options.accel ? local_rank(launched->rank) % devices : WEFT_DEVICE_HOST },
        .trial = { .type = WEFT_FLOAT32, .rank = launched->rank, .nranks = launched->nranks },
        .rules = json_object_object_get(file, "tuning"),
    };

    weft_status status = join(&self, launched);
    for (; self.trial.kind <= TRIAL_ALL_TO_ALL && status == WEFT_OK; self.trial.kind++)
        status = tune_collective(&self, &options);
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
        { "accel", required_argument, NULL, 'a' },
        { "rendezvous", required_argument, NULL, 'r' },
        { 0 },
    };
    struct request request = { .options = { .min_bytes = 64, .max_bytes = 16 << 20 } };

    if (asks_for_help(argc, argv))
        return puts(usage) < 0;
    if (read_options(argc, argv, "n:b:e:", options, read_option, &request.options))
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
