#include <stdio.h>
#include <stdlib.h>
#include <weft/coll.h>
#include <weft/inspect.h>

#include "arguments.h"
#include "commands.h"
#include "json_text.h"

static const char usage[] =
    "usage: weft explain COLLECTIVE --bytes SIZE --ranks N [OPTION...]\n\n"
    "Says which component, algorithm, transport and NICs a call would use with the present\n"
    "settings, and why each other one lost. No job runs.\n\n"
    "  --bytes SIZE     a rank's larger buffer, as in the size column of `weft perf`\n"
    "  --ranks N        in all\n"
    "  --nodes M        hosts, over which the ranks are spread evenly (1)\n"
    "  --topo FILE      each host is the machine in this RCCL, NCCL or hwloc XML\n"
    "  --rank R         whose NICs to show (0)\n"
    "  --per-gpu N      ranks that share each GPU, as threads of one process (1)\n"
    "  --host           the buffers are in host memory, even if the machine has GPUs\n"
    "  --datatype TYPE  as in `weft perf` (float)\n"
    "  --op OP          as in `weft perf`, or band bor bxor land lor lxor (sum)\n"
    "  --group          the call is inside a group\n"
    "  --name NAME      the communicator's, which a tuning rule may ask for\n"
    "  --json           print JSON";

static const char *const all_op_names[] = { "sum", "prod", "max",  "min", "avg",  "mulsum", "band",
                                            "bor", "bxor", "land", "lor", "lxor", NULL };

struct request {
    struct weft_question question;
    bool has_bytes, json;
};

static const struct option options[] = {
    { "bytes", required_argument, NULL, 'b' },
    { "ranks", required_argument, NULL, 'n' },
    { "nodes", required_argument, NULL, 'N' },
    { "topo", required_argument, NULL, 't' },
    { "rank", required_argument, NULL, 'r' },
    { "per-gpu", required_argument, NULL, 'p' },
    { "host", no_argument, NULL, 'H' },
    { "datatype", required_argument, NULL, 'd' },
    { "op", required_argument, NULL, 'o' },
    { "group", no_argument, NULL, 'g' },
    { "json", no_argument, NULL, 'j' },
    { "name", required_argument, NULL, 'c' },
    { 0 },
};

static int read_option(int option, void *into)
{
    struct request *request = into;
    struct weft_question *question = &request->question;
    long number = 0;
    int choice = 0;
    int status = 0;

    if (option == 'n' || option == 'N' || option == 'r') {
        status = read_number(option != 'r', 1 << 20, &number);
        *(option == 'n'   ? &question->nranks
          : option == 'N' ? &question->nhosts
                          : &question->rank) = (int)number;
    } else if (option == 'p') {
        status = read_number(1, 1 << 20, &number);
        question->ranks_per_gpu = (int)number;
    } else if (option == 'b') {
        status = read_size(&question->bytes);
    } else if (option == 'd') {
        status = read_choice(type_names, false, &choice);
        question->type = (weft_datatype)choice;
    } else if (option == 'o') {
        status = read_choice(all_op_names, false, &choice);
        question->op = (weft_red_op)choice;
    } else if (option == 't') {
        question->topology_file = optarg;
    } else if (option == 'c') {
        question->name = optarg;
    }
    request->has_bytes |= option == 'b';
    request->json |= option == 'j';
    question->on_host |= option == 'H';
    question->grouped |= option == 'g';
    return status;
}

static void print_candidate(const char *label, json_object *candidate)
{
    json_object *predicted = json_object_object_get(candidate, "predicted_ns");
    char name[160];

    snprintf(name, sizeof(name), "%s%s%s", text_of(candidate, "component"),
             *text_of(candidate, "algorithm") ? "/" : "", text_of(candidate, "algorithm"));
    printf("  %-5s ", label);
    print_text(name, *text_of(candidate, "lost") || predicted ? 22 : 0);
    print_text(text_of(candidate, "lost"), 0);
    if (predicted)
        printf("%s(predicted: %.1f us)", *text_of(candidate, "lost") ? " " : "",
               json_object_get_double(predicted) / 1000);
    if (*text_of(candidate, "max_error"))
        printf(" (max_error: %g)", real_of(candidate, "max_error"));
    if (*text_of(candidate, "assumed")) {
        fputs(", assumed to work there (here: ", stdout);
        print_text(text_of(candidate, "assumed"), 0);
        putchar(')');
    }
    if (*text_of(candidate, "rule")) {
        fputs(" by tuning.", stdout);
        print_text(text_of(candidate, "rule"), 0);
    }
    putchar('\n');
}

