/* weft doctor: checks nodes for what makes jobs fail or crawl, and says what to change. */
#include <stdio.h>
#include <stdlib.h>

#include "arguments.h"
#include "commands.h"
#include "doctor/checks.h"
#include "doctor/cluster.h"
#include "doctor/gather.h"
#include "json_text.h"
#include "launch.h"
#include "output.h"

static const char usage[] =
    "usage: weft doctor [OPTION...]\n\n"
    "Checks this node: configuration, components, each interface's carrier, MTU and route, RDMA\n"
    "ports and GIDs, locked memory, open files, access between processes, GPUs and their way to\n"
    "the network. Under mpirun, srun or torchrun, rank 0 prints one report for all nodes, with\n"
    "those that differ from the rest. The exit status is 1 if a job would fail.\n\n"
    "      --json             print JSON\n"
    "      --local            only this node, even under a launcher\n"
    "  -T, --timeout SECONDS  how long to wait for the other nodes (60)\n"
    "      --rendezvous H:P   where rank 0 listens, if the launcher does not tell";

struct request {
    bool as_json, is_local;
    long timeout;
    const char *rendezvous;
};

static int read_option(int option, void *into)
{
    struct request *request = into;

    request->as_json |= option == 'j';
    request->is_local |= option == 'l';
    if (option == 'r')
        request->rendezvous = optarg;
    return option == 'T' ? read_number(1, 86400, &request->timeout) : 0;
}

static int show(const struct request *request, json_object *reports, bool names_nodes)
{
    json_object *cluster = compare_nodes(reports);
    int status = flag_of(cluster, "ok") ? EXIT_SUCCESS : EXIT_FAILURE;

    if (request->as_json)
        output_json(stdout, cluster);
    else
        print_cluster(cluster, names_nodes);
    json_object_put(cluster);
    return status;
}

static int command_doctor(int argc, char **argv)
{
    static const struct option options[] = {
        { "json", no_argument, NULL, 'j' },
        { "local", no_argument, NULL, 'l' },
        { "timeout", required_argument, NULL, 'T' },
        { "rendezvous", required_argument, NULL, 'r' },
        { 0 },
    };
    struct request request = { .timeout = 60 };
    int status = EXIT_SUCCESS;

    if (asks_for_help(argc, argv))
        return puts(usage) < 0;
    if (read_options(argc, argv, "T:", options, read_option, &request))
        return EXIT_USAGE;
    if (argc > optind)
        return usage_error("doctor takes no argument, not \"%s\"", argv[optind]);

    bool is_launched = !request.is_local && has_launcher();
    json_object *reports = json_object_new_array();
    json_object_array_add(reports, check_node());
    enum gathered gathered =
        is_launched ? gather_reports(reports, request.rendezvous, (double)request.timeout)
                    : GATHERED_HERE;
    if (gathered != SENT_TO_RANK_0)
        status = show(&request, reports, is_launched);
    json_object_put(reports);
    return gathered == LEFT_ALONE ? EXIT_FAILURE : status;
}

COMMAND("doctor", command_doctor, "check this node or all of a launcher's, and say what to change");
