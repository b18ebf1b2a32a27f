/* weft status: a look at running ranks. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft/inspect.h>

#include "arguments.h"
#include "commands.h"
#include "status/views.h"

static const char usage[] =
    "usage: weft status [PID [--job]] [--json | --prometheus]\n\n"
    "With no PID, lists your ranks on this host. With one, shows each communicator of that "
    "process:\n"
    "its last and pending collectives, what it waits for, its peers and its links. It works on "
    "your\n"
    "own processes, stopped ones too.\n\n"
    "  --job         ask every rank of those communicators, and show who makes the others wait\n"
    "  --json        print all that is known, for scripts\n"
    "  --prometheus  print metrics, for node_exporter's textfile collector";

struct request {
    bool whole_job, as_json, as_metrics;
};

static int read_flag(int option, void *into)
{
    struct request *request = into;

    *(option == 'J'   ? &request->whole_job
      : option == 'j' ? &request->as_json
                      : &request->as_metrics) = true;
    return 0;
}

static int command_status(int argc, char **argv)
{
    static const struct option options[] = { { "job", no_argument, NULL, 'J' },
                                             { "json", no_argument, NULL, 'j' },
                                             { "prometheus", no_argument, NULL, 'p' },
                                             { 0 } };
    struct request request = { 0 };
    char *text = "";

    if (asks_for_help(argc, argv))
        return puts(usage) < 0;
    if (read_options(argc, argv, "", options, read_flag, &request))
        return EXIT_USAGE;
    long pid = argc - optind == 1 ? strtol(argv[optind], &text, 10) : 0;
    if (argc > optind && (pid < 1 || pid > INT_MAX || *text))
        return usage_error("status takes one process id; see `weft status --help`");
    if (request.whole_job && !pid)
        return usage_error("--job needs the process id of a rank; `weft status` lists them");
    if (request.as_json && request.as_metrics)
        return usage_error("choose one of --json and --prometheus");

    weft_status status = !pid                ? weft_inspect_node(&text)
                         : request.whole_job ? weft_inspect_job((int)pid, &text)
                                             : weft_inspect_process((int)pid, &text);
    if (status != WEFT_OK)
        return EXIT_FAILURE;
    if (request.as_json || request.as_metrics)
        return show_json(text, request.as_json ? NULL : print_metrics);
    return show_json(text, !pid ? print_node : request.whole_job ? print_jobs : print_process);
}

COMMAND("status", command_status, "look at running ranks and jobs");