static void print_ranking(const char *title, json_object *winner, json_object *parent,
                          const char *losers)
{
    json_object *each;

    printf("\n%s\n", title);
    if (*text_of(winner, "component"))
        print_candidate("uses", winner);
    else
        puts("  uses  nothing: the call would fail");
    for (size_t i = 0; (each = item_of(parent, losers, i)); i++)
        print_candidate("not", each);
}

static void print_nics(json_object *transport, const char *rank)
{
    json_object *nic;

    printf("\nNICs of rank %s: ", rank);
    print_text(text_of(transport, "nic_reason"), 0);
    putchar('\n');
    for (size_t i = 0; (nic = item_of(transport, "nics", i)); i++) {
        bool receives = flag_of(nic, "gdr_receive");
        fputs("  uses  ", stdout);
        print_text(text_of(nic, "name"), receives ? 22 : 0);
        puts(!receives ? "" : flag_of(nic, "gdr_send") ? "with GDR" : "with GDR for receiving");
    }
}

static void print_location(json_object *location, const char *rank)
{
    double peer_mbits = json_object_get_double(json_object_object_get(location, "peer_mbits"));
    double nic_mbits = json_object_get_double(json_object_object_get(location, "nic_mbits"));

    printf("\nRank %s is in fabric domain %s", rank, text_of(location, "domain"));
    if (peer_mbits > 0)
        printf(", at %g Gbit/s,", peer_mbits / 1000);
    printf(" and on rail %s", text_of(location, "rail"));
    if (nic_mbits > 0)
        printf(", at %g Gbit/s", nic_mbits / 1000);
    puts(".");
}

static void print_answer(json_object *answer)
{
    json_object *within = json_object_object_get(answer, "within_host");
    json_object *between = json_object_object_get(answer, "between_hosts");
    json_object *note;

    printf("%s of %s bytes; ranks: %s; hosts: %s; memory: ", text_of(answer, "collective"),
           text_of(answer, "bytes"), text_of(answer, "ranks"), text_of(answer, "hosts"));
    print_text(text_of(answer, "arch"), 0);
    putchar('\n');
    if (json_object_object_get(answer, "other_algorithms"))
        print_ranking("Algorithm", json_object_object_get(answer, "algorithm"), answer,
                      "other_algorithms");
    if (within)
        print_ranking("Transport within a host, for plans, sends and receives", within, within,
                      "others");
    if (between) {
        print_ranking("Transport between hosts", between, between, "others");
        print_nics(between, text_of(answer, "rank"));
        print_location(json_object_object_get(answer, "location"), text_of(answer, "rank"));
    }
    for (size_t i = 0; (note = item_of(answer, "notes", i)); i++)
        printf("%s%s\n", i ? "" : "\n", json_object_get_string(note));
}

static int command_explain(int argc, char **argv)
{
    static const int collectives[TRIAL_KINDS] = {
        WEFT_ALL_REDUCE,      WEFT_REDUCE_SCATTER, WEFT_REDUCE,     WEFT_BROADCAST,
        WEFT_GATHER,          WEFT_SCATTER,        WEFT_ALL_GATHER, WEFT_ALL_TO_ALL,
        WEFT_ALL_TO_ALLV,     WEFT_SEND_RECV,      WEFT_BARRIER,    WEFT_ALL_GATHERV,
        WEFT_REDUCE_SCATTERV, WEFT_GATHERV,        WEFT_SCATTERV,
    };
    struct request request = {
        .question = { .size = sizeof(request.question), .type = WEFT_FLOAT32, .nhosts = 1 }
    };
    enum trial_kind kind;
    char *text;

    if (asks_for_help(argc, argv))
        return puts(usage) < 0;
    int status = read_options(argc, argv, "", options, read_option, &request);
    if (status)
        return status;
    if (argc - optind != 1)
        return usage_error("explain takes one collective; see `weft explain --help`");
    if (read_collective(argv[optind], &kind))
        return EXIT_USAGE;
    if (!request.question.nranks || (!request.has_bytes && kind != TRIAL_BARRIER))
        return usage_error("explain needs --bytes and --ranks");
    request.question.collective = collectives[kind];
    if (weft_inspect_choice(&request.question, &text) != WEFT_OK)
        return EXIT_FAILURE;
    return show_json(text, request.json ? NULL : print_answer);
}

COMMAND("explain", command_explain, "say which algorithm, transport and NICs a call would use");
