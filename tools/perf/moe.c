/* `weft perf moe`: times and checks dispatch and combine. */
#include "perf/moe.h"

#include <stdlib.h>
#include <sys/param.h>

#include "commands.h"
#include "conformance/check.h"
#include "gpu/client.h"
#include "json_text.h"
#include "launch.h"
#include "moe/arena.h"
#include "output.h"
#include "perf/moe_options.h"

struct sweep {
    const struct moe_options *options;
    weft_unique_id id;
    int device;
    weft_comm *comm;
    weft_stream stream;
    struct moe_arena arena;
    struct moe_trial trial;
    json_object *rows; /* on rank 0, for --json */
    bool succeeded;
};

static struct moe_trial trial_with(const struct sweep *self, long tokens)
{
    struct moe_trial trial = self->trial;

    trial.tokens = trial.config.max_tokens = (size_t)tokens;
    return trial;
}

/* The last step is to the largest number itself. 0 follows that. */
static long next_tokens(const struct moe_options *options, long tokens)
{
    return tokens < options->max_tokens ? MIN(tokens * options->job.factor, options->max_tokens)
                                        : 0;
}

/* Allocating on a GPU can wait for its kernels, so it comes before any rank can launch one. */
static bool allocate(struct sweep *self)
{
    const struct moe_options *options = self->options;
    size_t bytes = 0;

    for (long tokens = options->min_tokens; tokens; tokens = next_tokens(options, tokens)) {
        struct moe_trial trial = trial_with(self, tokens);
        size_t needed = moe_trial_bytes(&trial);
        bytes = MAX(bytes, needed);
    }
    return (!options->job.accel || (client_bind(self->device) && client_stream(&self->stream))) &&
           moe_arena_open(&self->arena, bytes, options->job.accel != NULL, self->stream);
}

static bool finish(const struct sweep *self)
{
    weft_status error = WEFT_OK;

    return (!self->arena.on_gpu || client_synchronize(self->stream)) &&
           weft_comm_get_async_error(self->comm, &error) == WEFT_OK && error == WEFT_OK;
}

static bool iterate(const struct sweep *self, const struct moe_trial *trial, weft_moe *moe)
{
    for (long i = 0; i < self->options->job.iterations; i++)
        if (weft_moe_dispatch(moe, &trial->dispatch, self->stream) != WEFT_OK ||
            weft_moe_combine(moe, &trial->combine, self->stream) != WEFT_OK)
            return false;
    return true;
}

/* A call cannot end on one rank before it has begun on all, so rank 0's time stands for all. */
static bool time_pairs(const struct sweep *self, const struct moe_trial *trial, weft_moe *moe,
                       double *seconds)
{
    const struct perf_options *job = &self->options->job;
    void *graph = NULL;

    bool is_well = !job->graph_launches ||
                   (client_begin_capture(self->stream) && iterate(self, trial, moe) &&
                    client_end_capture(self->stream, &graph) && client_replay(graph, self->stream));
    is_well = is_well && weft_barrier(self->comm, self->stream) == WEFT_OK && finish(self);
    double start = seconds_now();
    for (long i = 0; is_well && i < MAX(job->graph_launches, 1); i++)
        is_well = graph ? client_replay(graph, self->stream) : iterate(self, trial, moe);
    is_well = is_well && finish(self);
    *seconds = (seconds_now() - start) / (double)(job->iterations * MAX(job->graph_launches, 1));
    if (graph)
        client_destroy_graph(graph);
    return is_well;
}

static void report(const struct sweep *self, const struct moe_trial *trial, weft_moe *moe,
                   double seconds)
{
    struct weft_moe_properties properties = { .size = sizeof(properties) };
    size_t hidden = trial->config.hidden;
    size_t back = hidden * weft_type_size(trial->config.type);
    size_t out = trial->format == WEFT_MOE_PLAIN ? back : hidden + 4 * weft_moe_scales(hidden);
    double rows = (double)moe_trial_rows_sent(trial) / trial->nranks;
    double rate = rows * (double)(out + back) / seconds * 1e-9;

    weft_moe_get_properties(moe, &properties);
    if (!self->rows) {
        printf("%8zu %10.1f %12.2f %10.2f %10.1f\n", trial->tokens, rows, seconds * 1e6, rate,
               (double)properties.held_bytes / (1 << 20));
        fflush(stdout);
        return;
    }
    json_object *row = json_object_new_object();
    json_object_object_add(row, "tokens", json_object_new_int64((int64_t)trial->tokens));
    json_object_object_add(row, "rows", json_object_new_double(rows));
    json_object_object_add(row, "time_us", json_object_new_double(seconds * 1e6));
    json_object_object_add(row, "gb_per_s", json_object_new_double(rate));
    json_object_object_add(row, "held_bytes",
                           json_object_new_int64((int64_t)properties.held_bytes));
    json_object_array_add(self->rows, row);
}

