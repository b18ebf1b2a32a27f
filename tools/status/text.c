#include <stdio.h>
#include <string.h>

#include "commands.h"
#include "status/views.h"

#define SHOWN_CALLS 8
#define SHOWN_LATE 3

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
    size_t count = length_of(comm, key);
    size_t first = count > SHOWN_CALLS ? count - SHOWN_CALLS : 0;
    json_object *call;

    for (size_t i = first; (call = item_of(comm, key, i)); i++)
        printf("  %-9s#%ld %s\n", i > first ? "" : key, number_of(call, "number"),
               text_of(call, "call"));
}

static void print_failed_ranks(json_object *comm)
{
    size_t count = length_of(comm, "failed_ranks");

    for (size_t i = 0; i < count; i++)
        printf("%s%d%s",
               i           ? ", "
               : count > 1 ? "  lost     ranks "
                           : "  lost     rank ",
               json_object_get_int(item_of(comm, "failed_ranks", i)), i + 1 == count ? "\n" : "");
}

static void print_links(json_object *comm, bool *has_heading)
{
    json_object *link;

    for (size_t i = 0; (link = item_of(comm, "links", i)); i++) {
        if (!*has_heading)
            printf("\n  %6s %6s  %-12s %-5s %10s %7s %16s %12s %10s\n", "FROM", "TO", "DEVICE",
                   "STATE", "MBIT/S", "WEIGHT", "BYTES", "RETRANSMITS", "FAILOVERS");
        *has_heading = true;
        printf("  %6ld %6ld  ", number_of(comm, "rank"), number_of(link, "peer"));
        print_text(text_of(link, "device"), 12);
        printf(" %-5s ", flag_of(link, "up") ? "up" : "DOWN");
        if (real_of(link, "mbit") > 0)
            printf("%10.0f", real_of(link, "mbit"));
        else
            printf("%10s", "-");
        printf(" %6.0f%% %16ld %12ld %10ld\n", 100 * real_of(link, "weight"),
               number_of(link, "bytes"), number_of(link, "retransmits"),
               number_of(link, "failovers"));
    }
}

static void print_component_counters(json_object *comm, bool *has_heading)
{
    json_object *counter;

    for (size_t i = 0; (counter = item_of(comm, "component_counters", i)); i++) {
        if (!*has_heading)
            printf("\n  %6s  %-16s %-31s %20s\n", "RANK", "COMPONENT", "COUNTER", "VALUE");
        *has_heading = true;
        printf("  %6ld  ", number_of(comm, "rank"));
        print_text(text_of(counter, "component"), 16);
        putchar(' ');
        print_text(text_of(counter, "counter"), 31);
        printf(" %20ld\n", number_of(counter, "value"));
    }
}

/* Returns whether there was anything to say. */
static bool print_unreadable(json_object *process)
{
    const char *reason = text_of(process, "unreadable");

    if (*reason)
        printf("process %ld: %s\n", number_of(process, "pid"), reason);
    return *reason;
}

void print_process(json_object *process)
{
    json_object *comm;
    json_object *peer;

    if (!print_unreadable(process) && !length_of(process, "communicators"))
        printf("process %ld has no communicator of Weft\n", number_of(process, "pid"));
    for (size_t i = 0; (comm = item_of(process, "communicators", i)); i++) {
        printf("%srank %ld of %ld, %s, after %ld collective calls\n", i ? "\n" : "",
               number_of(comm, "rank"), number_of(comm, "ranks"), text_of(comm, "state"),
               number_of(comm, "collectives"));
        print_line("name", text_of(comm, "name"));
        print_line("failure", text_of(comm, "failure"));
        print_failed_ranks(comm);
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
        print_links(comm, &(bool){ false });
        print_component_counters(comm, &(bool){ false });
    }
}

static void print_activity(json_object *comm)
{
    json_object *unfinished = json_object_object_get(comm, "unfinished");
    size_t calls = length_of(comm, "last");

    if (unfinished) {
        fputs("in ", stdout);
        print_text(text_of(unfinished, "call"), 0);
        if (*text_of(unfinished, "waits_for"))
            printf(", waiting for rank %ld", number_of(unfinished, "waits_for"));
    } else if (*text_of(comm, "waiting")) {
        print_text(text_of(comm, "waiting"), 0);
    } else if (*text_of(comm, "last_message")) {
        fputs("in or after ", stdout);
        print_text(text_of(comm, "last_message"), 0);
    } else if (calls) {
        fputs("after ", stdout);
        print_text(text_of(item_of(comm, "last", calls - 1), "call"), 0);
    }
    putchar('\n');
}

