#include <string.h>

#include "launchers/launchers.h"

void first_slurm_host(const char *list, char *host, size_t size)
{
    size_t length = 0;

    for (bool bracketed = false; *list && (bracketed || *list != ',') && length + 1 < size;
         list++) {
        if (*list == '[' || *list == ']')
            bracketed = *list == '[';
        else if (bracketed && (*list == '-' || *list == ','))
            list += strcspn(list, "]") - 1;
        else
            host[length++] = *list;
    }
    host[length] = '\0';
}