static bool run_tokens(const struct sweep *self, long tokens)
{
    struct moe_trial trial = trial_with(self, tokens);
    double seconds = 0;
    weft_moe *moe;

    if (weft_moe_create(self->comm, &trial.config, &moe) != WEFT_OK)
        return false;
    bool is_well =
        moe_trial_place(&trial, &self->arena, moe) && moe_trial_run(&trial, moe, self->comm) &&
        time_pairs(self, &trial, moe, &seconds) && moe_trial_run(&trial, moe, self->comm) &&
        weft_barrier(self->comm, self->stream) == WEFT_OK && finish(self);
    if (*trial.error)
        fprintf(stderr, "weft: rank %d, with %ld tokens: %s\n", trial.rank, tokens, trial.error);
    if (is_well && trial.rank == 0)
        report(self, &trial, moe, seconds);
    if (!is_well)
        weft_comm_revoke(self->comm);
    weft_moe_destroy(moe);
    return is_well;
}

static void begin_report(struct sweep *self)
{
    const struct moe_trial *trial = &self->trial;

    if (self->options->job.json) {
        self->rows = json_object_new_array();
        return;
    }
    printf("# %d ranks on %s; %zu %s a token, top-%d of %d experts; %s, %s%s, %s\n", trial->nranks,
           self->options->job.accel ? self->options->job.accel : "host", trial->config.hidden,
           type_names[trial->config.type], trial->config.top_k, trial->config.experts,
           moe_routing_names[trial->routing], moe_layout_names[trial->layout],
           trial->is_in_place ? " in place" : "", moe_format_names[trial->format]);
    printf("# tokens  rows sent    time (us)       GB/s held (MiB)\n");
}

static void *run_rank(void *argument)
{
    struct sweep *self = argument;
    const struct moe_options *options = self->options;
    weft_config config = WEFT_CONFIG_INITIALIZER;

    config.device = self->device;
    bool has_memory = allocate(self);
    self->succeeded = weft_comm_init_rank_config(&self->comm, self->trial.nranks, self->id,
                                                 self->trial.rank, &config) == WEFT_OK &&
                      has_memory;
    if (self->succeeded) {
        json_object *facts = facts_of(self->comm);
        number_fp8_is_fnuz = flag_of(json_object_object_get(facts, "accel"), "fp8_is_fnuz");
        json_object_put(facts);
    }
    if (self->succeeded && self->trial.rank == 0)
        begin_report(self);
    for (long tokens = options->min_tokens; self->succeeded && tokens;
         tokens = next_tokens(options, tokens))
        self->succeeded = run_tokens(self, tokens);
    if (self->succeeded && self->rows)
        output_json(stdout, self->rows);
    json_object_put(self->rows);
    (self->succeeded ? weft_comm_destroy : weft_comm_abort)(self->comm);
    moe_arena_close(&self->arena);
    return NULL;
}

static int run_process(const struct launched *process, const void *argument)
{
    const struct moe_options *options = argument;
    int threads = (int)options->job.threads;
    struct sweep *sweeps = calloc((size_t)threads, sizeof(*sweeps));
    int devices = 1;
    int status = EXIT_SUCCESS;

    if (!sweeps ||
        (options->job.accel && (!client_open(options->job.accel, &devices) || !devices))) {
        free(sweeps);
        return EXIT_FAILURE;
    }
    for (int i = 0; i < threads; i++) {
        int device = options->job.device >= 0 ? (int)options->job.device
                                              : (local_rank(process->rank) * threads + i) % devices;
        sweeps[i] = (struct sweep){ .options = options,
                                    .id = process->id,
                                    .device = options->job.accel ? device : WEFT_DEVICE_HOST,
                                    .trial = options->trial };
        sweeps[i].trial.rank = process->rank * threads + i;
        sweeps[i].trial.nranks = process->nranks * threads;
    }
    run_in_threads(run_rank, sweeps, sizeof(*sweeps), threads);
    for (int i = 0; i < threads; i++)
        status = sweeps[i].succeeded ? status : EXIT_FAILURE;
    free(sweeps);
    return status;
}

int perf_moe(int argc, char **argv)
{
    struct moe_options options;

    if (asks_for_help(argc, argv))
        return puts(moe_usage) < 0;
    int status = moe_parse(argc, argv, &options);
    return status ? status
                  : launch(options.job.ranks / options.job.threads, options.job.rendezvous,
                           run_process, &options);
}
