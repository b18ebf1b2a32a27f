/* weft perf: one rank's sweep over types, operators, roots and sizes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "commands.h"
#include "gpu/client.h"
#include "json_text.h"
#include "launch.h"
#include "perf/buffers.h"
#include "perf/links.h"
#include "perf/moe.h"
#include "perf/net.h"
#include "perf/report.h"

struct sweep {
    const struct perf_options *options;
    struct perf_report report;
    struct trial trial;
    struct buffers buffers;
    weft_unique_id id;
    bool succeeded;
    uint64_t wrong; /* this rank's own count, which no faulty collective can hide */
};

static double now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

static weft_status repeat(const struct sweep *sweep, long iterations)
{
    long grouped = sweep->options->grouped;
    weft_status status = WEFT_OK;

    for (long i = 0; i < iterations && status == WEFT_OK; i++) {
        if (grouped > 1)
            weft_group_start();
        for (long call = 0; call < grouped && status == WEFT_OK; call++)
            status = trial_call(&sweep->trial, sweep->buffers.stream);
        if (grouped > 1)
            status = weft_group_end();
        if (status == WEFT_OK && sweep->options->blocking % 2)
            status = weft_barrier(sweep->trial.comm, sweep->buffers.stream);
        if (status == WEFT_OK && sweep->options->blocking)
            status = buffers_finish(&sweep->buffers);
    }
    return status;
}

static weft_status capture(const struct sweep *sweep, void **graph)
{
    if (!client_begin_capture(sweep->buffers.stream))
        return WEFT_DEVICE_ERROR;
    weft_status status = repeat(sweep, sweep->options->iterations);
    return client_end_capture(sweep->buffers.stream, graph) ? status : WEFT_DEVICE_ERROR;
}

static weft_status replay(const struct sweep *sweep, void *graph, long launches)
{
    while (launches-- > 0)
        if (!client_replay(graph, sweep->buffers.stream))
            return WEFT_DEVICE_ERROR;
    return WEFT_OK;
}

static weft_status time_calls(const struct sweep *sweep, double *microseconds)
{
    const struct perf_options *options = sweep->options;
    void *graph = NULL;

    weft_status status = options->graph_launches ? capture(sweep, &graph) : WEFT_OK;
    if (status == WEFT_OK)
        status =
            graph ? replay(sweep, graph, options->warm_up > 0) : repeat(sweep, options->warm_up);
    if (status == WEFT_OK)
        status = weft_barrier(sweep->trial.comm, sweep->buffers.stream);
    if (status == WEFT_OK)
        status = buffers_finish(&sweep->buffers);
    double start = now_us();
    if (status == WEFT_OK)
        status = graph ? replay(sweep, graph, options->graph_launches)
                       : repeat(sweep, options->iterations);
    if (status == WEFT_OK)
        status = buffers_finish(&sweep->buffers);
    *microseconds = (now_us() - start) / (double)(options->iterations * options->grouped *
                                                  MAX(options->graph_launches, 1));
    if (graph)
        client_destroy_graph(graph);
    return status;
}

static weft_status fill(const struct sweep *sweep)
{
    trial_fill(&sweep->trial);
    return buffers_mirror(&sweep->buffers, &sweep->trial, true);
}

/* How exact a result must be depends on the hosts, and on the offer that has just served. */
static void learn_exactness(struct trial *trial)
{
    json_object *facts = trial->kind == TRIAL_SEND_RECV ? NULL : facts_of(trial->comm);

    trial->max_error = real_of(json_object_object_get(facts, "last_used"), "max_error");
    trial->nhosts = (int)number_of(facts, "hosts");
    json_object_put(facts);
}

static weft_status measure(struct sweep *sweep, struct perf_timing *timing)
{
    const struct perf_options *options = sweep->options;
    struct trial *trial = &sweep->trial;

    buffers_place(&sweep->buffers, trial,
                  (size_t)options->misalignment * weft_type_size(trial->type));
    weft_status status = fill(sweep);
    if (status == WEFT_OK)
        status = time_calls(sweep, &timing->microseconds);
    timing->ran = true;
    if (status == WEFT_OK && options->checks)
        learn_exactness(trial);

    for (long check = 0; check < options->checks && status == WEFT_OK; check++) {
        trial->seed += 4; /* other data, but the same shape of all-to-allv */
        status = fill(sweep);
        if (status == WEFT_OK)
            status = trial_call(trial, sweep->buffers.stream);
        if (status == WEFT_OK)
            status = buffers_mirror(&sweep->buffers, trial, false);
        timing->wrong += status == WEFT_OK ? trial_count_wrong(trial) : 0;
    }
    sweep->wrong += timing->wrong;
    return status;
}

