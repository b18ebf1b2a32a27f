/* weft status: a look inside a running rank. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft/inspect.h>

#include "arguments.h"
#include "commands.h"
#include "json_text.h"

static const char usage[] =
    "usage: weft status PID [--json]\n\n"
    "Shows each communicator of that process: its last and pending collectives, what it waits "
    "for,\n"
    "its peers, and the bytes on each link. It works on your own processes, stopped ones too.";

static void print_line(const char *label, const char *text)
{
    if (!*text)
        return;
    printf("  %-9s", label);
    print_text(text, 0);
    putchar('\n');
}

static void print_calls(json_object *comm, const char *key)
{
    json_object *call;

    for (size_t i = 0; (call = item_of(comm, key, i)); i++)
        printf("  %-9s#%ld %s\n", i ? "" : key, number_of(call, "number"), text_of(call, "call"));
}

static void print_process(json_object *process)
{
    json_object *comm;
    json_object *peer;

    if (!length_of(process, "communicators"))
        printf("process %ld has no communicator of Weft\n", number_of(process, "pid"));
    for (size_t i = 0; (comm = item_of(process, "communicators", i)); i++) {
        printf("%srank %ld of %ld, %s, after %ld collective calls\n", i ? "\n" : "",
               number_of(comm, "rank"), number_of(comm, "ranks"), text_of(comm, "state"),
               number_of(comm, "collectives"));
        print_line("name", text_of(comm, "name"));
        print_line("failure", text_of(comm, "failure"));
        print_calls(comm, "last");
        print_calls(comm, "pending");
        print_line("waiting", text_of(comm, "waiting"));
        for (size_t p = 0; (peer = item_of(comm, "peers", p)); p++) {
            if (p == 0)
                printf("  %6s %6s  %-8s %16s %16s %16s %16s\n", "PEER", "HOST", "NET",
                       "COLLECTIVE OUT", "IN", "SEND", "RECV");
            printf("  %6ld %6ld  ", number_of(peer, "rank"), number_of(peer, "host"));
            print_text(text_of(peer, "net"), 8);
            printf(" %16ld %16ld %16ld %16ld\n", number_of(peer, "collective_bytes_sent"),
                   number_of(peer, "collective_bytes_received"), number_of(peer, "p2p_bytes_sent"),
                   number_of(peer, "p2p_bytes_received"));
        }
    }
}

static int read_json(int option, void *as_json)
{
    *(bool *)as_json = option == 'j';
    return 0;
}

static int command_status(int argc, char **argv)
{
    static const struct option options[] = { { "json", no_argument, NULL, 'j' }, { 0 } };
    bool as_json = false;
    char *text = "";

    if (asks_for_help(argc, argv))
        return puts(usage) < 0;
    if (read_options(argc, argv, "", options, read_json, &as_json))
        return EXIT_USAGE;
    long pid = argc - optind == 1 ? strtol(argv[optind], &text, 10) : 0;
    if (pid < 1 || pid > INT_MAX || *text)
        return usage_error("status takes one process id; see `weft status --help`");
    if (weft_inspect_process((int)pid, &text) != WEFT_OK)
        return EXIT_FAILURE;
    return show_json(text, as_json ? NULL : print_process);
}

COMMAND("status", command_status, "look inside a running rank");
