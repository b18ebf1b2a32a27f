/* weft report: what the flight recorder kept of a job. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/inspect.h>

#include "arguments.h"
#include "commands.h"
#include "output.h"
#include "status/views.h"

static const char usage[] =
    "usage: weft report DIRECTORY [--json] [--timeline FILE]\n\n"
    "Reads the records that ranks left with WEFT_LOG_RECORDER=DIRECTORY, or any of them, and says\n"
    "which rank stopped first, and in which call.\n\n"
    "  --json           print all that is known, for scripts\n"
    "  --timeline FILE  write the last calls as a new trace that Perfetto opens";

struct request {
    bool as_json;
    const char *timeline;
};

static int read_flag(int option, void *into)
{
    struct request *request = into;

    if (option == 'j')
        request->as_json = true;
    else
        request->timeline = optarg;
    return 0;
}

/* A process of the trace is a rank, and a thread is a communicator. */
static json_object *add_event(json_object *trace, const char *phase, const char *name, long rank,
                              size_t job)
{
    json_object *event = json_object_new_object();

    json_object_object_add(event, "name", json_object_new_string(name));
    json_object_object_add(event, "ph", json_object_new_string(phase));
    json_object_object_add(event, "pid", json_object_new_int64(rank + 1));
    json_object_object_add(event, "tid",
                           json_object_new_int64((int64_t)(((job + 1) << 21) + (size_t)rank)));
    json_object_array_add(trace, event);
    return event;
}

static void put_time(json_object *event, const char *key, double seconds)
{
    json_object_object_add(event, key, json_object_new_int64((int64_t)(seconds * 1e6)));
}

static void put_name(json_object *event, const char *name)
{
    json_object *arguments = json_object_new_object();

    json_object_object_add(arguments, "name", json_object_new_string(name));
    json_object_object_add(event, "args", arguments);
}

static void trace_member(json_object *trace, json_object *member, size_t job)
{
    json_object *unfinished = json_object_object_get(member, "unfinished");
    long rank = number_of(member, "rank");
    json_object *call;
    char name[32];

    snprintf(name, sizeof(name), "rank %ld", rank);
    put_name(add_event(trace, "M", "process_name", rank, job), name);
    put_name(add_event(trace, "M", "thread_name", rank, job),
             text_of(member, *text_of(member, "name") ? "name" : "id"));
    for (size_t i = 0; (call = item_of(member, "last", i)); i++) {
        if (!*text_of(call, "start"))
            continue;
        json_object *event = add_event(trace, "X", text_of(call, "call"), rank, job);
        put_time(event, "ts", real_of(call, "start"));
        put_time(event, "dur", real_of(call, "end") - real_of(call, "start"));
    }
    /* A beginning with no end is how the format says so. */
    if (unfinished)
        put_time(add_event(trace, "B", text_of(unfinished, "call"), rank, job), "ts",
                 real_of(unfinished, "start"));
}

static bool write_timeline(json_object *records, const char *path)
{
    json_object *trace = json_object_new_array();
    json_object *member;
    json_object *job;

    for (size_t j = 0; (job = item_of(records, "communicators", j)); j++)
        for (size_t i = 0; (member = item_of(job, "members", i)); i++)
            trace_member(trace, member, j);
    FILE *file = fopen(path, "wx");
    if (file)
        output_json(file, trace);
    bool is_written = output_close(file, path);
    if (!is_written)
        usage_error("cannot write %s (%s); name a new file", path, strerror(errno));
    json_object_put(trace);
    return is_written;
}

static int command_report(int argc, char **argv)
{
    static const struct option options[] = { { "json", no_argument, NULL, 'j' },
                                             { "timeline", required_argument, NULL, 't' },
                                             { 0 } };
    struct request request = { 0 };
    json_object *skipped;
    char *text;

    if (asks_for_help(argc, argv))
        return puts(usage) < 0;
    if (read_options(argc, argv, "", options, read_flag, &request))
        return EXIT_USAGE;
    if (argc - optind != 1)
        return usage_error("report takes one directory; see `weft report --help`");
    if (weft_inspect_records(argv[optind], &text) != WEFT_OK)
        return EXIT_FAILURE;

    json_object *records = json_tokener_parse(text);
    for (size_t i = 0; !request.as_json && (skipped = item_of(records, "skipped", i)); i++) {
        fputs("skipped ", stdout);
        print_text(text_of(skipped, "file"), 0);
        printf(": %s\n", text_of(skipped, "reason"));
    }
    bool is_good = length_of(records, "communicators") > 0;
    if (!is_good)
        usage_error(
            "there is no readable record in %s; run the job with WEFT_LOG_RECORDER set to it",
            argv[optind]);
    else if (request.timeline)
        is_good = write_timeline(records, request.timeline);
    json_object_put(records);
    return show_json(text, request.as_json ? NULL : print_records) || !is_good;
}

COMMAND("report", command_report, "say which rank of a finished job stopped first");
