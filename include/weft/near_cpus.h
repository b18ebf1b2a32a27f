/* The CPUs that are nearest to a PCI device, for threads and memory that serve it. */
#ifndef WEFT_NEAR_CPUS_H
#define WEFT_NEAR_CPUS_H

#ifdef _GNU_SOURCE
#include <ctype.h>
#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/**
 * Confine the calling thread to those of its CPUs that are near the device at @p bus_id, such as
 * "0000:c1:00.0". If it returns true, *before has the CPUs that it had. A thread stays as it is if
 * all or none of its CPUs are near, or if Linux does not say. As hwloc does, this looks below
 * HWLOC_FSROOT.
 */
static inline bool weft_move_near(const char *bus_id, cpu_set_t *before)
{
    const char *root = secure_getenv("HWLOC_FSROOT");
    char text[PATH_MAX];
    cpu_set_t near;

    snprintf(text, sizeof(text), "%s/sys/bus/pci/devices/%s/local_cpulist", root ? root : "",
             bus_id);
    for (char *at = text + (root ? strnlen(root, sizeof(text) - 1) : 0); *at; at++)
        *at = (char)tolower((unsigned char)*at);
    FILE *file = fopen(text, "re");
    bool is_read = file && fgets(text, sizeof(text), file);
    if (file)
        fclose(file);
    if (!is_read || sched_getaffinity(0, sizeof(*before), before) != 0)
        return false;

    CPU_ZERO(&near);
    for (char *at = text; isdigit((unsigned char)*at); at += *at == ',') { /* as in 0-23,48-71 */
        size_t first = strtoul(at, &at, 10);
        size_t last = *at == '-' ? strtoul(at + 1, &at, 10) : first;
        for (size_t cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++)
            CPU_SET(cpu, &near);
    }
    CPU_AND(&near, &near, before);
    return CPU_COUNT(&near) && !CPU_EQUAL(&near, before) &&
           sched_setaffinity(0, sizeof(near), &near) == 0;
}
#endif

#endif
