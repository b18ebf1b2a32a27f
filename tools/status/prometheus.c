/* Prometheus's text format, in which the samples of one metric must stand together. */
#include <stdio.h>
#include <string.h>

#include "status/views.h"

struct metric {
    const char *name, *type, *help;
    const char *list; /* in a rank's JSON, with a sample per item; NULL for one of the rank */
    const char *key;
    double factor;
};

static const struct metric metrics[] = {
    { "weft_up", "gauge", "Whether the rank's communicator is ready and has not failed.", NULL,
      "state", 1 },
    { "weft_failed_ranks", "gauge", "Ranks known to have died, aborted or been cut off.", NULL,
      "failed_ranks", 1 },
    { "weft_stalled", "gauge", "Whether a call of the rank waits with no progress.", NULL,
      "waiting", 1 },
    { "weft_calls_total", "counter", "Calls made.", "counters", "calls", 1 },
    { "weft_call_bytes_total", "counter", "The calls' counts times the size of their type.",
      "counters", "bytes", 1 },
    { "weft_call_duration_seconds", "histogram",
      "How long collectives took on the host; short ones are sampled.", "counters", "latencies",
      1 },
    { "weft_wait_seconds_total", "counter", "Time spent in waits of over 1 ms for the peer.",
      "peers", "waited_seconds", 1 },
    { "weft_link_up", "gauge", "Whether the link is in use.", "links", "up", 1 },
    { "weft_link_rate_bytes_per_second", "gauge",
      "What the link lately delivered while busy; 0 if unmeasured.", "links", "mbit", 1e6 / 8 },
    { "weft_link_weight_ratio", "gauge", "The link's share of the traffic to the peer.", "links",
      "weight", 1 },
    { "weft_link_sent_bytes_total", "counter", "Bytes sent over the link.", "links", "bytes", 1 },
    { "weft_link_retransmits_total", "counter", "Segments or chunks sent again.", "links",
      "retransmits", 1 },
    { "weft_link_failovers_total", "counter", "Times the link was taken out of use.", "links",
      "failovers", 1 },
    { "weft_component_total", "counter", "A counter that a component has added.",
      "component_counters", "value", 1 },
};

/* The library's JSON is UTF-8, as a label must be. */
static void print_label(const char *start, const char *name, const char *value)
{
    printf("%s%s=\"", start, name);
    for (const char *at = value; *at; at++) {
        if (strchr("\"\\\n", *at))
            putchar('\\');
        putchar(*at == '\n' ? 'n' : *at);
    }
    putchar('"');
}

/* The brace stays open. */
static void print_series(const struct metric *metric, const char *suffix, json_object *rank,
                         json_object *item)
{
    static const char *const item_labels[] = { "device", "component", "counter" };

    printf("%s%s", metric->name, suffix);
    print_label("{", "host", text_of(rank, "host"));
    if (*text_of(rank, "job_id"))
        print_label(",", "job_id", text_of(rank, "job_id"));
    print_label(",", "communicator", text_of(rank, "id"));
    if (*text_of(rank, "name"))
        print_label(",", "name", text_of(rank, "name"));
    print_label(",", "rank", text_of(rank, "rank"));
    if (*text_of(item, "call"))
        print_label(",", "call", text_of(item, "call"));
    else if (item && !*text_of(item, "component"))
        print_label(",", "peer", text_of(item, *text_of(item, "peer") ? "peer" : "rank"));
    for (size_t i = 0; i < sizeof(item_labels) / sizeof(*item_labels); i++)
        if (*text_of(item, item_labels[i]))
            print_label(",", item_labels[i], text_of(item, item_labels[i]));
}

static void print_histogram(const struct metric *metric, json_object *rank, json_object *item)
{
    json_object *bucket;
    long calls = 0;

    if (!length_of(item, metric->key))
        return;
    for (size_t i = 0; (bucket = item_of(item, metric->key, i)); i++) {
        calls += number_of(bucket, "calls");
        print_series(metric, "_bucket", rank, item);
        if (*text_of(bucket, "up_to_us"))
            printf(",le=\"%.9g\"} %ld\n", real_of(bucket, "up_to_us") * 1e-6, calls);
        else
            printf(",le=\"+Inf\"} %ld\n", calls);
    }
    print_series(metric, "_sum", rank, item);
    printf("} %.15g\n", real_of(item, "seconds"));
    print_series(metric, "_count", rank, item);
    printf("} %ld\n", calls);
}

static size_t value_of_rank(json_object *rank, const char *key)
{
    if (strcmp(key, "state") == 0)
        return strcmp(text_of(rank, key), "ready") == 0;
    if (strcmp(key, "waiting") == 0)
        return *text_of(rank, key) != '\0';
    return length_of(rank, key);
}

static void print_samples(const struct metric *metric, json_object *rank)
{
    json_object *item;

    if (!metric->list) {
        print_series(metric, "", rank, NULL);
        printf("} %zu\n", value_of_rank(rank, metric->key));
        return;
    }
    for (size_t i = 0; (item = item_of(rank, metric->list, i)); i++) {
        double value = real_of(item, metric->key) * metric->factor;
        if (strcmp(metric->type, "histogram") == 0) {
            print_histogram(metric, rank, item);
        } else if (value > 0 ||
                   strcmp(metric->list, "peers") != 0) { /* or a series for each pair */
            print_series(metric, "", rank, item);
            printf("} %.15g\n", value);
        }
    }
}

/* A rank that is still joining has no id, and so no series of its own. */
static void print_ranks(const struct metric *metric, json_object *any, json_object *job)
{
    static const char *const lists[] = { "processes", "communicators", "members" };
    static const char *const shared[] = { "id", "name", "job_id" };
    json_object *item;

    for (size_t list = 0; list < sizeof(lists) / sizeof(*lists); list++)
        for (size_t i = 0; (item = item_of(any, lists[list], i)); i++)
            print_ranks(metric, item, any);
    if (!*text_of(any, "state"))
        return;
    bool is_absent = !*text_of(any, "id"); /* as one is that has not answered */
    for (size_t i = 0; is_absent && i < sizeof(shared) / sizeof(*shared); i++)
        json_object_object_add(any, shared[i],
                               json_object_get(json_object_object_get(job, shared[i])));
    if (*text_of(any, "id"))
        print_samples(metric, any);
}

void print_metrics(json_object *any)
{
    for (const struct metric *metric = metrics;
         metric < metrics + sizeof(metrics) / sizeof(*metrics); metric++) {
        printf("# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help, metric->name,
               metric->type);
        print_ranks(metric, any, NULL);
    }
}