/* Sends and receives serve under any choice of algorithms, and leave the last one on record. */
static weft_status collect(const struct sweep *sweep, struct perf_timing timings[2])
{
    const struct trial *trial = &sweep->trial;
    long average = sweep->options->average;
    struct perf_timing theirs[2] = { { 0 } };
    weft_status status = WEFT_OK;

    for (int step = 1; step < trial->nranks && status == WEFT_OK; step *= 2) {
        if (trial->rank & step)
            return buffers_pass(&sweep->buffers, timings, sizeof(theirs), trial->rank - step, true);
        if (trial->rank + step >= trial->nranks)
            continue;
        status = buffers_pass(&sweep->buffers, theirs, sizeof(theirs), trial->rank + step, false);
        for (int i = 0; i < 2 && status == WEFT_OK; i++) {
            double ours = timings[i].microseconds;
            double other = theirs[i].microseconds;
            double choices[] = { ours, ours + other, MIN(ours, other), MAX(ours, other) };
            timings[i].microseconds = choices[average];
            timings[i].wrong += theirs[i].wrong;
        }
    }
    for (int i = 0; i < 2 && average == 1; i++)
        timings[i].microseconds /= trial->nranks;
    return status;
}

static weft_status run_size(struct sweep *sweep, size_t bytes)
{
    struct trial *trial = &sweep->trial;
    const struct trial_shape *shape = &trial_shapes[trial->kind];
    size_t blocks = shape->sends_blocks || shape->receives_blocks ? (size_t)trial->nranks : 1;
    struct perf_timing timings[2] = { { 0 } };
    weft_status status = WEFT_OK;

    trial->count = bytes / MAX(blocks * weft_type_size(trial->type), 1);
    for (int i = 0; i <= shape->works_in_place && status == WEFT_OK; i++) {
        trial->in_place = i;
        status = measure(sweep, &timings[i]);
    }
    trial->in_place = false;
    if (status == WEFT_OK)
        status = collect(sweep, timings);
    if (status == WEFT_OK && trial->rank == 0)
        report_row(&sweep->report, trial, timings);
    return status;
}

static weft_status run_sizes(struct sweep *sweep)
{
    const struct perf_options *options = sweep->options;
    weft_status status = WEFT_OK;

    for (size_t bytes = options->min_bytes; bytes <= options->max_bytes && status == WEFT_OK;
         bytes = options->factor > 1 ? MAX(bytes * (size_t)options->factor, 1)
                                     : bytes + options->step_bytes)
        status = run_size(sweep, bytes);
    return status;
}

static bool is_chosen(int value, int choice, bool applies)
{
    return applies ? choice == ARGUMENT_ALL || choice == value : value == 0;
}

static weft_status run_cycle(struct sweep *sweep)
{
    const struct perf_options *options = sweep->options;
    struct trial *trial = &sweep->trial;
    const struct trial_shape *shape = &trial_shapes[trial->kind];
    weft_status status = WEFT_OK;

    for (trial->type = 0; trial->type < WEFT_NUM_TYPES; trial->type++)
        for (trial->op = 0; trial->op <= NUMBER_MUL_SUM; trial->op++)
            for (trial->root = 0; trial->root < trial->nranks; trial->root++)
                if (status == WEFT_OK && is_chosen(trial->type, options->type, true) &&
                    is_chosen((int)trial->op, options->op, shape->reduces) &&
                    is_chosen(trial->root, options->root, shape->has_root))
                    status = run_sizes(sweep);
    return status;
}

