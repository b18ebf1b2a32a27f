#include "perf/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "commands.h"
#include "json_text.h"
#include "output.h"
#include "perf/counters.h"

static void put_text(json_object *object, const char *key, const char *text)
{
    json_object_object_add(object, key, json_object_new_string(text));
}

static void put_count(json_object *object, const char *key, uint64_t count)
{
    json_object_object_add(object, key, json_object_new_int64((int64_t)count));
}

static void put_real(json_object *object, const char *key, double real)
{
    char text[32];
    snprintf(text, sizeof(text), "%.6g", real);
    json_object_object_add(object, key, json_object_new_double_s(real, text));
}

static void list_nets(json_object *comm, char *nets, size_t size)
{
    json_object *peer;
    char word[64];

    nets[0] = '\0';
    for (size_t i = 0; (peer = item_of(comm, "peers", i)); i++) {
        snprintf(word, sizeof(word), " %s", text_of(peer, "net"));
        const char *found = strstr(nets, word);
        if (!found || (found[strlen(word)] && found[strlen(word)] != ' '))
            snprintf(nets + strlen(nets), size - strlen(nets), "%s", word);
    }
}

bool report_begin(struct perf_report *report, weft_comm *comm)
{
    const struct perf_options *options = report->options;
    const char *name = trial_shapes[options->kind].name;
    const char *memory = options->registration ? "weft_mem_alloc"
                         : options->accel      ? "device"
                                               : "malloc";
    char nets[256];

    if (options->output_file && !(report->file = fopen(options->output_file, "we")))
        return !usage_error("cannot write %s: %m", options->output_file);
    json_object *facts = facts_of(comm);
    json_object *accel = json_object_object_get(facts, "accel");

    report->counters = options->counters ? counters_read() : NULL;
    if (options->json || report->file) {
        report->json = json_object_new_object();
        report->results = json_object_new_array();
        put_text(report->json, "collective", name);
        for (const char *const *key = (const char *const[]){ "ranks", "hosts", "accel", NULL };
             *key; key++)
            json_object_object_add(report->json, *key,
                                   json_object_get(json_object_object_get(facts, *key)));
        put_text(report->json, "memory", memory);
        put_count(report->json, "iterations", (uint64_t)options->iterations);
        json_object_object_add(report->json, "results", report->results);
    }
    if (!options->json) {
        list_nets(facts, nets, sizeof(nets));
        printf("# %s  ranks: %s  hosts: %s  accel: %s (%s)  nets:%s  buffers: %s  iters: %ld\n#\n",
               name, text_of(facts, "ranks"), text_of(facts, "hosts"), text_of(accel, "name"),
               text_of(accel, "detail"), *nets ? nets : " none", memory, options->iterations);
        printf("#%66s%33s\n", "out-of-place", "in-place");
        printf("#%11s %12s %8s %6s %5s", "size", "count", "type", "redop", "root");
        for (int i = 0; i < 2; i++)
            printf(" %10s %7s %7s %6s", "time", "algbw", "busbw", "#wrong");
        printf("\n#%11s %12s %21s", "(B)", "(elements)", "");
        printf(" %10s %7s %7s %17s %7s %7s\n", "(us)", "(GB/s)", "(GB/s)", "(us)", "(GB/s)",
               "(GB/s)");
    }
    json_object_put(facts);
    return true;
}

static size_t bytes_of(const struct trial *trial)
{
    size_t count = 0;

    if (!trial_is_uneven(trial->kind))
        return MAX(trial_send_bytes(trial), trial_recv_bytes(trial));
    for (int peer = 0; peer < trial->nranks; peer++)
        count += trial_shapes[trial->kind].sends_blocks
                     ? trial_uneven_count(trial, trial->rank, peer)
                     : trial_uneven_count(trial, peer, trial->rank);
    return count * weft_type_size(trial->type);
}

/* The share of the bytes that cross the busiest link, which makes rank counts comparable. */
static double bus_factor(const struct trial *trial)
{
    const struct trial_shape *shape = &trial_shapes[trial->kind];
    double others = (trial->nranks - 1.0) / trial->nranks;

    if (trial->kind == TRIAL_ALL_REDUCE)
        return 2 * others;
    return shape->sends_blocks || shape->receives_blocks ? others : 1;
}

