#include "perf/counters.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEVICES "/sys/class/infiniband/"

static void read_rdma(json_object *counters)
{
    glob_t found;
    char device[64];
    char port[16];
    char text[256];

    /* InfiniBand's own counters, and those that the driver adds. */
    if (glob(DEVICES "*/ports/*/{counters,hw_counters}/*", GLOB_BRACE, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i];
        FILE *file = fopen(path, "re");
        if (file && fgets(text, sizeof(text), file) &&
            sscanf(path, DEVICES "%63[^/]/ports/%15[^/]", device, port) == 2) {
            json_object *value = json_object_new_int64(strtoll(text, NULL, 10));
            snprintf(text, sizeof(text), "%s:%s%s", device, port, strrchr(path, '/'));
            json_object_object_add(counters, text, value);
        }
        if (file)
            fclose(file);
    }
    globfree(&found);
}

static void add(json_object *counters, const char *owner, const char *name, const char *value)
{
    char key[128];

    snprintf(key, sizeof(key), "%s/%s", owner, name);
    json_object_object_add(counters, key, json_object_new_int64(strtoll(value, NULL, 10)));
}

/* Such a file has pairs of lines, of names and of values, that start with their protocol. */
static void read_tcp(json_object *counters, const char *path)
{
    static const char wanted[] =
        " InSegs OutSegs RetransSegs InErrs OutRsts TCPTimeouts TCPSynRetrans "
        "TCPFastRetrans TCPOFOQueue TCPRcvQDrop TCPBacklogDrop ListenDrops "
        "TCPToZeroWindowAdv ";
    FILE *file = fopen(path, "re");
    char lines[2][8192];
    char word[64];

    while (file && fgets(lines[0], sizeof(lines[0]), file) &&
           fgets(lines[1], sizeof(lines[1]), file)) {
        char *names = lines[0];
        char *values = lines[1];
        while (strncmp(lines[0], "Tcp", 3) == 0 && names && values) {
            const char *name = strsep(&names, " \n");
            const char *value = strsep(&values, " \n");
            snprintf(word, sizeof(word), " %s ", name);
            if (strstr(wanted, word))
                add(counters, "tcp", name, value);
        }
    }
    if (file)
        fclose(file);
}

static void read_interfaces(json_object *counters)
{
    static const char *const columns[] = { "rx_bytes",
                                           NULL,
                                           "rx_errors",
                                           "rx_dropped",
                                           [8] = "tx_bytes",
                                           NULL,
                                           "tx_errors",
                                           "tx_dropped",
                                           [14] = "tx_carrier_errors" };
    FILE *file = fopen("/proc/self/net/dev", "re");
    char line[512];

    while (file && fgets(line, sizeof(line), file)) {
        char *rest = NULL;
        const char *name = strchr(line, ':') ? strtok_r(line, " :", &rest) : NULL;
        for (size_t i = 0; name && i < sizeof(columns) / sizeof(columns[0]); i++) {
            const char *value = strtok_r(NULL, " ", &rest);
            if (value && columns[i])
                add(counters, name, columns[i], value);
        }
    }
    if (file)
        fclose(file);
}

json_object *counters_read(void)
{
    json_object *counters = json_object_new_object();

    read_rdma(counters);
    read_interfaces(counters);
    read_tcp(counters, "/proc/self/net/snmp");
    read_tcp(counters, "/proc/self/net/netstat");
    return counters;
}

json_object *counters_change(json_object *before)
{
    json_object *after = counters_read();
    json_object *change = json_object_new_object();

    json_object_object_foreach(after, name, value) {
        uint64_t rise = (uint64_t)json_object_get_int64(value) -
                        (uint64_t)json_object_get_int64(json_object_object_get(before, name));
        if (rise)
            json_object_object_add(change, name, json_object_new_int64((int64_t)rise));
    }
    json_object_put(before);
    json_object_put(after);
    return change;
}

static const char *meaning_of(const char *name)
{
    static const struct {
        const char *part, *meaning;
    } marks[] = {
        { "cts_retx", "clear-to-send retransmits" },
        { "cts_ack_timeout", "clear-to-send timeouts" },
        { "timeout", "timeouts" },
        { "retry", "retransmits" },
        { "retrans", "retransmits" },
        { "retx", "retransmits" },
        { "drop", "lost packets" },
        { "discards", "lost packets" },
        { "symbol_error", "a bad cable" },
        { "link_downed", "a link that went down" },
    };

    for (size_t i = 0; i < sizeof(marks) / sizeof(marks[0]); i++)
        if (strcasestr(name, marks[i].part))
            return marks[i].meaning;
    return NULL;
}

void counters_print(json_object *change)
{
    puts(json_object_object_length(change)
             ? "# Change in the TCP and hardware counters of rank 0's host:"
             : "# No TCP or hardware counter of rank 0's host has changed.");
    json_object_object_foreach(change, name, value) {
        const char *meaning = meaning_of(strchr(name, '/'));
        printf("#   %-44s %12s%s%s\n", name, json_object_get_string(value), meaning ? "  <- " : "",
               meaning ? meaning : "");
    }
}
