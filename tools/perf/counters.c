#include "perf/counters.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEVICES "/sys/class/infiniband/"

json_object *counters_read(void)
{
    json_object *counters = json_object_new_object();
    glob_t found;
    char device[64];
    char port[16];
    char text[256];

    if (glob(DEVICES "*/ports/*/hw_counters/*", 0, NULL, &found) != 0)
        return counters;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i];
        FILE *file = fopen(path, "re");
        if (file && fgets(text, sizeof(text), file) &&
            sscanf(path, DEVICES "%63[^/]/ports/%15[^/]", device, port) == 2) {
            json_object *value = json_object_new_uint64(strtoull(text, NULL, 10));
            snprintf(text, sizeof(text), "%s:%s%s", device, port, strrchr(path, '/'));
            json_object_object_add(counters, text, value);
        }
        if (file)
            fclose(file);
    }
    globfree(&found);
    return counters;
}

json_object *counters_change(json_object *before)
{
    json_object *after = counters_read();
    json_object *change = json_object_new_object();

    json_object_object_foreach(after, name, value) {
        uint64_t rise = json_object_get_uint64(value) -
                        json_object_get_uint64(json_object_object_get(before, name));
        if (rise)
            json_object_object_add(change, name, json_object_new_uint64(rise));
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
    };

    for (size_t i = 0; i < sizeof(marks) / sizeof(marks[0]); i++)
        if (strstr(name, marks[i].part))
            return marks[i].meaning;
    return NULL;
}

void counters_print(json_object *change)
{
    puts(json_object_object_length(change) ? "# Change in the hardware counters of rank 0's host:"
                                           : "# No hardware counter of rank 0's host has changed.");
    json_object_object_foreach(change, name, value) {
        const char *meaning = meaning_of(strchr(name, '/'));
        printf("#   %-44s %12s%s%s\n", name, json_object_get_string(value), meaning ? "  <- " : "",
               meaning ? meaning : "");
    }
}