void print_node(json_object *node)
{
    json_object *process;
    json_object *comm;

    if (!length_of(node, "processes"))
        puts("none of your processes on this host has a communicator of Weft");
    else
        printf("%8s %6s %6s  %-16s %-8s %12s  %s\n", "PID", "RANK", "OF", "COMMUNICATOR", "STATE",
               "COLLECTIVES", "NOW");
    for (size_t p = 0; (process = item_of(node, "processes", p)); p++) {
        for (size_t i = 0; (comm = item_of(process, "communicators", i)); i++) {
            printf("%8ld %6ld %6ld  ", number_of(process, "pid"), number_of(comm, "rank"),
                   number_of(comm, "ranks"));
            print_text(text_of(comm, *text_of(comm, "name") ? "name" : "id"), 16);
            printf(" %-8s %12ld  ", text_of(comm, "state"), number_of(comm, "collectives"));
            print_activity(comm);
        }
        print_unreadable(process);
    }
}

static double waited_by(json_object *comm)
{
    json_object *peer;
    double seconds = 0;

    for (size_t i = 0; (peer = item_of(comm, "peers", i)); i++)
        seconds += real_of(peer, "waited_seconds");
    return seconds;
}

static void print_rank_of(json_object *job, long rank)
{
    json_object *member;

    printf("rank %ld", rank);
    for (size_t i = 0; (member = item_of(job, "members", i)); i++) {
        if (number_of(member, "rank") != rank)
            continue;
        printf(" (process %ld on ", number_of(member, "pid"));
        print_text(text_of(member, "host"), 0);
        putchar(')');
        return;
    }
}

static void print_heading(json_object *job, size_t index)
{
    printf("%scommunicator ", index ? "\n" : "");
    print_text(*text_of(job, "name") ? text_of(job, "name") : text_of(job, "id"), 0);
    printf("%s, %ld ranks", *text_of(job, "name") || *text_of(job, "id") ? "" : "in creation",
           number_of(job, "ranks"));
}

/* A record that its process never closed still says "ready". */
static void print_members(json_object *job, bool are_records)
{
    bool has_heading = false;
    json_object *member;
    json_object *late;

    for (size_t i = 0; i < SHOWN_LATE && (late = item_of(job, "late", i)); i++) {
        fputs("  ", stdout);
        print_rank_of(job, number_of(late, "rank"));
        printf(" has made others wait %.2f s\n", real_of(late, "seconds"));
    }
    for (size_t i = 0; (member = item_of(job, "members", i)); i++) {
        if (*text_of(member, "failure")) {
            print_line("failure", text_of(member, "failure"));
            print_failed_ranks(member);
            break;
        }
    }
    printf("\n  %6s  %-16s %8s  %-11s %11s %9s  %s\n", "RANK", "HOST", "PID", "STATE",
           "COLLECTIVES", "WAITED", are_records ? "LAST" : "NOW");
    for (size_t i = 0; (member = item_of(job, "members", i)); i++) {
        const char *state = text_of(member, "state");
        printf("  %6ld  ", number_of(member, "rank"));
        print_text(text_of(member, "host"), 16);
        printf(" %8ld  ", number_of(member, "pid"));
        print_text(are_records && strcmp(state, "ready") == 0 ? "not closed" : state, 11);
        if (*text_of(member, "collectives"))
            printf(" %11ld %7.2f s  ", number_of(member, "collectives"), waited_by(member));
        print_activity(member);
    }
    for (size_t i = 0; (member = item_of(job, "members", i)); i++)
        print_links(member, &has_heading);
    has_heading = false;
    for (size_t i = 0; (member = item_of(job, "members", i)); i++)
        print_component_counters(member, &has_heading);
}

void print_jobs(json_object *jobs)
{
    json_object *job;

    if (!print_unreadable(jobs) && !length_of(jobs, "communicators"))
        printf("process %ld has no communicator of Weft\n", number_of(jobs, "pid"));
    for (size_t i = 0; (job = item_of(jobs, "communicators", i)); i++) {
        print_heading(job, i);
        putchar('\n');
        print_members(job, false);
    }
}

static void print_verdict(json_object *job)
{
    json_object *first = json_object_object_get(job, "first_stopped");
    json_object *member;
    bool has_ended = true;

    for (size_t i = 0; (member = item_of(job, "members", i)); i++)
        has_ended &= strcmp(text_of(member, "state"), "destroyed") == 0;
    if (!first) {
        puts(has_ended ? "  these ranks ended in good order"
                       : "  no rank stopped before the others");
        return;
    }
    fputs("  ", stdout);
    print_rank_of(job, number_of(first, "rank"));
    fputs(" stopped first", stdout);
    if (*text_of(first, "call"))
        printf(", %s ", text_of(first, "where"));
    print_text(text_of(first, "call"), 0);
    printf(": %s\n", text_of(first, "evidence"));
}

void print_records(json_object *records)
{
    json_object *job;

    for (size_t i = 0; (job = item_of(records, "communicators", i)); i++) {
        print_heading(job, i);
        printf(", %zu of them recorded here\n", length_of(job, "members"));
        print_verdict(job);
        print_members(job, true);
    }
}
