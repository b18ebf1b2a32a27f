/* weft perf: one rank's sweep over types, operators, roots and sizes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "commands.h"
#include "launch.h"
#include "perf/net.h"
#include "perf/report.h"

struct sweep {
    const struct perf_options *options;
    struct perf_report report;
    struct trial trial;
    void *send, *recv;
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
            status = trial_call(&sweep->trial, NULL);
        if (grouped > 1)
            status = weft_group_end();
    }
    return status;
}

static weft_status measure(struct sweep *sweep, struct perf_timing *timing)
{
    const struct perf_options *options = sweep->options;
    struct trial *trial = &sweep->trial;
    size_t skew = (size_t)options->misalignment * weft_type_size(trial->type);

    trial_place(trial, (char *)sweep->send + skew, (char *)sweep->recv + skew);
    trial_fill(trial);
    weft_status status = repeat(sweep, options->warm_up);
    if (status == WEFT_OK)
        status = weft_barrier(trial->comm, NULL);
    double start = now_us();
    if (status == WEFT_OK)
        status = repeat(sweep, options->iterations);
    timing->microseconds = (now_us() - start) / (double)(options->iterations * options->grouped);
    timing->ran = true;

    for (long check = 0; check < options->checks && status == WEFT_OK; check++) {
        trial->seed += 4; /* other data, but the same shape of all-to-allv */
        trial_fill(trial);
        status = trial_call(trial, NULL);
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
    struct perf_timing theirs[2];
    weft_status status = WEFT_OK;

    for (int step = 1; step < trial->nranks && status == WEFT_OK; step *= 2) {
        if (trial->rank & step)
            return weft_send(timings, sizeof(theirs), WEFT_UINT8, trial->rank - step, trial->comm,
                             NULL);
        if (trial->rank + step >= trial->nranks)
            continue;
        status =
            weft_recv(theirs, sizeof(theirs), WEFT_UINT8, trial->rank + step, trial->comm, NULL);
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

    trial->count = bytes / blocks / weft_type_size(trial->type);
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

static weft_status allocate(const struct perf_options *options, void **buffer)
{
    size_t bytes = options->max_bytes + ((size_t)options->misalignment + 1) * sizeof(uint64_t);

    if (options->mem_alloc)
        return weft_mem_alloc(buffer, bytes);
    *buffer = malloc(bytes);
    if (!*buffer)
        fprintf(stderr, "weft: cannot allocate %zu bytes; lower --maxbytes\n", bytes);
    return *buffer ? WEFT_OK : WEFT_SYSTEM_ERROR;
}

static void release(const struct perf_options *options, void *buffer)
{
    if (options->mem_alloc)
        weft_mem_free(buffer);
    else
        free(buffer);
}

static weft_status run_sweep(struct sweep *sweep)
{
    const struct perf_options *options = sweep->options;

    weft_status status = allocate(options, &sweep->send);
    if (status == WEFT_OK)
        status = allocate(options, &sweep->recv);
    if (status == WEFT_OK && sweep->trial.rank == 0)
        report_begin(&sweep->report, sweep->trial.comm);
    for (long cycle = 0; status == WEFT_OK && (!options->cycles || cycle < options->cycles);
         cycle++)
        status = run_cycle(sweep);
    if (sweep->trial.rank == 0)
        report_end(&sweep->report, status == WEFT_OK ? NULL : weft_get_last_error(NULL));
    return status;
}

static int run_rank(const struct launched *self, const void *argument)
{
    const struct perf_options *options = argument;
    struct sweep sweep = {
        .options = options,
        .report.options = options,
        .trial = { .kind = options->kind, .rank = self->rank, .nranks = self->nranks },
    };
    weft_config config = WEFT_CONFIG_INITIALIZER;
    char settings[64];

    if (options->root >= self->nranks)
        return self->rank ? EXIT_USAGE
                          : usage_error("--root %d is not one of the %d ranks", options->root,
                                        self->nranks);
    snprintf(settings, sizeof(settings), "{\"wait\": {\"timeout\": %ld}}", options->timeout);
    config.settings = options->timeout ? settings : NULL;
    if (weft_comm_init_rank_config(&sweep.trial.comm, self->nranks, self->id, self->rank,
                                   &config) != WEFT_OK)
        return EXIT_FAILURE;

    weft_status status = run_sweep(&sweep);
    (status == WEFT_OK ? weft_comm_destroy : weft_comm_abort)(sweep.trial.comm);
    release(options, sweep.send);
    release(options, sweep.recv);
    return status == WEFT_OK && !sweep.wrong && !sweep.report.wrong ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int command_perf(int argc, char **argv)
{
    struct perf_options options;

    if (argc > 1 && strcmp(argv[1], "net") == 0)
        return perf_net(argc - 1, argv + 1);
    if (asks_for_help(argc, argv)) {
        puts(perf_usage);
        return EXIT_SUCCESS;
    }
    int status = perf_parse(argc, argv, &options);
    return status ? status : launch(options.ranks, options.rendezvous, run_rank, &options);
}

COMMAND("perf", command_perf, "time a collective and check its results");