/* Whether it differs from that of the row before. */
static bool note_algorithm(struct perf_report *report, const struct trial *trial)
{
    json_object *facts = facts_of(trial->comm);
    json_object *last = json_object_object_get(facts, "last_used");
    char algorithm[sizeof(report->algorithm)] = "";

    if (trial->kind != TRIAL_SEND_RECV && (trial->count || trial->kind >= TRIAL_ALL_TO_ALLV))
        snprintf(algorithm, sizeof(algorithm), "%s/%s", text_of(last, "component"),
                 text_of(last, "algorithm"));
    json_object_put(facts);
    bool changed = strcmp(algorithm, report->algorithm) != 0;
    memcpy(report->algorithm, algorithm, sizeof(algorithm));
    return changed && *algorithm;
}

static void add_timing(struct perf_report *report, const struct trial *trial,
                       const struct perf_timing *timing, json_object *row, const char *key)
{
    double algorithm = timing->ran ? (double)bytes_of(trial) / timing->microseconds * 1e-3 : 0;
    double bus = algorithm * bus_factor(trial);
    bool checked = report->options->checks > 0;
    bool prints = !report->options->json;
    char wrong[24] = "N/A";

    report->bus_sum += bus;
    report->timings += timing->ran;
    report->wrong += timing->wrong;
    if (checked)
        snprintf(wrong, sizeof(wrong), "%" PRIu64, timing->wrong);
    if (prints && timing->ran)
        printf(" %10.2f %7.2f %7.2f %6s", timing->microseconds, algorithm, bus, wrong);
    else if (prints)
        printf(" %10s %7s %7s %6s", "N/A", "N/A", "N/A", "N/A");
    if (!row)
        return;

    json_object *json = timing->ran ? json_object_new_object() : NULL;
    json_object_object_add(row, key, json);
    if (!json)
        return;
    put_real(json, "time_us", timing->microseconds);
    put_real(json, "algbw", algorithm);
    put_real(json, "busbw", bus);
    json_object_object_add(json, "wrong",
                           checked ? json_object_new_int64((int64_t)timing->wrong) : NULL);
}

void report_row(struct perf_report *report, const struct trial *trial,
                const struct perf_timing timings[2])
{
    const struct trial_shape *shape = &trial_shapes[trial->kind];
    const char *op = shape->reduces ? op_names[trial->op] : "none";
    int root = shape->has_root ? trial->root : -1;
    bool prints = !report->options->json;
    json_object *row = report->json ? json_object_new_object() : NULL;

    bool is_new = note_algorithm(report, trial);
    if (is_new && prints && trial_is_lossy(trial))
        printf("# %s, lossy: checked to within %g\n", report->algorithm, trial->max_error);
    else if (is_new && prints)
        printf("# %s\n", report->algorithm);
    if (row) {
        put_count(row, "size", bytes_of(trial));
        put_count(row, "count", trial->count);
        put_text(row, "type", type_names[trial->type]);
        put_text(row, "redop", op);
        json_object_object_add(row, "root", json_object_new_int(root));
        put_text(row, "algorithm", report->algorithm);
        if (trial_is_lossy(trial))
            put_real(row, "max_error", trial->max_error);
        json_object_array_add(report->results, row);
    }
    if (prints) {
        printf("%12zu %12zu %8s %6s %5d", bytes_of(trial), trial->count, type_names[trial->type],
               op, root);
    }
    add_timing(report, trial, &timings[0], row, "out_of_place");
    add_timing(report, trial, &timings[1], row, "in_place");
    if (prints)
        putchar('\n');
    fflush(stdout);
}

bool report_end(struct perf_report *report, const char *error)
{
    double average = report->timings ? report->bus_sum / (double)report->timings : 0;
    const char *verdict = report->wrong ? "FAILED" : report->options->checks ? "OK" : "UNCHECKED";

    json_object *counters = report->counters ? counters_change(report->counters) : NULL;

    if (counters && !report->options->json)
        counters_print(counters);
    if (report->json) {
        if (counters)
            json_object_object_add(report->json, "counters", json_object_get(counters));
        put_count(report->json, "wrong", report->wrong);
        put_real(report->json, "avg_busbw", average);
        json_object_object_add(report->json, "error", error ? json_object_new_string(error) : NULL);
        if (report->options->json)
            output_json(stdout, report->json);
        if (report->file)
            output_json(report->file, report->json);
        json_object_put(report->json);
    }
    if (!report->options->json && !error) {
        printf("# Out of bounds values : %" PRIu64 " %s\n", report->wrong, verdict);
        printf("# Avg bus bandwidth    : %g\n#\n", average);
    }
    json_object_put(counters);
    if (report->file && !output_close(report->file, report->options->output_file))
        return !usage_error("cannot write %s: %m", report->options->output_file);
    return true;
}