static weft_status create(struct sweep *sweep)
{
    const struct perf_options *options = sweep->options;
    weft_config config = WEFT_CONFIG_INITIALIZER;
    char settings[64];

    snprintf(settings, sizeof(settings), "{\"wait\": {\"timeout\": %ld}}", options->timeout);
    config.settings = options->timeout ? settings : NULL;
    config.device = sweep->buffers.device;
    weft_status status = weft_comm_init_rank_config(&sweep->trial.comm, sweep->trial.nranks,
                                                    sweep->id, sweep->trial.rank, &config);
    sweep->buffers.comm = sweep->trial.comm;
    if (status == WEFT_OK && options->accel) {
        json_object *facts = facts_of(sweep->trial.comm);
        number_fp8_is_fnuz = flag_of(json_object_object_get(facts, "accel"), "fp8_is_fnuz");
        json_object_put(facts);
    }
    return status;
}

static weft_status run_cycles(struct sweep *sweep)
{
    const struct perf_options *options = sweep->options;
    weft_status status = WEFT_OK;

    if (sweep->trial.rank == 0 && !report_begin(&sweep->report, sweep->trial.comm))
        return WEFT_SYSTEM_ERROR;
    for (long cycle = 0; status == WEFT_OK && (!options->cycles || cycle < options->cycles);
         cycle++)
        status = run_cycle(sweep);
    if (sweep->trial.rank == 0 &&
        !report_end(&sweep->report, status == WEFT_OK ? NULL : weft_get_last_error(NULL)))
        return WEFT_SYSTEM_ERROR;
    return status;
}

/* Allocating on a GPU can wait for its kernels, so it comes before any rank can launch one. */
static void *run_rank(void *argument)
{
    struct sweep *sweep = argument;

    weft_status allocated = buffers_open(&sweep->buffers);
    weft_status status = create(sweep);
    if (status == WEFT_OK)
        status = allocated == WEFT_OK ? buffers_register(&sweep->buffers) : allocated;
    if (status == WEFT_OK)
        status = run_cycles(sweep);
    (status == WEFT_OK ? weft_comm_destroy : weft_comm_abort)(sweep->trial.comm);
    buffers_close(&sweep->buffers);
    sweep->succeeded = status == WEFT_OK && !sweep->wrong && !sweep->report.wrong;
    return NULL;
}

static int run_process(const struct launched *self, const void *argument)
{
    const struct perf_options *options = argument;
    int threads = (int)options->threads;
    int devices = 0;
    int status = EXIT_SUCCESS;

    if (options->root >= self->nranks * threads)
        return self->rank ? EXIT_USAGE
                          : usage_error("--root %d is not one of the %d ranks", options->root,
                                        self->nranks * threads);
    struct sweep *sweeps = calloc((size_t)threads, sizeof(*sweeps));
    if (!sweeps || (options->accel && (!client_open(options->accel, &devices) || !devices))) {
        free(sweeps);
        return EXIT_FAILURE;
    }
    for (int i = 0; i < threads; i++) {
        int device = options->device >= 0
                         ? (int)options->device
                         : (local_rank(self->rank) * threads + i) % MAX(devices, 1);
        sweeps[i] = (struct sweep){
            .options = options,
            .report.options = options,
            .trial = { .kind = options->kind,
                       .rank = self->rank * threads + i,
                       .nranks = self->nranks * threads },
            .buffers = { .options = options, .device = options->accel ? device : WEFT_DEVICE_HOST },
            .id = self->id,
        };
    }
    run_in_threads(run_rank, sweeps, sizeof(*sweeps), threads);
    for (int i = 0; i < threads; i++)
        status = sweeps[i].succeeded ? status : EXIT_FAILURE;
    free(sweeps);
    return status;
}

static int command_perf(int argc, char **argv)
{
    struct perf_options options;

    if (argc > 1 && strcmp(argv[1], "net") == 0)
        return perf_net(argc - 1, argv + 1);
    if (argc > 1 && strcmp(argv[1], "links") == 0)
        return perf_links(argc - 1, argv + 1);
    if (argc > 1 && strcmp(argv[1], "moe") == 0)
        return perf_moe(argc - 1, argv + 1);
    if (asks_for_help(argc, argv)) {
        puts(perf_usage);
        return EXIT_SUCCESS;
    }
    int status = perf_parse(argc, argv, &options);
    return status
               ? status
               : launch(options.ranks / options.threads, options.rendezvous, run_process, &options);
}

COMMAND("perf", command_perf, "time a collective and check its results");
